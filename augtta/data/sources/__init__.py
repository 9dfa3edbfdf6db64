"""Data sets behind one protocol. Each kind has a file here, and `read_source` chooses among them."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset
from torchvision import datasets

from augtta.checks import require
from augtta.data.cells import Where, read_conditions
from augtta.data.masks import MaskValues, are_mask_values
from augtta.data.objects.table import Segmentation
from augtta.data.orientation import DrawnOn, check_drawn_on
from augtta.data.sources.annotated import Unannotated, with_masks, with_objects
from augtta.data.sources.columns import Columns, LabelColumn
from augtta.data.sources.files import FileSource, from_folder
from augtta.data.sources.labels import (
    Classes,
    LabelTypes,
    as_sequence,
    for_each_target,
    is_listing,
    type_of,
    with_classes,
    with_fractions_as_floats,
    with_labels,
)
from augtta.data.sources.memory import TensorSource
from augtta.data.sources.protocol import Source
from augtta.data.sources.shards import find_shards, from_shards
from augtta.resources import cache_home

_PATH = str | os.PathLike
_FILE = str | os.PathLike | bytes
_MASK_VALUES = "a list with a different whole number or RGB colour for each class, and come with masks="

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


def open_source(data: Any, labels: Any = None, classes: Classes | None = None, **options: Any) -> Source:
    """Data whose labels are ready to train on. ``options`` are those of `read_source`."""
    if isinstance(data, Source):
        if given := [name for name, value in options.items() if value is not None and name != "segmentation"]:
            raise ValueError(f"A source has its samples and their targets already, so it takes no {given[0]}=.")
        return data if classes is None else with_classes(data, classes)
    source = read_source(data, labels, **options)
    if classes is not None:
        source = with_classes(source, classes)
    if source.doubt:
        types = options.get("label_type")
        source = for_each_target(source, lambda part, name: with_fractions_as_floats(part, type_of(types, name)))
    if source.doubt:
        raise ValueError(f"{source.doubt} To say what the classes are, list them or their folder as classes=.")
    if source.unlisted:
        lists = [own for own in (labels, options.get("masks"), options.get("boxes")) if isinstance(own, _PATH)]
        logging.getLogger("augtta").warning(
            "Left out %d of the %d images, which are not in %s.",
            source.unlisted,
            len(source) + source.unlisted,
            " or not in ".join(map(str, lists)),
        )
    return source


def read_source(
    data: Any,
    labels: Any = None,
    label_column: LabelColumn = None,
    split: str = "train",
    *,
    label_type: LabelTypes = None,
    where: Where = None,
    image_column: str | None = None,
    masks: Any = None,
    mask_values: MaskValues | None = None,
    boxes: Any = None,
    segmentation: Segmentation = "masks",
    unannotated: Unannotated = None,
    drawn_on: DrawnOn = None,
) -> Source:
    """Data whose classes are yet to be matched to a model's. No image is opened.

    What a caller finds where:

    - ``source.labels`` and ``source.classes``; for named targets, a dict and ``source.classes_by_target``.
    - ``source.read(index)``: ``{"image": bytes}`` and, with ``masks``, ``"mask": bytes``, as they are stored.
    - ``augtta.data.samples.read_sample(source, index)``: the decoded image with its ``mask``, ``boxes`` (XYXY in the
      upright image's pixels), ``box_labels``, ``iscrowd`` and ``area``. A loader's `RawBatch.targets` has the same
      items, each as a list over the batch.
    - ``source.objects.classes[label]`` and ``source.objects.category_ids[label]``: the name and the COCO category id
      of a box's label. ``source.objects.image_ids[index]``: a sample's COCO id, where the boxes are COCO's.

    Args:
        labels: a label file for a folder, or labels by position for a list. False gives none.
        label_column: the label's column; a list of columns of numbers, for (N,K) floats that `classes` names; or a
            dict of either, for named targets.
        split: the default for a data set by name.
        label_type: ``float`` for a regression, ``multilabel`` for (N,K) zeros and ones from cells such as ``cat dog``,
            or ``class``; for named targets, a dict of these. By default text and whole numbers are classes.
        where: the rows that are wanted, as in ``fold=0``, ``fold!=0`` or ``fold=1,2``, or a list of such conditions.
            Classes are numbered from all rows.
        image_column: for shards with several images to a sample, the column or the extension of the one to read.
        masks: a folder whose files match the images by stem; a path or an array for each image; or in shards, their
            column or extension.
        mask_values: the value or RGB colour of each class in the masks, as in ``[0, 255]``. By default a mask's
            values are its classes.
        boxes: a COCO file, or a folder of YOLO or VOC files that match the images by stem.
        segmentation: what the objects' polygons and run lengths become: ``masks``, ``polygons``, or None, which is
            the fastest where only boxes are needed.
        unannotated: for images without a file of targets, ``skip`` leaves them out and ``empty`` gives them no boxes.
            By default they are an error, unless a COCO file lists only some of a folder's images.
        drawn_on: ``upright`` or ``stored``, for a photo that EXIF turns and whose targets' size does not tell.
    """
    require(
        ("segmentation", segmentation, segmentation in ("masks", "polygons", None), '"masks", "polygons" or None'),
        ("unannotated", unannotated, unannotated in (None, "raise", "skip", "empty"), '"raise", "skip" or "empty"'),
        (
            "mask_values",
            mask_values,
            mask_values is None or (masks is not None and are_mask_values(mask_values)),
            _MASK_VALUES,
        ),
    )
    check_drawn_on(drawn_on)
    columns = Columns(label_column, label_type, read_conditions(where), image_column)
    source = _read_images(data, labels, columns, split, masks, annotated=masks is not None or boxes is not None)
    if source.tensor is not None and (boxes is not None or isinstance(masks, _PATH)):
        raise ValueError("Images in memory have no names by which to match files. Give their masks as an array.")
    if masks is not None and source.masks is None:
        source = with_masks(source, masks, unannotated)
    if boxes is not None:
        whole_folder = isinstance(data, _PATH) and not isinstance(labels, _PATH) and not (source.unlisted or where)
        source = with_objects(source, boxes, segmentation, unannotated, whole_folder)
    return replace(
        source, mask_values=None if mask_values is None else np.asarray(mask_values).tolist(), drawn_on=drawn_on
    )


def _read_images(data: Any, labels: Any, columns: Columns, split: str, masks: Any, annotated: bool) -> Source:
    """The images, and their labels."""
    if shards := find_shards(data):
        return from_shards(shards, labels, columns, masks, annotated)
    if columns.image_column is not None:
        raise ValueError("image_column= is for tar and Parquet shards.")
    if (columns.label_column is not None or columns.conditions) and not isinstance(labels, _PATH):
        wanted = "--where (where=)" if columns.conditions else "A label column"
        advice = " Of a table in memory, choose the rows and pass the columns of paths and labels." * is_listing(labels)
        raise ValueError(f"{wanted} needs a label file (--labels, labels=).{advice}")
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[0], _FILE):
        data, labels = data
    if isinstance(data, str) and not Path(data).exists() and data.lower().partition(":")[0] in NAMED:
        if labels is not None and labels is not False:
            raise ValueError(f"{data} comes with its labels. For others, give its images as a folder or an array.")
        name, _, chosen = data.lower().partition(":")
        source = _from_name(name, chosen or split)
        return type(source)(source.images) if labels is False else source
    if isinstance(data, _PATH):
        return from_folder(Path(data).expanduser(), labels, columns, annotated, masks)
    if isinstance(data, torch.Tensor) or (isinstance(data, np.ndarray) and data.ndim != 1):
        return with_labels(TensorSource.of(data), labels, columns.label_type)
    if is_listing(data) and not isinstance(data, Dataset) and not hasattr(data, "columns"):
        if not len(data):
            raise ValueError("The list of images is empty.")
        if isinstance(next(iter(data)), _FILE) or hasattr(data, "ndim") or hasattr(data, "to_pylist"):
            return with_labels(FileSource(_files(as_sequence(data))), labels, columns.label_type)
    raise TypeError(
        "Expected a folder, shards, a data set's name, a list of files, or a tensor or array, got "
        f"{type(data).__name__}. Of a table, give the column of paths. For a Dataset, use wrap."
    )


def _files(entries: Sequence[Any]) -> list[Any]:
    for place, entry in enumerate(entries):
        if not isinstance(entry, _FILE):
            raise ValueError(f"Entry {place} of the images is {entry!r}, where a path was expected.")
    return [entry if isinstance(entry, bytes) else os.fspath(entry) for entry in entries]


def _from_name(name: str, split: str) -> Source:
    if split not in ("train", "test", "val"):
        raise ValueError(f"{name} has the splits train and test, not {split!r}.")
    root = cache_home()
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
        return from_folder(root / "imagenette2" / ("train" if train else "val"), None, Columns())
    if name in ("svhn", "stl10"):  # whose arrays have their channels first, as a tensor does
        found = NAMED[name](root, split="train" if train else "test", download=True)
        source = with_labels(TensorSource.of(torch.from_numpy(found.data)), found.labels)
    else:
        found = NAMED[name](root, train=train, download=True)
        source = with_labels(TensorSource.of(found.data), found.targets)
    return replace(source, classes=getattr(found, "classes", source.classes))
