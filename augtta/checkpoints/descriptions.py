"""What a checkpoint says of its model's input and classes."""

import argparse
import json
import math
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from augtta.preprocessing import INTERPOLATIONS, Preprocessing, Size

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
    def of(saved: Any) -> "ScriptDescription":
        """From all that a checkpoint holds."""
        if not isinstance(saved, Mapping):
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
        if {"img_size", "crop_pct", "mean", "std"} <= self.settings.keys():  # to timm, None is the model's own value
            return []
        return [name for name, value in found.items() if value is None]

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
        return self._numbers(name) or self._numbers(f"image_{name}") or None
