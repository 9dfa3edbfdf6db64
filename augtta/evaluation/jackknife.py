"""Intervals and paired tests over images, for figures such as AUC and mAP, which are no mean over images.

The images are dealt into groups, and a figure is taken again without each group. That takes a few dozen evaluations
where a bootstrap takes a thousand, and it loses few rare classes, whose absence would shift a mean over classes.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

_GROUPS = 40
_GROUPS_OF_MANY = 20
_MANY_IMAGES = 4000
_SIGN_DRAWS = 2**16


def samples(count: int) -> list[np.ndarray]:
    """For each group, the rows of all others. They depend on ``count`` alone, so that settings are paired."""
    groups = min(count, _GROUPS if count < _MANY_IMAGES else _GROUPS_OF_MANY)
    dealt = np.random.default_rng(0).permutation(count) % groups
    return [np.flatnonzero(dealt != group) for group in range(groups if groups > 1 else 0)]


@dataclass(frozen=True)
class Figure:
    """A figure's value on all images, and on each of the `samples`. NaN stands for undefined."""

    value: float
    replicates: np.ndarray

    def interval(self, bounds: tuple[float, float]) -> list[float] | None:
        """Student's 95% interval, or None if the images show no spread.

        It is taken on the logit scale between two bounds and on the log scale above one, so it stays inside them.
        """
        groups = len(self.replicates)
        error = np.sqrt((groups - 1) * self.replicates.var()) if groups else 0
        low, high = bounds
        if not (error > 1e-7 * abs(self.value) and low < self.value < high):
            return None
        reach = error * stats.t.ppf(0.975, groups - 1)
        share = 1 if np.isinf(high) else (high - self.value) / (high - low)
        factors = np.exp(np.array([-1, 1]) * min(reach / ((self.value - low) * share), 50))
        return (low + (self.value - low) * factors / (share + (1 - share) * factors)).tolist()

    def chance(self, other: "Figure", sign: int = 0) -> float | None:
        """The p-value that the two differ only by chance: two-sided, or against a difference of this ``sign``.

        Each group has its part in the difference, and their signs are flipped at random. Unlike a t-test, that finds
        nothing in a few groups that all happened to move one way.
        """
        difference = self.value - other.value
        changes = self.replicates - other.replicates
        if not (len(changes) and np.isfinite(changes).all() and np.isfinite(difference)):
            return None
        parts = difference + (len(changes) - 1) * (changes.mean() - changes)
        means = np.random.default_rng(0).choice([-1.0, 1.0], (_SIGN_DRAWS, len(parts))) @ parts / len(parts)
        rounding = 1e-5 * max(abs(self.value), abs(other.value))
        extreme = (sign * means if sign else np.abs(means)) >= (
            sign * difference if sign else abs(difference)
        ) - rounding
        return float(extreme.sum() + 1) / (_SIGN_DRAWS + 1)
