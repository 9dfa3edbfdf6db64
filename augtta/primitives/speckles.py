"""Rarer steps that draw a random number for each pixel, or cut holes."""

import math

from augtta.primitives.colour import GREY, Random, Rgb, colour_step, in_box
from augtta.primitives.maths import Term, Values, absolute, clamp, floor, maximum, minimum, power, to_ints, where

# What a random number belongs to
EACH_VALUE, EACH_PIXEL, EACH_CHANNEL = range(3)


def _key(index: Values, pixel: Values, channel: Values, each: Term) -> Values:
    return where(each == EACH_VALUE, index, where(each == EACH_PIXEL, pixel, channel))


@colour_step
def multiply_noise(
    value: Values,
    index: Values,
    pixel: Values,
    channel: Values,
    low: Term,
    high: Term,
    seed: Term,
    other_seed: Term,
    each: Term,
) -> Values:
    """Multiply by a uniform number."""
    return value * (Random(_key(index, pixel, channel, each), seed, other_seed).first * (high - low) + low)


@colour_step
def speckle(
    value: Values,
    index: Values,
    pixel: Values,
    channel: Values,
    share: Term,
    fill: Term,
    other_share: Term,
    other_fill: Term,
    seed: Term,
    other_seed: Term,
    each: Term,
) -> Values:
    """Give a share of the values one fill, and another share another."""
    fraction = Random(_key(index, pixel, channel, each), seed, other_seed).first
    return where(fraction < share, fill, where(fraction < share + other_share, other_fill, value))


@colour_step
def sensor_noise(
    r: Values,
    g: Values,
    b: Values,
    pixel: Values,
    channel_deviation: Rgb,
    intensity: Term,
    seed: Term,
    other_seed: Term,
) -> Rgb:
    """Move HLS's lightness towards white, by ``intensity`` for each event of a Poisson count.

    The count's mean is the image's deviation times the intensity, so it all but never exceeds three.
    """
    rate = sum(own * weight for own, weight in zip(channel_deviation, GREY, strict=True)) * intensity
    fraction = Random(pixel, seed, other_seed).first * power(math.e, rate)
    bounds = (1.0, 1 + rate, 1 + rate + rate * rate * 0.5)
    events = sum(where(fraction > bound, 1.0, 0.0) for bound in bounds)
    lightness = (maximum(maximum(r, g), b) + minimum(minimum(r, g), b)) * 0.5
    lighter = minimum(lightness + events * intensity * (1 - lightness), 1.0)
    gain = (1 - absolute(lighter * 2 - 1)) / maximum(1 - absolute(lightness * 2 - 1), 1e-6)
    gain = where(events > 0, gain, 1.0)
    return lighter + (r - lightness) * gain, lighter + (g - lightness) * gain, lighter + (b - lightness) * gain


@colour_step
def erase_with_noise(
    value: Values,
    index: Values,
    pixel: Values,
    channel: Values,
    x: Values,
    y: Values,
    left: Term,
    top: Term,
    right: Term,
    bottom: Term,
    mean: Term,
    spread: Term,
    seed: Term,
    other_seed: Term,
    uniform: Term,
    each: Term,
) -> Values:
    """Paint a rectangle with what `noise` would add."""
    random = Random(_key(index, pixel, channel, each), seed, other_seed)
    return where(in_box(x, y, left, top, right, bottom), mean + spread * random.around_zero(uniform), value)


@colour_step
def erase_grid(
    r: Values,
    g: Values,
    b: Values,
    x: Values,
    y: Values,
    width: Term,
    height: Term,
    columns: Term,
    rows: Term,
    ratio: Term,
    shift_x: Term,
    shift_y: Term,
    seed: Term,
    red: Term,
    green: Term,
    blue: Term,
) -> Rgb:
    """Paint a hole in each cell of a grid, whose sides are ``ratio`` of the cell's. A negative shift is random."""
    column = floor((x + 0.501) * (columns / width))
    row = floor((y + 0.501) * (rows / height))
    random = Random(to_ints(row) * to_ints(columns) + to_ints(column), seed, seed)

    def in_hole(point: Values, cell: Values, pitch: Term, shift: Term, fraction: Values) -> Values:
        start = floor(cell * pitch + 0.499)
        length = floor((cell + 1) * pitch + 0.499) - start
        hole = floor(clamp(length * ratio + 1e-3, 1.0, length - 1))
        along = point - start - where(shift < 0, floor(fraction * (length - hole + 1)), shift)
        return (along >= 0) & (along < hole)

    across = in_hole(x, column, width / columns, shift_x, random.first)
    inside = across & in_hole(y, row, height / rows, shift_y, random.second())
    return where(inside, red, r), where(inside, green, g), where(inside, blue, b)


@colour_step
def scale_border(value: Values, x: Values, y: Values, last_x: Term, last_y: Term, gain_x: Term, gain_y: Term) -> Values:
    """Multiply the outer columns and the outer rows."""
    return value * where((x == 0) | (x == last_x), gain_x, 1.0) * where((y == 0) | (y == last_y), gain_y, 1.0)
