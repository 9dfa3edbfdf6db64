"""Reading Kornia's modules. Its private names appear here and in `augtta.pipeline.config.arguments` only."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from kornia.constants import Resample
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from augtta.batch import ImageBatch
from augtta.executors import execute
from augtta.ops.draw import Draw
from augtta.plan import geometry, stages, steps
from augtta.plan.run import Run

PAD_EDGES = {"constant": stages.FILL, "replicate": stages.BORDER, "reflect": stages.REFLECT, "circular": stages.WRAP}

_copies = WeakIdKeyDictionary()
_bounds: WeakKeyDictionary[Any, tuple[float, float]] = WeakKeyDictionary()


def numbers(value: Any) -> tuple[float, ...]:
    """A number, sequence or tensor as a flat tuple. A tensor on a GPU is read once, since reading waits for it."""
    if not isinstance(value, Tensor):
        return tuple(value) if isinstance(value, tuple | list) else tuple(np.ravel(value).tolist())
    if value.is_cpu:
        return tuple(value.tolist()) if value.ndim == 1 else tuple(value.flatten().tolist())
    if value not in _copies:
        _copies[value] = numbers(value.cpu())
    return _copies[value]


def generator(op: Any) -> Any:
    """The object that holds an op's ranges."""
    return op._modules["_param_generator"]


def bounds(op: Any, name: str) -> tuple[float, float] | None:
    """The range of an op's uniform sampler, after Kornia has expanded and checked its argument."""
    held = generator(op).__dict__
    sampler = held["sampler_dict"][name] if "sampler_dict" in held else held[f"{name}_sampler"]
    if sampler is None:
        return None
    if (found := _bounds.get(sampler)) is None:  # Kornia makes a new sampler whenever a range changes
        found = _bounds[sampler] = float(sampler.low), float(sampler.high)
    return found


def uniform(op: Any, name: str, draw: Draw, absent: float = 0.0) -> np.ndarray:
    """(B,) draws from that sampler."""
    found = bounds(op, name)
    return np.full(draw.count, absent) if found is None else draw.uniform(found)


def whole(op: Any, name: str, draw: Draw) -> np.ndarray:
    """(B,) integer draws, as Kornia makes them of a range with whole or with fractional ends."""
    values = uniform(op, name, draw)
    return (np.floor(values) if generator(op)._whole_range else np.rint(values)).astype(np.int64)


def fixed_order(op: Any) -> tuple[int, ...] | None:
    """ColorJitter's ``order`` argument."""
    return op._fixed_order


def filter_of(op: Any, draw: Draw) -> int:
    """The filter for an op's ``resample`` flag."""
    resample = op.flags["resample"]
    if resample == Resample.BICUBIC:
        return geometry.CUBIC if draw.antialias else geometry.SHARP_CUBIC
    return geometry.LINEAR if resample == Resample.BILINEAR else geometry.NEAREST


def noise_seeds(draw: Draw) -> np.ndarray:
    """The two (B,) seeds of a NOISE step."""
    return draw.whole(0, 2**24 - 1, 2).T


def render(sizes: np.ndarray, channels: int, rows: Sequence[np.ndarray]) -> Callable[[torch.device], ImageBatch]:
    """A function that runs steps on black images, which is how noise is made."""

    def make(device: torch.device) -> ImageBatch:
        black = ImageBatch.stack(torch.zeros(len(sizes), channels, 1, 1, dtype=torch.uint8, device=device))
        return execute(
            black, Run(geometry.compose(black.sizes, [stages.resize(black.sizes, sizes)], sizes), steps.schedule(rows))
        )

    return make
