"""Specs of the ops that state their own effects."""

import kornia.augmentation as K
from torch import nn

from augtta import ops
from augtta.ops.crops import ResizeRule
from augtta.ops.draw import Draw
from augtta.ops.effect_op import EffectOp
from augtta.pipeline.lowering.effects import Lowered
from augtta.pipeline.lowering.registry import chance, declare, kept


def _effects(op: EffectOp, draw: Draw) -> Lowered | None:
    effects = op.effects(draw)
    return None if effects is None else Lowered(*effects)


def _if_fixed(op: ops.CropAndPad) -> list[nn.Module]:
    return kept(op) if all(low == high for low, high in op.amount) else []


def _at_the_middle_limit(op: ops.CLAHE) -> list[nn.Module]:
    return [ops.CLAHE(sum(op.clip_limit) / 2, op.grid_size, op.per_channel, p=1)] if chance(op) >= 1 else []


def _resizing(op: ops.SizedCrop) -> list[nn.Module]:
    return [K.Resize(op.size, resample=op.flags["resample"], align_corners=False)]


_OWN = [kind for kind in vars(ops).values() if isinstance(kind, type) and issubclass(kind, EffectOp)]
declare(*_OWN, ResizeRule, lower=_effects)
declare(ops.Crop, ResizeRule, for_testing=kept)
declare(ops.Clip, ops.ColourMatrix, ops.NormalizePerImage, ops.ToChannels, ops.ToUnit, for_testing=kept)
declare(ops.CropAndPad, for_testing=_if_fixed)
declare(ops.CLAHE, for_testing=_at_the_middle_limit)
declare(ops.SizedCrop, for_testing=_resizing)
