"""The functions that a primitive may call, as PyTorch defines them.

Besides these it may use ``+ - * /``, comparisons, and ``&`` and ``|`` on their results.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from augtta.primitives.tracing import Symbol, literal

Values: TypeAlias = Any
"""One number for each of many pixels: a tensor, a Numba vector or a Triton block."""
Term: TypeAlias = Any
"""One number for a whole sample."""


class Table(NamedTuple):
    """Numbers to look up. In a kernel, this is a pointer."""

    values: Tensor
    start: Tensor | int = 0


def _traced(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        for argument in arguments:
            if isinstance(argument, Symbol):
                return argument.source.call(function.__name__, *arguments)
        return function(*arguments)

    return call


@_traced
def where(flags: Values, a: Values, b: Values) -> Values:
    """``a`` where the flag is set, and ``b`` elsewhere."""
    return torch.where(flags, a, b)


def branch(flag: Term, compute: Callable[[], Values], otherwise: Values) -> Values:
    """``where(flag, compute(), otherwise)`` for a comparison of terms. Kernels skip ``compute`` where they can."""
    if isinstance(flag, Symbol):
        result = flag.source.assign(literal(otherwise))
        with flag.source.block(f"if {flag}:"):
            flag.source.update((result.name,), [compute()])
        return result
    if isinstance(flag, bool):
        return compute() if flag else otherwise
    return torch.where(flag, compute(), otherwise)


def accumulate(count: Term, sums: tuple[Values, ...], summands: Callable[[Any], tuple[Values, ...]]) -> Any:
    """Add ``summands(index)`` to ``sums`` for each index below ``count``, which is the term of that name."""
    if not isinstance(count, Symbol):
        for index in range(count):
            sums = tuple(own + more for own, more in zip(sums, summands(index), strict=True))
        return sums
    source = count.source
    sums = tuple(source.assign(literal(own)) for own in sums)
    with source.block(f"for turn in range({source.call('whole', count)}):"):
        added = summands(Symbol(source, "turn"))
        source.update(tuple(map(str, sums)), [own + more for own, more in zip(sums, added, strict=True)])
    return sums


@_traced
def minimum(a: Values, b: Values) -> Values:
    """The smaller of each pair."""
    return torch.minimum(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else _limit(a, b, "max")


@_traced
def maximum(a: Values, b: Values) -> Values:
    """The larger of each pair."""
    return torch.maximum(a, b) if isinstance(a, Tensor) and isinstance(b, Tensor) else _limit(a, b, "min")


def _limit(a: Values, b: Values, side: str) -> Tensor:
    return a.clamp(**{side: b}) if isinstance(a, Tensor) else b.clamp(**{side: a})


@_traced
def clamp(value: Values, low: Values, high: Values) -> Values:
    """Limit to a range. NaN lands inside it too, so the result is safe as an index."""
    return value.nan_to_num().clamp(min=low).clamp(max=high)


@_traced
def floor(value: Values) -> Values:
    return value.floor()


@_traced
def absolute(value: Values) -> Values:
    return value.abs()


@_traced
def sqrt(value: Values) -> Values:
    return value.sqrt()


@_traced
def log2(value: Values) -> Values:
    """The binary logarithm of positive values."""
    return value.log2()


@_traced
def power(base: Values, exponent: Values) -> Values:
    """``base ** exponent``, in which a negative base counts as 0."""
    base = base if isinstance(base, Tensor) else torch.full_like(exponent, base)
    positive = torch.where(base > 0, base, 1.0)  # for a finite gradient at 0
    return torch.where(base > 0, positive**exponent, 1.0 * (exponent == 0))


@_traced
def cos_turns(turns: Values) -> Values:
    """``cos(2π · turns)`` for turns in [0, 1]."""
    return (2 * math.pi * turns).cos()


@_traced
def to_ints(value: Values) -> Values:
    """Cut to integers, which kernels hold in 32 bits."""
    return value.long()


@_traced
def to_bits(value: Values) -> Values:
    """The low 32 bits of whole numbers, without a sign, for ``^`` and ``>>``."""
    return value.long() & 0xFFFFFFFF


@_traced
def to_floats(value: Values) -> Values:
    return value.float()


@_traced
def skip(table: Table, count: Term) -> Table:
    """The table without its first ``count`` entries."""
    return Table(table.values, table.start + count.long())


@_traced
def term(table: Table, index: Any) -> Term:
    """One entry, for all pixels of a sample."""
    return table.values[table.start + index]


@_traced
def look_up(table: Table, index: Values) -> Values:
    """The entries at integer indices, which must lie within the table."""
    return table.values[table.start + index]
