"""Resampling for any map, by gathering each tap for sixteen output pixels at a time."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from augtta.batch import ADDRESS, CHANNEL_STRIDE, HEIGHT, OFFSET, PIXEL_STRIDE, ROW_STRIDE, WIDTH
from augtta.executors.cpu.rows import Axis, sum_rows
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
    pointer,
    spread,
    to_floats,
)
from augtta.jit.vectors import write
from augtta.plan.geometry import LINEAR, WARPED
from augtta.plan.stages import BOTTOM, LEFT, RIGHT, TOP

_WIDE = 100
"""From how many taps a pixel on it pays to read rows and not to gather."""
_SPARSE = 8
"""From how many source pixels for each tap on it does not pay to pack them."""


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
    out: np.ndarray,
    out_table: np.ndarray,
) -> None:
    """Write the WARPED samples to ``out``, as planar float32."""
    channels = len(tones)
    for sample in range(len(table)):
        if forms[sample] != WARPED:
            continue
        source = pointer(stages[sample])
        height, width = out_table[sample, HEIGHT], out_table[sample, WIDTH]
        taps_x, taps_y = count_taps(source, 0, kind), count_taps(source, 1, kind)
        places, weights = ints((taps_x + taps_y) * LANES), floats((taps_x + taps_y) * LANES)
        stride, step_x, step_y = table[sample, CHANNEL_STRIDE], table[sample, PIXEL_STRIDE], table[sample, ROW_STRIDE]
        sums = floats((taps_x + 1) * max(step_x, 1) + 8 * LANES)
        tables, maps = (pointer(places), pointer(weights), pointer(sums)), (source, stages.shape[1], pointer(field))
        area = (source[RIGHT] - source[LEFT]) * (source[BOTTOM] - source[TOP])

        for group in range(0, channels, 3):
            count = min(3, channels - group)
            image = advance(at_address(pixels, table[sample, ADDRESS]), group * stride)
            second, third = min(1, count - 1) * stride, (count - 1) * stride
            planes = advance(pointer(out), out_table[sample, OFFSET] + group * height * width)
            target = planes, count, height, width, white, clip, pointer(tones[group])
            raw = image, image, second, third, step_x, step_y
            if taps_x * taps_y > _WIDE or area > _SPARSE * taps_x * taps_y * height * width:
                _warp(maps, kind, taps_x, taps_y, raw, tables, target)
                continue
            held, texels, packed_y, packed_x = _prepare(image, second, third, step_y, step_x, source)
            packed = image, texels, second, third, packed_x, packed_y
            # Constants let the compiler unroll the usual cases.
            if kind == LINEAR and taps_x == taps_y == 2:
                _warp(maps, LINEAR, 2, 2, packed, tables, target)
            elif kind == LINEAR and taps_x == taps_y == 3:
                _warp(maps, LINEAR, 3, 3, packed, tables, target)
            else:
                _warp(maps, kind, taps_x, taps_y, packed, tables, target)
            keep(held)
        keep(places, weights, sums)


@inline
def _warp(maps: Any, kind: int, taps_x: int, taps_y: int, pixel: Any, tables: Any, target: Any) -> None:
    """One group of up to three channels."""
    (source, depth, field), (_, texels, second, third, step_x, step_y) = maps, pixel
    places_x, weights_x, sums = tables
    planes, count, height, width, white, clip, tones = target
    places_y, weights_y = advance(places_x, taps_x * LANES), advance(weights_x, taps_x * LANES)
    tone_r, tone_g, tone_b = (
        read_tone(tones),
        read_tone(advance(tones, 3 * min(1, count - 1))),
        read_tone(advance(tones, 3 * (count - 1))),
    )
    for row in range(height):
        line = advance(planes, row * width)
        for left in range(0, width, LANES):
            x, y, cover_x, cover_y = walk(source, depth, kind, centres(left), spread(row + 0.5), field)
            r = g = b = shown = spread(0)
            if any_of(cover_x * cover_y > 0):
                shown = find_taps(source, 0, kind, taps_x, x, cover_x, step_x, places_x, weights_x, LANES)
                shown *= find_taps(source, 1, kind, taps_y, y, cover_y, step_y, places_y, weights_y, LANES)
                if taps_x * taps_y > _WIDE:
                    across = Axis(places_x, weights_x, weights_x, taps_x, LANES, 1)
                    down = Axis(places_y, weights_y, weights_y, taps_y, LANES, 1)
                    r, g, b = _by_rows(pixel, int(source[RIGHT] - 1) * step_x, across, down, sums)
                for j in range(0 if taps_x * taps_y > _WIDE else taps_y):
                    for i in range(taps_x):
                        weight = load(weights_y, j * LANES) * load(weights_x, i * LANES)
                        red, green, blue = _fetch(
                            texels, load(places_y, j * LANES) + load(places_x, i * LANES), second, third
                        )
                        r, g, b = r + red * weight, g + green * weight, b + blue * weight
            write(line, left, width, finish(r, shown, white, clip, tone_r))
            if count > 1:
                write(advance(line, height * width), left, width, finish(g, shown, white, clip, tone_g))
            if count > 2:
                write(advance(line, 2 * height * width), left, width, finish(b, shown, white, clip, tone_b))


@inline
def _by_rows(pixel: Any, last: int, across: Axis, down: Axis, sums: Pointer) -> tuple[Vector, Vector, Vector]:
    """A wide filter, pixel by pixel, whose rows are long enough to be vectors. ``last`` is the frame's last place."""
    image, _, second, third, step, _ = pixel
    together, columns = third < max(step, 1), advance(sums, 3 * LANES)
    for lane in range(LANES):
        first, reach = across.places[lane], third if together else 0
        length = across.places[(across.taps - 1) * LANES + lane] - first + reach + 1
        whole = (length + 4 * LANES - 1) // (4 * LANES) * (4 * LANES) if together else round_up(length)
        length = whole if first + whole <= last + reach else length  # whole vectors, where the row has the room
        own = Axis(advance(down.places, lane), advance(down.weights, lane), down.shown, down.taps, LANES, 1)
        for channel in range(3):
            offset = (0, second, third)[channel]
            if not (together and channel):
                sum_rows(advance(image, first + offset), length, own, columns)
            value, shifted = np.float32(0), advance(columns, offset * together - first)
            for tap in range(across.taps):
                value += shifted[across.places[tap * LANES + lane]] * across.weights[tap * LANES + lane]
            sums[channel * LANES + lane] = value
    return load(sums, 0), load(sums, LANES), load(sums, 2 * LANES)


def _prepare(image: Pointer, second: int, third: int, row_stride: int, pixel_stride: int, source: Pointer) -> Any:
    """What `_fetch` reads: its owner, its address, and its row and pixel strides.

    Bytes are packed three channels to a word, so that one gather fetches a whole pixel. Floats stay in place.
    """


def _fetch(texels: Pointer, places: Vector, second: int, third: int) -> Any:
    """Three channels of sixteen pixels."""


@overload(_prepare, strict=False)
def _prepare_for(image: Any, second: Any, third: Any, row_stride: Any, pixel_stride: Any, source: Any) -> Any:
    def pack(image: Any, second: Any, third: Any, row_stride: Any, pixel_stride: Any, source: Any) -> Any:
        left, top = int(source[LEFT]), int(source[TOP])
        width, height = int(source[RIGHT]) - left, int(source[BOTTOM]) - top
        words = ints(width * height)
        for row in range(height):
            line, packed = (
                advance(image, (top + row) * row_stride + left * pixel_stride),
                advance(pointer(words), row * width),
            )
            # Constant strides let the compiler vectorise the two usual layouts.
            if pixel_stride == 1:
                _pack_row(line, second, third, 1, width, packed)
            elif pixel_stride == 3 and second == 1 and third == 2:
                _pack_row(line, 1, 2, 3, width, packed)
            else:
                _pack_row(line, second, third, pixel_stride, width, packed)
        return words, advance(pointer(words), -top * width - left), width, 1

    def borrow(image: Any, second: Any, third: Any, row_stride: Any, pixel_stride: Any, source: Any) -> Any:
        return 0, image, row_stride, pixel_stride

    return pack if image.dtype == types.uint8 else borrow


@inline
def _pack_row(line: Pointer, second: int, third: int, step: int, width: int, words: Pointer) -> None:
    for at in range(width):
        words[at] = (
            np.int32(line[at * step])
            | np.int32(line[at * step + second]) << 8
            | np.int32(line[at * step + third]) << 16
        )


@overload(_fetch, strict=False, jit_options={"forceinline": True})
def _fetch_for(texels: Any, places: Any, second: Any, third: Any) -> Any:
    def packed(texels: Any, places: Any, second: Any, third: Any) -> Any:
        words = gather(texels, places)
        return to_floats(words & 255), to_floats((words >> 8) & 255), to_floats(words >> 16)

    def apart(texels: Any, places: Any, second: Any, third: Any) -> Any:
        first = gather(texels, places)
        if third == 0:
            return first, first, first
        return first, gather(advance(texels, second), places), gather(advance(texels, third), places)

    return packed if texels.dtype == types.int32 else apart
