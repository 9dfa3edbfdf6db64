"""One encoded image to pixels, as a viewer shows it."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augtta.data import jpeg, orientation, pillow_files
from augtta.pixels import FULL_SCALE, from_array, from_pillow, to_unit

MAX_PIXELS = 2**29
EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm"}
)

Encoded = bytes | bytearray | memoryview | str | os.PathLike[str]
"""A file's contents, or its path."""


class ImageError(ValueError):
    """A file that cannot be read as an image."""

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
    size: tuple[int, int]
    """Height and width, upright."""
    jpeg_orientation: int | None
    """That of a grey or colour JPEG, and None for all other files."""


def read_image(source: Encoded | BinaryIO, channels: int = 3) -> Tensor:
    """An upright uint8 (3,H,W) RGB image, or (1,H,W) grey, from a path, a file's bytes or an open binary file.

    Transparency lies over white, 12 and 16 bits are scaled to 8, and an animation gives its first frame.
    The tensor keeps the file's order in memory, so a photo that EXIF turns by a quarter is a transposed view.
    """
    file: Any = source
    if not hasattr(file, "read"):
        return decode(open_image(file), channels)
    if file.seekable():  # as Pillow does, so that a buffer that was just written can be read
        file.seek(0)
    return decode(open_image(file.read(), str(getattr(file, "name", "given as a file object"))), channels)


def open_image(source: Encoded, name: str = "given as bytes") -> Opened:
    """Read the file and its header, and refuse it if it is too large."""
    on_disk = isinstance(source, str | os.PathLike)
    name = str(source) if on_disk else name
    with _naming(name):
        data = Path(source).read_bytes() if on_disk else bytes(source)  # type: ignore[arg-type]
        if not data:
            raise ValueError("the file is empty")
        if header := jpeg.read_header(data):
            turn = orientation.of_exif(header.exif)
            file = Opened(name, data, orientation.upright_size(header.height, header.width, turn), turn)
        else:
            file = Opened(name, data, pillow_files.read(data, _upright_size), None)
        height, width = file.size
        if height * width > MAX_PIXELS:
            raise ValueError(f"its header says {width}×{height} pixels, and the limit is {MAX_PIXELS:,}")
    return file


def decode(file: Opened, channels: int = 3) -> Tensor:
    """Decode on the CPU."""
    if channels not in (1, 3):
        raise ValueError(f"Files decode to 1 or 3 channels, not {channels}.")
    pixels: np.ndarray | None
    with _naming(file.name):
        if file.jpeg_orientation is None:
            pixels, turn = pillow_files.read(file.data, _stored_pixels)
        else:
            turn = file.jpeg_orientation
            pixels = jpeg.decode(file.data, channels)
            if pixels is None:  # Pillow lets harmless oddities pass, and refuses a file that is cut short
                pixels, _ = pillow_files.read(file.data, _stored_pixels)
    pixels = np.require(pixels, requirements=["C", "W"])
    orientation.flip(pixels, turn)
    if pixels.shape[2] > channels:
        image = from_pillow(Image.fromarray(pixels).convert("L"))
    else:
        image = from_array(pixels) if pixels.shape[2] == channels else from_array(pixels).repeat(channels, 1, 1)
    return orientation.transpose(image, turn)


def _upright_size(image: Image.Image) -> tuple[int, int]:
    return orientation.upright_size(image.height, image.width, orientation.of_image(image))


def _stored_pixels(image: Image.Image) -> tuple[np.ndarray, int]:
    """(H,W,C) uint8, and the orientation."""
    image.load()
    pixels = from_pillow(image)
    if pixels.dtype != torch.uint8:
        if pixels.dtype not in FULL_SCALE and not 0 <= pixels.min() <= pixels.max() <= 1:
            raise ValueError("it holds floats outside [0, 1], which have no 8-bit value")
        pixels = (to_unit(pixels) * 255).round().byte()
    return pixels.permute(1, 2, 0).numpy(), orientation.of_image(image)


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise ImageError(name, f"it is none of {', '.join(pillow_files.FORMATS)}, or its header is broken") from None
    except MemoryError:
        raise
    except Exception as error:  # decoders report broken data under many types
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ImageError(name, reason.rstrip(".")) from error
