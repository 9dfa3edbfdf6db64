"""Lowerings for crops, pads, resizes and flips."""

from collections.abc import Callable
from typing import Any

import kornia.augmentation as K
import numpy as np
from kornia.constants import Resample

from augtta import ops
from augtta.models.preprocessing import as_size
from augtta.ops.counterparts import CappedResize, ResizedCrop, corners, crop_boxes
from augtta.ops.draw import Draw
from augtta.ops.geometry import MatrixOp
from augtta.pipeline.lowering.effects import Lowered, Move
from augtta.pipeline.lowering.reading import PAD_EDGES, filter_of, generator, numbers, whole
from augtta.pipeline.lowering.registry import lowering
from augtta.plan import stages


def _corners(corner: np.ndarray, sizes: np.ndarray) -> Callable[[Any], np.ndarray]:
    return lambda _: corners(corner, sizes)


def _aligns_corners(op: Any, draw: Draw) -> bool:
    return bool(op.flags["align_corners"]) and not draw.antialias and op.flags["resample"] != Resample.NEAREST


@lowering(ops.ScaleJitterCrop, ops.CenterCropRounded, ops.Pad, ops.Affine, ops.RandomResize, CappedResize)
def _matrix_op(op: MatrixOp, draw: Draw) -> Lowered:
    params = op.sample(draw)
    kind = None if op.whole_pixels_only else filter_of(op, draw)
    return Lowered(Move(params["stage"], params["size"], kind, numbers(op.flags["fill"])), **params)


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


@lowering(K.Resize, K.LongestMaxSize, K.SmallestMaxSize)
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


@lowering(K.RandomResizedCrop, ResizedCrop)
def _resized_crop(op: K.RandomResizedCrop, draw: Draw) -> Lowered:
    ranges = generator(op)
    to = draw.each(op.flags["size"])
    corner, box = crop_boxes(draw, numbers(ranges.scale), numbers(ranges.ratio), isinstance(op, ResizedCrop))
    if op.flags["cropping_mode"] == "resample" and not draw.antialias:  # a warp of the whole image
        stage = stages.resize(box, to, corner, align_corners=True)
        stage[:, : stages.SCALE_X] = stages.stage(stages.MATRIX, stages.FILL, draw.sizes)[:, : stages.SCALE_X]
    else:
        stage = stages.resize(box, to, corner, _aligns_corners(op, draw))
    return Lowered(Move(stage, to, filter_of(op, draw)), src=_corners(corner, box))


@lowering(K.RandomCrop)
def _crop(op: K.RandomCrop, draw: Draw) -> Lowered:
    flags, to = op.flags, draw.each(op.flags["size"])
    left, right, top, bottom = op.compute_padding((1, 1, *flags["size"]))  # at this size, none is "needed"
    before, after = np.array((top, left)), np.array((bottom, right))
    if flags["pad_if_needed"]:
        missing = to - draw.sizes
        before, after = (np.where(missing > 0, np.maximum(missing, side), side) for side in (before, after))
    spare = draw.sizes + (before + after - to)
    if spare.min() < 0 and (short := draw.on & (spare < 0).any(1)).any():
        height, width = draw.sizes[short][0]
        raise ValueError(
            f"a {height}×{width} image is smaller than its {flags['size']} crop; "
            "pass pad_if_needed=True or resize first"
        )
    corner = draw.whole(0, spare, 2)
    start, edge = corner - before, PAD_EDGES[flags["padding_mode"]] if before.any() or after.any() else stages.INSIDE
    return Lowered(
        Move(stages.crop(draw.sizes, start[:, 1], start[:, 0], edge), to, None, numbers(flags["fill"])),
        src=_corners(corner, to),
    )


@lowering(K.CenterCrop)
def _centre_crop(op: K.CenterCrop, draw: Draw) -> Lowered:
    spare = draw.sizes - op.size
    start = np.trunc(spare / 2)
    return Lowered(
        Move(
            stages.crop(draw.sizes, start[:, 1], start[:, 0], stages.FILL if spare.min() < 0 else stages.INSIDE),
            draw.each(op.size),
        )
    )


@lowering(K.PadTo)
def _pad_to(op: K.PadTo, draw: Draw) -> Lowered:
    flags, to = op.flags, draw.each(op.flags["size"])
    stage = stages.crop(draw.sizes, 0, 0, PAD_EDGES[flags["pad_mode"]])
    return Lowered(
        Move(stage, to if flags["crop_if_exceeds"] else np.maximum(to, draw.sizes), None, numbers(flags["pad_value"]))
    )
