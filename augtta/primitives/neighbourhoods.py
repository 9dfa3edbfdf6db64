"""Rarer steps that need a pixel's surroundings."""

from augtta.primitives.colour import Rgb, colour_step
from augtta.primitives.maths import Table, Term, Values, absolute, clamp, floor, look_up, minimum, to_ints, where

MAX_TILES = 1024


@colour_step
def convolve(convolved: Values) -> Values:
    return convolved


@colour_step
def convolve_chroma(r: Values, convolved: Rgb) -> Rgb:
    """Leave the first channel as it is."""
    return r, convolved[1], convolved[2]


@colour_step
def unsharp(
    value: Values,
    convolved: Values,
    radius: Term,
    edge: Term,
    shape: Term,
    xx: Term,
    xy: Term,
    yy: Term,
    exponent: Term,
    amount: Term,
    threshold: Term,
) -> Values:
    """Add the difference from a Gaussian blur. It sets in gradually around the threshold."""
    detail = value - convolved
    return value + detail * amount * clamp(absolute(detail) * (0.5 / (threshold + 1e-9)), 0.0, 1.0)


@colour_step
def take_median(median: Values) -> Values:
    return median


@colour_step
def compress(compressed: Values) -> Values:
    return compressed


def nearest_level(value: Values) -> Values:
    """The nearest 8-bit level."""
    return floor(clamp(value * 255 + 0.5, 0.0, 255.0))


def limited_count(count: Values, level: Values, ceiling: Term, excess: Values) -> Values:
    """A bin of a tile's histogram, cut at the ceiling, with its part of the ``excess`` that was cut from all."""
    each = floor(excess * (1 / 256))
    rest = excess - each * 256
    gap = floor(256.5 / clamp(rest, 1.0, 256.0))
    turn = floor((level + 0.5) / gap)
    return minimum(count, ceiling) + each + where((turn * gap == level) & (turn < rest), 1.0, 0.0)


def _between_tiles(value: Values, x: Values, y: Values, tables: Table, *grid: Term) -> Values:
    tile_width, tile_height, columns, rows = grid
    across = clamp(x * (1 / tile_width) - 0.5, 0.0, columns - 1)
    down = clamp(y * (1 / tile_height) - 0.5, 0.0, rows - 1)
    level = nearest_level(value)

    def along(row: Values) -> Values:
        first = row * columns * 256 + level
        left = look_up(tables, to_ints(first + floor(across) * 256))
        right = look_up(tables, to_ints(first + minimum(floor(across) + 1, columns - 1) * 256))
        return left + (right - left) * (across - floor(across))

    upper = along(floor(down))
    return upper + (along(minimum(floor(down) + 1, rows - 1)) - upper) * (down - floor(down))


@colour_step
def equalize_tiles(
    value: Values, x: Values, y: Values, tile_tables: Table, width: Term, height: Term, columns: Term, rows: Term
) -> Values:
    """CLAHE (Zuiderveld 1994), on tiles of this width and height, which reflect the image where they pass its end.

    Two more terms are the ceiling of a histogram's bins, and how many channels of a group need tables.
    """
    return _between_tiles(value, x, y, tile_tables, width, height, columns, rows)


@colour_step
def equalize_first_tiles(
    r: Values,
    g: Values,
    b: Values,
    x: Values,
    y: Values,
    tile_tables: tuple[Table, ...],
    width: Term,
    height: Term,
    columns: Term,
    rows: Term,
) -> Rgb:
    """The same for the first channel alone."""
    return _between_tiles(r, x, y, tile_tables[0], width, height, columns, rows), g, b
