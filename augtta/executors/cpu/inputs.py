"""What colour steps read: a block of pixels, and each of `augtta.primitives.colour.INPUTS` for sixteen of them."""

from typing import NamedTuple

from augtta.jit import inline
from augtta.jit.simd import LANES, Pointer, Vector, advance, floor, lanes, to_floats
from augtta.jit.vectors import clamp, read, write
from augtta.primitives.neighbourhoods import MAX_TILES

SUMMARY = 256
"""The room for one channel's statistics or table."""
TILE_ROOM = MAX_TILES * 256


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
    """Each plane as a filter leaves it, or its tiles' tables, if the pass needs that."""


@inline
def plane(group: Group, channel: int) -> Pointer:
    return advance(group.planes, min(channel, group.last) * group.area)


@inline
def read_pixels(group: Group, at: int) -> tuple[Vector, Vector, Vector]:
    end = group.area
    return read(plane(group, 0), at, end), read(plane(group, 1), at, end), read(plane(group, 2), at, end)


@inline
def write_pixels(group: Group, at: int, r: Vector, g: Vector, b: Vector, clamped: bool) -> None:
    """Backwards, so that in a short group the real channel is written last."""
    if clamped:
        r, g, b = clamp(r, 0.0, 1.0), clamp(g, 0.0, 1.0), clamp(b, 0.0, 1.0)
    write(plane(group, 2), at, group.area, b)
    write(plane(group, 1), at, group.area, g)
    write(plane(group, 0), at, group.area, r)


@inline
def write_values(group: Group, channel: int, at: int, value: Vector, clamped: bool) -> None:
    write(plane(group, channel), at, group.area, clamp(value, 0.0, 1.0) if clamped else value)


@inline
def within_rows(group: Group, box: Pointer, start: int, end: int) -> tuple[int, int]:
    """The part of a block that the rows of an XYXY box reach, from a whole vector on."""
    first = int(max(box[1], 0)) * group.width // LANES * LANES
    return max(start, first), min(end, int(min(box[3] + 1, group.height)) * group.width)


@inline
def position(group: Group, at: int) -> tuple[Vector, Vector]:
    row = int((at + 0.5) * (1 / group.width))
    along = to_floats(lanes() + (at - row * group.width))
    further = floor((along + 0.5) * (1 / group.width))
    return along - further * group.width, further + row


@inline
def summary(group: Group, channel: int) -> Pointer:
    return advance(group.summaries, min(channel, group.last) * SUMMARY)


@inline
def statistics(group: Group, index: int) -> tuple[float, float, float]:
    """One number of each channel's summary, as values that stay in registers while the planes are written."""
    return summary(group, 0)[index], summary(group, 1)[index], summary(group, 2)[index]


@inline
def filtered(group: Group, channel: int) -> Pointer:
    return advance(group.filtered, min(channel, group.last) * group.area)


@inline
def tile_tables(group: Group, channel: int) -> Pointer:
    return advance(group.filtered, min(channel, group.last) * TILE_ROOM)


SPELLINGS = {
    **dict.fromkeys(["value", "compressed"], "read(plane(group, {1}), at, group.area)"),
    "x": "position(group, at)[0]",
    "y": "position(group, at)[1]",
    "pixel": "lanes() + at",
    "channel": "lanes() * 0 + (group.first_channel + {1})",
    "index": "lanes() + ((group.first_channel + {1}) * group.area + at)",
    "mean_grey": "firsts[0]",
    "darkest": "firsts[{1}]",
    "brightest": "seconds[{1}]",
    "equalized": "summary(group, {1})",
    "channel_mean": "firsts[{1}]",
    "channel_deviation": "seconds[{1}]",
    "tile_tables": "tile_tables(group, {1})",
    **dict.fromkeys(["smoothed", "blurred_x", "blurred_y", "convolved", "median"], "load(filtered(group, {1}), at)"),
}
"""Each input, for the sixteen pixels of ``group`` from ``at`` on. The second argument is the channel.

``firsts`` and ``seconds`` are the `statistics` 0 and 1.
"""
