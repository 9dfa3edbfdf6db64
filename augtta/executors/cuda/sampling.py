"""Coordinates and filters in Triton. A program sees one sample, so no branch on the plan ever diverges."""

import triton
import triton.language as tl
from triton.language import tensor

from augtta.executors.cuda.names import (
    BULGE,
    CUBIC,
    EDGE,
    FIELD,
    FILL,
    INSIDE,
    KIND,
    LEFT,
    LENS,
    LINEAR,
    MATRIX,
    MIRROR,
    NEAREST,
    REFLECT,
    RIGHT,
    SCALE,
    SHARP_CUBIC,
    SPLIT,
    TERMS,
    TIE,
    WRAP,
)
from augtta.executors.cuda.record import STAGE_COLUMNS


@triton.jit
def clamp(value: tensor, low: float, high: float) -> tensor:
    """Limit each lane. NaN becomes ``low``, so the result is always safe as an index."""
    return tl.minimum(tl.where(value > low, value, low), high)


@triton.jit
def power(base: tensor, exponent: tensor) -> tensor:
    """``base ** exponent`` for lanes that are not negative."""
    return tl.where(base > 0, tl.exp2(tl.log2(tl.maximum(base, 1e-37)) * exponent), tl.where(exponent == 0, 1.0, 0.0))


@triton.jit
def confine(
    mode: tensor, low: float, high: tensor, scale: float, point: tensor, hard: tl.constexpr
) -> tuple[tensor, tensor]:
    """See `augtta.plan.coordinates.confine`."""
    cover = tl.full(point.shape, 1, tl.float32)
    if mode != INSIDE:
        if mode == FILL:
            if hard:
                cover = tl.where((point >= low) & (point < high), 1.0, 0.0)
            else:
                cover = clamp(tl.minimum(point - low, high - point) * (1 / scale) + 0.5, 0.0, 1.0)
        elif mode == WRAP:
            point -= tl.floor((point - low) / (high - low)) * (high - low)
        elif (mode == REFLECT) | (mode == MIRROR):
            inset = tl.where(mode == REFLECT, 0.5, 0.0)
            length = tl.maximum(high - low - 2 * inset, 1e-3)
            along = point - (low + inset)
            point = high - inset - tl.abs(along - tl.floor(along * (0.5 / length)) * (2 * length) - length)
        point = clamp(point, low + 0.5, high - 0.5)
    return point, cover


@triton.jit
def _frame(stage: tensor, axis: tl.constexpr) -> tuple[tensor, tensor, tensor]:
    return tl.load(stage + LEFT + axis), tl.load(stage + RIGHT + axis), tl.load(stage + SCALE + axis)


@triton.jit
def _confine(stage: tensor, axis: tl.constexpr, point: tensor, hard: tl.constexpr) -> tuple[tensor, tensor]:
    low, high, scale = _frame(stage, axis)
    return confine(tl.load(stage + EDGE), low, high, scale, point, hard)


@triton.jit
def _dot(row: tensor, x: tensor, y: tensor) -> tensor:
    return tl.load(row) * x + (tl.load(row + 1) * y + tl.load(row + 2))


@triton.jit
def _matrix(t: tensor, x: tensor, y: tensor) -> tuple[tensor, tensor]:
    u, v = _dot(t, x, y), _dot(t + 3, x, y)
    if (tl.load(t + 6) != 0) | (tl.load(t + 7) != 0) | (tl.load(t + 8) != 1):
        w = _dot(t + 6, x, y)
        u, v = u / w, v / w
    return u, v


@triton.jit
def _lens(t: tensor, x: tensor, y: tensor) -> tuple[tensor, tensor]:
    focal_x, focal_y, p1, p2 = tl.load(t + 2), tl.load(t + 3), tl.load(t + 6), tl.load(t + 7)
    a, b = (x - tl.load(t)) / focal_x, (y - tl.load(t + 1)) / focal_y
    r2 = a * a + b * b
    radial = r2 * (tl.load(t + 4) + r2 * (tl.load(t + 5) + r2 * tl.load(t + 8)))
    u = x + focal_x * (a * radial + 2 * p1 * a * b + p2 * (r2 + 2 * a * a))
    return u, y + focal_y * (b * radial + 2 * p2 * a * b + p1 * (r2 + 2 * b * b))


@triton.jit
def _bulge(t: tensor, x: tensor, y: tensor) -> tuple[tensor, tensor]:
    dx, dy = x - tl.load(t), y - tl.load(t + 1)
    a, b = dx / tl.load(t + 2) - tl.load(t + 4), dy / tl.load(t + 3) - tl.load(t + 5)
    push = power(a * a + b * b, tl.load(t + 6) / 2)
    return x + dx * push, y + dy * push


@triton.jit
def _bilinear(at: tensor, right: tensor, down: tensor, a: tensor, b: tensor) -> tensor:
    upper, lower = tl.load(at), tl.load(at + down)
    upper += (tl.load(at + right) - upper) * a
    lower += (tl.load(at + down + right) - lower) * a
    return upper + (lower - upper) * b


@triton.jit
def _displace(t: tensor, x: tensor, y: tensor, shifts: tensor) -> tuple[tensor, tensor]:
    a, b = clamp(x - 0.5, 0.0, tl.load(t + 2) - 1), clamp(y - 0.5, 0.0, tl.load(t + 3) - 1)
    width, height, left, top = tl.load(t + 2).to(tl.int32), tl.load(t + 3).to(tl.int32), a.to(tl.int32), b.to(tl.int32)
    at = shifts + (tl.load(t).to(tl.int64) * SPLIT + tl.load(t + 1).to(tl.int64)) + (top * width + left)
    right, down = tl.where(left + 1 < width, 1, 0), tl.where(top + 1 < height, width, 0)
    a, b = a - tl.floor(a), b - tl.floor(b)
    u = x + tl.load(t + 4) * _bilinear(at, right, down, a, b)
    return u, y + tl.load(t + 5) * _bilinear(at + width * height, right, down, a, b)


@triton.jit
def walk(
    first: tensor, depth: int, x: tensor, y: tensor, shifts: tensor, kind: tl.constexpr, curved: tl.constexpr
) -> tuple[tensor, tensor, tensor]:
    """Source points, and the share of each that is not fill."""
    cover = tl.full(x.shape, 1, tl.float32)
    for back in range(depth):
        stage = first + (depth - 1 - back) * STAGE_COLUMNS
        form = tl.load(stage + KIND)
        if form == MATRIX:
            x, y = _matrix(stage + TERMS, x, y)
        if curved:
            if form == LENS:
                x, y = _lens(stage + TERMS, x, y)
            elif form == BULGE:
                x, y = _bulge(stage + TERMS, x, y)
            elif form == FIELD:
                x, y = _displace(stage + TERMS, x, y, shifts)
        if back < depth - (1 if kind == SHARP_CUBIC else 0):
            x, cover_x = _confine(stage, 0, x, kind == NEAREST)
            y, cover_y = _confine(stage, 1, y, kind == NEAREST)
            cover *= cover_x * cover_y
    return x, y, cover


@triton.jit
def _span(source: tensor, axis: tl.constexpr, point: tensor, kind: tl.constexpr) -> tuple[tensor, tensor]:
    """The centre of the first tap along one axis, and how many taps there are."""
    _, high, scale = _frame(source, axis)
    if kind == NEAREST:
        first, taps = tl.floor(point + TIE * high), 1
    else:
        reach = scale if kind == LINEAR else 2 * scale
        first, taps = tl.floor(point - reach + 0.5), tl.ceil(2 * reach).to(tl.int32)
    return first + 0.5, taps


@triton.jit
def _tap(
    centre: tensor, point: tensor, mode: tensor, low: tensor, high: tensor, inverse: tensor, kind: tl.constexpr
) -> tuple[tensor, tensor]:
    """A tap's pixel index and weight. Where the weight is 0, the index may lie outside the image."""
    d = tl.abs(centre - point) * inverse
    if kind == NEAREST:
        centre, weight = clamp(centre, low, high - 1), tl.full(point.shape, 1, tl.float32)
    else:
        if kind == LINEAR:
            weight = tl.maximum(1 - d, 0.0)
        else:
            a: tl.constexpr = -0.5 if kind == CUBIC else -0.75
            d = tl.minimum(d, 2.0)
            weight = tl.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2))
        if kind == SHARP_CUBIC:
            centre, shown = confine(mode, low, high, 1.0, centre, True)
            centre, weight = clamp(centre, low, high - 1), weight * shown
        else:
            weight = tl.where((centre > low) & (centre < high), weight, 0.0)
    return centre.to(tl.int32), weight


@triton.jit
def sample(
    image: tensor,
    second: tensor,
    third: tensor,
    row_stride: tensor,
    pixel_stride: tensor,
    source: tensor,
    x: tensor,
    y: tensor,
    cover: tensor,
    kind: tl.constexpr,
) -> tuple[tensor, tensor, tensor, tensor]:
    """Three filtered channels, weighted by ``cover``, and the share of each pixel that they make up."""
    mode = tl.load(source + EDGE)
    left, right, scale_x = _frame(source, 0)
    top, bottom, scale_y = _frame(source, 1)
    first_x, taps_x = _span(source, 0, x, kind)
    first_y, taps_y = _span(source, 1, y, kind)
    r = tl.zeros(x.shape, tl.float32)
    g, b, total = r, r, r
    for j in range(taps_y):
        row, row_weight = _tap(first_y + j, y, mode, top, bottom, 1 / scale_y, kind)
        line, row_weight = image + row * row_stride, tl.where(cover > 0, row_weight, 0.0)
        for i in range(taps_x):
            column, weight = _tap(first_x + i, x, mode, left, right, 1 / scale_x, kind)
            weight *= row_weight
            at, used = line + column * pixel_stride, tl.abs(weight) > 0
            r += weight * tl.load(at, used, 0).to(tl.float32)
            g += weight * tl.load(at + second, used, 0).to(tl.float32)
            b += weight * tl.load(at + third, used, 0).to(tl.float32)
            total += weight
    if kind == SHARP_CUBIC:
        factor, shown = cover, cover * total
    else:
        factor, shown = tl.where(total == 1, cover, cover / tl.maximum(total, 1e-12)), cover
    return r * factor, g * factor, b * factor, shown
