"""What a lowering returns. Each effect holds data for every sample; the pipeline applies the op's ``p``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.executors import execute
from augtta.ops.mixing import MixRule
from augtta.plan import geometry, stages, steps
from augtta.plan.run import Run


@dataclass(frozen=True)
class Rendering:
    """What colour steps make of black images, which is how noise is made."""

    sizes: np.ndarray
    channels: int
    steps: np.ndarray
    """(N,B,columns)."""

    def __call__(self, device: torch.device) -> ImageBatch:
        black = ImageBatch.stack(torch.zeros(len(self.sizes), self.channels, 1, 1, dtype=torch.uint8, device=device))
        enlarged = geometry.compose(black.sizes, [stages.resize(black.sizes, self.sizes)], self.sizes)
        return execute(black, Run(enlarged, steps.schedule(self.steps)))


@dataclass(frozen=True)
class Move:
    """Geometry."""

    stage: np.ndarray
    """Rows from `augtta.plan.stages`."""
    sizes: np.ndarray | None = None
    """The output's sizes, if they change."""
    filter: int | None = None
    """None if only whole pixels move."""
    fill: tuple[float, ...] = (0.0,)
    field: Rendering | None = None
    """The displacements that FIELD rows read."""


@dataclass(frozen=True)
class Tint:
    """Colour."""

    steps: Sequence[np.ndarray]
    """Rows from `augtta.plan.steps`, in order."""
    needs_unit: bool = True
    """Whether the op clamps its input to [0, 1]."""
    keeps_unit: bool = True
    """Whether values in [0, 1] stay there."""
    largest: float = 0.0
    """The largest of the op's arguments that are in the pixels' units, such as a fill."""


@dataclass(frozen=True)
class Rescale:
    """``value · gain + bias`` on every sample, with one number or one a channel."""

    gain: tuple[float, ...]
    bias: tuple[float, ...]
    normalises: bool


@dataclass(frozen=True)
class Mix:
    """Mixing with the samples ``rule.partners(count)``; see `MixRule`."""

    blend: np.ndarray
    box: np.ndarray
    share: np.ndarray
    rule: MixRule


@dataclass(frozen=True)
class Blend:
    """A weighted sum of the image and of what each chain makes of it."""

    chains: Sequence[Sequence[Move | Tint]]
    weights: np.ndarray


Effect = Move | Tint | Rescale | Mix | Blend


class Lowered:
    """An op's effects, and the same draw under Kornia's parameter names, for ``backend="kornia"``.

    A parameter is an array with one row a sample, or a `Rendering`.
    """

    __slots__ = ("effects", "params")

    def __init__(self, *effects: Effect, **params: Any) -> None:
        self.effects, self.params = effects, params
