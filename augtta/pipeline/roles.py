"""What each item of a batch is. An item that looks like a target and was not declared is an error."""

import difflib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from augtta.batch import ImageBatch

PIXEL_ROLES = ("image", "image2", "mask", "instance_masks")
ROLES = (*PIXEL_ROLES, "boxes", "box_labels", "keypoints", "label", "target", "other")
TARGET_ROLES = {
    **{"boxes": "boxes", "masks": "instance_masks", "keypoints": "keypoints"},
    **dict.fromkeys(["labels", "class_labels", "scores", "area", "iscrowd"], "box_labels"),
    **dict.fromkeys(["image_id", "size", "orig_size"], "other"),
}
"""The keys of a "target": the dict for each image that torchvision's detection models take."""

Keys = Mapping[Any, str | None]

_TYPES = {tv_tensors.Mask: "mask", tv_tensors.BoundingBoxes: "boxes", tv_tensors.KeyPoints: "keypoints"}
TARGET_TYPES = tuple(_TYPES)
_SYNONYMS = {
    **dict.fromkeys(["img", "imgs", "images", "pixel_values"], "image"),
    **dict.fromkeys(["masks", "seg", "segmentation", "segmentation_map"], "mask"),
    **dict.fromkeys(["bbox", "bboxes", "box", "bounding_boxes"], "boxes"),
    **dict.fromkeys(["kps", "kpts", "points", "landmarks", "joints"], "keypoints"),
    **{role: role for role in ("image", "mask", "instance_masks", "boxes", "box_labels", "keypoints")},
}


def assign_roles(batch: Mapping[Any, Any], keys: Keys | None) -> dict[Any, str | None]:
    """Each key's role: as declared, else by its name, else by its torchvision type, else None."""
    keys = keys or {}
    for key, role in keys.items():
        if key not in batch and not (isinstance(key, tuple) and key[0] in batch):
            raise ValueError(f"keys= names {key!r}, but the batch has only {list(batch)}.")
        if role is not None and role not in ROLES:
            raise ValueError(f"keys= gives {key!r} the role {role!r}; the roles are {', '.join(ROLES)}.")
    return {key: keys[key] or "other" if key in keys else evident_role(key, value) for key, value in batch.items()}


def with_defaults(batch: Any, keys: Keys | None, defaults: Keys) -> Keys | None:
    """``keys``, and the ``defaults`` for the batch's other items."""
    if not (defaults and isinstance(batch, Mapping) and isinstance(keys or {}, Mapping)):
        return keys
    return {key: role for key, role in defaults.items() if key in batch} | dict(keys or {})


def evident_role(key: Any, value: Any) -> str | None:
    """The role that an item's name or type gives it."""
    if key in ROLES and key not in ("label", "target", "other"):
        return key
    first = value[0] if isinstance(value, list | tuple) and value else value
    role = "target" if is_target(first) else _TYPES.get(type(first), "label" if key == "label" else None)
    return "instance_masks" if (key, role) == ("masks", "mask") else role  # torchvision's name for them


def is_target(value: Any) -> bool:
    """Whether ``value`` is one image's dict of objects."""
    return isinstance(value, Mapping) and "image" not in value and ("boxes" in value or "masks" in value)


def refuse_strays(strays: Mapping[Any, Any], sizes: np.ndarray, box_counts: list[int] | None) -> None:
    """Raise if one of the items without a role would stay behind while its image moves."""
    for key, value in strays.items():
        if role := _suspect(key, value, sizes, box_counts):
            items = ['"image"', *['"other"'] * (key - 1), f'"{role}"'] if isinstance(key, int) else []
            example = f"({', '.join(items)})" if items else f"{{{key!r}: {role!r}}}"
            raise ValueError(
                f"Item {key!r} of the batch looks like the role {role!r}, and would stay behind while its image moves. "
                f'Say what it is, as in keys={example}, or give it the role "other" to pass it through. '
                "A target must be an item of the batch itself, not nested in one."
            )


@functools.lru_cache(maxsize=1024)
def _near_miss(key: str) -> str | None:
    matches = difflib.get_close_matches(key.lower(), _SYNONYMS, 1, 0.88)
    return _SYNONYMS[matches[0]] if matches else None


def _suspect(key: Any, value: Any, sizes: np.ndarray, box_counts: list[int] | None) -> str | None:
    if isinstance(value, Mapping):
        return next(filter(None, (_suspect(*item, sizes, box_counts) for item in value.items())), None)
    if isinstance(value, ImageBatch):
        return "image2"
    if not isinstance(value, Tensor | np.ndarray | list | tuple) or not getattr(value, "ndim", 1) or not len(value):
        return None
    if isinstance(value, list | tuple) and isinstance(value[0], str | bytes):
        return None
    if isinstance(key, str) and (role := _near_miss(key)):
        return role
    if len(value) != len(sizes):
        nested = value if isinstance(value, list | tuple) else ()
        return next(filter(None, (_suspect(None, item, sizes, box_counts) for item in nested)), None)
    if getattr(value, "ndim", 2) == 1:
        return None
    return _by_shape(value if isinstance(value, list | tuple) else [value[0]], sizes, box_counts)


def _by_shape(items: Any, sizes: np.ndarray, box_counts: list[int] | None) -> str | None:
    if isinstance(items[0], list | tuple) and items[0] and isinstance(items[0][0], Mapping):
        items = items[0]
    if isinstance(items[0], Mapping):
        return _suspect(None, {key: [item] for key, item in items[0].items()}, sizes[:1], None)
    shapes = [item.size[::-1] if isinstance(item, Image.Image) else tuple(getattr(item, "shape", ())) for item in items]
    if all(tuple(size) in (shape[-2:], shape[:2]) for shape, size in zip(shapes, sizes.tolist(), strict=False)):
        return "mask"
    if all(len(shape) == 2 and shape[1] == 4 for shape in shapes):
        return "boxes"
    if all((len(shape) == 3 and shape[2] in (2, 3)) or (len(shape) == 2 and shape[1] == 2) for shape in shapes):
        return "keypoints"
    lengths = [
        len(item) if isinstance(item, list | tuple) else shape[0] if shape else -1
        for item, shape in zip(items, shapes, strict=True)
    ]
    if box_counts and any(box_counts) and lengths * (len(box_counts) // len(lengths)) == box_counts:
        return "box_labels"
    return None
