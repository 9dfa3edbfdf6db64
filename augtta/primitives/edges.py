"""Edge modes, along one axis of a frame from ``low`` to ``high``.

Each returns a point between the frame's outer pixel centres, and ``cover`` times the share of it that is not fill.
"""

from augtta.primitives.kinds import Kinds
from augtta.primitives.maths import Term, Values, absolute, branch, clamp, floor, maximum, minimum, where

Confined = tuple[Values, Values]

EDGES = Kinds("edge mode", ("point", "cover", "low", "high", "scale", "hard"), first=2)


def _within(point: Values, low: Term, high: Term) -> Values:
    return clamp(point, low + 0.5, high - 0.5)


def _bounce(point: Values, start: Term, end: Term) -> Values:
    length = maximum(end - start, 1e-3)
    along = point - start
    return end - absolute(along - floor(along * (0.5 / length)) * (2 * length) - length)


@EDGES.add
def border(point: Values, cover: Values, low: Term, high: Term) -> Confined:
    """a a | a b c"""
    return _within(point, low, high), cover


@EDGES.add
def fill(point: Values, cover: Values, low: Term, high: Term, scale: Term, hard: bool) -> Confined:
    """The share falls to zero over one output pixel, which spans ``scale``, or at once if ``hard``."""
    soft = clamp(minimum(point - low, high - point) * (1 / scale) + 0.5, 0.0, 1.0)
    share = branch(hard, lambda: where((point >= low) & (point < high), 1.0, 0.0), soft)
    return _within(point, low, high), cover * share


@EDGES.add
def reflect(point: Values, cover: Values, low: Term, high: Term) -> Confined:
    """About the outer pixels' centres: c b | a b c"""
    return _within(_bounce(point, low + 0.5, high - 0.5), low, high), cover


@EDGES.add
def mirror(point: Values, cover: Values, low: Term, high: Term) -> Confined:
    """About the frame: b a | a b c"""
    return _within(_bounce(point, low, high), low, high), cover


@EDGES.add
def wrap(point: Values, cover: Values, low: Term, high: Term) -> Confined:
    """b c | a b c"""
    length = high - low
    return _within(point - floor((point - low) / length) * length, low, high), cover
