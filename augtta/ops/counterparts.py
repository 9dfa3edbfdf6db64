"""What converted pipelines use where Kornia's op of the same name means something else, or there is none."""

from collections.abc import Sequence
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from kornia.enhance import normalize_min_max
from torch import Tensor, nn

from augtta.ops.draw import Draw, Params
from augtta.ops.erasing import try_boxes
from augtta.ops.geometry import MatrixOp
from augtta.plan import stages
from augtta.plan.sizes import with_short_side
from augtta.primitives.colour import is_flat

__all__ = ["AutoContrast", "CappedResize", "DropBoxes", "ResizedCrop"]

_SLACK = 1e-6


def stretch(images: Tensor) -> Tensor:
    """Each channel's range becomes [0, 1], unless the channel has only one value."""
    flat = is_flat(images.amin((2, 3), True), images.amax((2, 3), True))
    return torch.where(flat, images, normalize_min_max(images))


class AutoContrast(K.IntensityAugmentationBase2D):
    """torchvision's autocontrast, which leaves a channel of one value as it is. Kornia's makes it black."""

    def __init__(self, same_on_batch: bool = False, p: float = 0.5) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        return stretch(input)


def crop_boxes(
    draw: Draw, scale: Sequence[float], ratio: Sequence[float], centre_fallback: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A resized crop's (B,2) tops and lefts, and its sizes. The fallback is the largest box of an allowed shape."""
    box, found = try_boxes(draw, scale, ratio, draw.sizes)
    allowed = np.rint(draw.sizes[:, ::-1] * (1 / ratio[0], ratio[1])).astype(np.int64)
    box = np.where(found[:, None], box, allowed.clip(1, draw.sizes))
    corner = draw.whole(0, draw.sizes - box, 2)
    if centre_fallback:
        corner = np.where(found[:, None], corner, (draw.sizes - box) // 2)
    return corner, box


def corners(corner: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Kornia's ``src``: the centres of a box's corner pixels, clockwise from the top left."""
    return corner[:, None, ::-1] + (sizes[:, None, ::-1] - 1) * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


class ResizedCrop(K.RandomResizedCrop):
    """torchvision's RandomResizedCrop: where no drawn box fits, it takes the centre and not a random place."""

    def generate_parameters(self, batch_shape: tuple[int, ...]) -> Params:
        params = super().generate_parameters(batch_shape)
        draw = Draw.for_kornia(batch_shape, self.same_on_batch)
        ranges: Any = self._param_generator
        scale, ratio = (torch.as_tensor(bounds).tolist() for bounds in (ranges.scale, ranges.ratio))
        return params | {"src": params["src"].new_tensor(corners(*crop_boxes(draw, scale, ratio, True)))}


class CappedResize(MatrixOp):
    """torchvision's resize of the short side, which rounds down again if it has to meet ``max_size``."""

    def __init__(self, short_side: int, max_size: int, resample: str = "bilinear", p: float = 1.0) -> None:
        super().__init__(p, True, resample)
        self.short_side = short_side
        self.max_size = max_size

    def sample(self, draw: Draw) -> Params:
        sizes = with_short_side(draw.sizes, np.full(draw.count, self.short_side))
        longest = sizes.max(1, keepdims=True)
        sizes = np.where(longest > self.max_size, sizes * self.max_size // longest, sizes).clip(1)
        return {"stage": stages.resize(draw.sizes, sizes), "size": sizes}


class DropBoxes(nn.Module):
    """Drop the boxes that are too small or too long at this point of a pipeline, with their labels.

    Lengths are in pixels. ``max_ratio`` limits the longer side over the shorter one.
    """

    def __init__(
        self, min_width: float = 0.0, min_height: float = 0.0, min_area: float = 0.0, max_ratio: float | None = None
    ) -> None:
        super().__init__()
        self.min_width = min_width
        self.min_height = min_height
        self.min_area = min_area
        self.max_ratio = max_ratio

    def fits(self, sides: np.ndarray) -> np.ndarray:
        """(N,) flags for (N,2) widths and heights."""
        large = (sides + _SLACK >= (self.min_width, self.min_height)).all(1)
        large &= sides.prod(1) + _SLACK >= self.min_area
        if self.max_ratio is None:
            return large
        return large & (sides.max(1) <= self.max_ratio * sides.min(1) + _SLACK)

    def forward(self, images: Tensor) -> Tensor:
        return images
