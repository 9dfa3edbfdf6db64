"""The recipes in the peers' own terms, at their fastest settings."""

from collections.abc import Callable
from typing import Any

import albumentations as A

from augtta.doctor.peers import MEAN, STD, kornia, torchvision

__all__ = ["MEAN", "RECIPES", "STD", "albumentations", "kornia", "torchvision"]

RECIPES = ("resnet", "standard", "heavy")


def albumentations(recipe: str, antialias: bool, normalise: bool = True, size: int = 224) -> Callable[[Any], Any]:
    """Takes an (H,W,3) uint8 array."""
    area = {"area_for_downscale": "image" if antialias else None}
    if recipe == "resnet":
        sides = range(256 * size // 224, 480 * size // 224 + 1)
        ops = [A.SmallestMaxSize(list(sides), **area), A.RandomCrop(size, size), A.HorizontalFlip()]
    else:
        ops = [A.RandomResizedCrop((size, size), **area), A.HorizontalFlip()]
    if recipe == "heavy":
        ops += [A.Rotate((-15, 15), p=1), A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1), A.ToGray(p=0.2)]
    compose = A.Compose([*ops, A.Normalize(MEAN, STD)] if normalise else ops)
    return lambda image: compose(image=image)["image"]
