"""Colour steps on planar float32 images, in place. Each step runs over a block that stays in the first-level cache."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from augtta.batch import HEIGHT, OFFSET, WIDTH
from augtta.executors.cpu import inputs, maths, whole
from augtta.executors.cpu.inputs import SUMMARY, Group, plane
from augtta.executors.cpu.scratch import floats, keep
from augtta.jit import inline, kernel
from augtta.jit.simd import LANES, Pointer, advance, at_address, pointer
from augtta.jit.vectors import read, write
from augtta.plan.run import BIAS, GAIN
from augtta.plan.steps import CLAMP, COLUMNS, KIND, TERMS
from augtta.primitives.colour import PER_NEED, SMOOTHING, STEPS, write_step
from augtta.primitives.tracing import Source

_BLOCK = 512

run_step: Any = None
"""Each compiled `_recolour` sees its own, made from the table of kinds."""


@functools.cache
def recolouring(known_steps: int) -> Callable[..., None]:
    """`_recolour` as a kernel, for the table of kinds while it has this length."""
    source = Source("run_step", "kind, terms, clamped, group, start, end", maths.SPELLINGS | inputs.SPELLINGS)
    source.write("firsts, seconds = statistics(group, 0), statistics(group, 1)")
    for kind, terms in source.cases(STEPS):
        with source.block("for at in range(start, end, LANES):"):
            source.write("r, g, b = read_pixels(group, at)")
            write_step(source, kind, terms)
            source.write("write_pixels(group, at, r, g, b, clamped)")
    with source.block("else:"):
        source.write("raise ValueError('A row has a number that is not that of any kind of colour step.')")
    function = types.FunctionType(_recolour.__code__, globals() | {"run_step": maths.bind(source, vars(inputs))})
    function.__qualname__ += f"_{source.digest}"
    return kernel(function)


def _recolour(out: int, table: np.ndarray, rows: np.ndarray, cuts: np.ndarray, tones: np.ndarray) -> None:
    """Run each sample's steps on the images at the address ``out``, then apply the gain and the bias."""
    channels = len(tones)
    most = 0
    for sample in range(len(table)):
        for number in range(rows.shape[1]):
            if rows[sample, number, KIND] >= SMOOTHING * PER_NEED:
                most = max(most, table[sample, HEIGHT] * table[sample, WIDTH])
    held = floats(3 * SUMMARY + min(channels, 3) * most + LANES)
    summaries = pointer(held)
    filtered = advance(summaries, 3 * SUMMARY)

    for sample in range(len(table)):
        height = table[sample, HEIGHT]
        width = table[sample, WIDTH]
        area = height * width
        steps = advance(pointer(rows), sample * rows.shape[1] * COLUMNS)
        for channel in range(0, channels, 3):
            planes = advance(at_address(tones, out), table[sample, OFFSET] + channel * area)
            group = Group(planes, min(2, channels - 1 - channel), channel, height, width, area, summaries, filtered)
            for index in range(cuts.shape[1] - 1):
                first = cuts[sample, index]
                last = cuts[sample, index + 1]
                final = last == cuts[sample, -1]
                if index:
                    whole.prepare(advance(steps, first * COLUMNS), group)
                for start in range(0, area, _BLOCK):
                    end = min(start + _BLOCK, area)
                    for number in range(first, last):
                        step = advance(steps, number * COLUMNS)
                        run_step(int(step[KIND]), advance(step, TERMS), step[CLAMP] != 0, group, start, end)
                    if final:
                        _scale(group, advance(pointer(tones), 3 * channel), start, end)
                if final:
                    break
    keep(held)


@inline
def _scale(group: Group, tones: Pointer, start: int, end: int) -> None:
    for channel in range(group.last + 1):
        values = plane(group, channel)
        gain = tones[3 * channel + GAIN]
        bias = tones[3 * channel + BIAS]
        if gain != 1 or bias != 0:
            for at in range(start, end, LANES):
                write(values, at, end, read(values, at, end) * gain + bias)
