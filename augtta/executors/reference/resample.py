"""Resampling in plain PyTorch."""

import math

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.devices import from_host, move
from augtta.pixels import to_unit
from augtta.plan import geometry
from augtta.plan.coordinates import columns, confine, pull
from augtta.plan.run import FILL, Run
from augtta.plan.stages import LEFT, RIGHT, SCALE_X
from augtta.primitives.filters import FILTERS


def resample(images: ImageBatch, run: Run, rows: np.ndarray) -> Tensor:
    """(B,C,H,W) float32 for the run's samples ``rows``, which share one output size."""
    device = images.device
    kind = run.geometry.filter
    stages = run.geometry.stages[rows]
    height, width = run.geometry.sizes[rows[0]].tolist()
    field = None if run.geometry.field is None else move(run.geometry.field, device)

    index = torch.arange(height * width, device=device).expand(len(rows), -1)
    x = (index % width).float() + 0.5
    y = (index // width).float() + 0.5
    cover = torch.ones((), device=device)
    for depth in reversed(range(stages.shape[1])):
        x, y = pull(stages[:, depth], x, y, field)
        if depth or kind != geometry.SHARP_CUBIC:
            x, cover_x = confine(stages[:, depth], 0, x, hard=kind == geometry.NEAREST)
            y, cover_y = confine(stages[:, depth], 1, y, hard=kind == geometry.NEAREST)
            cover = cover * cover_x * cover_y

    pixels, starts = _flatten(images)
    widths = from_host(images.sizes[:, 1:], device)
    across = _taps(stages[:, 0], 0, x, kind)
    down = _taps(stages[:, 0], 1, y, kind)
    value = torch.zeros((), device=device)
    for row, row_weight in down:
        for column, weight in across:
            value = value + pixels[:, starts + row * widths + column] * (row_weight * weight)
    shown = cover * sum(weight for _, weight in across) * sum(weight for _, weight in down)
    fill = from_host(run.tones(images.channels)[:, FILL, None, None], device)
    value = value * cover + (1 - (shown if kind == geometry.SHARP_CUBIC else cover)) * fill
    return (value.clamp(0, 1) if run.clip else value).transpose(0, 1).unflatten(2, (height, width))


def _flatten(images: ImageBatch) -> tuple[Tensor, Tensor]:
    """All pixels as (C, total), and (B,1) starts."""
    areas = images.sizes.prod(1)
    starts = from_host((np.cumsum(areas) - areas)[:, None], images.device)
    if images.stacked:
        return to_unit(images.tensor()).transpose(0, 1).flatten(1), starts
    return torch.cat([to_unit(image).flatten(1) for image in images], 1), starts


def _taps(source: np.ndarray, axis: int, point: Tensor, kind: int) -> list[tuple[Tensor, Tensor]]:
    """The pixel indices and weights along one axis."""
    column = columns(source, point)
    low = column[LEFT + axis]
    high = column[RIGHT + axis]
    scale = column[SCALE_X + axis]

    def index(place: Tensor) -> Tensor:
        return place.nan_to_num().clamp(low, high - 1).long()

    if kind == geometry.NEAREST:
        return [(index(point + geometry.TIE * high), torch.ones_like(point))]
    support = 1 if kind == geometry.LINEAR else 2
    first = torch.floor(point - support * scale + 0.5) + 0.5
    centres = [first + tap for tap in range(math.ceil(2 * support * source[:, SCALE_X + axis].max()))]
    weights = [FILTERS[kind].function((centre - point).abs() / scale) for centre in centres]
    if kind == geometry.SHARP_CUBIC:
        confined = [confine(source, axis, centre, hard=True) for centre in centres]
        return [(index(centre), weight * shown) for (centre, shown), weight in zip(confined, weights, strict=True)]
    weights = [weight * ((centre > low) & (centre < high)) for centre, weight in zip(centres, weights, strict=True)]
    total = torch.stack(weights).sum(0).clamp_min(1e-12)
    return [(index(centre), weight / total) for centre, weight in zip(centres, weights, strict=True)]
