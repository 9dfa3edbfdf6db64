"""Reading and writing the config format."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import kornia.augmentation as K
import torch
import yaml
from torch import nn

from augtta import documents
from augtta.files import replacing
from augtta.models.preprocessing import Preprocessing, as_size
from augtta.ops import SomeOf, counterparts
from augtta.pipeline.config.arguments import arguments_of, parameters, plain
from augtta.pipeline.config.limits import check_arguments
from augtta.pipeline.config.names import OPS
from augtta.pipeline.config.schema import PipelineFile, arguments_schema
from augtta.pipeline.library import name_of
from augtta.pipeline.options import Convention
from augtta.pipeline.roles import Keys
from augtta.validation import validate

_PACKAGE = Path(__file__).parents[2]
_PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel, checkout
_SIZE_IS_PAIR = (K.RandomResizedCrop, counterparts.ResizedCrop, K.RandomCrop, K.PadTo)


@dataclass
class _OpEntry:
    """An op as the file gives it. Its sizes and statistics can be changed until it is built."""

    node: documents.Node
    kind: type[nn.Module]
    arguments: dict[str, Any]
    children: list["_OpEntry"] = field(default_factory=list)

    def build(self) -> nn.Module:
        children = [child.build() for child in self.children]
        try:
            check_arguments(self.kind, self.arguments)
        except ValueError as error:
            raise self.node.error(str(error)) from None
        try:
            return self.kind(*children, **self.arguments)
        except Exception as error:  # Kornia reports bad arguments under many types
            raise self.node.error(f"{self.kind.__name__}: {error}") from None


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
    options = validate(PipelineFile, root.value, "a pipeline", "a setting", root)
    del options["version"], options["ops"]
    roles = options.pop("roles", {})
    entries = _read_ops(root.children["ops"])

    wanted = Preprocessing() if model is None else Preprocessing.of(model)
    if wanted.units == "raw":
        options["units"] = "raw"
    wanted = Preprocessing(wanted.size, mean=wanted.mean, std=wanted.std).override(size=size, mean=mean, std=std)
    if model is not None and None in (wanted.size, wanted.mean, wanted.std):
        raise ValueError(f"{type(model).__name__} does not say what input it expects. Pass size=, mean= and std=.")
    if wanted.size:
        _set_size(entries, wanted.size, root)
    if wanted.mean or wanted.std:
        _set_statistics(entries, {name: value for name in ("mean", "std") if (value := getattr(wanted, name))}, root)
    return [entry.build() for entry in entries], options, roles


def _read_ops(node: documents.Node) -> list[_OpEntry]:
    return [_read_op(child) for child in node.children.values()]


def _read_op(node: documents.Node) -> _OpEntry:
    """An op is its bare name, or a mapping from its name to its arguments."""
    names = list(node.keys.values()) or [node]
    for name in names:
        if str(name.value) not in OPS:
            advice = " (an op's arguments are indented further than its name)" if node.keys else ""
            raise name.error(f"{name.value!r} is not an op{advice}. {documents.suggest(str(name.value), OPS)}")
    if len(names) > 1:
        raise node.error("each op needs its own `- ` in front.")
    kind: type = OPS[names[0].value]
    body = node.children.get(names[0].value)
    given = body and body.value
    validate(arguments_schema(kind), given, kind.__name__, "an argument", body or node, owner_node=node)
    arguments = {name: _as_argument(kind, name, value) for name, value in (given or {}).items()}
    if body and issubclass(kind, SomeOf):
        del arguments["ops"]
        return _OpEntry(node, kind, arguments, _read_ops(body.children["ops"]))
    return _OpEntry(node, kind, arguments)


def _as_argument(kind: type, name: str, value: Any) -> Any:
    """A file's value in the form that the constructor wants."""
    if name == "size" and kind in _SIZE_IS_PAIR and isinstance(value, int):
        return value, value
    if value is not None and parameters(kind)[name].annotation in (torch.Tensor, torch.Tensor | None):
        return torch.tensor(value, dtype=torch.float32)
    return _as_tuples(value)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _with_nested(entries: Iterable[_OpEntry]) -> Iterator[_OpEntry]:
    for entry in entries:
        yield entry
        yield from _with_nested(entry.children)


def _set_size(entries: list[_OpEntry], size: tuple[int, int], root: documents.Node) -> None:
    for entry in _with_nested(entries):
        default = getattr(parameters(entry.kind).get("size"), "default", None)
        if isinstance(default, int) and default > 1:
            entry.arguments.setdefault("size", default)
    if not (sized := [entry for entry in _with_nested(entries) if "size" in entry.arguments]):
        raise root.error("no op of this pipeline has a size that size= or model= could set.")
    final = sized[-1].arguments["size"]
    factor = max(size) / max(as_size(final))

    def scaled(value: Any) -> Any:
        return tuple(map(scaled, value)) if isinstance(value, tuple) else value and round(value * factor)

    for entry in _with_nested(entries):
        for name in entry.arguments.keys() & {"size", "short_side", "max_size", "fit", "padding"}:
            is_final = (
                name == "size"
                and as_size(entry.arguments[name]) == as_size(final)
                and not (entry.kind is K.Resize and isinstance(entry.arguments[name], int))
            )
            entry.arguments[name] = size if is_final else scaled(entry.arguments[name])


def _set_statistics(entries: list[_OpEntry], statistics: dict[str, Any], root: documents.Node) -> None:
    normalizers = [entry for entry in _with_nested(entries) if entry.kind is K.Normalize]
    for entry in normalizers:
        entry.arguments |= statistics
    if not normalizers:
        entries.append(_OpEntry(root, K.Normalize, {"mean": 0.0, "std": 1.0} | statistics))


def save(path: str | os.PathLike[str], ops: Sequence[nn.Module], settings: dict[str, Any], roles: Keys) -> None:
    """See `Pipeline.save`."""
    fields = PipelineFile.model_fields
    options = {name: plain(value) for name, value in settings.items() if plain(value) != plain(fields[name].default)}
    if convention := options.get("convention"):
        options["convention"] = {
            name: value for name, value in vars(convention).items() if value != getattr(Convention, name, None)
        }
    if roles:
        options["roles"] = {key: role or "other" for key, role in roles.items()}
    text = yaml.safe_dump(
        {"version": 1, **options, "ops": [_write_op(op) for op in ops]}, sort_keys=False, default_flow_style=None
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
