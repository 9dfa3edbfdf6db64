"""`augtta.primitives.maths` in Triton, and the maps, edge modes and filters compiled with it."""

from collections.abc import Callable, Mapping
from typing import Any

import triton
import triton.language as tl
from triton.language import tensor

from augtta.plan.stages import MATRIX
from augtta.primitives import colour, jpeg, neighbourhoods
from augtta.primitives.edges import EDGES
from augtta.primitives.filters import FILTERS
from augtta.primitives.maps import MAPS
from augtta.primitives.shapes import SHAPES
from augtta.primitives.tracing import Source, dispatcher, trace


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel. Triton's interpreter runs plain functions too, and many times as fast."""
    return function if triton.knobs.runtime.interpret else triton.jit(function)


@inline
def clamp(value: tensor, low: float, high: float) -> tensor:
    return tl.minimum(tl.where(value > low, value, low), high)


@inline
def power(base: tensor, exponent: tensor) -> tensor:
    return tl.where(base > 0, tl.exp2(tl.log2(tl.maximum(base, 1e-37)) * exponent), tl.where(exponent == 0, 1.0, 0.0))


SPELLINGS = {
    **{name: f"tl.{name}({{0}})" for name in ("floor", "sqrt", "log2")},
    "term": "tl.load({0} + {1})",
    "like": "tl.full({1}.shape, 1, tl.float32) * {0}",
    "whole": "{0}.to(tl.int32)",
    "where": "tl.where({0}, {1}, {2})",
    "minimum": "tl.minimum({0}, {1})",
    "maximum": "tl.maximum({0}, {1})",
    "absolute": "tl.abs({0})",
    "cos_turns": "tl.cos(6.283185307179586 * {0})",
    "to_ints": "{0}.to(tl.int32)",
    "to_bits": "{0}.to(tl.uint32)",
    "to_floats": "{0}.to(tl.float32)",
    "skip": "{0} + {1}.to(tl.int64)",
    "look_up": "tl.load({0} + {1})",
}


def bind(source: Source, *namespaces: Mapping[str, Any]) -> Callable[..., Any]:
    """Traced primitives as a part of a kernel."""
    return inline(source.define(globals(), *namespaces))


pull = bind(dispatcher(MAPS, ("x", "y"), SPELLINGS))
pull_matrix = bind(dispatcher(MAPS, ("x", "y"), SPELLINGS, last=MATRIX))
confine = bind(dispatcher(EDGES, ("point", "cover"), SPELLINGS))
weigh = bind(dispatcher(FILTERS, ("distance",), SPELLINGS))
kernel_weight = bind(dispatcher(SHAPES, ("x",), SPELLINGS))
level = bind(trace(colour.level, SPELLINGS))
nearest_level = bind(trace(neighbourhoods.nearest_level, SPELLINGS))
limited_count = bind(trace(neighbourhoods.limited_count, SPELLINGS))
whole_level = bind(trace(jpeg.whole_level, SPELLINGS))
quantise = bind(trace(jpeg.quantise, SPELLINGS))
