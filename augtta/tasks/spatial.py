"""What spatial tasks share: jobs on images of one size, whose views are undone for all of the images at once."""

from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from augtta.batch import ImageBatch
from augtta.plan import geometry
from augtta.plan.shapes import restore_points
from augtta.tasks.base import Task
from augtta.tta.batching import Job
from augtta.tta.schedule import Schedule
from augtta.tta.view_table import CORNER, IMAGE, RESIZED, SHAPE, SIZE, TURNS, ViewTable, distinct, turned

_MOST_WINDOWS = 2**20
_JOB_PIXELS = 2**21  # about the most that one job has canvases for


class SpatialJob(Job):
    """Picture ``view · B + image`` is a view, or one window of a view, of one of the B images."""

    def __init__(self, images: ImageBatch, schedule: Schedule, task: Task, predict: bool) -> None:
        self.images = images
        self.task = task
        self.predict = predict
        self.merge = task.merge_of(schedule.policy)
        rows = schedule.rows(images.sizes[:1]).reshape(schedule.weights.size, -1)
        weights = schedule.weights.ravel()
        if task.window:
            windows = [_windows(row, task.window, task.overlap) for row in rows]
            counts = list(map(len, windows))
            rows = np.concatenate(windows)
            weights = (weights / counts).repeat(counts)
        rows[:, SHAPE] = -(-rows[:, SHAPE] // task.pad_to) * task.pad_to
        self.views, places = distinct(rows)
        self.weights = np.bincount(places, weights)
        pictures = self.views.repeat(len(images), 0)
        pictures[:, IMAGE] = np.tile(np.arange(len(images)), len(self.views))
        self.table = ViewTable(pictures, images.sizes)
        self.cost = float(pictures[:, SHAPE].prod(1).sum() / images.sizes[0].prod())

    def requests(self) -> Iterator[np.ndarray]:
        yield np.arange(len(self.table.rows))

    def check_whole(self) -> None:
        """Refuse crops, for outputs that cannot be pasted together."""
        if (self.views[:, SIZE] != self.views[:, RESIZED]).any():
            raise ValueError("Boxes and coordinates need views of the whole image: flips, turns and scales, not crops.")

    def restore(self, points: np.ndarray, pictures: np.ndarray) -> np.ndarray:
        """(N,P,2) points of N pictures, in their images."""
        maps = self.table.take(pictures).geometry(geometry.LINEAR)
        return restore_points(maps, points.astype(np.float64), np.arange(len(pictures)))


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
        return [self.job(images, schedule, self, predict) for schedule in schedules]


def _windows(row: np.ndarray, window: tuple[int, int], overlap: float) -> np.ndarray:
    """Evenly spaced windows that cover a view. Where the view is smaller than a window, it is padded."""
    size = np.minimum(turned(np.array(window), row[TURNS]), row[SIZE])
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
