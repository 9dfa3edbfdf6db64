"""Resampling for any map, sixteen output pixels at a time.

An output pixel reads a window of the source, each row of which is a few neighbouring elements. So the rows are loaded
as vectors and summed down, pixel by pixel. The sixteen sums are then transposed, and the pass across is whole vectors
too. Gathering each tap would be several times slower, and is left for windows that cannot be loaded so.
"""

import numpy as np

from augtta.batch import HEIGHT, OFFSET, WIDTH
from augtta.executors.cpu.rows import Axis, Stored, locate, make_axis
from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.executors.cpu.taps import centres, count_taps, find_taps, finish, read_tone, walk
from augtta.jit import inline, kernel
from augtta.jit.simd import (
    LANES,
    Pointer,
    Vector,
    advance,
    any_of,
    at_address,
    gather,
    load,
    load_half,
    pointer,
    prefetch,
    spread,
    store,
    store_half,
    transpose_four,
)
from augtta.jit.vectors import write
from augtta.plan.geometry import LINEAR, SHARP_CUBIC, WARPED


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
        image = locate(pixels, table, sample, channels)
        height = out_table[sample, HEIGHT]
        width = out_table[sample, WIDTH]
        planes = advance(at_address(tones, out), out_table[sample, OFFSET])
        taps_across = count_taps(source, image.axis, kind)
        taps_down = count_taps(source, 1 - image.axis, kind)
        places = ints((taps_across + taps_down + 2) * LANES)
        weights = floats((taps_across + taps_down + 2) * LANES)
        across = make_axis(pointer(places), pointer(weights), 0, taps_across, LANES, LANES)
        down = make_axis(pointer(places), pointer(weights), taps_across + 1, taps_down, LANES, LANES)
        length = (taps_across - 1) * image.pixel_stride + (image.together - 1) * image.channel_stride + 1
        held = floats((LANES + round_up(length)) * LANES)
        tile = pointer(held)
        columns = advance(tile, LANES * LANES)

        for row in range(height):
            for left in range(0, width, LANES):
                x, y, cover_x, cover_y = walk(
                    source, stages.shape[1], kind, centres(left), spread(row + 0.5), pointer(field)
                )
                if image.axis:
                    x, y = y, x
                shown = cover_x * cover_y
                visible = any_of(shown > 0)
                if visible and kind == LINEAR:  # a constant takes the choice of the filter out of the loops
                    shown = _find_windows(source, LINEAR, image, x, y, shown, across, down)
                elif visible:
                    shown = _find_windows(source, kind, image, x, y, shown, across, down)
                for group in range(0, channels, image.together):
                    first = group * image.channel_stride
                    start = advance(image.start, first)
                    loadable = visible and _loadable(image, kind, across, down, image.span - first - round_up(length))
                    if loadable:
                        _sum_windows(start, image.row_stride, length, across, down, tile, columns)
                    for channel in range(group, group + image.together):
                        offset = (channel - group) * image.channel_stride
                        value = spread(0)
                        if loadable:
                            for tap in range(taps_across):
                                column = load(columns, (offset + tap * image.pixel_stride) * LANES)
                                value += column * load(across.weights, tap * LANES)
                        elif visible:
                            value = _gather_taps(advance(start, offset), across, down)
                        value = finish(value, shown, white, clip, read_tone(pointer(tones), channel))
                        write(advance(planes, (channel * height + row) * width), left, width, value)
        keep(places, weights, held)


@inline
def _find_windows(
    source: Pointer, kind: int, image: Stored, x: Vector, y: Vector, cover: Vector, across: Axis, down: Axis
) -> Vector:
    """Fill both axes. Returns the share of each pixel that is not fill."""
    shown = find_taps(source, image.axis, kind, x, cover, image.pixel_stride, across)
    return shown * find_taps(source, 1 - image.axis, kind, y, spread(1), image.row_stride, down)


@inline
def _loadable(image: Stored, kind: int, across: Axis, down: Axis, limit: int) -> bool:
    """Whether each window's taps are neighbours, and its last row starts no later than ``limit``."""
    if kind == SHARP_CUBIC and (_scattered(across, image.pixel_stride) or _scattered(down, image.row_stride)):
        return False
    return not any_of(load(across.places, 0) + load(down.places, (down.taps - 1) * LANES) > limit)


@inline
def _scattered(axis: Axis, step: int) -> bool:
    return any_of(load(axis.places, (axis.taps - 1) * LANES) - load(axis.places, 0) != (axis.taps - 1) * step)


@inline
def _sum_windows(
    start: Pointer, row_stride: int, length: int, across: Axis, down: Axis, tile: Pointer, columns: Pointer
) -> None:
    """Sum the windows down. ``columns`` gets a vector for each of their ``length`` columns, with a lane a window."""
    corners = advance(across.places, across.taps * LANES)
    store(corners, 0, load(across.places, 0) + load(down.places, 0))
    for at in range(0, length, LANES):
        if length - at <= LANES // 2:
            _sum_down(advance(start, at), row_stride, corners, down, tile, True)
        else:
            _sum_down(advance(start, at), row_stride, corners, down, tile, False)
        for column in range(at, min(at + LANES, length), 4):
            transpose_four(advance(tile, column - at), LANES, advance(columns, column * LANES), LANES)


@inline
def _sum_down(start: Pointer, row_stride: int, corners: Pointer, down: Axis, tile: Pointer, half: bool) -> None:
    """A row of the tile for each window. Four are summed at once, so that no addition waits for the last."""
    ahead = corners[LANES - 1] - corners[0]  # the processor does not foresee a slanted path
    for lane in range(0, LANES, 4):
        a = b = c = d = spread(0)
        for tap in range(down.taps):
            line = advance(start, tap * row_stride)
            weights = advance(down.weights, tap * LANES + lane)
            a += _fetch(line, corners[lane], ahead, half) * weights[0]
            b += _fetch(line, corners[lane + 1], ahead, half) * weights[1]
            c += _fetch(line, corners[lane + 2], ahead, half) * weights[2]
            d += _fetch(line, corners[lane + 3], ahead, half) * weights[3]
        _put(tile, lane, a, half)
        _put(tile, lane + 1, b, half)
        _put(tile, lane + 2, c, half)
        _put(tile, lane + 3, d, half)


@inline
def _fetch(line: Pointer, place: int, ahead: int, half: bool) -> Vector:
    prefetch(advance(line, ahead), place)
    return load_half(line, place) if half else load(line, place)


@inline
def _put(tile: Pointer, row: int, value: Vector, half: bool) -> None:
    if half:
        store_half(tile, row * LANES, value)
    else:
        store(tile, row * LANES, value)


@inline
def _gather_taps(plane: Pointer, across: Axis, down: Axis) -> Vector:
    value = spread(0)
    for row in range(0, down.taps * LANES, LANES):
        for column in range(0, across.taps * LANES, LANES):
            weight = load(down.weights, row) * load(across.weights, column)
            value += gather(plane, load(down.places, row) + load(across.places, column)) * weight
    return value
