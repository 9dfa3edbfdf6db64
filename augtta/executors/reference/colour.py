"""Colour steps in plain PyTorch, on (B,G,3,H,W) groups of channels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from augtta.devices import from_host
from augtta.executors.reference import surroundings
from augtta.plan import stages
from augtta.plan.coordinates import confine
from augtta.plan.steps import CLAMP, KIND, SKIP, TERMS
from augtta.primitives.colour import GREY, STEPS, apply_step, level
from augtta.primitives.maths import Table


def recolour(pixels: Tensor, rows: np.ndarray) -> Tensor:
    """Run (B,N,COLUMNS) steps on (B,C,H,W) pixels."""
    channels = pixels.shape[1]
    padded = torch.arange((channels + 2) // 3 * 3, device=pixels.device).clamp_max(channels - 1)
    groups = pixels[:, padded].unflatten(1, (-1, 3))
    for column in rows.transpose(1, 0, 2):
        for kind in np.unique(column[:, KIND]):
            if kind != SKIP:
                own = np.flatnonzero(column[:, KIND] == kind)
                chosen = from_host(own, pixels.device)
                value = _step(groups[chosen], column[own]).flatten(1, 2)
                groups = groups.index_copy(0, chosen, value[:, padded].unflatten(1, (-1, 3)))
    return groups.flatten(1, 2)[:, :channels]


def _step(groups: Tensor, rows: np.ndarray) -> Tensor:
    """Run (B,COLUMNS) steps of one kind."""
    columns = from_host(rows.T, groups.device)[..., None, None, None]

    def supply(name: str, channel: int) -> Any:
        return _INPUTS[name](groups, channel, rows[:, TERMS:])

    rgb = apply_step(STEPS[rows[0, KIND]], columns[TERMS:].unbind(), groups.unbind(2), supply)
    planes = [own if isinstance(own, Tensor) else groups.new_full((), own) for own in rgb]
    value = torch.stack([plane.expand_as(groups[:, :, 0]) for plane in planes], 2)
    return torch.where(columns[CLAMP, ..., None] != 0, value.clamp(0, 1), value)


def equalizing_tables(counts: Tensor) -> Tensor:
    """From (...,256) histograms, the new value of each level, or -1 where the channel stays as it is."""
    levels = torch.arange(256, device=counts.device)
    brightest = counts.gather(-1, torch.where(counts > 0, levels, 0).amax(-1, keepdim=True))
    share = (counts.sum(-1, keepdim=True) - brightest) // 255
    table = ((counts.cumsum(-1) - counts + share // 2) // share.clamp_min(1)).clamp_max(255)
    return torch.where(share > 0, table / 255, -1.0)


def _index(groups: Tensor) -> Tensor:
    return torch.arange(groups[0].numel(), device=groups.device).view(1, *groups.shape[1:])


def _known(planes: Tensor, otherwise: float) -> Tensor:
    return torch.where(planes.isnan(), otherwise, planes)


def _mean_grey(groups: Tensor) -> Tensor:
    return (groups.mean((3, 4)) * from_host(GREY, groups.device, groups.dtype)).sum(2)[..., None, None]


def _equalized(planes: Tensor) -> Table:
    levels = level(planes).long().flatten(2)
    counts = levels.new_zeros((*planes.shape[:2], 256)).scatter_add(2, levels, torch.ones_like(levels))
    starts = torch.arange(0, counts.numel(), 256, device=planes.device)
    return Table(equalizing_tables(counts).flatten(), starts.view(*planes.shape[:2], 1, 1))


def _smoothed(planes: Tensor) -> Tensor:
    if min(planes.shape[2:]) < 3:
        return planes
    inner = planes[..., 1:-1, 1:-1]
    smooth = (planes.unfold(2, 3, 1).unfold(3, 3, 1).sum((4, 5)) + 4 * inner) / 13
    return planes + functional.pad(smooth - inner, (1, 1, 1, 1))


def _blurred(planes: Tensor, terms: np.ndarray) -> Tensor:
    """Along the last axis. The terms are on the host, since they say how long the loop is."""
    length = planes.shape[-1]
    sigma, taps = from_host(terms[:, :2].T, planes.device)
    frame = stages.stage(stages.MATRIX, stages.INSIDE, np.full((len(planes), 2), length))
    frame[:, stages.EDGE] = terms[:, 2]
    frame[:, stages.SCALE_X] = 1
    centres = torch.arange(length, device=planes.device) + 0.5
    value = total = torch.zeros((), device=planes.device)
    for tap in range(int(terms[:, 1].max())):
        offset = tap - (taps - 1) // 2
        weight = torch.exp(-(offset**2) / (2 * sigma**2)) * (tap < taps)
        place, shown = confine(frame, 0, centres + offset[:, None], hard=True)
        read = planes.gather(-1, place.long()[:, None, None].expand_as(planes))
        share = (weight[:, None] * shown)[:, None, None]
        value = value + torch.where(share > 1e-9, read, 0.0) * share
        total = total + weight
    return value / total[:, None, None, None]


_INPUTS: dict[str, Any] = {
    "x": lambda groups, channel, terms: torch.arange(groups.shape[4], device=groups.device).float(),
    "y": lambda groups, channel, terms: torch.arange(groups.shape[3], device=groups.device).float()[:, None],
    "pixel": lambda groups, channel, terms: _index(groups)[:, :1, 0],
    "channel": lambda groups, channel, terms: _index(groups)[:, :, channel] // groups.shape[3:].numel(),
    "index": lambda groups, channel, terms: _index(groups)[:, :, channel],
    "mean_grey": lambda groups, channel, terms: _mean_grey(groups),
    "darkest": lambda groups, channel, terms: _known(groups[:, :, channel], math.inf).amin((2, 3), keepdim=True),
    "brightest": lambda groups, channel, terms: _known(groups[:, :, channel], -math.inf).amax((2, 3), keepdim=True),
    "channel_mean": lambda groups, channel, terms: groups[:, :, channel].nanmean((2, 3), keepdim=True),
    "channel_deviation": lambda groups, channel, terms: surroundings.deviation(groups[:, :, channel]),
    "tile_tables": lambda groups, channel, terms: surroundings.tile_tables(groups[:, :, channel], terms),
    "convolved": lambda groups, channel, terms: surroundings.convolved(groups[:, :, channel], terms),
    "median": lambda groups, channel, terms: surroundings.median(groups[:, :, channel], terms),
    "compressed": lambda groups, channel, terms: surroundings.compressed(groups[:, :, channel], channel, terms),
    "equalized": lambda groups, channel, terms: _equalized(groups[:, :, channel]),
    "smoothed": lambda groups, channel, terms: _smoothed(groups[:, :, channel]),
    "blurred_x": lambda groups, channel, terms: _blurred(groups[:, :, channel], terms),
    "blurred_y": lambda groups, channel, terms: _blurred(groups[:, :, channel].mT, terms).mT,
}
"""Each of `augtta.primitives.colour.INPUTS`, for one of the three channels."""
