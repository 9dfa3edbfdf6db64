"""Points and polygons through a coordinate map, on the host in float64.

``owners`` says which of the geometry's rows each point or polygon follows. What a frame cuts off stays cut off, and
the mirror images that reflected padding shows are not counted.
"""

from typing import NamedTuple

import numpy as np
import torch

from augtta.jit import inline, kernel
from augtta.plan.coordinates import pull, push
from augtta.plan.geometry import Geometry
from augtta.plan.stages import BOTTOM, FIELD, KIND, LEFT, MATRIX, SKIP, TERMS

_PIECES = 64
"""Before a map bends a polygon, its outline is cut into at least this many pieces."""
_SLACK = 1e-6


class Outlines(NamedTuple):
    """Polygons, end to end. One that has been cut away is a single point."""

    corners: np.ndarray
    """(V,2)."""
    lengths: np.ndarray
    """How many corners each polygon has."""

    @staticmethod
    def of(polygons: np.ndarray) -> "Outlines":
        """From (N,V,2)."""
        return Outlines(np.ascontiguousarray(polygons).reshape(-1, 2), np.full(len(polygons), polygons.shape[1]))

    def take(self, rows: np.ndarray) -> "Outlines":
        """The polygons ``rows``, which may repeat."""
        return Outlines(self.corners[members(self.lengths, rows)], self.lengths[rows])

    def split(self) -> list[np.ndarray]:
        """Each polygon's corners."""
        return np.split(self.corners, np.cumsum(self.lengths))[:-1]

    def bounds(self) -> np.ndarray:
        """(N,4) XYXY boxes."""
        starts = np.cumsum(self.lengths) - self.lengths
        return np.hstack([np.minimum.reduceat(self.corners, starts), np.maximum.reduceat(self.corners, starts)])

    def areas(self) -> np.ndarray:
        """(N,) areas."""
        return _areas(*self)

    def clip(self, frames: np.ndarray) -> tuple["Outlines", np.ndarray]:
        """The parts within (N,4) XYXY frames, and the (N,) shares of their areas that these are."""
        corners, lengths, shares = _clip(*self, np.ascontiguousarray(frames, np.float64))
        return Outlines(corners, lengths), shares


def members(lengths: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The indices of all members of some ``groups``, where groups of these lengths lie end to end."""
    taken = lengths[groups]
    return np.repeat(np.cumsum(lengths)[groups] - np.cumsum(taken), taken) + np.arange(taken.sum())


def move_points(
    geometry: Geometry, points: np.ndarray, owners: np.ndarray, inset: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """(P,2) source points in the output, and (P,) flags for those that it shows. See `within` for ``inset``."""
    shown = np.ones(len(points), bool)
    insets = np.full(len(geometry.stages), inset)
    for rows in geometry.stages.transpose(1, 0, 2):
        shown &= within(points, _frames(rows)[owners], insets[owners])
        points = _through(geometry, rows, points, owners, forwards=True)
        if inset:  # shrinking brings the centres of the outer pixels closer to the edge
            shrinking = np.abs(rows[:, [TERMS, TERMS + 1, TERMS + 3, TERMS + 4]]).max(1)
            insets = insets / np.where(rows[:, KIND] == MATRIX, shrinking, 1).clip(1)
    return points, shown & within(points, whole_frames(geometry.sizes)[owners], insets[owners])


def restore_points(geometry: Geometry, points: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """(N,P,2) or (N,2) output points in the source."""
    flat = points.reshape(-1, 2)
    owners = np.repeat(owners, np.prod(points.shape[1:-1], dtype=np.int64))
    for rows in geometry.stages.transpose(1, 0, 2)[::-1]:
        flat = _through(geometry, rows, flat, owners, forwards=False)
    return flat.reshape(points.shape)


def move_outlines(geometry: Geometry, outlines: Outlines, owners: np.ndarray) -> tuple[Outlines, np.ndarray]:
    """The parts of source polygons that the output shows, and the (N,) shares of their areas that these are."""
    shares = np.ones(len(owners))
    for rows in geometry.stages.transpose(1, 0, 2):
        outlines, kept = outlines.clip(_frames(rows)[owners])
        shares *= kept
        if geometry.curved:
            outlines = _refine(outlines, rows[owners, KIND] > MATRIX)
        corners = _through(geometry, rows, outlines.corners, np.repeat(owners, outlines.lengths), forwards=True)
        outlines = Outlines(corners, outlines.lengths)
    outlines, kept = outlines.clip(whole_frames(geometry.sizes)[owners])
    return outlines, shares * kept


def restore_outlines(geometry: Geometry, outlines: Outlines, owners: np.ndarray) -> Outlines:
    """Output polygons in the source."""
    corners, lengths = _refine(outlines, geometry.stages[owners, :, KIND].max(1) > MATRIX)
    return Outlines(restore_points(geometry, corners, np.repeat(owners, lengths)), lengths)


def mirrors(geometry: Geometry) -> np.ndarray:
    """A flag for each row: whether the map swaps left and right."""
    determinants = np.linalg.det(geometry.stages[..., TERMS:].reshape(len(geometry.stages), -1, 3, 3))
    return ((determinants < 0) & (geometry.stages[..., KIND] == MATRIX)).sum(1) % 2 == 1


def whole_frames(sizes: np.ndarray) -> np.ndarray:
    """(N,4) XYXY boxes around images of these sizes."""
    frames = np.zeros((len(sizes), 4))
    frames[:, 2:] = sizes[:, ::-1]
    return frames


def within(points: np.ndarray, frames: np.ndarray, insets: np.ndarray | float = 0.0) -> np.ndarray:
    """(P,) flags for the points that lie in their frames.

    A frame with an inset is moved right and down by that, and loses its far sides, as a range of pixel indices does.
    """
    moves = np.reshape(insets, (-1, 1))
    ends = frames[:, 2:] + np.where(moves, moves - _SLACK, _SLACK)
    return ((points >= frames[:, :2] + (moves - _SLACK)) & (points <= ends)).all(1)


def _frames(rows: np.ndarray) -> np.ndarray:
    return np.where(rows[:, KIND, None] == SKIP, (-np.inf, -np.inf, np.inf, np.inf), rows[:, LEFT : BOTTOM + 1])


def _through(
    geometry: Geometry, rows: np.ndarray, points: np.ndarray, owners: np.ndarray, forwards: bool
) -> np.ndarray:
    moved = _through_matrices(np.ascontiguousarray(rows), np.ascontiguousarray(points, np.float64), owners, forwards)
    if geometry.curved and (bent := rows[owners, KIND] > MATRIX).any():
        field = geometry.field_on_host() if (rows[:, KIND] >= FIELD).any() else None
        x, y = torch.from_numpy(moved[bent, None]).unbind(2)
        moved[bent] = torch.cat((push if forwards else pull)(rows[owners[bent]], x, y, field), 1).numpy()
    return moved


def _refine(outlines: Outlines, chosen: np.ndarray) -> Outlines:
    """Cut the sides of the ``chosen`` polygons into pieces."""
    if not chosen.any():
        return outlines
    corners, lengths = outlines
    ends = np.cumsum(lengths)
    following = np.arange(1, len(corners) + 1)
    following[ends - 1] = ends - lengths
    sides = corners[following] - corners
    extents = np.hypot(*sides.T)
    perimeters = np.add.reduceat(extents, ends - lengths)
    pieces = np.ceil(extents * np.repeat(_PIECES * chosen / (perimeters + _SLACK), lengths)).clip(1).astype(np.int64)
    side = np.repeat(np.arange(len(corners)), pieces)
    along = (np.arange(len(side)) - (np.cumsum(pieces) - pieces)[side]) / pieces[side]
    return Outlines(corners[side] + sides[side] * along[:, None], np.add.reduceat(pieces, ends - lengths))


@kernel
def _through_matrices(rows: np.ndarray, points: np.ndarray, owners: np.ndarray, forwards: bool) -> np.ndarray:
    moved = points.copy()
    for index in range(len(points)):
        if rows[owners[index], KIND] != MATRIX:
            continue
        m = rows[owners[index], TERMS:]
        a, b, c, d, e, f, g, h, i = m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8]
        if forwards:
            if a * e == b * d and g == h == 0:  # a corner-aligned resize from or to one pixel has a step of zero
                a += 1e-9
                e += 1e-9
            a, b, c, d, e, f, g, h, i = (  # the adjugate, which inverts homogeneous coordinates
                *(e * i - f * h, c * h - b * i, b * f - c * e),
                *(f * g - d * i, a * i - c * g, c * d - a * f),
                *(d * h - e * g, b * g - a * h, a * e - b * d),
            )
        x, y = points[index, 0], points[index, 1]
        w = g * x + h * y + i
        moved[index, 0] = (a * x + b * y + c) / w
        moved[index, 1] = (d * x + e * y + f) / w
    return moved


@kernel
def _areas(corners: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    areas = np.empty(len(lengths))
    start = 0
    for index, length in enumerate(lengths):
        areas[index] = _area(corners[start:], length)
        start += length
    return areas


@kernel
def _clip(corners: np.ndarray, lengths: np.ndarray, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    out = np.empty((6 * len(corners) + 8 * len(lengths), 2))  # each of the four cuts adds at most half as many again
    spare = np.empty_like(out)
    new_lengths = lengths.copy()
    shares = np.ones(len(lengths))
    start = end = 0
    for index, length in enumerate(lengths):
        given, own, frame = corners[start:], out[end:], frames[index]
        used = _cut(spare, _cut(given, length, spare, 0, frame[0], 1), own, 1, frame[1], 1)
        used = _cut(spare, _cut(own, used, spare, 0, frame[2], -1), own, 1, frame[3], -1)
        before, after = _area(given, length), _area(own, used)
        if after < before:
            shares[index] = after / before
            used = _without_spikes(own, used)
        if used == 0 or after < 1e-12:
            shares[index] = 0
        if used == 0:
            own[0, 0] = own[0, 1] = 0
            used = 1
        new_lengths[index] = used
        start += length
        end += used
    return out[:end], new_lengths, shares


@inline
def _area(corners: np.ndarray, count: int) -> float:
    twice = 0.0
    for index in range(1, count - 1):
        twice += (corners[index, 0] - corners[0, 0]) * (corners[index + 1, 1] - corners[0, 1])
        twice -= (corners[index + 1, 0] - corners[0, 0]) * (corners[index, 1] - corners[0, 1])
    return abs(twice) / 2


@inline
def _cut(corners: np.ndarray, count: int, out: np.ndarray, axis: int, limit: float, side: int) -> int:
    """Sutherland–Hodgman: keep what lies on one side of a line."""
    used = 0
    other = 1 - axis
    for here in range(count):
        there = here + 1 if here + 1 < count else 0
        inside = side * (corners[here, axis] - limit) >= 0
        if inside:
            out[used, 0] = corners[here, 0]
            out[used, 1] = corners[here, 1]
            used += 1
        if inside != (side * (corners[there, axis] - limit) >= 0):
            along = (limit - corners[here, axis]) / (corners[there, axis] - corners[here, axis])
            out[used, axis] = limit
            out[used, other] = corners[here, other] + along * (corners[there, other] - corners[here, other])
            used += 1
    return used


@inline
def _without_spikes(corners: np.ndarray, count: int) -> int:
    """Cutting a concave polygon leaves spikes without width along the frame, which would widen its box. In place."""
    before = 0
    while count != before and count > 2:
        before = count
        count = 0
        for here in range(before):
            last = count - 1 if count else before - 1
            following = here + 1 if here + 1 < before else 0
            upright = corners[last, 0] == corners[here, 0] == corners[following, 0]
            level = corners[last, 1] == corners[here, 1] == corners[following, 1]
            if not (upright or level):
                corners[count, 0] = corners[here, 0]
                corners[count, 1] = corners[here, 1]
                count += 1
    return count
