"""One encoded image to pixels: as a viewer shows it, or with the values that it holds."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import torch
from PIL import ExifTags, Image, ImageMode
from torch import Tensor

from augtta.batch import MAX_ELEMENTS
from augtta.checks import is_count, require
from augtta.data import array_files, jpeg, orientation, pillow_files
from augtta.pixels import FULL_SCALE, from_array, from_pillow, to_unit

MAX_PIXELS = 2**29
EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm"}
)
_RAW_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "F")
"""Pillow's modes that hold values, and not a palette or another colour space."""

Encoded = bytes | bytearray | memoryview | str | os.PathLike[str]
"""A file's contents, or its path."""
Units = Literal["unit", "raw"]


class ImageError(ValueError):
    """A file that cannot be read as an image, or with its targets."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot read the image {self.name}: {self.reason}."


@dataclass(frozen=True)
class Opened:
    """A file in memory whose header has been read."""

    name: str
    data: bytes
    reader: Literal["jpeg", "pillow"] | array_files.Header
    size: tuple[int, int]
    """Height and width, upright."""
    orientation: int
    bands: int
    dtype: np.dtype
    """With `bands`, the form of the file's own values."""
    units: Units = "unit"


def read_image(source: Encoded | BinaryIO, channels: int | None = None, units: Units = "unit") -> Tensor:
    """An upright (C,H,W) image from ``source``: a path, a file's bytes or an open binary file.

    The tensor keeps the file's order in memory, so a photo that EXIF turns by a quarter is a transposed view.

    Args:
        channels: 3 gives RGB and 1 grey. The default is 3, and in raw units the file's own number of bands.
        units: ``unit`` gives uint8, as a viewer shows it: transparency lies over white, 12 and 16 bits are scaled
            to 8, and an animation gives its first frame. ``raw`` gives the values unscaled, in the file's own type.
    """
    check_form(channels, units)
    file: Any = source
    if not hasattr(file, "read"):
        return decode(open_image(file, channels=channels, units=units), channels)
    if file.seekable():  # as Pillow does, so that a buffer that was just written can be read
        file.seek(0)
    name = str(getattr(file, "name", "given as a file object"))
    return decode(open_image(file.read(), name, channels, units), channels)


def check_form(channels: int | None, units: Units) -> None:
    """Raise unless files can be decoded so."""
    possible = channels in (None, 1, 3) or (units == "raw" and is_count(channels))
    require(
        ("units", units, units in ("unit", "raw"), '"unit" or "raw"'),
        ("channels", channels, possible, '1 or 3, or with units="raw" the number of bands'),
    )


def open_image(
    source: Encoded, name: str = "given as bytes", channels: int | None = None, units: Units = "unit"
) -> Opened:
    """Read the file and its header, and refuse it if it is too large."""
    on_disk = isinstance(source, str | os.PathLike)
    name = str(source) if on_disk else name
    with naming(name):
        data = Path(source).read_bytes() if on_disk else bytes(source)  # type: ignore[arg-type]
        if not data:
            raise ValueError("the file is empty")
        reader: Any
        if header := jpeg.read_header(data):
            reader = "jpeg"
            turn = orientation.of_exif(header.exif)
            size = orientation.upright_size(header.height, header.width, turn)
            form = header.channels, np.dtype(np.uint8)
        elif (units == "raw" or data.startswith(array_files.NPY)) and (
            reader := array_files.read_header(data, channels)
        ):
            turn = reader.orientation
            size = orientation.upright_size(*reader.size, turn)
            form = reader.bands, reader.dtype
        else:
            reader = "pillow"
            size, turn, form = pillow_files.read(data, _pillow_header)
        height, width = size
        if height * width > MAX_PIXELS:
            raise ValueError(f"its header says {width}×{height} pixels, and the limit is {MAX_PIXELS:,}")
        if units == "raw" and height * width * form[0] > MAX_ELEMENTS:
            raise ValueError(f"its header says {width}×{height}×{form[0]} values, and the limit is {MAX_ELEMENTS:,}")
    return Opened(name, data, reader, size, turn, *form, units)


def channels_of(file: Opened, channels: int | None) -> int:
    """How many the decoded image has."""
    return channels or (file.bands if file.units == "raw" else 3)


def decode(file: Opened, channels: int | None = None) -> Tensor:
    """Decode on the CPU."""
    channels = channels_of(file, channels)
    with naming(file.name):
        pixels, turn = _stored_pixels(file, channels)
        bands = pixels.shape[2]
        as_grey = (bands, channels, pixels.dtype) == (3, 1, np.uint8)
        if bands not in (1, channels) and not as_grey:
            raise ValueError(f"it has {bands} bands, but channels is {channels}")
    if as_grey:
        pixels = np.atleast_3d(np.array(Image.fromarray(pixels).convert("L")))
    return upright(pixels, turn, channels)


def upright(pixels: np.ndarray, turn: int, channels: int) -> Tensor:
    """(H,W,C) pixels as stored, which are given up, as an upright (C,H,W) tensor. Grey is repeated."""
    if turn == orientation.UPRIGHT and pixels.flags.writeable and pixels.shape[2] == channels:
        return torch.from_numpy(pixels.transpose(2, 0, 1))
    pixels = np.require(pixels, requirements=["C", "W"])
    orientation.flip(pixels, turn)
    image = from_array(pixels) if pixels.shape[2] == channels else from_array(pixels).repeat(channels, 1, 1)
    return orientation.transpose(image, turn)


def _stored_pixels(file: Opened, channels: int) -> tuple[np.ndarray, int]:
    """(H,W,C) pixels, and the turn that is still to be made."""
    if isinstance(file.reader, array_files.Header):
        values = array_files.decode(file.data, file.reader)
        return (values if file.units == "raw" else _array_as_shown(values)), file.orientation
    if file.reader == "pillow":
        return pillow_files.read(file.data, _values if file.units == "raw" else _as_shown)
    pixels = jpeg.decode(file.data, 1 if channels == 1 else 3)
    if pixels is None:  # Pillow lets harmless oddities pass, and refuses a file that is cut short
        pixels, _ = pillow_files.read(file.data, _as_shown)
    return pixels, file.orientation


def _pillow_header(image: Image.Image) -> tuple[tuple[int, int], int, tuple[int, np.dtype]]:
    turn = orientation.of_image(image)
    size = orientation.upright_size(image.height, image.width, turn)
    mode = ImageMode.getmode(_raw_mode(image))
    made_by_pillow = getattr(image, "tag_v2", {}).get(ExifTags.Base.Orientation)
    return size, made_by_pillow or turn, (len(mode.bands), np.dtype(mode.typestr))


def _raw_mode(image: Image.Image) -> str:
    return image.mode if image.mode in _RAW_MODES else "L" if image.mode == "1" else "RGB"


def _values(image: Image.Image) -> tuple[np.ndarray, int]:
    if image.format == "PPM" and image.tile[0][0] != "raw":  # type: ignore[attr-defined]
        raise ValueError("it is a PPM or PGM whose values Pillow would scale. Save it as a TIFF or a PNG")
    image.load()
    return np.atleast_3d(np.array(image.convert(_raw_mode(image)))), orientation.of_image(image)


def _as_shown(image: Image.Image) -> tuple[np.ndarray, int]:
    image.load()
    try:
        pixels = from_pillow(image)
    except ValueError as error:  # for values that have no white
        raise ValueError(f'{error} To read them as they are, pass units="raw".') from None
    return _in_8_bits(pixels), orientation.of_image(image)


def _array_as_shown(values: np.ndarray) -> np.ndarray:
    if values.shape[2] not in (1, 3) or not (values.dtype.kind == "f" or values.dtype in (np.uint8, np.uint16)):
        raise ValueError(
            f"it is an array with {values.shape[2]} bands of {values.dtype}, which has no 8-bit grey or RGB form. "
            'Pass units="raw" to read it as it is'
        )
    return _in_8_bits(from_array(values))


def _in_8_bits(pixels: Tensor) -> np.ndarray:
    if pixels.dtype != torch.uint8:
        if pixels.dtype not in FULL_SCALE and not 0 <= pixels.min() <= pixels.max() <= 1:
            raise ValueError(
                'it holds floats outside [0, 1], which have no 8-bit value. Pass units="raw" to read them as they are'
            )
        pixels = (to_unit(pixels) * 255).round().byte()
    return pixels.permute(1, 2, 0).numpy()


@contextlib.contextmanager
def naming(name: str, part: str | None = None) -> Iterator[None]:
    """Turn what a decoder raises into an `ImageError` for this image, or for a ``part`` of its sample."""
    prefix = f"{part} is no usable target, since " if part else ""
    try:
        yield
    except Image.UnidentifiedImageError:
        formats = ", ".join(pillow_files.FORMATS)
        raise ImageError(name, f"{prefix}it is none of {formats}, NPY, or its header is broken") from None
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # decoders report broken data under many types
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ImageError(name, prefix + reason.rstrip(".")) from error
