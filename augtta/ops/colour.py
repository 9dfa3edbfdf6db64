"""Photometric ops."""

import math
from typing import Any

import numpy as np
import torch
from kornia.augmentation import IntensityAugmentationBase2D
from kornia.color import hsv_to_rgb, rgb_to_hsv
from torch import Tensor

from augtta.ops.draw import Draw, Params, Range, Sampled, as_range
from augtta.plan.steps import GREY_SLACK

# The principal components of ImageNet's RGB values, as published with fb.resnet.torch: one a column.
_EIGENVALUES = (0.2175, 0.0188, 0.0045)
_EIGENVECTORS = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))


class PCALighting(Sampled, IntensityAugmentationBase2D):
    """AlexNet's colour noise: add Σ αᵢ·λᵢ·pᵢ to every pixel, with each αᵢ drawn from N(0, std²) once an image.

    The components pᵢ (columns of ``eigenvectors``) and λᵢ (the ``eigenvalues``) default to ImageNet's. ``std`` sets the
    strength. The result is not clamped.
    """

    def __init__(
        self,
        std: float = 0.1,
        eigenvalues: tuple[float, ...] = _EIGENVALUES,
        eigenvectors: tuple[tuple[float, ...], ...] = _EIGENVECTORS,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        if not std >= 0 or np.shape(eigenvalues) != (3,) or np.shape(eigenvectors) != (3, 3):
            raise ValueError("PCALighting needs std >= 0, 3 eigenvalues and 3×3 eigenvectors.")
        self.std, self.eigenvalues, self.eigenvectors = std, eigenvalues, eigenvectors

    def sample(self, draw: Draw) -> Params:
        if draw.channels != 3:
            raise ValueError(f"it needs RGB images, got {draw.channels} channels")
        strengths = draw.normal(3) * self.std * np.asarray(self.eigenvalues)
        return {"shift": strengths @ np.transpose(self.eigenvectors)}

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        return input + params["shift"].to(input)[..., None, None]


class HSVShift(Sampled, IntensityAugmentationBase2D):
    """Add to ``hue`` (in turns), ``saturation`` and ``value``, as Albumentations' HueSaturationValue does.

    Grey stays grey. One number v means (-v, v).
    """

    def __init__(
        self, hue: Range = 0.1, saturation: Range = 0.1, value: Range = 0.1, same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.hue, self.saturation, self.value = (
            as_range("hue", hue),
            as_range("saturation", saturation),
            as_range("value", value),
        )

    def sample(self, draw: Draw) -> Params:
        return {"shift": np.stack([draw.uniform(bounds) for bounds in (self.hue, self.saturation, self.value)], 1)}

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        hue, saturation, value = rgb_to_hsv(input.clamp(0, 1).expand(-1, 3, -1, -1)).unbind(1)
        turn, more, brighter = params["shift"].to(input).T[..., None, None]
        hue = (hue + turn * math.tau) % math.tau
        saturation = torch.where(saturation * value > GREY_SLACK, saturation + more, 0).clamp(0, 1)
        return hsv_to_rgb(torch.stack([hue, saturation, (value + brighter).clamp(0, 1)], 1))[:, : input.shape[1]]


class GaussianNoise(Sampled, IntensityAugmentationBase2D):
    """Gaussian noise whose ``mean`` and ``std`` are drawn for each image. The result is clamped to [0, 1].

    Without ``per_channel``, a pixel's channels get the same noise.
    """

    per_channel = True

    def __init__(
        self,
        std: Range = (0.0, 0.1),
        mean: Range = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
        per_channel: bool = True,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.per_channel = per_channel
        self.std, self.mean = as_range("std", std, symmetric=False), as_range("mean", mean, symmetric=False)

    def sample(self, draw: Draw) -> Params:
        return {"mean": draw.uniform(self.mean), "std": draw.uniform(self.std)}

    def generate_parameters(self, batch_shape: Any) -> Params:
        drawn = super().generate_parameters(batch_shape)
        count, channels, *size = batch_shape
        noise = torch.randn(1 if self.same_on_batch else count, channels if self.per_channel else 1, *size)
        return {
            "gaussian_noise": drawn["mean"].float().view(-1, 1, 1, 1) + drawn["std"].float().view(-1, 1, 1, 1) * noise
        }

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        return (input + params["gaussian_noise"].to(input)).clamp(0, 1)
