"""Sources that work on values in their data's own units."""

from collections.abc import Sequence

import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta import ops
from augtta.ops.erasing import HoleOp
from augtta.ops.policies import Policy
from augtta.pipeline.lowering.reading import numbers

_FREE = (
    *(K.Normalize, K.RandomGaussianBlur, K.RandomGrayscale, K.RandomChannelShuffle, K.RandomGaussianNoise),
    *(HoleOp, ops.BoxBlur, ops.ChannelDropout, ops.Clip, ops.NormalizePerImage, ops.PixelDropout, ops.ToChannels),
)
"""Colour ops that neither clamp nor take white to be 1."""


class RawValuesError(Exception):
    """The source has to be converted again, for raw values."""


def has_raw_statistics(op: nn.Module) -> bool:
    """Whether it is a Normalize whose numbers cannot be those of values in [0, 1]."""
    if not isinstance(op, K.Normalize):
        return False
    return bool(np.abs(numbers(op.flags["mean"])).max() > 1 or max(numbers(op.flags["std"])) > 2)


def keep_meaning(made: Sequence[nn.Module]) -> bool:
    """Whether ops do the same on raw values. They clamp nothing there, so a converter ends with Clip if its op does."""
    if made and isinstance(made[-1], ops.Clip):
        return True
    parts = nn.ModuleList(made).modules()
    return all(isinstance(op, _FREE) or not isinstance(op, K.IntensityAugmentationBase2D | Policy) for op in parts)


def ending_at_normalize(pipeline_ops: Sequence[nn.Module]) -> list[nn.Module] | None:
    """Kornia's ops for raw values, or None unless their first colour op is a Normalize with raw statistics."""
    colours = (place for place, op in enumerate(pipeline_ops) if not keep_meaning([op]) or isinstance(op, K.Normalize))
    first = next(colours, None)
    if first is None or not has_raw_statistics(pipeline_ops[first]):
        return None
    return [*pipeline_ops[: first + 1], ops.ToUnit(clip=False), *pipeline_ops[first + 1 :]]
