"""Models for ``--model tests.cli.models:NAME``."""

import torch
from torch import nn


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
