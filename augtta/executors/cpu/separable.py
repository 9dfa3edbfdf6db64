"""Resampling for maps that keep the axes apart: crops, resizes, flips and quarter turns.

The filter runs down the rows, where memory is contiguous, for sixteen output rows at a time. That strip is then
transposed, so the pass across is whole vectors too and nothing is ever gathered.
"""

import numpy as np

from augtta.batch import CHANNEL_STRIDE, HEIGHT, OFFSET, PIXEL_STRIDE, ROW_STRIDE, WIDTH
from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.executors.cpu.taps import centres, count_taps, find_taps, finish, read_tone, walk
from augtta.jit import inline, kernel
from augtta.jit.simd import LANES, Pointer, advance, load, pointer, prefetch, spread, store, transpose
from augtta.jit.vectors import read, write
from augtta.plan.geometry import TURNED, WARPED


@kernel
def resample_separable(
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
    """Write the samples that are not WARPED to ``out``, as planar float32."""
    channels = len(tones)
    for sample in range(len(table)):
        if forms[sample] == WARPED:
            continue
        turned, source = forms[sample] == TURNED, pointer(stages[sample])
        height, width = out_table[sample, HEIGHT], out_table[sample, WIDTH]
        channel_stride, pixel_stride = table[sample, CHANNEL_STRIDE], table[sample, PIXEL_STRIDE]
        # "Across" and "down" are the source's axes.
        across, down = (height, width) if turned else (width, height)
        taps_x, taps_y = count_taps(source, 0, kind), count_taps(source, 1, kind)

        pitch = round_up(max(height, width))
        places, weights = ints((taps_x + taps_y) * pitch), floats((taps_x + taps_y + 2) * pitch)
        places_x, places_y = pointer(places), advance(pointer(places), taps_x * pitch)
        weights_x, weights_y = pointer(weights), advance(pointer(weights), taps_x * pitch)
        shown_x, shown_y = advance(weights_y, taps_y * pitch), advance(weights_y, (taps_y + 1) * pitch)
        for at in range(0, pitch, LANES):  # walking the diagonal gives both axes
            x, y, cover_x, cover_y = walk(source, stages.shape[1], kind, centres(at), centres(at), pointer(field))
            shown = find_taps(
                source, 0, kind, x, cover_x, pixel_stride, advance(places_x, at), advance(weights_x, at), pitch
            )
            store(shown_x, at, shown)
            step = table[sample, ROW_STRIDE]
            store(
                shown_y,
                at,
                find_taps(source, 1, kind, y, cover_y, step, advance(places_y, at), advance(weights_y, at), pitch),
            )

        # Interleaved channels share one pass down.
        together = channels if channel_stride * (channels - 1) < max(pixel_stride, 1) else 1
        first, last = _extent(places_x, taps_x, pitch, across)
        length = last - first + (together - 1) * channel_stride + 1
        row_pitch = round_up(length) | LANES  # an odd number of cache lines, so that the rows do not collide
        strips = floats(2 * LANES * row_pitch + 2 * LANES * LANES)
        rows, columns = pointer(strips), advance(pointer(strips), LANES * row_pitch)
        tile = advance(columns, LANES * row_pitch)
        flipped = advance(tile, LANES * LANES)

        for group in range(0, channels, together):
            image = advance(pointer(pixels), table[sample, OFFSET] + group * channel_stride + first)
            for top in range(0, down, LANES):
                count = min(LANES, down - top)
                for row in range(count):
                    at = top + row
                    ahead = places_y[min(at + LANES, down - 1)] - places_y[at]
                    _down(
                        image,
                        length,
                        ahead,
                        advance(places_y, at),
                        advance(weights_y, at),
                        taps_y,
                        pitch,
                        advance(rows, row * row_pitch),
                    )
                for row in range(count, LANES):  # leftovers could be denormal, which is slow
                    for at in range(0, length, LANES):
                        store(rows, row * row_pitch + at, spread(0))
                for at in range(0, length, LANES):
                    transpose(advance(rows, at), row_pitch, advance(columns, at * LANES), LANES)

                for channel in range(group, group + together):
                    strip = advance(columns, ((channel - group) * channel_stride - first) * LANES)
                    plane = advance(pointer(out), out_table[sample, OFFSET] + channel * height * width)
                    tone, strip_shown = read_tone(pointer(tones[channel])), load(shown_y, top)
                    for left in range(0, across, LANES):
                        filled = min(LANES, across - left)
                        _across(strip, advance(places_x, left), advance(weights_x, left), taps_x, pitch, filled, tile)
                        if turned:
                            for row in range(filled):
                                value = finish(
                                    load(tile, row * LANES), strip_shown * shown_x[left + row], white, clip, tone
                                )
                                write(advance(plane, (left + row) * width), top, width, value)
                        else:
                            transpose(tile, LANES, flipped, LANES)
                            for row in range(count):
                                value = finish(
                                    load(flipped, row * LANES),
                                    load(shown_x, left) * shown_y[top + row],
                                    white,
                                    clip,
                                    tone,
                                )
                                write(advance(plane, (top + row) * width), left, width, value)
                                prefetch(plane, (top + LANES + row) * width + left)
        keep(places, weights, strips)


@inline
def _extent(places: Pointer, taps: int, pitch: int, count: int) -> tuple[int, int]:
    first = last = places[0]
    for tap in range(taps):
        for at in range(tap * pitch, tap * pitch + count):
            first, last = min(first, places[at]), max(last, places[at])
    return first, last


@inline
def _down(
    image: Pointer, length: int, ahead: int, places: Pointer, weights: Pointer, taps: int, pitch: int, row: Pointer
) -> None:
    """One output row as a weighted sum of source rows, four vectors at a time while they last."""
    blocked = length - length % (4 * LANES)
    for at in range(0, blocked, 4 * LANES):
        a = b = c = d = spread(0)
        for tap in range(taps):
            line, weight = advance(image, places[tap * pitch] + at), weights[tap * pitch]
            prefetch(line, ahead)
            a, b = a + load(line, 0) * weight, b + load(line, LANES) * weight
            c, d = c + load(line, 2 * LANES) * weight, d + load(line, 3 * LANES) * weight
        store(row, at, a)
        store(row, at + LANES, b)
        store(row, at + 2 * LANES, c)
        store(row, at + 3 * LANES, d)
    for at in range(blocked, length, LANES):
        a = spread(0)
        for tap in range(taps):
            a += read(advance(image, places[tap * pitch]), at, length) * weights[tap * pitch]
        store(row, at, a)


@inline
def _across(
    strip: Pointer, places: Pointer, weights: Pointer, taps: int, pitch: int, count: int, tile: Pointer
) -> None:
    """``count`` output columns, each a weighted sum of the strip's columns."""
    if taps == 2:  # constants let the compiler unroll the usual cases
        _columns(strip, places, weights, 2, pitch, count, tile)
    elif taps == 3:
        _columns(strip, places, weights, 3, pitch, count, tile)
    elif taps == 4:
        _columns(strip, places, weights, 4, pitch, count, tile)
    else:
        _columns(strip, places, weights, taps, pitch, count, tile)


@inline
def _columns(
    strip: Pointer, places: Pointer, weights: Pointer, taps: int, pitch: int, count: int, tile: Pointer
) -> None:
    for column in range(count):
        value = spread(0)
        for tap in range(taps):
            value += load(strip, places[tap * pitch + column] * LANES) * weights[tap * pitch + column]
        store(tile, column * LANES, value)
