"""Colour steps in Triton."""

import functools
from collections.abc import Callable
from typing import Any

import triton.language as tl
from triton.language import tensor

from augtta.executors.cuda import inputs
from augtta.executors.cuda.inputs import Earlier, Pixels
from augtta.executors.cuda.maths import SPELLINGS, bind, clamp, inline
from augtta.executors.cuda.names import CLAMP, STEP_KIND, STEP_TERMS
from augtta.primitives.colour import PER_NEED, STEPS, USUAL, write_step
from augtta.primitives.tracing import Source


@functools.cache
def dispatchers(known_steps: int, usual: bool) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The steps that need only their pixel, and the others: the usual ones, or all while the table has this length."""
    wanted = {number: kind for number, kind in STEPS.items() if number in USUAL or not usual}
    within = {number: kind for number, kind in wanted.items() if number < PER_NEED}
    starting = {number: kind for number, kind in wanted.items() if number not in within}
    functions = []
    for name, kinds in (("within_pass", within), ("starting_pass", starting)):
        parameters = "kind, terms, pixels, earlier, r, g, b"
        source = Source(f"{name}_of_{len(wanted)}", parameters, SPELLINGS | inputs.SPELLINGS)  # a name for each table
        for kind, terms in source.cases(kinds):
            write_step(source, kind, terms)
        source.write("return r, g, b")
        functions.append(bind(source, vars(inputs)))
    return functions[0], functions[1]


@inline
def run_step(
    dispatch: tl.constexpr, step: tensor, pixels: Pixels, earlier: Earlier, r: tensor, g: tensor, b: tensor
) -> tuple[tensor, tensor, tensor]:
    """Run one row through one of the `dispatchers`. Only the second reads ``earlier``."""
    r, g, b = dispatch(tl.load(step + STEP_KIND), step + STEP_TERMS, pixels, earlier, r, g, b)
    if tl.load(step + CLAMP) != 0:
        r, g, b = clamp(r, 0.0, 1.0), clamp(g, 0.0, 1.0), clamp(b, 0.0, 1.0)
    if pixels.last < 2:  # in a short group, the last channel repeats for the next step too
        g = tl.where(pixels.last == 0, r, g)
        b = g
    return r, g, b
