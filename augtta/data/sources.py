"""A data set's images and labels, wherever they lie."""

import contextlib
import logging
import os
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import datasets

from augtta.batch import ImageBatch
from augtta.data.folders import Paths, check_folder, class_folders, is_image, read_class_folders, walk
from augtta.data.label_files import read_labels
from augtta.data.numbering import doubt_beside, doubt_names, is_index, training_sets_beside
from augtta.documents import suggest

_log = logging.getLogger("augtta")

_MOST_NUMBERED_CLASSES = 10**6
_ANNOTATION_SUFFIXES = (".npy", ".npz", ".nii", ".nii.gz", ".mat", ".pt", ".json", ".xml", ".txt")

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
    doubt: str | None = None
    """Why the order of `classes` may not be the one that is meant."""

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
    data: Any, labels: Any = None, classes: Classes | None = None, label_column: str | None = None
) -> Source:
    """Data whose labels are ready to train on. See `ImageLoader` for the arguments."""
    if isinstance(data, Source):
        return data if classes is None else _with_classes(data, classes)
    source = read_source(data, labels, label_column)
    if classes is not None:
        source = _with_classes(source, classes)
    if source.doubt:
        raise ValueError(f"{source.doubt} To say what the classes are, list them or their folder as classes=.")
    if source.unlisted:
        total = len(source) + source.unlisted
        _log.warning(
            "Left out %d of the %d images in %s, which have no row in %s.", source.unlisted, total, data, labels
        )
    return source


def read_source(data: Any, labels: Any = None, label_column: str | None = None, split: str = "train") -> Source:
    """Data whose classes are yet to be matched to a model's. ``split`` is the default for a data set by name."""
    if label_column is not None and not isinstance(labels, str | os.PathLike):
        raise ValueError("A label column needs a label file (--labels, labels=).")
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], str | os.PathLike):
        data, labels = data
    if isinstance(data, str) and not Path(data).exists() and data.lower().partition(":")[0] in NAMED:
        if labels is not None and labels is not False:
            raise ValueError(f"{data} comes with its labels. For others, give its images as a folder or an array.")
        name, _, chosen = data.lower().partition(":")
        source = _by_name(name, chosen or split)
        return Source(source.images) if labels is False else source
    if isinstance(data, str | os.PathLike):
        return _on_disk(Path(data).expanduser(), labels, label_column)
    if _is_column(data):
        data = data.tolist()
    if isinstance(data, Tensor | np.ndarray):
        return _in_memory(data, labels)
    if isinstance(data, Sequence) and data and isinstance(data[0], str | os.PathLike):
        return _labelled([os.fspath(path) for path in data], labels)
    raise TypeError(
        "Expected a folder, a data set's name, a list of files, or a tensor or array, got "
        f"{type(data).__name__}. For a Dataset, use wrap."
    )


def _is_column(values: Any) -> bool:
    """Whether it is a one-dimensional array or a pandas Series, whose own index need not count from 0."""
    return getattr(values, "ndim", None) == 1 and not isinstance(values, Tensor)


def _on_disk(root: Path, labels: Any, column: str | None) -> Source:
    if labels is None:
        return _from_class_folders(root)
    check_folder(root)
    if not (files := list(walk(root))):
        raise ValueError(f"{root} holds no images.")
    if labels is False:
        return Source(Paths(root, files))
    if not isinstance(labels, str | os.PathLike):
        raise TypeError(
            "The labels of a folder are a file. To give them as a list, give the images as a list of paths too."
        )
    return _from_label_file(root, files, Path(labels), column)


def _from_class_folders(root: Path) -> Source:
    paths, indices, names = read_class_folders(root)
    training_sets = {}
    for other in training_sets_beside(root):
        with contextlib.suppress(OSError, ValueError):  # not a folder of classes
            training_sets[other] = class_folders(other)
    return Source(paths, torch.from_numpy(indices), names, doubt=doubt_beside(root, names, training_sets))


def _from_label_file(root: Path, files: list[str], path: Path, column: str | None) -> Source:
    if path.is_dir():
        raise ValueError(f"The labels {path} are a folder, where a table was expected. For masks or boxes, use wrap.")
    table = read_labels(path, root, files, column)
    listed = sorted(table.labels)
    source = _labelled(Paths(root, (files[index] for index in listed)), [table.labels[index] for index in listed])
    doubt = source.doubt and f"{path}: {source.doubt}"
    if not (doubt or source.numbered):
        others = (other for other in training_sets_beside(path) if other.suffix == path.suffix)
        doubt = doubt_beside(path, source.classes, {other: table.classes_in(other) for other in others})
    return replace(source, unlisted=len(files) - len(listed), doubt=doubt)


def _labelled(images: Any, labels: Any) -> Source:
    if labels is None or labels is False:
        return Source(images)
    if isinstance(labels, str | os.PathLike | Mapping):
        raise TypeError(
            f"Expected one label for each image, in their order, got a {type(labels).__name__}. "
            "A label file goes with a folder of images."
        )
    if len(labels) != len(images):
        raise ValueError(f"There are {len(labels)} labels for {len(images)} images.")
    if _is_column(labels) and np.asarray(labels).dtype.kind not in "biuf":
        labels = labels.tolist()
    if isinstance(labels, Sequence):
        _refuse_missing(images, [_is_missing(label) for label in labels])
        if any(isinstance(label, str | os.PathLike) for label in labels):
            return _from_text(images, [str(label) for label in labels])
    return _from_numbers(images, labels)


def _is_missing(label: Any) -> bool:
    """None, or one of the values by which pandas marks an empty cell."""
    return label is None or (isinstance(label, float) and np.isnan(label)) or type(label).__name__ == "NAType"


def _refuse_missing(images: Any, missing: list[bool]) -> None:
    if any(missing):
        name = Source(images).name(missing.index(True))
        raise ValueError(f"Image {name} has no label ({sum(missing)} in all). Leave out the images that have none.")


def _from_text(images: Any, labels: list[str]) -> Source:
    names = sorted(set(labels))
    if all(map(is_index, names)):
        return _from_numbers(images, [int(label) for label in labels])
    if all("." in name and (is_image(name) or name.lower().endswith(_ANNOTATION_SUFFIXES)) for name in names):
        raise ValueError(
            f"The labels are files, such as {names[0]}, where classes were expected. "
            "For masks or boxes, read them in a Dataset and use wrap."
        )
    indices = {name: index for index, name in enumerate(names)}
    return Source(images, torch.tensor([indices[label] for label in labels]), names, doubt=doubt_names(names))


def _from_numbers(images: Any, labels: Any) -> Source:
    values = labels.cpu() if isinstance(labels, Tensor) else torch.tensor(np.asarray(labels))
    if values.ndim == 1:
        _refuse_missing(images, values.isnan().tolist())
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
