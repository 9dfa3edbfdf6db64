"""One fused run: the unit of work of an executor."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch

from augtta.pixels import FULL_SCALE
from augtta.plan.geometry import Geometry
from augtta.plan.steps import KIND, SKIP, Colour
from augtta.primitives.colour import USUAL

FILL, GAIN, BIAS = range(3)


@dataclass(frozen=True, eq=False)
class Run:
    """Resample once, scale white to 1, run the colour steps, then write ``value · gain + bias``."""

    geometry: Geometry
    colour: Colour | None = None
    gain: tuple[float, ...] = (1.0,)
    """One value, or one for each channel; so is `bias`."""
    bias: tuple[float, ...] = (0.0,)
    clip: bool = False
    """Whether to limit the resampled values to [0, 1], which a cubic filter overshoots."""
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    possible_steps: frozenset[int] = frozenset()
    """The kinds of step that any draw could bring. Kernels are chosen for these, so a later draw compiles nothing."""
    raw: bool = False
    """Whether integers keep their values, so that white is not scaled to 1."""
    labels: bool = False
    """Whether the channels are the bytes of labels, which it only moves: nearest pixels, uint8, and channels last."""

    @property
    def usual(self) -> bool:
        """Whether the kernels without the rarer steps will do."""
        if self.possible_steps or not self.colour:
            return self.possible_steps <= USUAL
        return set(self.colour.steps[..., KIND].ravel().tolist()) - {SKIP} <= USUAL

    def white(self, dtype: torch.dtype) -> float:
        """What pixels of this type are divided by."""
        return 1.0 if self.raw else FULL_SCALE.get(dtype, 1.0)

    def take(self, rows: np.ndarray) -> "Run":
        """The run for the samples ``rows``."""
        return replace(self, geometry=self.geometry.take(rows), colour=self.colour and self.colour.take(rows))

    def tones(self, channels: int) -> np.ndarray:
        """(C,3) float32: each channel's FILL, GAIN and BIAS."""
        return tones(channels, self.geometry.fill, self.gain, self.bias)


def tones(
    channels: int, fill: tuple[float, ...], gain: tuple[float, ...] = (1.0,), bias: tuple[float, ...] = (0.0,)
) -> np.ndarray:
    """See `Run.tones`."""
    return _tones(channels, tuple(fill), tuple(gain), tuple(bias)).copy()


@functools.lru_cache(64)
def _tones(channels: int, *columns: tuple[float, ...]) -> np.ndarray:
    return np.stack([np.broadcast_to(column, channels) for column in columns], 1).astype(np.float32)
