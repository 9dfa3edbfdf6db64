"""Sizes and offsets, rounded as torchvision rounds them. Sizes are (...,2) heights and widths."""

import numpy as np
from numpy.typing import ArrayLike


def with_short_side(sizes: np.ndarray, side: ArrayLike) -> np.ndarray:
    """Sizes scaled so that the shorter side is ``side``."""
    return np.asanyarray(side)[..., None] * sizes // np.minimum(sizes[..., :1], sizes[..., 1:])


def centred(sizes: np.ndarray, crop: ArrayLike) -> np.ndarray:
    """The top and left of a centre crop; negative where the crop is the larger."""
    half = (sizes - crop) / 2
    return np.where(half < 0, np.ceil(half), np.rint(half)).astype(np.int64)
