"""What spatial tasks share: jobs on images of one size, whose views are undone for all of the images at once."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.plan import geometry
from augtta.plan.shapes import restore_points
from augtta.tasks.base import Task
from augtta.tta.batching import Answer, Job
from augtta.tta.schedule import Schedule
from augtta.tta.torchvision_detectors import resizes_itself
from augtta.tta.view_table import (
    CORNER,
    IMAGE,
    MEMBER,
    RESIZED,
    SHAPE,
    SIZE,
    TURNS,
    ZOOM,
    ViewTable,
    distinct,
    picture_rows,
    turned,
)

_MOST_WINDOWS = 2**20
_JOB_PIXELS = 2**21  # about the most that one job has canvases for


class ViewsJob(Job):
    """Picture ``view · B + image`` is a view, or one window of a view, of one of the B images."""

    def __init__(self, images: ImageBatch, views: np.ndarray, pad_to: int) -> None:
        self.images = images
        self.views = views
        pictures = views.repeat(len(images), 0)
        pictures[:, IMAGE] = np.tile(np.arange(len(images)), len(views))
        self.table = ViewTable(pictures, images.sizes)
        self.cost = 0.0
        self._pad_to = pad_to
        self._unit_areas: dict[int, int | None] = {}

    def requests(self) -> Iterator[np.ndarray]:
        yield np.arange(len(self.table.rows))

    def by_view(self, pictures: np.ndarray) -> Iterator[tuple[int, slice, slice]]:
        """Each view among the pictures, with its rows among them and its images."""
        views, owners = np.divmod(pictures, len(self.images))
        starts = np.flatnonzero(np.diff(views, prepend=-1)).tolist()
        for first, end in itertools.pairwise([*starts, len(pictures)]):
            yield int(views[first]), slice(first, end), slice(int(owners[first]), int(owners[end - 1]) + 1)

    def count_cost(self, answer: Answer) -> None:
        """Add the answer's pictures to `cost`, in passes of the whole image as their member usually sees it."""
        rows = self.table.rows[answer.pictures]
        member = answer.member
        number = int(rows[0, MEMBER])
        if number not in self._unit_areas:
            usual = picture_rows(member.views(["center"], spatial=True), self.images.sizes[:1], normalized=False)
            area = int(_padded(usual[0, 0, SHAPE], self._pad_to).prod())
            self._unit_areas[number] = None if resizes_itself(member.model, member.preprocessing) else area
        unit = self._unit_areas[number]
        self.cost += float((rows[:, SHAPE].prod(1) / unit if unit else (rows[:, ZOOM] / 1000) ** 2).sum())


class SpatialJob(ViewsJob):
    """The work of one schedule.

    Attributes:
        weights: of each of `views`.
        origins: for each of `views`, a number that the windows of one view have in common.
    """

    def __init__(self, images: ImageBatch, schedule: Schedule, task: Task, predict: bool) -> None:
        self.images = images
        self.task = task
        self.predict = predict
        self.merge = task.merge_of(schedule.policy)
        self.window = schedule.policy.window or task.window
        whole = schedule.rows(images.sizes[:1]).reshape(schedule.weights.size, -1)
        parts = self.cut(whole, schedule) if self.window else list(whole[:, None])
        counts = list(map(len, parts))
        rows = np.concatenate(parts)
        rows[:, SHAPE] = _padded(rows[:, SHAPE], task.pad_to)
        views, places = distinct(rows)
        self.weights = np.bincount(places, (schedule.weights.ravel() / counts).repeat(counts))
        self.origins = np.empty(len(views), np.int64)
        self.origins[places] = distinct(whole)[1].repeat(counts)
        super().__init__(images, views, task.pad_to)

    def cut(self, rows: np.ndarray, schedule: Schedule) -> list[np.ndarray]:
        """The windows of each of the schedule's views."""
        return [windows(row, np.array(self.window), self.task.overlap) for row in rows]

    def check_whole(self, rows: np.ndarray) -> None:
        """Refuse crops, for outputs that cannot be pasted together."""
        if (rows[:, SIZE] != rows[:, RESIZED]).any():
            raise ValueError("Boxes and coordinates need views of the whole image: flips, turns and scales, not crops.")

    def affine(self, pictures: np.ndarray) -> np.ndarray:
        """(N,3,2): where each picture has its origin in its image, and its steps along x and along y."""
        maps = self.table.take(pictures).geometry(geometry.LINEAR)
        points = np.tile([[0.0, 0], [1, 0], [0, 1]], (len(pictures), 1, 1))
        frames = restore_points(maps, points, np.arange(len(pictures)))
        frames[:, 1:] -= frames[:, :1]
        return frames

    def counts(self) -> dict[Any, Any]:
        """The fields of a prediction that say what it took."""
        count = len(self.images)
        return {
            "views_used": torch.full((count,), len(self.views), device=self.images.device),
            "cost": torch.full((count,), self.cost / count, device=self.images.device),
        }

    def outcome(self, value: Any, finite: Tensor) -> dict[Any, Any]:
        """The result of a task that tells no uncertainty."""
        return {"value": value, "finite": finite} | self.counts() if self.predict else {None: value}


class SharingJob(ViewsJob):
    """Several schedules' jobs on the same images. A view that they have in common runs once."""

    def __init__(self, jobs: Sequence[SpatialJob]) -> None:
        views, places = distinct(np.concatenate([job.views for job in jobs]))
        super().__init__(jobs[0].images, views, jobs[0].task.pad_to)
        self._jobs = jobs
        parts = np.split(places, np.cumsum([len(job.views) for job in jobs[:-1]]))
        self._own_views = [{view: own for own, view in enumerate(part.tolist())} for part in parts]

    def receive(self, answer: Answer) -> None:
        self.count_cost(answer)
        for view, rows, owners in self.by_view(answer.pictures):
            in_pass = slice(answer.rows.start + rows.start, answer.rows.start + rows.stop)
            for job, own_views in zip(self._jobs, self._own_views, strict=True):
                if view in own_views:
                    pictures = own_views[view] * len(self.images) + np.arange(owners.start, owners.stop)
                    job.receive(answer._replace(pictures=pictures, rows=in_pass))
                    self.form = job.form

    def results(self) -> list[dict[Any, Any]]:
        return [result for job in self._jobs for result in job.results()]


class SpatialTask(Task):
    """Each schedule gets a ``job`` of its own."""

    job: ClassVar[type[SpatialJob]]
    links: ClassVar = {"auto": "none", "none": "none", "softmax": "softmax", "sigmoid": "sigmoid"}
    spatial = True
    default_views = "hflip"

    def job_length(
        self, sizes: np.ndarray, schedules: Sequence[Schedule], limit: Callable[[int], int], kept_bytes: int
    ) -> int:
        pixels = int(sizes[0].prod())
        most = max(min(limit(pixels), _JOB_PIXELS // pixels), 1)
        return int((sizes[:most] == sizes[0]).all(1).cumprod().sum())

    def jobs(self, images: ImageBatch, schedules: Sequence[Schedule], predict: bool) -> Sequence[Job]:
        jobs = [self.job(images, schedule, self, predict) for schedule in schedules]
        return jobs if len(jobs) == 1 else [SharingJob(jobs)]


def _padded(sizes: np.ndarray, multiple: int) -> np.ndarray:
    return -(-sizes // multiple) * multiple


def windows(row: np.ndarray, window: np.ndarray, overlap: float) -> np.ndarray:
    """Evenly spaced windows that cover a view. Where the view is smaller than a window, it is padded."""
    size = np.minimum(turned(window, row[TURNS]), row[SIZE])
    spare = row[SIZE] - size
    counts = np.ceil(spare / np.maximum(size * (1 - overlap), 1)).astype(np.int64) + 1
    if counts.prod() > _MOST_WINDOWS:
        raise ValueError(f"That is {counts.prod():,} windows for one view, above the limit of {_MOST_WINDOWS:,}.")
    starts = np.meshgrid(*(np.linspace(0, end, count).round() for end, count in zip(spare, counts, strict=True)))
    rows = np.tile(row, (counts.prod(), 1))
    rows[:, CORNER] += np.stack(starts, 2).reshape(-1, 2).astype(np.int64)
    rows[:, SIZE] = size
    rows[:, SHAPE] = window
    return rows
