"""COCO's JSON files. Outlines, which are most of such a file, are parsed only when their image is read."""

import codecs
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from augtta.data.objects.table import Objects, Segmentation, spans_of

T = TypeVar("T")

_LARGEST_LABEL = 10**6
_NOTHING = (b"", b"[]", b"[[]]", b"null")


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str = ""
    coco_url: str | None = None  # by which LVIS names its images
    height: float | None = None
    width: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: bool | int | None = None
    segmentation: msgspec.Raw = msgspec.Raw()
    keypoints: msgspec.Raw = msgspec.Raw()


class _Category(msgspec.Struct, gc=False):
    id: int | str
    name: str | int | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []  # a test set has none


def read_coco(path: Path, segmentation: Segmentation) -> tuple[list[str], Objects]:
    """The names of the file's images, and their objects."""
    file = _parse(path.read_bytes().removeprefix(codecs.BOM_UTF8), _File, path)
    classes, labels = _classes(file.categories, path)
    samples = {_id(image.id): index for index, image in enumerate(file.images)}
    if len(samples) < len(file.images):
        twice = next(image.id for index, image in enumerate(file.images) if samples[_id(image.id)] != index)
        raise ValueError(f"{path} gives two images the id {twice!r}, so it is not certain whose objects are whose.")
    owners = _look_up([row.image_id for row in file.annotations], samples, "image", path)
    order = np.argsort(owners, kind="stable")
    rows = [file.annotations[index] for index in order.tolist()]

    boxes: np.ndarray = np.fromiter((row.bbox for row in rows), np.dtype((np.float64, 4)), len(rows))
    if len(wrong := np.flatnonzero(~np.isfinite(boxes).all(1) | (boxes[:, 2:] < 0).any(1))):
        row = rows[wrong[0]]
        raise ValueError(
            f"{path}: image {row.image_id!r} has the box {list(row.bbox)}, which is no x, y, width, height."
        )
    boxes[:, 2:] += boxes[:, :2]
    outlined = segmentation and any(_is_given(row.segmentation) for row in rows)
    objects = Objects(
        files=[str(path)] * len(file.images),
        spans=spans_of(np.bincount(owners, minlength=len(file.images))),
        sizes=np.array([(image.height or 0, image.width or 0) for image in file.images], np.int64).reshape(-1, 2),
        image_ids=[image.id for image in file.images],
        boxes=boxes.astype(np.float32),
        labels=_look_up([row.category_id for row in rows], labels, "category", path),
        crowd=np.array([bool(row.iscrowd) for row in rows], bool),
        areas=np.array([row.area or np.nan for row in rows], np.float32),
        keypoints=_keypoints(rows, path),
        outlines=[row.segmentation for row in rows] if outlined else None,
        segmentation=segmentation,
        classes=classes,
        category_ids={labels[_id(category.id)]: category.id for category in file.categories},
    )
    return [image.file_name or (image.coco_url or "").rpartition("/")[2] for image in file.images], objects


def _parse(text: Any, kind: type[T], path: Path) -> T:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(
            f"{path} is not COCO's JSON in UTF-8, with images, annotations and categories: {error}."
        ) from None


def _id(given: int | str) -> int | str:
    """Some tools quote an id in one place and not in another."""
    return int(given) if isinstance(given, str) and given.isdecimal() else given


def _classes(categories: list[_Category], path: Path) -> tuple[list[str], dict[Any, int]]:
    """The names by label, and each id's label. Ids are the labels if they can be, so that all splits agree."""
    ids: list[Any] = [_id(category.id) for category in categories]
    names = [str(category.id if category.name is None else category.name).strip() for category in categories]
    if len(set(zip(ids, names, strict=True))) > len(set(ids)):
        raise ValueError(f"{path} gives two categories one id.")
    if all(isinstance(own, int) and 0 <= own < _LARGEST_LABEL for own in ids):
        labels = {own: own for own in ids}
    else:
        labels = {own: label for label, own in enumerate(sorted(set(ids), key=str))}
    named = {labels[own]: name for own, name in zip(ids, names, strict=True)}
    return [named.get(label, str(label)) for label in range(max(named, default=-1) + 1)], labels


def _look_up(ids: list[int | str], known: dict[Any, int], kind: str, path: Path) -> np.ndarray:
    try:
        return np.array([known[own] if own in known else known[_id(own)] for own in ids], np.int64)
    except KeyError as error:
        raise ValueError(f"{path} has an annotation with the {kind}_id {error}, but no such {kind}.") from None


def _is_given(value: msgspec.Raw) -> bool:
    return len(value) > 40 or b"".join(bytes(value).split()) not in _NOTHING


def _keypoints(rows: list[_Annotation], path: Path) -> np.ndarray | None:
    """(M,K,3). An object with fewer points than others has the rest invisible."""
    given = {
        index: np.array(_parse(row.keypoints, list[float], path), np.float32)
        for index, row in enumerate(rows)
        if len(row.keypoints) and _is_given(row.keypoints)
    }
    if not given:
        return None
    points = np.zeros((len(rows), max(map(len, given.values()))), np.float32)
    for index, own in given.items():
        if len(own) % 3:
            raise ValueError(f"{path}: image {rows[index].image_id!r} has keypoints that are not x, y and visibility.")
        points[index, : len(own)] = own
    return points.reshape(len(rows), -1, 3)
