"""One file for each image: listed, in class folders, or in a folder with a label file."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from augtta.data.decoding import ImageError
from augtta.data.folders import PackedPaths, check_folder, class_folders, read_class_folders, walk
from augtta.data.label_files import LabelFile
from augtta.data.sources.labels import doubt_beside, training_sets_beside, with_labels
from augtta.data.sources.protocol import Source


class FileSource(Source):
    """Each of its `images` is a file's path, or its contents."""

    def read(self, index: int) -> dict[str, Any]:
        file = self.images[index]
        try:
            return {"image": Path(file).read_bytes() if isinstance(file, str | os.PathLike) else file}
        except (OSError, ValueError) as error:
            raise ImageError(str(file), getattr(error, "strerror", None) or str(error)) from error

    def name(self, index: int) -> str:
        file = self.images[index]
        return str(file) if isinstance(file, str | os.PathLike) else f"number {index} of the batch"


def from_folder(root: Path, labels: Any, column: str | None) -> Source:
    """``labels`` is a label file, False for none, or None for class folders."""
    check_folder(root)
    if labels is None:
        return _from_class_folders(root)
    if not (files := list(walk(root))):
        raise ValueError(f"{root} holds no images.")
    if labels is False:
        return FileSource(PackedPaths(root, files))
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
    return FileSource(paths, torch.from_numpy(indices), names, doubt=doubt_beside(root, names, training_sets))


def _from_label_file(root: Path, files: list[str], path: Path, column: str | None) -> Source:
    if path.is_dir():
        raise ValueError(f"The labels {path} are a folder, where a table was expected. For masks or boxes, use wrap.")
    table = LabelFile(path, root, files, column)
    listed = sorted(table.labels)
    paths = PackedPaths(root, (files[index] for index in listed))
    source = with_labels(FileSource(paths), [table.labels[index] for index in listed])
    doubt = source.doubt and f"{path}: {source.doubt}"
    if not (doubt or source.numbered):
        others = (other for other in training_sets_beside(path) if other.suffix == path.suffix)
        doubt = doubt_beside(path, source.classes, {other: table.classes_in(other) for other in others})
    return replace(source, unlisted=len(files) - len(listed), doubt=doubt)
