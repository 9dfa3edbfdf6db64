"""Reading and writing the config format."""

import inspect
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kornia.augmentation as K
import torch
import yaml
from torch import nn

from augtta import documents
from augtta.documents import Node
from augtta.files import replacing
from augtta.models.preprocessing import Preprocessing, as_size
from augtta.ops import SomeOf
from augtta.pipeline.config.arguments import accept, arguments_of, parameters, plain
from augtta.pipeline.config.limits import check_arguments
from augtta.pipeline.config.names import OPS
from augtta.pipeline.inputs import TargetOptions
from augtta.pipeline.library import name_of
from augtta.pipeline.roles import ROLES, Keys

VERSION = 1

_PACKAGE = Path(__file__).parents[2]
_PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel, checkout
_DTYPES = ("float32", "float16", "bfloat16", "float64")
_OPTIONS = {
    "antialias": True,
    "normalized": False,
    "dtype": torch.float32,
    "channels_last": False,
    **vars(TargetOptions()),
}


@dataclass
class _Entry:
    """An op as the file gives it."""

    place: Node
    kind: type[nn.Module]
    arguments: dict[str, Any]
    children: list["_Entry"]

    def build(self) -> nn.Module:
        children = [child.build() for child in self.children]
        try:
            check_arguments(self.kind, self.arguments)
        except ValueError as error:
            raise self.place.error(str(error)) from None
        try:
            return self.kind(*children, **self.arguments)
        except Exception as error:  # Kornia reports bad arguments under many types
            raise self.place.error(f"{self.kind.__name__}: {error}") from None


def presets() -> list[str]:
    """The names of the pipelines that come with augtta."""
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def load(
    source: str | os.PathLike[str],
    size: int | tuple[int, int] | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    model: nn.Module | None,
) -> tuple[list[nn.Module], dict[str, Any], Keys]:
    """The ops, the options and the roles; see `Pipeline.load`."""
    path = _PRESETS / f"{source}.yaml" if source in presets() else Path(source)
    if not path.exists():
        raise ValueError(f"{str(source)!r} is neither a file nor a preset. {documents.suggest(str(source), presets())}")
    root = documents.read(path)
    top = root.entries("a setting of a pipeline", ["version", "ops", "roles", *_OPTIONS])
    if "ops" not in top or "version" not in top or top["version"].value() is None:
        raise root.error(f"a pipeline needs `version: {VERSION}` and a list `ops:`.")
    if (version := top["version"].value()) not in (VERSION, str(VERSION)):
        raise top["version"].error(
            f"this augtta reads version {VERSION}, not {version!r}. A newer file needs a newer augtta."
        )
    entries = [_read_op(node) for node in top["ops"]]

    wanted = Preprocessing() if model is None else Preprocessing.of(model)
    wanted = Preprocessing(wanted.size, mean=wanted.mean, std=wanted.std).override(size=size, mean=mean, std=std)
    if model is not None and None in (wanted.size, wanted.mean, wanted.std):
        raise ValueError(f"{type(model).__name__} does not say what input it expects. Pass size=, mean= and std=.")
    if wanted.size:
        _set_size(entries, wanted.size, root)
    if wanted.mean or wanted.std:
        _set_statistics(entries, {name: value for name in ("mean", "std") if (value := getattr(wanted, name))}, root)
    options = {name: _read_option(name, top[name]) for name in _OPTIONS if name in top}
    return [entry.build() for entry in entries], options, _read_roles(top["roles"]) if "roles" in top else {}


def _read_roles(node: Node) -> Keys:
    roles = node.data()
    if not isinstance(roles, dict) or not all(role in ROLES for role in roles.values()):
        raise node.error(f"roles maps the keys of a batch to roles, which are {', '.join(ROLES)}.")
    return roles


def _read_op(node: Node) -> _Entry:
    if node.is_mapping:
        named = node.entries("an op (an op's arguments are indented further than its name)", OPS)
        if len(named) != 1:
            raise node.error("each op needs its own `- ` in front.")
        ((name, body),) = named.items()
    else:
        name, body = node.choice("an op", OPS), None
    kind, known = OPS[name], parameters(OPS[name])
    given = body.entries(f"an argument of {name}", known) if body else {}
    if missing := [key for key, p in known.items() if p.default is p.empty and key not in given]:
        raise node.error(f"{name} needs {' and '.join(missing)}.")
    children = [_read_op(child) for child in given.pop("ops")] if issubclass(kind, SomeOf) else []
    return _Entry(node, kind, {key: _accept(kind, known[key], value) for key, value in given.items()}, children)


def _accept(kind: type, parameter: inspect.Parameter, node: Node) -> Any:
    value = node.value()
    try:
        return accept(kind, parameter, value)
    except ValueError as error:
        raise node.error(str(error)) from None


def _read_option(name: str, node: Node) -> Any:
    if name == "dtype":
        return getattr(torch, node.choice("a dtype", _DTYPES))
    value = _accept(
        object, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_OPTIONS[name], annotation=float), node
    )
    try:
        if name in vars(TargetOptions()):
            TargetOptions(**{name: value})
    except (TypeError, ValueError) as error:
        raise node.error(f"{name} is not valid: {error}") from None
    return value


def _all(entries: Sequence[_Entry]) -> Iterator[_Entry]:
    for entry in entries:
        yield entry
        yield from _all(entry.children)


def _set_size(entries: list[_Entry], size: tuple[int, int], root: Node) -> None:
    for entry in _all(entries):
        default = getattr(parameters(entry.kind).get("size"), "default", None)
        if isinstance(default, int) and default > 1:
            entry.arguments.setdefault("size", default)
    if not (sized := [entry for entry in _all(entries) if "size" in entry.arguments]):
        raise root.error("no op of this pipeline has a size that size= or model= could set.")
    final = sized[-1].arguments["size"]
    factor = max(size) / max(as_size(final))

    def scaled(value: Any) -> Any:
        return tuple(map(scaled, value)) if isinstance(value, tuple) else value and round(value * factor)

    for entry in _all(entries):
        for name in entry.arguments.keys() & {"size", "short_side", "max_size", "fit", "padding"}:
            is_final = (
                name == "size"
                and as_size(entry.arguments[name]) == as_size(final)
                and not (entry.kind is K.Resize and isinstance(entry.arguments[name], int))
            )
            entry.arguments[name] = size if is_final else scaled(entry.arguments[name])


def _set_statistics(entries: list[_Entry], statistics: dict[str, Any], root: Node) -> None:
    if not any(entry.kind is K.Normalize for entry in _all(entries)):
        entries.append(_Entry(root, K.Normalize, {"mean": 0.0, "std": 1.0}, []))
    for entry in _all(entries):
        if entry.kind is K.Normalize:
            entry.arguments |= statistics


def save(path: str | os.PathLike[str], ops: Sequence[nn.Module], settings: dict[str, Any], roles: Keys) -> None:
    """See `Pipeline.save`."""
    options = {name: plain(value) for name, value in settings.items() if plain(value) != plain(_OPTIONS[name])}
    if roles:
        options["roles"] = {key: role or "other" for key, role in roles.items()}
    text = yaml.safe_dump(
        {"version": VERSION, **options, "ops": [_write_op(op) for op in ops]}, sort_keys=False, default_flow_style=None
    )
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _write_op(op: nn.Module) -> dict[str, Any]:
    name = name_of(op)
    if OPS.get(name) is not type(op):
        raise ValueError(
            f"{name} cannot be saved, since a file cannot name it. A module of your own needs augtta.register_op."
        )
    children = {"ops": [_write_op(child) for child in op.ops]} if isinstance(op, SomeOf) else {}
    return {name: arguments_of(op) | children}
