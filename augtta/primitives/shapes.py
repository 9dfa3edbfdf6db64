"""The shapes of small convolution kernels. Each gives the weight of the neighbour at the offset ``x, y``.

The weights of all but `explicit` are divided by their sum.
"""

import itertools
import math

from augtta.primitives.kinds import Kinds
from augtta.primitives.maths import Term, Values, absolute, floor, maximum, minimum, power, where

SHAPES = Kinds("kernel shape", ("x", "y", "radius"))


@SHAPES.add
def explicit(
    x: Values,
    y: Values,
    top_left: Term,
    top: Term,
    top_right: Term,
    left: Term,
    centre: Term,
    right: Term,
    bottom_left: Term,
    bottom: Term,
    bottom_right: Term,
) -> Values:
    """3×3 weights."""

    def one_of(offset: Values, before: Values, at: Values, after: Values) -> Values:
        return where(offset < 0, before, where(offset > 0, after, at))

    rows = (top_left, top, top_right), (left, centre, right), (bottom_left, bottom, bottom_right)
    return one_of(y, *(one_of(x, *row) for row in rows))


@SHAPES.add
def gaussian(x: Values, y: Values, xx: Term, xy: Term, yy: Term, exponent: Term) -> Values:
    """The terms are the inverse of its covariance. An exponent above 1 flattens its top."""
    return power(math.e, power(x * x * xx + x * y * (2 * xy) + y * y * yy, exponent) * -0.5)


@SHAPES.add
def disc(x: Values, y: Values, reach: Term, softness: Term) -> Values:
    """Smoothed along each axis by the weights softness, 1, softness."""
    weight: Values = 0.0
    for across, down in itertools.product((-1, 0, 1), repeat=2):
        inside = (x + across) * (x + across) + (y + down) * (y + down) <= reach * reach
        weight = weight + where(inside, (softness if across else 1.0) * (softness if down else 1.0), 0.0)
    return weight


@SHAPES.add
def dots(x: Values, y: Values, radius: Term, start_x: Term, start_y: Term, step_x: Term, step_y: Term) -> Values:
    """The cells in which 2·radius + 1 points along a line lie. A point outside counts for the nearest cell."""

    def passing(cell: Values, start: Term, step: Term) -> tuple[Values, Values]:
        enters = (where(cell > -radius, cell - 0.5, -1e6) - start) / step
        leaves = (where(cell < radius, cell + 0.5, 1e6) - start) / step
        return minimum(enters, leaves), maximum(enters, leaves)

    first_x, last_x = passing(x, start_x, step_x)
    first_y, last_y = passing(y, start_y, step_y)
    last = floor(minimum(minimum(last_x, last_y), 2 * radius))
    return where(maximum(maximum(first_x, first_y), 0.0) <= last, 1.0, 0.0)


@SHAPES.add
def streak(x: Values, y: Values, radius: Term, cos: Term, sin: Term, slope: Term) -> Values:
    """The middle row, whose weights rise by ``slope`` from 1/2, turned anticlockwise to the nearest cells."""
    along = floor(x * cos - y * sin + 0.5)
    return where((absolute(x * sin + y * cos) < 0.5) & (absolute(along) <= radius), along * slope + 0.5, 0.0)
