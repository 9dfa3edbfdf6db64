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

KIND, CLAMP, TERMS = range(3)  # CLAMP: whether the result is limited to [0, 1]
COLUMNS = TERMS + 12

# Kinds, and their terms
SKIP = 0
MATRIX = 1  # 3×4, row by row
HUE = 2  # turns
CHROMA = 3  # factor on HSV's saturation; what is added to it, unless the pixel is grey, and to the value
GAMMA = 4  # exponent, gain
SOLARIZE = 5  # threshold
POSTERIZE = 6  # the 8-bit levels in one band
NOISE = 7  # mean, spread, two seeds below 2**24; 1 for uniform in ±spread, 0 for Gaussian
ERASE = 8  # left, top, right, bottom; r, g, b
CONTRAST = 9  # factor on the distance from the mean grey
STRETCH = 10  # each channel's range becomes [0, 1]; 1 to leave a flat channel as it is, 0 to make it black
EQUALIZE = 11
SHARPEN = 12  # factor on the distance from a 3×3 smoothing
BLUR_X = 13  # sigma, taps, a stage's edge mode
BLUR_Y = 14

# What each kind needs of the image as the earlier steps left it
NEED_PIXEL = frozenset([MATRIX, HUE, CHROMA, GAMMA, SOLARIZE, POSTERIZE, NOISE, ERASE])
NEED_STATISTICS = frozenset([CONTRAST, STRETCH, EQUALIZE])
NEED_NEIGHBOURS = frozenset([SHARPEN, BLUR_X, BLUR_Y])
NEED_WHOLE_IMAGE = NEED_STATISTICS | NEED_NEIGHBOURS
_WITHIN_PASS, _STARTING_PASS = tuple(NEED_PIXEL), tuple(NEED_WHOLE_IMAGE)  # Numba reads tuples, and no sets

GREY = (0.299, 0.587, 0.114)
LEVEL_SLACK = 1e-3
"""Added to 255·value before it is cut to an 8-bit level, so that a whole level stays whole."""
STRETCH_SLACK = 1e-6
FLAT_RANGE = 1e-5
"""STRETCH takes a channel with at most this range for flat. That is rounding, and less than one level of 16 bits."""
GREY_SLACK = 1e-5
"""CHROMA takes a pixel whose channels are this close for grey, since its hue is only rounding."""
HASH = (0x7FEB352D, 0x846CA68B)
"""Multipliers of the 32-bit hash behind NOISE (Wellons's lowbias32), which all executors share."""


@dataclass(frozen=True, eq=False)
class Colour:
    """Each sample's steps, cut into passes. A pass after the first starts with a step that needs the whole image."""

    steps: np.ndarray
    """(B,N,COLUMNS); unused rows at the end are SKIP."""
    cuts: np.ndarray
    """(B,P+1): pass p runs the steps from ``cuts[:, p]`` up to ``cuts[:, p + 1]``."""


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
    scales = np.add(np.zeros((count, 3)), scale)
    return mix(count, scales[..., None] * np.eye(3), clamp, shift)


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
    steps, cuts = _schedule(np.asarray(rows, np.float64))
    return Colour(steps, cuts) if steps.shape[1] else None


@kernel
def _schedule(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    given, count, _ = rows.shape
    steps = np.zeros((count, given, COLUMNS), np.float32)
    cuts = np.zeros((count, given + 2), np.int64)
    most_steps, most_passes = 0, 1
    for sample in range(count):
        used, passes = 0, 1
        for index in range(given):
            kind = int(rows[index, sample, KIND])
            if kind == SKIP:
                continue
            if kind in _STARTING_PASS:
                cuts[sample, passes] = used
                passes += 1
            elif kind not in _WITHIN_PASS:
                raise ValueError("A colour step is of a kind that augtta.plan.steps does not list.")
            for column in range(COLUMNS):
                steps[sample, used, column] = rows[index, sample, column]
            used += 1
        for index in range(passes, given + 2):
            cuts[sample, index] = used
        most_steps, most_passes = max(most_steps, used), max(most_passes, passes)
    return steps[:, :most_steps].copy(), cuts[:, : most_passes + 1].copy()
