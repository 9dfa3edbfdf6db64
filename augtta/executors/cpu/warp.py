"""Resampling for any map, a tile of the output at a time.

An output pixel reads a window of the source, each row of which is a few neighbouring elements. So the rows are loaded
as vectors and summed down, pixel by pixel. The sums are then transposed, and the pass across is whole vectors too.
Gathering each tap would be several times slower, and is left for the windows that cannot be loaded so.
"""

from typing import NamedTuple

import numpy as np

from augtta.batch import HEIGHT, OFFSET, WIDTH
from augtta.executors.cpu.rows import Axis, Stored, locate, make_axis, starting_at
from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.executors.cpu.taps import centres, count_taps, find_taps, finish, read_tone, walk
from augtta.executors.cpu.writing import interleave
from augtta.jit import inline, kernel, subroutine
from augtta.jit.simd import (
    LANES,
    Pointer,
    Vector,
    advance,
    any_of,
    at_address,
    gather,
    gather_words,
    load,
    load_half,
    minimum,
    pointer,
    prefetch,
    spread,
    store,
    store_half,
    to_floats,
    transpose_four,
)
from augtta.jit.vectors import write
from augtta.plan.geometry import NEAREST, SHARP_CUBIC, WARPED
from augtta.plan.stages import LEFT, RIGHT

_ROWS = 14
_TILE = _ROWS * LANES
"""A tile is one vector wide. Each stage of the work is a short loop over all of it."""
_SPARSE = 8
"""From how many source pixels for each output pixel on it does not pay to interleave three planes first."""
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
    white: float,
    stages: np.ndarray,
    forms: np.ndarray,
    kind: int,
    field: np.ndarray,
    clip: bool,
    tones: np.ndarray,
    out: int,
    out_table: np.ndarray,
) -> None:
    """Write the WARPED samples to the address ``out``, as planar float32."""
    channels = len(tones)
    for sample in range(len(table)):
        if forms[sample] != WARPED:
            continue
        source = pointer(stages[sample])
        height = out_table[sample, HEIGHT]
        width = out_table[sample, WIDTH]
        planes = advance(at_address(tones, out), out_table[sample, OFFSET])
        image, copy = _interleaved(pixels, locate(pixels, table, sample, channels), channels, source, height * width)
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
                for row in range(rows):
                    y = spread(top + row + 0.5)
                    walk(source, stages.shape[1], kind, centres(left), y, pointer(field), along_x, along_y, row * LANES)
                find_taps(source, image.axis, kind, image.pixel_stride, across)
                find_taps(source, 1 - image.axis, kind, image.row_stride, down)
                unloaded = 0
                for channel in range(channels):
                    first = channel * image.channel_stride
                    if channel == 0 or image.together == 1:
                        unloaded = _sum_down(image, first, kind == SHARP_CUBIC, pixels.itemsize, windows)
                    _sum_across(image, first, unloaded, windows)
                    tone = read_tone(tones, channel, white, clip, kind == NEAREST)
                    for row in range(rows):
                        line = advance(planes, (channel * height + top + row) * width)
                        shown = load(across.shown, row * LANES) * load(down.shown, row * LANES)
                        write(line, left, width, finish(load(windows.sums, row * LANES), shown, tone))
                        prefetch(line, rows * width + left)
        keep(copy, room_across, room_down, corners, sums, columns)


@inline
def _interleaved(
    pixels: np.ndarray, image: Stored, channels: int, source: Pointer, outputs: int
) -> tuple[Stored, np.ndarray]:
    """The image, or a copy of the frame of three planes in which one load serves all, and the copy's memory."""
    left = int(source[LEFT + image.axis])
    top = int(source[LEFT + 1 - image.axis])
    width = int(source[RIGHT + image.axis]) - left
    height = int(source[RIGHT + 1 - image.axis]) - top
    pitch = 3 * width
    planar = channels == 3 and image.together == 1 and image.pixel_stride == 1
    if not planar or width * height > _SPARSE * outputs or (top + height + 1) * pitch + 3 * left >= 2**31 - LANES:
        return image, pixels
    copy = np.empty(height * pitch + LANES, pixels.dtype)
    for row in range(height):
        line = advance(image.start, (top + row) * image.row_stride + left)
        interleave(line, image.channel_stride, 3, width, advance(pointer(copy), row * pitch))
    before = top * pitch + 3 * left
    return Stored(advance(pointer(copy), -before), image.axis, 3, pitch, 1, 3, before + len(copy)), copy


@subroutine
def _sum_down(image: Stored, first: int, confined: bool, itemsize: int, windows: _Windows) -> int:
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
    if itemsize == down.taps == 1 and length <= 4:  # one gather fetches all of sixteen windows
        for at in range(0, down.outputs, LANES):
            words = gather_words(start, load(corners, at))
            for column in range(4):
                store(columns, column * _TILE + at, to_floats(words >> 8 * column & 255) * load(down.weights, at))
        return unloaded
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
                value += gather(plane, load(down.places, row) + load(across.places, column)) * weight
    return value
