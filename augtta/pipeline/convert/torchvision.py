"""torchvision's transforms, v1 and v2, as Kornia modules."""

from collections.abc import Iterator
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision import tv_tensors
from torchvision.transforms import v2

from augtta import ops
from augtta.ops.counterparts import AutoContrast, CappedResize
from augtta.ops.policies import published_table
from augtta.ops.torchvision import FilledPerspective, ZoomOut
from augtta.pipeline.convert import targets, timm
from augtta.pipeline.convert.conversion import (
    Conversion,
    Converter,
    NoCounterpartError,
    require,
    resize_to_any,
    resized_crop,
    with_chance,
)
from augtta.pipeline.convert.fallback_callables import fall_back
from augtta.pipeline.convert.filters import PADDING, resize_filter, warp_filter
from augtta.pipeline.convert.helpers import converts_to_rgb
from augtta.pipeline.convert.kornia import unpack
from augtta.pipeline.convert.scaling import take_any_floats, to_tensor, to_unit_floats
from augtta.pipeline.convert.settings import Settings
from augtta.pipeline.foreign import WHITE, Form, own_name

_FORMS: dict[str, Form] = {"ToTensor": "float", "PILToTensor": "uint8", "ToPILImage": "pil"}
_LIKE_TORCHVISIONS = {
    "MaybePILToTensor": "ToImage",
    "ToNumpy": "PILToTensor",
    "ToTensor": "PILToTensor",
}
"""For timm's conversions to tensors, the one that takes the same forms of image."""


def convert_torchvision(source: Any, c: Conversion) -> None:
    """Fill ``c`` from a Compose, an nn.Sequential, a list or a single transform, of torchvision or of timm."""
    # MaybeToTensor makes floats of PIL images and lets floats pass. Normalize fails on the 8-bit tensors it leaves.
    alike = _LIKE_TORCHVISIONS | {"MaybeToTensor": "ToTensor" if WHITE[c.given] == 255 else "ToImage"}
    names = [_name(t) or alike.get(own_name(t, "timm"), "") for t in _flatten(source)]
    telling = (*_FORMS, "ToImage", "ToDtype", "ConvertImageDtype", "Normalize")
    first = next((name for name in names if name in telling), None)
    c.made_for_pil = first == "ToImage"
    if first in ("ToTensor", "PILToTensor") and (WHITE[c.given] == 255 or not c.raw):
        c.form = "pil"
    elif first == "Normalize":  # which takes nothing but floats
        c.becomes("float")
    c.ops = _convert(source, c)


def _name(t: Any) -> str:
    return own_name(t, "torchvision")


def _converter(t: Any) -> Converter | None:
    if converts_to_rgb(t.lambd if _name(t) == "Lambda" else t):
        return _to_rgb
    return _CONVERTERS.get(_name(t)) or timm.CONVERTERS.get(own_name(t, "timm"))


def _flatten(t: Any) -> Iterator[Any]:
    if _name(t) == "Compose" or type(t) in (nn.Sequential, list, tuple):
        for child in getattr(t, "transforms", t):
            yield from _flatten(child)
    else:
        yield t


def _convert(source: Any, c: Conversion) -> list[nn.Module]:
    converted: list[nn.Module] = []
    for t in _flatten(source):
        try:
            native = type(t).__module__.startswith(("kornia.", "augtta."))
            converted += unpack(t) if native else c.convert(t, _converter(t), "inplace")
        except NoCounterpartError as error:
            converted.append(_fall_back(t, c, str(error)))
    return converted


def _fall_back(t: Any, c: Conversion, reason: str) -> nn.Module:
    settings = Settings(t)
    fill = _fill(settings, c) if _name(t) and hasattr(t, "fill") else None
    op = fall_back(t, c, reason, fill)
    return _filling_masks(settings, c, op) if fill is not None and op.motion.tracer is not None else op


def _filter(t: Settings) -> str:
    return warp_filter(t.interpolation)


def _resize_filter(t: Settings, c: Conversion) -> str:
    return resize_filter(t.name, t.interpolation, bool(t.antialias), c)


def _fills(t: Settings) -> dict[Any, Any]:
    return t.fill if isinstance(t.fill, dict) else {"others": t.fill}


def _fill(t: Settings, c: Conversion) -> Any:
    fills = _fills(t)
    if fills.keys() & {Image.Image, torch.Tensor}:
        c.depends_on_form(t.name)
    kinds = (Image.Image, tv_tensors.Image) if c.form == "pil" else (tv_tensors.Image, torch.Tensor, Image.Image)
    fill = next((fills[kind] for kind in (*kinds, "others") if kind in fills), None)
    return c.colour(t.name, "fill", fill or 0)


def _filling_masks(t: Settings, c: Conversion, op: nn.Module) -> nn.Module:
    """The op, made to fill masks as a v2 transform does. A v1 transform says nothing of them."""
    if not isinstance(t.op, v2.Transform) or getattr(t.op, "padding_mode", "constant") != "constant":
        return op
    fills = _fills(t) if hasattr(t.op, "fill") else {}
    fill = np.ravel(fills.get(tv_tensors.Mask, fills.get("others")) or 0)[0].item()
    return c.filling_masks(op, fill if tv_tensors.Mask in fills and fill % 1 else int(fill))


def _change_form(t: Settings, c: Conversion) -> list[nn.Module]:
    c.note(t, "is built in: a pipeline takes PIL images or tensors and gives floats")
    if t.name == "ToTensor":
        return to_tensor(t.name, c)
    if t.name in _FORMS:
        c.becomes(_FORMS[t.name])
    elif t.name == "ToImage":
        c.form = "uint8" if c.form == "pil" else c.form
        c.made_for_pil = False
    return []


def _change_dtype(t: Settings, c: Conversion) -> list[nn.Module]:
    dtypes = t.dtype if isinstance(t.dtype, dict) else {tv_tensors.Image: t.dtype}
    dtype = next((dtypes[kind] for kind in (tv_tensors.Image, torch.Tensor, "others") if kind in dtypes), None)
    scales = getattr(t, "scale", True)
    if mask_dtype := dtypes.get(tv_tensors.Mask, dtypes.get("others")):
        c.options["mask_dtype"] = mask_dtype
    c.note(t, "is built in: a pipeline gives floats, and boxes and keypoints keep their dtypes")
    if dtype is None:
        return []
    form: Form = "float" if dtype.is_floating_point else "uint8"
    if not scales or c.raw:
        c.depends_on_form(t.name)
    same_white = WHITE[c.form] == WHITE[form]
    if (form != "float" and dtype != torch.uint8) or not (scales or same_white or (c.raw and form == "float")):
        raise ValueError(
            f"{t.op} leaves pixels outside [0, 1], which is the range of a pipeline's floats. "
            'Use scale=True and a float dtype, or pass units="raw".'
        )
    require(form == "float" or same_white or not c.raw, "dtype")
    if dtype.is_floating_point:
        c.options["dtype"] = dtype
    if dtype.is_floating_point and scales:
        return to_unit_floats(c)
    c.becomes(form)
    return []


def _clamp(t: Settings, c: Conversion) -> list[nn.Module]:
    require(t.clamping_mode is not None, "clamping_mode")  # the other modes differ only for rotated boxes
    c.note(t, "is built in: boxes are always clipped")
    return []


def _resize(t: Settings, c: Conversion) -> nn.Module:
    resample = _resize_filter(t, c)
    if t.max_size and np.size(t.size) == 1 and t.size:
        return CappedResize(np.ravel(t.size).item(), t.max_size, resample)
    size = np.ravel(t.max_size if t.size is None else t.size).tolist()
    side = "long" if t.size is None else "short"
    return K.Resize(size[0] if len(size) == 1 else tuple(size), side, resample, align_corners=False)


def _crop(t: Settings, c: Conversion) -> list[nn.Module]:
    mode = PADDING[t.padding_mode]
    padding = tuple(np.ravel(t.padding or 0).tolist())
    require(min(padding) >= 0, "padding")
    require(not (t.pad_if_needed and mode == "symmetric"), "padding_mode")
    if len(padding) == 4 and isinstance(t.op, v2.Transform):  # v2 keeps left, right, top, bottom
        padding = padding[0], padding[2], padding[1], padding[3]
    t.consume("fill")  # if nothing is filled
    fill = _fill(t, c) if mode == "constant" and (t.pad_if_needed or any(padding)) else 0
    pads = [_filling_masks(t, c, ops.Pad(padding, padding_mode=mode, fill=fill))] if any(padding) else []
    if t.pad_if_needed:
        return [*pads, _filling_masks(t, c, K.RandomCrop(tuple(t.size), None, True, fill, mode))]
    return [*pads, K.RandomCrop(tuple(t.size))]


def _pad(t: Settings, c: Conversion) -> nn.Module:
    require(np.min(t.padding) >= 0, "padding")
    padding = tuple(np.ravel(t.padding).tolist())
    return _filling_masks(t, c, ops.Pad(padding, padding_mode=PADDING[t.padding_mode], fill=_fill(t, c)))


def _rotation(t: Settings, c: Conversion) -> nn.Module:
    return _filling_masks(t, c, ops.Affine(tuple(t.degrees), resample=_filter(t), fill=_fill(t, c), p=1))


def _note_antialiasing(t: Settings, c: Conversion) -> None:
    if c.overrides.get("antialias", True) and _filter(t) != "nearest":
        c.note(t, "antialiases where it shrinks the picture, unless the pipeline has antialias=False")


def _affine(t: Settings, c: Conversion) -> nn.Module:
    if t.shear or (t.scale and min(t.scale) < 1):
        _note_antialiasing(t, c)
    if t.translate:
        c.note(t, "shifts by fractions of a pixel too")
    shear: Any = t.shear and (*t.shear, 0.0, 0.0)[:4]
    op = K.RandomAffine(
        degrees=tuple(t.degrees),
        translate=t.translate and tuple(t.translate),
        scale=t.scale and tuple(t.scale),
        shear=shear,
        resample=_filter(t),
        padding_mode="fill",
        fill_value=_fill(t, c),
        p=1,
    )
    return _filling_masks(t, c, op)


def _perspective(t: Settings, c: Conversion) -> nn.Module:
    _note_antialiasing(t, c)
    c.note(t, "moves the corners by fractions of a pixel too")
    if np.any(fill := _fill(t, c)):
        return _filling_masks(t, c, FilledPerspective(t.distortion_scale, _filter(t), fill, p=t.p))
    return _filling_masks(t, c, K.RandomPerspective(t.distortion_scale, _filter(t), p=t.p))


def _elastic(t: Settings, c: Conversion) -> nn.Module:
    require(len(set(t.alpha)) == 1, "alpha")
    require(len(set(t.sigma)) == 1, "sigma")
    c.note(t, "draws its noise on a coarser grid if sigma is 6 or more, with the same spread of shifts")
    # Its shifts are in a grid that runs from -1 to 1.
    op = ops.Elastic(t.alpha[0] / 2, max(t.sigma[0], 0), resample=_filter(t), fill=_fill(t, c), p=1)
    return _filling_masks(t, c, op)


def _jpeg(t: Settings, c: Conversion) -> nn.Module:
    c.note(t, "computes in floats, where libjpeg rounds at each stage")
    return ops.JPEG(tuple(t.quality), p=1)


def _normalise(t: Settings, c: Conversion) -> nn.Module:
    c.becomes("float")
    return K.Normalize(tuple(np.ravel(t.mean).tolist()), tuple(np.ravel(t.std).tolist()))


def _jitter(t: Settings, c: Conversion) -> nn.Module:
    ranges: list[Any] = [tuple(r) if r else 0.0 for r in (t.brightness, t.contrast, t.saturation, t.hue)]
    return K.ColorJitter(*ranges)


def _grey(t: Settings, c: Conversion) -> list[nn.Module]:
    return [K.RandomGrayscale(p=1), ops.ToChannels(t.num_output_channels)]


def _solarize(t: Settings, c: Conversion) -> nn.Module:
    threshold = c.colour(t.name, "threshold", t.threshold)
    require(threshold <= 1, "threshold")
    return K.RandomSolarize((threshold, threshold), (0.0, 0.0), p=t.p)


def _erasing(t: Settings, c: Conversion) -> nn.Module:
    if t.value in (None, "random"):
        take_any_floats(t.name, c)
        require(c.form == "float", "value")  # in whole numbers, its noise wraps around
        return ops.Erasing(tuple(t.scale), tuple(t.ratio), "normal", p=t.p)
    return ops.Erasing(tuple(t.scale), tuple(t.ratio), c.colour(t.name, "value", t.value), p=t.p)


def _noise(t: Settings, c: Conversion) -> nn.Module:
    return ops.GaussianNoise(t.sigma, t.mean, p=1) if t.clip else K.RandomGaussianNoise(t.mean, t.sigma, p=1)


def _mix(t: Settings, c: Conversion) -> nn.Module:
    t.consume("labels_getter")
    if t._labels_getter is not v2.MixUp()._labels_getter:  # it keeps the argument nowhere else
        raise NoCounterpartError('labels_getter. Leave that out, and give the labels the role "label"')
    return (ops.MixUp if t.name == "MixUp" else ops.CutMix)(t.alpha, t.num_classes)


def _auto_augment(t: Settings, c: Conversion) -> nn.Module:
    table = t._policies if isinstance(t.op, v2.Transform) else t.policies
    edited = table != published_table(t.policy.value)
    return ops.AutoAugment(t.policy.value, table if edited else None, _filter(t), _fill(t, c))


def _photometric(t: Settings, c: Conversion) -> list[nn.Module]:
    def jitter(name: str) -> nn.Module:
        place = ("brightness", "contrast", "saturation", "hue").index(name)
        return K.ColorJitter(**{name: tuple(getattr(t, name))}, order=(place,), p=t.p)  # type: ignore[arg-type]

    orders = ("contrast", "saturation", "hue"), ("saturation", "hue", "contrast")
    either = ops.OneOf(*(ops.Chain(*map(jitter, order)) for order in orders))
    return [jitter("brightness"), either, K.RandomChannelShuffle(p=t.p)]


def _to_rgb(t: Settings, c: Conversion) -> nn.Module:
    if t.name != "RGB":
        t.consume("lambd")
        c.notes.append("A function that converts to RGB is built in. Transparent pixels lie over white.")
    return ops.ToChannels(3)


def _choices(t: Settings, c: Conversion) -> list[nn.Module]:
    return c.branches(t.transforms, lambda child: _convert(child, c))


_CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys([*_FORMS, "ToImage"], _change_form),
    **dict.fromkeys(["ToDtype", "ConvertImageDtype"], _change_dtype),
    **dict.fromkeys(["MixUp", "CutMix"], _mix),
    **targets.TORCHVISION,
    "ClampBoundingBoxes": _clamp,
    "Identity": lambda t, c: [],
    "RandomApply": lambda t, c: with_chance([op for child in t.transforms for op in _convert(child, c)], t.p),
    "RandomChoice": lambda t, c: ops.OneOf(*_choices(t, c), weights=t.p),
    "RandomOrder": lambda t, c: ops.SomeOf(*_choices(t, c), n=len(t.transforms), shuffle=True),
    "Resize": _resize,
    "RandomResize": lambda t, c: resize_to_any(list(range(t.min_size, t.max_size)), None, _resize_filter(t, c)),
    "RandomShortestSize": lambda t, c: resize_to_any(t.min_size, t.max_size, _resize_filter(t, c)),
    "ScaleJitter": lambda t, c: ops.RandomResize(
        None, tuple(t.target_size)[::-1], t.scale_range, None, _resize_filter(t, c)
    ),
    "RandomResizedCrop": lambda t, c: resized_crop(t, _resize_filter(t, c)),
    "RandomCrop": _crop,
    "CenterCrop": lambda t, c: _filling_masks(t, c, ops.CenterCropRounded(tuple(t.size))),
    "Pad": _pad,
    "RandomHorizontalFlip": lambda t, c: K.RandomHorizontalFlip(p=t.p),
    "RandomVerticalFlip": lambda t, c: K.RandomVerticalFlip(p=t.p),
    "RandomRotation": _rotation,
    "RandomAffine": _affine,
    "RandomPerspective": _perspective,
    "RandomZoomOut": lambda t, c: _filling_masks(t, c, ZoomOut(tuple(t.side_range), _fill(t, c), p=t.p)),
    "ElasticTransform": _elastic,
    "JPEG": _jpeg,
    "Normalize": _normalise,
    "ColorJitter": _jitter,
    "Grayscale": _grey,
    "RandomGrayscale": lambda t, c: K.RandomGrayscale(p=t.p),
    "RandomInvert": lambda t, c: K.RandomInvert(p=t.p),
    "RandomPosterize": lambda t, c: K.RandomPosterize((t.bits, t.bits), p=t.p),
    "RandomSolarize": _solarize,
    "RandomAdjustSharpness": lambda t, c: K.RandomSharpness((float(t.sharpness_factor),) * 2, p=t.p),
    "RandomAutocontrast": lambda t, c: AutoContrast(p=t.p),
    "RandomEqualize": lambda t, c: K.RandomEqualize(p=t.p),
    "RandomChannelPermutation": lambda t, c: K.RandomChannelShuffle(p=1),
    "GaussianBlur": lambda t, c: K.RandomGaussianBlur(tuple(t.kernel_size)[::-1], tuple(t.sigma), p=1),
    "GaussianNoise": _noise,
    "RandomErasing": _erasing,
    "RandAugment": lambda t, c: ops.RandAugment(t.num_ops, t.magnitude, t.num_magnitude_bins, _filter(t), _fill(t, c)),
    "AutoAugment": _auto_augment,
    "RandomPhotometricDistort": _photometric,
    "RGB": _to_rgb,
    "TrivialAugmentWide": lambda t, c: ops.TrivialAugment(t.num_magnitude_bins, _filter(t), _fill(t, c)),
    "AugMix": lambda t, c: ops.AugMix(
        t.severity, t.mixture_width, t.chain_depth, t.alpha, t.all_ops, _filter(t), _fill(t, c)
    ),
}
