"""`Policy`: which views run and how they merge, and the YAML file that holds one."""

import numbers
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import yaml

from augtta import documents
from augtta.documents import Node
from augtta.files import replacing
from augtta.models.preprocessing import Preprocessing
from augtta.tta.early_exit import AUTO
from augtta.tta.views import MAX_VIEWS, Views, check_name, checked_factor, count_views

VERSION = 1
MERGES = ("probs", "logits", "geometric", "vote", "learned")
T = TypeVar("T")


@dataclass(frozen=True)
class Policy:
    """Everything that `TTA.calibrate`, `TTA.fit` and ``augtta tune`` choose."""

    views: tuple[str | Views, ...]
    """Names and products, run in this order."""
    weights: tuple[float, ...] | None = None
    """One for each view; None is equal weights."""
    merge: str = "probs"
    temperature: float = 1.0
    """What each view's logits are divided by."""
    threshold: float | str | None = None
    """For early exit: ``auto`` to judge by the model's measured spread, or a number. None runs all views."""
    input: Mapping[str, Any] | None = None
    """The ``size``, ``resize``, ``interpolation``, ``mean`` and ``std`` that tuning was given, if any."""

    def __post_init__(self) -> None:
        parts = [self.views] if isinstance(self.views, str | Views) else self.views
        if not (isinstance(parts, Sequence) and parts and all(isinstance(part, str | Views) for part in parts)):
            raise ValueError(f"views must be a name, a Views, a list of those, or a policy file; got {self.views!r}.")
        object.__setattr__(self, "views", tuple(check_name(p) if isinstance(p, str) else p for p in parts))
        for name in ("weights", "merge", "temperature", "threshold", "input"):
            object.__setattr__(self, name, _checked(name, getattr(self, name)))
        if (count := sum(map(count_views, self.views))) > MAX_VIEWS:
            raise ValueError(f"{count} views are more than the limit of {MAX_VIEWS}.")
        if self.weights is not None and len(self.weights) != count:
            raise ValueError(f"There are {len(self.weights)} weights for {count} views.")

    @staticmethod
    def of(views: Any) -> "Policy":
        """From whatever `TTA` takes as its views."""
        if isinstance(views, Policy):
            return views
        return Policy.load(views) if is_policy_file(views) else Policy(views)

    def changed(self, merge: str | None, adaptive: bool | float | None) -> "Policy":
        """With these options of `TTA`, where they are not None."""
        adaptive = bool(adaptive) if isinstance(adaptive, int | np.bool_) and adaptive in (0, 1) else adaptive
        threshold = self.threshold
        if adaptive is True:
            threshold = AUTO if threshold is None else threshold
        elif adaptive is not None:
            threshold = None if adaptive is False else adaptive
        return replace(self, merge=merge or self.merge, threshold=threshold)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Policy":
        """Read a policy file. Nothing in it is imported or evaluated."""
        root = documents.read(Path(path).expanduser())
        entries = root.entries("a policy's key", ["version", "ops", *(field.name for field in fields(Policy))])
        if "ops" in entries:
            raise root.error("this is a pipeline's config. To sample it, use random:N with pipeline= (--pipeline).")
        if "version" in entries and (version := entries.pop("version")).value() not in (VERSION, str(VERSION)):
            raise version.error(f"this release reads version {VERSION}, not {version.value()!r}; upgrade augtta.")
        if (views := entries.pop("views", None)) is None:
            raise root.error("a policy needs `views:`.")
        if not (parts := tuple(map(_part, views if isinstance(views.data(), list) else [views]))):
            raise views.error("a policy needs one view at least.")
        values = {name: _at(node, _checked, name) for name, node in entries.items()}
        try:
            return Policy(parts, **values)
        except ValueError as error:
            raise entries.get("weights", views).error(str(error)) from None

    def save(self, path: str | os.PathLike[str], comment: str = "") -> None:
        """Write a policy file, whole or not at all."""
        document = {"version": VERSION, **vars(self), "views": [_written(part) for part in self.views]}
        text = yaml.safe_dump(
            {k: v for k, v in document.items() if v is not None}, sort_keys=False, default_flow_style=None
        )
        lines = ("".join(letter if letter.isprintable() else "?" for letter in line) for line in comment.splitlines())
        with replacing(path) as draft:
            draft.write_text("".join(f"# {line}\n" for line in lines) + text, encoding="utf-8")


def is_policy_file(views: Any) -> bool:
    """Whether ``views`` is a path, and not the name of a set."""
    return isinstance(views, os.PathLike) or (isinstance(views, str) and any(sign in views for sign in "./\\"))


def _checked(name: str, value: Any) -> Any:
    def positive(number: Any) -> bool:
        return isinstance(number, numbers.Real) and not isinstance(number, bool) and 1e-12 <= number <= 1e12  # type: ignore[operator]

    if name == "merge":
        if value not in MERGES:
            raise ValueError(f"merge must be one of {', '.join(MERGES)}, got {value!r}.")
        return value
    if value is None and name != "temperature":
        return None
    if name == "threshold" and isinstance(value, str) and value == AUTO:
        return value
    if name == "input":
        try:
            given: dict[str, Any] = {key: tuple(own) if isinstance(own, list) else own for key, own in value.items()}
            Preprocessing().override(**given)
        except (AttributeError, TypeError):
            raise ValueError(
                f"input must give some of size, resize, interpolation, mean and std, got {value!r}."
            ) from None
        return given or None
    if name == "weights":
        values = value.tolist() if hasattr(value, "tolist") else value
        if not (isinstance(values, list | tuple) and all(map(positive, values))):
            raise ValueError(f"weights must be a list of numbers from 1e-12 to 1e12, one for each view, got {value!r}.")
        return tuple(map(float, values))
    if not (positive(value) or (name == "threshold" and value == 0 and value is not False)):
        raise ValueError(
            f"{name} must be {'auto or ' * (name == 'threshold')}a number from 1e-12 to 1e12, got {value!r}."
        )
    return float(value)


def _as_meant(value: Any) -> Any:
    """Words in any case, and numbers in quotes."""
    if isinstance(value, dict):
        return {key: _as_meant(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(_as_meant, value))
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}(\.\d*)?", value := value.strip().lower()):
        return float(value) if "." in value else int(value)
    return value


def _at(node: Node, check: Callable[..., T], *first: Any) -> T:
    value = _as_meant(node.data() if node.is_mapping else node.value())
    try:
        return check(*first, value)
    except ValueError as error:
        raise node.error(str(error)) from None


def _part(node: Node) -> str | Views:
    if not node.is_mapping:
        return _at(node, lambda name: check_name(str(name)))
    entries = node.entries("a factor of views", [field.name for field in fields(Views)])
    factors = {name: _at(value, checked_factor, name) for name, value in entries.items()}
    try:
        return Views(**factors)
    except ValueError as error:
        raise node.error(str(error)) from None


def _written(part: str | Views) -> Any:
    if isinstance(part, str):
        return part
    changed = {name: values for name, values in vars(part).items() if values != getattr(Views(), name)}
    return {name: values[0] if len(values) == 1 else list(values) for name, values in changed.items()} or "center"
