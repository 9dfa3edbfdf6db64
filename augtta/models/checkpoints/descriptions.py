"""What a checkpoint says of its model's input and classes."""

import argparse
import json
import math
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import nn

from augtta.models.preprocessing import INTERPOLATIONS, Preprocessing, Size, stated_input

ESSENTIALS = ("size", "mean", "std")
"""The parts of a test transform which cost much accuracy if they are wrong."""

_SETTINGS_ENTRIES = ("args", "hyper_parameters", "datamodule_hyper_parameters", "hparams", "config", "cfg")
_SIZE_NAMES = ("val_crop_size", "input_size", "img_size", "image_size")


@dataclass(frozen=True)
class KeeperDescription:
    """The metadata of a `CheckpointKeeper`'s file."""

    preprocessing: Preprocessing | None = None
    classes: Sequence[str] | None = None
    assumed: Sequence[str] = ESSENTIALS
    """Those of `ESSENTIALS` that were neither given nor seen in training."""

    def metadata(self) -> dict[str, str]:
        """As safetensors stores it."""
        preprocessing = self.preprocessing and vars(self.preprocessing)
        return {"augtta_model": json.dumps(vars(self) | {"preprocessing": preprocessing})}

    @staticmethod
    def of(metadata: Mapping[str, str], path: object) -> "KeeperDescription":
        """From the metadata of any safetensors file."""
        try:
            saved = json.loads(metadata.get("augtta_model", "{}"))
            classes = [str(name) for name in saved.get("classes") or ()] or None
            if not saved.get("preprocessing"):
                return KeeperDescription(classes=classes)
            values: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in saved["preprocessing"].items()
            }
            assumed = [name for name in ESSENTIALS if name in saved.get("assumed", ()) or not values.get(name)]
            return KeeperDescription(Preprocessing(**values).override(), classes, assumed)
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} has a broken description of its model ({error}).") from None

    def applied_to(self, published: Preprocessing) -> Preprocessing:
        """The saved test transform, with its gaps filled from the published one."""
        saved = self.preprocessing
        if saved is None:
            return published
        if saved.units == "raw":
            published = published.override(units="raw")
        if saved.resize is None and published.resize is not None:
            return published.override(saved.size, mean=saved.mean, std=saved.std)
        return replace(
            saved, size=saved.size or published.size, mean=saved.mean or published.mean, std=saved.std or published.std
        )


@dataclass(frozen=True)
class ScriptDescription:
    """The settings that a training script saved beside the weights, by timm's and torchvision's names."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    classes: None = None

    @staticmethod
    def of(saved: Any, weights_entry: str | None) -> "ScriptDescription":
        """From all that a checkpoint holds. In a bare state dict, ``mean`` and ``std`` are the model's own buffers."""
        if weights_entry is None:
            return ScriptDescription()
        settings: dict[str, Any] = {}
        for entry in (*_SETTINGS_ENTRIES, None):
            own = saved if entry is None else saved.get(entry)
            own = vars(own) if isinstance(own, argparse.Namespace | types.SimpleNamespace) else own
            if isinstance(own, Mapping):
                # DeiT's script and its heirs give a side so. Elsewhere it is often a layer's width.
                ambiguous = entry != "args" and isinstance(own.get("input_size"), int)
                settings = {name: own[name] for name in own if not (ambiguous and name == "input_size")} | settings
        return ScriptDescription(settings)

    @property
    def assumed(self) -> list[str]:
        """Those of `ESSENTIALS` that the settings do not give."""
        found = {"size": self._size(), "mean": self._statistic("mean"), "std": self._statistic("std")}
        missing = [name for name, value in found.items() if value is None]
        if {"img_size", "crop_pct", "mean", "std"} <= self.settings.keys():  # to timm, None is the model's own value
            return [name for name in missing if self.settings.get(name) is not None]
        return missing

    def applied_to(self, published: Preprocessing) -> Preprocessing:
        """The published test transform, with the saved settings in place of its own."""
        interpolation = self.settings.get("interpolation")
        own = published.override(
            self._size(),
            interpolation=interpolation if interpolation in INTERPOLATIONS else None,
            mean=self._statistic("mean"),
            std=self._statistic("std"),
        )
        if own.size is None:
            return own
        match self._numbers("val_resize_size"), self._numbers("crop_pct"):
            case [int(side)], _ if side >= max(own.size):
                return own.override(resize=side)
            case _, [share] if 0 < share <= 1:
                return replace(own, resize=(math.floor(own.size[0] / share), math.floor(own.size[1] / share)))
        return own

    def _numbers(self, name: str) -> list[Any]:
        """A setting as a list, which is empty unless the setting is one or more numbers."""
        value: Any = self.settings.get(name)
        value = value.flatten() if hasattr(value, "flatten") else value
        value = value.tolist() if hasattr(value, "tolist") else value
        values = list(value) if isinstance(value, list | tuple) else [value]
        return values if all(type(own) in (int, float) for own in values) else []

    def _size(self) -> Size | None:
        for name in _SIZE_NAMES:
            sides = self._numbers(name)
            if len(sides) == 3:  # with the channels, first or last
                sides = sides[1:] if sides[0] <= sides[2] else sides[:2]
            if len(sides) in (1, 2) and all(isinstance(side, int) and side > 0 for side in sides):
                return sides[0], sides[-1]
        return None

    def _statistic(self, name: str) -> list[float] | None:
        """A lone ``std`` may be that of the initial weights, and values above 1 are not for pixels in [0, 1]."""
        for prefix in ("", "image_"):
            values = self._numbers(prefix + name)
            paired = {f"{prefix}mean", f"{prefix}std"} <= self.settings.keys()
            if paired and values and all(0 <= value <= 1 for value in values):
                return values
        return None


Description = KeeperDescription | ScriptDescription


def adopt_input(model: nn.Module, description: Description) -> None:
    """Replace the published test transform of a copy of a model by the one that its weights were trained for.

    What `set_preprocessing` gave the model stays. So does a model without a size, such as a segmenter, which is
    trained on crops and tested on whole images.
    """
    published = Preprocessing.of(model)
    if published.size and not stated_input(model) and (own := description.applied_to(published)) != published:
        vars(model)["preprocessing"] = own
