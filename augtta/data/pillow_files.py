"""Opening a file with Pillow, so that poor metadata costs no picture and no part of a picture is dropped."""

import io
import struct
from collections.abc import Callable
from typing import TypeVar

from PIL import ExifTags, Image, TiffImagePlugin

T = TypeVar("T")

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM")  # not EPS, which Pillow hands to Ghostscript

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"eXIf")
_GREY_TIFF = (0, 1)  # photometric interpretations
_THUMBNAIL_OR_MASK = 0b101  # bits of NewSubfileType


def read(data: bytes, reader: Callable[[Image.Image], T]) -> T:
    """What ``reader`` makes of the opened file."""
    try:
        return _read(data, reader)
    except (ValueError, SyntaxError, Image.UnidentifiedImageError):
        if not data.startswith(_PNG):
            raise
    return _read(_png_without_metadata(data), reader)  # Pillow refuses a large or damaged profile or text


def _read(data: bytes, reader: Callable[[Image.Image], T]) -> T:
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.UnidentifiedImageError:
        if data[:4] in TiffImagePlugin.PREFIXES:
            raise ValueError(_describe_tiff(data)) from None
        raise
    with image:
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            _check_tiff(image, data)
        return reader(image)


def _png_without_metadata(data: bytes) -> bytes:
    kept = [_PNG]
    start = len(_PNG)
    while start + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        end = start + length + 12
        if name in _PNG_PICTURE_CHUNKS:
            kept.append(data[start:end])
        start = end
    return b"".join(kept)


def _check_tiff(image: TiffImagePlugin.TiffImageFile, data: bytes) -> None:
    """Refuse a file of which Pillow would give the first band or page alone. A pyramid's smaller pages may go."""
    tags = image.tag_v2
    grey = tags.get(ExifTags.Base.PhotometricInterpretation) in _GREY_TIFF
    if grey and tags.get(ExifTags.Base.SamplesPerPixel, 1) > len(image.getbands()):
        raise ValueError(_describe_tiff(data))
    if image.is_animated:
        second = _tiff_tags(data, tags.next)
        area = second.get(ExifTags.Base.ImageWidth, 0) * second.get(ExifTags.Base.ImageLength, 0)
        accessory = second.get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK
        if 2 * area > image.width * image.height and not accessory:
            raise ValueError(
                f"it is a stack of {image.n_frames} pages. "
                'Pass units="raw" to read them as bands, or save each as a file of its own'
            )


def _describe_tiff(data: bytes) -> str:
    tags = _tiff_tags(data)
    if ExifTags.Base.BitsPerSample not in tags:
        return "it is a TIFF whose header is broken"
    bands = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    bits = tags[ExifTags.Base.BitsPerSample][0]
    return (
        f"it is a TIFF with {bands} band{'s' * (bands > 1)} of {bits} bits, which has no 8-bit grey or RGB form. "
        'Pass units="raw" to read it as it is'
    )


def _tiff_tags(data: bytes, start: int | None = None) -> TiffImagePlugin.ImageFileDirectory_v2:
    """The tags of the page at ``start``, or of the first."""
    big = b"+" in data[2:4]
    tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if big else 8])
    file = io.BytesIO(data)
    file.seek(tags.next if start is None else start)
    tags.load(file)
    return tags
