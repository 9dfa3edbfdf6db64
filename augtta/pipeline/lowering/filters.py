"""Lowerings for ops that need a pixel's neighbours or the image's histogram."""

import kornia.augmentation as K

from augtta.models.preprocessing import as_size
from augtta.ops.counterparts import AutoContrast
from augtta.ops.draw import Draw
from augtta.pipeline.lowering.effects import Lowered, Tint
from augtta.pipeline.lowering.reading import PAD_EDGES, uniform
from augtta.pipeline.lowering.registry import kept, lowering
from augtta.plan import steps


@lowering(K.RandomGaussianBlur)
def _blur(op: K.RandomGaussianBlur, draw: Draw) -> Lowered:
    sigma, edge = uniform(op, "sigma", draw), PAD_EDGES[op.flags["border_type"].name.lower()]
    taps = as_size(op.flags["kernel_size"], "kernel_size")
    if not taps[0] % 2 == taps[1] % 2 == 1:
        raise ValueError(f"kernel_size must be odd, got {taps}")
    pairs = zip((steps.BLUR_Y, steps.BLUR_X), taps, strict=True)
    rows = [steps.step(kind, draw.count, sigma.clip(1e-3), length, edge, clamp=False) for kind, length in pairs]
    return Lowered(Tint(rows, needs_unit=False), sigma=sigma)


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
