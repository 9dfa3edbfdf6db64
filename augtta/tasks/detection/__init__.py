"""Boxes with their scores and labels, and the masks and keypoints that a detector gives with them."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.checks import require
from augtta.devices import from_host, move
from augtta.flip_pairs import swapped
from augtta.models.outputs import ModelOutput
from augtta.tasks.detection import instances, merging
from augtta.tasks.detection.merging import CUT, LABEL, SCORE, SOURCE
from augtta.tasks.detection.reading import BOX_FORMATS, read_objects
from augtta.tasks.spatial import SpatialJob, SpatialTask, windows
from augtta.tta.batching import Answer
from augtta.tta.merging import Merge
from augtta.tta.policy import BOX_MERGES, Policy
from augtta.tta.schedule import Schedule
from augtta.tta.torchvision_detectors import NOT_FINITE
from augtta.tta.view_table import CORNER, MIRROR, RESIZED, SHAPE, SIZE

_EDGE = 0.01
"""A box this near to a window's edge, as a share of the window, is taken to be cut by it."""


class BoxJob(SpatialJob):
    """Objects are mapped back to their images. A view's windows are merged first, and then the views."""

    form = ModelOutput.of(None)

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        if not self.window:
            self.check_whole(self.views)
        count = len(self.images)
        self._found: list[dict[int, np.ndarray]] = [{} for _ in range(count)]  # for each image, by picture
        self._extras: list[dict[int, dict[str, Any]]] = [{} for _ in range(count)]
        self._finite = np.ones(count, bool)

    def cut(self, rows: np.ndarray, schedule: Schedule) -> list[np.ndarray]:
        """A window is measured in the image's own pixels, and is resized as an image of that size would be."""
        assert self.window
        self.check_whole(rows)
        image = self.images.sizes[0]
        size = np.minimum(self.window, image)
        parts = []
        for whole, window in zip(rows, schedule.rows(size[None]).reshape(rows.shape), strict=True):
            frame = window.copy()
            frame[RESIZED] = frame[SIZE] = np.rint(image * window[RESIZED] / size)
            parts.append(np.concatenate([whole[None], windows(frame, window[SHAPE], self.task.overlap)]))
        return parts

    def receive(self, answer: Answer) -> None:
        self.count_cost(answer)
        for row, picture in enumerate(answer.pictures.tolist(), answer.rows.start):
            view, image = divmod(picture, len(self.images))
            objects = read_objects(answer, row, self.views[view, SHAPE].tolist(), self.task)
            if objects is None:
                if not self.predict:
                    raise ValueError(NOT_FINITE)
                self._finite[image] = False
                continue
            to_image = self.affine(np.array([picture]))[0]
            self._found[image][view] = self._table(objects, view, to_image)
            self._extras[image][view] = self._undone(objects, view, to_image)

    def _seen(self, view: int) -> np.ndarray:
        """The (2,2) corners of what a view shows of its image, as x and y."""
        row = self.views[view]
        return (np.stack([row[CORNER], row[CORNER] + row[SIZE]]) / row[RESIZED] * self.images.sizes[0])[:, ::-1]

    def _table(self, objects: dict[str, Tensor], view: int, to_image: np.ndarray) -> np.ndarray:
        """A row for each object, with the columns of `merging`."""
        sides = self.images.sizes[0, ::-1]
        start, end = self._seen(view)
        corners = objects["boxes"].view(-1, 2, 2).double().numpy() @ to_image[1:] + to_image[0]
        corners = np.sort(corners, 1).clip(start, end)
        margin = _EDGE * (end - start)
        cut = ((corners[:, 0] < start + margin) & (start > 0)) | ((corners[:, 1] > end - margin) & (end < sides))
        rest = [objects["scores"].numpy(), objects["labels"].numpy(), np.full(len(corners), view), cut.any(1)]
        return np.column_stack([corners.reshape(-1, 4), *rest])

    def _undone(self, objects: dict[str, Tensor], view: int, to_image: np.ndarray) -> dict[str, Any]:
        """The objects' masks and keypoints, in the image."""
        extras: dict[str, Any] = {}
        if "masks" in objects:
            shape = self.views[view, SHAPE]
            extras["masks"] = instances.patches(objects["masks"], shape, to_image, self._seen(view))
        if "keypoints" in objects:
            points = instances.points(objects["keypoints"], objects.get("keypoints_scores"), to_image)
            if self.views[view, MIRROR] and self.task.flip_pairs is None:
                warnings.warn(
                    "Keypoints come from the views that are not mirrored. To use the others too, pass "
                    "flip_pairs=[(left, right), ...] (--flip-pairs), or () if nothing has a left and a right.",
                    stacklevel=1,
                )
                points[:] = np.nan
            elif self.views[view, MIRROR] and len(self.task.flip_pairs or ()):
                points = points[:, swapped(self.task.flip_pairs or (), points.shape[1])]
            extras["keypoints"] = points
        return extras

    def results(self) -> list[dict[Any, Any]]:
        objects = [self._merged(image) for image in range(len(self.images))]
        return [self.outcome(objects, from_host(self._finite, self.images.device))]

    def _merged(self, image: int) -> dict[str, Tensor]:
        views = sorted(self._found[image])
        found = np.concatenate([np.empty((0, CUT + 1)), *(self._found[image][view] for view in views)])
        origins = self.origins[found[:, SOURCE].astype(np.int64)]
        weights = np.bincount(self.origins, self.weights)
        merged, owners = merging.merge(found, origins, weights, self.merge.method, self.task.iou)
        table = torch.from_numpy(merged)
        objects = {
            "boxes": table[:, :4].float(),
            "scores": table[:, SCORE].float(),
            "labels": table[:, LABEL].long(),
        }
        shares = found[:, SCORE] * weights[origins]
        extras = [self._extras[image][view] for view in views]
        if extras and all("masks" in own for own in extras):
            patches = [patch for own in extras for patch in own["masks"]]
            objects["masks"] = instances.mean_masks(patches, owners, shares, len(merged), self.images.sizes[0])
        if extras and all("keypoints" in own for own in extras):
            points = np.concatenate([own["keypoints"] for own in extras])
            objects |= instances.mean_points(points, owners, shares, len(merged))
        return {name: move(values.contiguous(), self.images.device) for name, values in objects.items()}


class Detection(SpatialTask):
    options = ("box_format", "pad_to", "window")
    exportable = False
    job = BoxJob

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            ("merge", self.merge, self.merge in (None, *BOX_MERGES), "wbf or nms in this task"),
            (
                "box_format",
                self.box_format,
                self.box_format in (None, *BOX_FORMATS),
                f"one of {', '.join(BOX_FORMATS)}",
            ),
        )

    def merge_of(self, policy: Policy) -> Merge:
        """A policy that names no merge has ``probs``."""
        require(("merge", policy.merge, policy.merge in ("probs", *BOX_MERGES), "wbf or nms in this task"))
        super().merge_of(policy.changed("probs", None))
        return Merge("none", policy.merge if policy.merge in BOX_MERGES else self.merge or "wbf")
