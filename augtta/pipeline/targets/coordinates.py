"""Targets that are made of coordinates: boxes and keypoints."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import convert_bounding_box_format

from augtta.devices import CPU, from_host, move
from augtta.flip_pairs import swapped
from augtta.pipeline.targets.bundle import as_given
from augtta.plan import shapes
from augtta.plan.geometry import Geometry


class _Shapes:
    """Per-image tensors of coordinates, held on the host as one array."""

    def __init__(self, given: Any) -> None:
        try:
            self._given = [item if isinstance(item, Tensor) else torch.tensor(np.asarray(item)) for item in given]
        except (TypeError, ValueError):
            raise ValueError("coordinates must be rows of numbers; labels go in an item of their own") from None
        canvases = [getattr(item, "canvas_size", None) for item in self._given]
        self.sizes = None if None in canvases else np.array(canvases)
        self._owners = np.empty(0, np.int64)

    def _join(self, parts: Sequence[Tensor]) -> np.ndarray:
        self._owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        return torch.cat(list(parts)).numpy()

    def _split(self, joined: np.ndarray) -> list[Tensor]:
        first = self._given[0]
        dtype = (
            first.dtype
            if first.dtype == torch.float64 and all(item.dtype == first.dtype for item in self._given)
            else torch.float32
        )
        whole = from_host(joined, first.device, dtype)
        return list(whole.split(np.bincount(self._owners, minlength=len(self._given)).tolist()))


def _on_host(coordinates: Tensor) -> Tensor:
    """In float64, which not every device has."""
    return move(coordinates.as_subclass(Tensor).detach(), CPU).double()


def _check_pixels(coordinates: np.ndarray) -> None:
    if coordinates.size > 2 and 0 <= coordinates.min() <= coordinates.max() <= 1 and (coordinates % 1).any():
        raise ValueError("all of them lie within the first pixel; give them in pixels, not as shares of the image")


class Boxes(_Shapes):
    """XYXY boxes. They travel as polygons, so that they stay tight through any number of ops."""

    def __init__(self, boxes: Any) -> None:
        super().__init__(boxes)
        if any(item.numel() and (item.ndim != 2 or item.shape[1] != 4) for item in self._given):
            raise ValueError(f"boxes must be (N,4) for each image, got {[tuple(item.shape) for item in self._given]}")
        xyxy = self._join([self._convert(_on_host(item).reshape(-1, 4), item, to_xyxy=True) for item in self._given])
        if not np.isfinite(xyxy).all() or (xyxy[:, 2:] < xyxy[:, :2]).any():
            raise ValueError("boxes must be finite pixel coordinates (x1, y1, x2, y2) with x1 <= x2 and y1 <= y2")
        _check_pixels(xyxy)
        self._polygons, self._shares = xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]], np.ones(len(xyxy))

    @staticmethod
    def _convert(boxes: Tensor, given: Tensor, to_xyxy: bool) -> Tensor:
        if not isinstance(given, tv_tensors.BoundingBoxes):
            return boxes
        formats = (given.format, tv_tensors.BoundingBoxFormat.XYXY)
        return convert_bounding_box_format(boxes, *(formats if to_xyxy else formats[::-1]))

    def frame(self, sizes: np.ndarray) -> None:
        """Cut the boxes to the images that they were given for, as any coordinate map would."""
        before = shapes.areas(self._polygons)
        self._polygons = self._polygons.clip(0, sizes[self._owners, None, ::-1])
        self._shares = shapes.areas(self._polygons) / np.maximum(before, 1e-12)

    def drop(self, geometry: Geometry, on: np.ndarray, fits: Callable[[np.ndarray], np.ndarray]) -> None:
        """Give up the boxes, of the images that are ``on``, whose (N,2) widths and heights would not fit."""
        if len(self._owners):
            polygons, _ = shapes.move_polygons(geometry, self._polygons, self._owners)
            self._shares = self._shares * (fits(np.ptp(polygons, axis=1)) | ~on[self._owners])

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        if len(self._owners):
            self._polygons, shares = shapes.move_polygons(geometry, self._polygons, self._owners)
            self._shares = self._shares * shares

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        if len(self._owners):
            self._polygons = shapes.restore_polygons(geometry, self._polygons, self._owners)

    def kept(self, min_visibility: float) -> list[np.ndarray]:
        """For each image, flags for the boxes of which something, and at least this share, is still shown."""
        flags = (self._shares > 1e-9) & (self._shares >= min_visibility - 1e-9)
        return [flags[self._owners == index] for index in range(len(self._given))]

    def result(self, sizes: np.ndarray) -> list[Tensor]:
        xyxy = np.hstack([self._polygons.min(1), self._polygons.max(1)]).clip(0, np.tile(sizes[self._owners, ::-1], 2))
        parts = zip(self._split(xyxy), self._given, sizes.tolist(), strict=True)
        return [
            as_given(self._convert(part, given, to_xyxy=False), given, canvas_size=tuple(size))
            for part, given, size in parts
        ]


class Keypoints(_Shapes):
    """(N,K,2) points, or (N,K,3) with a visibility that becomes 0 when a point leaves the picture."""

    def __init__(self, points: Any, flip_pairs: Sequence[Sequence[int]]) -> None:
        super().__init__(points)
        widths = {item.shape[-1] for item in self._given if item.numel()} or {2}
        if widths not in ({2}, {3}):
            raise ValueError(
                "keypoints must be (N,K,2) or (N,K,3) for each image, got "
                f"{[tuple(item.shape) for item in self._given]}"
            )
        width = widths.pop()
        self._points = self._join([_on_host(item).reshape(-1, width) for item in self._given])
        _check_pixels(self._points[:, :2])
        self._shown = np.ones(len(self._points), bool)
        self._mirrored = np.zeros(len(self._given), bool)
        self._orders = {
            count: swapped(flip_pairs, count) for count in {own.shape[-2] for own in self._given if own.numel()}
        }

    def frame(self, sizes: np.ndarray) -> None:
        """Hide the points outside the images that they were given for, as any coordinate map would."""
        places = self._points[:, :2]
        self._shown = ((places >= -1e-6) & (places <= sizes[self._owners, ::-1] + 1e-6)).all(1)

    def shown(self) -> list[np.ndarray]:
        """For each image's (K,2) points, flags for those that have never left the picture, in `result`'s order."""
        flags = [self._shown[self._owners == index] for index in range(len(self._given))]
        return [
            own[self._orders[len(own)]] if mirrored and len(own) else own
            for own, mirrored in zip(flags, self._mirrored, strict=True)
        ]

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        self._mirrored ^= shapes.mirrors(geometry)
        if len(self._owners):
            moved, shown = shapes.move_points(geometry, self._points[:, None, :2], self._owners)
            self._points = np.hstack([moved[:, 0], self._points[:, 2:]])
            self._shown &= shown[:, 0]

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        self._mirrored ^= shapes.mirrors(geometry)
        if len(self._owners):
            moved = shapes.restore_points(geometry, self._points[:, None, :2], self._owners)
            self._points = np.hstack([moved[:, 0], self._points[:, 2:]])

    def result(self, sizes: np.ndarray) -> list[Tensor]:
        joined = np.hstack([self._points[:, :2], self._points[:, 2:] * self._shown[:, None]])
        results = []
        for part, given, mirrored, size in zip(
            self._split(joined), self._given, self._mirrored, sizes.tolist(), strict=True
        ):
            points = part.view(given.shape)
            if mirrored and points.numel():
                points = points.index_select(-2, from_host(self._orders[points.shape[-2]], points.device))
            results.append(as_given(points, given, canvas_size=tuple(size)))
        return results
