"""Grey and colour JPEGs on the CPU, through libjpeg-turbo."""

from dataclasses import dataclass

import numpy as np
import simplejpeg

END = b"\xff\xd9"
_START = b"\xff\xd8\xff"
_APP1 = 0xE1
_START_OF_SCAN = 0xDA
_FILL = 0xFF
_EXIF = b"Exif\0\0"


@dataclass(frozen=True)
class Header:
    """What a JPEG says before its pixels. The sides are as stored, before any turn."""

    height: int
    width: int
    channels: int
    exif: bytes


def read_header(data: bytes) -> Header | None:
    """None for all that is left to Pillow: other formats, CMYK, unusual subsampling and broken headers."""
    if not data.startswith(_START):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):
        return None
    return None if colours in ("CMYK", "YCCK") else Header(height, width, 1 if colours == "Gray" else 3, _exif(data))


def decode(data: bytes, channels: int) -> np.ndarray | None:
    """(H,W,C) pixels as stored, or None if the decoder has anything to complain of but a missing end marker."""
    for ending in (b"", END):
        try:
            return simplejpeg.decode_jpeg(data + ending, "RGB" if channels == 3 else "GRAY", strict=True)
        except ValueError:
            continue
    return None


def _exif(data: bytes) -> bytes:
    start = 2
    while 0 <= start < len(data) - 4 and (marker := data[start + 1]) != _START_OF_SCAN:
        if marker == _FILL:
            start += 1
            continue
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if marker == _APP1 and data.startswith(_EXIF, start + 4):
            return data[start + 4 : end]
        start = data.find(b"\xff", end)
    return b""
