"""Files that hold an array, at any depth and with any number of bands: TIFF, ``.npy``, and PNG of 16 bits."""

import contextlib
import io
import math
import operator
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from PIL import TiffImagePlugin

from augtta.data.orientation import UPRIGHT

NPY = b"\x93NUMPY"
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_BANDS = {2: 3, 4: 2, 6: 4}  # by colour type. Pillow reads 16-bit grey whole, and cuts these to 8 bits
_RGB = 2  # photometric interpretations
_PALETTE = 3
_ORIENTATION = 274
_FEW_BANDS = 16


@dataclass(frozen=True)
class Header:
    """What a file says before its values. The sides are as stored, before any turn."""

    format: Literal["npy", "tiff", "png"]
    shape: tuple[int, ...]
    """(H,W,C), or (C,H,W) if `bands_first`."""
    dtype: np.dtype
    bands_first: bool = False
    orientation: int = UPRIGHT
    is_rgb: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return (self.shape[1], self.shape[2]) if self.bands_first else (self.shape[0], self.shape[1])

    @property
    def bands(self) -> int:
        return self.shape[0 if self.bands_first else 2]


def read_header(data: bytes, bands: int | None = None) -> Header | None:
    """None for all that Pillow reads without loss. ``bands`` tells their axis where the file does not."""
    if data.startswith(NPY):
        shape, _, dtype, _ = _npy_header(data)
        return _of_shape("npy", shape, dtype, bands)
    if data[:4] in TiffImagePlugin.PREFIXES:
        with _tiff_series(data) as series:
            return _tiff_header(series, bands)
    if data.startswith(_PNG) and len(data) > 25 and data[24] == 16 and data[25] in _PNG_BANDS:
        width, height = struct.unpack_from(">II", data, 16)
        return Header("png", (height, width, _PNG_BANDS[data[25]]), np.dtype(np.uint16), is_rgb=True)
    return None


def decode(data: bytes, header: Header) -> np.ndarray:
    """(H,W,C) values as stored, in the file's type and its order in memory."""
    if header.format == "npy":
        shape, fortran, dtype, start = _npy_header(data)
        if len(data) < start + math.prod(shape) * dtype.itemsize:
            raise ValueError("the file is cut short")
        values = np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape, order="F" if fortran else "C")
        values = values.astype(header.dtype, order="C")
    elif header.format == "tiff":
        with _tiff_series(data) as series:
            parts = [own.asarray(maxworkers=1) for own in series]
        values = (parts[0] if len(parts) == 1 else np.stack(parts)).astype(header.dtype, copy=False)
    else:
        import imagecodecs

        values = imagecodecs.png_decode(data)[..., : header.bands]  # it adds alpha for a transparent colour
    values = values.reshape(header.shape)
    return np.moveaxis(values, 0, 2) if header.bands_first else values


def _npy_header(data: bytes) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    file = io.BytesIO(data)
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(file)
    return shape, fortran, dtype, file.tell()


@contextlib.contextmanager
def _tiff_series(data: bytes) -> Iterator[list[Any]]:
    """The file's first picture, and any further ones of its shape. Thumbnails and a pyramid's levels are smaller."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as file:
        if not file.series:
            raise ValueError("it is a TIFF whose header is broken")
        first = file.series[0]
        alike = [own for own in file.series[1:] if own.shape == first.shape and not own.keyframe.is_mask]
        for page in (page for own in (first, *alike) for page in own.pages):
            if page is None or page.parent is not file:
                raise ValueError("some of its pages are missing, or lie in other files")
            if max(map(operator.add, page.dataoffsets, page.databytecounts), default=0) > len(data):
                raise ValueError("the file is cut short")
        yield [first, *alike]


def _tiff_header(series: list[Any], bands: int | None) -> Header | None:
    first = series[0]
    page = first.keyframe
    if page.photometric == _PALETTE and len(series) == len(first.pages) == 1:
        return None
    lengths = [
        (axis, length) for axis, length in zip(first.axes, first.shape, strict=True) if length > 1 or axis in "YX"
    ]
    lengths = [("I", len(series))] * (len(series) > 1) + lengths
    axes = "".join(axis for axis, _ in lengths)
    shape = tuple(length for _, length in lengths)
    if (
        len(axes) == 3 and "Q" not in axes
    ):  # which is tifffile's letter for an axis of an array that was saved as it was
        header = Header("tiff", shape, _numeric(first.dtype), bands_first=axes.endswith("YX"))
    else:
        header = _of_shape("tiff", shape, first.dtype, bands)
    return replace(header, orientation=int(page.tags.valueof(_ORIENTATION, UPRIGHT)), is_rgb=page.photometric == _RGB)


def _of_shape(format: Literal["npy", "tiff"], shape: tuple[int, ...], dtype: np.dtype, bands: int | None) -> Header:
    """For an array whose axes have no names."""
    if len(shape) not in (2, 3) or not all(shape):
        raise ValueError(f"it holds an array of shape {shape}, where (H,W), (H,W,C) or (C,H,W) was expected")
    if len(shape) == 2:
        return Header(format, (*shape, 1), _numeric(dtype))
    first, middle, last = shape
    for fits_first, fits_last in (
        (first == bands, last == bands),
        (first <= _FEW_BANDS, last <= _FEW_BANDS),
        (middle == last, middle == first),
    ):
        if fits_first != fits_last:
            return Header(format, shape, _numeric(dtype), bands_first=fits_first)
    if first != last:
        raise ValueError(f"its shape {shape} does not tell which axis has the bands. Give their number as channels=")
    return Header(format, shape, _numeric(dtype))


def _numeric(dtype: np.dtype) -> np.dtype:
    """In this machine's byte order. An array of objects would be a pickle, which is never loaded."""
    if dtype.kind not in "biuf":
        raise ValueError(f"it holds values of type {dtype}, where real numbers were expected")
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")
