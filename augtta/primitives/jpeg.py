"""The lossy part of JPEG, as matrices on blocks of 16×16 levels about 0.

A block X becomes ``B · quantise(F · X · Fᵀ) · Bᵀ``. The first channel of a group is luma, with four 8×8 cosine
transforms. The others are chroma, which is halved in size for one transform, and repeated afterwards.
"""

import numpy as np

from augtta.primitives.maths import Term, Values, clamp, floor

BLOCK = 16

# ITU-T T.81, Annex K
_LUMA = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
_CHROMA = ((17, 18, 24, 47), (18, 21, 26, 66), (24, 26, 56, 99), (47, 66, 99, 99))  # the rest is 99


def _matrices() -> np.ndarray:
    cosines = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
    cosines[0] /= np.sqrt(2)
    luma = np.kron(np.eye(2), cosines)
    chroma = np.pad(cosines.repeat(2, 1) / 2, ((0, 8), (0, 0)))
    luma_steps = np.tile(_LUMA, (2, 2))
    chroma_steps = np.pad(_CHROMA, (0, 12), constant_values=99)
    both = (luma, luma.T, luma_steps, luma.T, luma), (chroma, chroma.T, chroma_steps, 2 * chroma.T, 2 * chroma)
    return np.array(both, np.float32)


MATRICES = _matrices()
"""(2,5,16,16): for luma and for chroma, F, Fᵀ, the steps at quality 50, B and Bᵀ."""


def whole_level(value: Values) -> Values:
    return floor(value + 0.5)


def quantise(coefficient: Values, base: Values, scale: Term) -> Values:
    """Round to a multiple of libjpeg's step. ``scale`` is in per cent."""
    step = clamp(floor((base * scale + 50.5) * 0.01), 1.0, 255.0)
    return floor(coefficient / step + 0.5002) * step  # a block's mean often lies at a tie
