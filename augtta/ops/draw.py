"""Random numbers for one op and one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

Range = float | tuple[float, float]
"""(low, high), or one number v. Whether v means (-v, v) or (v, v) is up to the argument."""
Params = dict[str, Any]


@dataclass(frozen=True)
class Draw:
    """What an op knows of a batch while it draws. Every method gives each sample its own value, along axis 0."""

    rng: np.random.Generator
    sizes: np.ndarray
    """(B,2) heights and widths of the op's input."""
    channels: int
    on: np.ndarray
    """(B,) flags: the samples to which the op will apply. It draws for all."""
    same: bool = False
    """Whether all samples share one draw."""
    antialias: bool = False

    @property
    def count(self) -> int:
        return len(self.sizes)

    def share(self, values: np.ndarray) -> np.ndarray:
        """Apply `same` to values that were drawn from `rng` directly."""
        return values[:1].repeat(len(values), 0) if self.same else values

    def unit(self, *shape: int) -> np.ndarray:
        """Uniform in [0, 1). Samples lie next to each other in memory, which keeps NumPy's inner loops long."""
        return self.share(self.rng.random((*shape, len(self.sizes))).transpose(-1, *range(len(shape))))

    def uniform(self, bounds: Sequence[float], *shape: int) -> np.ndarray:
        """Uniform between two bounds."""
        return bounds[0] + (bounds[1] - bounds[0]) * self.unit(*shape)

    def whole(self, low: ArrayLike, high: ArrayLike, *shape: int) -> np.ndarray:
        """Integers from ``low`` to ``high``, both included."""
        return (self.unit(*shape) * (np.subtract(high, low) + 1)).astype(np.int64) + low

    def order(self, length: int) -> np.ndarray:
        """A permutation."""
        return self.unit(length).argsort(1)

    def each(self, size: Sequence[int]) -> np.ndarray:
        """One (height, width) as (B,2)."""
        return np.array(size)[:, None].repeat(len(self.sizes), 1).T


class Sampled:
    """Mixin for a Kornia module that states its distribution once, for Kornia and for the fused path."""

    same_on_batch: bool

    def sample(self, draw: Draw) -> Params:
        """The op's parameters, as arrays."""
        raise NotImplementedError

    def generate_parameters(self, batch_shape: Sequence[int]) -> dict[str, Tensor]:
        count, channels, *size = batch_shape
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        draw = Draw(rng, np.full((count, 2), size), channels, np.ones(count, bool), self.same_on_batch)
        return {name: torch.tensor(value) for name, value in self.sample(draw).items()}


def as_range(name: str, value: Range, symmetric: bool = True) -> tuple[float, float]:
    """Check a `Range` argument."""
    pair = ((-value if symmetric else value), value) if isinstance(value, int | float) else tuple(value)
    if len(pair) != 2 or not np.isfinite(pair).all() or pair[0] > pair[1]:
        raise ValueError(f"{name} must be a number or (low, high) with low <= high, got {value!r}.")
    return pair[0], pair[1]
