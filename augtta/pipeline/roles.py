"""What each item of a batch is."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torchvision import tv_tensors

PIXEL_ROLES = ("image", "image2", "mask", "instance_masks")
TARGETS = ("image2", "mask", "instance_masks", "boxes", "polygons", "keypoints")
"""The roles that follow the pixels."""
PER_IMAGE_ROLES = ("image", *TARGETS, "box_labels", "keypoint_labels", "target")
ROLES = (*PER_IMAGE_ROLES, "label", "other")
TARGET_ROLES = {
    **{"boxes": "boxes", "masks": "instance_masks", "polygons": "polygons", "keypoints": "keypoints"},
    **dict.fromkeys(["labels", "class_labels", "scores", "area", "iscrowd"], "box_labels"),
    **dict.fromkeys(["image_id", "size", "orig_size"], "other"),
}
"""The keys of a "target": the dict for each image that torchvision's detection models take."""

Keys = Mapping[Any, str | None]

_TYPES = {tv_tensors.Mask: "mask", tv_tensors.BoundingBoxes: "boxes", tv_tensors.KeyPoints: "keypoints"}
TARGET_TYPES = tuple(_TYPES)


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
    role = "target" if _has_target(value) else _TYPES.get(type(first), "label" if key == "label" else None)
    return "instance_masks" if (key, role) == ("masks", "mask") else role  # torchvision's name for them


def _has_target(value: Any) -> bool:
    """An image without objects may have a dict without boxes."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], Mapping):
        return any(map(is_target, value))
    return is_target(value)


def entry_role(name: Any, value: Any) -> str | None:
    """The role of an entry of one image's dict of objects."""
    role = TARGET_ROLES.get(name) or _TYPES.get(type(value))
    return "mask" if role == "instance_masks" and getattr(value, "ndim", 3) == 2 else role


def is_target(value: Any) -> bool:
    """Whether ``value`` is one image's dict of objects."""
    return isinstance(value, Mapping) and "image" not in value and ("boxes" in value or "masks" in value)


def tuple_roles(items: Mapping[int, Any], mixes: str | None) -> dict[Any, str | None]:
    """The roles in a tuple for which the caller names none: the image, and its label if the op ``mixes`` needs it."""
    if not mixes or len(items) < 2 or evident_role(1, items[1]):
        return {0: "image"}
    numeric = [key for key, value in items.items() if key and not _is_text(value)]
    if numeric != [1] or not _could_be_classes(items[1]):
        example = ", ".join(['"image"', *['"other"'] * (len(items) - 2), '"label"'])
        raise ValueError(
            f"{mixes} mixes the labels, but it is not certain which of the batch's {len(items)} items holds them. "
            f"Say what each is, as in keys=({example})."
        )
    return {0: "image", 1: "label"}


def _is_text(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str | bytes | os.PathLike) for item in value)


def _could_be_classes(value: Any) -> bool:
    """Rows with numbers outside [0, 1] are no soft labels. Those on a device are not looked at."""
    if isinstance(value, Tensor | np.ndarray) and value.ndim == 2 and getattr(value, "is_cpu", True):
        return bool(value.min() >= 0 and value.max() <= 1)
    return True
