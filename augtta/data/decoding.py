"""One encoded image to pixels, as a viewer shows it."""

import contextlib
import functools
import io
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchcodec.decoders import decode_jpeg, get_image_metadata

from augtta.pixels import FULL_SCALE, from_pillow, to_unit

MAX_PIXELS = 2**29
EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm"}
)

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM")  # not EPS, which Pillow hands to Ghostscript

Encoded = bytes | bytearray | memoryview | str | os.PathLike[str]
"""A file's contents, or its path."""


class ImageError(ValueError):
    """A file that cannot be read as an image."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"Cannot read the image {self.name}: {self.reason}."


@dataclass(frozen=True)
class Opened:
    """A file in memory whose header has been read."""

    name: str
    data: bytes
    size: tuple[int, int]
    """Height and width, upright."""
    plain_jpeg: bool
    """Whether it is a grey or colour JPEG, and not CMYK."""

    @property
    def suits_gpu(self) -> bool:
        """The GPU's decoder takes a truncated file without a word, so it only gets those that end as they should."""
        return self.plain_jpeg and self.data.endswith(b"\xff\xd9")


def read_image(source: Encoded, channels: int = 3) -> Tensor:
    """An upright uint8 (3,H,W) RGB image, or (1,H,W) grey, from a path or a file's bytes.

    Transparency lies over white, 16 bits are scaled to 8, and an animation gives its first frame.
    """
    return decode(open_image(source), channels)


def open_image(source: Encoded, name: str = "given as bytes") -> Opened:
    """Read the file and its header, and refuse it if it is too large."""
    on_disk = isinstance(source, str | os.PathLike)
    name = str(source) if on_disk else name
    with _naming(name):
        data = Path(source).read_bytes() if on_disk else bytes(source)  # type: ignore[arg-type]
        if not data:
            raise ValueError("the file is empty")
        if data.startswith(b"\xff\xd8\xff"):
            header = get_image_metadata(_as_tensor(data))
            size, plain = (header.height, header.width), header.num_channels in (1, 3)
        else:
            with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
                # Pillow's PNG reader would decode the whole file to look for EXIF; its TIFF reader turns the size.
                turned = image.format != "TIFF" and Image.Image.getexif(image).get(0x0112, 1) in (5, 6, 7, 8)
                size, plain = (image.size if turned else image.size[::-1]), False
        if size[0] * size[1] > MAX_PIXELS:
            raise ValueError(f"its header says {size[1]}×{size[0]} pixels, and the limit is {MAX_PIXELS:,}")
    return Opened(name, data, size, plain)


def decode(file: Opened, channels: int = 3) -> Tensor:
    """Decode on the CPU."""
    if channels not in (1, 3):
        raise ValueError(f"Files decode to 1 or 3 channels, not {channels}.")
    with _naming(file.name):
        if file.plain_jpeg:
            return decode_jpeg([_as_tensor(file.data)], mode=_mode(channels))[0]
        with Image.open(io.BytesIO(file.data), formats=_FORMATS) as image:
            ImageOps.exif_transpose(image, in_place=True)
            pixels = from_pillow(image)
    if pixels.dtype != torch.uint8:
        if pixels.dtype not in FULL_SCALE and not 0 <= pixels.min() <= pixels.max() <= 1:
            raise ImageError(file.name, "it holds floats outside [0, 1], which have no 8-bit value")
        pixels = (to_unit(pixels) * 255).round().byte()
    if len(pixels) > channels:
        return from_pillow(Image.fromarray(pixels.permute(1, 2, 0).numpy()).convert("L"))
    return pixels if len(pixels) == channels else pixels.repeat(channels, 1, 1)


@functools.cache
def gpu_decodes(device: torch.device) -> bool:
    """Whether the device's JPEG decoder works at all, which a TorchCodec for another CUDA version's does not."""
    Image.new("RGB", (16, 16)).save(probe := io.BytesIO(), "JPEG")
    torch.cuda.synchronize(device)  # older decoders write to memory that queued kernels may still read
    if not (works := decode_on_gpu([open_image(probe.getvalue())], 3, device)[0] is not None):
        logging.getLogger("augtta").warning("TorchCodec cannot decode on %s, so the CPU decodes all files.", device)
    return works


def decode_on_gpu(files: list[Opened], channels: int, device: torch.device) -> list[Tensor | None]:
    """Decode JPEGs in one call. None stands for each that the GPU's decoder refuses, whatever its batch mates."""
    try:
        return list(decode_jpeg([_as_tensor(file.data) for file in files], mode=_mode(channels), device=device))
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        if len(files) == 1:
            return [None]
        half = len(files) // 2
        return decode_on_gpu(files[:half], channels, device) + decode_on_gpu(files[half:], channels, device)


def _mode(channels: int) -> Literal["RGB", "GRAY"]:
    return "RGB" if channels == 3 else "GRAY"


def _as_tensor(data: bytes) -> Tensor:
    """TorchCodec would do this inside warnings.catch_warnings, which is not thread-safe."""
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError:
        raise ImageError(name, f"it is none of {', '.join(_FORMATS)}, or its header is broken") from None
    except MemoryError:
        raise
    except Exception as error:  # decoders report broken data under many types
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ImageError(name, reason.rpartition(".cpp:")[2].lstrip("0123456789, ").rstrip(".")) from error
