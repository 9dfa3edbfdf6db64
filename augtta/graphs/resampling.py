"""Resizes, crops, pads and flips in a graph. Each axis is one matrix of weights, so any runtime filters alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from augtta.devices import from_host
from augtta.graphs.sizes import Sizes, Whole
from augtta.plan import geometry, stages
from augtta.plan.stages import EDGE, INSIDE, KIND, LEFT, RESIZE, RIGHT, TERMS
from augtta.plan.symbolic import outcomes, symbolic
from augtta.primitives.edges import EDGES
from augtta.primitives.filters import FILTERS

_SHARP_TAPS = 4


@dataclass(frozen=True)
class Sampling:
    """See `augtta.plan.geometry.compose`."""

    filter: int
    antialias: bool
    fill: tuple[float, ...] = (0.0,)


class _Frame(NamedTuple):
    """A stage along one axis. Each field is a symbolic array of one number."""

    edge: Any
    low: Any
    high: Any
    step: Any
    start: Any


def is_aligned(move: np.ndarray) -> bool:
    """Whether a symbolic stage leaves each axis to itself."""
    terms = np.asarray(move)[0, [KIND, TERMS + 1, TERMS + 3, TERMS + 6, TERMS + 7, TERMS + 8]]
    return terms.tolist() == [stages.MATRIX, 0, 0, 0, 0, 1]


def resample(
    images: Tensor,
    sizes: Sizes,
    source: np.ndarray,
    moves: Sequence[np.ndarray],
    to: Sequence[Whole],
    sampling: Sampling,
) -> Tensor:
    """Float images of the symbolic (1,2) size ``source`` through aligned stages, resampled once to the size ``to``."""
    down = _weights(sizes, _frames(source[:, 0], moves, 1), images.shape[2], to[0], sampling)
    across = _weights(sizes, _frames(source[:, 1], moves, 0), images.shape[3], to[1], sampling)
    with torch.autocast(images.device.type, enabled=False):
        if not any(sampling.fill):
            return down @ images @ across.T
        fill = per_channel(sampling.fill, images)
        return down @ (images - fill) @ across.T + fill


def per_channel(values: Sequence[float], images: Tensor) -> Tensor:
    """One value, or one for each channel, ready to broadcast against the images."""
    return from_host(np.reshape(values, (-1, 1, 1)), images.device, torch.float32)


def _frames(side: np.ndarray, moves: Sequence[np.ndarray], axis: int) -> list[_Frame]:
    """From the source outwards, across if ``axis`` is 0 and else down.

    As in composing, the source takes over the first frame that has an edge, and further ones while all only resize.
    """
    zero = symbolic([0.0])
    source = _Frame(zero + INSIDE, zero, side, zero + 1, zero)
    so_far = zero + INSIDE
    step, start = source.step, source.start
    frames = []
    for move in map(symbolic, moves):
        edge = move[:, EDGE]
        own = _Frame(
            edge, move[:, LEFT + axis], move[:, RIGHT + axis], move[:, TERMS + 4 * axis], move[:, TERMS + 3 * axis + 2]
        )
        taken = (edge != INSIDE) & ((so_far == INSIDE) | ((so_far == RESIZE) & (edge == RESIZE)))
        first, last = start + step * own.low, start + step * own.high
        low = np.minimum(np.maximum(source.low, np.floor(np.minimum(first, last) + 1e-6)), source.high - 1)
        high = np.maximum(np.minimum(source.high, np.ceil(np.maximum(first, last) - 1e-6)), low + 1)
        source = source._replace(
            edge=np.where(taken, np.where(edge == RESIZE, INSIDE, edge), source.edge),
            low=np.where(taken, low, source.low),
            high=np.where(taken, high, source.high),
        )
        frames.append(own._replace(edge=np.where(taken, INSIDE, np.where(edge == RESIZE, stages.BORDER, edge))))
        so_far = np.where(taken, edge, np.where(edge == INSIDE, so_far, stages.BORDER))
        step, start = step * own.step, start + step * own.start
    return [source, *frames]


def _weights(sizes: Sizes, frames: Sequence[_Frame], side: Whole, length: Whole, sampling: Sampling) -> Tensor:
    """(length, side): how much of each source pixel an output pixel has."""

    def tensor(number: np.ndarray) -> Tensor:
        return sizes.tensor(number[0])

    def confined(frame: _Frame, point: Tensor, cover: Tensor, scale: np.ndarray, hard: bool) -> tuple[Tensor, Tensor]:
        for mode in sorted(outcomes(frame.edge) & EDGES.keys()):
            limits = {"low": tensor(frame.low), "high": tensor(frame.high), "scale": tensor(scale)}
            moved, shown = EDGES[int(mode)]({"point": point, "cover": cover, "hard": hard} | limits)
            applies = tensor(frame.edge) == mode
            point, cover = torch.where(applies, moved, point), torch.where(applies, shown, cover)
        return point, cover

    source = frames[0]
    nearest = sampling.filter == geometry.NEAREST
    point = sizes.centres(length)[:, None]
    cover = torch.ones_like(point)
    span = scale = symbolic([1.0])  # of an output pixel, in the frame's pixels
    for frame in reversed(frames):
        point = point * tensor(frame.step) + tensor(frame.start)
        span = span * abs(frame.step)
        if sampling.antialias and not nearest:
            scale = np.minimum(np.maximum(span, 1), frame.high - frame.low)  # type: ignore[assignment]
        if frame is not source or sampling.filter != geometry.SHARP_CUBIC:
            point, cover = confined(frame, point, cover, scale, nearest)

    centres = sizes.centres(side).float()
    low, high = tensor(source.low), tensor(source.high)

    def one_pixel(place: Tensor) -> Tensor:
        return (centres == (place.clamp(low, high - 1).floor() + 0.5).float()).float()

    if nearest:
        return one_pixel(point + geometry.TIE * high) * cover.float()
    weigh = FILTERS[sampling.filter].function
    if sampling.filter == geometry.SHARP_CUBIC:
        taps = [(point - 1.5).floor() + 0.5 + tap for tap in range(_SHARP_TAPS)]
        places = [(tap, *confined(source, tap, cover, scale, hard=True)) for tap in taps]
        parts = [one_pixel(place) * (weigh((tap - point).abs()) * shown).float() for tap, place, shown in places]
        return torch.stack(parts).sum(0)
    inside = (centres > low.float()) & (centres < high.float())
    weights = weigh((centres - point.float()).abs() / tensor(scale).float()) * inside.float()
    return weights * (cover.float() / weights.sum(1, keepdim=True).clamp_min(1e-12))
