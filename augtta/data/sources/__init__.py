"""Data sets behind one protocol. Each kind has a file here, and `read_source` chooses among them."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision import datasets

from augtta.data.sources.files import FileSource, from_folder
from augtta.data.sources.labels import Classes, is_column, with_classes, with_labels
from augtta.data.sources.memory import TensorSource
from augtta.data.sources.protocol import Source

NAMED = {
    "mnist": datasets.MNIST,
    "fashion-mnist": datasets.FashionMNIST,
    "kmnist": datasets.KMNIST,
    "cifar10": datasets.CIFAR10,
    "cifar100": datasets.CIFAR100,
    "svhn": datasets.SVHN,
    "stl10": datasets.STL10,
    "imagenette": datasets.Imagenette,
}


def open_source(
    data: Any, labels: Any = None, classes: Classes | None = None, label_column: str | None = None
) -> Source:
    """Data whose labels are ready to train on. See `ImageLoader` for the arguments."""
    if isinstance(data, Source):
        return data if classes is None else with_classes(data, classes)
    source = read_source(data, labels, label_column)
    if classes is not None:
        source = with_classes(source, classes)
    if source.doubt:
        raise ValueError(f"{source.doubt} To say what the classes are, list them or their folder as classes=.")
    if source.unlisted:
        total = len(source) + source.unlisted
        logging.getLogger("augtta").warning(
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
        source = _from_name(name, chosen or split)
        return type(source)(source.images) if labels is False else source
    if isinstance(data, str | os.PathLike):
        return from_folder(Path(data).expanduser(), labels, label_column)
    if is_column(data):
        data = data.tolist()
    if isinstance(data, torch.Tensor | np.ndarray):
        return with_labels(TensorSource.of(data), labels)
    if isinstance(data, Sequence) and data and isinstance(data[0], str | os.PathLike):
        return with_labels(FileSource([os.fspath(path) for path in data]), labels)
    raise TypeError(
        "Expected a folder, a data set's name, a list of files, or a tensor or array, got "
        f"{type(data).__name__}. For a Dataset, use wrap."
    )


def _from_name(name: str, split: str) -> Source:
    if split not in ("train", "test", "val"):
        raise ValueError(f"{name} has the splits train and test, not {split!r}.")
    root = Path(os.environ.get("AUGTTA_DATA", Path.home() / ".cache" / "augtta"))
    try:
        return _download(name, root, train=split == "train")
    except (OSError, RuntimeError) as error:
        raise OSError(
            f"Cannot get {name} into {root} (set AUGTTA_DATA to change that): {str(error).splitlines()[0]}"
        ) from error


def _download(name: str, root: Path, train: bool) -> Source:
    """A split of one of torchvision's data sets, which is fetched unless ``root`` has it."""
    if name == "imagenette":
        if not (root / "imagenette2").is_dir():
            NAMED[name](root, download=True)
        return from_folder(root / "imagenette2" / ("train" if train else "val"), labels=None, column=None)
    if name in ("svhn", "stl10"):  # whose arrays have their channels first, as a tensor does
        found = NAMED[name](root, split="train" if train else "test", download=True)
        source = with_labels(TensorSource.of(torch.from_numpy(found.data)), found.labels)
    else:
        found = NAMED[name](root, train=train, download=True)
        source = with_labels(TensorSource.of(found.data), found.targets)
    return replace(source, classes=getattr(found, "classes", source.classes))
