"""One encoded mask to its class numbers."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from augtta.data import array_files, orientation, pillow_files

MaskValues = Sequence[int] | Sequence[Sequence[int]]
"""For each class in index order, the value or the RGB colour that stands for it."""

_IGNORED = 255


def are_mask_values(values: Any) -> bool:
    """Whether they can be `MaskValues`."""
    listed = np.array(values, object)
    numbers = listed.ndim in (1, 2) and listed.size and all(isinstance(own, int | np.integer) for own in listed.flat)
    return bool(
        numbers and listed.shape[1:] in ((), (3,)) and len(np.unique(listed.astype(int), axis=0)) == len(listed)
    )


def decode_mask(data: bytes, values: MaskValues | None = None) -> tuple[np.ndarray, int]:
    """(H,W,C) as stored, and the file's orientation. A palette gives its indices, unless ``values`` are colours."""
    colours = values is not None and np.ndim(values) == 2
    lossy = False
    if header := array_files.read_header(data):
        planes = array_files.decode(data, header)
        turn = header.orientation
        pictured = header.is_rgb
    else:
        planes, turn, lossy = pillow_files.read(data, lambda image: _planes(image, colours))
        pictured = True
    if lossy and values is None:
        raise ValueError(
            "it is a JPEG, whose compression invents values. List the real ones, as in mask_values=[0, 255], "
            "and each pixel gets the nearest"
        )
    if pictured and planes.shape[2] in (2, 4):
        planes = _without_alpha(planes)
    if pictured and planes.shape[2] == 3 and not colours:
        if not (lossy or (planes == planes[..., :1]).all()):
            raise ValueError("it holds colours, not class numbers. List each class's colour as mask_values=")
        planes = planes[..., :1]
    return (planes if values is None else as_classes(planes, values, lossy)), turn


def _planes(image: Image.Image, colours: bool) -> tuple[np.ndarray, int, bool]:
    image.load()
    turn = orientation.of_image(image)
    lossy = image.format in ("JPEG", "MPO")
    if colours:
        image = image.convert("RGB")
    planes = np.atleast_3d(np.array(image))
    return (planes.astype(np.uint8) if planes.dtype == bool else planes), turn, lossy


def _without_alpha(planes: np.ndarray) -> np.ndarray:
    """What is transparent is background. A mask that was painted in black on nothing is its alpha."""
    alpha = planes[..., -1:]
    painted = planes[..., :-1] * (alpha > 0)
    return painted if painted.any() or alpha.all() else alpha


def as_classes(planes: np.ndarray, values: MaskValues, lossy: bool = False) -> np.ndarray:
    """Each (H,W,C) pixel's index among the values. An unlisted 255 stays, since it marks what is to be ignored."""
    listed = np.asarray(values).reshape(len(values), -1)
    height, width, depth = planes.shape
    pixels = planes.reshape(-1, depth if listed.shape[1] == depth else 1)
    changes = functools.reduce(np.logical_or, (band[1:] != band[:-1] for band in pixels.T))
    starts = np.append(0, np.flatnonzero(changes) + 1)  # a mask has far fewer runs than pixels
    found, inverse = np.unique(pixels[starts], axis=0, return_inverse=True)
    distances = np.abs(found[:, None].astype(np.float64) - listed).sum(2)
    unlisted = (distances.min(1) != 0) & (not lossy)
    ignored = (found[:, 0] == _IGNORED) & (listed.shape[1] == 1) & (len(listed) <= _IGNORED)
    if (unlisted & ~ignored).any():
        raise ValueError(f"it holds {found[unlisted & ~ignored][0].squeeze().tolist()}, which mask_values lacks")
    table = np.where(unlisted, _IGNORED, distances.argmin(1)).astype(np.uint8 if len(listed) <= 256 else np.int32)
    return np.repeat(table[inverse.ravel()], np.diff(starts, append=len(pixels))).reshape(height, width, -1)
