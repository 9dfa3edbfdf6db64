"""Matching a data set's classes to a model's outputs."""

import collections
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from timm.data import ImageNetInfo

from augtta.data.folders import class_folders
from augtta.data.label_files import read_text
from augtta.documents import suggest


@dataclass(frozen=True)
class Head:
    """A model's classes."""

    count: int
    aliases: Sequence[Sequence[str]] = ()
    """For each output, the names that it goes by, the one to show first. Empty if unknown."""
    exact: bool = False
    """Whether the user gave the names, so that nothing else may be tried."""

    @staticmethod
    def named(names: Sequence[str], exact: bool = False) -> "Head":
        """From one line a class, such as ``tench``, ``tench, Tinca tinca`` or ``n01440764 tench``."""
        parts = ([name, *re.split(r",|(?<=^n\d{8})\s", name)] for name in names)
        return Head(len(names), [list(dict.fromkeys(part.strip() for part in own)) for own in parts], exact)

    @property
    def names(self) -> list[str]:
        """One name for each output."""
        return [aliases[0] for aliases in self.aliases] or [str(index) for index in range(self.count)]


def imagenet_head(subset: str = "imagenet-1k") -> Head:
    """ImageNet's classes, by WordNet id and by each of their names."""
    info, aliases = ImageNetInfo(subset), []
    for index, wnid in enumerate(info.label_names()):
        lemmas = info.index_to_description(index, detailed=False)
        aliases.append([*lemmas.split(", "), lemmas, wnid])
    return Head(len(aliases), aliases)


def read_classes(source: str, outputs: int) -> Head:
    """``--classes``: the training folder, a file with one name a line or a JSON list, or names with commas between."""
    path = Path(source)
    if "," in source and (len(source) > 255 or not path.exists()):
        names = [name.strip() for name in source.split(",")]
    elif path.is_dir():
        names = class_folders(path)
    elif path.suffix.lower() == ".json":
        names = _from_json(path)
    else:
        lines = (line.strip().strip('"').strip() for line in read_text(path).split("\n"))
        names = [line for line in lines if line and not line.startswith("# ")]
    if len(names) != outputs:
        raise ValueError(
            f"--classes names {len(names)} classes ({', '.join(names[:3])}, ...), but the model has {outputs} "
            "outputs. A file has one name a line, and no header."
        )
    return Head.named(names, exact=True)


def _from_json(path: Path) -> list[str]:
    try:
        saved = json.loads(read_text(path))
        if isinstance(saved, dict):  # class_to_idx, or id2label
            pairs = (
                {value: key for key, value in saved.items()}
                if all(isinstance(v, int) for v in saved.values())
                else {int(k): v for k, v in saved.items()}
            )
            saved = [pairs[index] for index in range(len(saved))]
        return [" ".join(name) if isinstance(name, list) else str(name) for name in saved]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"{path} must be a JSON list of names, or map names to the indices from 0 or back ({error})."
        ) from None


def _fold(name: str) -> str:
    return str(int(name)) if name.isdecimal() else re.sub(r"[\s_-]+", " ", name).strip().casefold()


def match_classes(names: Sequence[str], used: Sequence[int], head: Head, numbered: bool) -> tuple[dict[int, int], str]:
    """The output for each of the data's classes ``used``, and how it was found.

    ``numbered`` says that the data gave its labels as numbers, which is not the case for folders named so.
    """
    wanted = {index: names[index] for index in used}
    numeric = all(name.isdecimal() for name in wanted.values())
    known = (
        head
        if head.aliases or head.count != 1000
        else Head(1000, [aliases[-1:] for aliases in imagenet_head().aliases])
    )
    found, unmatched = by_name(wanted, known)
    if not unmatched:
        return found, "by WordNet id" if all(re.match(r"n\d{8}", name) for name in wanted.values()) else "by name"
    if numeric and (numbered or head.aliases) and not (head.exact and all(name.isdecimal() for name in head.names)):
        if (highest := max(map(int, wanted.values()))) >= head.count:
            raise ValueError(
                f"The data has the class {highest}, but the model's outputs are numbered 0 to {head.count - 1}. "
                "Name them with --classes."
            )
        return {index: int(name) for index, name in wanted.items()}, "by number"
    if len(names) == head.count and not head.exact and all(output == index for index, output in found.items()):
        if numeric and not numbered and sorted(names, key=int) != list(names):
            raise ValueError(
                f"The folders are numbers, and as text they sort {', '.join(names[:4])}, ..., which is the order "
                "that ImageFolder trains in. "
                "Say which order the model has with --classes: the training folder, or a file with one name a line."
            )
        return {
            index: index for index in used
        }, "in the data set's order" if numbered else "in sorted order, as ImageFolder numbers them"
    if not head.aliases:
        raise ValueError(
            f"The data has {len(names)} classes and the model {head.count} outputs without names. "
            "Name them with --classes: the training folder, or a file with one name a line."
        )
    name, outputs = next(iter(unmatched.items()))
    if outputs:
        choices = " and ".join(f"{index} ({head.aliases[index][-1]})" for index in outputs)
        raise ValueError(
            f"The class {name!r} fits the model's outputs {choices}. Rename it to one of those in brackets."
        )
    raise ValueError(
        f"{len(unmatched)} of the data's {len(wanted)} classes match none of the model's {head.count}, such as "
        f"{name!r}. "
        f"{suggest(name, head.names)} Name the folders after the model's classes, or name its outputs with --classes."
    )


def by_name(wanted: dict[int, str], head: Head) -> tuple[dict[int, int], dict[str, list[int]]]:
    """Outputs by the data's index, and for each name that has none, the outputs that fit it equally."""
    tables: list[dict[str, list[int]]] = [collections.defaultdict(list) for _ in range(3)]
    for output, aliases in enumerate(head.aliases):
        tables[0][aliases[0]].append(output)
        tables[1][_fold(aliases[0])].append(output)
        for alias in set(map(_fold, aliases)):
            tables[2][alias].append(output)
    found, unmatched = {}, {}
    for index, name in wanted.items():
        wnid = re.match(r"n\d{8}(?!\d)", name)
        outputs = (
            tables[0][name] or tables[1][_fold(name)] or tables[2][_fold(name)] or (tables[2][wnid[0]] if wnid else [])
        )
        if len(outputs) == 1:
            found[index] = outputs[0]
        else:
            unmatched[name] = outputs
    return found, unmatched
