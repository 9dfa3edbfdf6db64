"""Lowerings for ops that need a pixel's neighbours or the image's histogram."""

import kornia.augmentation as K

from augtta.models.preprocessing import as_size
from augtta.ops.blurs import FLAT, convolution, separable_blur
from augtta.ops.counterparts import AutoContrast
from augtta.ops.draw import Draw
from augtta.pipeline.lowering.effects import Lowered, Tint
from augtta.pipeline.lowering.reading import PAD_EDGES, filter_of, generator, uniform
from augtta.pipeline.lowering.registry import kept, lowering
from augtta.plan import geometry, stages, steps
from augtta.primitives import neighbourhoods, shapes


@lowering(K.RandomGaussianBlur)
def _blur(op: K.RandomGaussianBlur, draw: Draw) -> Lowered:
    sigma, edge = uniform(op, "sigma", draw), PAD_EDGES[op.flags["border_type"].name.lower()]
    taps = as_size(op.flags["kernel_size"], "kernel_size")
    if not taps[0] % 2 == taps[1] % 2 == 1:
        raise ValueError(f"kernel_size must be odd, got {taps}")
    return Lowered(separable_blur(draw.count, sigma.clip(1e-3), *taps, edge), sigma=sigma)


@lowering(K.RandomBoxBlur)
def _box_blur(op: K.RandomBoxBlur, draw: Draw) -> Lowered:
    edge = PAD_EDGES[op.flags["border_type"].name.lower()]
    return Lowered(separable_blur(draw.count, FLAT, *as_size(op.flags["kernel_size"], "kernel_size"), edge))


@lowering(K.RandomMedianBlur)
def _median_blur(op: K.RandomMedianBlur, draw: Draw) -> Lowered | None:
    rows, columns = as_size(op.flags["kernel_size"], "kernel_size")
    row = steps.step(neighbourhoods.take_median.number, draw.count, rows // 2, stages.REFLECT, clamp=False)
    return Lowered(Tint([row], needs_unit=False)) if rows == columns else None


@lowering(K.RandomMotionBlur)
def _motion_blur(op: K.RandomMotionBlur, draw: Draw) -> Lowered | None:
    if filter_of(op, draw) != geometry.NEAREST:
        return None
    low, high = as_size(generator(op).kernel_size, "kernel_size")
    radius = draw.whole(low // 2, max(low // 2, (high - 1) // 2))
    angle = uniform(op, "angle", draw)
    direction = uniform(op, "direction", draw)
    edge = PAD_EDGES[op.flags["border_type"].name.lower()]
    row = convolution(draw.count, radius, shapes.streak, *stages.cos_sin(angle), -direction / (2 * radius), edge=edge)
    tint = Tint([row], needs_unit=False)
    return Lowered(tint, angle_factor=angle, direction_factor=direction, ksize_factor=2 * radius + 1)


@lowering(K.RandomSharpness)
def _sharpness(op: K.RandomSharpness, draw: Draw) -> Lowered:
    factor = uniform(op, "sharpness", draw)
    return Lowered(Tint([steps.step(steps.SHARPEN, draw.count, factor)]), sharpness=factor)


@lowering(K.RandomEqualize, for_testing=kept)
def _equalize(op: K.RandomEqualize, draw: Draw) -> Lowered:
    return Lowered(Tint([steps.step(steps.EQUALIZE, draw.count, clamp=False)]))


@lowering(K.RandomAutoContrast, AutoContrast, for_testing=kept)
def _autocontrast(op: K.RandomAutoContrast | AutoContrast, draw: Draw) -> Lowered:
    keeps_flat = isinstance(op, AutoContrast)
    return Lowered(Tint([steps.step(steps.STRETCH, draw.count, keeps_flat, clamp=False)], needs_unit=False))
