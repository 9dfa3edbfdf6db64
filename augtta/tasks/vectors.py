"""What tasks share whose outputs have no place in the image: classes, labels, numbers and embeddings."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.devices import from_host, move, take_rows
from augtta.tasks.base import Task
from augtta.tta.batching import Answer, Job
from augtta.tta.early_exit import AUTO, EarlyExit
from augtta.tta.schedule import Schedule
from augtta.tta.view_table import MEMBER, SHAPE, ViewTable, distinct

# About the most that one job keeps of outputs, and plans for; the first plans for less, since their size is unknown.
_JOB_BYTES = 2**26
_JOB_PICTURES = 2**15
_FIRST_JOB_PICTURES = 2**12
_FREE_ON_GPU = 16
"""A GPU takes about as long for this many pictures as for one, so a few images look some views ahead."""


class VectorTask(Task):
    """Nothing is undone, so images of any sizes and all schedules go into one job."""

    def job_length(
        self, sizes: np.ndarray, schedules: Sequence[Schedule], limit: Callable[[int], int], kept_bytes: int
    ) -> int:
        pictures = sum(schedule.weights.size for schedule in schedules)
        if kept_bytes:
            return max(min(_JOB_BYTES // kept_bytes, _JOB_PICTURES // pictures), 1)
        pixels = int(schedules[0].areas[0] or sizes[0].prod())
        return max(min(limit(pixels), _FIRST_JOB_PICTURES // pictures), 1)

    def jobs(self, images: ImageBatch, schedules: Sequence[Schedule], predict: bool) -> Sequence[Job]:
        return [VectorJob(images, schedules, self, predict)]


@functools.lru_cache(maxsize=4)
def _shared_table(schedules: tuple[Schedule, ...], packed: bytes) -> tuple[ViewTable, list[np.ndarray], np.ndarray]:
    """For images of these sizes: the distinct pictures, each schedule's (B,R,M) of them, and each picture's cost."""
    sizes = np.frombuffer(packed, np.int64).reshape(-1, 2)
    listed = [schedule.rows(sizes) for schedule in schedules]
    rows, places = distinct(np.concatenate([table.reshape(-1, table.shape[-1]) for table in listed]))
    parts = np.split(places, np.cumsum([table[..., 0].size for table in listed[:-1]], dtype=int))
    slots = [part.reshape(table.shape[:3]) for part, table in zip(parts, listed, strict=True)]
    areas = schedules[0].areas[rows[:, MEMBER]]
    return ViewTable(rows, sizes), slots, np.where(areas, rows[:, SHAPE].prod(1) / areas.clip(1), 1)


class VectorJob(Job):
    """Keeps each picture's output, so that several schedules share the pictures that they have in common."""

    def __init__(self, images: ImageBatch, schedules: Sequence[Schedule], task: Task, predict: bool) -> None:
        self.images = images
        self.table, self._slots, self._costs = _shared_table(tuple(schedules), images.sizes.tobytes())
        self.cost = 0.0
        self._schedules = schedules
        self._task = task
        self._predict = predict
        self._rounds_taken = [np.full(len(images), len(schedule.order)) for schedule in schedules]
        self._kept: dict[Any, Tensor] = {}  # "value" for the main output, and ("other", key) for the others

    def requests(self) -> Iterator[np.ndarray]:
        for wishes in itertools.zip_longest(*map(self._requests, self._schedules, self._slots, self._rounds_taken)):
            yield np.concatenate([wish.ravel() for wish in wishes if wish is not None])

    def _requests(self, schedule: Schedule, slots: np.ndarray, taken: np.ndarray) -> Iterator[np.ndarray]:
        """One schedule's. Where an image stops early, its number of rounds is written to ``taken``."""
        threshold = schedule.policy.threshold
        if threshold is None or len(schedule.order) == 1:
            yield slots
            return
        active = np.arange(len(self.images))
        while threshold == AUTO and schedule.spread.missing:
            measured, active = np.split(active, [schedule.spread.missing])
            yield slots[measured]
            schedule.spread.measure(take_rows(self._kept["value"], slots[measured]))
            if not len(active):
                return
        bound = schedule.spread if isinstance(threshold, str) else threshold
        rule = EarlyExit(schedule.weights, self._task.merge_of(schedule.policy), bound, self.images.device)
        ahead = 1 if self.images.device.type == "cpu" else max(_FREE_ON_GPU // slots[:, 0].size, 1)
        for index in range(len(schedule.order) - 1):
            yield slots[active, index - index % ahead :][:, :ahead]
            stops = rule.add(index, take_rows(self._kept["value"], slots[active, index])).cpu().numpy()
            taken[active[stops]] = index + 1
            active = active[~stops]
            if not len(active):
                return
            rule.keep(np.flatnonzero(~stops))
        yield slots[active]

    def receive(self, answer: Answer) -> None:
        entries = self._task.entries(answer.output, answer.member)
        self.form = entries.form()
        self.cost += self._costs[answer.pictures].sum()
        index = self._index(answer.pictures)
        for key, given in entries.tensors(answer.total, answer.rows).items():
            value = self._task.read(given, answer.member) if key == entries.main else given.float()
            name = "value" if key == entries.main else ("other", key)
            if name not in self._kept:
                self._kept[name] = value.new_empty((len(self.table.rows), *value.shape[1:]), device=self.images.device)
                self.kept_bytes += self._kept[name].numel() * value.itemsize
            if self._kept[name].shape[1:] != value.shape[1:]:
                raise ValueError(
                    f"Outputs of the shapes {tuple(self._kept[name].shape[1:])} and {tuple(value.shape[1:])} cannot "
                    "be merged. All views and members must give the same outputs."
                )
            self._kept[name][index] = move(value, self.images.device)

    def _index(self, pictures: np.ndarray) -> slice | Tensor:
        """For pictures in rising order. Without gaps, they need no upload and no gathering."""
        first, last = pictures[[0, -1]].tolist()
        return slice(first, last + 1) if last - first < len(pictures) else from_host(pictures, self.images.device)

    def logits(self) -> Tensor:
        """(B,R,M,K) for the first schedule, which must have run all of its rounds."""
        return take_rows(self._kept["value"], self._slots[0])

    def costs(self) -> Tensor:
        """(B,R) what each of those rounds costs by itself."""
        return torch.from_numpy(self._costs[self._slots[0]].sum(2))

    def results(self) -> list[dict[Any, Any]]:
        return list(map(self._result, self._schedules, self._slots, self._rounds_taken))

    def _result(self, schedule: Schedule, slots: np.ndarray, taken: np.ndarray) -> dict[Any, Any]:
        count, rounds, members = slots.shape
        weights = schedule.weights * (np.arange(rounds) < taken[:, None])[..., None]
        weights = np.bincount(slots.ravel(), (weights / weights.sum((1, 2), keepdims=True)).ravel())
        used = np.flatnonzero(weights)
        owners = self.table.images[used]
        merge = self._task.merge_of(schedule.policy)
        index = self._index(used)
        terms = merge.terms(self._kept["value"][index], self._predict)
        means = {name: _sums(value, weights[used], owners, count) for name, value in terms.items()}
        if not self._predict:
            others = {
                name[1]: _sums(value[index], weights[used], owners, count)
                for name, value in self._kept.items()
                if name != "value"
            }
            return {self.form.main: merge.value(means["value"])} | others
        fields = merge.finish(means)
        fields["views_used"] = from_host(np.bincount(owners), self.images.device)
        fields["cost"] = from_host(np.bincount(owners, self._costs[used]), self.images.device, torch.float32)
        if schedule.policy.threshold is not None:
            left_out = np.bincount(self.table.images[np.setdiff1d(slots, used)], minlength=count)
            fields["stopped"] = from_host(left_out > 0, self.images.device)
            for name in ("entropy", "mutual_information"):
                fields[name] = fields[name].masked_fill(fields["stopped"], torch.nan)
        if members > 1 and "probs" in fields:
            member = self.table.rows[used, MEMBER]
            shares = weights[used] / schedule.weights.sum(0)[member]
            alone = _sums(terms["value"], shares, owners * members + member, count * members)
            fields["member_probs"] = merge.value(alone).unflatten(0, (count, members))
        return fields


def _sums(values: Tensor, weights: np.ndarray, owners: np.ndarray, count: int) -> Tensor:
    """For each of ``count`` owners, the weighted sum of its rows."""
    weighted = values * from_host(weights, values.device, values.dtype).view(-1, *[1] * (values.ndim - 1))
    index = from_host(owners, values.device)
    sums = values.new_zeros(count, *values.shape[1:])
    # index_add_ sums in no fixed order on CUDA, and index_put_ on several CPU threads.
    return sums.index_add_(0, index, weighted) if values.is_cpu else sums.index_put_((index,), weighted, True)
