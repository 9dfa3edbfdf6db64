"""What colour steps read: a block of pixels, and each of `augtta.primitives.colour.INPUTS` for sixteen of them."""

from typing import NamedTuple

from augtta.jit import inline
from augtta.jit.simd import Pointer, Vector, advance, floor, lanes, load, to_floats
from augtta.jit.vectors import clamp, read, write

SUMMARY = 256
"""The room for one channel's statistics or table."""


class Group(NamedTuple):
    """Up to three planes of one image. Where there are fewer, the last stands for the rest."""

    planes: Pointer
    last: int
    """0, 1 or 2."""
    first_channel: int
    height: int
    width: int
    area: int
    summaries: Pointer
    """Each channel's statistics or table, if the pass needs them."""
    filtered: Pointer
    """Each plane, smoothed or blurred, if the pass needs that."""


Pixels = tuple[Group, int]
"""Sixteen pixels of a group, by the index of the first."""


@inline
def plane(group: Group, channel: int) -> Pointer:
    return advance(group.planes, min(channel, group.last) * group.area)


@inline
def read_pixels(pixels: Pixels) -> tuple[Vector, Vector, Vector]:
    group, at = pixels
    end = group.area
    return read(plane(group, 0), at, end), read(plane(group, 1), at, end), read(plane(group, 2), at, end)


@inline
def write_pixels(pixels: Pixels, r: Vector, g: Vector, b: Vector, clamped: bool) -> None:
    """Backwards, so that in a short group the real channel is written last."""
    group, at = pixels
    if clamped:
        r, g, b = clamp(r, 0.0, 1.0), clamp(g, 0.0, 1.0), clamp(b, 0.0, 1.0)
    write(plane(group, 2), at, group.area, b)
    write(plane(group, 1), at, group.area, g)
    write(plane(group, 0), at, group.area, r)


@inline
def _position(pixels: Pixels) -> tuple[Vector, Vector]:
    group, at = pixels
    row = int((at + 0.5) * (1 / group.width))
    along = to_floats(lanes() + (at - row * group.width))
    further = floor((along + 0.5) * (1 / group.width))
    return along - further * group.width, further + row


@inline
def x(pixels: Pixels, channel: int) -> Vector:
    return _position(pixels)[0]


@inline
def y(pixels: Pixels, channel: int) -> Vector:
    return _position(pixels)[1]


@inline
def index(pixels: Pixels, channel: int) -> Vector:
    group, at = pixels
    return lanes() + ((group.first_channel + channel) * group.area + at)


@inline
def mean_grey(pixels: Pixels, channel: int) -> float:
    return pixels[0].summaries[0]


@inline
def equalized(pixels: Pixels, channel: int) -> Pointer:
    group, _ = pixels
    return advance(group.summaries, min(channel, group.last) * SUMMARY)


@inline
def darkest(pixels: Pixels, channel: int) -> float:
    return equalized(pixels, channel)[0]


@inline
def brightest(pixels: Pixels, channel: int) -> float:
    return equalized(pixels, channel)[1]


@inline
def smoothed(pixels: Pixels, channel: int) -> Vector:
    group, at = pixels
    return load(group.filtered, min(channel, group.last) * group.area + at)


blurred_x = blurred_y = smoothed
