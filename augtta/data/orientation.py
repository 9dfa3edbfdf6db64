"""EXIF orientation: how stored pixels must be turned to stand upright."""

import numpy as np
from PIL import ExifTags, Image

UPRIGHT = 1
_TRANSPOSED = (5, 6, 7, 8)
_UPENDED = (3, 4, 7, 8)
_MIRRORED = (2, 3, 6, 7)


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


def upright_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    """The height and the width after the turn."""
    return (width, height) if orientation in _TRANSPOSED else (height, width)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """(H,W,C) pixels after the turn, row by row in memory."""
    if orientation not in _TRANSPOSED + _UPENDED + _MIRRORED:
        return pixels
    # With a whole pixel for an element, NumPy's copy is several times as fast.
    whole = np.ascontiguousarray(pixels).view(f"V{pixels.shape[2] * pixels.itemsize}")
    if orientation in _TRANSPOSED:
        whole = whole.swapaxes(0, 1)
    if orientation in _UPENDED:
        whole = whole[::-1]
    if orientation in _MIRRORED:
        whole = whole[:, ::-1]
    return whole.copy(order="C").view(pixels.dtype)
