"""Kernels that prepare a pass whose first step is a rarer one. Axis 1 of a grid counts the channels."""

import triton
import triton.language as tl
from triton.language import tensor

from augtta.executors.cuda.inputs import SUMMARY
from augtta.executors.cuda.kernels import VARYING
from augtta.executors.cuda.maths import confine, inline, limited_count, nearest_level, quantise, whole_level
from augtta.executors.cuda.names import (
    COMPRESSION,
    MOMENTS,
    PER_NEED,
    REFLECT,
    STEP_COLUMNS,
    STEP_KIND,
    STEP_TERMS,
    TILE_TABLES,
)
from augtta.executors.cuda.record import CUTS, HEIGHT, TARGET, WIDTH, field, locate

_BLOCK = tl.constexpr(1024)
_VARYING = [*VARYING, "index"]


@inline
def _opening(
    previous: tensor, index: int, words: tensor, start: int, length: int, depth: int, passes: int, blocks: int
) -> tuple[tensor, ...]:
    """What this program's sample needs for pass ``index``, that step's terms, and the plane with its sizes."""
    fields, _, steps = locate(words, start, length, depth, passes, tl.program_id(0) // blocks)
    begin = field(fields, CUTS + index)
    step = steps + begin * STEP_COLUMNS
    need = tl.load(step + STEP_KIND, begin < field(fields, CUTS + index + 1), 0).to(tl.int32) // PER_NEED
    height = field(fields, HEIGHT)
    width = field(fields, WIDTH)
    plane = previous + tl.load(fields + TARGET) + tl.program_id(1) * height * width
    return need, step + STEP_TERMS, plane, height, width


@triton.jit(do_not_specialize=_VARYING)
def find_moments(
    previous: tensor,
    summaries: tensor,
    index: int,
    words: tensor,
    start: int,
    length: int,
    depth: int,
    passes: int,
    blocks: int,
    channels: int,
) -> None:
    """One program for each plane, so that the sums are repeatable."""
    need, _, plane, height, width = _opening(previous, index, words, start, length, depth, passes, blocks)
    if need == MOMENTS:
        mean = tl.zeros([], tl.float32)
        variance = mean
        for _turn in range(2):  # the second time about the mean, where squares lose no digits
            counts = tl.zeros([_BLOCK], tl.float32)
            sums, squares = counts, counts
            for first in range(0, height * width, _BLOCK):
                p = first + tl.arange(0, _BLOCK)
                values = tl.load(plane + p, p < height * width, 0)
                known = (p < height * width) & (values * 0 == 0)
                offsets = tl.where(known, values - mean, 0.0)
                counts += known.to(tl.float32)
                sums += offsets
                squares += offsets * offsets
            shift = tl.sum(sums) / tl.sum(counts)
            variance = tl.sum(squares) / tl.sum(counts) - shift * shift
            mean += shift
        summary = summaries + (tl.program_id(0).to(tl.int64) * channels + tl.program_id(1)) * SUMMARY
        tl.store(summary, mean)
        tl.store(summary + 1, tl.sqrt(tl.maximum(variance, 0.0)))


@inline
def _reflected(place: tensor, length: tensor) -> tensor:
    centre = place.to(tl.float32) + 0.5
    centre, _ = confine(REFLECT, length, centre, centre, 0.0, length.to(tl.float32), 1.0, True)
    return centre.to(tl.int32)


@triton.jit(do_not_specialize=_VARYING)
def equalize_tiles(
    previous: tensor,
    tables: tensor,
    index: int,
    words: tensor,
    start: int,
    length: int,
    depth: int,
    passes: int,
    blocks: int,
    channels: int,
) -> None:
    """One program for each tile, of which a sample has ``blocks`` at most."""
    need, terms, plane, height, width = _opening(previous, index, words, start, length, depth, passes, blocks)
    if need == TILE_TABLES:
        tile = tl.program_id(0) % blocks
        columns = tl.load(terms + 2).to(tl.int32)
        if (tile < columns * tl.load(terms + 3)) & (tl.program_id(1) % 3 < tl.load(terms + 5)):
            tile_width = tl.load(terms).to(tl.int32)
            tile_height = tl.load(terms + 1).to(tl.int32)
            area = tile_width * tile_height
            bins = tl.arange(0, 256)
            counts = tl.where(
                bins == 0, area - tl.cdiv(area, _BLOCK) * _BLOCK, 0
            )  # what lies past the tile counts as 0
            for first in range(0, area, _BLOCK):
                p = first + tl.arange(0, _BLOCK)
                x = _reflected(tile % columns * tile_width + p % tile_width, width)
                y = _reflected(tile // columns * tile_height + p // tile_width, height)
                counts += tl.histogram(nearest_level(tl.load(plane + y * width + x, p < area, 0)).to(tl.int32), 256)
            ceiling = tl.load(terms + 4)
            excess = tl.sum(tl.maximum(counts - ceiling, 0.0))
            limited = limited_count(counts.to(tl.float32), bins.to(tl.float32), ceiling, excess)
            row = (tl.program_id(0) // blocks).to(tl.int64) * channels + tl.program_id(1)
            tl.store(tables + (row * blocks + tile) * 256 + bins, tl.cumsum(limited) / area)


@triton.jit(do_not_specialize=_VARYING)
def compress(
    previous: tensor,
    matrices: tensor,
    index: int,
    words: tensor,
    start: int,
    length: int,
    depth: int,
    passes: int,
    blocks: int,
    channels: int,
) -> None:
    """One program for each block of `augtta.primitives.jpeg`, in place."""
    need, terms, plane, height, width = _opening(previous, index, words, start, length, depth, passes, blocks)
    top = tl.program_id(0) % blocks // tl.cdiv(width, 16) * 16
    if (need == COMPRESSION) & (top < height):
        y = top + tl.arange(0, 16)[:, None]
        x = tl.program_id(0) % blocks % tl.cdiv(width, 16) * 16 + tl.arange(0, 16)[None, :]
        own = (
            matrices
            + tl.minimum(tl.program_id(1) % 3, 1) * 5 * 256
            + tl.arange(0, 16)[:, None] * 16
            + tl.arange(0, 16)[None, :]
        )
        block = whole_level(tl.load(plane + tl.minimum(y, height - 1) * width + tl.minimum(x, width - 1)))
        block = _between(tl.load(own), block, tl.load(own + 256))
        block = quantise(block, tl.load(own + 2 * 256), tl.load(terms))
        block = _between(tl.load(own + 3 * 256), block, tl.load(own + 4 * 256))
        tl.store(plane + y * width + x, block, (y < height) & (x < width))


@inline
def _between(left: tensor, block: tensor, right: tensor) -> tensor:
    return tl.dot(tl.dot(left, block, input_precision="ieee"), right, input_precision="ieee")
