"""Albumentations' transforms that have no counterpart, and so run in Albumentations."""

import copy
from typing import Any

import albumentations as A
import cv2
import numpy as np
from albumentations.augmentations.pixel.functional import noop
from torch import nn

from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.foreign import Foreign, Motion, own_name

_RESIZES = ("Resize", "LongestMaxSize", "SmallestMaxSize", "RandomScale")
_BLIND_CROPS = (
    *("RandomCrop", "CenterCrop", "RandomResizedCrop", "RandomSizedCrop"),
    *("Crop", "CropAndPad", "RandomCropFromBorders"),
)
"""Crops that do not look at the targets."""
_BOX_CROPS = ("BBoxSafeRandomCrop", "RandomSizedBBoxSafeCrop", "AtLeastOneBBoxRandomCrop")
_LOOKING_AT_MASKS = ("MaskDropout", "ConstrainedCoarseDropout", "CropNonEmptyMaskIfExists")
_HOLES = ("CoarseDropout", "GridDropout", "Erasing", "XYMasking", "TimeMasking", "FrequencyMasking")


def fall_back(t: Any, c: Conversion, reason: str) -> nn.Module:
    """The op, run in Albumentations. ``reason`` names the settings that kept it from being fused."""
    for part in _parts(t):
        _refuse(part, reason)
    t = copy.deepcopy(t)
    t.p = 1  # the pipeline draws who gets it, and SomeOf would draw again
    fills_masks = _moves_only(t) and np.ndim(getattr(t, "fill_mask", ())) == 0
    if fills_masks:
        t.fill_mask = c.overrides.get("mask_fill", t.fill_mask)
    if isinstance(fill := getattr(t, "fill", None), int | float | tuple | list):
        c.colour(type(t).__name__, "fill", fill)
    contained = all(_name(part) not in ("", "Lambda") for part in _parts(t))
    op = Foreign(t, "albumentations", _motion(t), reason, contained)
    # Most of its colour ops garble uint16, and mean the same on floats.
    unit_free = contained and isinstance(t, A.ImageOnlyTransform) and not hasattr(t, "fill")
    unit_free = unit_free and not isinstance(t, A.ToFloat | A.FromFloat | A.Normalize)
    as_floats = c.form == "uint16" and unit_free and not c.raw
    if isinstance(t, A.ImageCompression) and c.form in ("uint16", "int16") and not as_floats:
        raise ValueError(f"ImageCompression would cut raw {c.form} values off at 255. Scale them to floats first.")
    c.fall_back(op, ["float" if as_floats else c.form])
    return c.filling_masks(op, t.fill_mask) if fills_masks else op


def _name(t: Any) -> str:
    return own_name(t, "albumentations")


def _parts(t: Any) -> list[Any]:
    """The op, and all that are inside it."""
    return [t, *(part for child in getattr(t, "transforms", ()) for part in _parts(child))]


def _refuse(t: Any, reason: str) -> None:
    """Raise if the op needs more than an image and its masks."""
    name = type(t).__name__
    if isinstance(t, A.Transform3D | A.ToTensor3D):
        raise ValueError(f"{name} works on volumes, and a pipeline on 2D images. Keep it in the data set.")
    needs = [key for key in getattr(t, "targets_as_params", ()) if key not in ("image", "mask")]
    needs = [t.metadata_key] if hasattr(t, "metadata_key") else ["bboxes"] if _name(t) in _BOX_CROPS else needs
    if needs:
        cause = f", and is not fused because of {reason}" if reason else ""
        raise ValueError(
            f"{name} needs more than an image and its masks, which is all that an op gets in its own library. "
            f"It reads the item {needs[0]!r}{cause}. Keep it in the data set."
        )


def _moves_only(t: Any) -> bool:
    """Whether the op moves pixels, and does nothing else, by a draw that depends on their sizes alone."""
    name = _name(t)
    warps = isinstance(t, A.DualTransform) and "geometric" in type(t).__module__ and name not in ("", "Morphological")
    return warps or name in (*_BLIND_CROPS, "TimeReverse")


def _motion(t: Any) -> Motion:
    name = _name(t)
    if _moves_only(t):
        return _warp(t)
    if isinstance(t, A.ImageOnlyTransform | A.SelectiveChannelTransform) or name in ("NoOp", "ToTensorV2"):
        return Motion(still=True)
    if name == "Lambda" and all(own is noop for key, own in t.custom_apply_fns.items() if key != "image"):
        return Motion(still=True)
    if name in (*_HOLES, "PixelDropout"):
        paints = (t.mask_drop_value if name == "PixelDropout" else t.fill_mask) is not None
        return Motion(still=True, takes_masks=paints, paints=paints)
    if isinstance(t, A.BaseCompose):
        inner = [_motion(child) for child in t.transforms]
        paints = any(motion != Motion(still=True) for motion in inner)
        still = all(motion.still for motion in inner)
        return Motion(still=still, takes_masks=paints, paints=paints, looks=any(motion.looks for motion in inner))
    # Whatever else it does, it knows what to do with a mask.
    return Motion(takes_masks=True, paints=True, looks=name in _LOOKING_AT_MASKS)


def _warp(t: Any) -> Motion:
    fill = getattr(t, "fill_mask", 0)
    paints = (
        getattr(t, "mask_interpolation", cv2.INTER_NEAREST) not in (cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT)
        or getattr(t, "area_for_downscale", None) == "image_mask"
        or np.ndim(fill) > 0
    )
    border = getattr(t, "border_mode", cv2.BORDER_CONSTANT)
    tracer = _tracer(t, border)
    outliner = tracer if border == cv2.BORDER_CONSTANT else _tracer(t, cv2.BORDER_CONSTANT)
    in_one_piece = _name(t) != "RandomGridShuffle" and getattr(t, "rotate_method", None) != "ellipse"
    fills = (hasattr(t, "fill_mask") and border == cv2.BORDER_CONSTANT) or _name(t) == "GridElasticDeform"
    return Motion(
        resizes=_name(t) in _RESIZES,
        tracer=tracer,
        outliner=outliner if in_one_piece else None,
        takes_masks=True,
        mask_fill=fill if fills and not np.ndim(fill) else None,
        paints=paints,
    )


def _tracer(t: Any, border: int) -> Any:
    tracer = copy.deepcopy(t)
    settings = {"interpolation": cv2.INTER_LINEAR, "area_for_downscale": None, "fill": 0, "border_mode": border}
    vars(tracer).update((name, value) for name, value in settings.items() if hasattr(t, name))
    return tracer
