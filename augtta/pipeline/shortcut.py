"""The usual call in few steps: uint8 pixels without targets, through a program that is one run.

It gives what the general way gives. That way's Python takes longer than a small image's pixels, or than a GPU's kernel.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ADDRESS, CHANNEL_STRIDE, COLUMNS, HEIGHT, MAX_ELEMENTS, MAX_SIDE, WIDTH, ImageBatch
from augtta.executors import backends, execute
from augtta.executors.cpu import chain
from augtta.executors.cpu.memory import workspace
from augtta.executors.cpu.rows import has_gaps
from augtta.jit import inline, kernel
from augtta.pipeline.program import Program, RunTemplate
from augtta.pixels import as_tensor
from augtta.plan import stages, steps
from augtta.plan.geometry import NEAREST, Geometry, compose_rows
from augtta.plan.run import tones
from augtta.plan.tape import Key, run_tape

_SMALL = 2**18
"""Up to this many output values, the CPU's kernels are called at once, on this thread."""
_BYTES = chain.ELEMENTS[torch.uint8]


def plain_bytes(batch: Any) -> Tensor | None:
    """The pixels, if the batch is a uint8 tensor, or one uint8 array by name, as Albumentations takes it."""
    if type(batch) is Tensor:
        return batch if batch.dtype is torch.uint8 and batch.numel() else None
    image = batch.get("image") if type(batch) is dict and len(batch) == 1 else None
    if type(image) is np.ndarray and image.dtype == np.uint8 and image.ndim in (2, 3) and image.size:
        return as_tensor(image)
    return None


class Shortcut:
    """For one program and one number of channels."""

    def __init__(self, program: Program, template: RunTemplate, channels: int) -> None:
        tape, maps = program.tape, template.map
        slots = maps.sizes, maps.moves, template.steps
        self._tape = tape.code, tape.constants, tape.registers, tape.size
        self._places = np.array([(slot.offset, slot.size) for slot in slots])
        self._antialias = maps.antialias and maps.filter != NEAREST
        self._template = template
        self._tones = tones(channels, maps.colour, template.gain, template.bias)
        self._unscaled = tones(channels, maps.colour)
        self._planar = template.output.dtype == torch.float32 and not template.output.channels_last

    @staticmethod
    def of(program: Program, channels: int) -> "Shortcut | None":
        """None unless the program is one run, which reads nothing but its stages and steps."""
        run = program.templates[0][1] if len(program.templates) == 1 else None
        if not program.last or not isinstance(run, RunTemplate) or channels > 16:
            return None
        return None if run.raw or run.map.curved or run.map.layers else Shortcut(program, run, channels)

    def __call__(self, images: Tensor, key: Key) -> Tensor | None:
        """The result for (B,C,H,W) or (C,H,W), or None if the general way has to deal with these images."""
        single = images.ndim == 3
        shape = (1, *images.shape) if single else tuple(images.shape)
        strides = (0, *images.stride()) if single else images.stride()
        drawn = _draw(*self._tape, self._places, self._antialias, images.data_ptr(), shape, strides, *key)
        height, width, rows, forms, step_rows, cuts, table, out_table = drawn
        if not height:
            return None
        count, channels, _, _ = shape
        template = self._template
        filter = template.map.filter
        coloured = step_rows.shape[1] > 0
        size = count * channels * height * width
        if size > _SMALL or not (self._planar and images.is_cpu and backends.choose(images.device).backend == "numba"):
            geometry = Geometry(rows, forms, out_table[:, HEIGHT : WIDTH + 1], filter, template.map.colour)
            run = template.run(geometry, steps.Colour(step_rows, cuts) if coloured else None)
            out = execute(ImageBatch.stack(images[None] if single else images), run).tensor()
            return out[0] if single else out

        out = images.new_empty(
            (channels, height, width) if single else (count, channels, height, width), dtype=torch.float32
        )
        address = out.data_ptr()
        source = _BYTES, table, 0, 255.0
        own_tones = self._unscaled if coloured else self._tones
        chain.resample(
            forms.tolist(),
            False,
            *source,
            rows,
            forms,
            filter,
            chain.NO_FIELD,
            template.clip,
            own_tones,
            address,
            out_table,
        )
        if coloured:
            _, spare = workspace(chain.colour_room(size))
            usual = template.possible_steps <= steps.USUAL
            chain.recolour(usual, address, out_table, step_rows, cuts, self._tones, spare)
        return out


@inline
def _read(numbers: np.ndarray, place: np.ndarray, count: int, columns: int) -> np.ndarray:
    offset, size = place
    return numbers[offset * count : (offset + size) * count].reshape(size // columns, count, columns)


@kernel
def _draw(
    code: np.ndarray,
    constants: np.ndarray,
    registers: int,
    size: int,
    places: np.ndarray,
    antialias: bool,
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    batch_words: tuple[int, ...],
    sample_words: tuple[int, ...],
    indices: np.ndarray,
) -> tuple:
    """The height and the width of the results, which are 0 if anything is amiss, the run's arrays, and two tables."""
    count, channels, height, width = shape
    table = np.zeros((count, COLUMNS), np.int64)
    for sample in range(count):
        table[sample, ADDRESS] = address + sample * strides[0]
        table[sample, HEIGHT], table[sample, WIDTH] = height, width
        for axis in range(3):
            table[sample, CHANNEL_STRIDE + axis] = strides[1 + axis]
    source_sizes = table[:, HEIGHT : WIDTH + 1].copy()
    numbers, failed, _ = run_tape(code, constants, registers, size, source_sizes, batch_words, sample_words, indices)
    sizes = _read(numbers, places[0], count, 2)[0].astype(np.int64)
    span = channels * strides[1] + height * strides[2] + width * strides[3]
    fine = failed < 0 and min(shape) > 0 and max(height, width) <= MAX_SIDE and span <= MAX_ELEMENTS
    for sample in range(count):
        fine &= sizes[sample, 0] == sizes[0, 0] and sizes[sample, 1] == sizes[0, 1]
    if not fine or has_gaps(table, max(4, channels)):
        nothing = np.empty((0, 0, 0), np.float32)
        return 0, 0, nothing, indices, nothing, table, table, table

    moves = _read(numbers, places[1], count, stages.COLUMNS)
    rows, forms, depth = compose_rows(source_sizes.T.copy(), moves, sizes.T.copy(), antialias)
    step_rows, cuts = steps.schedule_rows(_read(numbers, places[2], count, steps.COLUMNS))
    out_table = chain.planar_table(sizes, channels)[:count]
    return sizes[0, 0], sizes[0, 1], rows[:, :depth].astype(np.float32), forms, step_rows, cuts, table, out_table
