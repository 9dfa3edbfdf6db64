"""The distortion of a real lens."""

from typing import Any

import numpy as np
import torch
from kornia.augmentation import AugmentationBase2D
from kornia.constants import Resample
from kornia.geometry.calibration import distort_points
from kornia.geometry.transform import remap
from torch import Tensor

from augtta.ops.draw import Draw, Params, Range, Sampled, as_range
from augtta.ops.geometry import GRID_PADDING, Fill, sampling_flags


class LensDistortion(Sampled, AugmentationBase2D):
    """Barrel, pincushion and tangential distortion, by the Brown–Conrady model.

    Convention:
        The output is what ``cv2.undistort`` gives for the coefficients (k1, k2, p1, p2, k3) and a camera whose
        principal point is the image's centre. So k1 > 0 looks like a barrel and k1 < 0 like a pincushion.
        One number v means (-v, v).

    Args:
        k1, k2, k3: radial coefficients.
        p1, p2: tangential coefficients.
        focal: the focal length as a share of the longer side, or a share of (height, width) for each axis.
    """

    def __init__(
        self,
        k1: Range = 0.3,
        k2: Range = 0.0,
        p1: Range = 0.0,
        p2: Range = 0.0,
        k3: Range = 0.0,
        focal: float | tuple[float, float] = 1.0,
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.k1, self.k2, self.k3 = as_range("k1", k1), as_range("k2", k2), as_range("k3", k3)
        self.p1, self.p2, self.focal = as_range("p1", p1), as_range("p2", p2), focal
        if not np.min(focal) > 0:
            raise ValueError(f"focal must be above 0, got {focal!r}.")
        self.flags = sampling_flags(resample, padding_mode, fill)

    def sample(self, draw: Draw) -> Params:
        sides = draw.sizes if np.ndim(self.focal) else draw.sizes.max(1, keepdims=True).repeat(2, 1)
        coefficients = [draw.uniform(bounds) for bounds in (self.k1, self.k2, self.p1, self.p2, self.k3)]
        return {
            "coefficients": np.stack(coefficients, 1),
            "focal": (sides * np.asarray(self.focal, float))[:, ::-1].copy(),
        }

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        count, _, height, width = input.shape
        camera = torch.diag_embed(torch.cat([params["focal"].float(), torch.ones(count, 1)], 1))
        camera[:, :2, 2] = torch.tensor([width - 1, height - 1]) / 2
        grid = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1).to(input.device, torch.float32)
        points = distort_points(grid.expand(count, -1, -1), camera.to(grid), params["coefficients"].to(grid))
        x, y = points.view(count, height, width, 2).to(input.dtype).unbind(3)
        mode, fill = flags["padding_mode"], input.new_tensor(flags["fill"]).view(-1, 1, 1)
        return remap(input - fill, x, y, flags["resample"].name.lower(), GRID_PADDING[mode], mode == "reflect") + fill

    def apply_transform_mask(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        return self.apply_transform(input, params, flags | {"resample": Resample.NEAREST, "fill": 0.0})

    def apply_non_transform_mask(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        return input
