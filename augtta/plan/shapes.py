"""Points and polygons through a coordinate map, on the host in float64.

``owners`` says to which sample each row of points belongs. What a frame cuts off stays cut off, and the mirror
images that reflected padding shows are not counted.
"""

import numpy as np
import torch

from augtta.jit import inline, kernel
from augtta.plan.coordinates import pull, push
from augtta.plan.geometry import Geometry
from augtta.plan.stages import BOTTOM, FIELD, KIND, LEFT, MATRIX, SKIP, TERMS

_PIECES, _CORNERS = 16, 512
"""Into how many pieces a polygon's side is cut before a map bends it, while it has fewer corners than this."""


def move_points(geometry: Geometry, points: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(N,P,2) source points in the output, and (N,P) flags for those that it shows."""
    shown = np.ones(points.shape[:2], bool)
    for rows in geometry.stages[owners].transpose(1, 0, 2):
        shown &= _within(points, _frames(rows))
        points = _through(geometry, rows, points, forwards=True)
    return points, shown & _within(points, whole_frames(geometry.sizes[owners]))


def restore_points(geometry: Geometry, points: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """(N,P,2) output points in the source."""
    for rows in geometry.stages[owners].transpose(1, 0, 2)[::-1]:
        points = _through(geometry, rows, points, forwards=False)
    return points


def move_polygons(geometry: Geometry, polygons: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parts of (N,V,2) source polygons that the output shows, and (N,) shares of their areas that these are."""
    before = areas(polygons)
    for rows in geometry.stages[owners].transpose(1, 0, 2):
        polygons = _through(geometry, rows, _refine(rows, clip(polygons, _frames(rows))), forwards=True)
    polygons = clip(polygons, whole_frames(geometry.sizes[owners]))
    return polygons, areas(restore_polygons(geometry, polygons, owners)) / np.maximum(before, 1e-12)


def restore_polygons(geometry: Geometry, polygons: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """(N,V,2) output polygons in the source."""
    return restore_points(geometry, _refine(geometry.stages, polygons), owners)


def mirrors(geometry: Geometry) -> np.ndarray:
    """(B,) flags: whether the map swaps left and right."""
    determinants = np.linalg.det(geometry.stages[..., TERMS:].reshape(len(geometry.stages), -1, 3, 3))
    return ((determinants < 0) & (geometry.stages[..., KIND] == MATRIX)).sum(1) % 2 == 1


def areas(polygons: np.ndarray) -> np.ndarray:
    """(N,) areas."""
    offsets = polygons - polygons[:, :1]
    x, y = offsets[..., 0], offsets[..., 1]
    return np.abs((x[:, :-1] * y[:, 1:] - x[:, 1:] * y[:, :-1]).sum(1)) / 2


def whole_frames(sizes: np.ndarray) -> np.ndarray:
    """(N,4) XYXY boxes around images of these sizes."""
    return np.hstack([np.zeros(sizes.shape), sizes[:, ::-1]])


def _frames(rows: np.ndarray) -> np.ndarray:
    return np.where(rows[:, KIND, None] == SKIP, (-np.inf, -np.inf, np.inf, np.inf), rows[:, LEFT : BOTTOM + 1])


def _within(points: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return ((points >= frames[:, None, :2] - 1e-6) & (points <= frames[:, None, 2:] + 1e-6)).all(2)


def _through(geometry: Geometry, rows: np.ndarray, points: np.ndarray, forwards: bool) -> np.ndarray:
    field = geometry.field_on_host() if (rows[:, KIND] >= FIELD).any() else None
    x, y = torch.from_numpy(points).unbind(2)
    return torch.stack((push if forwards else pull)(rows, x, y, field), 2).numpy()


def _refine(rows: np.ndarray, polygons: np.ndarray) -> np.ndarray:
    count, corners, _ = polygons.shape
    pieces = min(max(_CORNERS // corners, 1), _PIECES) if rows[..., KIND].max() > MATRIX else 1
    along = np.arange(pieces)[:, None] / pieces
    sides = np.roll(polygons, -1, 1) - polygons
    return (polygons[:, :, None] + sides[:, :, None] * along).reshape(count, corners * pieces, 2)


def clip(polygons: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Cut polygons to (N,4) XYXY frames. Short ones repeat their last corner; empty ones shrink to a point."""
    return _clip(np.ascontiguousarray(polygons), np.ascontiguousarray(frames))


@kernel
def _clip(polygons: np.ndarray, frames: np.ndarray) -> np.ndarray:
    count, corners, _ = polygons.shape
    room = 6 * corners + 8  # each of the four cuts adds at most half as many corners again
    out, spare, longest = np.zeros((count, room, 2)), np.empty((room, 2)), 1
    for index in range(count):
        own, frame = out[index], frames[index]
        used = _cut(spare, _cut(polygons[index], corners, spare, 0, frame[0], 1), own, 1, frame[1], 1)
        used = _cut(spare, _cut(own, used, spare, 0, frame[2], -1), own, 1, frame[3], -1)
        for corner in range(max(used, 1), room):
            own[corner, 0], own[corner, 1] = own[corner - 1, 0], own[corner - 1, 1]
        longest = max(longest, used)
    return out[:, :longest].copy()


@inline
def _cut(corners: np.ndarray, count: int, out: np.ndarray, axis: int, limit: float, side: int) -> int:
    """Sutherland–Hodgman: keep what lies on one side of a line."""
    used = 0
    for index in range(count):
        here, there = corners[index], corners[(index + 1) % count]
        inside = side * (here[axis] - limit) >= 0
        if inside:
            out[used, 0], out[used, 1] = here[0], here[1]
            used += 1
        if inside != (side * (there[axis] - limit) >= 0):
            along = (limit - here[axis]) / (there[axis] - here[axis])
            out[used, axis], out[used, 1 - axis] = limit, here[1 - axis] + along * (there[1 - axis] - here[1 - axis])
            used += 1
    return used
