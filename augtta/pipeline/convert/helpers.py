"""Recognising the small functions that people put in a Compose."""

import inspect
from typing import Any

import numpy as np
from PIL import Image

_MODES = ("RGB", "L", "1", "P", "LA", "RGBA", "CMYK")


def converts_to_rgb(function: Any) -> bool:
    """Whether it does to a PIL image what ``image.convert("RGB")`` does, and nothing else.

    A probe alone would miss what depends on chance or on the image's size. So the function may name nothing but the
    image's ``convert`` and ``mode``, and its result then depends on no more than the probes cover.
    """
    if not inspect.isfunction(function) or function.__closure__ or function.__defaults__ or function.__kwdefaults__:
        return False
    code = function.__code__
    if not set(code.co_names) <= {"convert", "mode"} or any(map(inspect.iscode, code.co_consts)):
        return False
    colours = Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 4), np.uint8))
    probes = [colours.convert(mode) for mode in _MODES]
    try:
        return all(_same(function(probe), probe.convert("RGB")) for probe in probes)
    except (AttributeError, TypeError, ValueError):
        return False


def _same(image: Image.Image, other: Image.Image) -> bool:
    return image.mode == other.mode and image.tobytes() == other.tobytes()
