"""The deterministic counterpart of a training pipeline."""

from collections.abc import Sequence

import kornia.augmentation as K
from torch import nn

from augtta import ops
from augtta.pipeline.foreign import Foreign
from augtta.pipeline.library import library_of
from augtta.pipeline.lowering.registry import chance, declare, inherited

_FIXED_FOREIGN = (
    *("Grayscale", "RGB", "ToGray", "ToRGB", "Normalize", "ToFloat", "Equalize", "MaybeToTensor", "to_tensor"),
    *("Resize", "LongestMaxSize", "SmallestMaxSize"),
)


def deterministic(training: Sequence[nn.Module]) -> list[nn.Module]:
    """Random crops become centre crops, fixed ops stay, and the other random ops go."""
    return [part for op in training for part in _counterpart(op)]


def _counterpart(op: nn.Module) -> list[nn.Module]:
    if hasattr(op, "for_testing"):
        return [op.for_testing()]  # type: ignore[operator]
    return inherited(op, "for_testing")(op)


def _among(choice: ops.SomeOf) -> list[nn.Module]:
    """All ops if all always apply; otherwise the first, so that a choice of crops still gives a size."""
    if chance(choice) < 1 and not any(isinstance(part, K.Normalize) for part in choice.modules()):
        return []
    counterparts = [_counterpart(op) for op in choice.ops]
    if choice.n[0] == len(counterparts):
        kept = [part for parts in counterparts for part in parts]
    else:
        kept = counterparts[0] if choice.n[0] and all(counterparts) else []
    return [ops.Chain(*kept, mask_fill=choice.mask_fill)] if kept and choice.mask_fill is not None else kept


def _by_name(op: Foreign) -> list[nn.Module]:
    if chance(op) < 1 or (op.name.startswith("Random") and op.motion.still) or op.name.endswith("Augment"):
        return []
    if op.name not in _FIXED_FOREIGN:
        raise ValueError(
            f"for_testing knows no counterpart of {op.name}, which runs in {library_of(op)}. "
            "Build the test pipeline by hand."
        )
    return [op]


declare(ops.SomeOf, for_testing=_among)
declare(Foreign, for_testing=_by_name)
