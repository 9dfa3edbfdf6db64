"""Boxes, upright or rotated."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from torchvision import tv_tensors

from augtta.jit import kernel
from augtta.pipeline.targets import box_formats
from augtta.pipeline.targets.box_formats import COLUMNS, IN_SHARES, UPRIGHT
from augtta.pipeline.targets.bundle import as_given, in_pieces
from augtta.pipeline.targets.rasters import pixels_under
from augtta.pipeline.targets.rows import Coordinates, Hidden, Rows, check_pixels
from augtta.plan import shapes
from augtta.plan.geometry import WARPED, Geometry
from augtta.plan.shapes import Outlines

BoxTest = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From (N,4) XYXY boxes and their owners, flags for those that may stay."""


class Boxes(Rows):
    """Boxes travel as polygons, so that they stay tight through any number of ops.

    ``sizes`` are the images'. ``BoundingBoxes`` have a format of their own, and come back in ``typed_format`` if
    that is given.
    """

    def __init__(self, boxes: Any, sizes: np.ndarray, format: str = "xyxy", typed_format: str | None = None) -> None:
        self._given = list(boxes)
        self._numbers = Coordinates(self._given)
        self.sizes = self._numbers.sizes
        self._format = _format_of(self._given, format)
        self._typed_format = (
            typed_format if any(isinstance(own, tv_tensors.BoundingBoxes) for own in self._given) else None
        )
        columns = COLUMNS[self._format]
        arrays = self._numbers.arrays
        if any(array.size and (array.ndim != 2 or array.shape[1] != columns) for array in arrays):
            raise ValueError(
                f"{self._format} boxes must be (N,{columns}) for each image, got {[array.shape for array in arrays]}"
            )
        super().__init__([array.size // columns for array in arrays])
        corners = self._corners(self._numbers.joined(columns), sizes[self.owners])
        self._outlines = Outlines.of(corners)
        self.shares = np.ones(len(corners))
        """How much of each box is still shown."""
        self.warped = np.zeros(len(corners), bool)
        """Whether a map has turned or bent it."""
        self._sides = None if self._format in UPRIGHT else _side_ends(corners)
        self._rightwards = corners[:, 1, 0] >= corners[:, 0, 0]
        self._spared: np.ndarray | None = None
        """Flags for the rows that the coming overlay will make, which a test has seen ahead of it."""
        self._last_test: tuple[BoxTest, np.ndarray] | None = None

    def _corners(self, boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        format = self._format
        if not np.isfinite(boxes).all():
            raise ValueError("boxes must be finite")
        if IN_SHARES.get(format, format) == "xyxy" and (boxes[:, 2:] < boxes[:, :2]).any():
            raise ValueError(
                f"{format} boxes are (x1, y1, x2, y2) with x1 <= x2 and y1 <= y2; name another format with box_format="
            )
        if format != "xyxyxyxy" and "wh" in IN_SHARES.get(format, format) and (boxes[:, 2:4] < 0).any():
            raise ValueError(f"{format} boxes cannot have a width or a height below 0")
        if format not in IN_SHARES:
            check_pixels(boxes[:, :4], ', or pass box_format="yolo" or "albumentations"')
        elif boxes.max(initial=0) > 2:
            raise ValueError(f"{format} boxes are shares of the image's sides, but these reach {boxes.max():g}")
        return box_formats.to_corners(boxes, format, sizes)

    def frame(self, sizes: np.ndarray) -> None:
        """Cut the boxes to the images that they were given for, as any coordinate map would."""
        self._outlines, self.shares = self._outlines.clip(shapes.whole_frames(sizes)[self.owners])

    def bounds(self) -> np.ndarray:
        """(N,4) XYXY boxes around what is shown."""
        return self._outlines.bounds()

    def _take(self, rows: np.ndarray) -> None:
        self._outlines = self._outlines.take(rows)
        self.shares = self.shares[rows]
        self.warped = self.warped[rows]
        self._rightwards = self._rightwards[rows]
        self._sides = None if self._sides is None else self._sides[rows]

    def after(self, geometry: Geometry) -> "Boxes":
        """A copy that has followed the map."""
        moved = copy.copy(self)
        moved.move(geometry)
        return moved

    def drop(self, geometry: Geometry, test: BoxTest) -> None:
        """Give up the boxes that would fail the test after this map, which is the start of the next one."""
        moved = self.after(geometry)
        self._last_test = test, moved.bounds()
        passed = test(self._last_test[1], moved.owners) & (moved.shares > 0)
        if geometry.sources is None:
            self.shares = self.shares * passed
        else:
            self._spared = passed

    def move(self, geometry: Geometry, backend: str = "auto", mask_fill: float | None = None) -> None:
        layers = self._enter(geometry)
        self._outlines, shares = shapes.move_outlines(geometry, self._outlines, layers)
        self.shares = self.shares * shares
        if self._spared is not None:
            self.shares *= self._spared
            self._spared = None
        self.warped = self.warped | (geometry.forms[layers] == WARPED)
        if self._sides is not None:
            ends, _ = shapes.move_points(geometry, self._sides.reshape(-1, 2), np.repeat(layers, 4))
            self._sides = ends.reshape(-1, 4, 2)

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        self._outlines = shapes.restore_outlines(geometry, self._outlines, self.owners)
        if self._sides is not None:
            self._sides = shapes.restore_points(geometry, self._sides, self.owners)

    def cover(self, hidden: Hidden, pictures: np.ndarray) -> None:
        frames = self.bounds()
        shown = np.ones(len(frames))
        windows = pixels_under(frames)
        for picture, flags in enumerate(hidden):
            if flags is not None:
                _uncover(flags.view(np.uint8), np.flatnonzero(pictures == picture), windows, frames, shown)
        self._outlines, _ = self._outlines.clip(frames)
        self.shares = self.shares * shown

    def tighten(self, rows: np.ndarray, points: Outlines) -> None:
        """Draw these boxes around points of their objects. No box grows."""
        axes = self._axes()
        limits = _extents(self._outlines, axes)
        tested = self._last_test is not None and _are_close(self._last_test[1], self.bounds())
        wanted = _extents(points, axes[rows])
        tight = np.hstack([np.maximum(wanted, limits[rows])[:, :2], np.minimum(wanted, limits[rows])[:, 2:]])
        overlap = (tight[:, 2:] > tight[:, :2]).all(1)
        limits[rows[overlap]] = tight[overlap]
        self._outlines = Outlines.of(_rectangles(limits, axes))
        if self._last_test and tested:  # nothing has moved since, so it was meant for these boxes
            self.shares = self.shares * self._last_test[0](self.bounds(), self.owners)

    def _axes(self) -> np.ndarray:
        """(N,2,2) unit vectors along the boxes' sides. Where a map has sheared a box, its longer side leads."""
        if self._sides is None:
            return np.broadcast_to(np.eye(2), (len(self.owners), 2, 2))
        across = self._sides[:, 1] - self._sides[:, 0]
        down = self._sides[:, 3] - self._sides[:, 2]
        mirrored = across[:, 0] * down[:, 1] < across[:, 1] * down[:, 0]
        square = down[:, ::-1] * (1, -1) * np.where(mirrored, -1, 1)[:, None]
        directions = np.where((np.hypot(*across.T) >= np.hypot(*down.T))[:, None], across, square)
        directions[mirrored & ((directions[:, 0] >= 0) != self._rightwards)] *= -1  # a flip negates the angle
        return box_formats.axes(directions / np.hypot(*directions.T).clip(1e-12)[:, None])

    def _rows(self, sizes: np.ndarray) -> np.ndarray:
        """The boxes in the format in which they are returned."""
        format = self._typed_format or self._format
        sizes = sizes[self.owners]
        if self._sides is None or format in UPRIGHT:
            corners = box_formats.to_corners(self.bounds().clip(0, sizes[:, [1, 0, 1, 0]]), "xyxy", sizes)
        else:
            corners = _rectangles(_extents(self._outlines, self._axes()), self._axes())
        return box_formats.from_corners(corners, format, sizes)

    def result(self, sizes: np.ndarray) -> list[Any]:
        parts = in_pieces(self._numbers.tensor(self._rows(sizes)), self.present_counts())
        meta = {"format": tv_tensors.BoundingBoxFormat[self._typed_format.upper()]} if self._typed_format else {}
        return [
            as_given(part, given, canvas_size=tuple(size), **meta)
            for part, given, size in zip(parts, self._given, sizes.tolist(), strict=True)
        ]


@kernel
def _uncover(flags: np.ndarray, rows: np.ndarray, windows: np.ndarray, frames: np.ndarray, shares: np.ndarray) -> None:
    """For those of some windows that have flags set, write the bounds and the share of their other pixels."""
    for row in rows:
        left, top, right, bottom = windows[row, 0], windows[row, 1], windows[row, 2], windows[row, 3]
        right = min(right, flags.shape[1])
        bottom = min(bottom, flags.shape[0])
        first_x, first_y, last_x, last_y = right, bottom, left, top
        covered = 0
        for y in range(top, bottom):
            line = flags[y, left:right]
            count = 0
            for x in range(len(line)):
                count += line[x]
            covered += count
            if count < len(line):
                start, end = 0, len(line)
                while line[start]:
                    start += 1
                while line[end - 1]:
                    end -= 1
                first_x, first_y = min(first_x, left + start), min(first_y, y)
                last_x, last_y = max(last_x, left + end), y + 1
        if covered:
            shares[row] = 1 - covered / ((right - left) * (bottom - top))
            frames[row, 0], frames[row, 1], frames[row, 2], frames[row, 3] = first_x, first_y, last_x, last_y


def _format_of(given: list[Any], default: str) -> str:
    typed = tv_tensors.BoundingBoxes
    formats = {
        item.format.value.lower() if isinstance(item, typed) else default
        for item in given
        if isinstance(item, typed) or np.size(item) != 0
    }
    if len(formats) > 1:
        raise ValueError(f"the boxes of a batch must share a format, got {' and '.join(sorted(formats))}")
    return formats.pop() if formats else default


def _side_ends(corners: np.ndarray) -> np.ndarray:
    """(N,4,2): the middles of the left, right, top and bottom sides."""
    return (corners[:, [0, 1, 0, 3]] + corners[:, [3, 2, 1, 2]]) / 2


def _extents(outlines: Outlines, axes: np.ndarray) -> np.ndarray:
    """(N,4) XYXY boxes around polygons, each along its own axes."""
    along = np.einsum("vij,vj->vi", np.repeat(axes, outlines.lengths, 0), outlines.corners)
    return Outlines(along, outlines.lengths).bounds()


def _rectangles(extents: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return box_formats.to_corners(extents, "xyxy", extents) @ axes


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second)
