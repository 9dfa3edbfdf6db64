"""Lowerings for crops, pads, resizes and flips."""

from typing import Any

import kornia.augmentation as K
import numpy as np
from kornia.constants import Resample
from torch import nn

from augtta import ops
from augtta.models.preprocessing import as_size
from augtta.ops.counterparts import CappedResize, ResizedCrop, corners, crop_boxes
from augtta.ops.draw import Draw
from augtta.ops.geometry import MatrixOp
from augtta.pipeline.lowering.effects import Lowered, Move
from augtta.pipeline.lowering.reading import PAD_EDGES, filter_of, generator, numbers, whole
from augtta.pipeline.lowering.registry import declare, kept, lowering
from augtta.plan import stages
from augtta.plan.symbolic import require

_CROP_SHARE = 0.875
"""Of the short side, that a test transform's centre crop takes."""


def _aligns_corners(op: Any, draw: Draw) -> bool:
    return bool(op.flags["align_corners"]) and not draw.antialias and op.flags["resample"] != Resample.NEAREST


@lowering(ops.Affine)
def _matrix_op(op: MatrixOp, draw: Draw) -> Lowered:
    params = op.sample(draw)
    kind = None if op.whole_pixels_only else filter_of(op, draw)
    return Lowered(Move(params["stage"], params["size"], kind, numbers(op.flags["fill"])), **params)


def _at_its_middle_size(op: ops.RandomResize) -> list[nn.Module]:
    middle = op.short_side and sum(op.short_side) // 2
    return [ops.RandomResize(middle, op.fit, 1.0, op.max_size, op.flags["resample"], rounded=op.rounded)]


def _without_jitter(op: ops.ScaleJitterCrop) -> list[nn.Module]:
    resample = op.flags["resample"]
    if op.short_side[0] < min(op.size):  # a recipe for masks or boxes
        return [ops.RandomResize(fit=op.size, resample=resample), ops.Pad(size=op.size, fill=op.flags["fill"])]
    side = max(op.short_side[0], *op.size)
    return [K.Resize(side, resample=resample, align_corners=False), ops.CenterCropRounded(op.size)]


def _padding_evenly(op: ops.Pad) -> list[nn.Module]:
    position = "center" if op.position == "random" else op.position
    pad = ops.Pad(op.padding, op.size, op.multiple, position, op.flags["padding_mode"], op.flags["fill"])
    return [pad] if kept(op) else []


declare(ops.CenterCropRounded, CappedResize, lower=_matrix_op, for_testing=kept)
declare(ops.RandomResize, lower=_matrix_op, for_testing=_at_its_middle_size)
declare(ops.ScaleJitterCrop, lower=_matrix_op, for_testing=_without_jitter)
declare(ops.Pad, lower=_matrix_op, for_testing=_padding_evenly)


@lowering(K.RandomHorizontalFlip)
def _mirror(op: K.RandomHorizontalFlip, draw: Draw) -> Lowered:
    return Lowered(Move(stages.mirror(draw.sizes)))


@lowering(K.RandomVerticalFlip)
def _upend(op: K.RandomVerticalFlip, draw: Draw) -> Lowered:
    return Lowered(Move(stages.upend(draw.sizes)))


@lowering(K.RandomRotation90)
def _quarter_turns(op: K.RandomRotation90, draw: Draw) -> Lowered:
    times = whole(op, "times", draw)
    return Lowered(Move(*stages.quarter_turns(draw.sizes, times)), times=times)


@lowering(K.Resize, K.LongestMaxSize, K.SmallestMaxSize, for_testing=kept)
def _resize(op: K.Resize, draw: Draw) -> Lowered | None:
    size = op.flags["size"]
    if op.flags["antialias"] and not draw.antialias:
        return None  # Kornia's own antialiasing is a Gaussian blur
    if isinstance(size, int):
        heights, widths = draw.sizes.T
        sides = {
            "short": np.minimum(heights, widths),
            "long": np.maximum(heights, widths),
            "vert": heights,
            "horz": widths,
        }
        to = np.maximum(size * draw.sizes // sides[op.flags["side"]][:, None], 1)
    else:
        to = draw.each(as_size(size))
    return Lowered(Move(stages.resize(draw.sizes, to, None, _aligns_corners(op, draw)), to, filter_of(op, draw)))


def _resizing_and_cropping(op: K.RandomResizedCrop) -> list[nn.Module]:
    size, flags = tuple(op.flags["size"]), op.flags
    resize = K.Resize(int(max(size) / _CROP_SHARE), resample=flags["resample"], align_corners=flags["align_corners"])
    return [resize, ops.CenterCropRounded(size)]


@lowering(K.RandomResizedCrop, ResizedCrop, for_testing=_resizing_and_cropping)
def _resized_crop(op: K.RandomResizedCrop, draw: Draw) -> Lowered:
    ranges = generator(op)
    to = draw.each(op.flags["size"])
    corner, box = crop_boxes(draw, numbers(ranges.scale), numbers(ranges.ratio), isinstance(op, ResizedCrop))
    if op.flags["cropping_mode"] == "resample" and not draw.antialias:  # a warp of the whole image
        stage = stages.resize(box, to, corner, align_corners=True)
        stage[:, : stages.SCALE_X] = stages.stage(stages.MATRIX, stages.FILL, draw.sizes)[:, : stages.SCALE_X]
    else:
        stage = stages.resize(box, to, corner, _aligns_corners(op, draw))
    return Lowered(Move(stage, to, filter_of(op, draw)), src=corners(corner, box))


def _cropping_the_centre(op: K.RandomCrop) -> list[nn.Module]:
    size, fill = tuple(op.flags["size"]), numbers(op.flags["fill"])
    crop = ops.CenterCropRounded(size)
    return [ops.Pad(size=size, fill=fill), crop] if any(fill) else [crop]


@lowering(K.RandomCrop, for_testing=_cropping_the_centre)
def _crop(op: K.RandomCrop, draw: Draw) -> Lowered:
    flags, to = op.flags, draw.each(op.flags["size"])
    left, right, top, bottom = op.compute_padding((1, 1, *flags["size"]))  # at this size, none is "needed"
    before, after = np.array((top, left)), np.array((bottom, right))
    if flags["pad_if_needed"]:
        missing = to - draw.sizes
        before, after = (np.where(missing > 0, np.maximum(missing, side), side) for side in (before, after))
    spare = draw.sizes + (before + after - to)
    message = f"a {{}}×{{}} image is smaller than its {flags['size']} crop; pass pad_if_needed=True or resize first"
    require(~draw.on | (spare >= 0).all(1), message, *draw.sizes.T)
    corner = draw.whole(0, spare, 2)
    start = corner - before
    edge = np.where((before + after > 0).any(-1), PAD_EDGES[flags["padding_mode"]], stages.INSIDE)
    move = Move(stages.crop(draw.sizes, start[:, 1], start[:, 0], edge), to, None, numbers(flags["fill"]))
    return Lowered(move, src=corners(corner, to))


@lowering(K.CenterCrop, for_testing=kept)
def _centre_crop(op: K.CenterCrop, draw: Draw) -> Lowered:
    spare = draw.sizes - op.size
    start = np.trunc(spare / 2)
    edge = np.where((spare < 0).any(1), stages.FILL, stages.INSIDE)
    return Lowered(Move(stages.crop(draw.sizes, start[:, 1], start[:, 0], edge), draw.each(op.size)))


@lowering(K.PadTo, for_testing=kept)
def _pad_to(op: K.PadTo, draw: Draw) -> Lowered:
    flags, to = op.flags, draw.each(op.flags["size"])
    stage = stages.crop(draw.sizes, 0, 0, PAD_EDGES[flags["pad_mode"]])
    return Lowered(
        Move(stage, to if flags["crop_if_exceeds"] else np.maximum(to, draw.sizes), None, numbers(flags["pad_value"]))
    )
