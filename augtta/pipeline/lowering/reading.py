"""Reading Kornia's modules. Its private names appear here and in `augtta.pipeline.config.arguments` only."""

from typing import Any

import numpy as np
from torch import Tensor

from augtta.ops.draw import Draw
from augtta.ops.geometry import filter_for
from augtta.plan import stages

PAD_EDGES = {"constant": stages.FILL, "replicate": stages.BORDER, "reflect": stages.REFLECT, "circular": stages.WRAP}


def numbers(value: Any) -> tuple[float, ...]:
    """A number, sequence or tensor as a flat tuple."""
    if isinstance(value, tuple | list):
        return tuple(value)
    return tuple((value.flatten() if isinstance(value, Tensor) else np.ravel(value)).tolist())


def generator(op: Any) -> Any:
    """The object that holds an op's ranges."""
    return op._modules["_param_generator"]


def bounds(op: Any, name: str) -> tuple[float, float] | None:
    """The range of an op's uniform sampler, after Kornia has expanded and checked its argument."""
    held = generator(op).__dict__
    sampler = held["sampler_dict"][name] if "sampler_dict" in held else held[f"{name}_sampler"]
    return None if sampler is None else (float(sampler.low), float(sampler.high))


def uniform(op: Any, name: str, draw: Draw, absent: float = 0.0) -> np.ndarray:
    """(B,) draws from that sampler."""
    return draw.uniform(bounds(op, name) or (absent, absent))


def whole(op: Any, name: str, draw: Draw) -> np.ndarray:
    """(B,) integer draws, as Kornia makes them of a range with whole or with fractional ends."""
    values = uniform(op, name, draw)
    return (np.floor(values) if generator(op)._whole_range else np.rint(values)).astype(np.int64)


def fixed_order(op: Any) -> tuple[int, ...] | None:
    """ColorJitter's ``order`` argument."""
    return op._fixed_order


def filter_of(op: Any, draw: Draw) -> int:
    """The filter for an op's ``resample`` flag."""
    return filter_for(op.flags["resample"], draw.antialias)
