"""From what loaders yield to jobs, and from finished jobs back to a result for each batch."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from augtta.batch import ImageBatch, is_single
from augtta.data.loader import ImageLoader
from augtta.data.transfer import copied
from augtta.tasks.base import Task
from augtta.tta.batching import Batcher, Job, Runner
from augtta.tta.clips import ClipBatch, are_clips, folded
from augtta.tta.merging import Comparison, Estimate, Outcome, Prediction
from augtta.tta.schedule import Schedule

Batch = tuple[Any, Sequence[Any] | None]
"""Images, and whatever came with them."""


def run_jobs(
    batches: Iterable[Batch], schedules: Sequence[Schedule], task: Task, runner: Runner, predict: bool
) -> Iterator[tuple[Any, tuple[Any, bool]]]:
    """Each finished job, with its batch's other items and whether it is that batch's last."""
    batcher = Batcher(runner)
    kept_bytes = 0

    def jobs() -> Iterator[tuple[Job, tuple[Any, bool]]]:
        for given, rest in batches:
            images = _admit(given, task, runner, batcher.device)
            limit = functools.partial(runner.limit, device=images.device)
            start = 0
            while start < len(images):
                end = min(start + task.job_length(images.sizes[start:], schedules, limit, kept_bytes), len(images))
                part = images if end - start == len(images) else images.take(np.arange(start, end))
                start += len(part)
                made = task.jobs(part, schedules, predict)
                yield from ((job, (rest, start == len(images) and job is made[-1])) for job in made)

    for job, note in batcher.run(jobs()):
        kept_bytes = job.kept_bytes // len(job.images)
        yield job, note


def _admit(given: Any, task: Task, runner: Runner, device: torch.device | None) -> ImageBatch:
    if task.clips:
        images, frames = folded(given)
        return ClipBatch.around(runner.admit(images, device), frames, task.clips)
    if getattr(given, "ndim", None) == 5:
        raise ValueError(
            f"A batch of {tuple(given.shape)} looks like clips. Say how the model takes them: "
            'clips="CTHW", as torchvision\'s video models do, or "TCHW", as Hugging Face\'s do.'
        )
    return runner.admit(given, device)


def run_batches(
    batches: Iterable[Batch],
    schedules: Sequence[Schedule],
    task: Task,
    runner: Runner,
    predict: bool,
    single: bool = False,
) -> Iterator[tuple[Comparison, Sequence[Any] | None]]:
    """Each batch's results, with its other items. ``single`` drops the batch axis."""
    if any(schedule.policy.merge == "learned" and schedule.policy.weights is None for schedule in schedules):
        raise ValueError('merge="learned" has no weights yet. Call fit(images, labels), or run augtta tune.')
    parts, costs = [], []
    for job, (rest, last) in run_jobs(batches, schedules, task, runner, predict):
        parts += job.results()
        costs.append(job.cost)
        if last:
            joined = (_joined(parts[number :: len(schedules)], single) for number in range(len(schedules)))
            results = [_prediction(values) if predict else job.form.rebuild(values) for values in joined]
            comparison = Comparison(results, float(sum(costs)))
            parts, costs = [], []
            yield comparison, rest


def _prediction(fields: dict[str, Tensor]) -> Prediction | Estimate | Outcome:
    if "value" in fields:
        return Outcome(**fields)
    return Prediction(**fields) if "probs" in fields else Estimate(**fields)


def _joined(parts: Sequence[dict[Any, Any]], single: bool) -> dict[Any, Any]:
    return {key: first[0] if single else _join([part[key] for part in parts]) for key, first in parts[0].items()}


def _join(parts: list[Any]) -> Any:
    """One tensor if the parts' rows are alike, and else a list of the rows."""
    if all(isinstance(part, Tensor) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return parts[0] if len(parts) == 1 else torch.cat(parts)
    return list(itertools.chain(*parts))


def batches_of(source: Iterable[Any], copy: bool = True, clips: str | None = None) -> Iterator[Batch]:
    """Each batch of a loader. They are read ahead, so those of a source that may reuse its memory are copied."""
    if is_single(source) or _is_batch(source, clips) or isinstance(source, Dataset | str):
        raise ValueError(
            f"Expected batches of images, as an ImageLoader or a DataLoader yields; got {type(source).__name__}."
        )
    from_workers = isinstance(source, DataLoader) and source.num_workers > 0
    fresh = from_workers or isinstance(source, ImageLoader | list | tuple)
    for batch in source:
        images, rest = _split(batch, clips)
        yield copied((images if clips else ImageBatch.of(images), rest)) if copy and not fresh else (images, rest)


def images_or_batches(given: Any, copy: bool = True, clips: str | None = None) -> Iterable[Batch]:
    """The same, where one batch will do too."""
    listed = isinstance(given, list | tuple) and all(_is_batch(_split(item, clips)[0], clips) for item in given)
    if not listed and (is_single(given) or _is_batch(_split(given, clips)[0], clips)):
        return [_split(given, clips)]
    return batches_of(given, copy, clips)


def _is_batch(value: Any, clips: str | None) -> bool:
    if clips:
        return are_clips(value)
    if isinstance(value, list | tuple):
        return bool(value) and is_single(value[0]) and getattr(value[0], "ndim", 2) >= 2
    return isinstance(value, ImageBatch) or (isinstance(value, Tensor | np.ndarray) and value.ndim == 4)


def _split(batch: Any, clips: str | None) -> Batch:
    if isinstance(batch, Mapping) and "image" in batch:
        return batch["image"], [batch]
    if isinstance(batch, list | tuple) and batch and _is_batch(batch[0], clips):
        return batch[0], batch[1:]
    return batch, None
