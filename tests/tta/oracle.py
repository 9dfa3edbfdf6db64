"""Test views the plain way, with Pillow and torchvision."""

import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as F


def plain_views(image, name, size, resize, interpolation="bilinear"):
    """(V,3,size,size) floats in [0, 1] from a PIL image."""

    def scaled(side):
        return F.resize(image, side, InterpolationMode(interpolation))

    centre = F.to_tensor(F.center_crop(scaled(resize), size))
    if name.endswith("crop"):
        crops = {"5crop": F.five_crop, "10crop": F.ten_crop}[name](scaled(max(resize, round(size * 256 / 224))), size)
    elif name == "multiscale":
        crops = [
            crop for side in (224, 256, 384, 480, 640) for crop in F.ten_crop(scaled(round(size * side / 224)), size)
        ]
    elif name == "d4":
        return torch.stack([view.rot90(turns, (1, 2)) for view in (centre, centre.flip(2)) for turns in range(4)])
    else:
        axes = {"center": [[]], "hflip": [[], [2]], "vflip": [[], [1]], "flips": [[], [1], [2], [1, 2]]}[name]
        return torch.stack([centre.flip(axis) for axis in axes])
    return torch.stack([F.to_tensor(crop) for crop in crops])
