"""From batches of images to jobs, and from finished jobs back to a result for each batch."""

import collections
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.tta.detection import Detections
from augtta.tta.keypoints import Keypoints
from augtta.tta.maps import Maps
from augtta.tta.passes import Passes
from augtta.tta.pooling import Pool
from augtta.tta.setting import Setting
from augtta.tta.tasks import Task
from augtta.tta.vectors import Vectors

_JOB_BYTES, _JOB_PICTURES, _JOB_PIXELS = 2**26, 2**15, 2**21
"""About the most that one job keeps of outputs, plans for, and has canvases for."""


class Stream:
    """One run of some settings over batches of images. Only `Vectors` take more than one setting."""

    def __init__(self, passes: Passes, task: Task, settings: Sequence[Setting], uncertain: bool) -> None:
        self._passes, self._task, self._settings, self._uncertain = passes, task, settings, uncertain
        self._pool, self._bytes_an_image = Pool(passes), 0
        self.spent = 0.0
        """The cost of all pictures of the jobs that are done."""

    def _jobs(self, batches: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Any, bool]]:
        notes: collections.deque[tuple[Any, bool]] = collections.deque()

        failures = []

        def admitted() -> Iterator[tuple[ImageBatch, Any]]:
            try:
                yield from ((self._passes.admit(given, self._pool.device), tag) for given, tag in batches)
            except Exception as error:  # batches are read ahead, and those before a bad one are still owed
                failures.append(error)

        def made() -> Iterator[Any]:
            for images, tag in admitted():
                start = 0
                while start < len(images):
                    end = min(start + self._length(images, start), len(images))
                    notes.append((tag, end == len(images)))
                    yield self._job(images if end - start == len(images) else images.take(np.arange(start, end)))
                    start = end

        for job in self._pool.run(made()):
            if isinstance(job, Vectors):
                self._bytes_an_image, self.spent = job.bytes_an_image, self.spent + job.spent
            yield job, *notes.popleft()
        if failures:
            raise failures[0]

    @torch.no_grad()
    def jobs(self, batches: Iterable[tuple[Any, Any]]) -> Generator[tuple[Any, Any, bool]]:
        """For pairs of images and a tag: each finished job, its batch's tag, and whether it is the batch's last."""
        yield from self._jobs(batches)

    @torch.no_grad()
    def results(self, batches: Iterable[tuple[Any, Any]]) -> Generator[tuple[list[dict[Any, Any]], Any, Any]]:
        """For pairs of images and a tag: each setting's result, the form of the model's output, and the tag."""
        parts = []
        for job, tag, last in self._jobs(batches):
            parts.append(job.results(self._uncertain))
            if last:
                joined, parts = [_joined(own) for own in zip(*parts, strict=True)], []
                yield joined, job.form, tag

    @torch.no_grad()
    def one(self, images: Any) -> tuple[dict[Any, Any], Any]:
        """The first setting's result for one batch, and the form of the model's output."""
        done = [(job.results(self._uncertain)[0], job.form) for job, _, _ in self._jobs([(images, None)])]
        return _joined([result for result, _ in done]), done[0][1]

    def _length(self, images: ImageBatch, start: int) -> int:
        """How many images the next job takes."""
        if torch.compiler.is_exporting():  # a part of a batch is a view by strides, which would be built in
            return len(images)
        if self._task.spatial:
            pixels = int(images.sizes[start].prod())
            most = min(self._passes.limit(pixels, images.device), _JOB_PIXELS // pixels)
            sizes = images.sizes[start : start + max(most, 1)]
            return int((sizes == sizes[0]).all(1).cumprod().sum())
        pictures = sum(setting.weights.size for setting in self._settings)
        if self._bytes_an_image:
            return max(min(_JOB_BYTES // self._bytes_an_image, _JOB_PICTURES // pictures), 1)
        pixels = int(np.prod(self._passes.members[0].preprocessing.size or images.sizes[start]))
        return max(min(self._passes.limit(pixels, images.device), 4096 // pictures), 1)

    def _job(self, images: ImageBatch) -> Any:
        if not self._task.spatial:
            return Vectors(images, self._settings, self._task, self._passes)
        given = images, self._settings[0], self._task, self._passes
        if self._task.name == "detection":
            return Detections(*given)
        return (Keypoints if self._task.name == "keypoints" else Maps)(*given, uncertain=self._uncertain)


def _joined(results: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    return {key: _join([result[key] for result in results]) for key in results[0]}


def _join(parts: list[Any]) -> Any:
    """One tensor if the parts' rows are alike, and else a list of the rows."""
    if all(isinstance(part, Tensor) and part.shape[1:] == parts[0].shape[1:] for part in parts):
        return parts[0] if len(parts) == 1 else torch.cat(parts)
    return list(itertools.chain(*parts))
