"""The `resnet`, `standard` and `heavy` recipes in torchvision's and Kornia's own terms, at their fastest settings."""

from collections.abc import Callable
from typing import Any

import kornia.augmentation as K
import torch
from torch import Tensor
from torchvision.transforms import v2

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def torchvision(recipe: str, antialias: bool, normalise: bool = True) -> v2.Compose:
    """Takes uint8 tensors, and stays in uint8 for as long as it can."""
    if recipe == "resnet":
        ops = [v2.RandomResize(256, 481, antialias=antialias), v2.RandomCrop(224), v2.RandomHorizontalFlip()]
    else:
        ops = [v2.RandomResizedCrop(224, antialias=antialias), v2.RandomHorizontalFlip()]
    if recipe == "heavy":
        ops += [
            v2.RandomRotation(15, v2.InterpolationMode.BILINEAR),
            v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
            v2.RandomGrayscale(0.2),
        ]
    return v2.Compose(
        [*ops, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)] if normalise else ops
    )


def kornia(recipe: str, cropping_mode: str) -> Callable[[Tensor], Tensor]:
    """Takes (B,3,H,W) uint8. Kornia has no scale jitter, so for ``resnet`` it crops squares of those scales."""
    ranges: dict[str, Any] = {}
    if recipe == "resnet":
        ranges = {"scale": (0.75 * (224 / 480) ** 2, 0.75 * (224 / 256) ** 2), "ratio": (1.0, 1.0)}
    crop = K.RandomResizedCrop((224, 224), cropping_mode=cropping_mode, **ranges)
    ops: list[torch.nn.Module] = [crop, K.RandomHorizontalFlip()]
    if recipe == "heavy":
        ops += [K.RandomRotation(15.0, p=1), K.ColorJitter(0.4, 0.4, 0.4, 0.1), K.RandomGrayscale(p=0.2)]
    chain = torch.nn.Sequential(*ops, K.Normalize(MEAN, STD))
    return lambda images: chain(images.float().div_(255))
