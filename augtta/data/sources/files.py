"""One file for each image: listed, in class folders, or in a folder with a label file."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from augtta.data.decoding import ImageError
from augtta.data.folders import PackedPaths, check_folder, class_folders, list_images, read_class_folders
from augtta.data.label_files import LabelFile
from augtta.data.sources.columns import Columns
from augtta.data.sources.labels import doubt_beside, for_each_target, training_sets_beside
from augtta.data.sources.protocol import Source
from augtta.data.stamps import content_stamp, file_stamp


class FileSource(Source):
    """Each of its `images` and `masks` is a file's path, or its contents."""

    def read(self, index: int) -> dict[str, Any]:
        sample = {"image": self._contents(index, self.images[index])}
        if self.masks is not None:
            sample["mask"] = self._contents(index, self.masks[index])
        return sample

    def _contents(self, index: int, file: Any) -> Any:
        if not _is_path(file):
            return file
        try:
            with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (a Path costs as much as reading a small file)
                return stream.read()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            name = self.name(index)
            raise ImageError(name, reason if str(file) == name else f"{file}: {reason}") from error

    def name(self, index: int) -> str:
        file = self.images[index]
        return str(file) if _is_path(file) else f"number {index} of the batch or list"

    def mask_name(self, index: int) -> str:
        return str(self.masks[index]) if _is_path(self.masks[index]) else "its mask"

    def stamp(self, index: int) -> tuple[str, bytes]:
        files = [self.images[index]] if self.masks is None else [self.images[index], self.masks[index]]
        places, stamps = zip(*map(_stamp, files), strict=True)
        return "\0".join(places), b" ".join(stamps)


def _stamp(file: Any) -> tuple[str, bytes]:
    if _is_path(file):
        return os.path.abspath(file), file_stamp(file)  # noqa: PTH100 (resolving links would cost a call for each folder)
    stamp = content_stamp([file])
    return stamp.hex(), stamp


def _is_path(file: Any) -> bool:
    return isinstance(file, str | os.PathLike)


def from_folder(root: Path, labels: Any, columns: Columns, annotated: bool = False, masks: Any = None) -> Source:
    """``labels`` is a label file, False for none, or None for class folders, which ``annotated`` images lack."""
    check_folder(root)
    if labels is None and not annotated:
        return _from_class_folders(root)
    mask_folder = Path(masks).expanduser() if _is_path(masks) else None
    if mask_folder and mask_folder.resolve() == root.resolve():
        raise ValueError(f"{root} cannot be the folder of the images and of the masks. Give each as a list of paths.")
    files = list_images(root, but=mask_folder)
    if labels is None or labels is False:
        return FileSource(PackedPaths(root, files))
    if not _is_path(labels):
        raise TypeError(
            "The labels of a folder are a file. To give them as a list, give the images as a list of paths too."
        )
    if Path(labels).suffix.lower() == ".json":
        raise ValueError(f"{labels} is JSON, but a label file is a table. Give a COCO file as --boxes (boxes=).")
    return _from_label_file(root, files, Path(labels).expanduser(), columns, annotated)


def _from_class_folders(root: Path) -> Source:
    paths, indices, names = read_class_folders(root)
    training_sets = {}
    for other in training_sets_beside(root):
        with contextlib.suppress(OSError, ValueError):  # not a folder of classes
            training_sets[other] = class_folders(other)
    return FileSource(paths, torch.from_numpy(indices), names, doubt=doubt_beside(root, names, training_sets))


def _from_label_file(root: Path, files: list[str], path: Path, columns: Columns, optional: bool) -> Source:
    if path.is_dir():
        raise ValueError(f"The labels {path} are a folder, where a table was expected. Give it as masks= or boxes=.")
    table = LabelFile(path, root, files, columns.headings, columns.conditions, columns.lists, optional)
    listed = sorted(table.labels)
    unlisted = len(files) - len(table.other_images.union(listed))
    source: Source = FileSource(PackedPaths(root, (files[index] for index in listed)), unlisted=unlisted)
    if not table.columns:
        return source

    def by_column(rows: Any) -> dict[Any, list[str]]:
        return {heading: [row[place] for row in rows] for place, heading in enumerate(table.columns)}

    try:
        source = columns.label(
            source, by_column([table.labels[index] for index in listed]), by_column(table.other_labels)
        )
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None

    def with_doubt(part: Source, target: str | None) -> Source:
        if part.doubt or part.numbered or not part.classes or columns.has_several(target):
            return replace(part, doubt=part.doubt and f"{path}: {part.doubt}")
        others = (other for other in training_sets_beside(path) if other.suffix == path.suffix)
        theirs = {other: columns.classes_among(target, by_column(table.labels_in(other))) for other in others}
        return replace(part, doubt=doubt_beside(path, part.classes, theirs))

    return for_each_target(source, with_doubt)
