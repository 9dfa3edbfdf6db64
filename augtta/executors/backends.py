"""Which executor runs on a device. One that cannot work there is found once, and the reference takes over."""

import functools
import importlib
import importlib.util
import logging
from dataclasses import dataclass
from types import ModuleType

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.checks import summary
from augtta.devices import CPU, move
from augtta.plan import geometry, stages, steps
from augtta.plan.run import Run

MODULES = {"triton": "cuda", "numba": "cpu", "torch": "reference"}
_TOLERANCE = 1e-3
"""A quarter of an 8-bit level."""


@dataclass(frozen=True)
class Choice:
    """A back end, and why it is the one."""

    backend: str
    reason: str
    wrong_pixels: bool = False
    """Whether a faster one ran, and disagreed with the reference."""


_chosen: dict[torch.device, Choice] = {}


@functools.cache
def load(backend: str) -> ModuleType:
    """An executor's module, which has ``execute`` and ``COMPILE_ERRORS``."""
    return importlib.import_module(f"augtta.executors.{MODULES[backend]}")


def choose(device: torch.device) -> Choice:
    """The back end that ``auto`` stands for on a device."""
    if device not in _chosen:
        if device.type == "cpu":
            _chosen[device] = Choice("numba", "it is the fastest on a CPU")
        elif device.type != "cuda":
            _chosen[device] = Choice("torch", f"it is the only one for {device.type}")
        elif (choice := _try_triton(device)).backend == "triton":
            _chosen[device] = choice
        else:
            _fall_back(device, choice)
    return _chosen[device]


def insist(backend: str, device: torch.device) -> ModuleType:
    """The executor that the user named, for which no other stands in."""
    if backend == "triton" and device.type == "cuda" and (choice := _try_triton(device)).backend != backend:
        raise RuntimeError(f'backend="triton" cannot run on {device}: {choice.reason}. Use backend="auto".')
    return load(backend)


def give_up(device: torch.device, error: Exception) -> None:
    """Take note that a kernel of the chosen back end does not compile."""
    _fall_back(device, Choice("torch", f"a {choose(device).backend} kernel does not compile ({summary(error)})"))


def _fall_back(device: torch.device, choice: Choice) -> None:
    _chosen[device] = choice
    logging.getLogger("augtta").warning(
        "augtta uses its slower PyTorch executor on %s, since %s. Run `augtta doctor` for details.",
        device,
        choice.reason,
    )


@functools.cache
def _try_triton(device: torch.device) -> Choice:
    """Triton, if it gives the reference's pixels for a tiny batch on this GPU."""
    if importlib.util.find_spec("triton") is None:
        return Choice("torch", "Triton is not installed")
    images, run = _trial()
    want = load("torch").execute(ImageBatch.gather(images), run).tensor()
    batch = ImageBatch.gather([move(image, device) for image in images])
    try:
        got = move(load("triton").execute(batch, run).tensor(), CPU)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # from Triton, its C compiler, the linker or the driver
        needs = "it needs a C compiler and Python.h"
        return Choice("torch", f"Triton cannot launch a kernel, for which {needs} ({summary(error)})")
    difference = float((got - want).abs().max())
    if not difference <= _TOLERANCE:
        return Choice("torch", f"Triton's pixels differ from the reference's by {difference:.2g} of white", True)
    return Choice("triton", "it is the fastest on a GPU, and passed a trial against the reference")


def _trial() -> tuple[list[torch.Tensor], Run]:
    """Images in two allocations are shrunk, one of them is turned, and both get a step that needs a second pass."""
    generator = np.random.default_rng(0)
    sources = np.array([[37, 45], [52, 41]])
    sizes = np.array([[24, 24], [24, 24]])
    images = [torch.from_numpy(generator.integers(0, 256, (3, *size), np.uint8)) for size in sources]
    cos, sin = stages.cos_sin(np.array([0, 20]))
    moves = [stages.resize(sources, sizes), stages.about_centre(stages.BORDER, sizes, cos, -sin, sin, cos)]
    maps = geometry.compose(sources, moves, sizes, geometry.LINEAR, antialias=True)
    colour = steps.schedule([steps.linear(2, 0.9, 0.05), steps.step(steps.CONTRAST, 2, 1.3)])
    return images, Run(maps, colour)
