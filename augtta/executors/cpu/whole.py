"""What a colour step may need of a whole plane: its statistics, its equalising table, or each pixel's neighbours."""

import math

import numpy as np

from augtta.executors.cpu.inputs import Group, filtered, plane, summary
from augtta.executors.cpu.maths import confine, level
from augtta.executors.cpu.rows import Axis, sum_rows
from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.executors.cpu.taps import centres
from augtta.jit import inline, subroutine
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
from augtta.plan.steps import BLUR_X, BLUR_Y, CLAMP, COLUMNS, KIND, TERMS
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
def blur_twice(step: Pointer, group: Group) -> bool:
    """If this step and the next only blur, do both, to the filtered planes and back. Returns whether they do."""
    following = advance(step, COLUMNS)
    for own in (step, following):
        if own[CLAMP] or (own[KIND] != BLUR_X and own[KIND] != BLUR_Y):
            return False
    for channel in range(group.last + 1):
        values = plane(group, channel)
        _blur(values, group.height, group.width, step[KIND] == BLUR_X, advance(step, TERMS), group.filtered)
        _blur(group.filtered, group.height, group.width, following[KIND] == BLUR_X, advance(following, TERMS), values)
    return True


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
    lows = spread(np.inf)
    highs = spread(-np.inf)
    for at in range(0, area, LANES):
        value = where(lanes() < area - at, read(values, at, area), values[0])
        lows = minimum(value, lows)
        highs = maximum(value, highs)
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
def pad_axis(length: int, first: int, count: int, edge: float) -> tuple[np.ndarray, np.ndarray]:
    """For ``count`` places from ``first`` on, which may lie outside the axis: where each reads, and 0 if it is fill."""
    places = ints(round_up(count))
    shown = floats(round_up(count))
    for at in range(0, count, LANES):
        place, cover = confine(edge, pointer(shown), centres(at + first), spread(1), 0.0, float(length), 1.0, True)
        store(pointer(places), at, to_ints(place))
        store(pointer(shown), at, cover)
    return places, shown


@inline
def pad_row(row: Pointer, width: int, before: int, after: int, places: Pointer, shown: Pointer, out: Pointer) -> None:
    """Copy a row with its borders, as `pad_axis` gave them."""
    _copy(row, advance(out, before), width)
    for border in range(before + after):
        at = border if border < before else border + width
        out[at] = row[places[at]] if shown[at] else 0.0


@inline
def filter_row(source: Pointer, width: int, axis: Axis, out: Pointer, spare: Pointer) -> None:
    """As `sum_rows`, but it writes nothing past the row. ``spare`` has room for a vector."""
    sum_rows(source, width, axis, out if width >= LANES else spare)
    if width < LANES:
        _copy(spare, out, width)


@subroutine
def _blur(values: Pointer, height: int, width: int, across: bool, terms: Pointer, out: Pointer) -> None:
    weights, first = _gaussian(terms[0], int(terms[1]))
    taps = len(weights)
    length = width if across else height
    places, shown = pad_axis(length, first, length + taps - 1, terms[2])

    # Across, a row is copied with its borders and the taps are shifts of the copy. Down, they are the plane's rows.
    line = floats(width + taps)
    spare = floats(LANES)
    starts = ints(taps)
    shares = floats(taps)
    axis = Axis(pointer(starts), pointer(shares), pointer(shares), taps, 1, 1)
    for row in range(height):
        source = advance(values, row * width) if across else values
        if across:
            pad_row(source, width, -first, taps - 1 + first, pointer(places), pointer(shown), pointer(line))
        for tap in range(taps):
            starts[tap] = tap if across else places[row + tap] * width
            shares[tap] = weights[tap] if across else weights[tap] * shown[row + tap]
        filter_row(pointer(line) if across else source, width, axis, advance(out, row * width), pointer(spare))
    keep(places, shown, line, spare, starts, shares)
