"""Undoing views of per-pixel outputs in a graph."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from augtta.graphs.sizes import Sizes
from augtta.tasks.base import Task
from augtta.tasks.segmentation import BELL_SIGMAS
from augtta.tta.exported_views import Cut, oriented


class Share(NamedTuple):
    """One entry of the model's output for the pictures of one view."""

    cut: Cut
    weight: float
    values: Tensor


def enlargement(share: Share, sizes: Sizes) -> int:
    """The whole factor by which maps are larger than their view, or else 1."""
    given, view = share.values.shape[2], sizes.whole(share.cut.shape[0])
    if 5 * given < 6 * view:  # which rounding or padding can explain
        return 1
    factor = int(given // view)
    if given != factor * view:
        raise ValueError("An output may be larger than its input only by a whole factor.")
    return factor


def mean_map(shares: Sequence[Share], sizes: Sizes, task: Task, factor: int, paired: bool) -> Tensor:
    """The weighted mean of (N,K,h,w) maps, at ``factor`` times the images' size.

    ``paired`` says that the task's ``flip_pairs`` are among their channels.
    """
    result = tuple(sizes.of_images[0] * factor)
    by_frame = collections.defaultdict(list)
    for cut, weight, maps in shares:
        unswapped = task.unswapped(maps) if paired and cut.mirror else maps
        by_frame[cut.frame].append(Share(cut.enlarged(factor), weight, unswapped))
    parts = []
    for own in by_frame.values():
        if all(share.cut.whole for share in own):
            parts += [_whole(share.values, share.cut, sizes, result) * share.weight for share in own]
        else:
            parts.append(_resized(_pieced(own, sizes), sizes, result))
    return sum(parts[1:], parts[0])


def _resized(maps: Tensor, sizes: Sizes, size: tuple) -> Tensor:
    return functional.interpolate(maps, list(map(sizes.whole, size)), mode="bilinear")


def _upright(maps: Tensor, cut: Cut) -> Tensor:
    maps = oriented(maps, -cut.turns)
    return maps.flip(3) if cut.mirror else maps


def _at_its_size(maps: Tensor, cut: Cut, sizes: Sizes) -> Tensor:
    """Upright maps with a value for each pixel of the window, and none for its padding."""
    maps = _resized(maps, sizes, cut.shape)
    for axis, side in enumerate(cut.size[:: -1 if cut.turns % 2 else 1] if cut.padded else (), 2):
        maps = maps.index_select(axis, torch.arange(sizes.whole(side), device=maps.device))
    return _upright(maps, cut)


def _whole(maps: Tensor, cut: Cut, sizes: Sizes, result: tuple) -> Tensor:
    direct = _resized(_upright(maps, cut), sizes, result)
    if not cut.padded:
        return direct
    # Where the size happens to need no padding, the maps are resized only once.
    padding = sum(map(sizes.tensor, cut.shape)) - sum(map(sizes.tensor, cut.size))
    return torch.where(torch.as_tensor(padding) > 0, _resized(_at_its_size(maps, cut, sizes), sizes, result), direct)


def _pieced(shares: Sequence[Share], sizes: Sizes) -> Tensor:
    """Crops and windows of one frame, pasted together and divided by their coverage."""
    pasted = []
    covered = []
    for cut, weight, maps in shares:
        grid = _at_its_size(maps, cut, sizes).unflatten(0, (*cut.counts, -1))
        canvas = grid.permute(2, 3, 0, 4, 1, 5).contiguous().flatten(4).flatten(2, 3)
        coverage = torch.ones(1, 1, 1, 1, device=maps.device)
        for axis in (2, 3):
            places = cut.places(axis - 2)
            bell = _bell(places) if cut.slides else torch.ones_like(places).float()
            along = (1, 1, -1, 1) if axis == 2 else (1, 1, 1, -1)
            weights = (bell / torch.ones_like(bell).sum(0)).view(along)
            length = sizes.whole(cut.frame[axis - 2])
            canvas = _added_at(canvas * weights, places.view(along), axis, length)
            coverage = coverage * _added_at(weights, places.view(along), axis, length)
        pasted.append(canvas * weight)
        covered.append(coverage * weight)
    total = sum(share.weight for share in shares)
    return sum(pasted[1:], pasted[0]) * (total / sum(covered[1:], covered[0]))


def _bell(places: Tensor) -> Tensor:
    """Each window's Gaussian weights along one axis."""
    steps = (places - places[:, :1]).float()
    distance = BELL_SIGMAS * (steps / steps.max().clamp_min(1) - 0.5)
    return (-0.5 * distance.square()).exp()


def _added_at(values: Tensor, places: Tensor, axis: int, length: int) -> Tensor:
    shape = [length if own == axis else side for own, side in enumerate(values.shape)]
    return values.new_zeros(shape).scatter_add(axis, places.expand_as(values), values)
