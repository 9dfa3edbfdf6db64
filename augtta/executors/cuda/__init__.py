"""The executor for CUDA, in Triton: one launch for a run, and a few more for each further pass of colour steps."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import torch
import triton
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.devices import from_host, move
from augtta.executors.cuda import kernels, surroundings
from augtta.executors.cuda.colour import dispatchers
from augtta.executors.cuda.record import upload
from augtta.executors.reference.colour import equalizing_tables
from augtta.plan.run import Run
from augtta.plan.steps import KIND, TERMS
from augtta.primitives import colour, jpeg

COMPILE_ERRORS = (triton.TritonError,)

_BLOCK = 512
_MEASURED_BLOCK = 4096

# Sets of needs, as bits
_MEAN = 1 << colour.MEAN
_EQUALIZING = 1 << colour.EQUALIZING_TABLE
_MEASURED = 1 << colour.RANGE | _EQUALIZING
_NEIGHBOURS = sum(
    1 << need for need in (colour.SMOOTHING, colour.BLUR_X, colour.BLUR_Y, colour.CONVOLUTION, colour.MEDIAN)
)


def _replace_read_only_cache() -> tempfile.TemporaryDirectory[str] | None:
    """Triton compiles into its cache folder. Where that cannot be written, it gets one for the life of the process."""
    try:
        Path(triton.knobs.cache.dir).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=triton.knobs.cache.dir).close()
    except OSError:
        folder = tempfile.TemporaryDirectory(prefix="augtta-triton-")
        triton.knobs.cache.dir = folder.name
        return folder
    return None


_TEMPORARY_CACHE = _replace_read_only_cache()


def execute(images: ImageBatch, run: Run) -> ImageBatch:
    device = images.device
    if device.type != "cuda" and not triton.knobs.runtime.interpret:
        raise ValueError(f'backend="triton" runs on CUDA, but the images are on {device}.')
    if images.mixed:
        return _execute_by_dtype(images, run)
    if device.type != "cuda" or device.index == torch.cuda.current_device():
        return _launch(images, run, device)
    with torch.cuda.device(device):
        return _launch(images, run, device)


def _execute_by_dtype(images: ImageBatch, run: Run) -> ImageBatch:
    """A kernel reads one dtype, and a launch for each is far cheaper than converting every image."""
    views = [images.stored(row) for row in range(len(images))]
    results: dict[int, Tensor] = {}
    for dtype in {view.dtype for view in views}:
        rows = [row for row, view in enumerate(views) if view.dtype == dtype]
        part = execute(ImageBatch.gather([views[row] for row in rows]), run.take(np.array(rows)))
        results.update(zip(rows, part, strict=True))
    return ImageBatch.gather([results[row] for row in range(len(images))])


def _launch(images: ImageBatch, run: Run, device: torch.device) -> ImageBatch:
    geometry = run.geometry
    layers = geometry.layers
    count = len(images.layout) // layers
    channels = images.channels
    result = ImageBatch.empty(
        geometry.sizes[::layers],
        channels,
        lambda size: torch.empty(size, dtype=run.dtype, device=device),
        run.channels_last,
    )
    out = result.buffers[0]
    targets = result.layout if layers == 1 else result.layout.repeat(layers, 0)
    place, area, needs = upload(images.table(), targets, run, channels, device)
    if possible := _needs_of(run.possible_steps):  # as if they began the second pass, so that their kernels compile now
        needs = [possible | sum(needs[:1]), *needs[1:]]
    blocks = -(-area // _BLOCK)
    groups = -(-channels // 3)
    grid = (count * blocks, groups)
    within_pass, starting_pass = dispatchers(len(colour.STEPS), run.usual)

    onward = spare = sums = summaries = tables = words = place[0]  # stand-ins until a pass needs them
    if needs:
        onward, spare = _workspace(images, out, run, needs)
        sums = torch.zeros((groups, count, blocks), dtype=torch.float32, device=device)
    kernels.resample[grid](
        images.buffers[0],
        words if geometry.field is None else move(geometry.field, device),
        out,
        onward,
        sums,
        *place,
        blocks,
        channels,
        geometry.filter,
        run.white(images.dtype),
        run.clip,
        geometry.curved,
        layers,
        bool(run.colour or run.possible_steps),
        within_pass,
        run.channels_last,
        _BLOCK,
    )
    for index, need in enumerate(needs, 1):
        previous = onward
        onward, spare = spare, onward
        if need & (_MEASURED | 1 << colour.MOMENTS):
            summaries = sums.new_full((count, channels, kernels.SUMMARY.value), -torch.inf)
        if need & _MEASURED:
            counts = sums.new_zeros((count, channels, 256), dtype=torch.int32)
            pieces = -(-area // _MEASURED_BLOCK)
            kernels.measure[count * pieces, channels](
                previous, counts, summaries, index, *place, pieces, channels, _MEASURED_BLOCK
            )
            if need & _EQUALIZING:
                summaries[..., 2:] = equalizing_tables(counts)
        if need & 1 << colour.MOMENTS:
            surroundings.find_moments[count, channels](previous, summaries, index, *place, 1, channels)
        tiles = _most_tiles(run) if need & 1 << colour.TILE_TABLES else 0
        if tiles:
            tables = sums.new_empty(count * channels * tiles * 256)
            surroundings.equalize_tiles[count * tiles, channels](previous, tables, index, *place, tiles, channels)
        if need & 1 << colour.COMPRESSION:
            squares = int((-(-geometry.sizes // jpeg.BLOCK)).prod(1).max())
            matrices = from_host(jpeg.MATRICES, device)
            surroundings.compress[count * squares, channels](previous, matrices, index, *place, squares, channels)
        kernels.resume[grid](
            previous,
            sums.sum(2),
            summaries,
            tables,
            tiles * 256,
            index,
            out,
            onward,
            sums,
            *place,
            blocks,
            channels,
            starting_pass,
            within_pass,
            run.channels_last,
            _BLOCK,
        )
    return result


def _most_tiles(run: Run) -> int:
    """The most tiles into which a step cuts a sample, and at least 1."""
    if not run.colour:
        return 1
    rows = run.colour.steps[run.colour.steps[..., KIND] // colour.PER_NEED == colour.TILE_TABLES]
    return int((rows[:, TERMS + 2] * rows[:, TERMS + 3]).max(initial=1))


@functools.lru_cache(64)
def _needs_of(kinds: frozenset[int]) -> int:
    """A bit for each thing that these kinds of step need of the whole image."""
    return sum(1 << need for need in {int(kind) // colour.PER_NEED for kind in kinds} - {colour.PIXEL})


def _workspace(images: ImageBatch, out: Tensor, run: Run, needs: list[int]) -> tuple[Tensor, Tensor]:
    """The two planar buffers between which passes alternate: the same one, unless a step reads neighbours."""
    every_need = functools.reduce(int.__or__, needs)
    if every_need & _NEIGHBOURS:
        first = out.new_empty(out.numel(), dtype=torch.float32)
        return first, torch.empty_like(first) if len(needs) > 1 else first
    if out.dtype == torch.float32 and not run.channels_last:
        return out, out
    coarse = every_need == _MEAN and out.dtype == torch.bfloat16 and images.dtype == torch.uint8 and not run.raw
    first = out.new_empty(out.numel(), dtype=torch.float16 if coarse else torch.float32)
    return first, first
