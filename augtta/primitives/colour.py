"""Colour steps. White is 1.

A step is a function of ``r, g, b`` that returns all three, or a function of ``value`` that is applied to each channel.
Its parameters say what else it needs: those named in `INPUTS` come from the executor, and the rest are the terms of
its row, in order. A function of ``r, g, b`` gets three of each input that belongs to a channel.

This file has the steps of the usual pipelines. Kernels that need no others are compiled without them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from augtta.primitives.kinds import Kind, Kinds
from augtta.primitives.maths import (
    Table,
    Term,
    Values,
    absolute,
    branch,
    clamp,
    cos_turns,
    floor,
    log2,
    look_up,
    maximum,
    minimum,
    power,
    sqrt,
    to_bits,
    to_floats,
    to_ints,
    where,
)
from augtta.primitives.tracing import Source, Symbol

Rgb = tuple[Values, Values, Values]

# What a step needs of the image as the earlier steps left it. All but PIXEL start a new pass over the image.
PIXEL = 0
MEAN = 1
RANGE = 2
EQUALIZING_TABLE = 3
SMOOTHING = 4
BLUR_X = 5
BLUR_Y = 6
MOMENTS = 7
TILE_TABLES = 8
CONVOLUTION = 9
MEDIAN = 10
COMPRESSION = 11

INPUTS = {
    # Its pixel
    "r": PIXEL,
    "g": PIXEL,
    "b": PIXEL,
    "value": PIXEL,
    "x": PIXEL,  # the column
    "y": PIXEL,  # the row
    "pixel": PIXEL,  # an integer that counts the pixels
    "channel": PIXEL,  # an integer
    "index": PIXEL,  # an integer that counts the image's values, channel by channel
    # Statistics
    "mean_grey": MEAN,
    "darkest": RANGE,  # of the channel
    "brightest": RANGE,
    "channel_mean": MOMENTS,  # like the range, it leaves out NaN
    "channel_deviation": MOMENTS,
    # A table for each sample and channel
    "equalized": EQUALIZING_TABLE,  # each 8-bit level's value in a flat histogram; all -1 if there can be none
    "tile_tables": TILE_TABLES,  # the same for each tile; see `neighbourhoods.equalize_tiles` for the first terms
    # Neighbours
    "smoothed": SMOOTHING,  # by a 3×3 box whose centre counts five times; the outer pixels stay as they are
    "blurred_x": BLUR_X,  # by a Gaussian; the step's first terms are its sigma, its taps and an edge mode
    "blurred_y": BLUR_Y,
    "convolved": CONVOLUTION,  # the first terms are a radius, an edge mode, and one of `shapes` with its terms
    "median": MEDIAN,  # of a square; the first terms are its radius and an edge mode
    "compressed": COMPRESSION,  # see `jpeg`. It takes the place of the value; the first term is a quality's scale
}
_OF_ALL_CHANNELS = ("r", "g", "b", "x", "y", "pixel", "mean_grey")

PER_NEED = 1024
"""A step's number, divided by this, gives its need. So no kernel has to look that up."""
MAX_TERMS = 12

STEPS = Kinds("colour step", INPUTS)

GREY = (0.299, 0.587, 0.114)
LEVEL_SLACK = 1e-3
"""Added to 255·value before it is cut to an 8-bit level, so that a whole level stays whole."""
GREY_SLACK = 1e-5
"""A pixel whose channels are this close counts as grey, since its hue is only rounding."""
_FLAT_RANGE = 1e-5
"""A range that is only rounding, and less than one level of 16 bits."""


def colour_step(function: Callable[..., Any]) -> Kind:
    """A decorator that adds a step to all executors. Rows name it by the result's ``number``.

    Kernels are compiled anew at their next call, so add steps before the first.
    """
    kind = Kind.of(0, function, INPUTS)
    needs = {INPUTS[name] for name in kind.inputs} - {PIXEL}
    if len(needs) > 1 or len(kind.terms) > MAX_TERMS or len(STEPS) + 1 == PER_NEED:
        raise ValueError(
            f"A colour step may need one thing of the whole image and have {MAX_TERMS} terms, and there may be "
            f"{PER_NEED - 1} steps. {function.__name__} takes the inputs {kind.inputs} and the terms {kind.terms}."
        )
    kind = Kind.of(max(needs, default=PIXEL) * PER_NEED + len(STEPS) + 1, function, INPUTS)
    trial = Source("trial", "", {})
    write_step(trial, kind, [Symbol(trial, name) for name in kind.terms])  # a mistake must not reach the kernels
    STEPS[kind.number] = kind
    return kind


def apply_step(kind: Kind, terms: Sequence[Term], rgb: Sequence[Values], supply: Callable[[str, int], Any]) -> Rgb:
    """The new r, g and b. ``supply(name, channel)`` gives each input but the pixel's own values."""

    def given(name: str, channel: int) -> Any:
        own = dict(zip("rgb", rgb, strict=True), value=rgb[channel])
        return own[name] if name in own else supply(name, channel)

    def of_group(name: str) -> Any:
        return given(name, 0) if name in _OF_ALL_CHANNELS else tuple(given(name, channel) for channel in range(3))

    if "value" in kind.inputs or {*"rgb"}.isdisjoint(kind.inputs):
        r, g, b = (kind({name: given(name, channel) for name in kind.inputs}, terms) for channel in range(3))
        values = r if isinstance(r, tuple) else (r, g, b)
    else:
        values = kind({name: of_group(name) for name in kind.inputs}, terms)
        values = values if isinstance(values, tuple) else (values,) * 3
    if len(values) != 3:
        raise ValueError(f"{kind.function.__name__} returns {len(values)} values. Return one, or r, g and b.")
    return values


def write_step(source: Source, kind: Kind, terms: Sequence[Symbol]) -> None:
    """Write the lines that update ``r``, ``g`` and ``b``. They get each other input from ``name(pixels, channel)``."""
    rgb = [Symbol(source, name) for name in "rgb"]
    values = apply_step(kind, terms, rgb, lambda name, channel: source.call(name, "pixels", channel))
    source.update(("r", "g", "b"), values)


def level(value: Values) -> Values:
    """The 8-bit level."""
    return floor(clamp(value * 255 + LEVEL_SLACK, 0.0, 255.0))


def is_flat(darkest: Values, brightest: Values) -> Values:
    """Whether values between these ends differ by rounding alone."""
    return brightest - darkest <= _FLAT_RANGE * maximum(maximum(-darkest, brightest), 1.0)


@colour_step
def matrix(
    r: Values,
    g: Values,
    b: Values,
    rr: Term,
    rg: Term,
    rb: Term,
    r_shift: Term,
    gr: Term,
    gg: Term,
    gb: Term,
    g_shift: Term,
    br: Term,
    bg: Term,
    bb: Term,
    b_shift: Term,
) -> Rgb:
    """Multiply by a 3×4 matrix."""
    return (
        rr * r + (rg * g + (rb * b + r_shift)),
        gr * r + (gg * g + (gb * b + g_shift)),
        br * r + (bg * g + (bb * b + b_shift)),
    )


@colour_step
def linear(
    r: Values,
    g: Values,
    b: Values,
    r_gain: Term,
    g_gain: Term,
    b_gain: Term,
    r_shift: Term,
    g_shift: Term,
    b_shift: Term,
) -> Rgb:
    """A gain and a shift for each channel. Unlike a matrix, it keeps NaN in its channel."""
    return r * r_gain + r_shift, g * g_gain + g_shift, b * b_gain + b_shift


@colour_step
def hue(r: Values, g: Values, b: Values, turns: Term) -> Rgb:
    """Turn HSV's hue."""
    top = maximum(maximum(r, g), b)
    span = top - minimum(minimum(r, g), b)
    inverse = 1 / where(span > 1e-12, span, 1.0)
    sixths = where(top == r, (g - b) * inverse, where(top == g, (b - r) * inverse + 2, (r - g) * inverse + 4))
    sixths = sixths + turns * 6
    sixths = sixths - floor(sixths * (1 / 6)) * 6

    def channel(distance: Values) -> Values:
        return top - span * clamp(distance, 0.0, 1.0)

    # A channel is at the top within a sixth of a turn of its own hue, and at the bottom beyond two sixths.
    return channel(2 - absolute(sixths - 3)), channel(absolute(sixths - 2) - 1), channel(absolute(sixths - 4) - 1)


@colour_step
def chroma(r: Values, g: Values, b: Values, factor: Term, saturation_shift: Term, value_shift: Term) -> Rgb:
    """Scale and shift HSV's saturation, and shift its value. A grey pixel stays grey."""
    top = maximum(maximum(r, g), b)
    span = top - minimum(minimum(r, g), b)
    saturation = clamp(span / maximum(top, 1e-30) * factor + saturation_shift, 0.0, 1.0)
    new_top = clamp(top + value_shift, 0.0, 1.0)
    gain = where(span > GREY_SLACK, new_top * saturation / maximum(span, GREY_SLACK), 0.0)
    return new_top - (top - r) * gain, new_top - (top - g) * gain, new_top - (top - b) * gain


@colour_step
def gamma(value: Values, exponent: Term, gain: Term) -> Values:
    return power(value, exponent) * gain


@colour_step
def solarize(value: Values, threshold: Term) -> Values:
    return where(value < threshold, value, 1 - value)


@colour_step
def posterize(value: Values, band: Term) -> Values:
    """Round down to a multiple of ``band`` 8-bit levels."""
    return floor((level(value) + 0.5) * (1 / band)) * band / 255


def _hash(bits: Values) -> Values:
    """Wellons's lowbias32."""
    bits = to_bits((bits ^ (bits >> 16)) * 0x7FEB352D)
    bits = to_bits((bits ^ (bits >> 15)) * 0x846CA68B)
    return bits ^ (bits >> 16)


def _fraction(bits: Values) -> Values:
    return (to_floats(bits >> 9) + 0.5) * 2.0**-23


class Random:
    """Random numbers for each integer ``key``. The seeds are whole and below 2**24."""

    def __init__(self, key: Values, seed: Term, other_seed: Term) -> None:
        self._seed = to_bits(seed)
        self._bits = _hash(_hash(to_bits(key) ^ self._seed) ^ to_bits(other_seed))
        self.first = _fraction(self._bits)
        """Uniform in (0, 1)."""

    def second(self) -> Values:
        """Another such number."""
        return _fraction(_hash(self._bits ^ self._seed))

    def around_zero(self, uniform: Term) -> Values:
        """Standard normal, or if ``uniform`` is 1, uniform within ±1."""

        def normal() -> Values:
            return sqrt(log2(self.first) * (-2 * math.log(2))) * cos_turns(self.second())

        return branch(uniform == 0, normal, self.first * 2 - 1)


@colour_step
def noise(
    value: Values,
    index: Values,
    pixel: Values,
    mean: Term,
    spread: Term,
    seed: Term,
    other_seed: Term,
    uniform: Term,
    shared: Term,
) -> Values:
    """Add Gaussian or ``uniform`` noise, which a pixel's channels may have ``shared``."""
    random = Random(where(shared != 0, pixel, index), seed, other_seed)
    return value + (mean + spread * random.around_zero(uniform))


def in_box(x: Values, y: Values, left: Term, top: Term, right: Term, bottom: Term) -> Values:
    """Flags. A step whose first terms have these four names changes nothing outside the box."""
    return (x >= left) & (y >= top) & (x < right) & (y < bottom)


@colour_step
def erase(
    r: Values,
    g: Values,
    b: Values,
    x: Values,
    y: Values,
    left: Term,
    top: Term,
    right: Term,
    bottom: Term,
    red: Term,
    green: Term,
    blue: Term,
) -> Rgb:
    """Paint a rectangle."""
    inside = in_box(x, y, left, top, right, bottom)
    return where(inside, red, r), where(inside, green, g), where(inside, blue, b)


@colour_step
def contrast(value: Values, mean_grey: Term, factor: Term) -> Values:
    """Scale the distance from the mean grey."""
    return value * factor + (1 - factor) * mean_grey


@colour_step
def stretch(value: Values, darkest: Term, brightest: Term, flat_gain: Term) -> Values:
    """Make each channel's range [0, 1]. A flat channel is multiplied by ``flat_gain``, which keeps or blackens it."""
    stretched = (value - darkest) * (1 / (brightest - darkest + 1e-6))
    return where(is_flat(darkest, brightest), value * flat_gain, stretched)


@colour_step
def equalize(value: Values, equalized: Table) -> Values:
    mapped = look_up(equalized, to_ints(level(value)))
    return where(mapped < 0, value, mapped)


@colour_step
def sharpen(value: Values, smoothed: Values, factor: Term) -> Values:
    """Scale the distance from the smoothed image."""
    return value + (value - smoothed) * (factor - 1)


@colour_step
def blur_x(blurred_x: Values, sigma: Term, taps: Term, edge: Term) -> Values:
    return blurred_x


@colour_step
def blur_y(blurred_y: Values, sigma: Term, taps: Term, edge: Term) -> Values:
    return blurred_y


USUAL = frozenset(STEPS)
"""The numbers of this file's steps."""
