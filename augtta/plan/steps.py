"""Colour steps. Each sample has its own list of them, one row of `COLUMNS` float32 numbers a step.

Steps see channels three at a time, as r, g and b. Where a group is short, its last channel repeats, so a grey
image is an RGB one. White is 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from augtta.jit import kernel
from augtta.plan import symbolic
from augtta.primitives import colour, neighbourhoods, speckles, tones
from augtta.primitives.colour import GREY, LEVEL_SLACK, PER_NEED

KIND, CLAMP, TERMS = range(3)  # CLAMP: whether the result is limited to [0, 1]
COLUMNS = TERMS + colour.MAX_TERMS

# Kinds. Their terms are the parameters of their functions.
SKIP = 0
MATRIX = colour.matrix.number
LINEAR = colour.linear.number
HUE = colour.hue.number
CHROMA = colour.chroma.number
GAMMA = colour.gamma.number
SOLARIZE = colour.solarize.number
POSTERIZE = colour.posterize.number
NOISE = colour.noise.number
ERASE = colour.erase.number
CONTRAST = colour.contrast.number
STRETCH = colour.stretch.number
EQUALIZE = colour.equalize.number
SHARPEN = colour.sharpen.number
BLUR_X = colour.blur_x.number
BLUR_Y = colour.blur_y.number
SOLARIZE_ADD = tones.solarize_add.number

UNIT_FREE = frozenset(
    kind.number
    for kind in (
        *(colour.matrix, colour.linear, colour.noise, colour.erase, colour.contrast, colour.stretch, colour.sharpen),
        *(colour.blur_x, colour.blur_y, tones.clip, tones.drop_channels, tones.lift),
        *(tones.standardise, tones.standardise_together, tones.span, tones.span_together),
        *(speckles.multiply_noise, speckles.speckle, speckles.erase_with_noise, speckles.erase_grid),
        *(neighbourhoods.convolve, neighbourhoods.unsharp, neighbourhoods.take_median),
    )
)
"""The kinds that do not take white to be 1."""

USUAL = colour.USUAL
GREY_SLACK = colour.GREY_SLACK


@dataclass(frozen=True, eq=False)
class Colour:
    """Each sample's steps, cut into passes. A pass after the first starts with a step that needs the whole image."""

    steps: np.ndarray
    """(B,N,COLUMNS); unused rows at the end are SKIP."""
    cuts: np.ndarray
    """(B,P+1): pass p runs the steps from ``cuts[:, p]`` up to ``cuts[:, p + 1]``."""

    def take(self, rows: np.ndarray) -> "Colour":
        """The steps of the samples ``rows``."""
        return Colour(self.steps[rows], self.cuts[rows])


def step(kind: ArrayLike, count: int, *terms: ArrayLike, clamp: bool = True) -> np.ndarray:
    """Rows for ``count`` samples. A term is a number or one number a sample."""
    rows = symbolic.zeros((count, COLUMNS), np.float32, kind, *terms)
    rows[:, KIND] = kind
    rows[:, CLAMP] = clamp
    for column, term in enumerate(terms, TERMS):
        rows[:, column] = term
    return rows


def linear(count: int, scale: ArrayLike = 1, shift: ArrayLike = 0, clamp: bool = True) -> np.ndarray:
    """``value · scale + shift``; both broadcast to (count, 3)."""
    zeros = np.zeros((count, 3))
    return step(LINEAR, count, *np.add(zeros, scale).T, *np.add(zeros, shift).T, clamp=clamp)


def mix(count: int, matrices: np.ndarray, clamp: bool = True, shift: ArrayLike = 0) -> np.ndarray:
    """Multiply each pixel by a matrix and add ``shift``; they broadcast to (count, 3, 3) and (count, 3)."""
    terms = symbolic.zeros((count, 3, 4), np.float32, matrices, shift)
    terms[..., :3] = matrices
    terms[..., 3] = shift
    return step(MATRIX, count, *terms.reshape(count, 12).T, clamp=clamp)


def saturate(factors: np.ndarray) -> np.ndarray:
    """Scale each pixel's distance from its own grey by (B,) factors."""
    return mix(len(factors), GREY + factors[:, None, None] * (np.eye(3) - GREY))


def solarize(thresholds: np.ndarray) -> np.ndarray:
    """Invert the values from (B,) thresholds up. Rounding must not split an area that lies at its threshold."""
    return step(SOLARIZE, len(thresholds), thresholds - LEVEL_SLACK / 255)


def posterize(bits: np.ndarray) -> np.ndarray:
    """Keep (B,) high bits of 8. All 8 leave the image as it is, unrounded."""
    return step(np.where(bits == 8, SKIP, POSTERIZE), len(bits), 2.0 ** (8 - bits))


def schedule(rows: Sequence[np.ndarray] | np.ndarray) -> Colour | None:
    """Drop the skipped steps and find the passes. None if no sample has a step."""
    if not len(rows):
        return None
    steps, cuts = schedule_rows(np.asarray(rows, np.float64))
    return Colour(steps, cuts) if steps.shape[1] else None


@kernel
def schedule_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    given, count, _ = rows.shape
    steps = np.zeros((count, given, COLUMNS), np.float32)
    cuts = np.zeros((count, given + 2), np.int64)
    most_steps = 0
    most_passes = 1
    for sample in range(count):
        used = 0
        passes = 1
        for index in range(given):
            kind = int(rows[index, sample, KIND])
            if kind == SKIP:
                continue
            if kind >= PER_NEED:  # it needs more than its pixel
                cuts[sample, passes] = used
                passes += 1
            for column in range(COLUMNS):
                steps[sample, used, column] = rows[index, sample, column]
            used += 1
        for index in range(passes, given + 2):
            cuts[sample, index] = used
        most_steps = max(most_steps, used)
        most_passes = max(most_passes, passes)
    return steps[:, :most_steps].copy(), cuts[:, : most_passes + 1].copy()
