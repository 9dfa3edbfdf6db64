"""Specs for the geometric ops that stand for timm's and torchvision's."""

from dataclasses import replace

from torch import nn

from augtta.ops.draw import Draw
from augtta.ops.timm import CropOrPad, ResizeKeepRatio
from augtta.ops.torchvision import FilledPerspective, ZoomOut
from augtta.pipeline.lowering.crops import _matrix_op
from augtta.pipeline.lowering.effects import Lowered, Move
from augtta.pipeline.lowering.reading import numbers
from augtta.pipeline.lowering.registry import declare, kept, lowering
from augtta.pipeline.lowering.warps import _perspective


def _without_jitter(op: ResizeKeepRatio) -> list[nn.Module]:
    return [ResizeKeepRatio(op.size, op.longest, resample=op.flags["resample"])] if kept(op) else []


def _at_the_centre(op: CropOrPad) -> list[nn.Module]:
    return [CropOrPad(op.size, False, op.flags["padding_mode"], op.flags["fill"])] if kept(op) else []


declare(ResizeKeepRatio, lower=_matrix_op, for_testing=_without_jitter)
declare(CropOrPad, lower=_matrix_op, for_testing=_at_the_centre)
declare(ZoomOut, lower=_matrix_op)


@lowering(FilledPerspective)
def _filled_perspective(op: FilledPerspective, draw: Draw) -> Lowered:
    on_black = _perspective(op, draw)
    (move,) = on_black.effects
    assert isinstance(move, Move)
    return Lowered(replace(move, fill=numbers(op.flags["fill"])), **on_black.params)
