"""``max_side``: shrinking a large image once, with its targets."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augtta.data import orientation, pillow_files
from augtta.data.decoding import Opened, channels_of, decode, naming, upright

_MARGIN = 1.5
"""The decoder scales by 1/2, 1/4 or 1/8 only while that leaves this many times the side that is wanted."""


def shrunk_size(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    """The height and the width in proportion. Nothing is enlarged."""
    if max_side is None or max(size) <= max_side:
        return size
    height, width = (max(round(side * max_side / max(size)), 1) for side in size)
    return height, width


def decode_shrunk(file: Opened, channels: int | None, size: tuple[int, int]) -> Tensor:
    """The image at this upright size."""
    if file.reader != "jpeg" or max(file.size) < 2 * _MARGIN * max(size):
        return shrink_image(decode(file, channels), size)
    channels = channels_of(file, channels)
    height, width = orientation.upright_size(*size, file.orientation)

    def scaled(image: Image.Image) -> np.ndarray:
        _, box = image.draft("L" if channels == 1 else None, (round(_MARGIN * width), round(_MARGIN * height)))  # type: ignore[misc]
        return np.atleast_3d(np.array(image.resize((width, height), Image.Resampling.BICUBIC, box)))

    with naming(file.name):
        return upright(pillow_files.read(file.data, scaled), file.orientation, channels)


def shrink_image(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Antialiased. Values of more than 8 bits are measurements, so their filter never overshoots."""
    pixels = image.permute(1, 2, 0).numpy(force=True)
    if pixels.dtype == np.uint8 and len(image) == 3:
        shrunk = np.array(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BICUBIC))
        return torch.from_numpy(shrunk).permute(2, 0, 1)
    resampling = Image.Resampling.BICUBIC if pixels.dtype == np.uint8 else Image.Resampling.BILINEAR
    bands = pixels.transpose(2, 0, 1).astype(np.uint8 if pixels.dtype == np.uint8 else np.float32, copy=False)
    shrunk = np.stack([np.asarray(Image.fromarray(band).resize(size[::-1], resampling)) for band in bands])
    return torch.from_numpy((shrunk if pixels.dtype.kind == "f" else shrunk.round()).astype(pixels.dtype))


def shrink_target(role: str, target: np.ndarray, before: tuple[int, int], after: tuple[int, int]) -> np.ndarray:
    """A target of an image that went from one size to another."""
    scale = np.divide(after, before, dtype=np.float32)[::-1]
    if role in ("mask", "instance_masks"):
        rows, columns = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(before, after, strict=True))
        return target.take(rows, -2).take(columns, -1)
    if role == "boxes":
        return target * np.tile(scale, 2)
    if role in ("keypoints", "polygon_points"):
        return np.concatenate([target[..., :2] * scale, target[..., 2:]], -1)
    return target * scale.prod() if role == "area" else target
