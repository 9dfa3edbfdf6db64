"""Random numbers for one op and one batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from augtta.plan.symbolic import SymbolicGenerator, ranks

Range = float | tuple[float, float]
"""(low, high), or one number v. Whether v means (-v, v) or (v, v) is up to the argument."""
Params = dict[str, Any]


@dataclass(frozen=True)
class Draw:
    """What an op knows of a batch while it draws. Every method gives each sample its own value, along axis 0.

    When a pipeline is compiled, the batch is one sample of `augtta.plan.symbolic` arrays.
    """

    rng: np.random.Generator | SymbolicGenerator
    sizes: np.ndarray
    """(B,2) heights and widths of the op's input."""
    channels: int
    on: np.ndarray
    """(B,) flags: the samples to which the op will apply. It draws for all."""
    same: bool = False
    """Whether all samples share one draw."""
    antialias: bool = False
    raw: bool = False
    """Whether the values are in their data's own units."""

    @staticmethod
    def for_kornia(batch_shape: Sequence[int], same: bool) -> "Draw":
        """For an op that runs by itself. As in Kornia, its numbers come from PyTorch's global generator."""
        count, channels, *size = batch_shape
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        return Draw(rng, np.full((count, 2), size), channels, np.ones(count, bool), same)

    @property
    def count(self) -> int:
        return len(self.sizes)

    def share(self, values: np.ndarray) -> np.ndarray:
        """Apply `same` to values that were drawn from `rng` directly."""
        return values[:1].repeat(len(values), 0) if self.same else values

    def unit(self, *shape: int) -> np.ndarray:
        """Uniform in [0, 1)."""
        return self.share(self.rng.random((self.count, *shape)))

    def uniform(self, bounds: Sequence[float], *shape: int) -> np.ndarray:
        """Uniform between two bounds."""
        return bounds[0] + (bounds[1] - bounds[0]) * self.unit(*shape)

    def whole(self, low: ArrayLike, high: ArrayLike, *shape: int) -> np.ndarray:
        """Integers from ``low`` to ``high``, both included."""
        return np.floor(self.unit(*shape) * (np.subtract(high, low) + 1)).astype(np.int64) + low

    def normal(self, *shape: int) -> np.ndarray:
        """Standard normal."""
        return np.sqrt(-2 * np.log1p(-self.unit(*shape))) * np.cos(2 * np.pi * self.unit(*shape))

    def dirichlet(self, alpha: float, length: int) -> np.ndarray:
        """(B,length) shares that sum to 1. Each of two is from Beta(alpha, alpha)."""
        # In logarithms, since gamma variates of a small alpha underflow.
        logs = np.log(self.share(self.rng.standard_gamma(alpha + 1, (self.count, length))))
        logs = logs + np.log1p(-self.unit(length)) / alpha
        weights = np.exp(logs - logs.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)

    def order(self, length: int) -> np.ndarray:
        """A permutation."""
        return ranks(self.unit(length))

    def seeds(self) -> np.ndarray:
        """(2,B): the seeds of a step that draws for each pixel."""
        return self.whole(0, 2**24 - 1, 2).T

    def need_channels(self, *counts: int) -> None:
        """Raise unless the images have one of these numbers of channels."""
        if self.channels not in counts:
            raise ValueError(f"it needs images of {' or '.join(map(str, counts))} channels, got {self.channels}")

    def each(self, size: Sequence[int]) -> np.ndarray:
        """One (height, width) as (B,2)."""
        return 0 * self.sizes + size


class Sampled:
    """Mixin for a Kornia module that states its distribution once, for Kornia and for the fused path."""

    same_on_batch: bool

    def sample(self, draw: Draw) -> Params:
        """The op's parameters, as arrays."""
        raise NotImplementedError

    def generate_parameters(self, batch_shape: Sequence[int]) -> dict[str, Tensor]:
        draw = Draw.for_kornia(batch_shape, self.same_on_batch)
        return {name: torch.tensor(value) for name, value in self.sample(draw).items()}


def as_range(name: str, value: Range, symmetric: bool = True) -> tuple[float, float]:
    """Check a `Range` argument."""
    pair = ((-value if symmetric else value), value) if isinstance(value, int | float) else tuple(value)
    if len(pair) != 2 or not np.isfinite(pair).all() or pair[0] > pair[1]:
        raise ValueError(f"{name} must be a number or (low, high) with low <= high, got {value!r}.")
    return pair[0], pair[1]
