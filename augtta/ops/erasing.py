"""Ops that paint boxes over the image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from kornia.augmentation import IntensityAugmentationBase2D
from torch import Tensor

from augtta.ops.draw import Draw, Params, Range, Sampled, as_range
from augtta.ops.geometry import Fill

_TRIES = 10
MAX_HOLES = 256


def try_boxes(
    draw: Draw, scale: Sequence[float], ratio: Sequence[float], room: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rejection sampling, as torchvision does it: a uniform share of the area and a log-uniform width / height.

    Returns the (B,2) sizes of the first of ten tries that fits ``room``, and (B,) flags for whether one did.
    """
    sides = np.sqrt(draw.uniform(scale, _TRIES) * draw.sizes.prod(1, keepdims=True))
    stretch = np.exp(draw.uniform((np.log(ratio) / 2).tolist(), _TRIES))
    tries = np.rint(np.stack([sides / stretch, sides * stretch], 2))
    fits = (tries <= room[:, None]).all(2) & (tries.prod(2) > 0)
    sizes = tries[:, -1]
    for earlier in reversed(range(_TRIES - 1)):
        sizes = np.where(fits[:, earlier, None], tries[:, earlier], sizes)
    return sizes.astype(np.int64), fits.any(1)


class BoxErasing(Sampled, IntensityAugmentationBase2D):
    """An op whose parameter ``boxes``, (B,N,4) XYXY, is painted with `fill`."""

    fill: Fill

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        out = input.clone()
        for image, boxes in zip(out, params["boxes"].tolist(), strict=True):
            for left, top, right, bottom in boxes:
                image[:, top:bottom, left:right] = input.new_tensor(self.fill).view(-1, 1, 1)
        return out


def _place(draw: Draw, sizes: np.ndarray) -> Params:
    corners = draw.whole(0, draw.sizes[:, None] - sizes, *sizes.shape[1:])
    return {"boxes": np.concatenate([corners[..., ::-1], (corners + sizes)[..., ::-1]], 2)}


class Erasing(BoxErasing):
    """Random erasing with torchvision's distribution of boxes, which differs from Kornia's.

    ``scale`` is the box's share of the area and ``ratio`` its height / width.
    """

    def __init__(
        self,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.scale, self.ratio, self.fill = as_range("scale", scale, False), as_range("ratio", ratio, False), fill
        if self.scale[0] < 0 or self.ratio[0] <= 0:
            raise ValueError(f"scale and ratio must be positive, got {scale!r} and {ratio!r}.")

    def sample(self, draw: Draw) -> Params:
        sizes, found = try_boxes(draw, self.scale, (1 / self.ratio[1], 1 / self.ratio[0]), draw.sizes - 1)
        return _place(draw, (sizes * found[:, None])[:, None])


class Cutout(BoxErasing):
    """Several holes that lie wholly inside the image, as in Albumentations' CoarseDropout.

    ``height`` and ``width`` are pixels if their upper end is 1 or more, and else shares of the image's side.
    """

    def __init__(
        self,
        holes: int | tuple[int, int] = 1,
        height: Range = (0.1, 0.2),
        width: Range = (0.1, 0.2),
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.holes, self.fill = tuple(int(end) for end in as_range("holes", holes, False)), fill
        self.height, self.width = as_range("height", height, False), as_range("width", width, False)
        if min(self.holes[0], self.height[0], self.width[0]) < 0 or self.holes[1] > MAX_HOLES:
            raise ValueError(f"Cutout takes 0 to {MAX_HOLES} holes, of sizes that are not negative.")

    def sample(self, draw: Draw) -> Params:
        most, sides = self.holes[1], []
        for (low, high), side in zip((self.height, self.width), draw.sizes.T[..., None], strict=True):
            if high >= 1:
                sides.append(draw.whole(np.minimum(int(low), side), np.minimum(int(high), side), most))
            else:
                sides.append((draw.uniform((low, high), most) * side).astype(np.int64))
        used = np.arange(most) < draw.whole(self.holes[0], most, 1)
        return _place(draw, np.stack(sides, 2) * used[..., None])
