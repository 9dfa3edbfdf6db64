"""Resampling for maps that keep the axes apart: crops, resizes, flips and quarter turns.

The filter runs down the rows, where memory is contiguous, for sixteen output rows at a time. That strip is then
transposed, so the pass across is whole vectors too and nothing is ever gathered. Both passes fetch the next
strip's memory ahead, since the processor does not foresee sixteen interleaved streams.
"""

import numpy as np

from augtta.batch import ADDRESS, HEIGHT, WIDTH
from augtta.executors.cpu.rows import Axis, Stored, is_rgb, locate, make_axis, starting_at, sum_rows
from augtta.executors.cpu.scratch import floats, keep, round_up
from augtta.executors.cpu.taps import Tone, centres, count_taps, deliver, find_taps, note, own_filter, read_tone, walk
from augtta.jit import inline, kernel
from augtta.jit.simd import (
    LANES,
    Pointer,
    Vector,
    advance,
    any_of,
    at_address,
    gather,
    holds_floats,
    lanes,
    load,
    load_rgb,
    load_rgbx,
    pointer,
    prefetch,
    reverse,
    spread,
    store,
    transpose,
    where,
)
from augtta.plan.geometry import NEAREST, TURNED, WARPED, WHOLE


@kernel
def resample_separable(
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
) -> None:
    """Write the samples that are not WARPED, as planar float32. The tables count from ``base`` and ``out``."""
    for sample in range(len(table)):
        if forms[sample] == WARPED:
            continue
        source = pointer(stages[sample])
        image = locate(pixels, table, base, sample, len(tones))
        kind = NEAREST if forms[sample] >= WHOLE else own_filter(source, filter)
        turned = (forms[sample] == TURNED) != image.axis  # whether the rows in memory become the output's columns
        height = out_table[sample, HEIGHT]
        width = out_table[sample, WIDTH]
        taps_across = count_taps(source, image.axis, kind)
        taps_down = count_taps(source, 1 - image.axis, kind)
        pitch = round_up(max(height, width))
        room_across = floats((2 * taps_across + 1) * pitch)
        room_down = floats((2 * taps_down + 1) * pitch)
        across = make_axis(room_across, taps_across, pitch, height if turned else width)
        down = make_axis(room_down, taps_down, pitch, width if turned else height)
        along_x, along_y = (down, across) if image.axis else (across, down)
        for at in range(0, pitch, LANES):  # walking the diagonal gives both axes
            note(walk(source, stages.shape[1], kind, centres(at), centres(at), pointer(field)), along_x, along_y, at)
        find_taps(source, image.axis, kind, image.pixel_stride, across)
        find_taps(source, 1 - image.axis, kind, image.row_stride, down)
        if holds_floats(image.start):
            _avoid_idle_taps(across)
            _avoid_idle_taps(down)

        planes = at_address(tones, out + out_table[sample, ADDRESS])
        if kind == NEAREST and not turned and image.pixel_stride == 1:
            _pick(image, across, down, white, clip, tones, planes)
        elif forms[sample] >= WHOLE and not turned and is_rgb(image):
            _pick_rgb(image, across, down, white, tones, planes)
        else:
            _filter(image, across, down, turned, white, clip, tones, planes)
        keep(room_across, room_down)


@inline
def _avoid_idle_taps(axis: Axis) -> None:
    """Make taps without weight read what another reads, so that they bring no NaN of their own."""
    for output in range(axis.outputs if axis.taps > 1 else 0):
        used = axis.places[output]
        for at in range(output, axis.taps * axis.pitch, axis.pitch):
            used = axis.places[at] if axis.weights[at] != 0 else used
        for at in range(output, axis.taps * axis.pitch, axis.pitch):
            axis.places[at] = axis.places[at] if axis.weights[at] != 0 else used


@inline
def _deliver(image: Stored, line: Pointer, at: int, end: int, value: Vector, shown: Vector, tone: Tone) -> None:
    deliver(line, at, end, where(shown != 0, value, 0.0) if holds_floats(image.start) else value, shown, tone)


@inline
def _pick(
    image: Stored, across: Axis, down: Axis, white: float, clip: bool, tones: np.ndarray, planes: Pointer
) -> None:
    """One tap a pixel on planar pixels: rows are copied, forwards or backwards, wherever they can be."""
    width = across.outputs
    for channel in range(len(tones)):
        tone = read_tone(tones, channel, white, clip, True, False)
        for row in range(down.outputs):
            line = advance(image.start, channel * image.channel_stride + down.places[row])
            target = advance(planes, (channel * down.outputs + row) * width)
            row_shown = down.shown[row]
            ahead = down.places[min(row + 1 + 1024 // width, down.outputs - 1)] - down.places[row]
            for left in range(0, width, LANES):
                places = load(across.places, left)
                first = across.places[left]
                prefetch(line, first + ahead)  # the processor does not foresee a flip
                if not any_of(places != lanes() + first):
                    value = load(line, first)
                elif not any_of(places != first - lanes()):
                    value = reverse(load(line, first - (LANES - 1)))
                else:
                    value = gather(line, places)
                shown = load(across.shown, left) * row_shown
                _deliver(image, target, left, width, value * shown, shown, tone)


@inline
def _pick_rgb(image: Stored, across: Axis, down: Axis, white: float, tones: np.ndarray, planes: Pointer) -> None:
    """As `_pick`, for three interleaved channels."""
    width = across.outputs
    area = width * down.outputs
    step = image.pixel_stride
    red = read_tone(tones, 0, white, False, True, False)
    green = read_tone(tones, 1, white, False, True, False)
    blue = read_tone(tones, 2, white, False, True, False)
    for row in range(down.outputs):
        line = advance(image.start, down.places[row])
        target = advance(planes, row * width)
        last = image.span - down.places[row] - step * LANES
        ahead = down.places[min(row + 1 + 1024 // width, down.outputs - 1)] - down.places[row]
        for left in range(0, width, LANES):
            places = load(across.places, left)
            first = across.places[left]
            prefetch(line, first + ahead)
            backwards = not any_of(places != first - lanes() * step)
            first -= step * (LANES - 1) * backwards
            if first <= last and (backwards or not any_of(places != lanes() * step + first)):
                r, g, b = load_rgb(line, first) if step == 3 else load_rgbx(line, first)
                if backwards:
                    r, g, b = reverse(r), reverse(g), reverse(b)
            else:
                r, g, b = gather(line, places), gather(advance(line, 1), places), gather(advance(line, 2), places)
            shown = load(across.shown, left) * down.shown[row]
            _deliver(image, target, left, width, r * shown, shown, red)
            _deliver(image, advance(target, area), left, width, g * shown, shown, green)
            _deliver(image, advance(target, 2 * area), left, width, b * shown, shown, blue)


@inline
def _filter(
    image: Stored, across: Axis, down: Axis, turned: bool, white: float, clip: bool, tones: np.ndarray, planes: Pointer
) -> None:
    width = down.outputs if turned else across.outputs
    first, last = _extent(across)
    length = last - first + (image.together - 1) * image.channel_stride + 1
    row_pitch = round_up(length) | LANES  # an odd number of cache lines, so that the rows do not collide
    strips = floats(2 * LANES * row_pitch + 2 * LANES * LANES)
    rows = pointer(strips)
    columns = advance(rows, LANES * row_pitch)
    tile = advance(columns, LANES * row_pitch)
    flipped = advance(tile, LANES * LANES)

    for group in range(0, len(tones), image.together):
        start = advance(image.start, group * image.channel_stride + first)
        for top in range(0, down.outputs, LANES):
            count = min(LANES, down.outputs - top)
            for row in range(count):
                sum_rows(start, length, starting_at(down, top + row), advance(rows, row * row_pitch))
            for at in range(count * row_pitch, LANES * row_pitch, LANES):  # leftovers could be denormal, which is slow
                store(rows, at, spread(0))
            for at in range(0, length, LANES):
                transpose(advance(rows, at), row_pitch, advance(columns, at * LANES), LANES)

            for channel in range(group, group + image.together):
                strip = advance(columns, ((channel - group) * image.channel_stride - first) * LANES)
                plane = advance(planes, channel * across.outputs * down.outputs)
                tone = read_tone(tones, channel, white, clip, True, False)
                for left in range(0, across.outputs, LANES):
                    _across(strip, starting_at(across, left), tile)
                    if turned:
                        for row in range(min(LANES, across.outputs - left)):
                            shown = load(down.shown, top) * across.shown[left + row]
                            line = advance(plane, (left + row) * width)
                            _deliver(image, line, top, width, load(tile, row * LANES), shown, tone)
                    else:
                        transpose(tile, LANES, flipped, LANES)
                        for row in range(count):
                            shown = load(across.shown, left) * down.shown[top + row]
                            line = advance(plane, (top + row) * width)
                            _deliver(image, line, left, width, load(flipped, row * LANES), shown, tone)
                            prefetch(plane, (top + LANES + row) * width + left)
    keep(strips)


@inline
def _extent(axis: Axis) -> tuple[int, int]:
    first = last = axis.places[0]
    for tap in range(axis.taps):
        for at in range(tap * axis.pitch, tap * axis.pitch + axis.outputs):
            first = min(first, axis.places[at])
            last = max(last, axis.places[at])
    return first, last


@inline
def _across(strip: Pointer, axis: Axis, tile: Pointer) -> None:
    """Up to sixteen output columns, each a weighted sum of the strip's columns."""
    if axis.taps == 2:  # constants let the compiler unroll the usual cases
        _columns(strip, axis, 2, tile)
    elif axis.taps == 3:
        _columns(strip, axis, 3, tile)
    elif axis.taps == 4:
        _columns(strip, axis, 4, tile)
    else:
        _columns(strip, axis, axis.taps, tile)


@inline
def _columns(strip: Pointer, axis: Axis, taps: int, tile: Pointer) -> None:
    for column in range(min(LANES, axis.outputs)):
        value = spread(0)
        for tap in range(taps):
            at = tap * axis.pitch + column
            value += load(strip, axis.places[at] * LANES) * axis.weights[at]
        store(tile, column * LANES, value)
