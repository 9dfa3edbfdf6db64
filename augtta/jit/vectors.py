"""Functions on vectors that LLVM has no instruction for."""

from augtta.jit import inline
from augtta.jit.simd import (
    LANES,
    Pointer,
    Vector,
    absolute,
    as_floats,
    as_ints,
    floor,
    load,
    load_first,
    maximum,
    minimum,
    spread,
    store,
    store_first,
    to_floats,
    to_ints,
    where,
)


@inline
def read(start: Pointer, index: int, end: int) -> Vector:
    """Load from ``start[index]`` on, touching nothing at or after ``start[end]``."""
    if index + LANES <= end:
        return load(start, index)
    return load_first(start, index, end - index)


@inline
def write(start: Pointer, index: int, end: int, value: Vector) -> None:
    """Store from ``start[index]`` on, touching nothing at or after ``start[end]``."""
    if index + LANES <= end:
        store(start, index, value)
    else:
        store_first(start, index, value, end - index)


@inline
def clamp(value: Vector, low: float, high: float) -> Vector:
    """Limit each lane. NaN becomes ``low``, so the result is always safe as an index."""
    return minimum(maximum(spread(value), low), high)


@inline
def log2(value: Vector) -> Vector:
    """The binary logarithm of positive lanes, by the series of atanh."""
    exponent = ((as_ints(value) + 0x004AFB0D) >> 23) - 127  # leaves a mantissa in [√½, √2)
    mantissa = as_floats(as_ints(value) - (exponent << 23))
    t = (mantissa - 1) / (mantissa + 1)
    s = t * t
    return to_floats(exponent) + t * 2.8853900817779268 * (1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7))))


@inline
def power(base: Vector, exponent: float) -> Vector:
    """``base ** exponent`` for lanes that are not negative."""
    x = clamp(log2(maximum(spread(base), 1e-37)) * exponent, -126.0, 126.0)
    whole = floor(x + 0.5)
    t = (x - whole) * 0.6931471805599453
    series = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720))))))
    return where(base > 0, series * as_floats((to_ints(whole) + 127) << 23), where(exponent == 0, 1.0, 0.0))


@inline
def cos_turns(turns: Vector) -> Vector:
    """``cos(2π · turns)`` for lanes in [0, 1]."""
    t = (absolute(turns - 0.5) - 0.25) * 6.283185307179586
    s = t * t
    return t * (1 - s * (1 / 6 - s * (1 / 120 - s * (1 / 5040 - s * (1 / 362880 - s * (1 / 39916800))))))
