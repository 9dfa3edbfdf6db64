"""A primitive is written once, and every executor runs it."""

import functools
import inspect

import pytest
import torch

from augtta.batch import ImageBatch
from augtta.executors import execute
from augtta.jit import simd, vectors
from augtta.plan import geometry, steps
from augtta.plan.run import Run
from augtta.primitives import colour, colour_step, maths
from augtta.primitives.maths import absolute, clamp, maximum, power, where


@functools.cache
def added_steps():
    """Both at once, so that the kernels are compiled anew only once. They have no source file, as in a notebook."""
    text = """
def shade(r, g, b, x, y, strength, stops):
    light = power(2.0, -stops) * clamp(1 - maximum(strength, 0.0) * absolute(x - y), 0.0, 1.0)
    return where((r > g) | (b < 0.1), r * light, 0.25), strength, 0.5

def lift(value, darkest):
    return value - darkest
"""
    names = {own.__name__: own for own in (absolute, clamp, maximum, power, where)}
    exec(text, names)
    return colour_step(names["shade"]), colour_step(names["lift"])


def run_step(images, kind, terms, backend):
    batch = ImageBatch.of(images)
    rows = steps.schedule([steps.step(kind.number, len(batch), *terms)])
    return execute(batch, Run(geometry.compose(batch.sizes, [], batch.sizes), rows), backend).tensor().cpu()


def test_a_program_adds_steps(backend, device):
    images = torch.rand(2, 3, 5, 7)
    shade, lift = added_steps()
    r, g, b = images.unbind(1)
    light = 0.25 * (1 - 0.2 * (torch.arange(7) - torch.arange(5)[:, None]).abs()).clamp_min(0)
    red = torch.where((r > g) | (b < 0.1), r * light, 0.25)
    want = torch.stack([red, torch.full_like(g, 0.2), torch.full_like(b, 0.5)], 1)
    torch.testing.assert_close(run_step(images.to(device), shade, (0.2, 2), backend), want)
    torch.testing.assert_close(run_step(images.to(device), lift, (), backend), images - images.amin((2, 3), True))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda value, limit: value if value < limit else limit, TypeError, "cannot branch"),
        (lambda value, mean_grey, darkest: value, ValueError, "one thing of the whole image"),
        (lambda r, g, b: (r, g), ValueError, "r, g and b"),
        (lambda value: None, TypeError, "float"),
    ],
)
def test_a_faulty_step_is_refused_before_it_reaches_a_kernel(function, error, message):
    before = len(colour.STEPS)
    with pytest.raises(error, match=message):
        colour_step(function)
    assert len(colour.STEPS) == before


def test_every_executor_has_every_input_and_function():
    pytest.importorskip("triton")
    from augtta.executors import cpu, cuda, reference

    inputs = set(colour.INPUTS) - {"r", "g", "b", "value"}
    assert inputs == set(reference.colour._INPUTS)
    traced = {name for name, own in inspect.getmembers(maths, inspect.isfunction) if hasattr(own, "__wrapped__")}
    assert inputs | traced <= {*cpu.inputs.SPELLINGS, *cpu.maths.SPELLINGS, *vars(simd), *vars(vectors)}
    assert inputs | traced <= {*cuda.inputs.SPELLINGS, *cuda.maths.SPELLINGS, *vars(cuda.inputs), *vars(cuda.maths)}
