"""Resampling filters. Each gives a tap's weight from its distance, in units of the filter's scale."""

from augtta.primitives.kinds import Kinds
from augtta.primitives.maths import Term, Values, clamp, maximum, minimum, where

FILTERS = Kinds("filter", ("distance", "scale"))


def _keys(distance: Values, a: float) -> Values:
    d = minimum(distance, 2.0)
    return where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (d - 1) * (d - 2) * (d - 2))


@FILTERS.add
def linear(distance: Values) -> Values:
    return maximum(1 - distance, 0.0)


@FILTERS.add
def area(distance: Values, scale: Term) -> Values:
    """The share of a source pixel that the output pixel covers, as OpenCV's INTER_AREA."""
    return clamp((0.5 - distance) * scale + 0.5, 0.0, 1.0)


@FILTERS.add
def cubic(distance: Values) -> Values:
    """Pillow's."""
    return _keys(distance, -0.5)


@FILTERS.add
def sharp_cubic(distance: Values) -> Values:
    """PyTorch's."""
    return _keys(distance, -0.75)
