"""The outlines of objects."""

from numbers import Number
from typing import Any

import contourpy
import numpy as np

from augtta.jit import kernel
from augtta.pipeline.targets.bundle import in_pieces
from augtta.pipeline.targets.rasters import pixels_under
from augtta.pipeline.targets.rows import Coordinates, Hidden, Rows, check_pixels
from augtta.plan import shapes
from augtta.plan.geometry import Geometry
from augtta.plan.shapes import Outlines

_FORM = "each object's polygon must be (N,2) corners or COCO's [x, y, x, y, ...], or a list of such parts"


class Polygons(Rows):
    """A row is an object, which is one polygon or a list of parts. They are cut to what stays in sight."""

    sizes = None

    def __init__(self, polygons: Any) -> None:
        super().__init__([len(objects) for objects in polygons])
        given = [shape for objects in polygons for shape in objects]
        self._listed = np.array([_is_list_of_parts(shape) for shape in given], bool)
        parts = [shape if listed else [shape] for shape, listed in zip(given, self._listed, strict=True)]
        self._numbers = Coordinates([part for own in parts for part in own])
        arrays = self._numbers.arrays
        if any(not array.size or array.size % 2 or array.shape[1:] not in ((), (2,)) for array in arrays):
            raise ValueError(_FORM)
        self._flat = bool(arrays) and all(array.ndim == 1 for array in arrays)
        self._part_counts = np.array([len(own) for own in parts], np.int64)
        self._outlines = Outlines(self._numbers.joined(2), np.array([array.size // 2 for array in arrays], np.int64))
        if not np.isfinite(self._outlines.corners).all():
            raise ValueError("polygons must be finite")
        check_pixels(self._outlines.corners)
        self._areas = self._outlines.areas()
        self._part_shares = np.ones(len(arrays))

    @property
    def known(self) -> np.ndarray:
        """Flags for the objects that were given an area. COCO has none for some."""
        return self._by_object(self._areas) > 0

    @property
    def shares(self) -> np.ndarray:
        """How much of each object is still shown."""
        return self._by_object(self._areas * self._part_shares) / self._by_object(self._areas).clip(1e-12)

    def _by_object(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._by_part(np.arange(len(self.owners))), values, len(self.owners))

    def _by_part(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self._part_counts)

    def frame(self, sizes: np.ndarray) -> None:
        """Cut the polygons to the images that they were given for, as any coordinate map would."""
        self._outlines, self._part_shares = self._outlines.clip(shapes.whole_frames(sizes)[self._by_part(self.owners)])

    def _take(self, rows: np.ndarray) -> None:
        parts = shapes.members(self._part_counts, rows)
        self._part_counts = self._part_counts[rows]
        self._listed = self._listed[rows]
        self._outlines = self._outlines.take(parts)
        self._areas = self._areas[parts]
        self._part_shares = self._part_shares[parts]

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        layers = self._enter(geometry)
        self._outlines, shares = shapes.move_outlines(geometry, self._outlines, self._by_part(layers))
        self._part_shares = self._part_shares * shares

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        self._outlines = shapes.restore_outlines(geometry, self._outlines, self._by_part(self.owners))

    def cover(self, hidden: Hidden, pictures: np.ndarray) -> None:
        """A part that is partly covered is traced anew, around the pixels that are left of it."""
        parts = self._outlines.split()
        windows = pixels_under(self._outlines.bounds()).tolist()
        for index, picture in enumerate(self._by_part(pictures).tolist()):
            left, top, right, bottom = windows[index]
            flags = hidden[picture]
            if flags is None or not self._part_shares[index] or not (covered := flags[top:bottom, left:right]).any():
                continue
            inside = np.zeros(covered.shape, bool)
            _paint(parts[index] - (left, top), inside)
            remaining = inside & ~covered
            if not remaining.any():
                self._part_shares[index] = 0
            elif (share := np.count_nonzero(remaining) / np.count_nonzero(inside)) < 1:
                self._part_shares[index] *= share
                parts[index] = np.add(_trace(remaining), (left, top))
        if parts:
            self._outlines = Outlines(np.concatenate(parts), np.array([len(part) for part in parts]))

    def _shown(self, rows: np.ndarray) -> tuple[Outlines, np.ndarray]:
        """The parts of these objects that are in sight, and how many each has."""
        shown = self._part_shares > 0
        parts = shapes.members(self._part_counts, rows)
        return self._outlines.take(parts[shown[parts]]), self._by_object(shown)[rows].astype(np.int64)

    def points(self, rows: np.ndarray) -> Outlines:
        """All corners of each of these objects, which must be in sight."""
        outlines, counts = self._shown(rows)
        return Outlines(outlines.corners, np.add.reduceat(outlines.lengths, np.cumsum(counts) - counts))

    def paint(self, rows: np.ndarray, flags: np.ndarray) -> None:
        """Set the (H,W) flags of the pixels whose centres lie in these objects."""
        for part in self._shown(rows)[0].split():
            _paint(part, flags)

    def result(self, sizes: np.ndarray) -> list[Any]:
        outlines, counts = self._shown(np.arange(len(self.owners)))
        corners = self._numbers.tensor(outlines.corners.ravel() if self._flat else outlines.corners)
        parts = in_pieces(corners, (outlines.lengths * (2 if self._flat else 1)).tolist())
        objects = [
            own if listed else own[0] if own else corners[:0]
            for own, listed in zip(in_pieces(parts, counts.tolist()), self._listed, strict=True)
        ]
        return in_pieces(objects, self.present_counts())


def _is_list_of_parts(shape: Any) -> bool:
    if hasattr(shape, "ndim"):
        return shape.ndim == 3 or not len(shape)
    if not isinstance(shape, list | tuple):
        raise ValueError(f"{_FORM}. Give COCO's run lengths as instance_masks")
    if not shape:
        return True
    return not (_is_number(shape[0]) or (len(shape[0]) == 2 and _is_number(shape[0][0])))


def _is_number(value: Any) -> bool:
    return isinstance(value, Number | str) or getattr(value, "ndim", 1) == 0


@kernel
def _paint(corners: np.ndarray, flags: np.ndarray) -> None:
    """By the even-odd rule."""
    height, width = flags.shape
    crossings = np.empty(len(corners))
    for row in range(max(int(corners[:, 1].min()), 0), min(int(corners[:, 1].max()) + 1, height)):
        y = row + 0.5
        count = 0
        for index in range(len(corners)):
            x0, y0, x1, y1 = corners[index - 1, 0], corners[index - 1, 1], corners[index, 0], corners[index, 1]
            if (y0 <= y) != (y1 <= y):
                place = count
                x = x0 + (y - y0) * (x1 - x0) / (y1 - y0)
                while place and crossings[place - 1] > x:
                    crossings[place] = crossings[place - 1]
                    place -= 1
                crossings[place] = x
                count += 1
        for pair in range(0, count, 2):
            for column in range(max(int(crossings[pair] + 0.5), 0), min(int(crossings[pair + 1] + 0.5), width)):
                flags[row, column] = True


def _trace(flags: np.ndarray) -> np.ndarray:
    """One polygon around the set pixels. Seams without width join its pieces and its holes."""
    pieces = contourpy.contour_generator(z=np.pad(flags, 1), line_type="Separate").lines(0.5)
    rings = [_without_straight_corners(np.asarray(piece)[:-1]) - 0.5 for piece in pieces]
    polygon = rings[0]
    for ring in rings[1:]:
        gaps = np.abs(polygon[:, None] - ring).sum(2)
        here, there = np.unravel_index(gaps.argmin(), gaps.shape)
        polygon = np.concatenate([polygon[: here + 1], ring[there:], ring[: there + 1], polygon[here:]])
    return polygon


def _without_straight_corners(ring: np.ndarray) -> np.ndarray:
    arriving = ring - np.roll(ring, 1, 0)
    leaving = np.roll(arriving, -1, 0)
    return ring[arriving[:, 0] * leaving[:, 1] != arriving[:, 1] * leaving[:, 0]]
