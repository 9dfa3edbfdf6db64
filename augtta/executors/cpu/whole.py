"""The colour steps that need a whole plane: its statistics, or each pixel's neighbours."""

import math

import numpy as np

from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.executors.cpu.taps import centres, confine
from augtta.jit import inline
from augtta.jit.simd import (
    LANES,
    Pointer,
    Vector,
    advance,
    floor,
    gather,
    lanes,
    largest,
    load,
    maximum,
    minimum,
    pointer,
    smallest,
    spread,
    store,
    to_ints,
    total,
    where,
)
from augtta.jit.vectors import clamp, read, write
from augtta.plan import steps
from augtta.plan.steps import KIND, TERMS

_SUMMED = 4096
"""How many values are summed in float32 before they join the float64 total."""


@inline
def level(value: Vector) -> Vector:
    """The 8-bit level."""
    return floor(clamp(value * 255 + steps.LEVEL_SLACK, 0.0, 255.0))


@inline
def mean_grey(planes: Pointer, count: int, area: int) -> float:
    """The mean grey of a group of ``count`` planes."""
    result = 0.0
    for channel in range(3):
        plane = advance(planes, min(channel, count - 1) * area)
        for start in range(0, area, _SUMMED):
            sums = spread(0)
            for at in range(start, min(start + _SUMMED, area), LANES):
                sums += read(plane, at, area)
            result += total(sums) * steps.GREY[channel]
    return result / area


@inline
def apply(step: Pointer, plane: Pointer, height: int, width: int) -> None:
    """Run one such step, without its clamp."""
    t = advance(step, TERMS)
    if step[KIND] == steps.STRETCH:
        _stretch(plane, height * width, t[0] != 0)
    elif step[KIND] == steps.EQUALIZE:
        _equalize(plane, height * width)
    elif step[KIND] == steps.SHARPEN:
        _sharpen(plane, height, width, t[0])
    elif step[KIND] in (steps.BLUR_X, steps.BLUR_Y):
        _blur(plane, height, width, step[KIND] == steps.BLUR_X, t[0], int(t[1]), t[2])


@inline
def _stretch(plane: Pointer, area: int, keep_flat: bool) -> None:
    lows = highs = spread(plane[0])
    for at in range(0, area, LANES):
        value = where(lanes() < area - at, read(plane, at, area), plane[0])
        lows, highs = minimum(lows, value), maximum(highs, value)
    low, high = smallest(lows), largest(highs)
    flat = high - low <= steps.FLAT_RANGE * max(-low, high, 1.0)
    if not (flat and keep_flat):
        gain = 0.0 if flat else 1 / (high - low + steps.STRETCH_SLACK)
        for at in range(0, area, LANES):
            write(plane, at, area, (read(plane, at, area) - low) * gain)


@inline
def _equalize(plane: Pointer, area: int) -> None:
    counts, table, held = np.zeros((4, 256), np.int32), floats(256), ints(round_up(area))
    levels = pointer(held)
    for at in range(0, area, LANES):
        store(levels, at, to_ints(level(read(plane, at, area))))
    for at in range(area):  # four histograms, so that a flat area does not wait on one counter
        pointer(counts)[(at & 3) * 256 + levels[at]] += 1
    brightest = 0
    for value in range(256):
        counts[0, value] += counts[1, value] + counts[2, value] + counts[3, value]
        brightest = counts[0, value] or brightest
    share, darker = (area - brightest) // 255, 0
    if share:
        for value in range(256):
            table[value] = min((darker + share // 2) // share, 255) / 255
            darker += counts[0, value]
        for at in range(0, area, LANES):
            write(plane, at, area, gather(pointer(table), load(levels, at)))
    keep(table, held)


@inline
def _copy(source: Pointer, target: Pointer, count: int) -> None:
    for at in range(0, count, LANES):
        write(target, at, count, read(source, at, count))


@inline
def _sharpen(plane: Pointer, height: int, width: int, factor: float) -> None:
    pitch = round_up(width) + LANES
    held = np.zeros(3 * pitch, np.float32)  # the last three rows as they were
    for row in range(height):
        _copy(advance(plane, row * width), advance(pointer(held), row % 3 * pitch), width)
        if row >= 2:
            for left in range(1, width - 1, LANES):
                centre = load(pointer(held), (row - 1) % 3 * pitch + left)
                sums = centre * 4
                for line in range(3):
                    for shift in range(-1, 2):
                        sums += load(pointer(held), line * pitch + left + shift)
                write(
                    advance(plane, (row - 1) * width),
                    left,
                    width - 1,
                    centre + (centre - sums * (1 / 13)) * (factor - 1),
                )
    keep(held)


@inline
def _blur(plane: Pointer, height: int, width: int, across: bool, sigma: float, taps: int, edge: float) -> None:
    before, length = (taps - 1) // 2, width if across else height
    weights, sums = floats(taps), 0.0
    for tap in range(taps):
        weight = math.exp(-((tap - before) ** 2) / (2.0 * sigma * sigma))
        weights[tap], sums = weight if weight > 1e-9 else 0.0, sums + weight
    first = 0
    while weights[first] == 0:  # a narrow Gaussian in a wide window has few taps that count
        first += 1
    last = min(taps, 2 * before - first + 1 + (first == 0))
    for tap in range(taps):
        weights[tap] /= sums

    # The plane, or one row, is copied with its borders. Then each tap is a plain shift.
    padded = length + taps - 1
    places, shown = ints(round_up(padded)), floats(round_up(padded))
    for at in range(0, padded, LANES):
        place, cover = confine(edge, 0.0, float(length), 1.0, centres(at - before), True)
        store(pointer(places), at, to_ints(place))
        store(pointer(shown), at, cover)
    pitch = round_up(width + taps) + 4 * LANES
    held = np.zeros(pitch if across else padded * pitch, np.float32)
    copy = pointer(held)
    if not across:
        for row in range(padded):
            if shown[row]:
                _copy(advance(plane, places[row] * width), advance(copy, row * pitch), width)
    for row in range(height):
        line = advance(plane, row * width)
        if across:
            _copy(line, advance(copy, before), width)
            for border in range(taps - 1):
                at = border if border < before else border + width
                copy[at] = line[places[at]] * shown[at]
        _filter(
            advance(copy, 0 if across else row * pitch),
            1 if across else pitch,
            pointer(weights),
            first,
            last,
            line,
            width,
        )
    keep(weights, held)


@inline
def _filter(source: Pointer, step: int, weights: Pointer, first: int, last: int, line: Pointer, width: int) -> None:
    for left in range(0, width, 4 * LANES):
        a = b = c = d = spread(0)
        for tap in range(first, last):
            at, weight = advance(source, left + tap * step), weights[tap]
            a, b = a + load(at, 0) * weight, b + load(at, LANES) * weight
            c, d = c + load(at, 2 * LANES) * weight, d + load(at, 3 * LANES) * weight
        write(line, left, width, a)
        write(line, left + LANES, width, b)
        write(line, left + 2 * LANES, width, c)
        write(line, left + 3 * LANES, width, d)
