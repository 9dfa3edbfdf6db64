"""Rarer steps that change each pixel by itself, or by the image's statistics."""

from augtta.primitives.colour import Rgb, colour_step
from augtta.primitives.maths import Term, Values, maximum, minimum, power, sqrt, to_bits, where

# From linear sRGB to CIE XYZ as shares of the white D65, and back
_TO_XYZ = ((0.433953, 0.376219, 0.189828), (0.212671, 0.715160, 0.072169), (0.017758, 0.109477, 0.872766))
_FROM_XYZ = ((3.079933, -1.537150, -0.542782), (-0.921235, 1.875991, 0.045244), (0.052891, -0.204043, 1.151152))


@colour_step
def solarize_add(value: Values, threshold: Term, amount: Term) -> Values:
    return where(value < threshold, value + amount, value)


@colour_step
def clip(value: Values, low: Term, high: Term) -> Values:
    """NaN stays."""
    return where(value < low, low, where(value > high, high, value))


@colour_step
def tone_curve(
    r: Values, g: Values, b: Values, r_low: Term, g_low: Term, b_low: Term, r_high: Term, g_high: Term, b_high: Term
) -> Rgb:
    """A cubic Bézier curve from 0 to 1, with two control values."""

    def curve(value: Values, low: Term, high: Term) -> Values:
        rest = 1 - value
        return value * (3 * rest * (rest * low + value * high) + value * value)

    return curve(r, r_low, r_high), curve(g, g_low, g_high), curve(b, b_low, b_high)


@colour_step
def drop_channels(value: Values, channel: Values, bits: Term, fill: Term) -> Values:
    """Fill the channels whose bits are set."""
    return where(((to_bits(bits) >> to_bits(channel)) & 1) != 0, fill, value)


def _average(values: tuple[Values, ...]) -> Values:
    return (values[0] + values[1] + values[2]) * (1 / 3)


@colour_step
def lift(r: Values, g: Values, b: Values, channel_mean: Rgb, gain: Term, share: Term) -> Rgb:
    """Scale, and add a share of the image's mean."""
    shift = _average(channel_mean) * share
    return r * gain + shift, g * gain + shift, b * gain + shift


@colour_step
def standardise(value: Values, channel_mean: Term, channel_deviation: Term, epsilon: Term) -> Values:
    return (value - channel_mean) * (1 / (channel_deviation + epsilon))


@colour_step
def standardise_together(
    r: Values, g: Values, b: Values, channel_mean: Rgb, channel_deviation: Rgb, epsilon: Term
) -> Rgb:
    """By the mean and the deviation of all three channels."""
    mean = _average(channel_mean)
    pairs = zip(channel_mean, channel_deviation, strict=True)
    variances = tuple(deviation * deviation + (own - mean) * (own - mean) for own, deviation in pairs)
    gain = 1 / (sqrt(_average(variances)) + epsilon)
    return (r - mean) * gain, (g - mean) * gain, (b - mean) * gain


@colour_step
def span(value: Values, darkest: Term, brightest: Term, epsilon: Term) -> Values:
    """Make the range [0, 1]."""
    return (value - darkest) * (1 / (brightest - darkest + epsilon))


@colour_step
def span_together(r: Values, g: Values, b: Values, darkest: Rgb, brightest: Rgb, epsilon: Term) -> Rgb:
    """The same for the range of all three channels."""
    low = minimum(minimum(darkest[0], darkest[1]), darkest[2])
    high = maximum(maximum(brightest[0], brightest[1]), brightest[2])
    gain = 1 / (high - low + epsilon)
    return (r - low) * gain, (g - low) * gain, (b - low) * gain


def _multiply(matrix: tuple[tuple[float, float, float], ...], values: list[Values]) -> list[Values]:
    return [values[0] * first + (values[1] * second + values[2] * third) for first, second, third in matrix]


@colour_step
def to_lab(r: Values, g: Values, b: Values) -> Rgb:
    """From sRGB to CIELAB, as L / 100, a / 500 and b / 200."""
    light = [where(own > 0.04045, power((own + 0.055) * (1 / 1.055), 2.4), own * (1 / 12.92)) for own in (r, g, b)]
    x, y, z = (where(own > 0.008856, power(own, 1 / 3), own * 7.787 + 16 / 116) for own in _multiply(_TO_XYZ, light))
    return y * 1.16 - 0.16, x - y, y - z


@colour_step
def from_lab(r: Values, g: Values, b: Values) -> Rgb:
    y = (r + 0.16) * (1 / 1.16)
    xyz = [where(own > 0.206893, own * own * own, (own - 16 / 116) * (1 / 7.787)) for own in (y + g, y, y - b)]
    light = _multiply(_FROM_XYZ, xyz)
    r, g, b = (where(own > 0.0031308, power(own, 1 / 2.4) * 1.055 - 0.055, own * 12.92) for own in light)
    return r, g, b
