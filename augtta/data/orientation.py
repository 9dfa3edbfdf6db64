"""EXIF orientation: how stored pixels must be turned to stand upright."""

from typing import Literal

import numpy as np
from PIL import ExifTags, Image
from torch import Tensor

from augtta.checks import require
from augtta.jit import inline, kernel
from augtta.jit.simd import Pointer, advance, pointer

DrawnOn = Literal["upright", "stored"] | None

UPRIGHT = 1
_TRANSPOSED = (5, 6, 7, 8)
_UPENDED = (3, 4, 6, 7)  # as the pixels are stored, before they are transposed
_MIRRORED = (2, 3, 7, 8)


def of_exif(block: bytes) -> int:
    """The orientation in an EXIF block. A broken block has none, as for a viewer."""
    if not block:
        return UPRIGHT
    try:
        exif = Image.Exif()
        exif.load(block)
        return exif.get(ExifTags.Base.Orientation, UPRIGHT)
    except Exception:  # Pillow reports broken data under many types
        return UPRIGHT


def of_image(image: Image.Image) -> int:
    """The orientation in the metadata that Pillow has read so far. Its TIFF reader applies that by itself."""
    if image.format == "TIFF":
        return UPRIGHT
    try:  # a PNG's own method would decode the pixels, to look behind them
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, UPRIGHT)
    except Exception:
        return UPRIGHT


def check_drawn_on(drawn_on: DrawnOn) -> None:
    require(("drawn_on", drawn_on, drawn_on in (None, "upright", "stored"), '"upright" or "stored"'))


def of_targets(
    size: tuple[int, int] | None, image_size: tuple[int, int], orientation: int, drawn_on: DrawnOn, image: str
) -> int | None:
    """The turn that takes targets onto their upright image, or None if their ``size`` is not the image's either way.

    Some tools show a photo upright, and some as it is stored. The size tells which, if the turn changes it.
    """
    stored_size = upright_size(*image_size, orientation)
    if size is not None and size not in (image_size, stored_size):
        return None
    if orientation not in _TRANSPOSED + _UPENDED + _MIRRORED:
        return UPRIGHT
    if size is not None and image_size != stored_size:
        return UPRIGHT if size == image_size else orientation
    if drawn_on is None:
        raise ValueError(
            f"EXIF turns {image}, and its targets do not tell on which picture they were drawn. Pass "
            'drawn_on="upright" if your labelling tool showed photos as a viewer does, and else drawn_on="stored".'
        )
    return UPRIGHT if drawn_on == "upright" else orientation


def turn_array(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """An upright view of an array whose first axes are its rows and columns."""
    pixels = pixels[:: -1 if orientation in _UPENDED else 1, :: -1 if orientation in _MIRRORED else 1]
    return pixels.swapaxes(0, 1) if orientation in _TRANSPOSED else pixels


def turn_points(points: np.ndarray, stored_size: tuple[int, int], orientation: int) -> np.ndarray:
    """Where (...,2) x and y on the stored pixels lie on the upright picture."""
    reversed_axes = [orientation in _MIRRORED, orientation in _UPENDED]
    points = np.where(reversed_axes, np.array(stored_size[::-1], points.dtype) - points, points)
    return points[..., ::-1] if orientation in _TRANSPOSED else points


def upright_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    """The height and the width after the turn."""
    return (width, height) if orientation in _TRANSPOSED else (height, width)


def flip(pixels: np.ndarray, orientation: int) -> None:
    """The first half of the turn, in place on contiguous (H,W,C) pixels. No tensor can view its memory backwards."""
    if orientation in _UPENDED + _MIRRORED:
        _flip(pixels.view(np.uint8), orientation in _UPENDED, orientation in _MIRRORED)


def transpose(image: Tensor, orientation: int) -> Tensor:
    """The second half, as a view of a (C,H,W) tensor. Executors read that as fast, and a copy would be slow."""
    return image.mT if orientation in _TRANSPOSED else image


@kernel
def _flip(pixels: np.ndarray, upended: bool, mirrored: bool) -> None:
    height, width, channels = pixels.shape
    length = width * channels
    spare = np.empty((2, length), pixels.dtype)
    for row in range((height + 1) // 2):
        top = advance(pointer(pixels), row * length)
        bottom = advance(pointer(pixels), (height - 1 - row) * length)
        for index, line in enumerate((top, bottom)):
            if mirrored and channels == 3:  # a constant lets the compiler unroll the usual case
                _mirror(line, width, 3, pointer(spare[index]))
            elif mirrored:
                _mirror(line, width, channels, pointer(spare[index]))
            else:
                _copy(line, length, pointer(spare[index]))
        _copy(pointer(spare[0]), length, bottom if upended else top)
        _copy(pointer(spare[1]), length, top if upended else bottom)


@inline
def _mirror(source: Pointer, width: int, channels: int, target: Pointer) -> None:
    for column in range(width):
        for channel in range(channels):
            target[column * channels + channel] = source[(width - 1 - column) * channels + channel]


@inline
def _copy(source: Pointer, count: int, target: Pointer) -> None:
    for at in range(count):
        target[at] = source[at]
