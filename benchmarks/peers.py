"""The recipes in the peers' own terms, at their fastest settings."""

from collections.abc import Callable
from typing import Any

import albumentations as A

from augtta.doctor.peers import MEAN, STD, kornia, torchvision

__all__ = ["MEAN", "RECIPES", "STD", "albumentations", "kornia", "torchvision"]

RECIPES = ("resnet", "standard", "heavy")


def albumentations(recipe: str, antialias: bool, normalise: bool = True) -> Callable[[Any], Any]:
    """Takes an (H,W,3) uint8 array."""
    area = {"area_for_downscale": "image" if antialias else None}
    if recipe == "resnet":
        ops = [A.SmallestMaxSize(list(range(256, 481)), **area), A.RandomCrop(224, 224), A.HorizontalFlip()]
    else:
        ops = [A.RandomResizedCrop((224, 224), **area), A.HorizontalFlip()]
    if recipe == "heavy":
        ops += [A.Rotate((-15, 15), p=1), A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1), A.ToGray(p=0.2)]
    compose = A.Compose([*ops, A.Normalize(MEAN, STD)] if normalise else ops)
    return lambda image: compose(image=image)["image"]
