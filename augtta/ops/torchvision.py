"""What converted pipelines use for torchvision's warps that fill."""

from typing import Any

import kornia.augmentation as K
import numpy as np
from torch import Tensor

from augtta.checks import require
from augtta.ops.draw import Draw, Params, Range, as_range
from augtta.ops.geometry import Fill, MatrixOp
from augtta.plan import stages

__all__ = ["FilledPerspective", "ZoomOut"]


class ZoomOut(MatrixOp):
    """SSD's zoom out: the image lies at a random place on a canvas whose sides are ``scale`` times its own."""

    whole_pixels_only = True

    def __init__(
        self, scale: Range = (1.0, 4.0), fill: Fill = 0.0, same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p, same_on_batch, fill=fill)
        self.scale = as_range("scale", scale, symmetric=False)
        require(("scale", scale, self.scale[0] >= 1, "at least 1"))

    def sample(self, draw: Draw) -> Params:
        sizes = (draw.sizes * draw.uniform(self.scale, 1)).clip(1, 2**31).astype(np.int64)
        before = ((sizes - draw.sizes) * draw.unit(2)).astype(np.int64)
        return {"stage": stages.crop(draw.sizes, -before[:, 1], -before[:, 0], stages.FILL), "size": sizes}


class FilledPerspective(K.RandomPerspective):
    """Kornia's RandomPerspective with ``fill`` around the picture, and not black."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        resample: str = "bilinear",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(distortion_scale, resample, same_on_batch, p=p)
        self.flags["fill"] = fill

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        fill = input.new_tensor(flags["fill"]).view(-1, 1, 1)
        return super().apply_transform(input - fill, params, flags, transform) + fill

    def apply_transform_mask(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        return super().apply_transform_mask(input, params, flags | {"fill": 0.0}, transform)
