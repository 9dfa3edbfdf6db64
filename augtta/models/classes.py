"""Matching a data set's classes to a model's outputs."""

import collections
import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from timm.data import ImageNetInfo
from torchvision.models import ResNet50_Weights

from augtta.data.folders import class_folders
from augtta.data.label_files import read_text
from augtta.data.objects.coco import read_coco
from augtta.documents import suggest

PROBLEM_TYPES = {"multi_label_classification": "multilabel", "regression": "regression"}
"""The tasks of Hugging Face's classifiers that are set up for something else."""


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

    @property
    def imagenet_start(self) -> int | None:
        """The output of ImageNet-1k's first class, if the head is that set's, with or without a background class."""
        if self.count in (1000, 1001):
            for start, aliases in enumerate(self.aliases[: self.count - 999]):
                if {"tench", "n01440764"} & set(map(_fold, aliases)):
                    return start
        return None


def imagenet_head(subset: str = "imagenet-1k") -> Head:
    """ImageNet's classes, by WordNet id and by each of their names."""
    info = ImageNetInfo(subset)
    aliases = []
    torchvision_names = ResNet50_Weights.DEFAULT.meta["categories"] if subset == "imagenet-1k" else []
    for index, wnid in enumerate(info.label_names()):
        lemmas = info.index_to_description(index, detailed=False)
        aliases.append([*lemmas.split(", "), lemmas, *torchvision_names[index : index + 1], wnid])
    return Head(len(aliases), aliases)


def published_head(names: Sequence[str]) -> Head:
    """From the names that a model comes with. ImageNet's classes gain their other names and their WordNet ids."""
    head = Head.named(names)
    if (start := head.imagenet_start) is None:
        return head
    return Head(head.count, [*head.aliases[:start], *imagenet_head().aliases, *head.aliases[start + 1000 :]])


def read_classes(source: str, outputs: int | None) -> Head:
    """``--classes``: the training folder, a file with one name a line, JSON, or names with commas between.

    A COCO file gives its categories as `ImageLoader` numbers them.
    """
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
        _check_line_order(names, path)
    if outputs not in (None, len(names)):
        raise ValueError(
            f"--classes names {len(names)} classes ({', '.join(names[:3])}, ...), but the model has {outputs} "
            "outputs. A file has one name a line, and no header."
        )
    return Head.named(names, exact=True)


def _check_line_order(lines: list[str], path: Path) -> None:
    """A line's place is its class's index, which a number on the line, as in ``1,dog``, must not contradict."""
    for pattern in (r"(\d+)\s*[,;:\t].*", r".*[,;:\t]\s*(\d+)"):
        numbers = [int(found[1]) for line in lines if (found := re.fullmatch(pattern, line))]
        in_order = sorted(numbers)
        if numbers != in_order and in_order in (list(range(len(lines))), list(range(1, len(lines) + 1))):
            raise ValueError(
                f"{path} numbers its classes in another order than it lists them. Sort its lines by number."
            )


def _from_json(path: Path) -> list[str]:
    try:
        saved = json.loads(read_text(path))
        if isinstance(saved, dict) and isinstance(saved.get("categories"), list):
            return list(read_coco(path, None)[1].classes)
        if isinstance(saved, dict):
            id2label = all(key.isdecimal() for key in saved) and not all(type(own) is int for own in saved.values())
            pairs = saved.items() if id2label else ((index, name) for name, index in saved.items())
            by_index = {float(index): name for index, name in pairs}
            saved = [by_index[index] for index in range(len(saved))]
        return [" ".join(name) if isinstance(name, list) else str(name) for name in saved]
    except (ValueError, KeyError, TypeError) as error:
        cause = f"no class has the index {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} must be a JSON list of names, or map names to the indices from 0 or back ({cause})."
        ) from None


def _fold(name: str) -> str:
    if name.isdecimal():
        return str(int(name))
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()


def match_classes(
    names: Sequence[str], used: Sequence[int], head: Head, numbered: bool, doubt: str | None = None
) -> tuple[dict[int, int], str]:
    """The output for each of the data's classes ``used``, and how it was found.

    ``numbered`` says that the data gave its labels as numbers, which is not the case for folders named so.
    ``doubt`` is the data's reason not to trust the order of ``names``.
    """
    wanted = {index: names[index] for index in used}
    numeric = all(name.isdecimal() for name in wanted.values())
    found, unmatched = by_name(wanted, head if head.aliases else _wordnet_ids(head.count))
    if not unmatched:
        return found, "by WordNet id" if all(re.match(r"n\d{8}", name) for name in wanted.values()) else "by name"
    if numeric and (numbered or head.aliases) and not (head.exact and all(name.isdecimal() for name in head.names)):
        return _by_number({index: int(name) for index, name in wanted.items()}, head)
    agrees = all(output == index for index, output in found.items()) if found else numbered or _may_be_sorted(head)
    if len(names) == head.count and not head.exact and agrees:
        if doubt:
            raise ValueError(f"{doubt} Name the model's classes with --classes.")
        if numeric and not numbered and sorted(names, key=int) != list(names):
            raise ValueError(
                f"The folders are numbers, and as text they sort {', '.join(names[:4])}, ..., which is the order "
                "that ImageFolder trains in. "
                "Say which order the model has with --classes: the training folder, or a file with one name a line."
            )
        way = "in the data set's order" if numbered else "in sorted order, as ImageFolder numbers them"
        return {index: index for index in used}, way
    raise _mismatch(len(names), len(wanted), unmatched, head, doubt)


def _wordnet_ids(outputs: int) -> Head:
    """For a head without names that has the size of ImageNet's, where TensorFlow's put a background class first."""
    if outputs not in (1000, 1001):
        return Head(outputs)
    background = [["background"]] * (outputs - 1000)
    return Head(outputs, [*background, *(aliases[-1:] for aliases in imagenet_head().aliases)])


def _may_be_sorted(head: Head) -> bool:
    """Whether the model's own names allow that it was trained on classes in sorted order."""
    placeholders = head.names == [f"LABEL_{index}" for index in range(head.count)]  # Hugging Face's
    names = [aliases[0] for aliases in head.aliases]
    return placeholders or names == sorted(names) or head.imagenet_start == 0


def _by_number(numbers: dict[int, int], head: Head) -> tuple[dict[int, int], str]:
    """ImageNet-1k's classes are numbered 0 to 999, whichever outputs a model has for them."""
    highest = max(numbers.values())
    if highest >= head.count:
        raise ValueError(
            f"The data has the class {highest}, but the model's outputs are numbered 0 to {head.count - 1}. "
            "Name them with --classes."
        )
    if highest < 1000 and head.imagenet_start == 1:
        return {index: 1 + number for index, number in numbers.items()}, "by ImageNet's numbers from 0"
    wordnet = bool(head.aliases) and bool(re.fullmatch(r"n\d{8}", head.aliases[-1][-1])) and not head.exact
    if highest < 1000 and ((head.count > 1001 and wordnet) or (head.count == 1001 and not head.aliases)):
        raise ValueError(
            f"The data's classes are numbers below 1000, which may count ImageNet-1k's classes or the model's "
            f"{head.count} outputs. Name the classes by WordNet id, or the outputs with --classes."
        )
    return numbers, "by number"


def _mismatch(classes: int, used: int, unmatched: dict[str, list[int]], head: Head, doubt: str | None) -> ValueError:
    """Why the classes cannot be matched."""
    start = f"{doubt} " if doubt else ""
    if not head.aliases:
        return ValueError(
            f"{start}The data has {classes} classes and the model {head.count} outputs without names. "
            "Name them with --classes: the training folder, or a file with one name a line."
        )
    name, outputs = next(iter(unmatched.items()))
    if outputs:
        choices = " and ".join(f"{index} ({head.aliases[index][-1]})" for index in outputs)
        return ValueError(
            f"The class {name!r} fits the model's outputs {choices}. Rename it to one of those in brackets."
        )
    return ValueError(
        f"{start}{len(unmatched)} of the data's {used} classes match none of the model's {head.count}, "
        f"such as {name!r}. {suggest(name, head.names)} "
        "Name the folders after the model's classes, or name its outputs with --classes."
    )


def by_name(wanted: dict[int, str], head: Head) -> tuple[dict[int, int], dict[str, list[int]]]:
    """Outputs by the data's index, and for each name that has none, the outputs that fit it equally."""
    tables: list[dict[str, list[int]]] = [collections.defaultdict(list) for _ in range(3)]
    for output, aliases in enumerate(head.aliases):
        tables[0][aliases[0]].append(output)
        tables[1][_fold(aliases[0])].append(output)
        for alias in set(map(_fold, aliases)):
            tables[2][alias].append(output)
    fitting = {}
    for index, name in wanted.items():
        wnid = re.match(r"n\d{8}(?!\d)", name)
        fitting[index] = (
            tables[0][name] or tables[1][_fold(name)] or tables[2][_fold(name)] or (tables[2][wnid[0]] if wnid else [])
        )
    taken = {outputs[0] for outputs in fitting.values() if len(outputs) == 1}
    found, unmatched = {}, {}
    for index, outputs in fitting.items():
        # Beside `crane bird`, `crane` is the other one.
        free = outputs if len(outputs) == 1 else [output for output in outputs if output not in taken]
        if len(free) == 1:
            found[index] = free[0]
        else:
            unmatched[wanted[index]] = outputs
    return found, unmatched
