"""A data set's images and labels, wherever they lie."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import datasets

from augtta.batch import ImageBatch
from augtta.data.folders import Paths, check_folder, class_folders, read_class_folders, walk
from augtta.data.label_files import read_labels
from augtta.documents import suggest

_MOST_NUMBERED_CLASSES = 10**6

Classes = Sequence[str] | Mapping[str, int] | str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Source:
    """Files or an (N,C,H,W) tensor, with labels that index `classes`."""

    images: Paths | Sequence[str] | Tensor
    labels: Tensor | None = None
    classes: Sequence[str] = ()
    numbered: bool = False
    """Whether the labels were given as numbers, and not found by sorting names."""
    unlisted: int = 0
    """How many images of the folder the label file leaves out."""

    def __len__(self) -> int:
        return len(self.images)

    def take(self, indices: np.ndarray) -> "Source":
        """Some of the images."""
        images = self.images[indices] if isinstance(self.images, Tensor) else [self.images[own] for own in indices]
        return replace(self, images=images, labels=None if self.labels is None else self.labels[indices])

    def name(self, index: int) -> str:
        """What messages and reports call an image."""
        return str(index) if isinstance(self.images, Tensor) else self.images[index]


def open_source(
    data: Any, labels: Any = None, classes: Classes | None = None, label_column: str | None = None, split: str = "train"
) -> Source:
    """See `ImageLoader`. ``split`` is the default for a data set by name."""
    if label_column is not None and not isinstance(labels, str | os.PathLike):
        raise ValueError("A label column needs a label file (--labels, labels=).")
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str | os.PathLike):
        data, labels = data
    if isinstance(data, Source):
        source = data
    elif isinstance(data, Tensor | np.ndarray):
        source = _in_memory(data, labels)
    elif isinstance(data, str) and not Path(data).exists() and data.lower().partition(":")[0] in NAMED:
        name, _, chosen = data.lower().partition(":")
        source = _by_name(name, chosen or split)
    elif isinstance(data, str | os.PathLike):
        source = _on_disk(Path(data).expanduser(), labels, label_column)
    elif isinstance(data, Sequence) and data and isinstance(data[0], str | os.PathLike):
        source = _labelled([os.fspath(path) for path in data], labels)
    else:
        raise TypeError(
            "Expected a folder, a data set's name, a list of files, or a tensor or array, got "
            f"{type(data).__name__}. For a Dataset, use wrap."
        )
    return source if classes is None else _with_classes(source, classes)


def _on_disk(root: Path, labels: Any, column: str | None) -> Source:
    if labels is None:
        paths, indices, names = read_class_folders(root)
        return Source(paths, torch.from_numpy(indices), names)
    check_folder(root)
    if not (files := list(walk(root))):
        raise ValueError(f"{root} holds no images.")
    if labels is False:
        return Source(Paths(root, files))
    if not isinstance(labels, str | os.PathLike):
        raise TypeError(
            "The labels of a folder are a file. To give them as a list, give the images as a list of paths too."
        )
    found = sorted(read_labels(Path(labels), root, files, column).items())
    source = _labelled(Paths(root, (files[index] for index, _ in found)), [label for _, label in found])
    return replace(source, unlisted=len(files) - len(found))


def _labelled(images: Any, labels: Any) -> Source:
    if labels is None or labels is False:
        return Source(images)
    if len(labels) != len(images):
        raise ValueError(f"There are {len(labels)} labels for {len(images)} images.")
    if isinstance(labels[0], str):
        names = sorted(set(labels))
        if not all(re.fullmatch(r"0|-?[1-9]\d{0,5}", name) for name in names):
            indices = {name: index for index, name in enumerate(names)}
            return Source(images, torch.tensor([indices[label] for label in labels]), names)
        labels = [int(label) for label in labels]
    values = labels.cpu() if isinstance(labels, Tensor) else torch.tensor(np.asarray(labels))
    if values.ndim != 1 or values.is_floating_point():
        return Source(images, values)
    return Source(
        images,
        values.long(),
        [str(index) for index in range(min(int(values.max()) + 1, _MOST_NUMBERED_CLASSES))],
        numbered=True,
    )


def _in_memory(images: Tensor | np.ndarray, labels: Any) -> Source:
    if images.ndim not in (3, 4):
        raise ValueError(
            f"Images in memory are (N,H,W), an (N,C,H,W) tensor or an (N,H,W,C) array, got {tuple(images.shape)}."
        )
    if images.ndim == 3:
        images = images[:, None] if isinstance(images, Tensor) else images[..., None]
    return _labelled(ImageBatch.of(images).tensor(), labels)


def _with_classes(source: Source, classes: Classes) -> Source:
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


def _arrays(kind: Any) -> Callable[[Path, bool], Source]:
    def load(root: Path, train: bool) -> Source:
        found = kind(root, train=train, download=True)
        return replace(_in_memory(found.data, found.targets), classes=found.classes)

    return load


def _planar(kind: Any) -> Callable[[Path, bool], Source]:
    def load(root: Path, train: bool) -> Source:
        found = kind(root, split="train" if train else "test", download=True)
        source = _in_memory(torch.from_numpy(found.data), found.labels)
        return replace(source, classes=getattr(found, "classes", source.classes))

    return load


def _imagenette(root: Path, train: bool) -> Source:
    split = "train" if train else "val"
    if not (root / "imagenette2").is_dir():
        datasets.Imagenette(root, split, download=True)
    return _on_disk(root / "imagenette2" / split, None, None)


NAMED = {
    "mnist": _arrays(datasets.MNIST),
    "fashion-mnist": _arrays(datasets.FashionMNIST),
    "kmnist": _arrays(datasets.KMNIST),
    "cifar10": _arrays(datasets.CIFAR10),
    "cifar100": _arrays(datasets.CIFAR100),
    "svhn": _planar(datasets.SVHN),
    "stl10": _planar(datasets.STL10),
    "imagenette": _imagenette,
}


def _by_name(name: str, split: str) -> Source:
    if split not in ("train", "test", "val"):
        raise ValueError(f"{name} has the splits train and test, not {split!r}.")
    root = Path(os.environ.get("AUGTTA_DATA", Path.home() / ".cache" / "augtta"))
    try:
        return NAMED[name](root, split == "train")
    except (OSError, RuntimeError) as error:
        raise OSError(
            f"Cannot get {name} into {root} (set AUGTTA_DATA to change that): {str(error).splitlines()[0]}"
        ) from error
