"""From what loaders yield to jobs, and from finished jobs back to a result for each batch."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from augtta.batch import ImageBatch, is_single
from augtta.data.loader import ImageLoader
from augtta.data.transfer import copied
from augtta.models.outputs import ModelOutput
from augtta.tasks.base import Task
from augtta.tta.batching import Batcher, Job, Runner
from augtta.tta.schedule import Schedule

Batch = tuple[Any, Sequence[Any] | None]
"""Images, and whatever came with them."""


class BatchResults(NamedTuple):
    """One batch's ``results`` for each schedule, the ``form`` of the model's output, and the cost of all pictures."""

    results: list[dict[Any, Any]]
    form: ModelOutput
    cost: float
    rest: Sequence[Any] | None


def run_batches(
    batches: Iterable[Batch],
    schedules: Sequence[Schedule],
    task: Task,
    runner: Runner,
    predict: bool = False,
    finish: Callable[[Any], list[dict[Any, Any]]] = lambda job: job.results(),
) -> Generator[BatchResults]:
    """Run the schedules on each batch. What ``finish`` makes of the batch's jobs is joined along the images."""
    batcher = Batcher(runner)
    bytes_per_image = 0

    def jobs() -> Iterator[tuple[Job, tuple[Any, bool]]]:
        """Each with its batch's other items, and whether it is the last of that batch."""
        for given, rest in batches:
            images = runner.admit(given, batcher.device)
            start = 0
            while start < len(images):
                count = task.job_length(images.sizes[start:], schedules, runner, images.device, bytes_per_image)
                # For export, a part of a batch would be a view by strides, which would be built in.
                whole = (start == 0 and count >= len(images)) or torch.compiler.is_exporting()
                part = images if whole else images.take(np.arange(start, min(start + count, len(images))))
                start += len(part)
                made = task.jobs(part, schedules, predict)
                yield from ((job, (rest, start == len(images) and job is made[-1])) for job in made)

    results, cost = [], 0.0
    for job, (rest, last) in batcher.run(jobs()):
        bytes_per_image = job.kept_bytes // len(job.images)
        results += finish(job)
        cost += job.cost
        if last:
            joined = [_joined(results[number :: len(schedules)]) for number in range(len(schedules))]
            done = BatchResults(joined, job.form, cost, rest)
            results, cost = [], 0.0
            yield done


def _joined(results: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    return {key: _join([result[key] for result in results]) for key in results[0]}


def _join(parts: list[Any]) -> Any:
    """One tensor if the parts' rows are alike, and else a list of the rows."""
    if all(isinstance(part, Tensor) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return parts[0] if len(parts) == 1 else torch.cat(parts)
    return list(itertools.chain(*parts))


def batches_of(source: Iterable[Any], copy: bool = True) -> Iterator[Batch]:
    """Each batch of a loader. They are read ahead, so those of a source that may reuse its memory are copied."""
    if is_single(source) or _is_batch(source) or isinstance(source, Dataset | str):
        raise ValueError(
            f"Expected batches of images, as an ImageLoader or a DataLoader yields; got {type(source).__name__}."
        )
    from_workers = isinstance(source, DataLoader) and source.num_workers > 0
    fresh = from_workers or isinstance(source, ImageLoader | list | tuple)
    for images, rest in map(_split, source):
        yield copied((ImageBatch.of(images), rest)) if copy and not fresh else (images, rest)


def images_or_batches(given: Any, copy: bool = True) -> Iterable[Batch]:
    """The same, where one batch will do too."""
    listed = isinstance(given, list | tuple) and all(_is_batch(_split(item)[0]) for item in given)
    if not listed and (is_single(given) or _is_batch(_split(given)[0])):
        return [_split(given)]
    return batches_of(given, copy)


def _is_batch(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and is_single(value[0]) and getattr(value[0], "ndim", 2) >= 2
    return isinstance(value, ImageBatch) or (isinstance(value, Tensor | np.ndarray) and value.ndim == 4)


def _split(batch: Any) -> Batch:
    if isinstance(batch, Mapping) and "image" in batch:
        return batch["image"], [batch]
    if isinstance(batch, list | tuple) and batch and _is_batch(batch[0]):
        return batch[0], batch[1:]
    return batch, None
