"""Colour steps on planar float32 images, in place. Each step runs over a block that stays in the first-level cache."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from augtta.batch import ADDRESS, HEIGHT, WIDTH
from augtta.executors.cpu import inputs, maths, surroundings, whole
from augtta.executors.cpu.inputs import SUMMARY, Group, plane
from augtta.jit import inline, kernel
from augtta.jit.simd import LANES, Pointer, advance, at_address, pointer
from augtta.jit.vectors import read, write
from augtta.plan.run import BIAS, GAIN
from augtta.plan.steps import CLAMP, COLUMNS, KIND, TERMS
from augtta.primitives.colour import STEPS, USUAL, write_step
from augtta.primitives.kinds import Kind
from augtta.primitives.tracing import Source, Symbol

_BLOCK = 1024

run_step: Any = None
prepare_rarer: Any = None
"""Each compiled `_recolour` sees its own of both."""


@functools.cache
def recolouring(known_steps: int, usual: bool) -> Callable[..., None]:
    """`_recolour` as a kernel, for the usual steps, or for the table of kinds while it has this length."""
    source = Source("run_step", "kind, terms, clamped, group, start, end", maths.SPELLINGS | inputs.SPELLINGS)
    source.write("firsts, seconds = statistics(group, 0), statistics(group, 1)")
    for kind, terms in source.cases({number: STEPS[number] for number in STEPS if number in USUAL or not usual}):
        _write_loop(source, kind, terms)
    with source.block("else:"):
        source.write("raise ValueError('A row has a number that is not that of any kind of colour step.')")
    names = {"run_step": maths.bind(source, vars(inputs)), "prepare_rarer": _nothing if usual else surroundings.prepare}
    function = types.FunctionType(_recolour.__code__, globals() | names)
    function.__qualname__ += f"_{source.digest}"
    return kernel(function)


def _write_loop(source: Source, kind: Kind, terms: list[Symbol]) -> None:
    if kind.terms[:4] == ("left", "top", "right", "bottom"):
        source.write("start, end = (start, end) if clamped else within_rows(group, terms, start, end)")
    if "value" in kind.inputs and {*"rgb"}.isdisjoint(kind.inputs):
        with source.block("for own in range(group.last + 1):"), source.block("for at in range(start, end, LANES):"):
            given = {name: source.call(name, "pixels", "own") for name in kind.inputs}
            source.write(f"write_values(group, own, at, spread({kind(given, terms)}), clamped)")
        return
    with source.block("for at in range(start, end, LANES):"):
        source.write("r, g, b = read_pixels(group, at)")
        write_step(source, kind, terms)
        source.write("write_pixels(group, at, r, g, b, clamped)")


@inline
def _nothing(step: Pointer, group: Group) -> None:
    pass


def _recolour(out: int, table: np.ndarray, rows: np.ndarray, cuts: np.ndarray, tones: np.ndarray, spare: int) -> None:
    """Run each sample's steps on its image, then apply the gain and the bias.

    The table's addresses count from ``out``. At the address ``spare`` is room for summaries and filtered planes.
    """
    channels = len(tones)
    summaries = at_address(tones, spare)
    filtered = advance(summaries, 3 * SUMMARY)
    for sample in range(len(table)):
        height = table[sample, HEIGHT]
        width = table[sample, WIDTH]
        area = height * width
        steps = advance(pointer(rows), sample * rows.shape[1] * COLUMNS)
        count = cuts[sample, -1]
        for channel in range(0, channels, 3):
            planes = advance(at_address(tones, out + table[sample, ADDRESS]), channel * area)
            group = Group(planes, min(2, channels - 1 - channel), channel, height, width, area, summaries, filtered)
            done = 0
            for index in range(cuts.shape[1] - 1):
                first = cuts[sample, index]
                last = cuts[sample, index + 1]
                if index and done == first:
                    step = advance(steps, first * COLUMNS)
                    if first + 1 < count and whole.blur_twice(step, group):
                        done += 2
                    else:
                        whole.prepare(step, group)
                        prepare_rarer(step, group)
                for start in range(0, area, _BLOCK):
                    end = min(start + _BLOCK, area)
                    for number in range(done, last):
                        step = advance(steps, number * COLUMNS)
                        run_step(int(step[KIND]), advance(step, TERMS), step[CLAMP] != 0, group, start, end)
                    if last == count:
                        _scale(group, advance(pointer(tones), 3 * channel), start, end)
                if last == count:
                    break
                done = max(done, last)


@inline
def _scale(group: Group, tones: Pointer, start: int, end: int) -> None:
    for channel in range(group.last + 1):
        values = plane(group, channel)
        gain = tones[3 * channel + GAIN]
        bias = tones[3 * channel + BIAS]
        if gain != 1 or bias != 0:
            for at in range(start, end, LANES):
                write(values, at, end, read(values, at, end) * gain + bias)
