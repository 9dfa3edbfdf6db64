"""Finding targets that have no role. They are refused, since they would stay behind while their image moves."""

import difflib
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from augtta.batch import ImageBatch

_POLYGONS = "polygons"
_COORDINATES = {
    **dict.fromkeys(["box", "boxes", "bbox", "bboxes", "bounding_boxes"], "boxes"),
    **dict.fromkeys(["keypoints", "kps", "kpts", "points", "landmarks", "joints"], "keypoints"),
    **dict.fromkeys(["polygon", "polygons", "polys", "polylines", "contours"], _POLYGONS),
}
_NAMES = {
    **dict.fromkeys(["image", "img", "imgs", "images", "pixel_values"], "image"),
    **dict.fromkeys(["mask", "masks", "seg", "segmentation", "segmentation_map"], "mask"),
    **{role: role for role in ("instance_masks", "box_labels")},
    **_COORDINATES,
}
_LARGEST_MATRIX = 4
"""Floats of up to this many rows and columns are taken for a camera's matrix or the like, and not for a picture."""


def refuse_strays(
    items: Mapping[Any, Any], roles: Mapping[Any, str | None], sizes: np.ndarray, box_counts: list[int] | None
) -> None:
    """Raise if an item looks like a target, but has a role that does not move it, or none."""
    for key, role in roles.items():
        if role is None:
            found = _suspect(key, items[key], sizes, box_counts) or _in_rows(key, items[key], sizes)
        elif role == "label":
            found = _suspect(key, items[key], sizes, box_counts)
        elif role == "box_labels":
            found = _in_box_labels(key, items[key])
        else:
            continue
        if found:
            raise ValueError(_message(key, found))


def _message(key: Any, role: str) -> str:
    def keys(role: str) -> str:
        if isinstance(key, int):
            return "keys=(" + ", ".join(['"image"', *['"other"'] * (key - 1), f'"{role}"']) + ")"
        return f"keys={{{key!r}: {role!r}}}"

    return (
        f"Item {key!r} of the batch looks like the role {role!r}, and would stay behind while its image moves. "
        f'Say what it is, as in {keys(role)}, or give it the role "other" to pass it through. '
        "A target must be an item of the batch itself, not nested in one."
    )


def _suspect(key: Any, value: Any, sizes: np.ndarray, box_counts: list[int] | None) -> str | None:
    """The role that an item's name or shape suggests."""
    if isinstance(value, Mapping):
        entries = value.items()
        return _first(_suspect(*entry, sizes, box_counts) or _in_rows(*entry, sizes) for entry in entries)
    if isinstance(value, ImageBatch | Image.Image | tv_tensors.Image | tv_tensors.Video):
        return "image2"
    if _is_plain(value):
        return None
    if role := _by_name(key, one_number_each=getattr(value, "ndim", None) == 1):
        return _POLYGONS if role == "mask" and _holds_outlines(value) else role
    if not isinstance(value, Tensor | np.ndarray | list | tuple):
        return None
    if _is_transposed(value, len(sizes)):
        return _by_widths(list(value))
    listed = isinstance(value, list | tuple) or value.dtype == object
    if len(value) != len(sizes):
        return _first(_suspect(None, item, sizes, box_counts) for item in value) if listed else None
    if not listed and getattr(value, "ndim", None) == 1:
        return None
    return _by_shape(key, list(value) if listed else [value[0]], sizes, box_counts)


def _is_plain(value: Any) -> bool:
    """Whether it is nothing, a number, or text."""
    if isinstance(value, list | tuple):
        return not value or isinstance(value[0], str | bytes)
    return value is None or isinstance(value, Number | str | bytes) or getattr(value, "ndim", 1) == 0


def _by_name(key: Any, one_number_each: bool = False) -> str | None:
    name = key[-1] if isinstance(key, tuple) else key
    if not isinstance(name, str):
        return None
    whole, ending = _read_name(name)
    return whole or (None if one_number_each else ending)  # gt_boxes, but not num_boxes


@functools.lru_cache(maxsize=1024)
def _read_name(name: str) -> tuple[str | None, str | None]:
    """The roles that the whole name and its last word suggest."""
    matches = difflib.get_close_matches(name.lower(), _NAMES, 1, 0.88)
    words = re.split(r"[\W_]", name.lower())
    counts = words[0] in ("n", "num", "has")
    return _NAMES[matches[0]] if matches else None, None if counts else _COORDINATES.get(words[-1])


def _by_shape(key: Any, samples: Sequence[Any], sizes: np.ndarray, box_counts: list[int] | None) -> str | None:
    """``samples`` has an entry for each image, or only the first if they are stacked."""
    for index, sample in enumerate(samples):
        if role := _in_sample(sample, sizes[index : index + 1]):
            return role
    shapes = [tuple(getattr(sample, "shape", ())) for sample in samples]
    shapes = [shape for shape in shapes if shape != (0,)]  # an image without objects
    if shapes and all(len(shape) == 2 and shape[1] == 4 for shape in shapes):
        return "boxes"
    if shapes and all(shape[2:] in ((2,), (3,)) or shape[1:] == (2,) for shape in shapes):
        return "keypoints"
    lengths = [len(sample) if _is_sequence(sample) else -1 for sample in samples]
    if box_counts and any(box_counts) and lengths * (len(box_counts) // len(lengths)) == box_counts:
        return "box_labels"
    if isinstance(key, int) and any(len(shape) > 1 and max(shape) > 1 for shape in shapes):
        return "keypoints" if shapes[0][-1] == 3 else "mask"  # a tuple's item has no name that could tell otherwise
    return None


def _in_sample(sample: Any, size: np.ndarray) -> str | None:
    """The role that one image's entry suggests. ``size`` is (1,2)."""
    if isinstance(sample, Mapping):
        return _suspect(None, {name: [item] for name, item in sample.items()}, size, None)
    if isinstance(sample, Image.Image):
        return "mask"
    if isinstance(sample, Tensor | np.ndarray):
        return "mask" if _is_picture(sample, *size[0].tolist()) else None
    if not isinstance(sample, list | tuple) or not sample:
        return None
    if isinstance(sample[0], Mapping):
        return _in_sample(sample[0], size)
    if not _holds_outlines([sample]):
        return None
    if getattr(sample[0], "ndim", 0) > 1 and _is_picture(sample[0], *size[0].tolist()):
        return "instance_masks"
    return _by_widths(sample)


def _is_transposed(value: Any, count: int) -> bool:
    """Whether it is what a DataLoader makes of lists of rows: the same lists, with (B,) tensors for the numbers."""
    if not (isinstance(value, list | tuple) and isinstance(value[0], list | tuple) and value[0]):
        return False
    return isinstance(value[0][0], Tensor) and value[0][0].shape == (count,)


def _by_widths(rows: Sequence[Any]) -> str:
    """The role of one image's rows of coordinates."""
    widths = {len(row) if _is_sequence(row) and getattr(row, "ndim", 1) == 1 else 0 for row in rows}
    if any(isinstance(part, list | tuple) for row in rows if isinstance(row, list | tuple) for part in row[:1]):
        return _POLYGONS
    return "boxes" if widths <= {4, 5} else "keypoints" if widths <= {2, 3} else _POLYGONS


def _is_picture(array: Tensor | np.ndarray, height: int, width: int) -> bool:
    """Whether it could cover an image of this size, at any resolution."""
    if array.ndim < 2:
        return False
    floats = array.is_floating_point() if isinstance(array, Tensor) else array.dtype.kind == "f"
    for rows, columns in (array.shape[-2:], array.shape[:2]):
        if (rows, columns) == (height, width):
            return True
        in_proportion = abs(rows * width - columns * height) < max(height, width)
        if min(rows, columns) > _LARGEST_MATRIX and (in_proportion or rows == columns or not floats):
            return True
    return False


def _holds_outlines(value: Any) -> bool:
    """Whether some image's entry is a list with several numbers, or COCO's run lengths, for each object."""
    if not isinstance(value, list | tuple):
        return False
    objects = (part for sample in value if isinstance(sample, list | tuple) for part in sample)
    return any(isinstance(part, Mapping) or (_is_sequence(part) and not _is_plain(part)) for part in objects)


def _in_box_labels(key: Any, value: Any) -> str | None:
    """Labels of boxes may be vectors, but not what their name calls outlines."""
    return _POLYGONS if _by_name(key) in ("mask", _POLYGONS) and _holds_outlines(value) else None


def _in_rows(key: Any, value: Any, sizes: np.ndarray) -> str | None:
    """The role of one row of numbers for each image: a box, or in a tuple also the x and y of some points."""
    unnamed = isinstance(key, int)
    if isinstance(value, Tensor) and not value.is_cpu:  # looking at the numbers would wait for the device
        return "boxes" if unnamed and value.shape == (len(sizes), 4) else None
    rows = _as_rows(value, len(sizes))
    if rows is None:
        return None
    width = rows.shape[1]
    if not (width == 4 or (unnamed and (width == 5 or width % 2 == 0))):
        return None
    if rows.max() <= 1:
        return "boxes" if unnamed and width == 4 and rows.min() >= 0 and not _are_classes(rows) else None
    mostly_inside = -rows.max() / 4 <= rows.min() and rows.max() <= 2 * sizes.max()
    if not mostly_inside or str(key).endswith(("shape", "size", "ids", "labels")):
        return None
    if width in (4, 5):
        return "boxes" if (rows[:, 2:4] > 0).all(1).any() else None
    return "keypoints"


def _are_classes(rows: np.ndarray) -> bool:
    """Whether (B,K) numbers are flags, or probabilities that sum to 1."""
    return bool(np.isin(rows, (0, 1)).all() or np.allclose(rows.sum(1), 1, atol=1e-2))


def _as_rows(value: Any, count: int) -> np.ndarray | None:
    """(B,N) if it is N numbers for each image. A DataLoader turns lists of them into N tensors of B numbers."""
    if isinstance(value, list | tuple) and value and _is_sequence(value[0]):
        if any(isinstance(row, Tensor) and not row.is_cpu for row in value):
            return None
    elif getattr(value, "ndim", 0) != 2:
        return None
    try:
        rows = np.asarray(value.detach().float() if isinstance(value, Tensor) else value, np.float32)
    except (TypeError, ValueError, RuntimeError):  # ragged, or not numbers
        return None
    if rows.ndim != 2 or not rows.size:
        return None
    if len(rows) == count:
        return rows
    return rows.T if isinstance(value, list | tuple) and rows.shape[1] == count else None


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _first(roles: Iterable[str | None]) -> str | None:
    return next(filter(None, roles), None)
