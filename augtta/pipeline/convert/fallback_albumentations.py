"""Albumentations' transforms that have no counterpart, and so run in Albumentations."""

import copy
from typing import Any

import numpy as np
from torch import nn

from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.foreign import Foreign, Motion, own_name

_RESIZES = ("Resize", "LongestMaxSize", "SmallestMaxSize", "RandomScale")
_BLIND_CROPS = ("RandomCrop", "CenterCrop", "RandomResizedCrop", "RandomSizedCrop", "Crop", "RandomCropFromBorders")
"""Crops that do not look at the targets."""


def fall_back(t: Any, c: Conversion, reason: str) -> nn.Module:
    """The op, run in Albumentations. ``reason`` names the settings that kept it from being fused."""
    import albumentations as A

    t = copy.deepcopy(t)
    t.p = 1  # the pipeline draws who gets it, and SomeOf would draw again
    motion = _motion(t)
    fills_masks = motion.tracer is not None and np.ndim(getattr(t, "fill_mask", ())) == 0
    if fills_masks:
        t.fill_mask = c.overrides.get("mask_fill", t.fill_mask)
    if isinstance(fill := getattr(t, "fill", None), int | float | tuple | list):
        c.colour(type(t).__name__, "fill", fill)
    op = Foreign(t, "albumentations", motion, reason)
    # Most of its colour ops garble uint16, and mean the same on floats.
    unit_free = own_name(t, "albumentations") and motion.still and not hasattr(t, "fill")
    unit_free = unit_free and not isinstance(t, A.BaseCompose | A.ToFloat | A.FromFloat | A.Normalize)
    c.fall_back(op, ["float" if c.form == "uint16" and unit_free else c.form])
    return c.filling_masks(op, t.fill_mask) if fills_masks else op


def _motion(t: Any) -> Motion:
    import albumentations as A
    import cv2

    _NEAREST = (cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT)
    if isinstance(t, A.BaseCompose):
        return Motion(still=all(_motion(child) == Motion(still=True) for child in t.transforms))
    if isinstance(t, A.ImageOnlyTransform):
        return Motion(still=True)
    name = own_name(t, "albumentations")
    if name in ("MaskDropout", "ConstrainedCoarseDropout"):  # they look at the targets
        return Motion()
    if name and "dropout" in type(t).__module__ and hasattr(t, "fill_mask"):
        return Motion(still=True, paints=t.fill_mask is not None)
    warps = isinstance(t, A.DualTransform) and "geometric" in type(t).__module__ and name != "Morphological"
    if not (warps or name in _BLIND_CROPS):
        return Motion()
    paints = (
        getattr(t, "mask_interpolation", cv2.INTER_NEAREST) not in _NEAREST
        or getattr(t, "area_for_downscale", None) == "image_mask"
        or np.ndim(getattr(t, "fill_mask", 0)) > 0
    )
    tracer = copy.deepcopy(t) if paints else t
    if paints:
        vars(tracer).update(mask_interpolation=cv2.INTER_NEAREST, area_for_downscale=None, fill_mask=0)
    return Motion(resizes=name in _RESIZES, tracer=tracer, paints=paints)
