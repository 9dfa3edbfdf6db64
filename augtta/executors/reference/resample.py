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
from augtta.plan.stages import FILTER, LEFT, RIGHT, SCALE_X
from augtta.primitives.filters import FILTERS


def resample(images: ImageBatch, run: Run, rows: np.ndarray) -> Tensor:
    """(B,C,H,W) float32 from the run's maps ``rows``, which share one output size."""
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

    pixels, starts = _flatten(images, run.raw)
    widths = from_host(images.sizes[:, 1:], device)
    across = _taps(stages[:, 0], 0, x, kind)
    down = _taps(stages[:, 0], 1, y, kind)
    value = torch.zeros((), device=device)
    for row, row_weight in down:
        for column, weight in across:
            value = value + _weighted(pixels[:, starts + row * widths + column], row_weight * weight)
    value = _weighted(value, cover)
    shown = cover.expand_as(x)
    if kind == geometry.SHARP_CUBIC:
        shown = cover * sum(weight for _, weight in across) * sum(weight for _, weight in down)
    if run.geometry.layers > 1:
        value = value.unflatten(1, (-1, run.geometry.layers)).sum(2)
        shown = shown.unflatten(0, (-1, run.geometry.layers)).sum(1)
    fill = from_host(run.tones(images.channels)[:, FILL, None, None], device)
    value = value + _weighted(fill, 1 - shown)
    return (value.clamp(0, 1) if run.clip else value).transpose(0, 1).unflatten(2, (height, width))


def _weighted(value: Tensor, weight: Tensor) -> Tensor:
    """What has no weight adds nothing, even if it is NaN."""
    return torch.where(weight != 0, value, 0.0) * weight


def _flatten(images: ImageBatch, raw: bool) -> tuple[Tensor, Tensor]:
    """All pixels as (C, total), and (B,1) starts."""
    areas = images.sizes.prod(1)
    starts = from_host((np.cumsum(areas) - areas)[:, None], images.device)
    as_floats = Tensor.float if raw else to_unit
    if images.stacked:
        return as_floats(images.tensor()).transpose(0, 1).flatten(1), starts
    return torch.cat([as_floats(image).flatten(1) for image in images], 1), starts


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
    kinds = np.unique(source[:, FILTER]).tolist() if kind == geometry.OWN_FILTER else [kind]
    support = 1 if max(kinds) < geometry.CUBIC else 2

    def weigh(distance: Tensor) -> Tensor:
        inputs = {"distance": distance, "scale": scale}
        weight = FILTERS[kinds[0]](inputs)
        for other in kinds[1:]:
            weight = torch.where(column[FILTER] == other, FILTERS[other](inputs), weight)
        return weight

    first = torch.floor(point - support * scale + 0.5) + 0.5
    centres = [first + tap for tap in range(math.ceil(2 * support * source[:, SCALE_X + axis].max()))]
    weights = [weigh((centre - point).abs() / scale) for centre in centres]
    if kind == geometry.SHARP_CUBIC:
        confined = [confine(source, axis, centre, hard=True) for centre in centres]
        return [(index(centre), weight * shown) for (centre, shown), weight in zip(confined, weights, strict=True)]
    weights = [weight * ((centre > low) & (centre < high)) for centre, weight in zip(centres, weights, strict=True)]
    total = torch.stack(weights).sum(0).clamp_min(1e-12)
    return [(index(centre), weight / total) for centre, weight in zip(centres, weights, strict=True)]
