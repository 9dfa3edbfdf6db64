"""Albumentations' transforms as Kornia modules. The source pipeline is taken to run on uint8 RGB images."""

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta import documents, ops
from augtta.pipeline.convert.conversion import (
    Conversion,
    NoCounterpartError,
    as_one,
    require,
    resize_to_any,
    resized_crop,
    with_chance,
)
from augtta.pipeline.foreign import Foreign

try:
    import albumentations as A
    import cv2
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Converting from Albumentations needs that package: install augtta's extra `albumentations`."
    ) from error

_FILTERS = {
    **dict.fromkeys([cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT], "nearest"),
    **dict.fromkeys([cv2.INTER_LINEAR, cv2.INTER_LINEAR_EXACT, cv2.INTER_AREA], "bilinear"),
    cv2.INTER_CUBIC: "bicubic",
}
_PADDING = {
    cv2.BORDER_CONSTANT: "constant",
    cv2.BORDER_REPLICATE: "replicate",
    cv2.BORDER_REFLECT_101: "reflect",
    cv2.BORDER_REFLECT: "symmetric",
}


def convert_albumentations(source: Any, c: Conversion) -> None:
    """Fill ``c`` from a Compose, a single transform, or a file that ``A.save`` wrote."""
    if isinstance(source, str | os.PathLike):
        source = _read(Path(source))
    if isinstance(source, A.Compose):
        _read_targets(source, c)
    c.ops = _convert(source, c, source.p)


def _read(path: Path) -> Any:
    saved = documents.read(path).data()  # JSON is YAML
    try:
        return A.from_dict(saved)  # looks names up in a registry
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"{path} is not a pipeline that Albumentations can load ({type(error).__name__}: {error})."
        ) from None


def _read_targets(compose: Any, c: Conversion) -> None:
    if boxes := compose.processors.get("bboxes"):
        if boxes.params.format != "pascal_voc":
            raise ValueError(
                f"The Compose takes {boxes.params.format} boxes, but a pipeline takes XYXY pixels. "
                "Convert them, and set format='pascal_voc'."
            )
        c.options["min_visibility"] = boxes.params.min_visibility
        c.note(boxes.params, 'becomes the items "boxes" and "box_labels"; of its filters, only min_visibility applies')
    if points := compose.processors.get("keypoints"):
        if points.params.format != "xy":
            raise ValueError(
                f"The Compose takes {points.params.format} keypoints, but a pipeline takes xy. "
                "Convert them, and set format='xy'."
            )
        c.note(points.params, 'becomes the item "keypoints", with pixel centres at halves; points outside are kept')
    renamed = {"images": "image", "masks": "instance_masks", "bboxes": "boxes"}
    c.roles = {key: renamed.get(kind, kind) for key, kind in compose.additional_targets.items()}
    if c.roles:
        c.note(compose, f"has additional_targets. A saved config does not hold them, and needs keys={c.roles}")


def _convert(t: Any, c: Conversion, p: float) -> list[nn.Module]:
    name = type(t).__name__ if type(t).__module__.startswith("albumentations.") else None
    try:
        require(name in _CONVERTERS)
        made = _CONVERTERS[name](t, c)  # type: ignore[index]
    except NoCounterpartError:
        traceable = isinstance(t, A.DualTransform) and "geometric" in type(t).__module__
        made = Foreign(copy.deepcopy(t), "albumentations", c.form, _still(t), traceable)
        c.form = made.probe()
    return with_chance(made if isinstance(made, list) else [made], p)


def _still(t: Any) -> bool:
    if isinstance(t, A.BaseCompose):
        return all(map(_still, t.transforms))
    return isinstance(t, A.ImageOnlyTransform) or (
        "dropout" in type(t).__module__ and getattr(t, "fill_mask", 0) is None
    )


def _filter(t: Any, c: Conversion) -> str:
    require(t.interpolation in _FILTERS)
    if t.interpolation not in (cv2.INTER_NEAREST, cv2.INTER_NEAREST_EXACT):
        c.notes.append(
            "Shrinking uses Pillow's antialiased filters in place of OpenCV's; "
            "antialias=False gives INTER_LINEAR and INTER_CUBIC."
        )
    return _FILTERS[t.interpolation]


def _colour(value: Any, c: Conversion) -> Any:
    require(not isinstance(value, str))
    scaled = (np.ravel(value) / (1 if c.form == "float" else 255)).tolist()
    return scaled[0] if len(scaled) == 1 else tuple(scaled)


def _edges(t: Any, c: Conversion) -> dict[str, Any]:
    require(t.border_mode in _PADDING and np.ndim(t.fill_mask) == 0)
    c.set_mask_fill(t, t.fill_mask)
    return {"padding_mode": _PADDING[t.border_mode], "fill": _colour(t.fill, c)}


def _in_order(t: Any, c: Conversion) -> list[nn.Module]:
    return [op for child in t.transforms for op in _convert(child, c, child.p)]


def _some_of(t: Any, c: Conversion) -> nn.Module:
    require(not t.replace)
    return ops.SomeOf(
        *(as_one(_convert(child, c, child.p)) for child in t.transforms), n=t.n, shuffle=isinstance(t, A.RandomOrder)
    )


def _to_tensor(t: Any, c: Conversion) -> list[nn.Module]:
    require(getattr(t, "max_value", None) in (None, 255))
    c.form = "float" if isinstance(t, A.ToFloat) else c.form
    c.note(t, "is built in: a pipeline gives (C,H,W) floats, with white at 1")
    return []


def _max_size(t: Any, c: Conversion) -> nn.Module:
    require(isinstance(t.max_size, int) or (t.max_size and isinstance(t, A.SmallestMaxSize)))
    c.note(t, "rounds the other side down, not to the nearest pixel")
    if not isinstance(t.max_size, int):
        return resize_to_any(list(t.max_size), None, _filter(t, c))
    return K.Resize(
        t.max_size, "long" if isinstance(t, A.LongestMaxSize) else "short", _filter(t, c), align_corners=False
    )


def _crop(t: Any, c: Conversion) -> list[nn.Module]:
    size = t.height, t.width
    crop = K.RandomCrop(size) if isinstance(t, A.RandomCrop) else K.CenterCrop(size)
    return [_padding(t, c, t.pad_position, size=size), crop] if t.pad_if_needed else [crop]


def _padding(t: Any, c: Conversion, position: str, **extent: Any) -> nn.Module:
    require(position in ("center", "top_left", "random"))
    return ops.Pad(position=position, **extent, **_edges(t, c))


def _pad_if_needed(t: Any, c: Conversion) -> nn.Module:
    size, multiple = (t.min_height or 1, t.min_width or 1), (t.pad_height_divisor or 1, t.pad_width_divisor or 1)
    return _padding(t, c, t.position, size=size, multiple=multiple)


def _rotate(t: Any, c: Conversion) -> nn.Module:
    require(not t.crop_border)
    return ops.Affine(tuple(t.limit), resample=_filter(t, c), p=1, **_edges(t, c))


def _affine(t: Any, c: Conversion) -> nn.Module:
    require(not t.fit_output and not t.balanced_scale)
    shift = t.translate_px or t.translate_percent or {"x": 0.0, "y": 0.0}
    if np.any(list(shift.values())):
        c.note(t, "rounds its shift to the nearest pixel")
    scales = t.scale["x"], None if t.keep_ratio else t.scale["y"]
    shifts = shift["x"], shift["y"], t.translate_px is not None, True
    return ops.Affine(tuple(t.rotate), *scales, t.shear["x"], t.shear["y"], *shifts, _filter(t, c), p=1, **_edges(t, c))


def _normalise(t: Any, c: Conversion) -> nn.Module:
    require(t.normalization == "standard")
    floats = c.form == "float"
    if not floats and t.max_pixel_value == 1 and np.max(t.mean) <= 1:
        c.note(t, "is taken to run on floats in [0, 1], since its max_pixel_value is 1")
        floats = True
    unit, c.form = t.max_pixel_value / (1 if floats else 255), "float"
    mean, std = (tuple((np.ravel(values) * unit).tolist()) for values in (t.mean, t.std))
    return K.Normalize(mean, std)


def _brightness_contrast(t: Any, c: Conversion) -> list[nn.Module]:
    require(
        t.brightness_by_max
        and not t.ensure_safe_range
        and min(*t.contrast_limit, *t.brightness_limit) >= -1
        and t.brightness_limit[1] <= 1
    )
    contrast, brightness = ((1 + low, 1 + high) for low, high in (t.contrast_limit, t.brightness_limit))
    # Albumentations clamps once, at the end.
    return [
        K.RandomContrast(contrast, clip_output=False),
        K.RandomBrightness(brightness, clip_output=False),
        K.RandomContrast(),
    ]


def _grey(t: Any, c: Conversion) -> nn.Module:
    require(t.num_output_channels == 3 and t.method == "weighted_average")
    return K.RandomGrayscale(p=1)


def _posterize(t: Any, c: Conversion) -> nn.Module:
    require(isinstance(t.num_bits, tuple))
    return K.RandomPosterize(t.num_bits, p=1)


def _rgb_shift(t: Any, c: Conversion) -> nn.Module:
    red, green, blue = ((low, high) for low, high in t.noise_params["ranges"])
    return K.RandomRGBShift(red, green, blue, p=1)


def _hsv(t: Any, c: Conversion) -> nn.Module:
    limits = zip((t.hue_shift_limit, t.sat_shift_limit, t.val_shift_limit), (180, 255, 255), strict=True)
    hue, saturation, value = ((low / unit, high / unit) for (low, high), unit in limits)
    return ops.HSVShift(hue, saturation, value, p=1)


def _noise(t: Any, c: Conversion) -> nn.Module:
    require(t.per_channel and t.noise_scale_factor == 1)
    return ops.GaussianNoise(tuple(t.std_range), tuple(t.mean_range), p=1)


def _blur(t: Any, c: Conversion) -> nn.Module:
    sizes = range(t.blur_limit[0], t.blur_limit[1] + 1)
    if 0 in sizes:
        c.note(t, "sizes its window for the largest sigma, so the tails are cut less")
    odd = [size | 1 if size else int(t.sigma_limit[1] * 3.5) * 2 + 1 for size in sizes]
    blurs = [K.RandomGaussianBlur(size, tuple(t.sigma_limit), p=1) for size in sorted(set(odd))]
    return blurs[0] if len(blurs) == 1 else ops.OneOf(*blurs, weights=[odd.count(size) for size in sorted(set(odd))])


def _dropout(t: Any, c: Conversion) -> nn.Module:
    require(t.fill_mask is None)
    c.note(t, "leaves boxes and keypoints under its holes as they are")
    return ops.Cutout(
        tuple(t.num_holes_range), tuple(t.hole_height_range), tuple(t.hole_width_range), _colour(t.fill, c), p=1
    )


def _quarter_turns(low: int, high: int) -> nn.Module:
    return K.RandomRotation90((low, high), p=1)


_CONVERTERS: dict[str, Callable[[Any, Conversion], nn.Module | list[nn.Module]]] = {
    **dict.fromkeys(["Compose", "Sequential"], _in_order),
    **dict.fromkeys(["SomeOf", "RandomOrder"], _some_of),
    **dict.fromkeys(["ToTensorV2", "ToFloat"], _to_tensor),
    **dict.fromkeys(["LongestMaxSize", "SmallestMaxSize"], _max_size),
    **dict.fromkeys(["RandomCrop", "CenterCrop"], _crop),
    **dict.fromkeys(["Affine", "ShiftScaleRotate"], _affine),
    **dict.fromkeys(["D4", "SquareSymmetry"], lambda t, c: [_quarter_turns(0, 3), K.RandomHorizontalFlip()]),
    "OneOf": lambda t, c: ops.OneOf(
        *(as_one(_convert(child, c, 1)) for child in t.transforms), weights=t.transforms_ps
    ),
    "NoOp": lambda t, c: [],
    "Resize": lambda t, c: K.Resize((t.height, t.width), resample=_filter(t, c), align_corners=False),
    "RandomResizedCrop": lambda t, c: resized_crop(t, c, _filter(t, c)),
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
    "ToGray": _grey,
    "InvertImg": lambda t, c: K.RandomInvert(p=1),
    "Solarize": lambda t, c: K.RandomSolarize(tuple(t.threshold_range), (0.0, 0.0), p=1),
    "Posterize": _posterize,
    "ChannelShuffle": lambda t, c: K.RandomChannelShuffle(p=1),
    "GaussNoise": _noise,
    "GaussianBlur": _blur,
    "CoarseDropout": _dropout,
}
