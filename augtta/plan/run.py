"""One fused run: the unit of work of an executor."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import torch

from augtta.plan.geometry import Geometry
from augtta.plan.steps import Colour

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

    def take(self, rows: np.ndarray) -> "Run":
        """The run for the samples ``rows``."""
        colour = self.colour and Colour(self.colour.steps[rows], self.colour.cuts[rows])
        return replace(self, geometry=self.geometry.take(rows), colour=colour)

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
