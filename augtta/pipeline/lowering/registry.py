"""Which function lowers which op."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

from augtta.ops.draw import Draw
from augtta.pipeline.lowering.effects import Lowered

Lowering = Callable[[Any, Draw], Lowered | None]
F = TypeVar("F", bound=Lowering)

_LOWERINGS: dict[type, Lowering] = {}


def lowering(*kinds: type) -> Callable[[F], F]:
    """Register a function ``(op, draw) -> Lowered`` for ops of exactly these types.

    A subclass may change what an op means, so it does not inherit the lowering. The function returns None for
    settings that it cannot fuse, and raises ValueError, with a clause such as "it needs RGB", for bad input.
    """

    def register(function: F) -> F:
        _LOWERINGS.update(dict.fromkeys(kinds, function))
        return function

    return register


def lower(op: nn.Module, draw: Draw) -> Lowered | None:
    """The op's effects for one batch, or None if it has to run in its own library."""
    function = _LOWERINGS.get(type(op))
    return None if function is None else function(op, draw)
