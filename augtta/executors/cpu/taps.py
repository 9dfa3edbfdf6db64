"""From output points to the source's pixels and their weights, sixteen at a time."""

import math

from augtta.jit import inline
from augtta.jit.simd import (
    Pointer,
    Vector,
    absolute,
    advance,
    floor,
    gather,
    lanes,
    load,
    maximum,
    minimum,
    spread,
    store,
    to_floats,
    to_ints,
    where,
)
from augtta.jit.vectors import clamp, power
from augtta.plan import geometry, stages
from augtta.plan.run import BIAS, FILL, GAIN
from augtta.plan.stages import COLUMNS, EDGE, KIND, LEFT, RIGHT, SCALE_X, TERMS


@inline
def centres(first: int) -> Vector:
    """The centres of sixteen pixels from ``first`` on."""
    return to_floats(lanes() + first) + 0.5


@inline
def confine(mode: float, low: float, high: float, scale: float, point: Vector, hard: bool) -> tuple[Vector, Vector]:
    """See `augtta.plan.coordinates.confine`."""
    cover = spread(1)
    if mode == stages.INSIDE:
        return point, cover
    if mode == stages.FILL:
        if hard:
            cover = where((point >= low) & (point < high), 1.0, 0.0)
        else:
            cover = clamp(minimum(point - low, high - point) * (1 / scale) + 0.5, 0.0, 1.0)
    elif mode == stages.WRAP:
        point = point - floor((point - low) / (high - low)) * (high - low)
    elif mode != stages.BORDER:
        inset = 0.5 if mode == stages.REFLECT else 0.0
        length = max(high - low - 2 * inset, 1e-3)
        along = point - (low + inset)
        point = high - inset - absolute(along - floor(along * (0.5 / length)) * (2 * length) - length)
    return clamp(point, low + 0.5, high - 0.5), cover


@inline
def _confine(stage: Pointer, axis: int, point: Vector, hard: bool) -> tuple[Vector, Vector]:
    return confine(stage[EDGE], stage[LEFT + axis], stage[RIGHT + axis], stage[SCALE_X + axis], point, hard)


@inline
def _bend(stage: Pointer, x: Vector, y: Vector, field: Pointer) -> tuple[Vector, Vector]:
    t = advance(stage, TERMS)
    if stage[KIND] == stages.FIELD:
        block, width, height = advance(field, int(t[0]) * stages.SPLIT + int(t[1])), int(t[2]), int(t[3])
        a, b = clamp(x - 0.5, 0.0, width - 1.0), clamp(y - 0.5, 0.0, height - 1.0)
        at = to_ints(b) * width + to_ints(a)
        right, down = (
            minimum(to_ints(a) + 1, width - 1) - to_ints(a),
            (minimum(to_ints(b) + 1, height - 1) - to_ints(b)) * width,
        )
        a, b = a - floor(a), b - floor(b)
        dx, dy = (
            _bilinear(block, at, right, down, a, b),
            _bilinear(advance(block, width * height), at, right, down, a, b),
        )
        return x + t[4] * dx, y + t[5] * dy
    a, b = (x - t[0]) / t[2], (y - t[1]) / t[3]
    if stage[KIND] == stages.BULGE:
        a, b = a - t[4], b - t[5]
        push = power(a * a + b * b, t[6] / 2)
        return x + (x - t[0]) * push, y + (y - t[1]) * push
    r2 = a * a + b * b
    radial = r2 * (t[4] + r2 * (t[5] + r2 * t[8]))
    return (
        x + t[2] * (a * radial + a * b * 2 * t[6] + t[7] * (r2 + a * a * 2)),
        y + t[3] * (b * radial + a * b * 2 * t[7] + t[6] * (r2 + b * b * 2)),
    )


@inline
def _bilinear(plane: Pointer, at: Vector, right: Vector, down: Vector, a: Vector, b: Vector) -> Vector:
    upper, lower = gather(plane, at), gather(plane, at + down)
    upper, lower = (
        upper + (gather(plane, at + right) - upper) * a,
        lower + (gather(plane, at + down + right) - lower) * a,
    )
    return upper + (lower - upper) * b


@inline
def walk(
    first: Pointer, depth: int, kind: int, x: Vector, y: Vector, field: Pointer
) -> tuple[Vector, Vector, Vector, Vector]:
    """Source points, and the shares that are not fill. In a map that is not WARPED, each share belongs to its axis."""
    cover_x, cover_y = spread(1), spread(1)
    for index in range(depth - 1, -1, -1):
        stage = advance(first, index * COLUMNS)
        if stage[KIND] == stages.MATRIX:
            m = advance(stage, TERMS)
            u, v = m[0] * x + (m[1] * y + m[2]), m[3] * x + (m[4] * y + m[5])
            if m[6] != 0 or m[7] != 0 or m[8] != 1:
                w = m[6] * x + (m[7] * y + m[8])
                u, v = u / w, v / w
            if m[0] == 0 and m[4] == 0 and (m[1] != 0 or m[3] != 0):
                cover_x, cover_y = cover_y, cover_x
            x, y = u, v
        elif stage[KIND] != stages.SKIP:
            x, y = _bend(stage, x, y, field)
        if index or kind != geometry.SHARP_CUBIC:
            x, share_x = _confine(stage, 0, x, kind == geometry.NEAREST)
            y, share_y = _confine(stage, 1, y, kind == geometry.NEAREST)
            cover_x, cover_y = cover_x * share_x, cover_y * share_y
    return x, y, cover_x, cover_y


@inline
def count_taps(source: Pointer, axis: int, kind: int) -> int:
    """How many source pixels along one axis an output pixel reads."""
    if kind == geometry.NEAREST:
        return 1
    return math.ceil((2 if kind == geometry.LINEAR else 4) * source[SCALE_X + axis])


@inline
def _weight(distance: Vector, kind: int) -> Vector:
    if kind == geometry.LINEAR:
        return maximum(1 - distance, 0.0)
    a, d = -0.5 if kind == geometry.CUBIC else -0.75, minimum(distance, 2.0)
    return where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2))


@inline
def find_taps(
    source: Pointer,
    axis: int,
    kind: int,
    taps: int,
    point: Vector,
    cover: Vector,
    step: int,
    places: Pointer,
    weights: Pointer,
    pitch: int,
) -> Vector:
    """Write each tap's place (``step`` times its pixel index) and weight, ``pitch`` apart. Returns the weights' sum."""
    low, high, scale = source[LEFT + axis], source[RIGHT + axis], source[SCALE_X + axis]
    if kind == geometry.NEAREST:
        store(places, 0, to_ints(clamp(point + geometry.TIE * high, low, high - 1)) * step)
        store(weights, 0, cover)
        return cover
    total = spread(0)
    first = floor(point - (scale if kind == geometry.LINEAR else 2 * scale) + 0.5) + 0.5
    for tap in range(taps):
        centre = first + tap
        weight = _weight(absolute(centre - point) * (1 / scale), kind)
        if kind == geometry.SHARP_CUBIC:
            centre, shown = _confine(source, axis, centre, True)
            weight = weight * shown * cover
        else:
            weight = where((centre > low) & (centre < high), weight, 0.0)
        store(places, tap * pitch, to_ints(clamp(centre, low, high - 1)) * step)
        store(weights, tap * pitch, weight)
        total += weight
    if kind == geometry.SHARP_CUBIC:
        return total
    factor = cover / maximum(total, 1e-12)
    for tap in range(taps):
        store(weights, tap * pitch, load(weights, tap * pitch) * factor)
    return cover


@inline
def read_tone(row: Pointer) -> tuple[float, float, float]:
    """One channel's row of `Run.tones` as values, which stay in registers while the output is written."""
    return row[0], row[1], row[2]


@inline
def finish(value: Vector, shown: Vector, white: float, clip: bool, tone: tuple[float, float, float]) -> Vector:
    """Turn a weighted sum of source pixels into the value that is stored."""
    # Division keeps an untouched pixel exactly what dividing the input by white gives.
    value = value / white if tone[GAIN] == 1 and white != 1 else value * (1 / white)
    if tone[FILL] != 0:
        value += (1 - shown) * tone[FILL]
    if clip:
        value = clamp(value, 0.0, 1.0)
    return value * tone[GAIN] + tone[BIAS]
