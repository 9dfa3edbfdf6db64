"""The executor for CUDA, in Triton: one launch for a run, and a few more for each further pass of colour steps."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import torch
import triton
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.devices import move
from augtta.executors.cuda import kernels
from augtta.executors.cuda.record import upload
from augtta.executors.reference.colour import equalizing_tables
from augtta.pixels import FULL_SCALE
from augtta.plan import steps
from augtta.plan.run import Run

COMPILE_ERRORS = (triton.TritonError,)

_BLOCK = 512
_MEASURED_BLOCK = 4096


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
    with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
        return _launch(images, run, device)


def _launch(images: ImageBatch, run: Run, device: torch.device) -> ImageBatch:
    geometry, count, channels = run.geometry, len(images), images.channels
    result = ImageBatch.empty(
        geometry.sizes, channels, lambda size: torch.empty(size, dtype=run.dtype, device=device), run.channels_last
    )
    out, records = result.buffers[0], upload(images.table(), result.layout, run, channels, device)
    area = int((geometry.sizes[:, 0] * geometry.sizes[:, 1]).max())
    blocks, groups = -(-area // _BLOCK), -(-channels // 3)
    grid = (count * blocks, groups)
    plan = (records.words, records.start, records.length, records.depth, records.passes)

    openers = _openers(run)
    onward = spare = sums = summaries = records.words  # stand-ins until a pass needs them
    if openers:
        onward, spare = _workspace(images, out, run, openers)
        sums = torch.zeros((groups, count, blocks), dtype=torch.float32, device=device)
    kernels.resample[grid](
        images.buffers[0],
        records.words if geometry.field is None else move(geometry.field, device),
        out,
        onward,
        sums,
        *plan,
        blocks,
        channels,
        geometry.filter,
        FULL_SCALE.get(images.dtype, 1.0),
        run.clip,
        geometry.curved,
        bool(run.colour or run.possible_steps),
        run.channels_last,
        _BLOCK,
    )
    for index, kinds in enumerate(openers, 1):
        previous, onward, spare = onward, spare, onward
        if kinds & {steps.STRETCH, steps.EQUALIZE}:
            summaries = sums.new_full((count, channels, kernels.SUMMARY.value), -torch.inf)
            counts = sums.new_zeros((count, channels, 256), dtype=torch.int32)
            pieces = -(-area // _MEASURED_BLOCK)
            kernels.measure[count * pieces, channels](
                previous, counts, summaries, index, *plan, pieces, channels, _MEASURED_BLOCK
            )
            if steps.EQUALIZE in kinds:
                summaries[..., 2:] = equalizing_tables(counts)
        kernels.resume[grid](
            previous,
            sums.sum(2),
            summaries,
            index,
            out,
            onward,
            sums,
            *plan,
            blocks,
            channels,
            run.channels_last,
            _BLOCK,
        )
    return result


def _openers(run: Run) -> list[set[int]]:
    """For each pass after the first, the kinds of step that start it in some sample.

    The kinds that another draw could bring count as starting the second pass, so that their kernels compile now.
    """
    openers: list[set[int]] = []
    if run.colour:
        cuts = run.colour.cuts
        for index in range(1, cuts.shape[1] - 1):
            rows = np.flatnonzero(cuts[:, index] < cuts[:, index + 1])
            openers.append(set(run.colour.steps[rows, cuts[rows, index], steps.KIND].tolist()))
    if possible := run.possible_steps & steps.NEED_WHOLE_IMAGE:
        openers = openers or [set()]
        openers[0] |= possible
    return openers


def _workspace(images: ImageBatch, out: Tensor, run: Run, openers: list[set[int]]) -> tuple[Tensor, Tensor]:
    """The two planar buffers between which passes alternate: the same one, unless a step reads neighbours."""
    kinds = set().union(*openers)
    if kinds & steps.NEED_NEIGHBOURS:
        first = out.new_empty(out.numel(), dtype=torch.float32)
        return first, torch.empty_like(first) if len(openers) > 1 else first
    if out.dtype == torch.float32 and not run.channels_last:
        return out, out
    coarse = kinds == {steps.CONTRAST} and out.dtype == torch.bfloat16 and images.dtype == torch.uint8
    first = out.new_empty(out.numel(), dtype=torch.float16 if coarse else torch.float32)
    return first, first
