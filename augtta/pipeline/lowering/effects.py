"""What a lowering returns."""

from typing import Any

from augtta.ops.effects import Blend, Effect, Mix, Move, Rendering, Rescale, Tint
from augtta.ops.target_effects import TargetEffect

__all__ = ["Blend", "Effect", "Lowered", "Mix", "Move", "Rendering", "Rescale", "Tint"]


class Lowered:
    """An op's effects, and the same draw under Kornia's parameter names, for ``backend="kornia"``.

    A parameter is an array with one row a sample, or a `Rendering`.
    """

    __slots__ = ("effects", "params")

    def __init__(self, *effects: Effect | TargetEffect, **params: Any) -> None:
        self.effects, self.params = effects, params
