"""Pillow images and NumPy arrays as (C,H,W) tensors."""

import os
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

FULL_SCALE = {torch.uint8: 255.0, torch.uint16: 65535.0}
"""The value of white in each integer type. Floats have 1."""


def from_pillow(image: Image.Image) -> Tensor:
    """What a viewer shows, as (1,H,W) for grey and (3,H,W) for the rest. Transparency lies over white."""
    if image.mode.startswith("I"):  # convert() would clip 16-bit grey to white
        levels = np.asarray(image)
        levels = np.where(levels == image.info.get("transparency", np.nan), 65535, levels.clip(0, 65535))
        return torch.from_numpy(levels.astype(np.uint16))[None]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "F", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return from_array(np.array(image))


def from_array(array: np.ndarray) -> Tensor:
    """An (H,W,C) or (H,W) array as a (C,H,W) view."""
    if array.ndim not in (2, 3):
        raise ValueError(f"A NumPy image must be (H,W,C) or (H,W), got shape {array.shape}.")
    return torch.from_numpy(np.require(np.atleast_3d(array), requirements=["C", "W"])).permute(2, 0, 1)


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
        return from_array(image)
    advice = " Read a file with augtta.read_image, or many with ImageLoader." * isinstance(image, str | os.PathLike)
    raise TypeError(
        f"An image must be a (C,H,W) tensor, a PIL image or an (H,W,C) array, got {type(image).__name__}.{advice}"
    )


def to_unit(pixels: Tensor) -> Tensor:
    """Float32 pixels in which white is 1."""
    if pixels.dtype not in FULL_SCALE:
        return pixels.float()
    # CUDA would multiply by the reciprocal of a plain number, which rounds differently.
    white = torch.full((), FULL_SCALE[pixels.dtype], dtype=torch.float32, device=pixels.device)
    return pixels.float() / white
