"""Where the pixels of one output row lie in the source."""

import math
from typing import NamedTuple

from augtta.executors.cpu.rows import Stored
from augtta.executors.cpu.taps import centres, walk
from augtta.jit import inline, subroutine
from augtta.jit.simd import LANES, Pointer, advance, floor, lanes, load, spread, store, to_floats, to_ints
from augtta.jit.vectors import clamp
from augtta.plan.geometry import TIE
from augtta.plan.stages import COLUMNS, EDGE, FILL, INSIDE, KIND, LEFT, MATRIX, RIGHT, SCALE_X, SCALE_Y, SKIP, TERMS


class Points(NamedTuple):
    """Room for a row, in whole vectors."""

    x: Pointer
    y: Pointer
    cover: Pointer
    """The share that is not fill."""


@inline
def make_points(memory: Pointer, pitch: int, image: Stored) -> tuple[Points, Points]:
    """In ``3 · pitch`` floats: the points, and the same with x along the image's rows in memory."""
    points = Points(memory, advance(memory, pitch), advance(memory, 2 * pitch))
    return points, Points(points.y, points.x, points.cover) if image.axis else points


@subroutine
def find_points(
    source: Pointer, depth: int, kind: int, row: int, columns: tuple[int, int], field: Pointer, out: Points
) -> tuple[int, int]:
    """Returns the start and the end of those of the ``columns`` that it has written. The others are fill.

    Where the stages are affine and no frame is near, the points lie evenly along a line, and no stage has to run.
    """
    x, y, step_x, step_y = 0.5, row + 0.5, 1.0, 0.0
    even = shown = (float(columns[0]), float(columns[1]))
    slack = 0.0  # how far the frames so far can have moved a point that is not fill
    for index in range(depth - 1, -1, -1):
        stage = advance(source, index * COLUMNS)
        m = advance(stage, TERMS)
        if stage[KIND] == SKIP:
            continue
        if stage[KIND] != MATRIX or m[6] != 0 or m[7] != 0 or m[8] != 1:
            even = (0.0, -1.0)
            break
        x, y = m[0] * x + m[1] * y + m[2], m[3] * x + m[4] * y + m[5]
        step_x, step_y = m[0] * step_x + m[1] * step_y, m[3] * step_x + m[4] * step_y
        slack *= max(abs(m[0]) + abs(m[1]), abs(m[3]) + abs(m[4]))
        if stage[EDGE] == INSIDE:
            continue
        margin = max(stage[SCALE_X], stage[SCALE_Y], 1.0) / 2
        for axis, point, step in ((0, x, step_x), (1, y, step_y)):
            low, high = stage[LEFT + axis], stage[RIGHT + axis]
            even = _narrowed(even, point, step, low + margin, high - margin)
            if stage[EDGE] == FILL and slack < math.inf:
                shown = _narrowed(shown, point, step, low - margin - slack, high + margin + slack)
        slack = slack + margin + 0.5 if stage[EDGE] == FILL else math.inf

    if shown[0] > shown[1]:
        return columns[0], columns[0]
    start = min(int(shown[0]) // LANES * LANES, columns[1])
    end = min((int(shown[1]) // LANES + 1) * LANES, columns[1])
    along_x = to_floats(lanes()) * step_x
    along_y = to_floats(lanes()) * step_y
    for at in range(start, end, LANES):
        if even[0] <= at and at + LANES - 1 <= even[1]:
            u, v, cover = along_x + (x + at * step_x), along_y + (y + at * step_y), spread(1)
        else:
            u, v, cover_x, cover_y = walk(source, depth, kind, centres(at), spread(row + 0.5), field)
            cover = cover_x * cover_y
        store(out.x, at, u)
        store(out.y, at, v)
        store(out.cover, at, cover)
    return start, end


@inline
def _narrowed(columns: tuple[float, float], point: float, step: float, low: float, high: float) -> tuple[float, float]:
    """Those of the columns whose points lie between ``low`` and ``high``."""
    if not (low <= high and math.isfinite(point + step)) or (step == 0 and not low <= point <= high):
        return 0.0, -1.0
    if step == 0:
        return columns
    first = (low - point) / step
    last = (high - point) / step
    return max(columns[0], min(first, last)), min(columns[1], max(first, last))


@inline
def find_corners(
    image: Stored, source: Pointer, nearest: bool, points: Points, start: int, end: int, corners: Pointer
) -> None:
    """Where each pixel's first tap is in memory. Unless it is the ``nearest``, the points become weights."""
    left, right = source[LEFT + image.axis], source[RIGHT + image.axis]
    top, bottom = source[LEFT + 1 - image.axis], source[RIGHT + 1 - image.axis]
    for at in range(start, end, LANES):
        if nearest:
            column = clamp(load(points.x, at) + TIE * right, left, right - 1)
            row = clamp(load(points.y, at) + TIE * bottom, top, bottom - 1)
        else:
            x = clamp(load(points.x, at) - 0.5, left, right - 1)
            y = clamp(load(points.y, at) - 0.5, top, bottom - 1)
            column = clamp(floor(x), left, right - 2)
            row = clamp(floor(y), top, bottom - 2)
            store(points.x, at, x - column)
            store(points.y, at, y - row)
        store(corners, at, to_ints(row) * image.row_stride + to_ints(column) * image.pixel_stride)
