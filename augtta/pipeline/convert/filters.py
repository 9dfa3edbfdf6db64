"""The interpolation and padding modes of Pillow and torchvision, which timm uses too."""

from typing import Any

from augtta.pipeline.convert.conversion import Conversion, require

PADDING = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "symmetric": "symmetric"}
_MODES = {0: "nearest", 2: "bilinear", 3: "bicubic"}  # Pillow's constants
_FILTERS = {"nearest": "nearest", "nearest-exact": "nearest", "bilinear": "bilinear", "bicubic": "bicubic"}


def _mode(interpolation: Any) -> Any:
    mode = getattr(interpolation, "value", interpolation)
    return _MODES.get(mode, mode)


def warp_filter(interpolation: Any) -> str:
    """The ``resample`` for a mode."""
    require(_mode(interpolation) in _FILTERS, "interpolation")
    return _FILTERS[_mode(interpolation)]


def resize_filter(name: str, interpolation: Any, antialias: bool, c: Conversion) -> str:
    """The same for the resize ``name``.

    Pillow always antialiases, and its nearest pixel is the exact one. Neither holds for tensors.
    """
    if _mode(interpolation) == "nearest" or not antialias:
        c.depends_on_form(name)
    require(_mode(interpolation) != "nearest" or c.form == "pil", "interpolation")
    resample = warp_filter(interpolation)
    if resample != "nearest" and "antialias" not in c.overrides:
        antialias = antialias or c.form == "pil"
        require(c.options.setdefault("antialias", antialias) == antialias, "antialias")
    return resample
