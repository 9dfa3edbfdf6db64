"""What the jobs for spatial tasks share: images of one size, whose views are undone for all of them at once."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.devices import take_rows
from augtta.flip_pairs import swapped
from augtta.models.outputs import Outputs
from augtta.plan import geometry
from augtta.plan.shapes import restore_points
from augtta.tta.cutting import CORNER, IMAGE, MEMBER, MIRROR, RESIZED, SHAPE, SIZE, TURNS, Cuts, distinct, turned
from augtta.tta.members import Member
from augtta.tta.passes import Passes
from augtta.tta.setting import Setting
from augtta.tta.tasks import Task

_MOST_WINDOWS = 2**20


class Spatial:
    """Picture ``view · B + image`` is a view, or one window of a view, of one of the B images."""

    def __init__(self, images: ImageBatch, setting: Setting, task: Task, passes: Passes) -> None:
        self.images, self.task, self.merge, self.members = images, task, task.merge(setting.policy), passes.members
        rows, weights = (
            setting.rows(images.sizes[:1], passes.normalized).reshape(setting.weights.size, -1),
            setting.weights.ravel(),
        )
        if task.window:
            tiles = [_windows(row, task.window, task.overlap) for row in rows]
            rows, counts = np.concatenate(tiles), [len(own) for own in tiles]
            weights = (weights / counts).repeat(counts)
        rows[:, SHAPE] = -(-rows[:, SHAPE] // task.pad_to) * task.pad_to
        self.views, places = distinct(rows)
        self.weights = np.bincount(places, weights)
        pictures = self.views.repeat(len(images), 0)
        pictures[:, IMAGE] = np.tile(np.arange(len(images)), len(self.views))
        self.cuts = Cuts(pictures, images.sizes)
        self.form: Outputs | None = None

    def wanted(self) -> Iterator[np.ndarray]:
        yield np.arange(len(self.cuts))

    def runs(self, which: np.ndarray) -> Iterator[tuple[int, slice, slice]]:
        """Each view among the pictures ``which``, with its rows among them and its images."""
        views, owners = np.divmod(which, len(self.images))
        starts = np.flatnonzero(np.diff(views, prepend=-1)).tolist()
        for first, end in zip(starts, [*starts[1:], len(which)], strict=True):
            yield int(views[first]), slice(first, end), slice(int(owners[first]), int(owners[end - 1]) + 1)

    def member_of(self, which: np.ndarray) -> Member:
        """The model that the pictures ``which`` of one pass went through."""
        return self.members[self.cuts.rows[which[0], MEMBER]]

    def check_whole(self) -> None:
        """Refuse crops, for outputs that cannot be pasted together."""
        if (self.views[:, SIZE] != self.views[:, RESIZED]).any():
            raise ValueError("Boxes and coordinates need views of the whole image: flips, turns and scales, not crops.")

    def restore(self, points: np.ndarray, which: np.ndarray) -> np.ndarray:
        """(N,P,2) points of the N pictures ``which``, in their images."""
        pictures, owners = np.unique(which, return_inverse=True)
        return restore_points(self.cuts.take(pictures).geometry(geometry.LINEAR), points.astype(np.float64), owners)

    def unswap(self, values: Tensor, view: int) -> Tensor:
        """Give left and right their places along axis 1 again, if the view is mirrored."""
        if not self.views[view, MIRROR] or (self.task.flip_pairs is None and self.task.name == "segmentation"):
            return values
        if self.task.flip_pairs is None:
            raise ValueError(
                "A mirror swaps left and right. Pass flip_pairs=[(left, right), ...], or () if there are none."
            )
        if not len(self.task.flip_pairs):
            return values
        return take_rows(values, swapped(self.task.flip_pairs, values.shape[1]), axis=1)

    def counts(self) -> dict[str, Tensor]:
        """The fields of a prediction that do not depend on the outputs."""
        cost = self.views[:, SHAPE].prod(1).sum() / self.images.sizes[0].prod()
        values = {"views_used": len(self.views), "cost": float(cost)}
        return {
            name: torch.full((len(self.images),), value, device=self.images.device) for name, value in values.items()
        }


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
    rows[:, SIZE], rows[:, SHAPE] = size, window
    return rows
