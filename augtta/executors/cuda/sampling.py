"""Coordinates and filters in Triton. A program sees one sample, so no branch on the plan ever diverges."""

import triton.language as tl
from triton.language import tensor

from augtta.executors.cuda.maths import clamp, confine, inline, pull, pull_matrix, weigh
from augtta.executors.cuda.names import (
    CUBIC,
    EDGE,
    FILTER,
    KIND,
    LEFT,
    NEAREST,
    OWN_FILTER,
    RIGHT,
    SCALE,
    SHARP_CUBIC,
    STAGE_COLUMNS,
    TERMS,
    TIE,
)


@inline
def _frame(stage: tensor, axis: tl.constexpr) -> tuple[tensor, tensor, tensor]:
    return tl.load(stage + LEFT + axis), tl.load(stage + RIGHT + axis), tl.load(stage + SCALE + axis)


@inline
def _confine(
    stage: tensor, axis: tl.constexpr, point: tensor, cover: tensor, hard: tl.constexpr
) -> tuple[tensor, tensor]:
    low, high, scale = _frame(stage, axis)
    return confine(tl.load(stage + EDGE), stage, point, cover, low, high, scale, hard)


@inline
def walk(
    first: tensor, depth: int, x: tensor, y: tensor, shifts: tensor, kind: tl.constexpr, curved: tl.constexpr
) -> tuple[tensor, tensor, tensor]:
    """Source points, and the share of each that is not fill."""
    cover = tl.full(x.shape, 1, tl.float32)
    for back in range(depth):
        stage = first + (depth - 1 - back) * STAGE_COLUMNS
        if curved:
            x, y = pull(tl.load(stage + KIND), stage + TERMS, x, y, shifts)
        else:
            x, y = pull_matrix(tl.load(stage + KIND), stage + TERMS, x, y, shifts)
        if back < depth - (1 if kind == SHARP_CUBIC else 0):
            x, cover = _confine(stage, 0, x, cover, kind == NEAREST)
            y, cover = _confine(stage, 1, y, cover, kind == NEAREST)
    return x, y, cover


@inline
def _span(source: tensor, axis: tl.constexpr, point: tensor, kind: tl.constexpr) -> tuple[tensor, tensor]:
    """The centre of the first tap along one axis, and how many taps there are."""
    _, high, scale = _frame(source, axis)
    if kind == NEAREST:
        first = tl.floor(point + TIE * high)
        taps = 1
    else:
        if kind == OWN_FILTER:
            reach = tl.where(tl.load(source + FILTER) < CUBIC, scale, 2 * scale)
        else:
            reach = scale if kind < CUBIC else 2 * scale
        first = tl.floor(point - reach + 0.5)
        taps = tl.ceil(2 * reach).to(tl.int32)
    return first + 0.5, taps


@inline
def _tap(
    centre: tensor,
    point: tensor,
    mode: tensor,
    own: tensor,
    low: tensor,
    high: tensor,
    scale: tensor,
    kind: tl.constexpr,
) -> tuple[tensor, tensor]:
    """A tap's pixel index and weight. Where the weight is 0, the index may lie outside the image."""
    if kind == NEAREST:
        weight = tl.full(point.shape, 1, tl.float32)
    elif kind == OWN_FILTER:
        weight = weigh(own, mode, tl.abs(centre - point) * (1 / scale), scale)
    else:
        weight = weigh(kind, mode, tl.abs(centre - point) * (1 / scale), scale)
    if kind == SHARP_CUBIC:
        centre, weight = confine(mode, mode, centre, weight, low, high, 1.0, True)
    if kind == NEAREST or kind == SHARP_CUBIC:  # noqa: SIM109 (Triton has no "in")
        centre = clamp(centre, low, high - 1)
    else:
        weight = tl.where((centre > low) & (centre < high), weight, 0.0)
    return centre.to(tl.int32), weight


@inline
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
    own = tl.load(source + FILTER)
    left, right, scale_x = _frame(source, 0)
    top, bottom, scale_y = _frame(source, 1)
    first_x, taps_x = _span(source, 0, x, kind)
    first_y, taps_y = _span(source, 1, y, kind)
    r = tl.zeros(x.shape, tl.float32)
    g, b, total = r, r, r  # Triton has no chained assignment
    for j in range(taps_y):
        row, row_weight = _tap(first_y + j, y, mode, own, top, bottom, scale_y, kind)
        line = image + row * row_stride
        row_weight = tl.where(cover > 0, row_weight, 0.0)
        for i in range(taps_x):
            column, weight = _tap(first_x + i, x, mode, own, left, right, scale_x, kind)
            weight *= row_weight
            at = line + column * pixel_stride
            used = tl.abs(weight) > 0
            r += weight * tl.load(at, used, 0).to(tl.float32)
            g += weight * tl.load(at + second, used, 0).to(tl.float32)
            b += weight * tl.load(at + third, used, 0).to(tl.float32)
            total += weight
    if kind == SHARP_CUBIC:
        return r * cover, g * cover, b * cover, cover * total
    factor = tl.where(total == 1, cover, cover / tl.maximum(total, 1e-12))
    return r * factor, g * factor, b * factor, cover
