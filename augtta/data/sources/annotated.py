"""Giving the images of a source their masks and their boxes, which match them by stem."""

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import Tensor

from augtta.data.folders import ARRAYS, PICTURES, check_folder, walk
from augtta.data.objects.coco import read_coco
from augtta.data.objects.table import Objects, Segmentation
from augtta.data.objects.voc import class_names, read_voc
from augtta.data.objects.yolo import read_yolo
from augtta.data.sources.labels import as_sequence, doubt_beside, training_sets_beside
from augtta.data.sources.matching import match_stems
from augtta.data.sources.protocol import Source

Unannotated = Literal["raise", "skip", "empty"] | None
"""What becomes of an image that has no file of targets: an error, leaving it out, or an image without objects."""

_MASK_ENDING = re.compile(r"[._-](mask|masks|seg|segmentation|label|labels|gt)$")


def with_masks(source: Source, masks: Any, unannotated: Unannotated) -> Source:
    """``masks`` is a folder, or one path, file's bytes or array for each image, by position."""
    if not isinstance(masks, str | os.PathLike):
        masks = masks if isinstance(masks, Tensor) or getattr(masks, "ndim", 0) > 2 else as_sequence(masks)
        if len(masks) != len(source):
            raise ValueError(f"There are {len(masks)} masks for {len(source)} images.")
        return replace(source, masks=masks)
    folder = Path(masks).expanduser()
    if not folder.is_dir():
        advice = " The masks of a COCO file come with its boxes: give it as boxes=." * (folder.suffix == ".json")
        raise ValueError(f"masks= takes a folder, and {folder} is none.{advice}")
    files = list(walk(folder, extensions=PICTURES | ARRAYS))
    found = match_stems(source, files, folder, _MASK_ENDING)
    source, found = _annotated(source, found, f"mask in {folder}", "skip" if unannotated == "skip" else "raise")
    return replace(source, masks=[os.path.join(folder, files[index]) for index in found])  # noqa: PTH118


def with_objects(
    source: Source, boxes: Any, segmentation: Segmentation, unannotated: Unannotated, whole_folder: bool
) -> Source:
    """``boxes`` is a COCO file, or a folder of YOLO or VOC files. No table chose a ``whole_folder``'s images."""
    if not isinstance(boxes, str | os.PathLike):
        raise TypeError(f"boxes= takes a COCO file or a folder of YOLO or VOC files, got a {type(boxes).__name__}.")
    path = Path(boxes).expanduser()
    doubt = None
    if path.is_file():
        source, objects = _from_coco(source, path, segmentation, unannotated, whole_folder)
    else:
        source, objects, doubt = _from_folder(source, path, segmentation, unannotated)
    if source.labels is not None:
        return replace(source, objects=objects, doubt=source.doubt or doubt)
    return replace(source, objects=objects, classes=objects.classes, numbered=objects.numbered, doubt=doubt)


def _from_coco(
    source: Source, path: Path, segmentation: Segmentation, unannotated: Unannotated, whole_folder: bool
) -> tuple[Source, Objects]:
    """A folder may serve several such files, so by default it is the file that says which images there are."""
    names, objects = read_coco(path, segmentation)
    found = match_stems(source, names, path)
    if whole_folder and unannotated != "skip" and len(absent := np.setdiff1d(np.arange(len(names)), found)):
        raise ValueError(
            f"{path} lists {names[absent[0]]!r}, which is not among the images ({len(absent)} in all). "
            'To go on with those that are there, pass unannotated="skip".'
        )
    source, found = _annotated(source, found, f"entry in {path}", unannotated or ("skip" if whole_folder else "raise"))
    objects = objects.take(found)
    listed = (found >= 0)[:, None]
    ids = [own if index >= 0 else -1 for own, index in zip(objects.image_ids or (), found, strict=True)]
    return source, replace(objects, spans=objects.spans * listed, sizes=objects.sizes * listed, image_ids=ids)


def _from_folder(
    source: Source, folder: Path, segmentation: Segmentation, unannotated: Unannotated
) -> tuple[Source, Objects, str | None]:
    if not folder.exists():
        raise ValueError(f"The boxes {folder} do not exist.")
    check_folder(folder)
    files = list(walk(folder, extensions=(".txt", ".xml")))
    kinds = {kind: [file for file in files if file.lower().endswith(kind)] for kind in (".txt", ".xml")}
    matches = {kind: match_stems(source, own, folder) for kind, own in kinds.items()}
    kind = max(matches, key=lambda kind: (matches[kind] >= 0).sum())
    source, found = _annotated(source, matches[kind], f"YOLO or VOC file in {folder}", unannotated or "raise")
    paths = [os.path.join(folder, file) for file in kinds[kind]]  # noqa: PTH118
    chosen = [paths[index] if index >= 0 else "" for index in found]
    if kind == ".txt":
        return source, read_yolo(folder, chosen, segmentation), None
    objects = read_voc(chosen, sorted(set(paths) - set(chosen)))
    training_sets = {}
    for other in training_sets_beside(folder):
        with contextlib.suppress(OSError, ValueError):  # not a folder of such files
            training_sets[other] = class_names(str(other / file) for file in walk(other, extensions=(".xml",)))
    return source, objects, doubt_beside(folder, objects.classes, training_sets)


def _annotated(source: Source, found: np.ndarray, what: str, unannotated: Unannotated) -> tuple[Source, np.ndarray]:
    """The source and each of its images' match, once those that have none have been dealt with."""
    missing = np.flatnonzero(found < 0)
    if len(missing) == len(source):
        raise ValueError(
            f"None of the images has its {what}. They match by stem, and the first image is {source.name(0)}."
        )
    if not len(missing) or unannotated == "empty":
        return source, found
    if unannotated == "raise":
        empty = "" if what.startswith("mask") else ', or unannotated="empty" if they show no object'
        raise ValueError(
            f"{source.name(missing[0])} has no {what} ({len(missing)} in all). "
            f'Pass unannotated="skip" to leave such images out{empty}.'
        )
    kept = np.flatnonzero(found >= 0)
    return replace(source.take(kept), unlisted=source.unlisted + len(missing)), found[kept]
