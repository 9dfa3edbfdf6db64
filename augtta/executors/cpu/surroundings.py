"""What the rarer colour steps need of a whole plane."""

import math
from collections.abc import Callable

import numpy as np

from augtta.executors.cpu.inputs import Group, filtered, plane, summary, tile_tables
from augtta.executors.cpu.maths import (
    SPELLINGS,
    bind,
    kernel_weight,
    limited_count,
    nearest_level,
    quantise,
    whole_level,
)
from augtta.executors.cpu.rows import Axis
from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.executors.cpu.whole import filter_row, pad_axis, pad_row
from augtta.jit import inline, subroutine
from augtta.jit.simd import (
    LANES,
    Pointer,
    Vector,
    advance,
    any_of,
    gather,
    lanes,
    load,
    maximum,
    minimum,
    pointer,
    spread,
    store,
    to_floats,
    to_ints,
    total,
    where,
)
from augtta.jit.vectors import read, write
from augtta.plan.stages import REFLECT
from augtta.plan.steps import KIND, TERMS
from augtta.primitives import colour, shapes
from augtta.primitives.jpeg import BLOCK, MATRICES
from augtta.primitives.tracing import Source

_BAND = 32
"""How many rows are padded at a time, so that they stay in the cache."""
_EXPLICIT = shapes.explicit.number
_SQUARE = BLOCK * BLOCK


def _exchanges(count: int) -> list[tuple[int, int]]:
    """Batcher's network for sorting (Knuth's algorithm 5.2.2 M)."""
    pairs = []
    top = 1 << (count - 1).bit_length() - 1
    for stride in (top >> shift for shift in range(top.bit_length())):
        reach, wanted, distance = top, 0, stride
        while distance:
            pairs += [(first, first + distance) for first in range(count - distance) if first & stride == wanted]
            reach, wanted, distance = reach // 2, stride, reach - stride
    return pairs


def _sorting_median(side: int) -> Callable[..., Vector]:
    """A function of a window's corner and its pitch. It leaves out the exchanges that do not reach the middle."""
    count = side * side
    needed = {count // 2}
    exchanges: list[tuple[int, int]] = []
    for pair in reversed(_exchanges(count)):
        if needed.intersection(pair):
            needed.update(pair)
            exchanges.insert(0, pair)
    source = Source(f"median_of_{count}", "corner, pitch", SPELLINGS)
    values = [source.assign(f"load(corner, {tap // side} * pitch + {tap % side})") for tap in range(count)]
    unknown = source.assign(f"({' + '.join(map(str, values))}) * 0")  # NaN if the window has one
    for low, high in exchanges:
        both = f"{values[low]}, {values[high]}"
        values[low] = source.assign(f"minimum({both})")
        values[high] = source.assign(f"maximum({both})")
    source.write(f"return {values[count // 2]} + {unknown}")
    return bind(source)


_median_of_9 = _sorting_median(3)
_median_of_25 = _sorting_median(5)


@inline
def prepare(step: Pointer, group: Group) -> None:
    """As `whole.prepare`."""
    need = int(step[KIND]) // colour.PER_NEED
    terms = advance(step, TERMS)
    for channel in range(group.last + 1):
        values = plane(group, channel)
        if need == colour.MOMENTS:
            _find_moments(values, group.area, summary(group, channel))
        elif need == colour.TILE_TABLES and channel < terms[5]:
            _equalize_tiles(values, group.height, group.width, terms, tile_tables(group, channel))
        elif need in (colour.CONVOLUTION, colour.MEDIAN):
            _filter(values, group.height, group.width, need == colour.MEDIAN, terms, filtered(group, channel))
        elif need == colour.COMPRESSION:
            _compress(values, group.height, group.width, terms[0], pointer(MATRICES[min(channel, 1)]))


@subroutine
def _find_moments(values: Pointer, area: int, out: Pointer) -> None:
    mean = variance = 0.0
    for _ in range(2):  # the second time about the mean, where squares lose no digits
        count = sums = squares = 0.0
        for start in range(0, area, 64 * LANES):
            counts = firsts = seconds = spread(0)
            for at in range(start, min(start + 64 * LANES, area), LANES):
                value = read(values, at, area)
                known = (value * 0 == 0) & (lanes() < area - at)
                offset = where(known, value - mean, 0.0)
                counts += where(known, 1.0, 0.0)
                firsts += offset
                seconds += offset * offset
            count += total(counts)
            sums += total(firsts)
            squares += total(seconds)
        variance = (squares - sums * sums / count) / count
        mean = np.float32(mean + sums / count)  # type: ignore[assignment]
    out[0] = mean
    out[1] = math.sqrt(max(variance, 0.0))


@subroutine
def _equalize_tiles(values: Pointer, height: int, width: int, terms: Pointer, tables: Pointer) -> None:
    tile_width, tile_height, columns, rows = int(terms[0]), int(terms[1]), int(terms[2]), int(terms[3])
    across, _ = pad_axis(width, 0, columns * tile_width, REFLECT)
    down, _ = pad_axis(height, 0, rows * tile_height, REFLECT)
    room = ints(round_up(max(width, columns * tile_width)))
    levels = pointer(room)
    counts = np.empty((columns, 2, 256), np.int32)  # two histograms, so that a flat area does not wait on one counter
    for tile_row in range(rows):
        counts[:] = 0
        for row in range(tile_row * tile_height, (tile_row + 1) * tile_height):
            line = advance(values, down[row] * width)
            for at in range(0, width, LANES):
                store(levels, at, to_ints(nearest_level(read(line, at, width))))
            for at in range(width, columns * tile_width):
                levels[at] = levels[across[at]]
            for column in range(columns):
                own = advance(pointer(counts), column * 512)
                for at in range(column * tile_width, (column + 1) * tile_width):
                    own[(at & 1) * 256 + levels[at]] += 1
        for column in range(columns):
            own = advance(pointer(counts), column * 512)
            table = advance(tables, (tile_row * columns + column) * 256)
            excess = spread(0)
            for at in range(0, 256, LANES):
                store(table, at, to_floats(load(own, at) + load(own, 256 + at)))
                excess += maximum(load(table, at) - terms[4], 0.0)
            for at in range(0, 256, LANES):
                store(table, at, limited_count(load(table, at), to_floats(lanes() + at), terms[4], total(excess)))
            so_far = 0.0
            for level in range(256):
                so_far += table[level]
                table[level] = so_far * (1 / (tile_width * tile_height))
    keep(room, counts)


@subroutine
def _filter(values: Pointer, height: int, width: int, median: bool, terms: Pointer, out: Pointer) -> None:
    """A convolution or a median, on bands of rows that are copied with their borders."""
    radius = int(terms[0])
    side = 2 * radius + 1
    pitch = round_up(width + 2 * radius)
    across, shown_across = pad_axis(width, -radius, width + 2 * radius, terms[1])
    down, shown_down = pad_axis(height, -radius, height + 2 * radius, terms[1])
    band = np.zeros((_BAND + side + 1) * pitch, np.float32)
    starts = ints(side * side)
    weights = floats(side * side + LANES)
    spare = floats(LANES)
    taps = _find_taps(radius, pitch, median, terms, pointer(starts), pointer(weights))
    axis = Axis(pointer(starts), pointer(weights), pointer(weights), taps, 1, 1)
    for top in range(0, height, _BAND):
        rows = min(_BAND, height - top)
        for row in range(rows + 2 * radius):
            source = advance(values, down[top + row] * width)
            line = advance(pointer(band), row * pitch)
            pad_row(source, width, radius, radius, pointer(across), pointer(shown_across), line)
            for at in range(0, 0 if shown_down[top + row] else pitch, LANES):
                store(line, at, spread(0))
        for row in range(rows):
            corner = advance(pointer(band), row * pitch)
            target = advance(out, (top + row) * width)
            if median:
                for at in range(0, width, LANES):
                    window = advance(corner, at)
                    if radius == 1:
                        value = _median_of_9(window, pitch)
                    elif radius == 2:
                        value = _median_of_25(window, pitch)
                    else:
                        value = _median(window, axis)
                    write(target, at, width, value)
            else:
                filter_row(corner, width, axis, target, pointer(spare))
    keep(across, shown_across, band, starts, weights, spare)


@inline
def _find_taps(radius: int, pitch: int, median: bool, terms: Pointer, starts: Pointer, weights: Pointer) -> int:
    """The taps that have weight. Returns how many they are."""
    taps = 0
    sums = 0.0
    for row in range(2 * radius + 1):
        for left in range(0, 2 * radius + 1, LANES):
            x = to_floats(lanes() + (left - radius))
            first = taps
            weight = kernel_weight(terms[2], advance(terms, 3), x, spread(row - radius), terms[0])
            store(weights, first, spread(1) if median else weight)
            for column in range(min(LANES, 2 * radius + 1 - left)):
                if abs(weights[first + column]) > 1e-9:
                    starts[taps] = row * pitch + left + column
                    weights[taps] = weights[first + column]
                    sums += weights[taps]
                    taps += 1
    for tap in range(taps if terms[2] != _EXPLICIT else 0):
        weights[tap] /= sums
    return taps


@inline
def _median(corner: Pointer, axis: Axis) -> Vector:
    """Halve the range in which the median lies, and draw its ends in to values that occur, until they meet."""
    low = spread(np.inf)
    high = spread(-np.inf)
    unknown = spread(0)
    for tap in range(axis.taps):
        value = load(corner, axis.places[tap])
        low = minimum(value, low)
        high = maximum(value, high)
        unknown += value * 0
    low += unknown
    while any_of(low < high):
        middle = low * 0.5 + high * 0.5
        middle = where(middle < high, middle, low)
        below, above, count = low, high, lanes() * 0
        for tap in range(axis.taps):
            value = load(corner, axis.places[tap])
            lower = value <= middle
            count += where(lower, lanes() * 0 + 1, lanes() * 0)
            below = maximum(where(lower, value, low), below)
            above = minimum(where(lower, high, value), above)
        in_lower_half = 2 * count > axis.taps
        high = where(in_lower_half, below, high)
        low = where(in_lower_half, low, above) + unknown
    return low


@subroutine
def _compress(values: Pointer, height: int, width: int, scale: float, matrices: Pointer) -> None:
    """In place. A block repeats the image's last row and column where it passes them."""
    room = floats(2 * _SQUARE)
    block = pointer(room)
    other = advance(block, _SQUARE)
    for top in range(0, height, BLOCK):
        for left in range(0, width, BLOCK):
            for row in range(BLOCK):
                line = advance(values, min(top + row, height - 1) * width)
                value = load(line, left) if left + BLOCK <= width else gather(line, minimum(lanes() + left, width - 1))
                store(block, row * BLOCK, whole_level(value))
            _multiply(matrices, block, other)
            _multiply(other, advance(matrices, _SQUARE), block)
            for at in range(0, _SQUARE, BLOCK):
                store(block, at, quantise(load(block, at), load(matrices, 2 * _SQUARE + at), scale))
            _multiply(advance(matrices, 3 * _SQUARE), block, other)
            _multiply(other, advance(matrices, 4 * _SQUARE), block)
            for row in range(min(BLOCK, height - top)):
                write(advance(values, (top + row) * width), left, width, load(block, row * BLOCK))
    keep(room)


@subroutine
def _multiply(left: Pointer, right: Pointer, out: Pointer) -> None:
    """Two 16×16 matrices, four rows at a time."""
    for at in range(0, _SQUARE, 4 * BLOCK):
        a = b = c = d = spread(0)
        for inner in range(BLOCK):
            row = load(right, inner * BLOCK)
            a += row * left[at + inner]
            b += row * left[at + BLOCK + inner]
            c += row * left[at + 2 * BLOCK + inner]
            d += row * left[at + 3 * BLOCK + inner]
        for index, value in enumerate((a, b, c, d)):
            store(out, at + index * BLOCK, value)
