"""Pillow images and NumPy arrays as (C,H,W) tensors."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

FULL_SCALE = {torch.uint8: 255.0, torch.uint16: 65535.0}
"""The value of white in each integer type. Floats have 1."""

_BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339  # TIFF tags
_WHITE_IS_ZERO = 0
_SIGNED = 2


def from_pillow(image: Image.Image) -> Tensor:
    """What a viewer shows, as (1,H,W) for grey and (3,H,W) for the rest. Transparency lies over white."""
    tags = getattr(image, "tag_v2", {})
    if _SIGNED in tags.get(_SAMPLE_FORMAT, ()):
        raise ValueError(_without_white("signed integers"))
    if image.mode.startswith("I") or image.mode == "F":  # convert() would clip these to white
        return torch.from_numpy(_deep_levels(image, tags))[None]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return from_array(np.array(image))


def _deep_levels(image: Image.Image, tags: Mapping[int, Any]) -> np.ndarray:
    """Grey of more than 8 bits, as uint16 or float32. Pillow neither scales nor inverts it."""
    if image.mode == "I" and image.format != "PPM":  # its PPM reader alone scales to 16 bits
        raise ValueError(_without_white("32-bit integers (Pillow's mode I)"))
    levels = np.array(image)
    inverted = tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    if image.mode == "F":
        return 1 - levels if inverted else levels
    if (bits := tags.get(_BITS, (16,))[0]) != 16:
        levels = np.rint(levels * (65535 / (2**bits - 1)))
    if inverted:
        levels = 65535 - levels
    if "transparency" in image.info:
        levels[levels == image.info["transparency"]] = 65535
    return levels.astype(np.uint16, copy=False)


def _without_white(kind: str) -> str:
    return (
        f"The image holds {kind}, which do not say what is black and what is white. "
        "Scale them to uint8, uint16 or floats in [0, 1] first."
    )


def from_array(array: np.ndarray) -> Tensor:
    """An (H,W,C) or (H,W) array as a (C,H,W) tensor that may be written to."""
    return _channels_first(np.require(array, requirements=["C", "W"]))


def view_of(array: np.ndarray) -> Tensor:
    """An array as a tensor that is only to be read. A memory map stays on disk, read-only or not."""
    if not array.dtype.isnative or any(stride < 0 or stride % array.itemsize for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array) if array.flags.writeable else torch.from_dlpack(array)


def _channels_first(array: np.ndarray) -> Tensor:
    if array.ndim not in (2, 3):
        raise ValueError(f"A NumPy image must be (H,W,C) or (H,W), got shape {array.shape}.")
    return view_of(np.atleast_3d(array)).permute(2, 0, 1)


def as_tensor(image: Any) -> Tensor:
    """One image of any accepted type as a tensor."""
    if isinstance(image, Tensor):
        return image
    if isinstance(image, Image.Image):
        return from_pillow(image)
    if isinstance(image, np.ndarray):
        if image.ndim == 3 and image.shape[0] in (1, 3) and image.shape[2] > 16:
            raise ValueError(
                f"An array of shape {image.shape} looks like (C,H,W), but arrays are (H,W,C). Make it a tensor."
            )
        return _channels_first(image)
    advice = " Read a file with augtta.read_image, or many with ImageLoader." * isinstance(image, str | os.PathLike)
    raise TypeError(
        f"An image must be a (C,H,W) tensor, a PIL image or an (H,W,C) array, got {type(image).__name__}.{advice}"
    )


def refuse_signed(dtype: torch.dtype) -> None:
    """Raise for the pixels that only raw units can take."""
    if dtype == torch.int16:
        raise TypeError(
            'Pixels of torch.int16 do not say what is black and what is white. Give a Pipeline units="raw", '
            "or scale them to uint8, uint16 or floats in [0, 1]."
        )


def to_unit(pixels: Tensor) -> Tensor:
    """Float32 pixels in which white is 1."""
    refuse_signed(pixels.dtype)
    if pixels.dtype not in FULL_SCALE:
        return pixels.float()
    # CUDA would multiply by the reciprocal of a plain number, which rounds differently.
    white = torch.full((), FULL_SCALE[pixels.dtype], dtype=torch.float32, device=pixels.device)
    return pixels.float() / white
