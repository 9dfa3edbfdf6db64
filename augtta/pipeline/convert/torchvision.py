"""torchvision's transforms, v1 and v2, as Kornia modules."""

from collections.abc import Callable, Iterator
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision import tv_tensors
from torchvision.transforms import ToTensor

from augtta import ops
from augtta.pipeline.convert.conversion import (
    Conversion,
    NoCounterpartError,
    as_one,
    require,
    resize_to_any,
    resized_crop,
    with_chance,
)
from augtta.pipeline.convert.kornia import unpack
from augtta.pipeline.foreign import Foreign, Form

_FILTERS = {
    "nearest": "nearest",
    "nearest-exact": "nearest",
    "bilinear": "bilinear",
    "bicubic": "bicubic",
    0: "nearest",
    2: "bilinear",
    3: "bicubic",
}
_PADDING = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "symmetric": "symmetric"}
_FORMS: dict[str, Form | None] = {
    "ToTensor": "float",
    "PILToTensor": "uint8",
    "ToImage": "uint8",
    "ToPILImage": "pil",
    "ToPureTensor": None,
}
_MOVING = (
    "Resize",
    "RandomResizedCrop",
    "RandomCrop",
    "Pad",
    "RandomRotation",
    "RandomAffine",
    "RandomPerspective",
    "RandomZoomOut",
    "ElasticTransform",
)
_STILL = ("Grayscale", "RandomErasing", "JPEG", "RandomPhotometricDistort", "RGB")


def convert_torchvision(source: Any, c: Conversion) -> None:
    """Fill ``c`` from a Compose, an nn.Sequential or a single transform."""
    names = ["ToTensor" if isinstance(t, ToTensor) else _name(t) for t in _flatten(source)]  # timm has a subclass
    first = next((name for name in names if name in (*_FORMS, "ToDtype", "ConvertImageDtype", "Normalize")), None)
    c.form = "pil" if first in ("ToTensor", "PILToTensor", "ToImage") else "float" if first == "Normalize" else "uint8"
    c.ops = _convert(source, c)


def _name(t: Any) -> str | None:
    """The class's name if it is torchvision's own; a subclass may mean something else."""
    return type(t).__name__ if type(t).__module__.startswith("torchvision.") else None


def _is_v2(t: Any) -> bool:
    return ".v2." in type(t).__module__


def _flatten(t: Any) -> Iterator[Any]:
    if _name(t) == "Compose" or type(t) is nn.Sequential:
        for child in getattr(t, "transforms", t):
            yield from _flatten(child)
    else:
        yield t


def _convert(source: Any, c: Conversion) -> list[nn.Module]:
    converted: list[nn.Module] = []
    for t in _flatten(source):
        name = _name(t)
        try:
            if type(t).__module__.startswith(("kornia.", "augtta.")):
                converted += unpack(t)
            else:
                require(name in _CONVERTERS)
                made = _CONVERTERS[name](t, c)  # type: ignore[index]
                converted += made if isinstance(made, list) else [made]
        except NoCounterpartError:
            converted.append(
                foreign := Foreign(t, "torchvision", c.form, name in _STILL, _is_v2(t) and name in _MOVING)
            )
            c.form = foreign.probe("pil", "float")
    return converted


def _filter(t: Any, c: Conversion) -> str:
    mode = getattr(t.interpolation, "value", t.interpolation)
    require(mode in _FILTERS)
    if getattr(t, "antialias", True) is not True and c.form != "pil":
        c.note(t, "is antialiased unless you pass antialias=False")
    return _FILTERS[mode]


def _colour(value: Any, c: Conversion) -> Any:
    """A pixel value in [0, 1]. Whole numbers and numbers above 1 are 8-bit ones, unless the images are floats."""
    values = np.asarray(value or 0)
    scaled = (
        (values / 255 if c.form != "float" and (values.dtype.kind == "i" or values.max() > 1) else values * 1.0)
        .ravel()
        .tolist()
    )
    return scaled[0] if len(scaled) == 1 else tuple(scaled)


def _fill(t: Any, c: Conversion) -> Any:
    fills = t.fill if isinstance(t.fill, dict) else {"others": t.fill}
    if _is_v2(t):  # which fills masks too
        c.set_mask_fill(t, int(np.ravel(fills.get(tv_tensors.Mask, fills.get("others")) or 0)[0]))
    kinds = (Image.Image, tv_tensors.Image) if c.form == "pil" else (tv_tensors.Image, torch.Tensor, Image.Image)
    return _colour(next((fills[kind] for kind in (*kinds, "others") if kind in fills), 0), c)


def _change_form(t: Any, c: Conversion) -> list[nn.Module]:
    dtype = getattr(t, "dtype", None)
    dtype = dtype.get(tv_tensors.Image) if isinstance(dtype, dict) else dtype
    if dtype is None:
        c.form = c.form if (_name(t), c.form) == ("ToImage", "float") else _FORMS.get(type(t).__name__) or c.form
    else:
        form: Form = "float" if dtype.is_floating_point else "uint8"
        if (form != "float" and dtype != torch.uint8) or (
            not getattr(t, "scale", True) and (c.form == "float") != (form == "float")
        ):
            raise ValueError(
                f"{t} leaves pixels outside [0, 1], which is the range of a pipeline's floats. "
                "Use scale=True and a float dtype."
            )
        c.form = form
        if dtype.is_floating_point:
            c.options["dtype"] = dtype
    c.note(t, "is built in: a pipeline takes PIL images or tensors and gives floats")
    return []


def _sanitise(t: Any, c: Conversion) -> list[nn.Module]:
    c.note(t, "is built in: boxes are clipped, and dropped with their labels by min_visibility, not by size")
    return []


def _resize(t: Any, c: Conversion) -> nn.Module:
    if t.max_size and t.size:
        return resize_to_any(np.ravel(t.size).tolist(), t.max_size, _filter(t, c))
    size = np.ravel(t.max_size if t.size is None else t.size).tolist()
    return K.Resize(
        size[0] if len(size) == 1 else tuple(size),
        "long" if t.size is None else "short",
        _filter(t, c),
        align_corners=False,
    )


def _crop(t: Any, c: Conversion) -> list[nn.Module]:
    mode, fill, padding = _PADDING[t.padding_mode], _fill(t, c), tuple(np.ravel(t.padding or 0).tolist())
    require(min(padding) >= 0 and not (mode == "symmetric" and t.pad_if_needed))
    if len(padding) == 4 and _is_v2(t):  # v2 keeps left, right, top, bottom
        padding = padding[0], padding[2], padding[1], padding[3]
    crop = (
        K.RandomCrop(tuple(t.size), None, True, fill if mode == "constant" else 0, mode)
        if t.pad_if_needed
        else K.RandomCrop(tuple(t.size))
    )
    return [ops.Pad(padding, padding_mode=mode, fill=fill), crop] if any(padding) else [crop]


def _pad(t: Any, c: Conversion) -> nn.Module:
    require(np.min(t.padding) >= 0)
    return ops.Pad(tuple(np.ravel(t.padding).tolist()), padding_mode=_PADDING[t.padding_mode], fill=_fill(t, c))


def _rotation(t: Any, c: Conversion) -> nn.Module:
    require(not t.expand and t.center is None)
    return ops.Affine(tuple(t.degrees), resample=_filter(t, c), fill=_fill(t, c), p=1)


def _affine(t: Any, c: Conversion) -> nn.Module:
    require(t.center is None)
    if t.translate:
        c.note(t, "shifts by fractions of a pixel too")
    shear = t.shear and (*t.shear, 0.0, 0.0)[:4]
    ranges: tuple[Any, Any, Any, Any] = (
        tuple(t.degrees),
        t.translate and tuple(t.translate),
        t.scale and tuple(t.scale),
        shear,
    )
    return K.RandomAffine(*ranges, resample=_filter(t, c), padding_mode="fill", fill_value=_fill(t, c), p=1)


def _perspective(t: Any, c: Conversion) -> nn.Module:
    require(not np.any(_fill(t, c)))
    c.note(t, "moves the corners by fractions of a pixel too")
    return K.RandomPerspective(t.distortion_scale, _filter(t, c), p=t.p)


def _normalise(t: Any, c: Conversion) -> nn.Module:
    c.form = "float"
    return K.Normalize(tuple(np.ravel(t.mean).tolist()), tuple(np.ravel(t.std).tolist()))


def _jitter(t: Any, c: Conversion) -> nn.Module:
    ranges: list[Any] = [tuple(r) if r else 0.0 for r in (t.brightness, t.contrast, t.saturation, t.hue)]
    return K.ColorJitter(*ranges)


def _grey(t: Any, c: Conversion) -> nn.Module:
    require(t.num_output_channels == 3)
    return K.RandomGrayscale(p=1)


def _autocontrast(t: Any, c: Conversion) -> nn.Module:
    c.note(t, "makes a channel of one value black")
    return K.RandomAutoContrast(p=t.p)


def _erasing(t: Any, c: Conversion) -> nn.Module:
    require(t.value not in (None, "random"))
    return ops.Erasing(tuple(t.scale), tuple(t.ratio), _colour(t.value, c), p=t.p)


def _noise(t: Any, c: Conversion) -> nn.Module:
    return ops.GaussianNoise(t.sigma, t.mean, p=1) if t.clip else K.RandomGaussianNoise(t.mean, t.sigma, p=1)


def _choices(t: Any, c: Conversion) -> list[nn.Module]:
    return [as_one(_convert(child, c)) for child in t.transforms]


_CONVERTERS: dict[str, Callable[[Any, Conversion], nn.Module | list[nn.Module]]] = {
    **dict.fromkeys([*_FORMS, "ToDtype", "ConvertImageDtype"], _change_form),
    **dict.fromkeys(["SanitizeBoundingBoxes", "ClampBoundingBoxes"], _sanitise),
    "Identity": lambda t, c: [],
    "RandomApply": lambda t, c: with_chance([op for child in t.transforms for op in _convert(child, c)], t.p),
    "RandomChoice": lambda t, c: ops.OneOf(*_choices(t, c), weights=t.p),
    "RandomOrder": lambda t, c: ops.SomeOf(*_choices(t, c), n=len(t.transforms), shuffle=True),
    "Resize": _resize,
    "RandomResize": lambda t, c: resize_to_any(list(range(t.min_size, t.max_size)), None, _filter(t, c)),
    "RandomShortestSize": lambda t, c: resize_to_any(t.min_size, t.max_size, _filter(t, c)),
    "ScaleJitter": lambda t, c: ops.RandomResize(None, tuple(t.target_size)[::-1], t.scale_range, None, _filter(t, c)),
    "RandomResizedCrop": lambda t, c: resized_crop(t, c, _filter(t, c)),
    "RandomCrop": _crop,
    "CenterCrop": lambda t, c: ops.CenterCropRounded(tuple(t.size)),
    "Pad": _pad,
    "RandomHorizontalFlip": lambda t, c: K.RandomHorizontalFlip(p=t.p),
    "RandomVerticalFlip": lambda t, c: K.RandomVerticalFlip(p=t.p),
    "RandomRotation": _rotation,
    "RandomAffine": _affine,
    "RandomPerspective": _perspective,
    "Normalize": _normalise,
    "ColorJitter": _jitter,
    "Grayscale": _grey,
    "RandomGrayscale": lambda t, c: K.RandomGrayscale(p=t.p),
    "RandomInvert": lambda t, c: K.RandomInvert(p=t.p),
    "RandomPosterize": lambda t, c: K.RandomPosterize((t.bits, t.bits), p=t.p),
    "RandomSolarize": lambda t, c: K.RandomSolarize((min(_colour(t.threshold, c), 1.0),) * 2, (0.0, 0.0), p=t.p),
    "RandomAdjustSharpness": lambda t, c: K.RandomSharpness((float(t.sharpness_factor),) * 2, p=t.p),
    "RandomAutocontrast": _autocontrast,
    "RandomEqualize": lambda t, c: K.RandomEqualize(p=t.p),
    "RandomChannelPermutation": lambda t, c: K.RandomChannelShuffle(p=1),
    "GaussianBlur": lambda t, c: K.RandomGaussianBlur(tuple(t.kernel_size)[::-1], tuple(t.sigma), p=1),
    "GaussianNoise": _noise,
    "RandomErasing": _erasing,
    "RandAugment": lambda t, c: ops.RandAugment(
        t.num_ops, t.magnitude, t.num_magnitude_bins, _filter(t, c), _fill(t, c)
    ),
    "TrivialAugmentWide": lambda t, c: ops.TrivialAugment(t.num_magnitude_bins, _filter(t, c), _fill(t, c)),
    "AugMix": lambda t, c: ops.AugMix(
        t.severity, t.mixture_width, t.chain_depth, t.alpha, t.all_ops, _filter(t, c), _fill(t, c)
    ),
    "MixUp": lambda t, c: ops.MixUp(t.alpha, t.num_classes),
    "CutMix": lambda t, c: ops.CutMix(t.alpha, t.num_classes),
}
