"""Boxes and keypoints as Albumentations holds them: rows that may go on with labels, in lists or arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.devices import from_host
from augtta.flip_pairs import Pairs
from augtta.pipeline.targets.boxes import Boxes
from augtta.pipeline.targets.bundle import in_pieces
from augtta.pipeline.targets.keypoints import Keypoints
from augtta.pipeline.targets.rows import Rows, on_host
from augtta.plan import shapes
from augtta.plan.geometry import Geometry

_STEP = 0.01
"""How far, in pixels, a point is moved to see how a map turns and scales its surroundings."""


class _Table:
    """Each image's rows, as the first ``width`` numbers and the rest."""

    def __init__(self, given: Sequence[Any], width: int) -> None:
        self._given = given
        self.numbers: list[Any] = []
        self._rests: list[Any] = []
        for rows in given:
            listed = isinstance(rows, list | tuple) or rows.dtype == object
            if listed and all(hasattr(row, "__len__") and len(row) >= width for row in rows):
                self.numbers.append([row[:width] for row in rows])
                self._rests.append([row[width:] for row in rows])
            elif not listed and (not len(rows) or (rows.ndim == 2 and rows.shape[1] >= width)):
                array = on_host(rows)
                array = array if array.ndim == 2 else array.reshape(0, width)
                self.numbers.append(array[:, :width])
                self._rests.append(array[:, width:])
            else:
                raise ValueError(f"each image needs rows of at least {width} numbers")
        self._has_rests = any(
            rests.shape[1] if isinstance(rests, np.ndarray) else any(map(len, rests)) for rests in self._rests
        )

    def result(self, numbers: np.ndarray, rows: Rows) -> list[Any]:
        """Each image's present rows, in the container in which they came."""
        parts = in_pieces(numbers, rows.present_counts())
        if self._has_rests:
            parts = [_extended(*pair) for pair in zip(parts, rows.select(self._rests), strict=True)]
        return [_contained(part, given) for part, given in zip(parts, self._given, strict=True)]


def _extended(numbers: np.ndarray, rests: Any) -> Any:
    if isinstance(rests, np.ndarray):
        return np.hstack([numbers, rests])
    return [[*row, *rest] for row, rest in zip(numbers.tolist(), rests, strict=True)]


def _contained(rows: Any, given: Any) -> Any:
    if isinstance(given, list | tuple):
        return rows if isinstance(rows, list) else rows.tolist()
    if isinstance(given, Tensor):
        return from_host(rows, given.device, given.dtype if given.is_floating_point() else torch.float32)
    return np.asarray(rows, given.dtype if given.dtype in (np.float64, object) else np.float32)


class LabelledBoxes(Boxes):
    """With ``drop_invalid``, a box whose sides are the wrong way round is dropped, and not an error."""

    def __init__(self, boxes: Any, sizes: np.ndarray, format: str, drop_invalid: bool) -> None:
        self._table = _Table(boxes, 4)
        self._drop_invalid = drop_invalid
        super().__init__(self._table.numbers, sizes, format)

    def _corners(self, boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        if self._drop_invalid:
            boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] if self._format in ("xyxy", "albumentations") else 0)
        return super()._corners(boxes, sizes)

    def frame(self, sizes: np.ndarray) -> None:
        """Visibility counts from the part that lies in the image."""
        super().frame(sizes)
        self.shares = np.ceil(self.shares)

    def result(self, sizes: np.ndarray) -> list[Any]:
        return self._table.result(self._rows(sizes), self)


class IndexKeypoints(Keypoints):
    """Points whose pixel centres are whole numbers.

    ``format`` has a letter for each column: x, y, z, a for an anticlockwise angle, and s for a scale. With
    ``confined``, no point that is shown comes back below 0.
    """

    _inset = 0.5

    def __init__(self, points: Any, flip_pairs: Pairs, format: str, degrees: bool, confined: bool) -> None:
        self._table = _Table(points, len(format))
        self._format = format
        self._turn = 360 if degrees else 2 * np.pi
        self._confined = confined
        super().__init__(self._table.numbers, flip_pairs)
        self._points = self._points.reshape(-1, len(format))
        self._points[:, :2] = self._in_order(self._points[:, :2]) + 0.5

    def _are_widths(self, widths: set[int]) -> bool:
        return True

    def _in_order(self, places: np.ndarray) -> np.ndarray:
        return places[:, ::-1] if self._format == "yx" else places

    def _other_columns(self, geometry: Geometry, layers: np.ndarray, moved: np.ndarray) -> np.ndarray:
        others = self._points.copy()
        if "a" in self._format or "s" in self._format:
            along_x, along_y = (
                (shapes.move_points(geometry, self._points[:, :2] + step, layers)[0] - moved) / _STEP
                for step in np.eye(2) * _STEP
            )
            if (column := self._format.find("a")) > 0:
                radians = others[:, column, None] * (2 * np.pi / self._turn)
                x, y = (along_x * np.cos(radians) - along_y * np.sin(radians)).T
                others[:, column] = np.arctan2(-y, x) * (self._turn / 2 / np.pi)
            if (column := self._format.find("s")) > 0:
                others[:, column] *= np.maximum(np.hypot(*along_x.T), np.hypot(*along_y.T))
        return others[:, 2:]

    def result(self, sizes: np.ndarray) -> list[Any]:
        places = self._points[:, :2] - 0.5
        points = np.hstack([self._in_order(places.clip(0) if self._confined else places), self._points[:, 2:]])
        if (column := self._format.find("a")) > 0:
            points[:, column] = points[:, column].round(6) % self._turn
        return self._table.result(points, self)
