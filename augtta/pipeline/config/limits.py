"""Limits on the arguments that decide how much memory or time an op takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta import ops
from augtta.ops import SomeOf
from augtta.pipeline.config.arguments import argument_of, parameters, plain

MAX_SIDE = 2**16
MAX_PIXELS = 2**29
MAX_VISITS = 10_000
"""How many ops one batch may pass, where a shuffled choice counts its ops once for each turn."""

_LENGTHS = ("size", "max_size", "short_side", "fit", "padding", "multiple", "output_size", "patch_size")
_LIMITS: dict[type, dict[str, int]] = {
    K.RandomGaussianBlur: {"kernel_size": 4095},
    K.RandomElasticTransform: {"kernel_size": 4095},
    K.RandomBoxBlur: {"kernel_size": 255},  # these two hold the whole window, for each sample
    K.RandomMotionBlur: {"kernel_size": 255},
    K.RandomMedianBlur: {"kernel_size": 31},  # and this one for each pixel
    **{kind: {"kernel_size": 255} for kind in (ops.AnisotropicBlur, ops.MotionBlur, ops.UnsharpMask)},
    ops.BoxBlur: {"kernel_size": 4095},
    ops.Elastic: {"kernel_size": 4095, "sigma": MAX_SIDE},
    ops.GaussianBlur: {"kernel_size": 4095, "sigma": 1024},
    ops.MedianBlur: {"kernel_size": 63},
    ops.Defocus: {"radius": 127},
    ops.GridDistortion: {"steps": 1024},
    K.RandomClahe: {"grid_size": 256},
    K.RandomGridDistortion: {"num_steps": 1024},
    K.RandomJigsaw: {"grid": 256},
    K.RandomMosaic: {"mosaic_grid": 16},
    K.RandomCutMixV2: {"num_mix": 256},
    K.RandomRain: {"number_of_drops": 1_000_000, "drop_height": MAX_SIDE, "drop_width": MAX_SIDE},
}


def check_arguments(kind: type, arguments: Mapping[str, Any]) -> None:
    """Raise if one of a constructor's arguments is above its limit."""
    for name, limit in _limits(kind).items():
        value = plain(arguments.get(name))
        if _largest(value) > limit:
            raise ValueError(f"{kind.__name__} has {name}={value}, but the limit is {limit:,}. Choose a smaller one.")
        if name in ("size", "output_size") and isinstance(value, list) and np.prod(value) > MAX_PIXELS:
            raise ValueError(f"{kind.__name__} has {name}={value}, but the limit is {MAX_PIXELS:,} pixels.")


def check_ops(pipeline_ops: Sequence[nn.Module]) -> None:
    """Raise if an op has an argument above its limit, or if there are too many ops."""
    if (visits := sum(map(_visits, pipeline_ops))) > MAX_VISITS:
        raise ValueError(
            f"A batch would pass {visits:,} ops, but the limit is {MAX_VISITS:,}. Nest fewer shuffled choices."
        )
    for op in nn.ModuleList(pipeline_ops).modules():
        if type(op).__module__.startswith(("kornia.augmentation", "augtta.ops")):
            names = _limits(type(op))
            check_arguments(type(op), {name: argument_of(op, name) for name in names})


def _limits(kind: type) -> dict[str, int]:
    if not kind.__module__.startswith(("kornia.", "augtta.")):
        return {}
    return {name: MAX_SIDE for name in parameters(kind) if name in _LENGTHS} | _LIMITS.get(kind, {})


def _largest(value: Any) -> float:
    if isinstance(value, list):
        return max(map(_largest, value), default=0)
    return abs(value) if isinstance(value, int | float) else 0


def _visits(op: nn.Module) -> int:
    if not isinstance(op, SomeOf):
        return 1
    turns = op.n[1] if op.shuffle else 1
    return 1 + turns * sum(map(_visits, op.ops))
