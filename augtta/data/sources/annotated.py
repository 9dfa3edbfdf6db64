"""Giving the images of a source their masks and their boxes, which match them by stem."""

import collections
import contextlib
import os
import re
import unicodedata
from collections.abc import Sequence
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
    found = _match(source, files, folder, _MASK_ENDING)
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
    found = _match(source, names, path)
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
    matches = {kind: _match(source, own, folder) for kind, own in kinds.items()}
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
        raise ValueError(f"No image has a {what}. They match by stem, and the first image is {source.name(0)}.")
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


def _match(source: Source, files: Sequence[str], place: Path, ending: re.Pattern[str] | None = None) -> np.ndarray:
    """For each image, the index of the file with its stem, or −1. Among namesakes, the best `_fit` wins."""
    parts = [_parts(file) for file in files]
    by_stem = collections.defaultdict(list)
    for index, (_, stem, _) in enumerate(parts):
        by_stem[stem].append(index)
    for stem, indices in list(by_stem.items()) if ending else ():
        by_stem.setdefault(ending.sub("", stem), indices)  # type: ignore[union-attr]

    found = np.full(len(source), -1)
    claims: dict[int, tuple[tuple[int, bool, bool], int]] = {}
    """For each file, how well the best image so far fits it, and that image."""
    for image in range(len(source) if files else 0):
        name = source.name(image)
        own = _parts(name)
        fits = sorted((_fit(own, parts[index]), index) for index in by_stem.get(own[1], ()))
        if not fits:
            continue
        fit, index = fits[-1]
        rival_fit, rival = claims.setdefault(index, (fit, image))
        if len(fits) > 1 and fits[-2][0] == fit:
            if fit[0] == 0 and parts[index][0] != parts[fits[-2][1]][0]:
                continue  # they are the targets of its namesakes in other folders
            raise ValueError(f"{name} fits both {files[fits[-2][1]]} and {files[index]} of {place}.")
        if fit == rival_fit and source.name(rival) != name:
            raise ValueError(f"{files[index]} of {place} fits both {source.name(rival)} and {name}.")
        if fit > rival_fit:
            found[found == index] = -1
            claims[index] = fit, image
        if fit >= rival_fit:
            found[image] = index
    return found


def _parts(path: str) -> tuple[str, str, str]:
    """The folder, the stem as it is matched, and the name as it is spelt."""
    folder, _, name = unicodedata.normalize("NFC", path.replace("\\", "/")).rpartition("/")
    return folder, (name.rpartition(".")[0] or name).casefold(), name


def _fit(image: tuple[str, str, str], file: tuple[str, str, str]) -> tuple[int, bool, bool]:
    """How many of their last folders agree, and whether their stems and their whole names are spelt alike."""
    folders = os.path.commonprefix([image[0].split("/")[::-1], file[0].split("/")[::-1]]) if file[0] else ()  # noqa: RUF071
    return len(folders), image[2].rpartition(".")[0] == file[2].rpartition(".")[0], image[2] == file[2]
