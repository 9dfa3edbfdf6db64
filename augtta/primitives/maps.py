"""Coordinate maps. Each takes points ``x, y`` of a stage's output to its input; the other parameters are its terms."""

import math

from augtta.primitives.kinds import Kinds
from augtta.primitives.maths import (
    Table,
    Term,
    Values,
    accumulate,
    branch,
    clamp,
    floor,
    log2,
    look_up,
    minimum,
    power,
    skip,
    term,
    to_ints,
)

Points = tuple[Values, Values]

MAPS = Kinds("coordinate map", ("x", "y", "field"))

SPLIT = 2**20
"""A large integer travels as two terms, which float32 holds exactly."""


@MAPS.add
def matrix(
    x: Values,
    y: Values,
    xx: Term,
    xy: Term,
    x_shift: Term,
    yx: Term,
    yy: Term,
    y_shift: Term,
    wx: Term,
    wy: Term,
    w_shift: Term,
) -> Points:
    """A 3×3 matrix on homogeneous coordinates."""
    u = xx * x + (xy * y + x_shift)
    v = yx * x + (yy * y + y_shift)
    projective = (wx != 0) | (wy != 0) | (w_shift != 1)

    def divided(value: Values) -> Values:
        return branch(projective, lambda: value / (wx * x + (wy * y + w_shift)), value)

    return divided(u), divided(v)


@MAPS.add
def lens(
    x: Values,
    y: Values,
    centre_x: Term,
    centre_y: Term,
    focal_x: Term,
    focal_y: Term,
    k1: Term,
    k2: Term,
    p1: Term,
    p2: Term,
    k3: Term,
) -> Points:
    """Radial and tangential distortion, with OpenCV's coefficients."""
    a = (x - centre_x) / focal_x
    b = (y - centre_y) / focal_y
    r2 = a * a + b * b
    radial = r2 * (k1 + r2 * (k2 + r2 * k3))
    return (
        x + focal_x * (a * radial + 2 * p1 * a * b + p2 * (r2 + 2 * a * a)),
        y + focal_y * (b * radial + 2 * p2 * a * b + p1 * (r2 + 2 * b * b)),
    )


@MAPS.add
def bulge(
    x: Values,
    y: Values,
    origin_x: Term,
    origin_y: Term,
    unit_x: Term,
    unit_y: Term,
    centre_x: Term,
    centre_y: Term,
    exponent: Term,
) -> Points:
    """Push points away from the origin by a power of their distance from a centre, which is given in the units."""
    a = (x - origin_x) / unit_x - centre_x
    b = (y - origin_y) / unit_y - centre_y
    push = power(a * a + b * b, exponent / 2)
    return x + (x - origin_x) * push, y + (y - origin_y) * push


def _block(field: Table, splits: Term, remainder: Term) -> Table:
    """A sample's own numbers, which start ``splits · SPLIT + remainder`` into the field."""
    return skip(skip(field, splits * SPLIT), remainder)


@MAPS.add
def displace(
    x: Values,
    y: Values,
    field: Table,
    splits: Term,
    remainder: Term,
    width: Term,
    height: Term,
    scale_x: Term,
    scale_y: Term,
    density_x: Term,
    density_y: Term,
    margin: Term,
) -> Points:
    """Add shifts from a (2,H,W) block, with ``density`` entries for each pixel and a ``margin`` of further ones."""
    block = _block(field, splits, remainder)
    across = clamp(x * density_x + (margin - 0.5), 0.0, width - 1)
    down = clamp(y * density_y + (margin - 0.5), 0.0, height - 1)
    left = to_ints(across)
    right = to_ints(minimum(across + 1, width - 1))
    top = to_ints(down) * to_ints(width)
    bottom = to_ints(minimum(down + 1, height - 1)) * to_ints(width)

    def along(row: Values) -> Values:
        first = look_up(block, row + left)
        return first + (look_up(block, row + right) - first) * (across - floor(across))

    def bilinear(plane: Values) -> Values:
        upper = along(top + plane)
        return upper + (along(bottom + plane) - upper) * (down - floor(down))

    return x + scale_x * bilinear(0), y + scale_y * bilinear(to_ints(width) * to_ints(height))


@MAPS.add
def ramps(x: Values, y: Values, field: Table, splits: Term, remainder: Term, count: Term) -> Points:
    """Stretch each axis piece by piece. The block has each ramp's start, 1 / length and rise, for x and then for y."""
    block = _block(field, splits, remainder)

    def ramp(point: Values, first: int) -> Values:
        start, inverse, rise = (term(block, first + column) for column in range(3))
        return rise * clamp((point - start) * inverse, 0.0, 1.0)

    return accumulate(count, (x * 0 + 0.5, y * 0 + 0.5), lambda index: (ramp(x, index * 6), ramp(y, index * 6 + 3)))


@MAPS.add
def spline(
    x: Values, y: Values, field: Table, splits: Term, remainder: Term, count: Term, width: Term, height: Term
) -> Points:
    """Add a thin-plate spline, in shares of the width and the height.

    The block has pairs: a constant, the factors of x and of y, and then each control point's place and weight.
    """
    block = _block(field, splits, remainder)
    u = (x - 0.5) * (1 / width)
    v = (y - 0.5) * (1 / height)

    def bend(index: int) -> Points:
        centre_u, centre_v, weight_u, weight_v = (term(block, index * 4 + 6 + column) for column in range(4))
        square = (u - centre_u) * (u - centre_u) + (v - centre_v) * (v - centre_v)
        energy = square * log2(square + 1e-6) * math.log(2)
        return energy * weight_u, energy * weight_v

    plane = tuple(term(block, axis) + u * term(block, 2 + axis) + v * term(block, 4 + axis) for axis in range(2))
    shift_u, shift_v = accumulate(count, plane, bend)
    return x + shift_u * width, y + shift_v * height
