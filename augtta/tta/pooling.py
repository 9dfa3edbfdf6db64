"""Filling the model's batches with pictures from several batches of images."""

import collections
from collections.abc import Generator, Iterator
from typing import Any, Protocol

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.devices import CPU
from augtta.resources import memory_share
from augtta.tta.cutting import Cuts
from augtta.tta.passes import Group, Passes, groups

# No more jobs are taken on while this many are open, hold this much in images, or have this much work waiting.
_MOST_JOBS = 64
_MOST_BYTES = memory_share(8, 2**27)
_MOST_BYTES_ON_GPU = 2**29
_MOST_PASSES = 4


class Job(Protocol):
    """The work on some images."""

    images: ImageBatch
    cuts: Cuts

    def wanted(self) -> Iterator[np.ndarray]:
        """Indices of pictures, round by round. It goes on once all of a round's have been received."""

    def receive(self, which: np.ndarray, output: Any, total: int, rows: slice) -> None:
        """Take the model's output for ``total`` pictures, whose ``rows`` are the pictures ``which``."""


class _Open:
    """A job under way."""

    def __init__(self, job: Job) -> None:
        self.job, self.rounds, self.asked, self.waiting = job, job.wanted(), np.zeros(len(job.cuts), bool), 0
        self.bytes = int(job.images.sizes.prod(1).sum()) * job.images.channels * job.images.dtype.itemsize


class Pool:
    """Runs jobs together, and gives them back in order. Each picture runs once, however often it is wanted."""

    def __init__(self, passes: Passes) -> None:
        for member in passes.members:
            member.refresh()
        self._passes = passes
        self._forms = [member.input_form() for member in passes.members]
        self.device = self._forms[0][0]
        self._open: collections.deque[_Open] = collections.deque()
        self._queues: dict[tuple[Group, int, torch.device], collections.deque[tuple[_Open, np.ndarray]]] = {}

    def run(self, jobs: Iterator[Any]) -> Generator[Any]:
        while True:
            while self._open and not self._open[0].waiting:
                yield self._open.popleft().job
            fills = {
                key: sum(len(which) for _, which in queue) / self._limit(key) for key, queue in self._queues.items()
            }
            full = next((key for key, fill in fills.items() if fill >= 1), None)
            if full is None and self._has_room(sum(fills.values())) and (job := next(jobs, None)) is not None:
                self._open.append(_Open(job))
                self._advance(self._open[-1])
            elif fills:
                self._pass(full or next(iter(fills)))
            else:
                return

    def _limit(self, key: tuple[Group, int, torch.device]) -> int:
        return self._passes.limit(key[0].height * key[0].width, key[2])

    def _has_room(self, waiting: float) -> bool:
        held = sum(own.bytes for own in self._open)
        most = _MOST_BYTES if self.device in (None, CPU) else _MOST_BYTES_ON_GPU
        return len(self._open) < _MOST_JOBS and held < most and waiting < _MOST_PASSES * len(self._forms)

    def _advance(self, own: _Open) -> None:
        images = own.job.images
        for wanted in own.rounds:
            if len(new := np.unique(wanted[~own.asked[wanted]])):
                own.asked[new], own.waiting = True, len(new)
                for group, which in groups(own.job.cuts, new):
                    key = group, images.channels, images.device
                    self._queues.setdefault(key, collections.deque()).append((own, which))
                return

    def _pass(self, key: tuple[Group, int, torch.device]) -> None:
        group, queue, room = key[0], self._queues[key], self._limit(key)
        taken = []
        for own, which in queue:
            if room > 0:
                taken.append((own, which[:room]))
                room -= len(taken[-1][1])
        try:
            parts = [(own.job.images, own.job.cuts.take(which)) for own, which in taken]
            output, total = self._passes.run(group, parts, self._forms[group.member])
        except torch.OutOfMemoryError:
            if (count := sum(len(which) for _, which in taken)) == 1:
                raise
            self._passes.shrink(count * group.height * group.width)
            return
        start = 0
        for own, which in taken:
            if len(rest := queue.popleft()[1][len(which) :]):
                queue.appendleft((own, rest))
            own.job.receive(which, output, total, slice(start, start + len(which)))
            start, own.waiting = start + len(which), own.waiting - len(which)
        if not queue:
            del self._queues[key]
        for own, _ in taken:
            if not own.waiting:
                self._advance(own)
