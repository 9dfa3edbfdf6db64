"""Filtering down the source's rows, where memory is contiguous."""

from typing import NamedTuple

from augtta.jit import inline
from augtta.jit.simd import LANES, Pointer, advance, load, prefetch, spread, store
from augtta.jit.vectors import read


class Axis(NamedTuple):
    """The taps along one of the source's axes, for each output. A tap's entries lie ``pitch`` apart."""

    places: Pointer
    weights: Pointer
    shown: Pointer
    taps: int
    pitch: int
    outputs: int


@inline
def make_axis(
    places: Pointer, weights: Pointer, first_place: int, first_weight: int, taps: int, pitch: int, outputs: int
) -> Axis:
    """An axis whose tables start this many pitches into the two buffers."""
    own = advance(weights, first_weight * pitch)
    return Axis(advance(places, first_place * pitch), own, advance(own, taps * pitch), taps, pitch, outputs)


@inline
def starting_at(axis: Axis, at: int) -> Axis:
    """The axis from output ``at`` on."""
    return Axis(
        advance(axis.places, at),
        advance(axis.weights, at),
        advance(axis.shown, at),
        axis.taps,
        axis.pitch,
        axis.outputs - at,
    )


@inline
def sum_rows(image: Pointer, length: int, axis: Axis, row: Pointer) -> None:
    """One output row as a weighted sum of source rows, four vectors at a time while they last."""
    places, weights, _, taps, pitch, outputs = axis
    blocked, ahead = length - length % (4 * LANES), places[min(LANES, outputs - 1)] - places[0]
    for at in range(0, blocked, 4 * LANES):
        a = b = c = d = spread(0)
        for tap in range(taps):
            line, weight = advance(image, places[tap * pitch] + at), weights[tap * pitch]
            prefetch(line, ahead)
            a, b = a + load(line, 0) * weight, b + load(line, LANES) * weight
            c, d = c + load(line, 2 * LANES) * weight, d + load(line, 3 * LANES) * weight
        store(row, at, a)
        store(row, at + LANES, b)
        store(row, at + 2 * LANES, c)
        store(row, at + 3 * LANES, d)
    for at in range(blocked, length, LANES):
        a = spread(0)
        for tap in range(taps):
            a += read(advance(image, places[tap * pitch]), at, length) * weights[tap * pitch]
        store(row, at, a)
