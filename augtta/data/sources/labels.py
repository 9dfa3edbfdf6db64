"""Giving a source its labels, and numbering its classes.

Sorting the class names may not give the numbers that the user means. A function that doubts so returns a sentence on
what is wrong, or None. A doubt does not matter once the classes are named.
"""

import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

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

Classes = Sequence[str] | Mapping[str, int] | str | os.PathLike[str]


def is_column(values: Any) -> bool:
    """Whether it is a one-dimensional array or a pandas Series, whose own index need not count from 0."""
    return getattr(values, "ndim", None) == 1 and not isinstance(values, Tensor)


def with_labels(source: Source, labels: Any) -> Source:
    """The source with one label for each image, by position. Words are numbered in text order."""
    if labels is None or labels is False:
        return source
    if isinstance(labels, str | os.PathLike | Mapping):
        raise TypeError(
            f"Expected one label for each image, in their order, got a {type(labels).__name__}. "
            "A label file goes with a folder of images."
        )
    if len(labels) != len(source):
        raise ValueError(f"There are {len(labels)} labels for {len(source)} images.")
    if is_column(labels) and np.asarray(labels).dtype.kind not in "biuf":
        labels = labels.tolist()
    if isinstance(labels, Sequence):
        _refuse_missing(source, [_is_missing(label) for label in labels])
        if any(isinstance(label, str | os.PathLike) for label in labels):
            return _from_text(source, [str(label) for label in labels])
    return _from_numbers(source, labels)


def _is_missing(label: Any) -> bool:
    """None, or one of the values by which pandas marks an empty cell."""
    return label is None or (isinstance(label, float) and np.isnan(label)) or type(label).__name__ == "NAType"


def _refuse_missing(source: Source, missing: list[bool]) -> None:
    if any(missing):
        name = source.name(missing.index(True))
        raise ValueError(f"Image {name} has no label ({sum(missing)} in all). Leave out the images that have none.")


def _from_text(source: Source, labels: list[str]) -> Source:
    names = sorted(set(labels))
    if all(map(_INDEX.fullmatch, names)):
        return _from_numbers(source, [int(label) for label in labels])
    if all("." in name and (is_image(name) or name.lower().endswith(_ANNOTATION_SUFFIXES)) for name in names):
        raise ValueError(
            f"The labels are files, such as {names[0]}, where classes were expected. "
            "For masks or boxes, read them in a Dataset and use wrap."
        )
    indices = {name: index for index, name in enumerate(names)}
    return replace(
        source, labels=torch.tensor([indices[label] for label in labels]), classes=names, doubt=_doubt_names(names)
    )


def _from_numbers(source: Source, labels: Any) -> Source:
    values = move(labels, CPU) if isinstance(labels, Tensor) else torch.tensor(np.asarray(labels))
    if values.ndim == 1:
        _refuse_missing(source, values.isnan().tolist())
    if values.ndim != 1 or values.is_floating_point():
        return replace(source, labels=values)
    count = min(int(values.max()) + 1, _MOST_NUMBERED_CLASSES)
    return replace(source, labels=values.long(), classes=[str(index) for index in range(count)], numbered=True)


def with_classes(source: Source, classes: Classes) -> Source:
    """The source with its labels numbered as ``classes`` has them."""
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
    source = replace(source, doubt=None)
    indices = {unicodedata.normalize("NFC", name): index for name, index in indices.items()} | indices
    if source.labels is None or not source.classes:
        return replace(source, classes=names)
    if numerals := all(name.isdecimal() for name in indices):  # a spreadsheet may have dropped the zeros of 001
        indices = {name.lstrip("0") or "0": index for name, index in indices.items()} | indices
    used = [source.classes[index] for index in source.labels.unique().tolist() if index >= 0]
    if missing := [name for name in used if name not in indices]:
        if source.numbered and not numerals and len(source.classes) <= len(names):
            return replace(source, classes=names)
        raise ValueError(
            f"The data has the class {missing[0]!r}, which classes does not name. {suggest(missing[0], indices)}"
        )
    table = torch.tensor([indices.get(name, -1) for name in source.classes], device=source.labels.device)
    return replace(
        source, labels=torch.where(source.labels < 0, source.labels, table[source.labels.clamp_min(0)]), classes=names
    )


def _doubt_names(names: Sequence[str]) -> str | None:
    """For the distinct labels of a data set, not all of which are indices."""
    if missing := [name for name in names if _MISSING.fullmatch(name)]:
        return f"The label {missing[0]!r} marks a missing value. Leave out the images that have no label."
    others = [name for name in names if not _INDEX.fullmatch(name)]
    if all(_FRACTION.fullmatch(name) for name in others):
        return (
            f"Labels such as {others[0]!r} are fractions, where classes were expected. "
            "For a regression, give ImageLoader a list of files and a list of floats."
        )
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
