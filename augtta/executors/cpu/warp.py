"""Resampling for any map, a tile of the output at a time.

An output pixel reads a window of the source, each row of which is a few neighbouring elements. So the rows are loaded
as vectors and summed down, pixel by pixel. The sums are then transposed, and the pass across is whole vectors too.
Gathering each tap would be several times slower, and is left for the windows that cannot be loaded so.
"""

from typing import NamedTuple

import numpy as np

from augtta.batch import ADDRESS, HEIGHT, WIDTH
from augtta.executors.cpu.bilinear import is_simple
from augtta.executors.cpu.rows import Axis, Stored, interleaved, locate, make_axis, starting_at
from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.executors.cpu.taps import (
    centres,
    count_taps,
    deliver,
    find_taps,
    note,
    own_filter,
    read_tone,
    walk,
    weighted,
)
from augtta.jit import inline, kernel, subroutine
from augtta.jit.simd import (
    LANES,
    Pointer,
    Vector,
    advance,
    any_of,
    at_address,
    gather,
    holds_floats,
    load,
    load_half,
    minimum,
    pointer,
    prefetch,
    spread,
    store,
    store_half,
    transpose_four,
    where,
)
from augtta.plan.geometry import SHARP_CUBIC, WARPED

_ROWS = 14
_TILE = _ROWS * LANES
"""A tile is one vector wide. Each stage of the work is a short loop over all of it."""
_FOOTPRINT = 2**10
"""A tile has fewer rows where one column of its windows would exceed this many elements, and so the cache."""


class _Windows(NamedTuple):
    """The windows of one tile, and room for their sums."""

    across: Axis
    down: Axis
    length: int
    """The elements in one row of a window."""
    corners: Pointer
    """Where each window starts."""
    sums: Pointer
    """For each sixteen columns and each window, their sums."""
    columns: Pointer
    """For each of ``length`` columns, its sum in each window."""


@kernel
def resample_warped(
    pixels: np.ndarray,
    table: np.ndarray,
    base: int,
    white: float,
    stages: np.ndarray,
    forms: np.ndarray,
    filter: int,
    field: np.ndarray,
    clip: bool,
    tones: np.ndarray,
    out: int,
    out_table: np.ndarray,
    overlays: bool,
) -> None:
    """Write the WARPED samples that are not simple, as planar float32."""
    channels = len(tones)
    for sample in range(len(table)):
        source = pointer(stages[sample])
        kind = own_filter(source, filter)
        image = locate(pixels, table, base, sample, channels)
        if forms[sample] != WARPED or is_simple(image, source, kind, pixels.itemsize):
            continue
        height = out_table[sample, HEIGHT]
        width = out_table[sample, WIDTH]
        planes = at_address(tones, out + out_table[sample, ADDRESS])
        image, copy = interleaved(pixels, image, channels, source, height * width)
        taps_across = count_taps(source, image.axis, kind)
        taps_down = count_taps(source, 1 - image.axis, kind)
        length = (taps_across - 1) * image.pixel_stride + (image.together - 1) * image.channel_stride + 1
        room_across = floats((2 * taps_across + 1) * _TILE)
        room_down = floats((2 * taps_down + 1) * _TILE)
        corners = ints(_TILE)
        sums = floats(round_up(length) * _TILE)
        columns = floats(round_up(length) * _TILE)

        tile_rows = min(_ROWS, 1 + _FOOTPRINT // (length * taps_down))
        for top in range(0, height, tile_rows):
            rows = min(tile_rows, height - top)
            across = make_axis(room_across, taps_across, _TILE, rows * LANES)
            down = make_axis(room_down, taps_down, _TILE, rows * LANES)
            windows = _Windows(across, down, length, pointer(corners), pointer(sums), pointer(columns))
            along_x, along_y = (down, across) if image.axis else (across, down)
            for left in range(0, width, LANES):
                covered = spread(0)
                for row in range(rows):
                    walked = walk(source, stages.shape[1], kind, centres(left), spread(top + row + 0.5), pointer(field))
                    note(walked, along_x, along_y, row * LANES)
                    covered += walked[2] * walked[3]
                if overlays and not any_of(covered > 0):
                    continue
                find_taps(source, image.axis, kind, image.pixel_stride, across)
                find_taps(source, 1 - image.axis, kind, image.row_stride, down)
                unloaded = 0
                for channel in range(channels):
                    first = channel * image.channel_stride
                    if channel == 0 or image.together == 1:
                        unloaded = _sum_down(image, first, kind == SHARP_CUBIC, windows)
                    _sum_across(image, first, unloaded, windows)
                    tone = read_tone(tones, channel, white, clip, False, overlays)
                    for row in range(rows):
                        line = advance(planes, (channel * height + top + row) * width)
                        shown = load(across.shown, row * LANES) * load(down.shown, row * LANES)
                        deliver(line, left, width, load(windows.sums, row * LANES), shown, tone)
                        prefetch(line, rows * width + left)
        keep(copy, room_across, room_down, corners, sums, columns)


@subroutine
def _sum_down(image: Stored, first: int, confined: bool, windows: _Windows) -> int:
    """Fill the columns from the plane that starts at ``first``. Returns a bit for each row of the tile that failed.

    A window cannot be loaded if that would read past the image, or if an edge mode ``confined`` its taps apart.
    """
    across, down, length, corners, sums, columns = windows
    limit = image.span - first - round_up(length) - (down.taps - 1) * image.row_stride
    unloaded = 0
    for at in range(0, down.outputs, LANES):
        corner = load(across.places, at) + load(down.places, at)
        failed = any_of(corner > limit)
        if confined:
            failed |= _apart(across, at, image.pixel_stride) or _apart(down, at, image.row_stride)
        unloaded |= int(failed) << at // LANES
        store(corners, at, minimum(corner, limit))
    if unloaded == (1 << down.outputs // LANES) - 1:
        return unloaded

    start = advance(image.start, first)
    if down.taps > 4:
        _sum_many_rows(start, image.row_stride, length, corners, down, sums)
    for left in range(0, length, LANES):
        own = advance(sums, left * _TILE if down.taps > 4 else 0)
        if down.taps <= 4 and length - left <= LANES // 2:
            _sum_few_rows(advance(start, left), image.row_stride, corners, down, own, True)
        elif down.taps <= 4:
            _sum_few_rows(advance(start, left), image.row_stride, corners, down, own, False)
        for column in range(left, min(left + LANES, length), 4):
            for at in range(0, down.outputs, LANES):
                target = advance(columns, column * _TILE + at)
                transpose_four(advance(own, at * LANES + column - left), LANES, target, _TILE)
    return unloaded


@inline
def _apart(axis: Axis, at: int, step: int) -> bool:
    last = axis.taps - 1
    return any_of(load(axis.places, last * _TILE + at) - load(axis.places, at) != last * step)


@inline
def _sum_few_rows(start: Pointer, row_stride: int, corners: Pointer, down: Axis, sums: Pointer, half: bool) -> None:
    """Up to four rows, of sixteen columns or half as many. The compiler makes a loop for each number of rows."""
    below = corners[down.outputs - LANES] - corners[0]  # the tile there; the processor does not foresee a slanted path
    for tap in range(down.taps):
        for pixel in range(0, down.outputs, 4):
            prefetch(advance(start, below + tap * row_stride), corners[pixel])
    for pixel in range(down.outputs):
        corner = advance(start, corners[pixel])
        value = spread(-0.0)  # adding this takes no instruction
        for tap in range(4):
            if tap == 0 or tap < down.taps:
                row = load_half(corner, tap * row_stride) if half else load(corner, tap * row_stride)
                value += row * down.weights[tap * _TILE + pixel]
        if half:
            store_half(sums, pixel * LANES, value)
        else:
            store(sums, pixel * LANES, value)


@inline
def _sum_many_rows(start: Pointer, row_stride: int, length: int, corners: Pointer, down: Axis, sums: Pointer) -> None:
    """All columns, of four windows at once, so that no addition waits for the last."""
    ahead = corners[LANES - 1] - corners[0]  # the next tile
    for pixel in range(0, down.outputs, 4):
        own = advance(corners, pixel)
        for left in range(0, length, LANES):
            a = b = c = d = spread(0)
            line = advance(start, left)
            at = pixel
            while at < down.taps * down.pitch:  # a range would be unrolled until the registers spill
                prefetch(line, own[0] + ahead)
                prefetch(line, own[2] + ahead)
                a += load(line, own[0]) * down.weights[at]
                b += load(line, own[1]) * down.weights[at + 1]
                c += load(line, own[2]) * down.weights[at + 2]
                d += load(line, own[3]) * down.weights[at + 3]
                line = advance(line, row_stride)
                at += down.pitch
            for index, value in enumerate((a, b, c, d)):
                store(sums, left * _TILE + (pixel + index) * LANES, value)


@subroutine
def _sum_across(image: Stored, first: int, unloaded: int, windows: _Windows) -> None:
    """The tile's values for the channel that starts at ``first``, in the place of the sums."""
    across, down, _, _, sums, columns = windows
    own = advance(columns, first * _TILE if image.together > 1 else 0)
    step = image.pixel_stride * _TILE
    for at in range(0, across.outputs, LANES):
        value = load(own, at) * load(across.weights, at)
        column = advance(own, at)
        tap = at + across.pitch
        while tap < across.taps * across.pitch:
            column = advance(column, step)
            value += load(column, 0) * load(across.weights, tap)
            tap += across.pitch
        store(sums, at, value)
        if holds_floats(image.start) and any_of(where(value * 0 == 0, 0.0, 1.0) > 0):
            unloaded |= 1 << at // LANES  # a NaN may come from a tap without weight
    for at in range(0, across.outputs if unloaded else 0, LANES):
        if unloaded >> at // LANES & 1:
            store(sums, at, _gather(advance(image.start, first), starting_at(across, at), starting_at(down, at)))


@inline
def _gather(plane: Pointer, across: Axis, down: Axis) -> Vector:
    value = spread(0)
    if any_of(load(across.shown, 0) * load(down.shown, 0) != 0):
        for row in range(0, down.taps * _TILE, _TILE):
            for column in range(0, across.taps * _TILE, _TILE):
                weight = load(down.weights, row) * load(across.weights, column)
                value += weighted(gather(plane, load(down.places, row) + load(across.places, column)), weight)
    return value
