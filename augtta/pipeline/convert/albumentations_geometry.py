"""Albumentations' crops, resizes and warps as Kornia modules."""

from collections.abc import Callable
from typing import Any

import cv2
import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta import ops
from augtta.ops.crops import ResizeRule
from augtta.pipeline.convert.conversion import Conversion, Converter, require, resize_to_any, resized_crop
from augtta.pipeline.convert.settings import Settings

_NEAREST = (cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT)
_RESIZE_FILTERS = {  # in a resize, INTER_NEAREST is half a pixel off, and INTER_AREA is a box filter
    cv2.INTER_NEAREST_EXACT: "nearest",
    cv2.INTER_LINEAR: "bilinear",
    cv2.INTER_LINEAR_EXACT: "bilinear",
    cv2.INTER_CUBIC: "bicubic",
}
_WARP_FILTERS = _RESIZE_FILTERS | {cv2.INTER_NEAREST: "nearest", cv2.INTER_AREA: "bilinear"}
_AREA_OR_LINEAR = (cv2.INTER_AREA, cv2.INTER_LINEAR)
_PADDING = {
    cv2.BORDER_CONSTANT: "constant",
    cv2.BORDER_REPLICATE: "replicate",
    cv2.BORDER_REFLECT_101: "reflect",
    cv2.BORDER_REFLECT: "symmetric",
}


def filter_of(t: Settings, c: Conversion, filters: dict[int, str] = _RESIZE_FILTERS) -> str:
    """The op's interpolation."""
    require(t.interpolation in filters, "interpolation")
    require(t.mask_interpolation in _NEAREST, "mask_interpolation")
    if t.interpolation not in _NEAREST and c.overrides.get("antialias"):
        c.notes.append("With antialias=True, shrinking uses Pillow's filters in place of OpenCV's.")
    return filters[t.interpolation]


def _clipped(t: Settings, c: Conversion, *made: nn.Module) -> list[nn.Module]:
    """The ops, whose cubic filter must not overshoot the range of integers."""
    if t.interpolation != cv2.INTER_CUBIC or c.overrides.get("antialias"):
        return list(made)
    c.depends_on_form(t.name)
    return [*made, ops.Clip(0, c.white)] if c.form in ("uint8", "uint16") else list(made)


def _resizing(make: Callable[[Settings, str], nn.Module]) -> Converter:
    """The converter of an op that ends with a resize, which ``make`` builds for a filter."""

    def convert(t: Settings, c: Conversion) -> list[nn.Module]:
        areas = getattr(t, "area_for_downscale", None)
        require(areas is None or (areas == "image" and t.interpolation in _AREA_OR_LINEAR), "area_for_downscale")
        if areas or t.interpolation == cv2.INTER_AREA:
            if not areas:
                c.note(t, "enlarges with the bilinear filter, where INTER_AREA is a little sharper")
            return [make(t, filter_of(t, c, _WARP_FILTERS)), ResizeRule("area")]
        if t.interpolation == cv2.INTER_NEAREST and not c.has_coordinates:
            return [make(t, filter_of(t, c, _WARP_FILTERS)), ResizeRule("floor")]
        return _clipped(t, c, make(t, filter_of(t, c)))

    return convert


def _fill(t: Settings, c: Conversion) -> Any:
    require(not isinstance(t.fill, str), "fill")
    return c.colour(t.name, "fill", t.fill)


def _with_edges(t: Settings, c: Conversion, kind: type[nn.Module], **arguments: Any) -> nn.Module:
    """An op of this kind that shows, outside its source, what the source op shows."""
    require(t.border_mode in _PADDING, "border_mode")
    if t.border_mode != cv2.BORDER_CONSTANT:
        t.consume("fill", "fill_mask")
        return kind(padding_mode=_PADDING[t.border_mode], **arguments)
    require(np.ndim(t.fill_mask) == 0, "fill_mask")
    return c.filling_masks(kind(fill=_fill(t, c), **arguments), t.fill_mask)


def _warp(t: Settings, c: Conversion, kind: type[nn.Module], **arguments: Any) -> list[nn.Module]:
    if not c.has_coordinates:
        t.consume("rotate_method")
    resample = filter_of(t, c, _WARP_FILTERS)
    return _clipped(t, c, _with_edges(t, c, kind, **arguments, resample=resample, p=1))


def _max_size(t: Settings, resample: str) -> nn.Module:
    if not t.max_size:
        require(t.name == "LongestMaxSize" and None not in t.max_size_hw, "max_size_hw")
        return ops.RandomResize(fit=tuple(t.max_size_hw), resample=resample, rounded=True)
    sides = np.ravel(t.max_size).tolist()
    if t.name == "SmallestMaxSize":
        return resize_to_any(sides, None, resample, rounded=True)
    fits = [ops.RandomResize(fit=side, resample=resample, rounded=True) for side in sides]
    return fits[0] if len(fits) == 1 else ops.OneOf(*fits)


def _crop(t: Settings, c: Conversion) -> list[nn.Module]:
    size = t.height, t.width
    crop = K.RandomCrop(size) if t.name == "RandomCrop" else K.CenterCrop(size)
    if t.pad_if_needed:
        return [_padding(t, c, "pad_position", size=size), crop]
    t.consume("pad_position", "border_mode", "fill", "fill_mask")
    return [crop]


def _padding(t: Settings, c: Conversion, position: str, **extent: Any) -> nn.Module:
    return _with_edges(t, c, ops.Pad, position=getattr(t, position), **extent)


def _pad_if_needed(t: Settings, c: Conversion) -> nn.Module:
    size = t.min_height or 1, t.min_width or 1
    multiple = t.pad_height_divisor or 1, t.pad_width_divisor or 1
    return _padding(t, c, "position", size=size, multiple=multiple)


def _affine(t: Settings, c: Conversion) -> list[nn.Module]:
    t.consume("shift_limit", "shift_limit_x", "shift_limit_y", "scale_limit", "rotate_limit")  # kept as Affine's
    shares = t.translate_percent or {"x": 0.0, "y": 0.0}
    # Rounding gives both ends their full chance if the range reaches almost half a pixel further.
    pixels = {axis: (int(low) - 0.499, int(high) + 0.499) for axis, (low, high) in (t.translate_px or {}).items()}
    shift = pixels or shares
    return _warp(
        t,
        c,
        ops.Affine,
        degrees=tuple(t.rotate),
        scale=t.scale["x"],
        scale_y=None if t.keep_ratio else t.scale["y"],
        shear_x=t.shear["x"],
        shear_y=t.shear["y"],
        translate_x=shift["x"],
        translate_y=shift["y"],
        in_pixels=bool(pixels),
        whole_pixels=True,
        truncate=not pixels,
    )


def _pad(t: Settings, c: Conversion) -> nn.Module:
    return _with_edges(t, c, ops.Pad, padding=tuple(np.ravel(t.padding).tolist()))


def _fixed_crop(t: Settings, c: Conversion) -> list[nn.Module]:
    crop = ops.Crop(t.x_min, t.y_min, t.x_max, t.y_max)
    if not t.pad_if_needed:
        t.consume("pad_position", "border_mode", "fill", "fill_mask")
        return [crop]
    require(t.pad_position == "top_left", "pad_position")  # the others pad more than is missing
    return [_padding(t, c, "pad_position", size=(t.y_max, t.x_max)), crop]


def _crop_and_pad(t: Settings, c: Conversion) -> list[nn.Module]:
    in_pixels = t.px is not None
    given = t.px if in_pixels else t.percent
    sides = given if np.ndim(given) and len(given) == 4 else [given] * 4
    require(all(np.size(side) <= 2 for side in sides), "px" if in_pixels else "percent")
    require(np.ndim(t.fill) == 0, "fill")  # several are a range here, and not a colour
    amount = [(side[0], side[1] - in_pixels) if np.ndim(side) else (side, side) for side in sides]
    independent = t.sample_independently or np.ndim(given) == 2
    options = {"in_pixels": in_pixels, "independent": independent, "keep_size": t.keep_size}
    return _clipped(t, c, _with_edges(t, c, ops.CropAndPad, amount=amount, resample=filter_of(t, c), **options))


def _crop_from_borders(t: Settings, c: Conversion) -> nn.Module:
    c.note(t, "crops up to a pixel less on each side")
    shares = t.crop_top, t.crop_right, t.crop_bottom, t.crop_left
    return ops.CropAndPad([(-share, 0.0) for share in shares], keep_size=False)


def _remapping(t: Settings, c: Conversion, kind: type[nn.Module], **arguments: Any) -> list[nn.Module]:
    """A warp that hands its fill to OpenCV as it is, where a single number fills the first channel alone."""
    require(t.border_mode != cv2.BORDER_CONSTANT or np.size(t.fill) > 1 or not np.any(t.fill), "fill")
    return _warp(t, c, kind, **arguments)


def _distortion(t: Settings, c: Conversion, kind: type[nn.Module], **arguments: Any) -> list[nn.Module]:
    t.consume("keypoint_remapping_method")  # both estimate where a point goes, which a pipeline solves
    return _remapping(t, c, kind, **arguments)


def _elastic(t: Settings, c: Conversion) -> list[nn.Module]:
    c.note(t, "draws shifts of the same strength and smoothness on a coarser grid, and treats all four borders alike")
    noise = {"noise": t.noise_distribution, "same_shifts": t.same_dxdy, "repeat_border": True}
    return _distortion(t, c, ops.Elastic, alpha=t.alpha, sigma=t.sigma, kernel_size=17 * t.approximate, **noise)


def _spline(t: Settings, c: Conversion) -> list[nn.Module]:
    require(t.num_control_points <= 8, "num_control_points")
    scale = tuple(end / 10 for end in t.scale_range)
    return _distortion(t, c, ops.ThinPlateSpline, scale=scale, points=t.num_control_points, exact=False)


def _quarter_turns(low: int, high: int) -> nn.Module:
    return K.RandomRotation90((low, high), p=1)


CONVERTERS: dict[str, Converter] = {
    "BBoxSafeRandomCrop": lambda t, c: ops.BoxSafeCrop(None, t.erosion_rate),
    "RandomSizedBBoxSafeCrop": lambda t, c: _clipped(
        t, c, ops.BoxSafeCrop((t.height, t.width), t.erosion_rate, filter_of(t, c))
    ),
    "AtLeastOneBBoxRandomCrop": lambda t, c: ops.CropAtBox((t.height, t.width), t.erosion_factor),
    "CropNonEmptyMaskIfExists": lambda t, c: ops.CropAtMask(
        (t.height, t.width), t.ignore_values or (), t.ignore_channels or ()
    ),
    **dict.fromkeys(["LongestMaxSize", "SmallestMaxSize"], _resizing(_max_size)),
    **dict.fromkeys(["RandomCrop", "CenterCrop"], _crop),
    **dict.fromkeys(["Affine", "ShiftScaleRotate"], _affine),
    **dict.fromkeys(["D4", "SquareSymmetry"], lambda t, c: [_quarter_turns(0, 3), K.RandomHorizontalFlip()]),
    **dict.fromkeys(["HorizontalFlip", "TimeReverse"], lambda t, c: K.RandomHorizontalFlip(p=1)),
    "Resize": _resizing(lambda t, resample: K.Resize((t.height, t.width), resample=resample, align_corners=False)),
    "RandomResizedCrop": _resizing(resized_crop),
    "RandomSizedCrop": _resizing(
        lambda t, resample: ops.SizedCrop(tuple(t.size), tuple(t.min_max_height), t.w2h_ratio, resample)
    ),
    "RandomScale": _resizing(
        lambda t, resample: ops.RandomResize(scale=(1 + t.scale_limit[0], 1 + t.scale_limit[1]), resample=resample)
    ),
    "Crop": _fixed_crop,
    "CropAndPad": _crop_and_pad,
    "RandomCropFromBorders": _crop_from_borders,
    "Pad": _pad,
    "PadIfNeeded": _pad_if_needed,
    "VerticalFlip": lambda t, c: K.RandomVerticalFlip(p=1),
    "RandomRotate90": lambda t, c: _quarter_turns(0, 3),
    "Transpose": lambda t, c: [_quarter_turns(1, 1), K.RandomVerticalFlip(p=1)],
    "Rotate": lambda t, c: _warp(t, c, ops.Affine, degrees=tuple(t.limit)),
    "SafeRotate": lambda t, c: _warp(t, c, ops.SafeRotate, degrees=tuple(t.limit), offset=0.5),
    "Perspective": lambda t, c: _remapping(
        t, c, ops.Perspective, scale=tuple(t.scale), keep_size=t.keep_size, fit_output=t.fit_output
    ),
    "GridDistortion": lambda t, c: _distortion(
        t, c, ops.GridDistortion, steps=t.num_steps, limit=tuple(t.distort_limit), normalized=t.normalized
    ),
    "OpticalDistortion": lambda t, c: _distortion(t, c, ops.OpticalDistortion, k=tuple(t.distort_limit), mode=t.mode),
    "ElasticTransform": _elastic,
    "ThinPlateSpline": _spline,
}
