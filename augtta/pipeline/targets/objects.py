"""The targets that describe the same objects, and so keep and lose their rows together."""

from dataclasses import dataclass, field

import numpy as np

from augtta.pipeline.targets.boxes import Boxes
from augtta.pipeline.targets.keypoints import Keypoints
from augtta.pipeline.targets.polygons import Polygons
from augtta.pipeline.targets.rasters import InstanceMasks, pixels_under
from augtta.pipeline.targets.rows import Rows
from augtta.plan.shapes import Outlines

_TRACE = 1e-9


def in_sight(shares: np.ndarray, min_visibility: float) -> np.ndarray:
    """Flags for the objects of which something, and at least this share, is still shown."""
    return (shares > _TRACE) & (shares >= min_visibility - _TRACE)


@dataclass
class Objects:
    """Each has a row for each object."""

    min_visibility: float
    tightens_cuts: bool
    """Whether a box that was cut is drawn tight around its object, as one that was warped always is."""
    boxes: Boxes | None = None
    polygons: list[Polygons] = field(default_factory=list)
    masks: list[InstanceMasks] = field(default_factory=list)
    keypoints: list[Keypoints] = field(default_factory=list)

    @property
    def targets(self) -> list[Rows]:
        return [*([self.boxes] if self.boxes else []), *self.polygons, *self.masks, *self.keypoints]

    def kept(self) -> np.ndarray:
        """Flags for the objects whose boxes and polygons are still in sight."""
        kept = np.ones(len(self.targets[0].owners), bool)
        if self.boxes:
            kept = in_sight(self.boxes.shares, self.min_visibility)
        for polygons in self.polygons[:1]:
            kept &= in_sight(polygons.shares, 0 if self.boxes else self.min_visibility) | ~polygons.known
        return kept

    def have_shapes(self) -> np.ndarray:
        """Flags for the objects that have pixels in their masks, or else an area in their polygons."""
        if not self.masks:
            return self.polygons[0].shares > 0
        return np.array([plane.any() for plane in self.masks[0].on_host(np.arange(len(self.masks[0].owners)))], bool)

    def silhouettes(self, rows: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """(B,H,W) flags for the pixels of these objects, in images of one size."""
        shapes = self.masks[0] if self.masks else self.polygons[0]
        flags = np.zeros((len(sizes), *sizes[0]), bool)
        for image, own in enumerate(flags):
            shapes.paint(rows[shapes.owners[rows] == image], own)
        return flags

    def finish(self) -> None:
        """Tighten the boxes, and drop the objects that are gone."""
        if not self.targets:
            return
        if self.boxes and (self.polygons or self.masks):
            self._tighten(self.boxes)
        kept = self.kept()
        if self.masks and self.masks[0].mixed and not (self.boxes or self.polygons):
            kept &= self.have_shapes()
        if not kept.all():
            for target in self.targets:
                target.take(np.flatnonzero(kept))

    def _tighten(self, boxes: Boxes) -> None:
        cut = boxes.shares < 1 - 1e-6
        loose = self.kept() & (boxes.warped | (cut & (self.tightens_cuts or boxes.mixed)))
        if self.polygons:
            rows = np.flatnonzero(loose & self.polygons[0].known)
            if len(rows):
                boxes.tighten(rows, self.polygons[0].points(rows))
            return
        masks = self.masks[0]
        rows = np.flatnonzero(loose)
        windows = pixels_under(boxes.bounds()[rows]).tolist()
        rims = [_rim(plane, *window) for plane, window in zip(masks.on_host(rows), windows, strict=True)]
        lengths = np.array([len(rim) for rim in rims], np.int64)
        for row in rows[lengths == 0]:
            if cut[row] and masks.was_drawn(row):
                boxes.shares[row] = 0
        if lengths.any():
            boxes.tighten(rows[lengths > 0], Outlines(np.concatenate(rims), lengths[lengths > 0]))


def _rim(plane: np.ndarray, left: int, top: int, right: int, bottom: int) -> np.ndarray:
    """(P,2) points that have the same convex hull as the pixels that are set within a window."""
    window = plane[top:bottom, left:right] != 0
    y = np.flatnonzero(window.any(1))
    if not len(y):
        return np.empty((0, 2))
    first = window.argmax(1)[y]
    last = window.shape[1] - window[:, ::-1].argmax(1)[y]
    return np.stack([np.concatenate([first, last, first, last]) + left, np.concatenate([y, y, y + 1, y + 1]) + top], 1)
