"""Models for ``--model tests.cli.models:NAME``."""

import itertools
import signal

import torch
from torch import nn

import augtta


def brightest(num_classes=3):
    """Says which channel is the brightest."""
    head = nn.Linear(3, num_classes)
    head.weight.data, head.bias.data = 20 * torch.eye(num_classes, 3), torch.zeros(num_classes)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def overflowing():
    """As `brightest`, but red images pass float16's largest number on the way."""
    up, down = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
    up.weight.data, down.weight.data = torch.diag(torch.tensor([6e3, 1, 1])), torch.diag(torch.tensor([1 / 6e3, 1, 1]))
    return nn.Sequential(brightest(), up, down)


def noisy():
    return nn.Sequential(brightest(), nn.Dropout(0.1))


class Corner(nn.Module):
    """Says which channel is the brightest in the top left of what it is shown."""

    def forward(self, x):
        return 10 * x[..., : x.shape[2] // 4, : x.shape[3] // 4].mean((2, 3))


class Interrupted(nn.Module):
    """As `brightest`, until Ctrl-C comes in its fourth pass."""

    def __init__(self):
        super().__init__()
        self.inner, self.calls = brightest(), itertools.count()

    def forward(self, x):
        if next(self.calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return self.inner(x)


def pair():
    return augtta.Ensemble([brightest(), brightest()])
