"""Colour steps in Triton."""

import triton
import triton.language as tl
from triton.language import tensor

from augtta.executors.cuda.names import (
    BLUR_X,
    BLUR_Y,
    CHROMA,
    CLAMP,
    CONTRAST,
    EQUALIZE,
    ERASE,
    FLAT_RANGE,
    GAMMA,
    GREY_SLACK,
    HASH_A,
    HASH_B,
    HUE,
    LEVEL_SLACK,
    MIX,
    NOISE,
    POSTERIZE,
    SHARPEN,
    SOLARIZE,
    STEP_KIND,
    STEP_TERMS,
    STRETCH,
    STRETCH_SLACK,
)
from augtta.executors.cuda.record import STEP_COLUMNS
from augtta.executors.cuda.sampling import clamp, confine, power


@triton.jit
def level(value: tensor) -> tensor:
    """The 8-bit level."""
    return tl.floor(clamp(value * 255 + LEVEL_SLACK, 0.0, 255.0))


@triton.jit
def _dot(t: tensor, r: tensor, g: tensor, b: tensor) -> tensor:
    return tl.load(t) * r + (tl.load(t + 1) * g + (tl.load(t + 2) * b + tl.load(t + 3)))


@triton.jit
def _from_hue(sixths: tensor, value: tensor, chroma: tensor) -> tensor:
    phase = sixths - tl.floor(sixths * (1 / 6)) * 6
    return value - chroma * clamp(tl.minimum(phase, 4 - phase), 0.0, 1.0)


@triton.jit
def _in_hsv(kind: tensor, t: tensor, r: tensor, g: tensor, b: tensor) -> tuple[tensor, tensor, tensor]:
    value = tl.maximum(tl.maximum(r, g), b)
    chroma = value - tl.minimum(tl.minimum(r, g), b)
    inverse = 1 / tl.where(chroma > 1e-30, chroma, 1.0)
    if kind == CHROMA:
        top = clamp(value + tl.load(t + 2), 0.0, 1.0)
        saturation = clamp(chroma / tl.maximum(value, 1e-30) * tl.load(t) + tl.load(t + 1), 0.0, 1.0)
        factor = tl.where(chroma > GREY_SLACK, top * saturation * inverse, 0.0)
        r, g, b = top - (value - r) * factor, top - (value - g) * factor, top - (value - b) * factor
    else:
        sixths = tl.where(value == g, (b - r) * inverse + 2, (r - g) * inverse + 4)
        sixths = tl.where(value == r, (g - b) * inverse, sixths) + tl.load(t) * 6
        r = _from_hue(sixths + 5, value, chroma)
        g = _from_hue(sixths + 3, value, chroma)
        b = _from_hue(sixths + 1, value, chroma)
    return r, g, b


@triton.jit
def _hash(value: tensor) -> tensor:
    value = (value ^ (value >> 16)) * HASH_A
    value = (value ^ (value >> 15)) * HASH_B
    return value ^ (value >> 16)


@triton.jit
def _noise(t: tensor, index: tensor) -> tensor:
    first_seed, second_seed = tl.load(t + 2).to(tl.uint32), tl.load(t + 3).to(tl.uint32)
    bits = _hash(_hash(index.to(tl.uint32) ^ first_seed) ^ second_seed)
    a = ((bits >> 9).to(tl.float32) + 0.5) * 2.0**-23
    if tl.load(t + 4) != 0:
        noise = 2 * a - 1
    else:
        b = ((_hash(bits ^ first_seed) >> 9).to(tl.float32) + 0.5) * 2.0**-23
        noise = tl.sqrt(-2 * tl.log(a)) * tl.cos(6.283185307179586 * b)
    return tl.load(t) + tl.load(t + 1) * noise


@triton.jit
def _channel(
    kind: tensor, t: tensor, value: tensor, channel: int, mean: tensor, x: tensor, y: tensor, index: tensor
) -> tensor:
    """The steps that treat each channel alone."""
    amount = tl.load(t)
    if kind == CONTRAST:
        value = value * amount + (1 - amount) * mean
    elif kind == GAMMA:
        value = power(value, amount) * tl.load(t + 1)
    elif kind == SOLARIZE:
        value = tl.where(value < amount, value, 1 - value)
    elif kind == POSTERIZE:
        value = tl.floor((level(value) + 0.5) / amount) * amount / 255
    elif kind == NOISE:
        value += _noise(t, index)
    elif kind == ERASE:
        inside = (x >= amount) & (y >= tl.load(t + 1)) & (x < tl.load(t + 2)) & (y < tl.load(t + 3))
        value = tl.where(inside, tl.load(t + 4 + channel), value)
    return value


@triton.jit
def run_steps(
    steps: tensor,
    first: tensor,
    last: tensor,
    r: tensor,
    g: tensor,
    b: tensor,
    mean: tensor,
    x: tensor,
    y: tensor,
    index: tensor,
    second: tensor,
    third: tensor,
) -> tuple[tensor, tensor, tensor]:
    """Run the steps from ``first`` up to ``last``. ``index`` counts red's values from the image's start, and green's
    and blue's lie ``second`` and ``third`` further on.
    """
    for number in range(first, last):
        step = steps + number * STEP_COLUMNS
        kind, t = tl.load(step + STEP_KIND), step + STEP_TERMS
        if kind == MIX:
            r, g, b = _dot(t, r, g, b), _dot(t + 4, r, g, b), _dot(t + 8, r, g, b)
        elif (kind == HUE) | (kind == CHROMA):
            r, g, b = _in_hsv(kind, t, r, g, b)
        else:
            r = _channel(kind, t, r, 0, mean, x, y, index)
            g = _channel(kind, t, g, 1, mean, x, y, index + second)
            b = _channel(kind, t, b, 2, mean, x, y, index + third)
        if tl.load(step + CLAMP) != 0:
            r, g, b = clamp(r, 0.0, 1.0), clamp(g, 0.0, 1.0), clamp(b, 0.0, 1.0)
        if third == second:  # in a short group, the last channel repeats for the next step too
            g = tl.where(second == 0, r, g)
            b = g
    return r, g, b


@triton.jit
def _blur(t: tensor, at: tensor, live: tensor, position: tensor, length: tensor, stride: tensor) -> tensor:
    sigma, taps = tl.load(t), tl.load(t + 1).to(tl.int32)
    value, total = tl.zeros(position.shape, tl.float32), tl.zeros([], tl.float32)
    for tap in range(taps):
        offset = (tap - (taps - 1) // 2).to(tl.float32)
        weight = tl.exp(-offset * offset / (2 * sigma * sigma))
        if weight > 1e-9:
            centre = position.to(tl.float32) + (offset + 0.5)
            place, shown = confine(tl.load(t + 2), 0.0, length.to(tl.float32), 1.0, centre, True)
            value += weight * shown * tl.load(at + (place.to(tl.int32) - position) * stride, live, 0).to(tl.float32)
        total += weight
    return value / total


@triton.jit
def open_pass(
    step: tensor, plane: tensor, live: tensor, x: tensor, y: tensor, height: tensor, width: tensor, summary: tensor
) -> tensor:
    """One channel of the last pass's result, through this pass's first step, but for CONTRAST and the clamp.

    ``summary`` is the channel's negated minimum, its maximum, and its equalising table.
    """
    kind, t, at = tl.load(step + STEP_KIND), step + STEP_TERMS, plane + (y * width + x)
    value = tl.load(at, live, 0).to(tl.float32)
    if kind == STRETCH:
        low, high = -tl.load(summary), tl.load(summary + 1)
        if high - low > tl.maximum(tl.maximum(-low, high), 1.0) * FLAT_RANGE:
            value = (value - low) / (high - low + STRETCH_SLACK)
        else:
            value *= tl.load(t)
    elif kind == EQUALIZE:
        mapped = tl.load(summary + 2 + level(value).to(tl.int32))
        value = tl.where(mapped < 0, value, mapped)
    elif kind == SHARPEN:
        inner = live & (x > 0) & (y > 0) & (x < width - 1) & (y < height - 1)
        sums = 4 * value
        for tap in tl.static_range(9):
            sums += tl.load(at + ((tap // 3 - 1) * width + tap % 3 - 1), inner, 0).to(tl.float32)
        value = tl.where(inner, value + (value - sums / 13) * (tl.load(t) - 1), value)
    elif (kind == BLUR_X) | (kind == BLUR_Y):
        across = kind == BLUR_X
        value = _blur(t, at, live, tl.where(across, x, y), tl.where(across, width, height), tl.where(across, 1, width))
    return value
