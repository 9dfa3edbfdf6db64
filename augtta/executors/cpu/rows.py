"""An image as it lies in memory, and filtering down its rows, which are contiguous."""

from typing import NamedTuple

import numpy as np

from augtta.batch import ADDRESS, CHANNEL_STRIDE, HEIGHT, PIXEL_STRIDE, ROW_STRIDE, WIDTH
from augtta.executors.cpu.writing import interleave
from augtta.jit import inline, kernel
from augtta.jit.simd import LANES, Pointer, advance, at_address, load, pointer, prefetch, spread, store
from augtta.jit.vectors import read
from augtta.plan.stages import BOTTOM, LEFT, RIGHT, TOP

_FETCHED = 2**22
"""The most bytes that are fetched ahead."""
_SPARSE = 8
"""From how many source pixels for each output pixel on it does not pay to copy or to fetch a whole frame."""


class Stored(NamedTuple):
    """A source image. Its rows in memory are its columns if it is transposed, as a photo that EXIF turned is."""

    start: Pointer
    axis: int
    """The axis along which those rows run: 0 for x, and 1 for y."""
    pixel_stride: int
    row_stride: int
    channel_stride: int
    together: int
    """How many channels one row holds: all if they are interleaved, or else 1."""
    span: int
    """The elements from the first to the last."""


@inline
def locate(pixels: np.ndarray, table: np.ndarray, base: int, sample: int, channels: int) -> Stored:
    """One image of a batch's table, whose addresses count from ``base``. ``pixels`` gives its type."""
    step_x = table[sample, PIXEL_STRIDE]
    step_y = table[sample, ROW_STRIDE]
    channel_stride = table[sample, CHANNEL_STRIDE]
    reach = channel_stride * (channels - 1)
    together = channels if reach < max(min(step_x, step_y), 1) else 1
    span = (table[sample, HEIGHT] - 1) * step_y + (table[sample, WIDTH] - 1) * step_x + reach + 1
    start = at_address(pixels, base + table[sample, ADDRESS])
    return Stored(start, int(step_y < step_x), min(step_x, step_y), max(step_x, step_y), channel_stride, together, span)


@inline
def is_rgb(image: Stored) -> bool:
    """Whether each pixel is three neighbouring elements, and perhaps one of padding."""
    return image.together == 3 and image.channel_stride == 1 and 3 <= image.pixel_stride <= 4


@inline
def is_sparse(source: Pointer, outputs: int) -> bool:
    """Whether so many outputs read only a small share of the frame."""
    return int(source[RIGHT] - source[LEFT]) * int(source[BOTTOM] - source[TOP]) > _SPARSE * outputs


@inline
def interleaved(
    pixels: np.ndarray, image: Stored, channels: int, source: Pointer, outputs: int
) -> tuple[Stored, np.ndarray]:
    """The image, or a copy of the frame of three planes in which one load serves all, and the copy's memory."""
    left = int(source[LEFT + image.axis])
    top = int(source[LEFT + 1 - image.axis])
    width = int(source[RIGHT + image.axis]) - left
    height = int(source[RIGHT + 1 - image.axis]) - top
    pitch = 3 * width + 64 * (3 * width % 512 < 64)  # so that the rows do not collide in the cache
    planar = channels == 3 and image.together == 1 and image.pixel_stride == 1
    if not planar or is_sparse(source, outputs) or (top + height + 1) * pitch + 3 * left >= 2**31 - LANES:
        return image, pixels
    copy = np.empty(height * pitch + LANES, pixels.dtype)
    for row in range(height):
        line = advance(image.start, (top + row) * image.row_stride + left)
        interleave(line, image.channel_stride, 3, width, advance(pointer(copy), row * pitch))
    before = top * pitch + 3 * left
    return Stored(advance(pointer(copy), -before), image.axis, 3, pitch, 1, 3, before + len(copy)), copy


@inline
def fetch_frame(image: Stored, source: Pointer, itemsize: int, outputs: int) -> None:
    """Bring an interleaved frame into the cache, if most of it will be read. No processor foresees a slanted path."""
    left, top = int(source[LEFT + image.axis]), int(source[LEFT + 1 - image.axis])
    width, height = int(source[RIGHT + image.axis]) - left, int(source[RIGHT + 1 - image.axis]) - top
    if not is_sparse(source, outputs) and width * height * image.pixel_stride * itemsize <= _FETCHED:
        for row in range(top, top + height):
            line = advance(image.start, row * image.row_stride + left * image.pixel_stride)
            for at in range(0, width * image.pixel_stride, 64 // itemsize):
                prefetch(line, at)


@kernel
def has_gaps(layout: np.ndarray, widest: int) -> bool:
    """Whether some image's pixels lie more than ``widest`` elements apart. The kernels would read the gaps too."""
    for sample in range(len(layout)):  # noqa: SIM110 (Numba has no generators)
        if min(layout[sample, PIXEL_STRIDE], layout[sample, ROW_STRIDE]) > widest:
            return True
    return False


class Axis(NamedTuple):
    """The taps along one of the source's axes, for each output. A tap's entries lie ``pitch`` apart."""

    places: Pointer
    weights: Pointer
    shown: Pointer
    taps: int
    pitch: int
    outputs: int


@inline
def make_axis(memory: np.ndarray, taps: int, pitch: int, outputs: int) -> Axis:
    """An axis in ``(2 · taps + 1) · pitch`` floats."""
    places = pointer(memory.view(np.int32))
    weights = advance(pointer(memory), taps * pitch)
    return Axis(places, weights, advance(weights, taps * pitch), taps, pitch, outputs)


@inline
def starting_at(axis: Axis, at: int) -> Axis:
    """The axis from output ``at`` on."""
    places, weights, shown, taps, pitch, outputs = axis
    return Axis(advance(places, at), advance(weights, at), advance(shown, at), taps, pitch, outputs - at)


@inline
def sum_rows(image: Pointer, length: int, axis: Axis, row: Pointer) -> None:
    """One output row as a weighted sum of source rows, four vectors at a time while they last.

    At least one whole vector is written.
    """
    places, weights, _, taps, pitch, outputs = axis
    blocked = length - length % (4 * LANES)
    ahead = places[min(LANES, outputs - 1)] - places[0]
    for at in range(0, blocked, 4 * LANES):
        a = b = c = d = spread(0)
        for tap in range(taps):
            line = advance(image, places[tap * pitch] + at)
            weight = weights[tap * pitch]
            prefetch(line, ahead)
            a += load(line, 0) * weight
            b += load(line, LANES) * weight
            c += load(line, 2 * LANES) * weight
            d += load(line, 3 * LANES) * weight
        store(row, at, a)
        store(row, at + LANES, b)
        store(row, at + 2 * LANES, c)
        store(row, at + 3 * LANES, d)
    for left in range(blocked, length, LANES):
        at = max(min(left, length - LANES), 0)  # the last vector overlaps, since only AVX-512 loads part of one fast
        a = spread(0)
        for tap in range(taps):
            a += read(advance(image, places[tap * pitch]), at, length) * weights[tap * pitch]
        store(row, at, a)
