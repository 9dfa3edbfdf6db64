"""Giving a source its labels, and numbering its classes.

Sorting the class names may not give the numbers that the user means. A function that doubts so returns a sentence on
what is wrong, or None. A doubt does not matter once the classes are named.
"""

import itertools
import math
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from augtta.checks import require
from augtta.data.cells import plain_label
from augtta.data.folders import class_folders, is_image
from augtta.data.sources.protocol import Source
from augtta.devices import CPU, move
from augtta.documents import suggest

_MOST_NUMBERED_CLASSES = 10**6
_ANNOTATION_SUFFIXES = (".npy", ".npz", ".nii", ".nii.gz", ".mat", ".pt", ".json", ".xml", ".txt")
_INDEX = re.compile(r"0|-?[1-9]\d{0,5}")  # a whole number below a million, without leading zeros
_FRACTION = re.compile(r"[-+]?(\d*[.,]\d+|\d+\.|\d+(?=[eE][-+]))([eE][-+]?\d+)?\s?%?")
_MISSING = re.compile(r"|na|n/a|n\.a\.|nan|null|<na>|\\n|\?+|#n/a|#nv|#[a-z/0]+[!?]", re.IGNORECASE)
_TRAINING = re.compile(r"(?<![a-z])train", re.IGNORECASE)
_ROWS = list | tuple | set | frozenset | np.ndarray
_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

Classes = Sequence[str] | Mapping[str, Any] | str | os.PathLike[str]
"""Names in index order, a mapping from names to indices, or a folder of classes. For named targets, such by name."""
LabelType = Literal["class", "float", "multilabel"] | None
LabelTypes = LabelType | Mapping[str, LabelType]


def as_sequence(values: Any) -> Sequence[Any]:
    """The values by position. A pandas Series' own index need not count from 0, and Arrow wraps each of its values."""
    if hasattr(values, "to_pylist"):
        return values.to_pylist()
    return (
        values if isinstance(values, list | tuple) else values.tolist() if hasattr(values, "tolist") else list(values)
    )


def type_of(types: LabelTypes, target: str | None) -> LabelType:
    """That of one target."""
    kind = types.get(target or "") if isinstance(types, Mapping) else types
    require(("label_type", kind, kind in (None, "class", "float", "multilabel"), '"class", "float" or "multilabel"'))
    return kind


def with_labels(source: Source, labels: Any, types: LabelTypes = None, others: Collection[Any] = ()) -> Source:
    """The source with one label for each image, by position. Words are numbered in text order, with the ``others``."""
    if labels is None or labels is False:
        return source
    if isinstance(labels, Mapping) and labels and all(is_listing(own) for own in labels.values()):
        return named(source, {name: with_labels(source, own, type_of(types, name)) for name, own in labels.items()})
    if not is_listing(labels):
        raise TypeError(
            f"Expected one label for each image, in their order, or a dict of such lists, got a "
            f"{type(labels).__name__}. A label file goes with a folder of images."
        )
    if len(labels) != len(source):
        raise ValueError(f"There are {len(labels)} labels for {len(source)} images.")
    kind = type_of(types, None)
    if hasattr(labels, "columns"):
        return _from_frame(source, labels, kind)
    if not (isinstance(labels, Tensor) or (isinstance(labels, np.ndarray) and labels.dtype.kind in "biuf")):
        if (categories := getattr(getattr(labels, "dtype", None), "categories", None)) is not None:
            others = [*others, *categories]  # a fold keeps the categories of its whole table
        labels = as_sequence(labels)
        if kind == "multilabel" or isinstance(labels[0], _ROWS):
            return _from_rows(source, labels, kind, others)
        _refuse_missing(source, [_is_missing(label) for label in labels])
        if kind == "float":
            return replace(source, labels=as_floats(source, labels))
        if any(isinstance(label, str | os.PathLike) for label in labels):
            return _from_text(source, [str(label) for label in labels], others)
    return _from_numbers(source, labels, kind, others)


def with_indices(source: Source, labels: Sequence[Any], classes: Sequence[str]) -> Source:
    """The source with an index into these classes for each image, or a list of indices."""
    if isinstance(labels[0], _ROWS):
        labelled = _from_lists(source, _split(labels), [len(classes) - 1])
    else:
        labelled = with_labels(source, labels, None, [len(classes) - 1])
    return (
        replace(labelled, classes=list(classes), numbered=False) if len(labelled.classes) == len(classes) else labelled
    )


def is_listing(values: Any) -> bool:
    """Whether it has values by position."""
    return hasattr(values, "__len__") and not isinstance(values, str | bytes | os.PathLike | Mapping | set)


def named(source: Source, parts: Mapping[str, Source]) -> Source:
    """The source with the labels of each part, under its name."""
    doubts = (f"{name}: {part.doubt}" for name, part in parts.items() if part.doubt)
    return replace(
        source,
        labels={name: part.labels for name, part in parts.items()},
        classes_by_target={name: part.classes for name, part in parts.items()},
        doubt_by_target={name: part.doubt for name, part in parts.items()},
        doubt=next(doubts, None),
    )


def _is_missing(label: Any) -> bool:
    """None, or one of the values by which pandas marks an empty cell."""
    return label is None or (isinstance(label, float) and math.isnan(label)) or type(label).__name__ == "NAType"


def _refuse_missing(source: Source, missing: list[bool]) -> None:
    if any(missing):
        name = source.name(missing.index(True))
        raise ValueError(f"Image {name} has no label ({sum(missing)} in all). Leave out the images that have none.")


def class_names(cells: Collection[Any], kind: LabelType) -> list[str]:
    """The sorted classes among cells, some of which may be empty."""
    labels = itertools.chain(*_split(cells)) if kind == "multilabel" else cells
    return sorted(name for name in {str(own) for own in labels if not _is_missing(own)} if not _MISSING.fullmatch(name))


def _from_text(source: Source, labels: list[str], others: Collection[Any]) -> Source:
    names = sorted({*labels, *class_names(others, None)})
    if all(map(_INDEX.fullmatch, names)):
        return _from_numbers(source, list(map(int, labels)), None, names)
    if all("." in name and (is_image(name) or name.lower().endswith(_ANNOTATION_SUFFIXES)) for name in names):
        raise ValueError(
            f"The labels are files, such as {names[0]}, where classes were expected. Give them as masks= or boxes=."
        )
    indices = {name: index for index, name in enumerate(names)}
    numbers = torch.from_numpy(np.array([indices[label] for label in labels], np.int64))
    return replace(source, labels=numbers, classes=names, doubt=_doubt_names(names))


def _from_numbers(source: Source, labels: Any, kind: LabelType, others: Collection[Any] = ()) -> Source:
    values = move(labels, CPU) if isinstance(labels, Tensor) else torch.tensor(np.asarray(labels))
    if values.ndim == 1:
        _refuse_missing(source, values.isnan().tolist())
    if kind in ("float", "multilabel") or (values.dtype == torch.float64 and not isinstance(labels, Tensor)):
        values = values.float()
    if kind == "multilabel":
        if values.ndim != 2 or not 0 <= values.min() <= values.max() <= 1:
            return _from_lists(source, values.reshape(len(values), -1).long().tolist(), others)
        return replace(source, labels=values, classes=[str(index) for index in range(values.shape[1])], numbered=True)
    if kind == "class" and (values.ndim != 1 or (values.is_floating_point() and (values % 1).any())):
        raise ValueError('With label_type="class", each image needs one whole number or one name.')
    if kind != "class" and (values.ndim != 1 or values.is_floating_point()):
        return replace(source, labels=values)
    largest = max([int(values.max()), *(int(name) for name in class_names(others, None) if name.isdecimal())])
    count = min(largest + 1, _MOST_NUMBERED_CLASSES)
    return replace(source, labels=values.long(), classes=[str(index) for index in range(count)], numbered=True)


def _from_frame(source: Source, frame: Any, kind: LabelType) -> Source:
    """Columns of numbers, as one row for each image."""
    names = [str(name) for name in getattr(frame, "column_names", frame.columns)]
    values = np.asarray(frame)
    if values.dtype.kind not in "biuf":
        advice = "A table of labels must hold numbers. For named targets, pass a dict of its columns."
        values = torch.stack([as_floats(source, column.tolist(), advice) for column in values.T], 1).numpy()
    return replace(_from_numbers(source, values, kind), classes=names, numbered=False)


def _from_rows(source: Source, rows: Sequence[Any], kind: LabelType, others: Collection[Any]) -> Source:
    """For several values to an image: a row of numbers each, or the image's classes."""
    lists = _split(rows)
    are_numbers = not any(isinstance(label, str) for own in lists for label in own)
    if are_numbers and len(set(map(len, lists))) == 1 and lists[0] and not isinstance(rows[0], set | frozenset):
        return _from_numbers(source, lists, kind, others)
    if kind not in (None, "multilabel"):
        raise ValueError(f'With label_type="{kind}", each image needs as many numbers as the others.')
    return _from_lists(source, lists, others)


def _split(cells: Collection[Any]) -> list[list[Any]]:
    """Each cell's labels. Text is split at bars, semicolons or commas, and at spaces if no cell has any of these."""
    text = "".join(cell for cell in cells if isinstance(cell, str))
    mark = next((mark for mark in "|;," if mark in text), None)
    lists = []
    for cell in cells:
        if isinstance(cell, str):
            is_list = cell.startswith("[") and cell.endswith("]")  # as pandas saves one
            parts = (part.strip(" '\"") for part in (cell[1:-1] if is_list else cell).split(mark))
            lists.append([plain_label(part) for part in parts if part])
        else:
            lists.append(list(as_sequence(cell)) if isinstance(cell, _ROWS) else [] if _is_missing(cell) else [cell])
    return lists


def _from_lists(source: Source, lists: list[list[Any]], others: Collection[Any]) -> Source:
    """A row of zeros and ones for each image, from its classes."""
    labels = [str(label) for own in lists for label in own]
    if not labels:
        raise ValueError("No image has a label.")
    flat = _from_text(source, labels, class_names(others, "multilabel"))
    if flat.labels.min() < 0:
        raise ValueError(f"Several labels to an image are classes from 0, or zeros and ones, got {flat.labels.min()}.")
    matrix = torch.zeros(len(lists), len(flat.classes))
    matrix[np.repeat(np.arange(len(lists)), [len(own) for own in lists]), flat.labels] = 1
    return replace(flat, labels=matrix)


def as_floats(source: Source, cells: Sequence[Any], advice: str = "") -> Tensor:
    """One number for each image. Text may have a decimal comma."""
    with_comma = [cell for cell in cells if isinstance(cell, str) and "," in cell]
    if with_comma and all(map(_THOUSANDS.fullmatch, with_comma)):
        raise ValueError(f"The comma of {with_comma[0]!r} may mark decimals or thousands. Write a point, or none.")
    values = np.empty(len(cells), np.float32)
    for index, cell in enumerate(cells):
        text = unicodedata.normalize("NFKC", str(cell)).lower().replace(",", ".").replace("−", "-")
        try:
            values[index] = math.nan if _is_missing(cell) or _MISSING.fullmatch(text) else _TRUTH.get(text, text)
        except ValueError:
            raise ValueError(
                f"Image {source.name(index)} has the label {cell!r}, which is no number. {advice}".strip()
            ) from None
    _refuse_missing(source, (~np.isfinite(values)).tolist())
    return torch.from_numpy(values)


def for_each_target(source: Source, change: Callable[[Source, str | None], Source]) -> Source:
    """Change the source as if it had only one of its named targets, for each in turn. An only target has no name."""
    if not isinstance(source.labels, Mapping):
        return change(source, None)
    parts = {}
    for name, classes in source.classes_by_target.items():
        numbered = all(own == str(index) for index, own in enumerate(classes))
        doubt = source.doubt_by_target[name]
        part = replace(source, labels=source.labels[name], classes=classes, numbered=numbered, doubt=doubt)
        parts[name] = change(part, name)
    return named(source, parts)


def with_fractions_as_floats(source: Source, kind: LabelType) -> Source:
    """Labels such as 0.25, which were read as names since ``classes`` might have listed them, as numbers."""
    if kind or not (source.doubt and getattr(source.labels, "ndim", 0) == 1 and _are_fractions(source.classes)):
        return source
    floats = as_floats(source, [source.classes[label] for label in source.labels.tolist()])
    return replace(source, labels=floats, classes=(), doubt=None)


def with_classes(source: Source, classes: Classes) -> Source:
    """The source with its labels or, if it has none, its objects numbered as ``classes`` has them."""
    if isinstance(source.labels, Mapping):
        if not (isinstance(classes, Mapping) and classes.keys() <= source.labels.keys()):
            targets = ", ".join(source.labels)
            raise ValueError(f"For named targets, classes= is a dict with the classes of some of {targets}.")
        given: Mapping[Any, Any] = classes
        return for_each_target(source, lambda part, name: with_classes(part, given[name]) if name in given else part)
    names, indices = _read_classes(classes)
    source = replace(source, doubt=None)
    if source.labels is None and (objects := source.objects) is not None:
        table = _renumbering(source, np.unique(objects.labels).tolist(), names, indices)
        ids = {int(table[label]): own for label, own in objects.category_ids.items() if table[label] >= 0}
        objects = replace(objects, labels=table.numpy()[objects.labels], classes=names, category_ids=ids)
        return replace(source, objects=objects, classes=names)
    if source.labels is None or not source.classes:
        return replace(source, classes=names)
    if source.labels.ndim == 2:
        used = source.labels.any(0).nonzero()[:, 0]
        matrix = source.labels.new_zeros(len(source), len(names))
        matrix[:, _renumbering(source, used.tolist(), names, indices)[used]] = source.labels[:, used]
        return replace(source, labels=matrix, classes=names)
    table = _renumbering(source, source.labels.unique().tolist(), names, indices)
    labels = torch.where(source.labels < 0, source.labels, table[source.labels.clamp_min(0)])
    return replace(source, labels=labels, classes=names)


def _read_classes(classes: Classes) -> tuple[list[str], dict[str, int]]:
    """The names by index, and the index of each name."""
    if isinstance(classes, str | os.PathLike):
        classes = class_folders(Path(classes))
    indices = (
        dict(classes) if isinstance(classes, Mapping) else {str(name): index for index, name in enumerate(classes)}
    )
    if len(indices) != len(classes) or not indices or min(indices.values()) < 0:
        raise ValueError("classes must name each class once, with indices from 0.")
    names = [str(index) for index in range(max(indices.values()) + 1)]
    for name, index in reversed(indices.items()):
        names[index] = name
    return names, {unicodedata.normalize("NFC", name): index for name, index in indices.items()} | indices


def _renumbering(source: Source, used: list[int], names: list[str], indices: dict[str, int]) -> Tensor:
    """The new index of each of the source's classes, or −1. Those that are ``used`` must have one."""
    if numerals := all(name.isdecimal() for name in indices):  # a spreadsheet may have dropped the zeros of 001
        indices = {name.lstrip("0") or "0": index for name, index in indices.items()} | indices
    if missing := [source.classes[label] for label in used if label >= 0 and source.classes[label] not in indices]:
        if source.numbered and not numerals and len(source.classes) <= len(names):
            return torch.arange(len(source.classes), device=CPU)
        raise ValueError(
            f"The data has the class {missing[0]!r}, which classes does not name. {suggest(missing[0], indices)}"
        )
    return torch.tensor([indices.get(name, -1) for name in source.classes], dtype=torch.int64, device=CPU)


def _is_number(name: str) -> bool:
    return _is_fraction(name) or bool(re.fullmatch(r"-?(0|[1-9]\d*)", name))


def _is_fraction(name: str) -> bool:
    return bool(_FRACTION.fullmatch(unicodedata.normalize("NFKC", name).replace("−", "-")))


def _are_fractions(names: Sequence[str]) -> bool:
    return all(map(_is_number, names)) and any(map(_is_fraction, names))


def _doubt_names(names: Sequence[str]) -> str | None:
    """For the distinct labels of a data set, not all of which are indices."""
    if missing := [name for name in names if _MISSING.fullmatch(name)]:
        return f"The label {missing[0]!r} marks a missing value. Leave out the images that have no label."
    others = [name for name in names if not _INDEX.fullmatch(name)]
    if not others:
        return None
    if _are_fractions(names):
        return f"Labels such as {others[0]!r} are fractions, where classes were expected."
    odd = [name for name in names if not _is_number(name)]
    if 2 * len(odd) <= len(names) and any(map(_is_fraction, names)):
        return f"The labels are numbers, except for some such as {odd[0]!r}. Write those plainly or leave them out."
    padded = all(name.isdecimal() and len(name) == len(names[0]) for name in names)
    if 2 * len(others) <= len(names) and not padded:
        return f"The labels are class indices, except for some such as {others[0]!r}. Correct those or leave them out."
    return None


def training_sets_beside(path: Path) -> Iterator[Path]:
    """What stands to ``path`` as ``train`` does to ``val``, or ``train/images`` to ``val/images``."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolving a link would lead away from its neighbours)
    if _TRAINING.search(path.name):
        return
    for other in sorted(path.parent.glob("*")):
        if _TRAINING.search(other.name):
            yield other
    if not _TRAINING.search(path.parent.name):
        for other in sorted(path.parent.parent.glob("*")):
            if _TRAINING.search(other.name):
                yield other / path.name


def doubt_beside(path: Path, names: Sequence[str], training_sets: Mapping[Path, Sequence[str]]) -> str | None:
    """For the sorted classes of the data at ``path``, given those of the training sets beside it."""
    related = {other: theirs for other, theirs in training_sets.items() if set(theirs) & set(names)}
    doubt = None
    for other, theirs in related.items():
        pairs = enumerate(zip(names, theirs, strict=False))
        index = next((index for index, (ours, other_name) in pairs if ours != other_name), None)
        if index is None:
            return None
        doubt = (
            f"{path} has other classes than {other}, so class {index} would be {names[index]!r} here "
            f"and {theirs[index]!r} there."
        )
    return doubt
