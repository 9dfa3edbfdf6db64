"""Warps whose pixels read one source pixel, or two by two. One gather fetches both of a row, with their channels."""

import numpy as np

from augtta.batch import ADDRESS, HEIGHT, WIDTH
from augtta.executors.cpu.points import Points, find_corners, find_points, make_points
from augtta.executors.cpu.rows import Stored, fetch_frame, interleaved, is_rgb, is_sparse, locate
from augtta.executors.cpu.scratch import floats, ints, keep, round_up
from augtta.executors.cpu.taps import Tone, count_taps, deliver, fill_line, own_filter, read_tone, weighted
from augtta.jit import inline, kernel
from augtta.jit.simd import (
    LANES,
    Pointer,
    Vector,
    advance,
    any_of,
    at_address,
    gather,
    gather_pairs,
    gather_two_words,
    gather_words,
    holds_floats,
    load,
    pointer,
    prefetch,
    to_floats,
    where,
)
from augtta.plan.geometry import CUBIC, NEAREST, WARPED
from augtta.plan.stages import SCALE_X, SCALE_Y

_STRIP = 384
"""A wide image is written in strips, since the source rows that a whole slanted row meets would leave the cache."""
_Four = tuple[Vector, Vector, Vector, Vector]


@inline
def is_simple(image: Stored, source: Pointer, kind: int, itemsize: int) -> bool:
    """Whether a sample is one for this file's kernel."""
    if kind == NEAREST:
        return True
    two_by_two = kind < CUBIC and count_taps(source, 0, kind) == count_taps(source, 1, kind) == 2
    unscaled = source[SCALE_X] == source[SCALE_Y] == 1
    return two_by_two and unscaled and (image.pixel_stride == 1 or (itemsize == 1 and is_rgb(image)))


@kernel
def resample_bilinear(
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
) -> int:
    """Write the simple WARPED samples as planar float32. Returns how many WARPED ones are left."""
    channels = len(tones)
    left = 0
    for sample in range(len(table)):
        if forms[sample] != WARPED:
            continue
        source = pointer(stages[sample])
        kind = own_filter(source, filter)
        height = out_table[sample, HEIGHT]
        width = out_table[sample, WIDTH]
        image = locate(pixels, table, base, sample, channels)
        if not is_simple(image, source, kind, pixels.itemsize):
            left += 1
            continue
        in_bytes = not holds_floats(image.start) and pixels.itemsize == 1
        if base == 0 and (channels == 1 or image.together > 1):  # the others are about to be copied, or cached
            fetch_frame(image, source, pixels.itemsize, height * width)
        image, copy = interleaved(pixels, image, channels, source, height * width) if in_bytes else (image, pixels)
        rgb = in_bytes and is_rgb(image)
        planes = at_address(tones, out + out_table[sample, ADDRESS])
        nearest = kind == NEAREST
        sparse = is_sparse(source, height * width)
        room = floats(3 * round_up(width))
        corners = ints(round_up(width))
        points, in_memory = make_points(pointer(room), round_up(width), image)
        strip = width if width <= 2 * _STRIP else _STRIP
        for index in range(-(-width // strip) * height):
            first, row = index // height * strip, index % height
            last = min(first + strip, width)
            start, end = find_points(source, stages.shape[1], kind, row, (first, last), pointer(field), points)
            find_corners(image, source, nearest, in_memory, start, end, pointer(corners))
            if sparse:
                _fetch_taps(image, channels, nearest, pointer(corners), start, end)
            line = advance(planes, row * width)
            for channel in range(channels):
                tone = read_tone(tones, channel, white, clip, nearest, overlays)
                own = advance(line, channel * height * width)
                if not overlays:
                    fill_line(own, first, start, tone)
                    fill_line(own, end, last, tone)
                for at in range(first, last if strip < width else first, LANES):
                    prefetch(own, at + 2 * width)
                if not rgb:
                    _sample_plane(image, channel, nearest, in_memory, pointer(corners), (start, end), own, tone)
            if rgb:
                red = read_tone(tones, 0, white, clip, nearest, overlays)
                green = read_tone(tones, 1, white, clip, nearest, overlays)
                blue = read_tone(tones, 2, white, clip, nearest, overlays)
                span = start, end, height * width
                _sample_rgb(image, nearest, in_memory, pointer(corners), span, line, (red, green, blue))
        keep(copy, room, corners)
    return left


@inline
def _fetch_taps(image: Stored, channels: int, nearest: bool, corners: Pointer, start: int, end: int) -> None:
    """Ask for a row's taps together. Where each misses the cache, a gather would wait for them one by one."""
    for channel in range(channels // image.together):
        plane = advance(image.start, channel * image.channel_stride)
        for at in range(start, end):
            prefetch(plane, corners[at])
            if not nearest:
                prefetch(plane, corners[at] + image.row_stride)


@inline
def _blend(first: Vector, second: Vector, share: Vector, careful: bool) -> Vector:
    if careful:  # of NaN, and of exact values at both ends
        return weighted(first, 1 - share) + weighted(second, share)
    return first + (second - first) * share


@inline
def _interpolate(taps: _Four, points: Points, at: int, careful: bool) -> Vector:
    across = load(points.x, at)
    upper = _blend(taps[0], taps[1], across, careful)
    return _blend(upper, _blend(taps[2], taps[3], across, careful), load(points.y, at), careful)


@inline
def _tap_by_tap(plane: Pointer, image: Stored, nearest: bool, corner: Vector, points: Points, at: int) -> Vector:
    """For the image's end, past which a wider gather would read."""
    first = gather(plane, corner)
    if nearest:
        return first
    below = advance(plane, image.row_stride)
    right = corner + image.pixel_stride
    taps = first, gather(plane, right), gather(below, corner), gather(below, right)
    return _interpolate(taps, points, at, holds_floats(plane))


@inline
def _sample_plane(
    image: Stored,
    channel: int,
    nearest: bool,
    points: Points,
    corners: Pointer,
    span: tuple[int, int],
    line: Pointer,
    tone: Tone,
) -> None:
    start, end = span
    plane = advance(image.start, channel * image.channel_stride)
    careful = holds_floats(plane)
    limit = image.span - channel * image.channel_stride - image.row_stride - 4
    for at in range(start, end, LANES):
        corner = load(corners, at)
        if (nearest and careful) or any_of(corner > limit):
            value = _tap_by_tap(plane, image, nearest, corner, points, at)
        elif nearest:
            value = gather_pairs(plane, corner)[0]
        else:
            taps = gather_pairs(plane, corner) + gather_pairs(advance(plane, image.row_stride), corner)
            value = _interpolate(taps, points, at, careful)
        cover = load(points.cover, at)
        deliver(line, at, end, weighted(value, cover) if careful else value * cover, cover, tone)


@inline
def _sample_rgb(
    image: Stored,
    nearest: bool,
    points: Points,
    corners: Pointer,
    span: tuple[int, int, int],
    line: Pointer,
    tones: tuple[Tone, Tone, Tone],
) -> None:
    start, end, area = span
    limit = image.span - image.row_stride - 8
    below = advance(image.start, image.row_stride)
    for at in range(start, end, LANES):
        corner = load(corners, at)
        cover = load(points.cover, at)
        if any_of(corner > limit):
            for channel in range(3):
                value = _tap_by_tap(advance(image.start, channel), image, nearest, corner, points, at)
                deliver(advance(line, channel * area), at, end, value * cover, cover, tones[channel])
            continue
        if nearest:
            words = gather_words(image.start, corner)
            r, g, b = _byte(words, 0), _byte(words, 1), _byte(words, 2)
        else:
            pixels = _two_pixels(image.start, image, corner) + _two_pixels(below, image, corner)
            r = _interpolate(_bytes(pixels, 0), points, at, False)
            g = _interpolate(_bytes(pixels, 1), points, at, False)
            b = _interpolate(_bytes(pixels, 2), points, at, False)
        deliver(line, at, end, r * cover, cover, tones[0])
        deliver(advance(line, area), at, end, g * cover, cover, tones[1])
        deliver(advance(line, 2 * area), at, end, b * cover, cover, tones[2])


@inline
def _two_pixels(start: Pointer, image: Stored, corner: Vector) -> tuple[Vector, Vector]:
    """A word for each of two neighbours, whose three low bytes are its channels."""
    low, high = gather_two_words(start, corner)
    return low, where(image.pixel_stride == 4, high, (low >> 24) | (high << 8))


@inline
def _byte(words: Vector, index: int) -> Vector:
    return to_floats((words >> 8 * index) & 255)


@inline
def _bytes(words: _Four, index: int) -> _Four:
    return _byte(words[0], index), _byte(words[1], index), _byte(words[2], index), _byte(words[3], index)


@kernel
def fill_images(tones: np.ndarray, out: int, out_table: np.ndarray) -> None:
    """Make the images all fill, for layers to be laid over."""
    for sample in range(len(out_table)):
        area = out_table[sample, HEIGHT] * out_table[sample, WIDTH]
        planes = at_address(tones, out + out_table[sample, ADDRESS])
        for channel in range(len(tones)):
            fill_line(advance(planes, channel * area), 0, area, read_tone(tones, channel, 1.0, False, False, False))
