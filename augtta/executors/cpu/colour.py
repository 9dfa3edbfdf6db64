"""Colour steps on planar float32 images, in place, while they are still in the cache."""

import numpy as np

from augtta.batch import HEIGHT, OFFSET, WIDTH
from augtta.executors.cpu import whole
from augtta.jit import inline, kernel
from augtta.jit.simd import (
    LANES,
    Pointer,
    Vector,
    advance,
    floor,
    lanes,
    maximum,
    minimum,
    pointer,
    sqrt,
    to_floats,
    where,
)
from augtta.jit.vectors import clamp, cos_turns, log2, power, read, write
from augtta.plan import steps
from augtta.plan.run import BIAS, GAIN
from augtta.plan.steps import CLAMP, COLUMNS, KIND, TERMS

Rgb = tuple[Vector, Vector, Vector]


@kernel
def recolour(out: np.ndarray, table: np.ndarray, rows: np.ndarray, cuts: np.ndarray, tones: np.ndarray) -> None:
    """Run each sample's steps, then apply the gain and the bias."""
    channels, passes = len(tones), cuts.shape[1] - 1
    plain = np.all(tones[:, GAIN] == 1) and np.all(tones[:, BIAS] == 0)
    for sample in range(len(table)):
        height, width, own = table[sample, HEIGHT], table[sample, WIDTH], pointer(rows[sample])
        area = height * width
        for group in range(0, channels, 3):
            count = min(3, channels - group)
            planes = advance(pointer(out), table[sample, OFFSET] + group * area)
            for index in range(passes):
                first, last = cuts[sample, index], cuts[sample, index + 1]
                final, mean = last == cuts[sample, passes], 0.0
                if index:
                    step = advance(own, first * COLUMNS)
                    if step[KIND] == steps.CONTRAST:
                        mean = whole.mean_grey(planes, count, area)
                    else:
                        for channel in range(count):
                            whole.apply(step, advance(planes, channel * area), height, width)
                        first += step[CLAMP] == 0
                if first < last or (final and not plain):
                    tone = pointer(tones[group])
                    _pass(
                        planes,
                        count,
                        height,
                        width,
                        group,
                        advance(own, first * COLUMNS),
                        last - first,
                        mean,
                        final,
                        tone,
                    )
                if final:
                    break


@inline
def _pass(
    planes: Pointer,
    count: int,
    height: int,
    width: int,
    group: int,
    first: Pointer,
    length: int,
    mean: float,
    final: bool,
    tone: Pointer,
) -> None:
    area, second, third = height * width, min(1, count - 1), count - 1
    for row in range(height):
        line_r = advance(planes, row * width)
        line_g, line_b = advance(line_r, second * area), advance(line_r, third * area)
        for left in range(0, width, LANES):
            r, g, b = read(line_r, left, width), read(line_g, left, width), read(line_b, left, width)
            for index in range(length):
                step = advance(first, index * COLUMNS)
                r, g, b = _step(step, r, g, b, mean, row, left, group * area + row * width, second * area, third * area)
                if step[CLAMP]:
                    r, g, b = clamp(r, 0.0, 1.0), clamp(g, 0.0, 1.0), clamp(b, 0.0, 1.0)
                if count < 3:  # the last channel repeats for the next step too
                    g = g if count == 2 else r
                    b = g
            if final:
                r = r * tone[GAIN] + tone[BIAS]
                g = g * tone[3 * second + GAIN] + tone[3 * second + BIAS]
                b = b * tone[3 * third + GAIN] + tone[3 * third + BIAS]
            write(line_b, left, width, b)  # backwards, so that in a short group the real channel is written last
            write(line_g, left, width, g)
            write(line_r, left, width, r)


@inline
def _step(
    step: Pointer,
    r: Vector,
    g: Vector,
    b: Vector,
    mean: float,
    row: int,
    left: int,
    start: int,
    second: int,
    third: int,
) -> Rgb:
    kind, t = step[KIND], advance(step, TERMS)
    if kind == steps.MATRIX:
        return _dot(t, r, g, b), _dot(advance(t, 4), r, g, b), _dot(advance(t, 8), r, g, b)
    if kind == steps.CONTRAST:
        shift = (1 - t[0]) * mean
        return r * t[0] + shift, g * t[0] + shift, b * t[0] + shift
    if kind in (steps.HUE, steps.CHROMA):
        value = maximum(maximum(r, g), b)
        chroma = value - minimum(minimum(r, g), b)
        inverse = 1 / where(chroma > 1e-30, chroma, 1.0)
        if kind == steps.CHROMA:
            top, saturation = (
                clamp(value + t[2], 0.0, 1.0),
                clamp(chroma / maximum(value, 1e-30) * t[0] + t[1], 0.0, 1.0),
            )
            factor = where(chroma > steps.GREY_SLACK, top * saturation * inverse, 0.0)
            return top - (value - r) * factor, top - (value - g) * factor, top - (value - b) * factor
        sixths = (
            where(value == r, (g - b) * inverse, where(value == g, (b - r) * inverse + 2, (r - g) * inverse + 4))
            + t[0] * 6
        )
        return (
            _from_hue(sixths + 5, value, chroma),
            _from_hue(sixths + 3, value, chroma),
            _from_hue(sixths + 1, value, chroma),
        )
    if kind == steps.GAMMA:
        return power(r, t[0]) * t[1], power(g, t[0]) * t[1], power(b, t[0]) * t[1]
    if kind == steps.SOLARIZE:
        return where(r < t[0], r, 1 - r), where(g < t[0], g, 1 - g), where(b < t[0], b, 1 - b)
    if kind == steps.POSTERIZE:
        return _band(r, t[0]), _band(g, t[0]), _band(b, t[0])
    if kind == steps.NOISE:
        index = lanes() + (start + left)
        return r + _noise(index, t), g + _noise(index + second, t), b + _noise(index + third, t)
    if kind == steps.ERASE and t[1] <= row < t[3]:
        x = to_floats(lanes() + left)
        inside = (x >= t[0]) & (x < t[2])
        return where(inside, t[4], r), where(inside, t[5], g), where(inside, t[6], b)
    return r, g, b


@inline
def _dot(t: Pointer, r: Vector, g: Vector, b: Vector) -> Vector:
    return t[0] * r + (t[1] * g + (t[2] * b + t[3]))


@inline
def _from_hue(sixths: Vector, value: Vector, chroma: Vector) -> Vector:
    phase = sixths - floor(sixths * (1 / 6)) * 6
    return value - chroma * clamp(minimum(phase, 4 - phase), 0.0, 1.0)


@inline
def _band(value: Vector, levels: float) -> Vector:
    return floor(whole.level(value) * (1 / levels)) * levels / 255


@inline
def _hash(value: Vector) -> Vector:
    value = (value ^ (value >> 16)) * steps.HASH[0]
    value = (value ^ (value >> 15)) * steps.HASH[1]
    return value ^ (value >> 16)


@inline
def _noise(index: Vector, t: Pointer) -> Vector:
    bits = _hash(_hash(index ^ int(t[2])) ^ int(t[3]))
    a = (to_floats(bits >> 9) + 0.5) * 2.0**-23
    if t[4]:
        return t[0] + t[1] * (a * 2 - 1)
    b = (to_floats(_hash(bits ^ int(t[2])) >> 9) + 0.5) * 2.0**-23
    return t[0] + t[1] * sqrt(log2(a) * -1.3862943611198906) * cos_turns(b)
