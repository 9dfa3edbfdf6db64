"""What a colour step may need of a whole plane: its statistics, its equalising table, or each pixel's neighbours."""

import math

import numpy as np

from augtta.executors.cpu.inputs import Group, filtered, plane, summary
from augtta.executors.cpu.maths import confine, level
from augtta.executors.cpu.rows import Axis, sum_rows
from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.executors.cpu.taps import centres
from augtta.jit import inline
from augtta.jit.simd import (
    LANES,
    Pointer,
    advance,
    lanes,
    largest,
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
from augtta.jit.vectors import read, write
from augtta.plan.steps import KIND, TERMS
from augtta.primitives import colour

_SUMMED = 4096
"""How many values are summed in float32 before they join the float64 total."""


@inline
def prepare(step: Pointer, group: Group) -> None:
    """Fill the group's summaries or its filtered planes with what the step needs."""
    need = int(step[KIND]) // colour.PER_NEED
    if need == colour.MEAN:
        group.summaries[0] = _mean_grey(group)
        return
    for channel in range(group.last + 1):
        values = plane(group, channel)
        if need == colour.RANGE:
            _find_range(values, group.area, summary(group, channel))
        elif need == colour.EQUALIZING_TABLE:
            _equalize(values, group.area, summary(group, channel))
        elif need == colour.SMOOTHING:
            _smooth(values, group.height, group.width, filtered(group, channel))
        elif need in (colour.BLUR_X, colour.BLUR_Y):
            across = need == colour.BLUR_X
            _blur(values, group.height, group.width, across, advance(step, TERMS), filtered(group, channel))


@inline
def _mean_grey(group: Group) -> float:
    result = 0.0
    for channel in range(3):
        for start in range(0, group.area, _SUMMED):
            sums = spread(0)
            for at in range(start, min(start + _SUMMED, group.area), LANES):
                sums += read(plane(group, channel), at, group.area)
            result += total(sums) * colour.GREY[channel]
    return result / group.area


@inline
def _find_range(values: Pointer, area: int, ends: Pointer) -> None:
    lows = highs = spread(values[0])
    for at in range(0, area, LANES):
        value = where(lanes() < area - at, read(values, at, area), values[0])
        lows = minimum(lows, value)
        highs = maximum(highs, value)
    ends[0] = smallest(lows)
    ends[1] = largest(highs)


@inline
def _equalize(values: Pointer, area: int, table: Pointer) -> None:
    counts = np.zeros((4, 256), np.int32)  # four histograms, so that a flat area does not wait on one counter
    levels = ints(round_up(area))
    for at in range(0, area, LANES):
        store(pointer(levels), at, to_ints(level(read(values, at, area))))
    for at in range(area):
        pointer(counts)[(at & 3) * 256 + pointer(levels)[at]] += 1
    brightest = darker = 0
    for value in range(256):
        counts[0, value] += counts[1, value] + counts[2, value] + counts[3, value]
        brightest = counts[0, value] or brightest
    share = (area - brightest) // 255
    for value in range(256):
        table[value] = min((darker + share // 2) // share, 255) / 255 if share else -1
        darker += counts[0, value]
    keep(levels)


@inline
def _copy(source: Pointer, target: Pointer, count: int) -> None:
    for at in range(0, count, LANES):
        write(target, at, count, read(source, at, count))


@inline
def _smooth(values: Pointer, height: int, width: int, out: Pointer) -> None:
    """Rows run on into each other, and the outer pixels are put right afterwards."""
    end = (height - 1) * width - 1
    for at in range(width + 1, end, LANES):
        sums = read(values, at, end) * 4
        for row in range(-1, 2):
            for column in range(-1, 2):
                sums += read(advance(values, row * width + column), at, end)
        store(out, at, sums * (1 / 13))
    for row in range(height):
        for column in range(0, width, max(width - 1, 1) if 0 < row < height - 1 else 1):
            out[row * width + column] = values[row * width + column]


@inline
def _gaussian(sigma: float, taps: int) -> tuple[np.ndarray, int]:
    """The weights that count, of which a narrow Gaussian in a wide window has few, and the first one's offset."""
    before = (taps - 1) // 2
    reach = int(min(sigma * math.sqrt(2 * math.log(1e9)), taps))
    first = -min(before, reach)
    weights = floats(taps)[: min(taps - 1 - before, reach) - first + 1]
    sums = 0.0
    for tap in range(len(weights)):
        weights[tap] = math.exp(-((first + tap) ** 2) / (2.0 * sigma * sigma))
        sums += weights[tap]
    for tap in range(len(weights)):
        weights[tap] /= sums
    return weights, first


@inline
def _blur(values: Pointer, height: int, width: int, across: bool, terms: Pointer, out: Pointer) -> None:
    weights, first = _gaussian(terms[0], int(terms[1]))
    taps = len(weights)
    length = width if across else height

    # Where each place of the padded axis reads, and whether it is fill.
    padded = round_up(length + taps - 1)
    places = ints(padded)
    shown = floats(padded)
    for at in range(0, padded, LANES):
        place, cover = confine(terms[2], terms, centres(at + first), spread(1), 0.0, float(length), 1.0, True)
        store(pointer(places), at, to_ints(place))
        store(pointer(shown), at, cover)

    # Across, a row is copied with its borders and the taps are shifts of the copy. Down, they are the plane's rows.
    line = floats(padded)
    starts = ints(taps)
    shares = floats(taps)
    axis = Axis(pointer(starts), pointer(shares), pointer(shares), taps, 1, 1)
    for row in range(height):
        source = advance(values, row * width) if across else values
        if across:
            _copy(source, advance(pointer(line), -first), width)
            for border in range(taps - 1):
                at = border if border < -first else border + width
                line[at] = source[places[at]] * shown[at]
        for tap in range(taps):
            starts[tap] = tap if across else places[row + tap] * width
            shares[tap] = weights[tap] if across else weights[tap] * shown[row + tap]
        sum_rows(pointer(line) if across else source, width, axis, advance(out, row * width))
    keep(line, starts, shares)
