"""A run as one array, which reaches the GPU in one copy.

The array holds the run's tones, then one record a sample: int64 fields and cuts, float32 stages, float32 steps.
"""

from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from augtta import batch
from augtta.devices import host_buffer, move
from augtta.plan import stages, steps
from augtta.plan.run import Run

# The int64 fields
SOURCE, CHANNEL_STRIDE, ROW_STRIDE, PIXEL_STRIDE, TARGET, HEIGHT, WIDTH, CUTS = map(tl.constexpr, range(8))

STAGE_COLUMNS, STEP_COLUMNS = tl.constexpr(stages.COLUMNS), tl.constexpr(steps.COLUMNS)


@dataclass(frozen=True)
class Records:
    """The array on the device, and the numbers that locate its parts, in float32 words."""

    words: Tensor
    start: int
    length: int
    depth: int
    passes: int


def upload(source: np.ndarray, target: np.ndarray, run: Run, channels: int, device: torch.device) -> Records:
    """Pack the run with the tables of its input and its output, and start the copy without waiting for it."""
    count, depth, _ = run.geometry.stages.shape
    cuts = run.colour.cuts if run.colour else np.zeros((1, 2), np.int64)
    if cuts.shape[1] == 2:  # a second pass may be launched although no sample has one
        cuts = cuts[:, [0, 1, 1]]
    stages_at = 2 * (CUTS.value + cuts.shape[1])
    steps_at = stages_at + depth * stages.COLUMNS
    end = steps_at + (run.colour.steps[0].size if run.colour else 0)
    start, length = 4 * channels, end + end % 2  # both keep the int64 fields aligned

    host = host_buffer(start + count * length, torch.float32, device)
    words = host.numpy()
    words[: 3 * channels] = run.tones(channels).ravel()
    records = words[start:].reshape(count, length)
    fields = records.view(np.int64)
    fields[:, SOURCE.value] = source[:, batch.ADDRESS]
    fields[:, CHANNEL_STRIDE.value : TARGET.value] = source[:, batch.CHANNEL_STRIDE :]
    fields[:, TARGET.value : CUTS.value] = target[:, batch.OFFSET : batch.WIDTH + 1]
    fields[:, CUTS.value : stages_at // 2] = cuts
    records[:, stages_at:steps_at] = run.geometry.stages.reshape(count, -1)
    if run.colour:
        records[:, steps_at:end] = run.colour.steps.reshape(count, -1)
    return Records(move(host, device, owned=True), start, length, depth, cuts.shape[1] - 1)


@triton.jit
def locate(
    words: tl.tensor, start: int, length: int, depth: int, passes: int, sample: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Pointers to one sample's fields, stages and steps."""
    record = words + start + sample.to(tl.int64) * length
    first_stage = record + 2 * (CUTS + passes + 1)
    return record.to(tl.pointer_type(tl.int64), bitcast=True), first_stage, first_stage + depth * STAGE_COLUMNS


@triton.jit
def field(fields: tl.tensor, index: int) -> tl.tensor:
    """A field that fits 32 bits."""
    return tl.load(fields + index).to(tl.int32)
