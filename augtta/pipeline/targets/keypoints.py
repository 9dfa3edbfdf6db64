"""Keypoints."""

import math
from typing import Any

import numpy as np

from augtta.flip_pairs import Pairs, swapped
from augtta.pipeline.targets.bundle import as_given, in_pieces
from augtta.pipeline.targets.rows import Coordinates, Hidden, Rows, check_pixels
from augtta.plan import shapes
from augtta.plan.geometry import Geometry


class Keypoints(Rows):
    """(N,K,2) points, or (N,K,3) with a visibility that becomes 0 when a point leaves the picture.

    A row is an object, or a point if they are given as (K,2) or (K,3).
    """

    _fills_its_paste = False
    _inset = 0.0
    """See `shapes.within`."""

    def __init__(self, points: Any, flip_pairs: Pairs) -> None:
        self._given = list(points)
        self._numbers = Coordinates(self._given)
        self.sizes = self._numbers.sizes
        arrays = self._numbers.arrays
        filled = [array for array in arrays if array.size]
        if any(array.ndim < 2 for array in filled) or not self._are_widths({array.shape[-1] for array in filled}):
            raise ValueError(
                f"keypoints must be (N,K,2) or (N,K,3) for each image, got {[array.shape for array in arrays]}"
            )
        super().__init__([len(array) for array in arrays])
        self.of_objects = all(array.ndim > 2 for array in filled)
        """Whether a row is an object."""
        self._points = self._numbers.joined(filled[0].shape[-1] if filled else 2)
        check_pixels(self._points[:, :2])
        self._lengths = np.repeat([math.prod(array.shape[1:-1]) for array in arrays], self.counts).astype(np.int64)
        self.shown = np.ones(len(self._points), bool)
        """For each point, whether it has stayed in sight."""
        self._swaps = np.zeros(len(self._points), np.int64)
        """How many places after each point the one lies with which a mirror swaps it."""
        if flip_pairs and filled:
            self._swaps = np.concatenate([_swaps(array.shape, flip_pairs) for array in filled])

    def _are_widths(self, widths: set[int]) -> bool:
        return widths in (set(), {2}, {3})

    def frame(self, sizes: np.ndarray) -> None:
        """Hide the points outside the images that they were given for, as any coordinate map would."""
        frames = shapes.whole_frames(sizes)[np.repeat(self.owners, self._lengths)]
        self.shown = shapes.within(self._points[:, :2], frames, self._inset)

    def _take(self, rows: np.ndarray) -> None:
        points = shapes.members(self._lengths, rows)
        self._lengths = self._lengths[rows]
        self._points = self._points[points]
        self.shown = self.shown[points]
        self._swaps = self._swaps[points]

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        layers = self._enter(geometry)
        layers = np.repeat(layers, self._lengths)
        moved, shown = shapes.move_points(geometry, self._points[:, :2], layers, self._inset)
        self._points = np.hstack([moved, self._other_columns(geometry, layers, moved)])
        self.shown = self.shown & shown
        self._swap(geometry, layers)

    def _other_columns(self, geometry: Geometry, layers: np.ndarray, moved: np.ndarray) -> np.ndarray:
        return self._points[:, 2:]

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        owners = np.repeat(self.owners, self._lengths)
        self._points = np.hstack([shapes.restore_points(geometry, self._points[:, :2], owners), self._points[:, 2:]])
        self._swap(geometry, owners)

    def _swap(self, geometry: Geometry, layers: np.ndarray) -> None:
        if self._swaps.any():
            order = np.arange(len(layers)) + self._swaps * shapes.mirrors(geometry)[layers]
            self._points = self._points[order]
            self.shown = self.shown[order]

    def cover(self, hidden: Hidden, pictures: np.ndarray) -> None:
        pictures = np.repeat(pictures, self._lengths)
        for picture, flags in enumerate(hidden):
            if flags is not None:
                own = np.flatnonzero(self.shown & (pictures == picture))
                x, y = (self._points[own, :2] - self._inset).clip(0, np.array(flags.shape[::-1]) - 1).astype(int).T
                self.shown[own] = ~flags[y, x]

    def result(self, sizes: np.ndarray) -> list[Any]:
        joined = self._numbers.tensor(np.hstack([self._points[:, :2], self._points[:, 2:] * self.shown[:, None]]))
        parts = in_pieces(joined, np.bincount(self.owners, self._lengths, len(sizes)).astype(int).tolist())
        arrays = self._numbers.arrays
        if self.mixed:
            row_shapes = {array.shape[1:] for array in arrays if array.size} or {arrays[0].shape[1:]}
            if len(row_shapes) > 1:
                raise ValueError(f"To be mixed, all images need keypoints of one shape, got {sorted(row_shapes)}.")
            arrays = [np.empty((0, *row_shapes.pop()))] * len(arrays)
        return [
            as_given(part.view(count, *array.shape[1:]), given, canvas_size=tuple(size))
            for part, count, array, given, size in zip(
                parts, self.present_counts(), arrays, self._given, sizes.tolist(), strict=True
            )
        ]


def _swaps(shape: tuple[int, ...], flip_pairs: Pairs) -> np.ndarray:
    count = shape[-2]
    return np.tile(swapped(flip_pairs, count) - np.arange(count), math.prod(shape[:-2]))
