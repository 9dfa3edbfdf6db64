"""Models for ``--model tests.cli.models:NAME``."""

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
    """As `brightest`, until a signal comes after 100 pictures."""

    signal = signal.SIGINT

    def __init__(self):
        super().__init__()
        self.inner = brightest()
        self.seen = 0

    def forward(self, x):
        self.seen += len(x)
        if self.seen > 100:
            signal.raise_signal(self.signal)
        return self.inner(x)


def pair():
    return augtta.Ensemble([brightest(), brightest()])


def red_or_green():
    return brightest(2)


def one_logit():
    return brightest(1)


class BlindToGreen(nn.Module):
    """As `brightest`, but NaN for green images."""

    def forward(self, x):
        logits = 20 * x.mean((2, 3))
        return logits.masked_fill(logits[:, 1:2] > logits[:, [0, 2]].amax(1, keepdim=True), torch.nan)
