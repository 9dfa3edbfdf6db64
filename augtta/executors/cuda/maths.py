"""`augtta.primitives.maths` in Triton, and the maps, edge modes and filters compiled with it."""

from collections.abc import Callable, Mapping
from typing import Any

import triton
import triton.language as tl
from triton.language import tensor

from augtta.plan.stages import MATRIX
from augtta.primitives.colour import level as _level
from augtta.primitives.edges import EDGES
from augtta.primitives.filters import FILTERS
from augtta.primitives.maps import MAPS
from augtta.primitives.tracing import Source, dispatcher, trace


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel. Triton's interpreter runs plain functions too, and many times as fast."""
    return function if triton.knobs.runtime.interpret else triton.jit(function)


@inline
def term(terms: tensor, column: int) -> tensor:
    return tl.load(terms + column)


@inline
def like(value: tensor, other: tensor) -> tensor:
    return tl.full(other.shape, 1, tl.float32) * value


@inline
def where(flags: tensor, a: tensor, b: tensor) -> tensor:
    return tl.where(flags, a, b)


@inline
def minimum(a: tensor, b: tensor) -> tensor:
    return tl.minimum(a, b)


@inline
def maximum(a: tensor, b: tensor) -> tensor:
    return tl.maximum(a, b)


@inline
def clamp(value: tensor, low: float, high: float) -> tensor:
    return tl.minimum(tl.where(value > low, value, low), high)


@inline
def floor(value: tensor) -> tensor:
    return tl.floor(value)


@inline
def absolute(value: tensor) -> tensor:
    return tl.abs(value)


@inline
def sqrt(value: tensor) -> tensor:
    return tl.sqrt(value)


@inline
def log2(value: tensor) -> tensor:
    return tl.log2(value)


@inline
def power(base: tensor, exponent: tensor) -> tensor:
    return tl.where(base > 0, tl.exp2(tl.log2(tl.maximum(base, 1e-37)) * exponent), tl.where(exponent == 0, 1.0, 0.0))


@inline
def cos_turns(turns: tensor) -> tensor:
    return tl.cos(6.283185307179586 * turns)


@inline
def to_ints(value: tensor) -> tensor:
    return value.to(tl.int32)


@inline
def to_bits(value: tensor) -> tensor:
    return value.to(tl.uint32)


@inline
def to_floats(value: tensor) -> tensor:
    return value.to(tl.float32)


@inline
def skip(table: tensor, count: tensor) -> tensor:
    return table + count.to(tl.int64)


@inline
def look_up(table: tensor, index: tensor) -> tensor:
    return tl.load(table + index)


def bind(source: Source, *namespaces: Mapping[str, Any]) -> Callable[..., Any]:
    """Traced primitives as a part of a kernel."""
    return inline(source.define(globals(), *namespaces))


pull = bind(dispatcher("pull", MAPS, ("x", "y")))
pull_matrix = bind(dispatcher("pull_matrix", MAPS, ("x", "y"), last=MATRIX))
confine = bind(dispatcher("confine", EDGES, ("point", "cover")))
weigh = bind(dispatcher("weigh", FILTERS, ("distance",)))
level = bind(trace(_level))
