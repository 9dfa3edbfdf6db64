"""YAML files that people write: plain data, with the place of every value for messages."""

import difflib
import os
import re
from collections.abc import Collection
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
    """A value in a file, and its place."""

    def __init__(self, node: yaml.Node, file: str) -> None:
        self.place = f"{file}:{node.start_mark.line + 1}:{node.start_mark.column + 1}"
        self.keys: dict[Any, Node] = {}
        self.children: dict[Any, Node] = {}
        """A mapping's values by key, or a list's by index."""
        self.value: Any
        """Everything from here down, as dicts, lists and scalars."""
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                self._add(Node(key, file), Node(value, file))
            self.value = {key: child.value for key, child in self.children.items()}
        elif isinstance(node, yaml.SequenceNode) and node.tag.endswith(":seq"):
            self.children = {index: Node(child, file) for index, child in enumerate(node.value)}
            self.value = [child.value for child in self.children.values()]
        else:
            self.value = self._scalar(node)

    def error(self, message: str) -> ValueError:
        """An error that says where this value stands."""
        return ValueError(f"{self.place}: {message}")

    def _add(self, key: "Node", child: "Node") -> None:
        if any(isinstance(part, dict | list) for part in (key.value if isinstance(key.value, list) else [key.value])):
            raise key.error("expected a name here, in front of the colon.")
        name = tuple(key.value) if isinstance(key.value, list) else key.value
        if name in self.keys:
            raise key.error(f"{name} is given twice.")
        self.keys[name] = key
        self.children[name] = child

    def _scalar(self, node: yaml.Node) -> Any:
        kind = node.tag.removeprefix("tag:yaml.org,2002:")
        if kind not in ("str", "int", "float", "bool", "null") or not isinstance(node, yaml.ScalarNode):
            raise self.error("expected a number, a word or a [list] here.")
        if kind in ("int", "float") and re.search(r":|^[-+]?0\d", node.value):  # YAML 1.1's base 60 and base 8
            if not re.fullmatch(r"[-+]?[\d.]+", node.value):
                raise self.error(f"{node.value} is not a number; write a range as [low, high].")
            return int(node.value) if kind == "int" else float(node.value)
        return yaml.constructor.SafeConstructor().construct_object(node)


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
        if "\N{NO-BREAK SPACE}".encode() in data:
            advice += " The file has no-break spaces, as text from a web page does; type ordinary ones."
        raise ValueError(f"{path}{place}: not valid YAML: {error.problem}.{advice}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path} is not a YAML file in UTF-8: {str(error).splitlines()[0]}.") from None
    if root is None:
        raise ValueError(f"{path} is empty.")
    _check_extent(root, path)
    return Node(root, str(path))


def _check_extent(root: yaml.Node, path: object) -> None:
    """Aliases can make a small file stand for an endless one."""
    level = [root]
    seen = 0
    for _ in range(MAX_DEPTH):
        seen += sum(len(node.value) for node in level if isinstance(node, yaml.CollectionNode))
        if seen > MAX_VALUES:
            break
        pairs = [part for node in level if isinstance(node, yaml.MappingNode) for pair in node.value for part in pair]
        level = pairs + [part for node in level if isinstance(node, yaml.SequenceNode) for part in node.value]
        if not level:
            return
    raise ValueError(f"{path} holds more than {MAX_VALUES:,} values, or nests deeper than {MAX_DEPTH}.")
