"""Lowerings of the ops that need the targets, or several samples' pixels."""

import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta import ops
from augtta.ops.draw import Draw
from augtta.ops.effects import Move
from augtta.ops.target_crops import TargetCrop
from augtta.ops.target_effects import Graft, Look, Tiling
from augtta.pipeline.lowering.effects import Lowered
from augtta.pipeline.lowering.reading import filter_of, numbers
from augtta.pipeline.lowering.registry import chance, dropped, lowering
from augtta.plan import stages
from augtta.plan.symbolic import require


def _seeds(draw: Draw) -> np.ndarray:
    return draw.whole(0, 2**52 - 1)


def _without_looking(op: TargetCrop) -> list[nn.Module]:
    if op.size is None or chance(op) < 1:
        return []
    if op.scales:
        return [K.Resize(op.size, resample=op.flags["resample"], align_corners=False)]
    return [ops.CenterCropRounded(op.size)]


@lowering(ops.IoUCrop, ops.BoxSafeCrop, ops.CropAtBox, ops.CropAtMask, for_testing=_without_looking)
def _target_crop(op: TargetCrop, draw: Draw) -> Lowered:
    if op.size and not op.scales:
        message = f"a {{}}×{{}} image is smaller than its {op.size} crop; pad or resize it first"
        require(~draw.on | (draw.sizes >= op.size).all(1), message, *draw.sizes.T)
    return Lowered(Look(op, _seeds(draw), filter_of(op, draw) if op.scales else None))


def _letterbox(op: ops.Mosaic) -> list[nn.Module]:
    """The sample alone in the middle, at the scale of a tile."""
    share = min(sum(op.scale) / 2, 1)
    fit = ops.RandomResize(fit=op.size, scale=share, resample=op.flags["resample"].name.lower(), rounded=True)
    return [fit, ops.Pad(size=op.size, fill=op.flags["fill"])] if chance(op) >= 1 else []


@lowering(ops.Mosaic, for_testing=_letterbox)
def _mosaic(op: ops.Mosaic, draw: Draw) -> Lowered:
    filled = stages.crop(draw.sizes, 0, 0, stages.FILL)
    fill = numbers(op.flags["fill"])
    scaling = Move(filled, None, filter_of(op, draw), fill)
    return Lowered(Tiling(op, op.sample(draw), scaling, Move(filled, draw.each(op.size), None, fill)))


@lowering(ops.CopyPaste, for_testing=dropped)
def _copy_paste(op: ops.CopyPaste, draw: Draw) -> Lowered:
    return Lowered(Graft(_seeds(draw), op.share))
