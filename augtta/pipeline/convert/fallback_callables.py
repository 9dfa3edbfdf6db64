"""torchvision's transforms that have no counterpart, and any other callable that a Compose holds."""

from typing import Any

import numpy as np
from torchvision.transforms import InterpolationMode, v2

from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.foreign import Foreign, Form, Motion, own_name

_RESIZES = ("Resize", "RandomResize", "RandomShortestSize", "ScaleJitter")
_MOVING = (
    *_RESIZES,
    "RandomResizedCrop",
    "RandomCrop",
    "Pad",
    "RandomRotation",
    "RandomAffine",
    "RandomPerspective",
    "RandomZoomOut",
    "ElasticTransform",
)
_STILL = ("Grayscale", "RandomErasing", "JPEG", "RandomPhotometricDistort", "RGB", "ToPILImage")


def fall_back(t: Any, c: Conversion, reason: str, fill: Any = None) -> Foreign:
    """The op, run as it is. ``reason`` names the settings that kept it from being fused, and ``fill`` is its own."""
    name = own_name(t, "torchvision")
    # A v1 transform knows no masks, but can take one for an image if it does not interpolate.
    as_image = name in ("Resize", "RandomResizedCrop") and t.interpolation in (InterpolationMode.NEAREST, 0)
    traceable = name in _MOVING and (isinstance(t, v2.Transform) or as_image)
    op = Foreign(t, "torchvision", Motion(name in _STILL, name in _RESIZES, t if traceable else None), reason)
    forms: list[Form] = [c.form, "pil", "uint8", "float"]
    if c.form == "float":
        forms = ["float", "pil", "uint8"]
    elif c.form == "uint16":
        forms = ["uint16"] if np.any(fill) else ["uint16", "float", "pil", "uint8"]
    elif c.made_for_pil and c.as_given and name in ("", "Lambda"):  # a probe may miss what only some draws need
        forms.insert(0, "pil")
    c.fall_back(op, forms)
    return op
