"""What an op does, in primitives. Each effect holds data for every sample; the pipeline applies the op's ``p``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.devices import from_host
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

    @property
    def lengths(self) -> np.ndarray:
        """How many numbers each sample has."""
        return self.channels * self.sizes.prod(1)

    def flat(self, device: torch.device) -> torch.Tensor:
        """All numbers, sample after sample."""
        return self(device).buffers[0].flatten()


@dataclass(frozen=True)
class Numbers:
    """(B,N) numbers that a stage reads."""

    values: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.full(len(self.values), self.values.shape[1])

    def flat(self, device: torch.device) -> torch.Tensor:
        return from_host(self.values.ravel(), device, torch.float32)


@dataclass(frozen=True)
class Holes:
    """What an op's holes do to targets."""

    flags: Rendering
    """One channel, with 1 in a hole."""
    mask_fill: float | None
    hide: bool
    """Whether boxes and keypoints lose what lies in a hole."""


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
    field: Rendering | Numbers | None = None
    """The block of the field that the rows read."""


@dataclass(frozen=True)
class Resample:
    """A resize of the image alone, by itself and never antialiased. Another has to bring the size back."""

    move: Move


@dataclass(frozen=True)
class Tint:
    """Colour."""

    steps: Sequence[np.ndarray]
    """Rows from `augtta.plan.steps`, in order."""
    needs_unit: bool = True
    """Whether the op is made for values in [0, 1], and so clamps its input."""
    keeps_unit: bool = True
    """Whether values in [0, 1] stay there."""
    largest: float = 0.0
    """The largest of the op's arguments that are in the pixels' units, such as a fill."""
    holes: Holes | None = None
    needs_white: bool = False
    """Whether it takes white to be 1 although its kinds of step do not."""
    clamps_input: bool = True
    """False for an op that is made for values in [0, 1], but clamps only its result."""


@dataclass(frozen=True)
class NewUnits:
    """From here on, the values count as being in [0, 1], or as normalised."""

    units: Literal["unit", "normalised"]


@dataclass(frozen=True)
class Channels:
    """Keep the first channel, or repeat the only one."""

    count: int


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


Effect = Move | Resample | Tint | Rescale | NewUnits | Channels | Mix | Blend
