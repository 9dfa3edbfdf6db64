"""The deterministic counterpart of a training pipeline."""

from collections.abc import Sequence

import kornia.augmentation as K
from torch import nn

from augtta import ops
from augtta.ops.counterparts import AutoContrast, CappedResize
from augtta.pipeline.foreign import Foreign
from augtta.pipeline.library import library_of
from augtta.pipeline.lowering.reading import numbers

_CROP_SHARE = 0.875
_FIXED = (K.Resize, K.CenterCrop, K.PadTo, K.Normalize, K.Denormalize, ops.CenterCropRounded, CappedResize)
_FIXED_COLOUR = (K.RandomGrayscale, K.RandomInvert, K.RandomEqualize, K.RandomAutoContrast, AutoContrast)
"""When p is 1."""
_FIXED_FOREIGN = (
    "Grayscale",
    "RGB",
    "ToGray",
    "ToRGB",
    "Normalize",
    "Resize",
    "LongestMaxSize",
    "SmallestMaxSize",
    "ToFloat",
    "Equalize",
    "MaybeToTensor",
    "to_tensor",
)
_RANDOM = (K.AugmentationBase2D, K.MixAugmentationBaseV2, K.ImageSequential, K.auto.PolicyAugmentBase)


def deterministic(training: Sequence[nn.Module]) -> list[nn.Module]:
    """Random crops become centre crops, fixed ops stay, and the other random ops go."""
    return [part for op in training for part in _counterpart(op)]


def _counterpart(op: nn.Module) -> list[nn.Module]:
    if hasattr(op, "for_testing"):
        return [op.for_testing()]  # type: ignore[operator]
    if isinstance(op, ops.RandomResize):
        middle = op.short_side and sum(op.short_side) // 2
        return [ops.RandomResize(middle, op.fit, 1.0, op.max_size, op.flags["resample"], rounded=op.rounded)]
    if isinstance(op, ops.ScaleJitterCrop) and op.short_side[0] < min(op.size):  # a recipe for masks or boxes
        return [
            ops.RandomResize(fit=op.size, resample=op.flags["resample"]),
            ops.Pad(size=op.size, fill=op.flags["fill"]),
        ]
    if isinstance(op, ops.ScaleJitterCrop):
        return [
            K.Resize(max(op.short_side[0], *op.size), resample=op.flags["resample"], align_corners=False),
            ops.CenterCropRounded(op.size),
        ]
    if isinstance(op, K.RandomResizedCrop):
        size, flags = tuple(op.flags["size"]), op.flags
        return [
            K.Resize(int(max(size) / _CROP_SHARE), resample=flags["resample"], align_corners=flags["align_corners"]),
            ops.CenterCropRounded(size),
        ]
    if isinstance(op, K.RandomCrop):
        size, fill = tuple(op.flags["size"]), numbers(op.flags["fill"])
        return (
            [ops.Pad(size=size, fill=fill), ops.CenterCropRounded(size)] if any(fill) else [ops.CenterCropRounded(size)]
        )
    normalises = any(isinstance(part, K.Normalize) for part in op.modules())
    if getattr(op, "p", 1) * getattr(op, "p_batch", 1) < 1 and not (normalises and isinstance(op, ops.SomeOf)):
        return []
    if isinstance(op, ops.Pad):
        position = "center" if op.position == "random" else op.position
        return [ops.Pad(op.padding, op.size, op.multiple, position, op.flags["padding_mode"], op.flags["fill"])]
    if isinstance(op, ops.SomeOf):
        kept = _among(op)
        return [ops.Chain(*kept, mask_fill=op.mask_fill)] if kept and op.mask_fill is not None else kept
    if isinstance(op, Foreign):
        if op.name in _FIXED_FOREIGN:
            return [op]
        if (op.name.startswith("Random") and op.motion.still) or op.name.endswith("Augment"):
            return []
        raise ValueError(
            f"for_testing knows no counterpart of {op.name}, which runs in {library_of(op)}. "
            "Build the test pipeline by hand."
        )
    return [op] if isinstance(op, _FIXED + _FIXED_COLOUR) or not isinstance(op, _RANDOM) else []


def _among(choice: ops.SomeOf) -> list[nn.Module]:
    """All ops if all always apply; otherwise the first, so that a choice of crops still gives a size."""
    counterparts = [_counterpart(op) for op in choice.ops]
    if choice.n[0] == len(counterparts):
        return [part for parts in counterparts for part in parts]
    return counterparts[0] if choice.n[0] and all(counterparts) else []
