"""From output points to the source's pixels and their weights, sixteen at a time."""

import math
from typing import NamedTuple

import numpy as np

from augtta.executors.cpu.maths import confine, pull, weigh
from augtta.executors.cpu.rows import Axis, starting_at
from augtta.jit import inline, subroutine
from augtta.jit.simd import (
    LANES,
    Pointer,
    Vector,
    absolute,
    advance,
    floor,
    lanes,
    load,
    spread,
    store,
    to_floats,
    to_ints,
    where,
)
from augtta.jit.vectors import clamp, read, write
from augtta.plan.geometry import CUBIC, LINEAR, NEAREST, OWN_FILTER, SHARP_CUBIC, TIE
from augtta.plan.run import BIAS, FILL, GAIN
from augtta.plan.stages import COLUMNS, EDGE, FILTER, INSIDE, KIND, LEFT, MATRIX, RIGHT, SCALE_X, TERMS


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
    """Output points in the source, and two factors of the share that is not fill.

    In a map that is not WARPED, these belong to the source's x and to its y.
    """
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
def own_filter(source: Pointer, filter: int) -> int:
    """One sample's filter."""
    return int(source[FILTER]) if filter == OWN_FILTER else filter


@inline
def note(walked: tuple[Vector, Vector, Vector, Vector], along_x: Axis, along_y: Axis, at: int) -> None:
    """Keep what `walk` gave in the axes' first weights and in ``shown``, for `find_taps`."""
    x, y, cover_x, cover_y = walked
    store(along_x.weights, at, x)
    store(along_y.weights, at, y)
    store(along_x.shown, at, cover_x)
    store(along_y.shown, at, cover_y)


@inline
def count_taps(source: Pointer, axis: int, kind: int) -> int:
    """How many source pixels along one axis an output pixel reads."""
    if kind == NEAREST:
        return 1
    taps = math.ceil((2 if kind < CUBIC else 4) * source[SCALE_X + axis])
    return taps if kind == SHARP_CUBIC else min(taps, int(source[RIGHT + axis] - source[LEFT + axis]))


@subroutine
def find_taps(source: Pointer, axis: int, kind: int, step: int, out: Axis) -> None:
    """After `note`, write each tap's place (``step`` times its pixel index) and weight. They sum to ``shown``.

    But for SHARP_CUBIC, the taps are neighbours: at the frame's edge they move inwards, where their weight is 0.
    """
    frame = source[LEFT + axis], source[RIGHT + axis], source[SCALE_X + axis]
    if kind == NEAREST:
        _find_nearest(frame, step, out)
    elif kind == SHARP_CUBIC:
        _find_confined(source, axis, frame, step, out)
    elif kind == LINEAR and out.taps == 2:  # constants let the compiler unroll the usual cases
        _find_neighbours(LINEAR, 2, frame, step, out)
    elif kind == LINEAR and out.taps == 3:
        _find_neighbours(LINEAR, 3, frame, step, out)
    elif kind == LINEAR and out.taps == 4:
        _find_neighbours(LINEAR, 4, frame, step, out)
    else:
        _find_neighbours(kind, out.taps, frame, step, out)


@inline
def _find_nearest(frame: tuple[float, float, float], step: int, out: Axis) -> None:
    low, high, _ = frame
    for at in range(0, out.outputs, LANES):
        store(out.places, at, to_ints(clamp(load(out.weights, at) + TIE * high, low, high - 1)) * step)
        store(out.weights, at, load(out.shown, at))


@inline
def _find_confined(source: Pointer, axis: int, frame: tuple[float, float, float], step: int, out: Axis) -> None:
    low, high, scale = frame
    for at in range(0, out.outputs, LANES):
        point = load(out.weights, at)
        total = spread(0)
        for tap in range(out.taps):
            centre = floor(point - 2 * scale + 0.5) + (tap + 0.5)
            weight = weigh(SHARP_CUBIC, source, absolute(centre - point) * (1 / scale), scale) * load(out.shown, at)
            centre, weight = _confine(source, axis, centre, weight, True)
            store(out.places, tap * out.pitch + at, to_ints(clamp(centre, low, high - 1)) * step)
            store(out.weights, tap * out.pitch + at, weight)
            total += weight
        store(out.shown, at, total)


@inline
def _find_neighbours(kind: int, taps: int, frame: tuple[float, float, float], step: int, out: Axis) -> None:
    low, high, scale = frame
    for at in range(0, out.outputs, LANES):
        places, weights, shown, _, pitch, _ = starting_at(out, at)
        point = load(weights, 0)
        first = clamp(floor(point - (scale if kind < CUBIC else 2 * scale) + 0.5), low, high - taps)
        offset = first + 0.5 - point
        total = spread(1e-12)
        for tap in range(taps):
            total += weigh(kind, weights, absolute(offset + tap) * (1 / scale), scale)
        factor = load(shown, 0) / total
        for tap in range(taps):
            store(places, tap * pitch, to_ints(first) * step + tap * step)
            store(weights, tap * pitch, weigh(kind, weights, absolute(offset + tap) * (1 / scale), scale) * factor)


class Tone(NamedTuple):
    """How a weighted sum of one channel's source pixels becomes the value that is stored."""

    white: float
    fill: float
    gain: float
    bias: float
    clip: bool
    divides: bool
    """Division keeps an untouched pixel exactly what dividing the input by white gives."""
    plain: bool
    """Whether the gain and the bias are all there is to it."""
    overlays: bool
    """Whether the output already holds the fill, or other layers."""


@inline
def read_tone(tones: np.ndarray, channel: int, white: float, clip: bool, exact: bool, overlays: bool) -> Tone:
    """One channel's row of `Run.tones` as values, which stay in registers while the output is written."""
    fill = tones[channel, FILL]
    gain = tones[channel, GAIN]
    divides = exact and gain == 1 and white != 1
    return Tone(
        white, fill, gain, tones[channel, BIAS], clip, divides, not (clip or divides or overlays or fill != 0), overlays
    )


@inline
def weighted(value: Vector, weight: Vector) -> Vector:
    """A tap's part of the sum. Without weight it has none, even if it is NaN."""
    return where(weight != 0, value * weight, 0.0)


@inline
def deliver(line: Pointer, at: int, end: int, value: Vector, shown: Vector, tone: Tone) -> None:
    """Store a weighted sum of source pixels. ``shown`` is the share that is not fill."""
    if tone.plain:
        value = value * (tone.gain / tone.white) + tone.bias
    elif tone.overlays:
        value = read(line, at, end) + (value * (1 / tone.white) - shown * tone.fill) * tone.gain
    else:
        value = value / tone.white if tone.divides else value * (1 / tone.white)
        value += weighted(spread(tone.fill), 1 - shown)
        if tone.clip:
            value = clamp(value, 0.0, 1.0)
        value = value * tone.gain + tone.bias
    write(line, at, end, value)


@inline
def fill_line(line: Pointer, start: int, end: int, tone: Tone) -> None:
    """Store the fill from ``start`` up to ``end``."""
    value = spread(tone.fill) * tone.gain + tone.bias
    for at in range(start, end, LANES):
        write(line, at, end, value)
