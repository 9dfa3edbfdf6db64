"""Colour steps in plain PyTorch. Each takes (B,G,3,H,W) groups of channels and terms as (12,B,1,1,1,1)."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from augtta.devices import from_host
from augtta.plan import stages, steps
from augtta.plan.coordinates import confine
from augtta.plan.steps import CLAMP, KIND, TERMS


def recolour(pixels: Tensor, rows: np.ndarray) -> Tensor:
    """Run (B,N,COLUMNS) steps on (B,C,H,W) pixels."""
    channels = pixels.shape[1]
    padded = torch.arange(3 * math.ceil(channels / 3), device=pixels.device).clamp_max(channels - 1)
    groups = pixels[:, padded].unflatten(1, (-1, 3))
    for column in rows.transpose(1, 0, 2):
        for kind in np.unique(column[:, KIND]):
            if kind != steps.SKIP:
                chosen = from_host(np.flatnonzero(column[:, KIND] == kind), pixels.device)
                own = column[column[:, KIND] == kind]
                row = from_host(own.T, pixels.device)[..., None, None, None, None]
                if kind in _BLURRED_AXES:
                    value = _blur(groups[chosen], _BLURRED_AXES[kind], own[:, TERMS:])
                else:
                    value = _KINDS[kind](groups[chosen], row[TERMS:])
                value = value.flatten(1, 2)[:, padded].unflatten(1, (-1, 3))
                groups = groups.index_copy(0, chosen, torch.where(row[CLAMP] != 0, value.clamp(0, 1), value))
    return groups.flatten(1, 2)[:, :channels]


def equalizing_tables(counts: Tensor) -> Tensor:
    """From (...,256) histograms, the new value of each level, or -1 where the channel stays as it is."""
    levels = torch.arange(256, device=counts.device)
    brightest = counts.gather(-1, torch.where(counts > 0, levels, 0).amax(-1, keepdim=True))
    share = (counts.sum(-1, keepdim=True) - brightest) // 255
    table = ((counts.cumsum(-1) - counts + share // 2) // share.clamp_min(1)).clamp_max(255)
    return torch.where(share > 0, table / 255, -1.0)


def is_flat(low: Tensor, high: Tensor) -> Tensor:
    """Whether values between these ends differ by rounding alone."""
    return high - low <= steps.FLAT_RANGE * torch.maximum(-low, high).clamp_min(1)


def _matrix(x: Tensor, t: Tensor) -> Tensor:
    r, g, b = x.split(1, 2)
    return torch.cat([t[row] * r + t[row + 1] * g + t[row + 2] * b + t[row + 3] for row in (0, 4, 8)], 2)


def _hue(x: Tensor, t: Tensor) -> Tensor:
    r, g, b = x.split(1, 2)
    value = x.amax(2, keepdim=True)
    chroma = value - x.amin(2, keepdim=True)
    span = torch.where(chroma > 0, chroma, 1.0)
    sixths = torch.where(value == r, (g - b) / span, torch.where(value == g, (b - r) / span + 2, (r - g) / span + 4))
    phase = torch.cat([sixths + 6 * t[0] + start for start in (5, 3, 1)], 2) % 6
    return value - chroma * torch.minimum(phase, 4 - phase).clamp(0, 1)


def _chroma(x: Tensor, t: Tensor) -> Tensor:
    value = x.amax(2, keepdim=True)
    chroma = value - x.amin(2, keepdim=True)
    saturation = (chroma / value.clamp_min(1e-30) * t[0] + t[1]).clamp(0, 1)
    return (value + t[2]).clamp(0, 1) * (
        1 - saturation * (value - x) / torch.where(chroma > steps.GREY_SLACK, chroma, torch.inf)
    )


def _gamma(x: Tensor, t: Tensor) -> Tensor:
    return t[1] * torch.where(x > 0, torch.where(x > 0, x, 1.0) ** t[0], 1.0 * (t[0] == 0))  # a finite gradient at 0


def _levels(x: Tensor) -> Tensor:
    return (x * 255 + steps.LEVEL_SLACK).clamp(0, 255).floor()


def _hash(value: Tensor) -> Tensor:
    for shift, multiplier in zip((16, 15), steps.HASH, strict=True):
        value = (value ^ (value >> shift)) * multiplier & 0xFFFFFFFF
    return value ^ (value >> 16)


def _noise(x: Tensor, t: Tensor) -> Tensor:
    index = torch.arange(x[0].numel(), device=x.device).view(x.shape[1:])
    first = _hash(_hash(index ^ t[2].long()) ^ t[3].long())
    a, b = (((bits >> 9) + 0.5) * 2.0**-23 for bits in (first, _hash(first ^ t[2].long())))
    return x + t[0] + t[1] * torch.where(t[4] != 0, 2 * a - 1, (-2 * a.log()).sqrt() * (2 * math.pi * b).cos())


def _erase(x: Tensor, t: Tensor) -> Tensor:
    down, across = torch.arange(x.shape[3], device=x.device)[:, None], torch.arange(x.shape[4], device=x.device)
    inside = (across >= t[0]) & (down >= t[1]) & (across < t[2]) & (down < t[3])
    return torch.where(inside, torch.cat([t[4], t[5], t[6]], 2), x)


def _contrast(x: Tensor, t: Tensor) -> Tensor:
    mean = (x.mean((3, 4), keepdim=True) * from_host(steps.GREY, x.device, x.dtype)[:, None, None]).sum(2, keepdim=True)
    return t[0] * x + (1 - t[0]) * mean


def _stretch(x: Tensor, t: Tensor) -> Tensor:
    low, high = x.amin((3, 4), keepdim=True), x.amax((3, 4), keepdim=True)
    return torch.where(is_flat(low, high), x * t[0], (x - low) / (high - low + steps.STRETCH_SLACK))


def _equalize(x: Tensor, t: Tensor) -> Tensor:
    levels = _levels(x).long().flatten(3)
    counts = levels.new_zeros((*x.shape[:3], 256)).scatter_add(3, levels, torch.ones_like(levels))
    value = equalizing_tables(counts).gather(3, levels).view(x.shape)
    return torch.where(value < 0, x, value)


def _sharpen(x: Tensor, t: Tensor) -> Tensor:
    if min(x.shape[3:]) < 3:
        return x
    inner = x[..., 1:-1, 1:-1]
    smooth = (x.unfold(3, 3, 1).unfold(4, 3, 1).sum((5, 6)) + 4 * inner) / 13
    return x + functional.pad((t[0] - 1) * (inner - smooth), (1, 1, 1, 1))


def _blur(x: Tensor, axis: int, terms: np.ndarray) -> Tensor:
    """It takes its (B,12) terms on the host, since they say how long its loop is."""
    length, (sigma, taps) = x.shape[axis], from_host(terms[:, :2].T, x.device)
    frame = stages.stage(stages.MATRIX, stages.INSIDE, np.full((len(x), 2), length))
    frame[:, stages.EDGE], frame[:, stages.SCALE_X] = terms[:, 2], 1
    centres = torch.arange(length, device=x.device) + 0.5
    x, value, total = x.movedim(axis, -1), torch.zeros((), device=x.device), torch.zeros_like(sigma)
    for tap in range(int(terms[:, 1].max())):
        offset = tap - (taps - 1) // 2
        weight = torch.exp(-(offset**2) / (2 * sigma**2)) * (tap < taps)
        place, shown = confine(frame, 0, centres + offset[:, None], hard=True)
        read = x.gather(-1, place.long()[:, None, None, None].expand_as(x))
        value, total = value + read * (weight[:, None] * shown)[:, None, None, None], total + weight
    return (value / total[:, None, None, None, None]).movedim(-1, axis)


_KINDS: dict[int, Callable[[Tensor, Tensor], Tensor]] = {
    steps.MATRIX: _matrix,
    steps.HUE: _hue,
    steps.CHROMA: _chroma,
    steps.GAMMA: _gamma,
    steps.SOLARIZE: lambda x, t: torch.where(x < t[0], x, 1 - x),
    steps.POSTERIZE: lambda x, t: (_levels(x) / t[0]).floor() * t[0] / 255,
    steps.NOISE: _noise,
    steps.ERASE: _erase,
    steps.CONTRAST: _contrast,
    steps.STRETCH: _stretch,
    steps.EQUALIZE: _equalize,
    steps.SHARPEN: _sharpen,
}
_BLURRED_AXES = {steps.BLUR_X: 4, steps.BLUR_Y: 3}
