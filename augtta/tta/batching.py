"""Passing pictures through the models, in full batches that several jobs fill together."""

import collections
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.data.transfer import send
from augtta.devices import CPU, move
from augtta.models.outputs import ModelOutput
from augtta.pipeline.plan import Output
from augtta.pipeline.values import check_unit
from augtta.resources import memory_share
from augtta.switches import full_float32
from augtta.tta.clips import cut, frames_of
from augtta.tta.members import Member
from augtta.tta.view_table import SAMPLE, Group, ViewTable

PRECISIONS = ("float32", "float16", "bfloat16")
_MAX_PIXELS = 2**26  # of one picture

# The most in one pass, by default. A model of tiny images is wide for its pixels, so more of them leave the cache.
_CPU_PIXELS = 16 * 224**2
_CPU_PICTURES = 256
_GPU_PIXELS = 256 * 224**2

# No more jobs are taken on while this many are open, hold this much in images, or have this much work waiting.
_MOST_JOBS = 64
_MOST_BYTES = memory_share(8, 2**27)
_MOST_BYTES_ON_GPU = 2**29
_MOST_PASSES = 4

_EARLY_EXIT_SHARE = 1 / 3  # of the views, that usually run


class Answer(NamedTuple):
    """What one pass gave a job: of the model's ``output`` for ``total`` pictures, the ``rows`` are its ``pictures``."""

    pictures: np.ndarray
    member: Member
    output: Any
    total: int
    rows: slice


class Job(Protocol):
    """The work on some images. It asks for pictures of its table, and undoes and merges the answers."""

    images: ImageBatch
    table: ViewTable
    form: ModelOutput
    """That of the model's output, once there has been one."""
    cost: float
    """Of the pictures that have run."""
    kept_bytes: int = 0
    """How much it keeps of the model's outputs."""

    def requests(self) -> Iterator[np.ndarray]:
        """Indices of pictures. It goes on once all that it asked for have been answered."""

    def receive(self, answer: Answer) -> None: ...

    def results(self) -> list[dict[Any, Any]]:
        """For each of its schedules, the merged outputs by key, or else the fields of a prediction."""


@dataclass(eq=False)
class Runner:
    """Runs single passes; see `TTA` for the options."""

    members: Sequence[Member]
    normalized: bool
    batch_size: int | None
    precision: str | None
    compile: bool
    sample: bool
    seed: int
    fitting_pixels: int | None = None
    """The most in one pass, once memory has run out."""
    early_exit: bool = False
    """Whether all policies of the current run have it."""
    _checked: set[torch.device] = field(default_factory=set)

    def admit(self, given: Any, device: torch.device | None) -> ImageBatch:
        """The images, checked and on their way to the device."""
        images = ImageBatch.of(given)
        floats = images.dtype.is_floating_point
        if self.normalized and not floats:
            raise ValueError(f"normalized=True needs floats, but the images are {images.dtype}.")
        raw = self.members[0].cutter.raw
        if raw and images.mixed:
            raise ValueError('With units="raw", values are not scaled, so all images of a batch need one dtype.')
        if floats and not (self.normalized or raw or images.device in self._checked or torch.compiler.is_exporting()):
            check_unit(images, "TTA")
            if images.device.type != "cpu":
                self._checked.add(images.device)  # looking again would wait for the GPU in every step
        return send(images, device or images.device)

    def plan(self, images: int, table: ViewTable) -> None:
        """Tell the members' choosers of the pictures that a job on so many new images may ask for."""
        groups, group_of = table.groups
        for index, member in enumerate(self.members):
            if member.chooser:
                counts = np.bincount(group_of) * (_EARLY_EXIT_SHARE if self.early_exit else 1)
                member.chooser.workload.images += images
                for group, count in zip(groups, counts.tolist(), strict=True):
                    if group.member == index:
                        member.chooser.workload.planned[group.height, group.width] += count

    def limit(self, pixels: int, device: torch.device) -> int:
        """How many pictures of this many pixels go in a pass."""
        usual = min(_CPU_PIXELS // pixels, _CPU_PICTURES) if device.type == "cpu" else _GPU_PIXELS // pixels
        most = self.batch_size or usual
        return max(min(most, self.fitting_pixels // pixels) if self.fitting_pixels else most, 1)

    @contextlib.contextmanager
    def in_precision(self, device: torch.device) -> Iterator[None]:
        """Compute in the chosen precision, or in the caller's if there is none."""
        if self.precision == "float32":  # TF32, the default for convolutions, has only float16's precision
            with torch.autocast(device.type, enabled=False), full_float32:
                yield
        elif self.precision:
            with torch.autocast(device.type, getattr(torch, self.precision)):
                yield
        else:
            yield

    def run(
        self, group: Group, parts: Sequence[tuple[ImageBatch, ViewTable]], device: torch.device | None, form: Output
    ) -> tuple[Any, int]:
        """The model's output for the parts' pictures, in turn, and its length."""
        member = self.members[group.member]
        pieces = [cut(member.cutter, images, table, form) for images, table in parts]
        pictures = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
        pictures = move(pictures, device or pictures.device)
        samples = np.concatenate([table.rows[:, SAMPLE] for _, table in parts])
        if self.compile and len(samples) == 1:  # a batch of one would get a graph of its own
            pictures = torch.cat([pictures, pictures])
            samples = samples.repeat(2)
        try:
            with self.in_precision(pictures.device):
                output = member(pictures, samples, group.zoom / 1000, self.seed, self.sample, self.compile)
        except Exception as error:
            if (count := len(self.members)) > 1:
                error.add_note(f"That was member {group.member + 1} of {count}, with {member.preprocessing}.")
            raise
        if self.sample and all(other.noise and not other.noise.sources for other in self.members):
            raise ValueError(
                "noise_samples (--noise-samples) needs a model with noise, but this one drew no random number: it has "
                "no dropout, stochastic depth or the like at a rate above 0. See set_dropout, SampledBatchNorm and "
                "register_noise."
            )
        return output, len(samples)


class _OpenJob:
    def __init__(self, job: Job, note: Any) -> None:
        self.job = job
        self.note = note
        self.requests = job.requests()
        self.asked = np.zeros(len(job.table.rows), bool)
        self.waiting = 0
        self.bytes = int(job.images.sizes.prod(1).sum()) * job.images.channels * job.images.dtype.itemsize


_QueueKey = tuple[Group, int, int, torch.device]  # with the images' channels, frames and device


class Batcher:
    """Runs jobs together. Each picture runs once, however often its job asks for it."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._inputs = [member.refresh() for member in runner.members]
        self.device = self._inputs[0][0]
        self._open: collections.deque[_OpenJob] = collections.deque()
        self._queues: dict[_QueueKey, collections.deque[tuple[_OpenJob, np.ndarray]]] = {}

    def run(self, jobs: Iterator[tuple[Job, Any]]) -> Iterator[tuple[Job, Any]]:
        """Give back the jobs in order, each with the note that it came with, once they are done."""
        end: Exception | None = None  # what ended the jobs. They are read ahead, and those before a bad one are owed.
        latest = None
        while self._open or end is None:
            fills = {key: self._fill(key) for key in self._queues}
            full = next((key for key, fill in fills.items() if fill >= 1), None)
            if full is None and end is None and self._has_room(sum(fills.values())):
                try:
                    opened = _OpenJob(*next(jobs))
                except Exception as error:
                    end = error
                    continue
                job = opened.job
                self._runner.plan(0 if job.images is latest else len(job.images), job.table)
                latest = job.images  # several jobs may have the same
                self._open.append(opened)
                self._advance(opened)
            else:
                self._pass(full or next(iter(fills)))
            while self._open and not self._open[0].waiting:
                yield self._open[0].job, self._open.popleft().note
        if not isinstance(end, StopIteration):
            raise end

    def _limit(self, key: _QueueKey) -> int:
        group, _, frames, device = key
        return self._runner.limit(group.height * group.width * frames, device)

    def _fill(self, key: _QueueKey) -> float:
        """How many passes a queue has waiting."""
        return sum(len(pictures) for _, pictures in self._queues[key]) / self._limit(key)

    def _has_room(self, waiting: float) -> bool:
        held = sum(opened.bytes for opened in self._open)
        most = _MOST_BYTES if self.device in (None, CPU) else _MOST_BYTES_ON_GPU
        return len(self._open) < _MOST_JOBS and held < most and waiting < _MOST_PASSES * len(self._inputs)

    def _advance(self, opened: _OpenJob) -> None:
        """Queue the next pictures that a job asks for and has not had."""
        images = opened.job.images
        groups, group_of = opened.job.table.groups
        for request in opened.requests:
            new = np.unique(request[~opened.asked[request]])
            opened.asked[new] = True
            opened.waiting = len(new)
            for index in np.unique(group_of[new]):
                group = groups[index]
                if group.height * group.width > _MAX_PIXELS:
                    raise ValueError(
                        f"A view of {group.height}×{group.width} is above the limit of {_MAX_PIXELS:,} pixels. "
                        "Use crops, or for per-pixel outputs window=."
                    )
                key = group, images.channels, frames_of(images), images.device
                queue = self._queues.setdefault(key, collections.deque())
                queue.append((opened, new[group_of[new] == index]))
            if opened.waiting:
                return

    def _pass(self, key: _QueueKey) -> None:
        group, _, frames, _ = key
        queue = self._queues[key]
        limit = self._limit(key)
        count = 0
        taken = []
        for opened, pictures in queue:
            if count < limit:
                taken.append((opened, pictures[: limit - count]))
                count += len(taken[-1][1])
        parts = [(opened.job.images, opened.job.table.take(pictures)) for opened, pictures in taken]
        try:
            output, total = self._runner.run(group, parts, *self._inputs[group.member])
        except torch.OutOfMemoryError:
            if count == 1:
                raise
            self._runner.fitting_pixels = count * group.height * group.width * frames // 2
            return
        member = self._runner.members[group.member]
        start = 0
        for opened, pictures in taken:
            if len(rest := queue.popleft()[1][len(pictures) :]):
                queue.appendleft((opened, rest))
            opened.job.receive(Answer(pictures, member, output, total, slice(start, start + len(pictures))))
            opened.waiting -= len(pictures)
            start += len(pictures)
        if not queue:
            del self._queues[key]
        for opened, _ in taken:
            if not opened.waiting:
                self._advance(opened)
