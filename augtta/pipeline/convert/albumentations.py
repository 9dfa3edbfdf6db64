"""Albumentations' transforms as Kornia modules."""

import os
from typing import Any

import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta import documents, ops
from augtta.pipeline.convert.conversion import (
    Conversion,
    Converter,
    NoCounterpartError,
    require,
    resize_to_any,
    resized_crop,
    with_chance,
)
from augtta.pipeline.convert.fallback_albumentations import fall_back
from augtta.pipeline.convert.settings import Settings
from augtta.pipeline.foreign import WHITE

try:
    import albumentations as A
    import cv2

    from augtta.pipeline.convert.targets import read_targets
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Converting from Albumentations needs that package: install augtta's extra `albumentations`."
    ) from error

_NEAREST = (cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT)
_RESIZE_FILTERS = {  # in a resize, INTER_NEAREST is half a pixel off, and INTER_AREA is a box filter
    cv2.INTER_NEAREST_EXACT: "nearest",
    cv2.INTER_LINEAR: "bilinear",
    cv2.INTER_LINEAR_EXACT: "bilinear",
    cv2.INTER_CUBIC: "bicubic",
}
_WARP_FILTERS = _RESIZE_FILTERS | {cv2.INTER_NEAREST: "nearest", cv2.INTER_AREA: "bilinear"}
_PADDING = {
    cv2.BORDER_CONSTANT: "constant",
    cv2.BORDER_REPLICATE: "replicate",
    cv2.BORDER_REFLECT_101: "reflect",
    cv2.BORDER_REFLECT: "symmetric",
}


def read(path: str | os.PathLike[str]) -> Any:
    """The pipeline in a file that ``A.save`` wrote."""
    saved = documents.read(path).value  # JSON is YAML
    try:
        return A.from_dict(saved)  # looks names up in a registry
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"{path} is not a pipeline that Albumentations can load ({type(error).__name__}: {error})."
        ) from None


def convert_albumentations(source: Any, c: Conversion) -> None:
    """Fill ``c`` from a Compose or a single transform."""
    c.form = "uint8" if c.given == "pil" else c.given
    if isinstance(source, A.Compose):
        read_targets(source, c)
        c.options["seed"] = source.seed
    c.ops = _convert(source, c, source.p)
    if c.box_filter:
        c.ops.append(c.box_filter)


def _name(t: Any) -> str:
    """The class's name if it is Albumentations' own; a subclass may mean something else."""
    return type(t).__name__ if type(t).__module__.startswith("albumentations.") else ""


def _convert(t: Any, c: Conversion, p: float) -> list[nn.Module]:
    try:
        made = c.convert(t, _CONVERTERS.get(_name(t)), "p")
    except NoCounterpartError as error:
        made = [fall_back(t, c, str(error))]
    made = with_chance(made, p)
    moves = isinstance(t, A.DualTransform) and c.filters_each_op
    return [*made, c.box_filter] if c.box_filter and moves else made


def _filter(t: Settings, c: Conversion, filters: dict[int, str] = _RESIZE_FILTERS) -> str:
    require(t.interpolation in filters, "interpolation")
    require(t.mask_interpolation in _NEAREST, "mask_interpolation")
    if t.interpolation not in _NEAREST:
        c.notes.append(
            "Shrinking uses Pillow's antialiased filters in place of OpenCV's; "
            "antialias=False gives INTER_LINEAR and INTER_CUBIC."
        )
    return filters[t.interpolation]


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


def _in_order(t: Settings, c: Conversion) -> list[nn.Module]:
    return [op for child in t.transforms for op in _convert(child, c, child.p)]


def _compose(t: Settings, c: Conversion) -> list[nn.Module]:
    t.consume("bbox_params", "keypoint_params", "additional_targets", "seed")  # the outermost one's apply
    t.consume("mask_interpolation")  # which it has handed to its ops
    t.consume("is_check_shapes", "strict")  # a pipeline always checks
    if t.save_applied_params:
        c.note(t, "does not list what it applied; return_plan=True gives the draws")
    return _in_order(t, c)


def _one_of(t: Settings, c: Conversion) -> nn.Module:
    return ops.OneOf(*c.branches(t.transforms, lambda child: _convert(child, c, 1)), weights=t.transforms_ps)


def _some_of(t: Settings, c: Conversion) -> nn.Module:
    children = c.branches(t.transforms, lambda child: _convert(child, c, child.p))
    return ops.SomeOf(*children, n=t.n, shuffle=t.name == "RandomOrder")


def _to_tensor(t: Settings, c: Conversion) -> list[nn.Module]:
    t.consume("transpose_mask")
    c.note(t, "is built in: a pipeline gives (C,H,W) floats, with white at 1, and (H,W) or (C,H,W) masks")
    return []


def _to_float(t: Settings, c: Conversion) -> list[nn.Module]:
    if t.max_value is not None:
        c.depends_on_form(t.name)
    require(c.form == "float" or t.max_value in (None, WHITE[c.form]), "max_value")
    if c.form != "float":
        c.becomes("float")
    c.note(t, "is built in: a pipeline gives (C,H,W) floats, with white at 1")
    return []


def _max_size(t: Settings, c: Conversion) -> nn.Module:
    require(t.max_size, "max_size_hw")
    sides = np.ravel(t.max_size).tolist()
    if t.name == "SmallestMaxSize":
        return resize_to_any(sides, None, _filter(t, c), rounded=True)
    fits = [ops.RandomResize(fit=side, resample=_filter(t, c), rounded=True) for side in sides]
    return fits[0] if len(fits) == 1 else ops.OneOf(*fits)


def _crop(t: Settings, c: Conversion) -> list[nn.Module]:
    size = t.height, t.width
    crop = K.RandomCrop(size) if t.name == "RandomCrop" else K.CenterCrop(size)
    if t.pad_if_needed:
        return [_padding(t, c, "pad_position", size=size), crop]
    t.consume("pad_position", "border_mode", "fill", "fill_mask")
    return [crop]


def _padding(t: Settings, c: Conversion, position: str, **extent: Any) -> nn.Module:
    require(getattr(t, position) in ("center", "top_left", "random"), position)
    return _with_edges(t, c, ops.Pad, position=getattr(t, position), **extent)


def _pad_if_needed(t: Settings, c: Conversion) -> nn.Module:
    size = t.min_height or 1, t.min_width or 1
    multiple = t.pad_height_divisor or 1, t.pad_width_divisor or 1
    return _padding(t, c, "position", size=size, multiple=multiple)


def _rotate(t: Settings, c: Conversion) -> nn.Module:
    return _with_edges(t, c, ops.Affine, degrees=tuple(t.limit), resample=_filter(t, c, _WARP_FILTERS), p=1)


def _affine(t: Settings, c: Conversion) -> nn.Module:
    t.consume("shift_limit", "shift_limit_x", "shift_limit_y", "scale_limit", "rotate_limit")  # kept as Affine's
    shares = t.translate_percent or {"x": 0.0, "y": 0.0}
    # Rounding gives both ends their full chance if the range reaches almost half a pixel further.
    pixels = {axis: (int(low) - 0.499, int(high) + 0.499) for axis, (low, high) in (t.translate_px or {}).items()}
    shift = pixels or shares
    return _with_edges(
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
        resample=_filter(t, c, _WARP_FILTERS),
        p=1,
    )


def _normalise(t: Settings, c: Conversion) -> nn.Module:
    require(t.normalization == "standard", "normalization")
    c.depends_on_form(t.name)
    mean, std = (np.ravel(values) * t.max_pixel_value / WHITE[c.form] for values in (t.mean, t.std))
    in_shares = np.max(t.mean) <= 1 and np.max(t.std) <= 2
    meant = {1: "float32", 255: "uint8", 65535: "uint16"}.get(t.max_pixel_value)
    if c.as_given and meant and in_shares and t.max_pixel_value != WHITE[c.form]:
        c.doubt(t.name, f"has max_pixel_value={t.max_pixel_value:g}", meant)
    elif c.as_given and c.form == "float" and mean.max() > 1:
        c.doubt(t.name, f"has a mean of up to {mean.max():g}", "uint8" if mean.max() <= 255 else "uint16")
    require(mean.max() <= 1 and 0 < std.min() <= std.max() <= 2, "mean, std and max_pixel_value")
    c.becomes("float")
    return K.Normalize(tuple(mean.tolist()), tuple(std.tolist()))


def _brightness_contrast(t: Settings, c: Conversion) -> list[nn.Module]:
    require(t.contrast_limit[0] >= -1, "contrast_limit")
    require(-1 <= t.brightness_limit[0] <= t.brightness_limit[1] <= 1, "brightness_limit")
    contrast, brightness = ((1 + low, 1 + high) for low, high in (t.contrast_limit, t.brightness_limit))
    # Albumentations clamps once, at the end.
    return [
        K.RandomContrast(contrast, clip_output=False),
        K.RandomBrightness(brightness, clip_output=False),
        K.RandomContrast(),
    ]


def _posterize(t: Settings, c: Conversion) -> nn.Module:
    require(isinstance(t.num_bits, tuple), "num_bits")
    return K.RandomPosterize(t.num_bits, p=1)


def _rgb_shift(t: Settings, c: Conversion) -> nn.Module:
    t.consume("r_shift_limit", "g_shift_limit", "b_shift_limit")
    red, green, blue = ((low, high) for low, high in t.noise_params["ranges"])
    return K.RandomRGBShift(red, green, blue, p=1)


def _hsv(t: Settings, c: Conversion) -> nn.Module:
    limits = zip((t.hue_shift_limit, t.sat_shift_limit, t.val_shift_limit), (180, 255, 255), strict=True)
    hue, saturation, value = ((low / unit, high / unit) for (low, high), unit in limits)
    return ops.HSVShift(hue, saturation, value, p=1)


def _blur(t: Settings, c: Conversion) -> nn.Module:
    sizes = range(t.blur_limit[0], t.blur_limit[1] + 1)
    if 0 in sizes:
        c.note(t, "sizes its window for the largest sigma, so the tails are cut less")
    odd = [size | 1 if size else int(t.sigma_limit[1] * 3.5) * 2 + 1 for size in sizes]
    blurs = [K.RandomGaussianBlur(size, tuple(t.sigma_limit), p=1) for size in sorted(set(odd))]
    return blurs[0] if len(blurs) == 1 else ops.OneOf(*blurs, weights=[odd.count(size) for size in sorted(set(odd))])


def _dropout(t: Settings, c: Conversion) -> nn.Module:
    heights = tuple(t.hole_height_range)
    widths = tuple(t.hole_width_range)
    require((heights[1] >= 1) == (widths[1] >= 1), "hole_width_range")  # the heights decide the unit of both
    c.note(t, "leaves boxes and keypoints under its holes as they are")
    return ops.Cutout(tuple(t.num_holes_range), heights, widths, _fill(t, c), p=1)


def _quarter_turns(low: int, high: int) -> nn.Module:
    return K.RandomRotation90((low, high), p=1)


_CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(["SomeOf", "RandomOrder"], _some_of),
    **dict.fromkeys(["LongestMaxSize", "SmallestMaxSize"], _max_size),
    **dict.fromkeys(["RandomCrop", "CenterCrop"], _crop),
    **dict.fromkeys(["Affine", "ShiftScaleRotate"], _affine),
    **dict.fromkeys(["D4", "SquareSymmetry"], lambda t, c: [_quarter_turns(0, 3), K.RandomHorizontalFlip()]),
    "Compose": _compose,
    "Sequential": _in_order,
    "OneOf": _one_of,
    "NoOp": lambda t, c: [],
    "ToTensorV2": _to_tensor,
    "ToFloat": _to_float,
    "Resize": lambda t, c: K.Resize((t.height, t.width), resample=_filter(t, c), align_corners=False),
    "RandomResizedCrop": lambda t, c: resized_crop(t, _filter(t, c)),
    "RandomScale": lambda t, c: ops.RandomResize(
        scale=(1 + t.scale_limit[0], 1 + t.scale_limit[1]), resample=_filter(t, c)
    ),
    "PadIfNeeded": _pad_if_needed,
    "HorizontalFlip": lambda t, c: K.RandomHorizontalFlip(p=1),
    "VerticalFlip": lambda t, c: K.RandomVerticalFlip(p=1),
    "RandomRotate90": lambda t, c: _quarter_turns(0, 3),
    "Transpose": lambda t, c: [_quarter_turns(1, 1), K.RandomVerticalFlip(p=1)],
    "Rotate": _rotate,
    "Normalize": _normalise,
    "RandomBrightnessContrast": _brightness_contrast,
    "ColorJitter": lambda t, c: K.ColorJitter(t.brightness, t.contrast, t.saturation, t.hue),
    "HueSaturationValue": _hsv,
    "RandomGamma": lambda t, c: K.RandomGamma((t.gamma_limit[0] / 100, t.gamma_limit[1] / 100)),
    "RGBShift": _rgb_shift,
    "ToGray": lambda t, c: K.RandomGrayscale(p=1),
    "InvertImg": lambda t, c: K.RandomInvert(p=1),
    "Solarize": lambda t, c: K.RandomSolarize(tuple(t.threshold_range), (0.0, 0.0), p=1),
    "Posterize": _posterize,
    "ChannelShuffle": lambda t, c: K.RandomChannelShuffle(p=1),
    "GaussNoise": lambda t, c: ops.GaussianNoise(tuple(t.std_range), tuple(t.mean_range), p=1),
    "GaussianBlur": _blur,
    "CoarseDropout": _dropout,
}
