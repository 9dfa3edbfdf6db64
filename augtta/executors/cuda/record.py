"""A run as one array, which reaches the GPU in one copy.

The array holds the run's tones, then one record for each layer of each sample:
int64 fields and cuts, float32 stages, float32 steps.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from augtta import batch, jit
from augtta.devices import host_buffer, move
from augtta.executors.cuda.maths import inline
from augtta.executors.cuda.names import STAGE_COLUMNS
from augtta.jit.simd import LANES, Pointer, advance, at_address, pointer
from augtta.jit.vectors import read, write
from augtta.plan.run import Run
from augtta.plan.stages import COLUMNS
from augtta.plan.steps import COLUMNS as STEP_COLUMNS
from augtta.plan.steps import KIND, SKIP
from augtta.primitives.colour import PER_NEED, STEPS

# The int64 fields
SOURCE, CHANNEL_STRIDE, ROW_STRIDE, PIXEL_STRIDE, TARGET, HEIGHT, WIDTH, CUTS = map(tl.constexpr, range(8))
_FIELDS = CUTS.value

_NO_STEPS = np.zeros((0, 0, STEP_COLUMNS), np.float32)
_NO_CUTS = np.zeros((0, 2), np.int64)


class Records(NamedTuple):
    """The array on the device, and what the launches need to know of it."""

    place: tuple[Tensor, int, int, int, int]
    """The arguments of `locate`: the float32 words, the first record's start and its length, the stages and passes."""
    area: int
    """That of the largest output."""
    needs: list[int]
    """For each pass after the first, a bit for each need with which it starts in some sample."""


def upload(source: np.ndarray, target: np.ndarray, run: Run, channels: int, device: torch.device) -> Records:
    """Pack the run with the tables of its input and its output, and start the copy without waiting for it."""
    stages = run.geometry.stages.astype(
        np.float32, order="C", copy=False
    )  # one layout, so that no later draw compiles anything
    count, depth, _ = stages.shape
    layers = run.geometry.layers
    colour = run.colour if layers == 1 else run.colour and run.colour.take(np.arange(count) // layers)
    steps, cuts = (colour.steps, colour.cuts) if colour else (_NO_STEPS, _NO_CUTS)
    passes = max(cuts.shape[1] - 1, 2)  # a second pass may be launched although no sample has one
    length = 2 * (_FIELDS + passes + 1) + depth * COLUMNS + steps.shape[1] * STEP_COLUMNS
    length += length % 2  # this and the start keep the int64 fields aligned
    start = 4 * channels
    host = host_buffer(start + count * length, torch.float32, device)
    tones = run.tones(channels)
    area, *needs = _pack(
        host.numpy(), start, length, passes, tones, source, target, stages, steps, cuts, _known(len(STEPS))
    ).tolist()
    return Records((move(host, device, owned=True), start, length * layers, depth, passes), area, needs)


@functools.cache
def _known(known_steps: int) -> np.ndarray:
    """A flag for each number that a row may have, while the table of kinds has this length."""
    return np.isin(np.arange(max(STEPS) + 1), [SKIP, *STEPS])


@jit.kernel
def _pack(
    words: np.ndarray,
    start: int,
    length: int,
    passes: int,
    tones: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    stages: np.ndarray,
    steps: np.ndarray,
    cuts: np.ndarray,
    known: np.ndarray,
) -> np.ndarray:
    """Fill ``words``. Returns the largest area, followed by the needs of the later passes."""
    found = np.zeros(cuts.shape[1] - 1, np.int64)
    words[: tones.size] = tones.ravel()
    for sample in range(len(source)):
        fields = at_address(source, words.ctypes.data + 4 * (start + sample * length))
        # In the order of the names above, which Numba cannot read
        fields[0] = source[sample, batch.ADDRESS]
        for index in range(3):
            fields[1 + index] = source[sample, batch.CHANNEL_STRIDE + index]
            fields[4 + index] = target[sample, batch.OFFSET + index]
        found[0] = max(found[0], target[sample, batch.HEIGHT] * target[sample, batch.WIDTH])
        for index in range(passes + 1):
            fields[_FIELDS + index] = cuts[sample, min(index, cuts.shape[1] - 1)] if len(cuts) else 0
        for index in range(1, cuts.shape[1] - 1):
            if cuts[sample, index] < cuts[sample, index + 1]:
                found[index] |= 1 << int(steps[sample, cuts[sample, index], KIND]) // PER_NEED
        row = advance(pointer(words), start + sample * length + 2 * (_FIELDS + passes + 1))
        _copy(_copy(row, stages, sample), steps, sample)
        for index in range(steps.shape[1]):
            kind = int(steps[sample, index, KIND])
            if not (0 <= kind < len(known) and known[kind]):
                raise ValueError("A row has a number that is not that of any kind of colour step.")
    return found


@jit.inline
def _copy(target: Pointer, rows: np.ndarray, sample: int) -> Pointer:
    """Copy one sample's rows, and return their end."""
    size = rows.shape[1] * rows.shape[2]
    for at in range(0, size, LANES):
        write(target, at, size, read(advance(pointer(rows), sample * size), at, size))
    return advance(target, size)


@inline
def locate(
    words: tl.tensor, start: int, length: int, depth: int, passes: int, sample: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Pointers to one sample's fields, stages and steps."""
    record = words + start + sample.to(tl.int64) * length
    first_stage = record + 2 * (CUTS + passes + 1)
    return record.to(tl.pointer_type(tl.int64), bitcast=True), first_stage, first_stage + depth * STAGE_COLUMNS


@inline
def field(fields: tl.tensor, index: int) -> tl.tensor:
    """A field that fits 32 bits."""
    return tl.load(fields + index).to(tl.int32)
