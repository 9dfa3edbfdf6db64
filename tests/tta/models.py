"""Small models and images for the tests of TTA."""

import torch
from torch import nn

PLAIN = {"size": 28, "resize": 32, "mean": 0, "std": 1}
RAW = {"mean": 0, "std": 1}


def noise(*shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8)


def smooth(count, height, width, grain=4):
    return nn.functional.interpolate(torch.rand(count, 3, grain, grain), (height, width), mode="bilinear")


def small_net():
    return nn.Sequential(nn.Conv2d(3, 4, 7, 7), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(64, 5))


def brightest(x):
    """Logits of which channel is the brightest, on which crops of `smooth` images often disagree."""
    return 40 * x.mean((2, 3))


class Calling(nn.Module):
    """Records what it is given."""

    def __init__(self, function=lambda x: x.mean((2, 3))):
        super().__init__()
        self.function, self.seen = function, []

    def forward(self, x):
        self.seen.append(x.clone())
        return self.function(x)
