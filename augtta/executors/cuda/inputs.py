"""What colour steps read: each of `augtta.primitives.colour.INPUTS`, for a block of pixels."""

from typing import NamedTuple

import triton.language as tl
from triton.language import tensor

from augtta.executors.cuda.maths import confine, inline, kernel_weight
from augtta.executors.cuda.names import EXPLICIT

SUMMARY = tl.constexpr(258)
"""A channel's negated minimum, its maximum, and its equalising table; or its mean and its deviation."""


class Pixels(NamedTuple):
    """A block of pixels in a group of up to three channels. Where there are fewer, the last stands for the rest."""

    column: tensor
    row: tensor
    height: tensor
    width: tensor
    first_channel: tensor
    last: tensor
    """0, 1 or 2."""


class Earlier(NamedTuple):
    """What the first step of a later pass may need of the whole image."""

    image: tensor
    """The last pass's planes."""
    summaries: tensor
    mean: tensor
    tables: tensor
    """Each channel's tables for its tiles."""
    table_pitch: tensor


@inline
def own_channel(pixels: Pixels, channel: int) -> tensor:
    """Which of the image's channels the group's ``channel`` is."""
    return pixels.first_channel + tl.minimum(pixels.last, channel)


@inline
def index(pixels: Pixels, channel: int) -> tensor:
    return own_channel(pixels, channel) * pixels.height * pixels.width + (pixels.row * pixels.width + pixels.column)


@inline
def read(image: tensor, pixels: Pixels, channel: int, shift: tensor, live: tensor) -> tensor:
    """The last pass's values, ``shift`` further on."""
    at = image + (index(pixels, channel) + shift)
    return tl.load(at, (pixels.row < pixels.height) & live, 0).to(tl.float32)


@inline
def smoothed(image: tensor, pixels: Pixels, channel: int) -> tensor:
    value = read(image, pixels, channel, 0, True)
    inner = (pixels.column > 0) & (pixels.column < pixels.width - 1)
    inner &= (pixels.row > 0) & (pixels.row < pixels.height - 1)
    sums = 4 * value
    # A loop whose length the compiler cannot see: unrolled, the loads of three channels would double the registers.
    for row in range(-1, tl.minimum(pixels.height - 1, 2)):
        for column in tl.static_range(-1, 2):
            sums += read(image, pixels, channel, row * pixels.width + column, inner)
    return tl.where(inner, sums / 13, value)


@inline
def blurred(
    image: tensor, pixels: Pixels, channel: int, terms: tensor, position: tensor, length: tensor, stride: tensor
) -> tensor:
    sigma = tl.load(terms)
    taps = tl.load(terms + 1).to(tl.int32)
    edge = tl.load(terms + 2)
    value = tl.zeros(position.shape, tl.float32)
    total = tl.zeros([], tl.float32)
    for tap in range(taps):
        offset = (tap - (taps - 1) // 2).to(tl.float32)
        weight = tl.exp(-offset * offset / (2 * sigma * sigma))
        if weight > 1e-9:
            centre = position.to(tl.float32) + (offset + 0.5)
            share = tl.full(position.shape, 1, tl.float32) * weight
            place, share = confine(edge, terms, centre, share, 0.0, length.to(tl.float32), 1.0, True)
            value += share * read(image, pixels, channel, (place.to(tl.int32) - position) * stride, share > 0)
        total += weight
    return value / total


@inline
def _neighbour(image: tensor, pixels: Pixels, channel: int, terms: tensor, tap: int, side: tensor) -> tensor:
    """One of the values in a square around each pixel, counted row by row."""
    edge = tl.load(terms + 1)
    shown = tl.full(pixels.row.shape, 1, tl.float32)
    x = (pixels.column + (tap % side - side // 2)).to(tl.float32) + 0.5
    y = (pixels.row + (tap // side - side // 2)).to(tl.float32) + 0.5
    x, shown = confine(edge, terms, x, shown, 0.0, pixels.width.to(tl.float32), 1.0, True)
    y, shown = confine(edge, terms, y, shown, 0.0, pixels.height.to(tl.float32), 1.0, True)
    shift = (y.to(tl.int32) - pixels.row) * pixels.width + (x.to(tl.int32) - pixels.column)
    return read(image, pixels, channel, shift, shown > 0)


@inline
def convolved(image: tensor, pixels: Pixels, channel: int, terms: tensor) -> tensor:
    radius = tl.load(terms)
    shape = tl.load(terms + 2)
    side = 2 * radius.to(tl.int32) + 1
    value = tl.zeros(pixels.row.shape, tl.float32)
    total = tl.zeros([], tl.float32)
    for tap in range(side * side):
        x = (tap % side).to(tl.float32) - radius
        y = (tap // side).to(tl.float32) - radius
        weight = kernel_weight(shape, terms + 3, x, y, radius)
        if tl.abs(weight) > 1e-9:
            value += weight * _neighbour(image, pixels, channel, terms, tap, side)
            total += weight
    return value / tl.where(shape == EXPLICIT, 1.0, total)


@inline
def median(image: tensor, pixels: Pixels, channel: int, terms: tensor) -> tensor:
    """Halve the range in which the median lies, and draw its ends in to values that occur, until they meet."""
    side = 2 * tl.load(terms).to(tl.int32) + 1
    low = read(image, pixels, channel, 0, True)
    high = low
    unknown = low * 0
    for tap in range(side * side):
        value = _neighbour(image, pixels, channel, terms, tap, side)
        low = tl.minimum(value, low)
        high = tl.maximum(value, high)
        unknown += value * 0
    low += unknown
    while tl.max((low < high).to(tl.int32)) > 0:
        middle = low * 0.5 + high * 0.5
        middle = tl.where(middle < high, middle, low)
        below, above = low, high
        count = tl.zeros(low.shape, tl.int32)
        for tap in range(side * side):
            value = _neighbour(image, pixels, channel, terms, tap, side)
            lower = value <= middle
            count += lower.to(tl.int32)
            below = tl.where(lower, tl.maximum(value, below), below)
            above = tl.where(lower, above, tl.minimum(value, above))
        in_lower_half = 2 * count > side * side
        high = tl.where(in_lower_half, below, high)
        low = tl.where(in_lower_half, low, above) + unknown
    return low


SPELLINGS = {
    "pixel": "pixels.row * pixels.width + pixels.column",
    "channel": "pixels.row * 0 + own_channel(pixels, {1})",
    "channel_mean": "tl.load(earlier.summaries + own_channel(pixels, {1}) * SUMMARY)",
    "channel_deviation": "tl.load(earlier.summaries + own_channel(pixels, {1}) * SUMMARY + 1)",
    "tile_tables": "earlier.tables + own_channel(pixels, {1}) * earlier.table_pitch",
    "convolved": "convolved(earlier.image, pixels, {1}, terms)",
    "median": "median(earlier.image, pixels, {1}, terms)",
    "compressed": "read(earlier.image, pixels, {1}, 0, True)",
    "x": "pixels.column.to(tl.float32)",
    "y": "pixels.row.to(tl.float32)",
    "mean_grey": "earlier.mean",
    "darkest": "-tl.load(earlier.summaries + own_channel(pixels, {1}) * SUMMARY)",
    "brightest": "tl.load(earlier.summaries + own_channel(pixels, {1}) * SUMMARY + 1)",
    "equalized": "earlier.summaries + own_channel(pixels, {1}) * SUMMARY + 2",
    "smoothed": "smoothed(earlier.image, pixels, {1})",
    "blurred_x": "blurred(earlier.image, pixels, {1}, terms, pixels.column, pixels.width, 1)",
    "blurred_y": "blurred(earlier.image, pixels, {1}, terms, pixels.row, pixels.height, pixels.width)",
}
"""Each input but `index`. The second argument is the channel."""
