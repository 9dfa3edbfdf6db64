"""`TTA` as standard operators, for batches of any length and images of any size."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.devices import move
from augtta.graphs.sizes import Sizes
from augtta.models.outputs import ModelOutput
from augtta.tasks.base import Task
from augtta.tta.batching import Runner
from augtta.tta.exported_maps import Share, enlargement, mean_map
from augtta.tta.exported_views import Cut, GraphCutter
from augtta.tta.members import Member
from augtta.tta.schedule import Schedule

Shares = Mapping[Any, Sequence[Share]]
"""By the key of the model's entry."""

_SOME_SIZE = (480, 640)


def check_exportable(schedule: Schedule, task: Task) -> None:
    """Raise for what a graph of fixed views cannot do."""
    if schedule.policy.threshold is not None:
        raise ValueError("Early exit cannot be exported. With adaptive=False, all of the policy's views run.")
    if schedule.noisy or any(view.draw >= 0 for view in schedule.views[0]):
        raise ValueError("Noise and random views cannot be exported.")
    if not task.exportable or task.coordinates or task.clips:
        raise ValueError('Boxes, coordinates and clips cannot be exported. For masks, export task="segmentation".')
    if schedule.policy.merge == "learned" and schedule.policy.weights is None:
        raise ValueError('merge="learned" has no weights yet. Call fit(images, labels), or run augtta tune.')


def in_graph(images: Any, schedule: Schedule, task: Task, runner: Runner) -> Any:
    """What a call of `TTA` gives."""
    check_exportable(schedule, task)
    if not (isinstance(images, Tensor) and images.ndim == 4):
        raise ValueError("Export takes one (B,C,H,W) tensor.")
    blank = runner.admit(images.new_zeros(1, images.shape[1], *_SOME_SIZE), None)
    if task.spatial:
        task.jobs(blank, [schedule], predict=False)  # which refuses views that the task cannot undo
    sizes = Sizes(images)
    merge = task.merge_of(schedule.policy)
    shares = collections.defaultdict(list)
    for index, member in enumerate(runner.members):
        cutter = GraphCutter(images, sizes, member.cutter)
        for cuts, weights in _passes(schedule, index, sizes, task):
            entries, values = _run(cutter(cuts), member, task, runner)
            flat = _without_channels(entries) if task.spatial else set()
            values = {key: value[:, None] if key in flat else value for key, value in values.items()}
            values[entries.main] = merge.terms(task.read(values[entries.main], member), False)["value"]
            for cut, weight, rows in zip(cuts, weights, _rows(cuts, images), strict=True):
                for key, value in values.items():
                    shares[key].append(Share(cut, weight, value.float().index_select(0, rows)))
    means = _spatial_means(shares, entries.main, sizes, task, runner) if task.spatial else _means(shares)
    means[entries.main] = merge.value(means[entries.main])
    return entries.rebuild({key: mean[:, 0] if key in flat else mean for key, mean in means.items()})


def _run(pictures: Tensor, member: Member, task: Task, runner: Runner) -> tuple[ModelOutput, dict[Any, Tensor]]:
    """The model's output, and its tensors on the pictures' device."""
    device, form = member.refresh()
    given = move(form.finish(pictures), device or pictures.device)
    with runner.in_precision(given.device):
        output = member(given, np.zeros(1, np.int64), zoom=1, seed=0, sample=False, compile=False)
    entries = task.entries(output, member)
    tensors = entries.tensors(pictures.shape[0], slice(None))
    return entries, {key: move(value, pictures.device) for key, value in tensors.items()}


def _passes(schedule: Schedule, member: int, sizes: Sizes, task: Task) -> Iterator[tuple[list[Cut], list[float]]]:
    """A member's distinct views with their weights, for each shape of picture."""
    rows = np.asarray(schedule.rows(sizes.of_images))[0, :, member]
    weights: dict[tuple, float] = collections.defaultdict(float)
    for row, weight in zip(rows, schedule.weights[:, member].tolist(), strict=True):
        weights[tuple(row)] += weight
    by_shape: dict[tuple, dict[Cut, float]] = collections.defaultdict(dict)
    for row, weight in weights.items():
        cut = Cut(np.array(row, object), sizes, schedule.policy.window or task.window, task.overlap, task.pad_to)
        by_shape[cut.shape][cut] = weight
    return ((list(own), list(own.values())) for own in by_shape.values())


def _rows(cuts: Sequence[Cut], images: Tensor) -> Iterator[Tensor]:
    """Where each cut's pictures lie in their pass. Slices would tie the graph to the example's sizes."""
    start = 0
    for cut in cuts:
        count = cut.counts[0] * cut.counts[1] * images.shape[0]
        yield torch.arange(count, device=images.device) + start
        start += count


def _without_channels(entries: ModelOutput) -> set[Any]:
    """The keys of (B,h,w) maps."""
    main = entries.scores
    if main.ndim not in (3, 4) or not (main.is_floating_point() or main.dtype == torch.bool):
        raise ValueError(f"The model must return (B,K,h,w) maps of floats, but gave {main.ndim} axes of {main.dtype}.")
    tensors = {key: value for key, value in entries.entries.items() if value is not None}
    return {key for key, value in tensors.items() if value.ndim == 3 and value.shape[1:] == main.shape[-2:]}


def _spatial_means(shares: Shares, main: Any, sizes: Sizes, task: Task, runner: Runner) -> dict[Any, Tensor]:
    factor = enlargement(shares[main][0], sizes)
    if factor > 1 and any(member.preprocessing.size or member.preprocessing.resize for member in runner.members):
        raise ValueError("A model that enlarges its input can be exported only without size= and resize=.")
    channels = shares[main][0].values.shape[1]
    maps = {
        key: mean_map(own, sizes, task, factor, paired=own[0].values.shape[1] == channels)
        for key, own in shares.items()
        if own[0].values.ndim == 4
    }
    return maps | _means({key: own for key, own in shares.items() if key not in maps})


def _means(shares: Shares) -> dict[Any, Tensor]:
    """Of entries that need no undoing."""
    means = {}
    for key, own in shares.items():
        if any(share.values.shape[1:] != own[0].values.shape[1:] for share in own):
            raise ValueError("All views and members must give outputs of the same shape.")
        parts = [_over_windows(values, cut) * weight for cut, weight, values in own]
        means[key] = torch.stack(parts).sum(0)
    return means


def _over_windows(values: Tensor, cut: Cut) -> Tensor:
    return values.unflatten(0, (cut.counts[0] * cut.counts[1], -1)).mean(0) if cut.slides else values
