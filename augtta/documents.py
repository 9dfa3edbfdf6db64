"""YAML files that people write: plain data, with the place of every value for messages."""

import difflib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 50


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number and 010 as ten, as YAML 1.2 does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"[-+]?\d+$"), list("-+0123456789"))


class Node:
    """A value in a file."""

    def __init__(self, node: yaml.Node, file: str) -> None:
        self._node, self._file = node, file

    def error(self, message: str) -> ValueError:
        """An error that says where this value stands."""
        return ValueError(
            f"{self._file}:{self._node.start_mark.line + 1}:{self._node.start_mark.column + 1}: {message}"
        )

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._node, yaml.MappingNode)

    def entries(self, what: str, known: Collection[str]) -> dict[str, "Node"]:
        """A mapping's values, whose keys must be among ``known``. Nothing at all is an empty mapping."""
        if self._node.tag.endswith(":null"):
            return {}
        if not self.is_mapping:
            raise self.error(f"expected `name: value` pairs here, each naming {what}.")
        found: dict[str, Node] = {}
        for key, value in self._node.value:
            name = Node(key, self._file).choice(what, known)
            if name in found:
                raise Node(key, self._file).error(f"{name} is given twice.")
            found[name] = Node(value, self._file)
        return found

    def choice(self, what: str, known: Collection[str]) -> str:
        """A name among ``known``."""
        name = self.value()
        if not isinstance(name, str) or name not in known:
            raise self.error(f"{name!r} is not {what}. {suggest(str(name), known)}")
        return name

    def __iter__(self) -> Iterator["Node"]:
        if not isinstance(self._node, yaml.SequenceNode):
            raise self.error("expected a list here, with `- ` in front of each entry.")
        return (Node(child, self._file) for child in self._node.value)

    def data(self) -> Any:
        """Everything from here down, as dicts, lists and scalars."""
        if self.is_mapping:
            return {Node(key, self._file).value(): Node(value, self._file).data() for key, value in self._node.value}
        return [child.data() for child in self] if isinstance(self._node, yaml.SequenceNode) else self.value()

    def value(self) -> Any:
        """A scalar, or tuples of scalars."""
        node = self._node
        if isinstance(node, yaml.SequenceNode) and node.tag.endswith(":seq"):
            return tuple(child.value() for child in self)
        kind = node.tag.removeprefix("tag:yaml.org,2002:")
        if kind not in ("str", "int", "float", "bool", "null") or not isinstance(node, yaml.ScalarNode):
            raise self.error("expected a number, a word or a [list] here.")
        if kind in ("int", "float") and re.search(r":|^[-+]?0\d", node.value):  # YAML 1.1's base 60 and base 8
            if not re.fullmatch(r"[-+]?[\d.]+", node.value):
                raise self.error(f"{node.value} is not a number; write a range as [low, high].")
            return int(node.value) if kind == "int" else float(node.value)
        return _Loader("").construct_object(node)


def suggest(name: str, known: Collection[str], listing: bool = False) -> str:
    """A sentence with the nearest valid name, and one with all of them if none is near or ``listing`` asks."""
    folded = {entry.lower(): entry for entry in known}
    near = difflib.get_close_matches(name.lower(), folded, 1, 0.5 if len(known) <= 20 else 0)
    sentences = [f"Did you mean {folded[match]}?" for match in near]
    if listing or not near:
        sentences.append(f"Choose from {', '.join(known)}.")
    return " ".join(sentences)


def read(path: str | os.PathLike[str]) -> Node:
    """The file's one document. Nothing in it is imported or evaluated."""
    with Path(path).open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        root = yaml.compose(data, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f":{mark.line + 1}:{mark.column + 1}" if mark else ""
        advice = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise ValueError(f"{path}{place}: not valid YAML: {error.problem}.{advice}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path} is not a YAML file in UTF-8: {str(error).splitlines()[0]}.") from None
    if root is None:
        raise ValueError(f"{path} is empty.")
    _check_extent(root, path)
    return Node(root, str(path))


def _check_extent(root: yaml.Node, path: object) -> None:
    """Aliases can make a small file stand for an endless one."""
    level, seen = [root], 0
    for _ in range(MAX_DEPTH):
        seen += sum(len(node.value) for node in level if isinstance(node, yaml.CollectionNode))
        if seen > MAX_VALUES:
            break
        pairs = [part for node in level if isinstance(node, yaml.MappingNode) for pair in node.value for part in pair]
        level = pairs + [part for node in level if isinstance(node, yaml.SequenceNode) for part in node.value]
        if not level:
            return
    raise ValueError(f"{path} holds more than {MAX_VALUES:,} values, or nests deeper than {MAX_DEPTH}.")
