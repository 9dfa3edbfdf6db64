"""torchvision's transforms that have no counterpart, and any other callable that a Compose holds."""

import copy
import functools
import inspect
import types
from typing import Any

import numpy as np
from torch import nn
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.foreign import Foreign, Form, Motion, own_name

_RESIZES = ("Resize", "RandomResize", "RandomShortestSize", "ScaleJitter")
_MOVING = (
    *_RESIZES,
    *("RandomResizedCrop", "RandomCrop", "Pad", "RandomZoomOut"),
    *("RandomRotation", "RandomAffine", "RandomPerspective", "ElasticTransform"),
)
_STILL = (
    *("Grayscale", "RGB", "ToPILImage", "RandomErasing", "JPEG"),
    *("RandomPhotometricDistort", "RandomSolarize", "GaussianBlur", "GaussianNoise"),
)
_REFUSED = {
    "RandomIoUCrop": "needs each image's boxes, which an op that runs in torchvision does not get",
    "SetClampingMode": "changes how boxes are clipped, and a pipeline always clips them to the image",
    "UniformTemporalSubsample": "drops frames, and a pipeline keeps all of a clip's",
}


def fall_back(t: Any, c: Conversion, reason: str, fill: Any = None) -> Foreign:
    """The op, run as it is. ``reason`` names the settings that kept it from being fused, and ``fill`` is its own."""
    name = own_name(t, "torchvision")
    if name in _REFUSED:
        raise ValueError(f"{name} {_REFUSED[name]}. Keep it in the data set.")
    if not _takes_one_argument(t):
        raise ValueError(
            f"{getattr(t, '__name__', type(t).__name__)} cannot be called with an image alone. Keep it in the data set."
        )
    op = Foreign(t, "torchvision", _motion(t), reason, _is_contained(t))
    op.takes_arrays = c.arrays and not op.contained
    forms: list[Form] = [c.form, "pil", "uint8", "float"]
    if c.raw and c.form not in ("pil", "uint8"):  # no other dtype would hold the values
        forms = [c.form]
    elif c.form == "float":
        forms = ["float", "pil", "uint8"]
    elif c.form == "uint16":
        forms = [c.form] if np.any(fill) else [c.form, "float", "pil", "uint8"]
    elif c.made_for_pil and c.as_given and name in ("", "Lambda") and not c.arrays:
        forms.insert(0, "pil")  # a probe may miss what only some draws need
    c.fall_back(op, forms)
    return op


def _takes_one_argument(t: Any) -> bool:
    try:
        inspect.signature(t.forward if isinstance(t, nn.Module) else t).bind(None)
    except TypeError:
        return False
    except ValueError:  # a function in C, which does not tell
        pass
    return True


def _is_contained(t: Any) -> bool:
    """Whether it is all torchvision's or Pillow's own code, and leaves its input alone."""
    if own_name(t, "torchvision") == "Lambda":
        return _is_contained(t.lambd)
    if isinstance(t, functools.partial):
        plain = all(isinstance(value, int | float | str | None) for value in (*t.args, *t.keywords.values()))
        return plain and _is_contained(t.func)
    if isinstance(t, types.FunctionType):
        return t.__module__ == "PIL.ImageOps"
    return bool(own_name(t, "torchvision")) and not getattr(t, "inplace", False) and not hasattr(t, "transforms")


def _motion(t: Any) -> Motion:
    name = own_name(t, "torchvision")
    if name in _MOVING:
        return _warp(t)
    if not name and isinstance(t, v2.Transform):  # whatever it does, it knows what to do with a mask
        return Motion(takes_masks=True, paints=True)
    return Motion(still=name in _STILL)


def _warp(t: Any) -> Motion:
    resizes = type(t).__name__ in _RESIZES
    padding = getattr(t, "padding_mode", "constant")
    fills = hasattr(t, "fill") and padding == "constant"
    # A v1 transform knows no masks, but can take one for an image if it neither interpolates nor fills.
    as_image = not hasattr(t, "fill") and t.interpolation in (InterpolationMode.NEAREST, 0)
    tracer = _tracer(t, padding)
    return Motion(
        resizes=resizes,
        tracer=tracer,
        outliner=tracer if padding == "constant" else _tracer(t, "constant"),
        takes_masks=isinstance(t, v2.Transform) or as_image,
        mask_fill=_mask_fill(t) if fills else None,
    )


def _mask_fill(t: Any) -> float:
    fill = t.fill.get(tv_tensors.Mask, t.fill.get("others")) if isinstance(t.fill, dict) else t.fill
    return np.nan if isinstance(fill, list | tuple) else fill or 0  # a mask has no colour, and nothing equals NaN


def _tracer(t: Any, padding: str) -> Any:
    tracer = copy.copy(t)
    settings = {
        "interpolation": InterpolationMode.BILINEAR,
        "antialias": False,
        "padding_mode": padding,
        "fill": 0,
        "_fill": {"others": 0},  # which v2 reads in place of fill
    }
    vars(tracer).update((name, value) for name, value in settings.items() if hasattr(t, name))
    return tracer
