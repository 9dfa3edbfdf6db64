"""A coordinate map, composed from the stages of several ops so that it resamples once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from augtta import devices
from augtta.jit import inline, kernel
from augtta.jit.simd import Pointer, advance, pointer
from augtta.plan.stages import (
    BORDER,
    BOTTOM,
    COLUMNS,
    EDGE,
    FILTER,
    INSIDE,
    KIND,
    LEFT,
    MATRIX,
    RAMPS,
    RESIZE,
    RIGHT,
    SCALE_X,
    SCALE_Y,
    SKIP,
    TERMS,
    TOP,
)
from augtta.primitives import filters
from augtta.primitives.edges import EDGES
from augtta.primitives.maps import MAPS

# Filters. All but SHARP_CUBIC drop the taps outside the source's frame and renormalise, as Pillow does.
NEAREST = 0
LINEAR = filters.linear.number
AREA = filters.area.number  # always antialiased, and only as a sample's own filter
CUBIC = filters.cubic.number
SHARP_CUBIC = filters.sharp_cubic.number  # the source's edge mode applies to each tap, not to the point
OWN_FILTER = -1  # each sample has one from LINEAR to CUBIC, in its first stage

TIE = 2.0**-21
"""NEAREST adds this share of the frame to a point, so that rounding cannot decide a tie."""

# Forms
WARPED = 0
STRAIGHT = 1  # x depends on x alone and y on y
TURNED = 2  # x depends on y alone and y on x
WHOLE = 3  # straight, and each output pixel is one source pixel or fill, whatever the filter
SAME = 4  # the output is the source

_LAST_MAP = max(MAPS)
_LAST_EDGE = max(EDGES)


@dataclass(frozen=True, eq=False)
class Geometry:
    """Where each output pixel comes from."""

    stages: np.ndarray
    """(B,S,COLUMNS), from the source outwards. Stage 0 is a matrix; its frame holds all pixels that are read,
    and its scale is the filter's. Unused rows at the end are SKIP."""
    forms: np.ndarray
    """(B,) forms."""
    sizes: np.ndarray
    """(B,2) heights and widths of the output."""
    filter: int = NEAREST
    fill: tuple[float, ...] = (0.0,)
    """The colour outside a FILL frame: one value, or one for each channel."""
    field: Tensor | None = None
    """Flat float32 displacements: for each FIELD row, a (2,H,W) block of x and y."""
    curved: bool = False
    """Whether a stage is more than a matrix, or could be under another draw."""
    remake_field: Callable[[], Tensor] | None = None
    """Computes a device's field on the host, where downloading it would wait for the device."""
    sources: np.ndarray | None = None
    """(B,L) if each output is the overlay of L maps that do not overlap: the images that these read. The stages, the
    forms and the sizes then have L rows for each output."""

    @property
    def layers(self) -> int:
        return 1 if self.sources is None else self.sources.shape[1]

    def field_on_host(self) -> Tensor | None:
        """The displacements, for boxes and keypoints."""
        if self.field is None or self.field.is_cpu or self.remake_field is None:
            return None if self.field is None else devices.move(self.field, devices.CPU)
        return self.remake_field()

    def take(self, rows: np.ndarray) -> "Geometry":
        """The maps of the samples ``rows``, which may repeat."""
        sources = self.sources
        if sources is not None:
            sources = sources[rows]
            rows = (rows[:, None] * self.layers + np.arange(self.layers)).ravel()
        return replace(self, stages=self.stages[rows], forms=self.forms[rows], sizes=self.sizes[rows], sources=sources)


def compose(
    source_sizes: np.ndarray,
    moves: Sequence[np.ndarray] | np.ndarray,
    sizes: np.ndarray,
    filter: int = NEAREST,
    antialias: bool = False,
    fill: tuple[float, ...] = (0.0,),
    field: Tensor | None = None,
) -> Geometry:
    """Join the ops' stages, given in the ops' order, into as few as keep the meaning of every frame."""
    rows = np.asarray(moves) if len(moves) else np.empty((0, len(sizes), COLUMNS))
    stages, forms, depth = compose_rows(
        source_sizes.flatten("F").reshape(2, -1),
        rows,
        sizes.flatten("F").reshape(2, -1),
        antialias and filter != NEAREST,
    )
    curved = depth > 1 and bool(stages[..., KIND].max() > MATRIX)
    return Geometry(stages[:, :depth], forms, sizes, filter, fill, field, curved)


@kernel
def compose_rows(
    source_sizes: np.ndarray, moves: np.ndarray, sizes: np.ndarray, antialias: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    count = sizes.shape[1]
    stages = np.zeros((count, len(moves) + 1, COLUMNS))
    forms = np.empty(count, np.int64)
    deepest = 1
    for sample in range(count):
        own = advance(pointer(stages), sample * stages.shape[1] * COLUMNS)  # array views would count references
        own[KIND] = MATRIX
        own[BOTTOM] = source_sizes[0, sample]
        own[RIGHT] = source_sizes[1, sample]
        own[FILTER] = LINEAR
        own[TERMS] = own[TERMS + 4] = own[TERMS + 8] = 1
        depth = _join(own, advance(pointer(moves), sample * COLUMNS), len(moves), count * COLUMNS)
        _measure(own, depth, sizes[1, sample] / 2, sizes[0, sample] / 2, antialias or own[FILTER] == AREA)
        forms[sample] = _form(own, depth)
        if depth == 1 and forms[sample] == WHOLE and _keeps(own, source_sizes, sizes, sample):
            forms[sample] = SAME
        deepest = max(deepest, depth)
    return stages, forms, deepest


@inline
def _join(source: Pointer, moves: Pointer, count: int, pitch: int) -> int:
    depth = 1
    so_far = INSIDE  # INSIDE while only whole pixels have moved, RESIZE once they were also scaled
    for index in range(count):
        move = advance(moves, index * pitch)
        top = advance(source, (depth - 1) * COLUMNS)
        if move[KIND] == SKIP:
            continue
        edge = int(move[EDGE])
        if not (MATRIX <= move[KIND] <= _LAST_MAP and INSIDE <= edge <= _LAST_EDGE):
            raise ValueError("A stage has a kind of map or of edge mode that augtta.primitives does not define.")
        source[FILTER] = max(source[FILTER], move[FILTER])
        if edge != INSIDE and (so_far == INSIDE or so_far == edge == RESIZE):
            # The op's frame is a rectangle of the source, so the source can take over its edge.
            _narrow(source, move)
            so_far = edge
            source[EDGE] = INSIDE if edge == RESIZE else edge
            edge = INSIDE
        if edge == INSIDE and move[KIND] == MATRIX and top[KIND] == MATRIX:
            _multiply(top, move)
        else:
            for column in range(COLUMNS):
                top[COLUMNS + column] = move[column]
            top[COLUMNS + EDGE] = BORDER if edge == RESIZE else edge
            depth += 1
            so_far = BORDER
    return depth


@inline
def _narrow(source: Pointer, move: Pointer) -> None:
    for axis in range(2):
        a, b, c = source[TERMS + 3 * axis], source[TERMS + 3 * axis + 1], source[TERMS + 3 * axis + 2]
        first = a * move[LEFT] + b * move[TOP] + c
        last = a * move[RIGHT] + b * move[BOTTOM] + c
        low = min(max(source[LEFT + axis], math.floor(min(first, last) + 1e-6)), source[RIGHT + axis] - 1)
        source[RIGHT + axis] = max(min(source[RIGHT + axis], math.ceil(max(first, last) - 1e-6)), low + 1)
        source[LEFT + axis] = low


@inline
def _multiply(stage: Pointer, move: Pointer) -> None:
    for row in range(TERMS, TERMS + 9, 3):
        a, b, c = stage[row], stage[row + 1], stage[row + 2]
        for column in range(3):
            at = TERMS + column
            stage[row + column] = a * move[at] + b * move[at + 3] + c * move[at + 6]


@inline
def _measure(stages: Pointer, depth: int, x: float, y: float, antialias: bool) -> None:
    """Set each stage's scale from the map's derivative at the output's centre (x, y)."""
    xx, xy, yx, yy = 1.0, 0.0, 0.0, 1.0
    for index in range(depth - 1, -1, -1):
        stage = advance(stages, index * COLUMNS)
        if stage[KIND] == MATRIX:
            m = advance(stage, TERMS)
            w = m[6] * x + m[7] * y + m[8]
            x, y = (m[0] * x + m[1] * y + m[2]) / w, (m[3] * x + m[4] * y + m[5]) / w
            a, b, c, d = (m[0] - x * m[6]) / w, (m[1] - x * m[7]) / w, (m[3] - y * m[6]) / w, (m[4] - y * m[7]) / w
            xx, xy, yx, yy = a * xx + b * yx, a * xy + b * yy, c * xx + d * yx, c * xy + d * yy
        for axis in range(2):
            scale = math.sqrt(yx * yx + yy * yy if axis else xx * xx + xy * xy)
            widest = stage[RIGHT + axis] - stage[LEFT + axis]
            stage[SCALE_Y if axis else SCALE_X] = min(scale, widest) if antialias and scale > 1 + 1e-6 else 1.0


@inline
def _keeps(source: Pointer, source_sizes: np.ndarray, sizes: np.ndarray, sample: int) -> bool:
    """Whether a stage that moves whole pixels leaves them all in their places."""
    same = source[TERMS] == source[TERMS + 4] == 1
    for axis in range(2):
        same &= source[LEFT + axis] == source[TERMS + 3 * axis + 2] == 0
        same &= source[RIGHT + axis] == source_sizes[1 - axis, sample] == sizes[1 - axis, sample]
    return same


@inline
def _form(stages: Pointer, depth: int) -> int:
    turned = False
    whole = True
    for index in range(depth):
        m = advance(stages, index * COLUMNS + TERMS)
        if stages[index * COLUMNS + KIND] == RAMPS:
            whole = False
            continue
        if stages[index * COLUMNS + KIND] != MATRIX or m[6] != 0 or m[7] != 0:
            return WARPED
        if m[0] == 0 and m[4] == 0 and (m[1] != 0 or m[3] != 0):
            turned = not turned
        elif m[1] != 0 or m[3] != 0:
            return WARPED
        whole &= abs(m[0]) == abs(m[4]) == m[8] == 1 and m[2] == math.floor(m[2]) and m[5] == math.floor(m[5])
    return TURNED if turned else WHOLE if whole else STRAIGHT
