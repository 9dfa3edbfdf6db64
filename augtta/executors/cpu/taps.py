"""From output points to the source's pixels and their weights, sixteen at a time."""

import math

from augtta.executors.cpu.maths import confine, pull, weigh
from augtta.executors.cpu.rows import Axis
from augtta.jit import inline
from augtta.jit.simd import (
    Pointer,
    Vector,
    absolute,
    advance,
    floor,
    lanes,
    load,
    maximum,
    spread,
    store,
    to_floats,
    to_ints,
)
from augtta.jit.vectors import clamp
from augtta.plan.geometry import LINEAR, NEAREST, SHARP_CUBIC, TIE
from augtta.plan.run import BIAS, FILL, GAIN
from augtta.plan.stages import COLUMNS, EDGE, INSIDE, KIND, LEFT, MATRIX, RIGHT, SCALE_X, TERMS


@inline
def centres(first: int) -> Vector:
    """The centres of sixteen pixels from ``first`` on."""
    return to_floats(lanes() + first) + 0.5


@inline
def _confine(stage: Pointer, axis: int, point: Vector, cover: Vector, hard: bool) -> tuple[Vector, Vector]:
    low = stage[LEFT + axis]
    return confine(int(stage[EDGE]), stage, point, cover, low, stage[RIGHT + axis], stage[SCALE_X + axis], hard)


@inline
def walk(
    first: Pointer, depth: int, kind: int, x: Vector, y: Vector, field: Pointer
) -> tuple[Vector, Vector, Vector, Vector]:
    """Source points, and the shares that are not fill. In a map that is not WARPED, each share belongs to its axis."""
    cover_x = cover_y = spread(1)
    for index in range(depth - 1, -1, -1):
        stage = advance(first, index * COLUMNS)
        terms = advance(stage, TERMS)
        x, y = pull(int(stage[KIND]), terms, x, y, field)
        if terms[0] == 0 and terms[4] == 0 and (terms[1] != 0 or terms[3] != 0) and stage[KIND] == MATRIX:
            cover_x, cover_y = cover_y, cover_x
        if stage[EDGE] != INSIDE and (index or kind != SHARP_CUBIC):
            x, cover_x = _confine(stage, 0, x, cover_x, kind == NEAREST)
            y, cover_y = _confine(stage, 1, y, cover_y, kind == NEAREST)
    return x, y, cover_x, cover_y


@inline
def count_taps(source: Pointer, axis: int, kind: int) -> int:
    """How many source pixels along one axis an output pixel reads."""
    if kind == NEAREST:
        return 1
    taps = math.ceil((2 if kind == LINEAR else 4) * source[SCALE_X + axis])
    return taps if kind == SHARP_CUBIC else min(taps, int(source[RIGHT + axis] - source[LEFT + axis]))


@inline
def find_taps(source: Pointer, axis: int, kind: int, point: Vector, cover: Vector, step: int, out: Axis) -> Vector:
    """Write each tap's place (``step`` times its pixel index) and weight. Returns the weights' sum.

    But for SHARP_CUBIC, the taps are neighbours: at the frame's edge they move inwards, where their weight is 0.
    """
    places, weights, _, taps, pitch, _ = out
    low = source[LEFT + axis]
    high = source[RIGHT + axis]
    scale = source[SCALE_X + axis]
    if kind == NEAREST:
        store(places, 0, to_ints(clamp(point + TIE * high, low, high - 1)) * step)
        store(weights, 0, cover)
        return cover
    total = spread(0)
    first = floor(point - (scale if kind == LINEAR else 2 * scale) + 0.5)
    if kind == SHARP_CUBIC:
        for tap in range(taps):
            centre = first + (tap + 0.5)
            weight = weigh(kind, source, absolute(centre - point) * (1 / scale))
            centre, weight = _confine(source, axis, centre, weight * cover, True)
            store(places, tap * pitch, to_ints(clamp(centre, low, high - 1)) * step)
            store(weights, tap * pitch, weight)
            total += weight
        return total
    first = clamp(first, low, high - taps)
    place = to_ints(first) * step
    offset = first + 0.5 - point
    for tap in range(taps):
        weight = weigh(kind, source, absolute(offset) * (1 / scale))
        store(places, tap * pitch, place)
        store(weights, tap * pitch, weight)
        total += weight
        place += step
        offset += 1
    factor = cover / maximum(total, 1e-12)
    for tap in range(taps):
        store(weights, tap * pitch, load(weights, tap * pitch) * factor)
    return cover


@inline
def read_tone(tones: Pointer, channel: int) -> tuple[float, float, float]:
    """One channel's row of `Run.tones` as values, which stay in registers while the output is written."""
    return tones[3 * channel], tones[3 * channel + 1], tones[3 * channel + 2]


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
