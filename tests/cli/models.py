"""Models for ``--model tests.cli.models:NAME``."""

import signal

import torch
from scipy import ndimage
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


def linear(num_classes=1):
    """For MNIST, with a checkpoint."""
    return nn.Sequential(nn.Conv2d(1, num_classes, 28), nn.Flatten())


def pixels(num_classes=3):
    """Says which channel is the brightest at each pixel, unless a checkpoint says otherwise."""
    layer = nn.Conv2d(3, num_classes, 3, padding=1)
    layer.weight.data.zero_()[..., 1, 1] = torch.eye(num_classes, 3)
    layer.bias.data.fill_(-0.5)
    return layer


def red_pixels():
    return pixels(1)


class OneEyed(nn.Module):
    """As `pixels`, but it shuns class 0 in the left third of what it is shown, and is surer on the right."""

    def forward(self, x):
        left = torch.arange(x.shape[3], device=x.device) < x.shape[3] // 3
        return torch.where(left, x[:, [1, 1, 2]] / 4 - x.new_tensor([0.1, 0, 0])[:, None, None], x)


class Patches(nn.Module):
    """Finds each channel's bright patches, but none that starts in the left third."""

    def forward(self, x):
        found = []
        for own in x.cpu():
            rows = [
                (
                    across.start,
                    down.start,
                    across.stop,
                    down.stop,
                    own[channel, down, across].mean() - 1e-4 * down.stop,
                    channel,
                )
                for channel, plane in enumerate(own)
                for down, across in ndimage.find_objects(ndimage.label(plane.numpy() > 0.3)[0])
                if across.start >= x.shape[3] // 3
            ]
            found.append(torch.tensor(rows).view(-1, 6))
        return found


def centred():
    """As `brightest`, with logits below 0 for the other channels."""
    model = brightest()
    model[2].weight.data -= 20 / 3
    return model


def red_share():
    model = brightest(1)
    model[2].weight.data /= 20
    return model


class BlindToBright(nn.Module):
    """Maps that are NaN for an image with a level above 250."""

    def forward(self, x):
        return x.masked_fill(x.amax((1, 2, 3), keepdim=True) > 250.5 / 255, torch.nan)


def last_bands():
    """Of five bands, the last three are the classes' scores."""
    model = nn.Conv2d(5, 3, 1, bias=False)
    model.weight.data = torch.eye(5)[2:, :, None, None]
    return model
