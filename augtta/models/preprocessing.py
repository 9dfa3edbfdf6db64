"""What a model expects of its input."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from torch import nn

from augtta.models.wrappers import members_of, unwrap

Size = tuple[int, int]
INTERPOLATIONS = ("bilinear", "bicubic", "nearest")
UNITS = ("unit", "raw")
_CROP_MODES = ("center", "squash", "border")  # timm's


@dataclass(frozen=True)
class Preprocessing:
    """A model's published test transform: resize, crop the centre, normalise. None stands for unknown."""

    size: Size | None = None
    resize: Size | None = None
    """What the image is scaled to cover, keeping its shape; or exactly to, if `squash`."""
    squash: bool = False
    interpolation: str = "bilinear"
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    border: bool = False
    """Whether the image is scaled to fit inside `resize` instead, and padded with the mean colour."""
    longest: int | None = None
    """For a model of whole images, the limit to which `resize` may bring the long side."""
    multiple: int = 1
    """For a model of whole images, what the resized sides are rounded to a multiple of: up, or else `round_down`."""
    round_down: bool = False
    units: str = "unit"
    """``raw`` if `mean` and `std` are for the data's own values, and not for pixels with white at 1."""

    @staticmethod
    def of(model: nn.Module) -> "Preprocessing":
        """What the model carries: augtta's ``preprocessing`` attribute, or timm's ``pretrained_cfg``."""
        model = unwrap(model)
        if isinstance(own := getattr(model, "preprocessing", None), Preprocessing):
            return own
        card = getattr(model, "pretrained_cfg", None)
        if not isinstance(card, dict) or "input_size" not in card:
            return Preprocessing()
        # The card does not follow timm's img_size= and in_chans=.
        embedded = (
            getattr(getattr(model, "patch_embed", None), "img_size", None) if card.get("fixed_input_size") else None
        )
        height, width = as_size(embedded or card["input_size"][1:])
        if input_channels(model) not in (None, len(card.get("mean") or ())):
            card = card | {"mean": None, "std": None}
        share = card.get("crop_pct") or 0.875
        mode = card.get("crop_mode") or "center"
        return Preprocessing(
            (height, width),
            (math.floor(height / share), math.floor(width / share)) if mode in _CROP_MODES else None,
            mode == "squash",
            card.get("interpolation", "bilinear"),
            _floats(card.get("mean")),
            _floats(card.get("std")),
            border=mode == "border",
        )

    def override(
        self,
        size: int | Sequence[int] | None = None,
        resize: int | Sequence[int] | None = None,
        interpolation: str | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        units: str | None = None,
    ) -> "Preprocessing":
        """With the given values in place of its own. A new size scales the resize in proportion.

        One number for ``resize`` is the short side; (height, width) is the exact size. A change to raw units
        drops statistics that are for pixels in [0, 1].
        """
        if units not in (None, *UNITS):
            raise ValueError(f'units must be "unit" or "raw", got {units!r}.')
        new = replace(self, units=units or self.units)
        if (self.units, new.units) == ("unit", "raw") and _fit_unit_pixels(self.mean or (), self.std or ()):
            new = replace(new, mean=None, std=None)
        if size is not None:
            height, width = as_size(size)
            scaled = (
                self.size
                and self.resize
                and (self.resize[0] * height // self.size[0], self.resize[1] * width // self.size[1])
            )
            new = replace(new, size=(height, width), resize=scaled, longest=None)
        if resize is not None:
            sides = as_size(resize, "resize")
            squash = isinstance(resize, Sequence)
            longest = new.longest * sides[0] // new.resize[0] if new.longest and new.resize and not squash else None
            new = replace(new, resize=sides, squash=squash, border=False, longest=longest)
        new = replace(
            new,
            interpolation=interpolation or new.interpolation,
            mean=_floats(mean) or new.mean,
            std=_floats(std) or new.std,
        )
        if new.interpolation not in INTERPOLATIONS:
            raise ValueError(f"interpolation must be one of {', '.join(INTERPOLATIONS)}, got {new.interpolation!r}.")
        if (
            new.size
            and new.resize
            and (new.resize[0] < new.size[0] or new.resize[1] < new.size[1])
            and (resize or size)
        ):
            raise ValueError(f"resize {new.resize} is smaller than the crop {new.size}; it must be at least as large.")
        return new

    def describe(self, name: str) -> str:
        """``size``, ``mean`` or ``std``, with its values."""
        values = [f"{value:g}" for value in getattr(self, name) or ()]
        return f"size {'×'.join(values) or 'as given'}" if name == "size" else f"{name} {' '.join(values)}"

    def __str__(self) -> str:
        exact = self.resize and (self.squash or self.resize[0] != self.resize[1])
        resize = self.resize and ("×".join(map(str, self.resize)) if exact else self.resize[0])
        parts = [
            self.describe("size") if self.size or not self.resize else "",
            f"resize {resize}" + (" with borders" if self.border else "") if self.resize else "",
            f"long side up to {self.longest}" if self.longest else "",
            f"in multiples of {self.multiple}" if self.multiple > 1 else "",
            self.interpolation,
            *(self.describe(name) for name in ("mean", "std") if getattr(self, name)),
            "in raw units" if self.units == "raw" else "",
        ]
        return ", ".join(filter(None, parts))


def within_limits(resized: np.ndarray, longest: int | None, zoom: float, multiple: int, round_down: bool) -> np.ndarray:
    """(...,2) sizes, held to a long side, zoomed, and rounded to a multiple; see `Preprocessing`."""
    scale = np.minimum(longest / resized.max(-1, keepdims=True), 1) if longest else 1
    numerator, denominator = Fraction(zoom).limit_denominator(1000).as_integer_ratio()  # so that a half is exact
    sizes = np.rint(resized * scale * numerator / denominator).astype(np.int64)
    return ((sizes + (0 if round_down else multiple - 1)) // multiple).clip(1) * multiple


def set_preprocessing(model: nn.Module, **values: Any) -> nn.Module:
    """Have ``model`` carry its test transform, and return it.

    The ``values`` are any of ``size``, ``resize``, ``interpolation``, ``mean``, ``std`` and ``units``. `TTA` and
    `Pipeline.load` then take them from there, also for each member of an `Ensemble`.
    """
    for member, _ in members_of(model):
        given = {name for name, value in values.items() if value is not None}
        vars(unwrap(member)).update(
            preprocessing=Preprocessing.of(member).override(**values), stated_input=stated_input(member) | given
        )
    return model


def stated_input(model: nn.Module) -> frozenset[str]:
    """The names of the values that `set_preprocessing` gave the model, as against those that it was published with."""
    return vars(unwrap(model)).get("stated_input", frozenset())


def input_channels(model: nn.Module) -> int | None:
    """What the model's first convolution takes, if that can be an image's channels."""
    first = next((module for module in model.modules() if isinstance(module, nn.Conv2d | nn.PixelUnshuffle)), None)
    return first.in_channels if isinstance(first, nn.Conv2d) and first.in_channels <= 16 else None


def as_size(size: int | Sequence[int], name: str = "size") -> Size:
    """Check a side or a (height, width)."""
    pair = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(pair) != 2 or not all(isinstance(side, int | np.integer) and side > 0 for side in pair):
        raise ValueError(f"{name} must be a positive integer or (height, width), got {size!r}.")
    return int(pair[0]), int(pair[1])


@functools.lru_cache(maxsize=64)
def normalising(
    mean: tuple[float, ...], std: tuple[float, ...], raw: bool = False
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The gain and the bias that normalise pixels in [0, 1], or ``raw`` ones."""
    count = max(len(mean), len(std))
    if not {len(mean), len(std)} <= {1, count}:
        raise ValueError(
            f"There are {len(mean)} means and {len(std)} standard deviations; give one of each for every channel."
        )
    if not min(std) > 0:
        raise ValueError(f"std must be above 0, got {std}.")
    if not (raw or _fit_unit_pixels(mean, std)):
        raise ValueError(
            f"mean {mean} and std {std} do not fit pixels in [0, 1], to which uint8 is scaled first. "
            'Either divide 8-bit values by 255, or for data in its own units pass units="raw".'
        )
    mean, std = mean * (count // len(mean)), std * (count // len(std))
    return tuple(1 / s for s in std), tuple(-m / s for m, s in zip(mean, std, strict=True))


def _fit_unit_pixels(mean: Sequence[float], std: Sequence[float]) -> bool:
    return max(mean, default=0) <= 1 and max(std, default=0) <= 2


def _floats(values: float | Sequence[float] | None) -> tuple[float, ...] | None:
    if values is None:
        return None
    is_number = isinstance(values, int | float) or getattr(values, "ndim", None) == 0
    floats = (float(values),) if is_number else tuple(map(float, values))  # type: ignore[arg-type]
    if not all(map(math.isfinite, floats)):
        raise ValueError(f"mean and std must be finite, got {floats}.")
    return floats
