"""The ways in which Albumentations and torchvision are called, as a dict of items with roles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torchvision import tv_tensors

from augtta.pipeline.options import Convention, TargetOptions
from augtta.pipeline.roles import TARGET_TYPES, Keys, evident_role, is_target, with_defaults
from augtta.pipeline.targets import Masks, Target
from augtta.pipeline.targets.albumentations import IndexKeypoints, LabelledBoxes
from augtta.pipeline.targets.rasters import as_planes

Reader = Callable[[Any, np.ndarray, torch.device | None], Target]
"""Makes a target from an item with an entry for each image, the images' sizes and their device."""


@dataclass
class Arguments:
    """What a pipeline was called with."""

    items: Mapping[Any, Any]
    keys: Keys
    form: type | None = dict
    """What the results go in: a dict, a tuple or a list. None stands for images alone."""
    readers: dict[Any, Reader] = field(default_factory=dict)
    """For the items that are not in the form of their role."""
    frames: frozenset[Any] = frozenset()
    """If a key says that the images are frames: the items with an entry for each. The others have one for a clip."""
    plain_tensors: bool = False

    def pack(self, results: dict[Any, Any]) -> Any:
        """The results in the caller's form."""
        if self.plain_tensors:
            results = tree_map_only(tv_tensors.TVTensor, lambda tensor: tensor.as_subclass(Tensor), results)
        if self.form is dict:
            return results
        if self.form is None and len(results) == 1:
            return results["image"]
        return (self.form or tuple)(results.values())


def read_arguments(batch: Any, keys: Any, defaults: Keys, options: TargetOptions, mixes: bool = False) -> Arguments:
    """Sort a call's items. ``defaults`` are the pipeline's roles, and ``mixes`` says whether it mixes labels."""
    convention = options.convention
    torchvision = convention is not None and convention.library == "torchvision"
    if isinstance(batch, Mapping) and (keys is None or isinstance(keys, Mapping)):
        arguments = Arguments(batch, with_defaults(batch, keys, defaults) or {})
        if convention and not torchvision:
            _read_albumentations(arguments, keys or {}, convention, options)
    elif torchvision and _has_targets(batch):
        declared = keys if isinstance(keys, Mapping) else dict(enumerate(keys or ()))
        arguments = Arguments(dict(enumerate(batch)), declared, list if isinstance(batch, list) else tuple)
    elif keys is not None or _has_targets(batch):
        raise TypeError(
            'Pass images and targets as one dict, as in aug({"image": images, "mask": masks}); '
            "keys= maps its keys to roles. Several images go in a list."
        )
    else:
        arguments = Arguments({"image": batch}, {}, None)
    if convention and torchvision:
        arguments.plain_tensors = convention.plain_tensors
        if arguments.form is not None:
            arguments.keys = _torchvision_roles(arguments.items, arguments.keys, mixes) | dict(arguments.keys)
            arguments.frames = _torchvision_frames(arguments.items)
    return arguments


class Positional(tuple):
    """Several arguments of one call."""


def _has_targets(batch: Any) -> bool:
    """Whether it holds an image and other things, and not only images."""
    if not isinstance(batch, list | tuple):
        return False
    if isinstance(batch, Positional) or any(isinstance(item, (*TARGET_TYPES, Mapping)) for item in batch[1:3]):
        return True
    if not (isinstance(batch, tuple) and len(batch) == 2):
        return bool(batch) and isinstance(batch[0], TARGET_TYPES)
    image, other = batch
    if isinstance(image, Image.Image) and isinstance(other, Image.Image):
        return image.mode != other.mode
    if type(image) is not type(other) or not isinstance(image, Tensor | np.ndarray):
        return True
    channels = [item.shape[:-2] if isinstance(item, Tensor) else item.shape[2:] for item in batch]
    return image.dtype != other.dtype or channels[0] != channels[1]


def _read_albumentations(arguments: Arguments, declared: Keys, convention: Convention, options: TargetOptions) -> None:
    items = arguments.items
    roles = dict(arguments.keys)

    def boxes(value: Any, sizes: np.ndarray, device: torch.device | None) -> Target:
        return LabelledBoxes(value, sizes, options.box_format, convention.drop_invalid_boxes)

    def keypoints(value: Any, sizes: np.ndarray, device: torch.device | None) -> Target:
        format = convention.keypoint_format or "xy"
        return IndexKeypoints(value, options.flip_pairs, format, convention.angle_in_degrees, options.drop_keypoints)

    def masks(value: Any, sizes: np.ndarray, device: torch.device | None) -> Target:
        planes = [as_planes(own, size) for own, size in zip(value, sizes.tolist(), strict=True)]
        return Masks(planes, options.mask_fill, device, stack=False, dtype=options.mask_dtype)

    if "images" in items and "images" not in declared:
        roles["images"] = "image"
        arguments.frames = frozenset(["images", "masks"])
    if "masks" in items and "masks" not in declared and evident_role("masks", items["masks"]) is None:
        roles["masks"] = "mask"
        if not arguments.frames:
            arguments.readers["masks"] = masks
    if "bboxes" in items and convention.boxes:
        roles.setdefault("bboxes", "boxes")
    if "keypoints" in items:
        roles.setdefault("keypoints", "keypoints")
    batched = _is_batch(items["images"], 5) if arguments.frames else _is_batch(items.get("image"), 4)
    for key, role in roles.items():
        if role == "boxes" and key not in declared and not evident_role(key, items[key]):
            arguments.readers[key] = boxes
        elif role == "keypoints" and key not in declared and convention.keypoint_format:
            entries = items[key] if batched else [items[key]]
            if not any(isinstance(own, tv_tensors.KeyPoints) or _depth(own) > 2 for own in entries):
                arguments.readers[key] = keypoints
    arguments.keys = roles


def _is_batch(images: Any, axes: int) -> bool:
    """Whether there are several images, or several clips, which then have this many axes."""
    if isinstance(images, list | tuple):
        return axes == 4 or _is_batch(images[0], 4)
    return getattr(images, "ndim", axes) >= axes and not isinstance(images, Image.Image)


def _depth(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_depth(value[0]) if value else 0)
    return getattr(value, "ndim", 0)


def _torchvision_roles(items: Mapping[Any, Any], declared: Keys, mixes: bool) -> dict[Any, str | None]:
    """The roles that torchvision's transforms take items to have, where their names and types do not say."""
    roles = {key: declared.get(key) or evident_role(key, value) for key, value in items.items()}
    found: dict[Any, str | None] = {}
    image = next((_first(items[key]) for key, role in roles.items() if role == "image"), None)
    wanted = "box_labels" if "boxes" in roles.values() else "label" if mixes else None
    wanted = None if wanted in roles.values() else wanted
    for key, value in items.items():
        first = _first(value)
        if roles[key] is not None:
            continue
        if image is None and (key == 0 or isinstance(first, Image.Image) or getattr(first, "ndim", 0) > 2):
            found[key] = "image"
            image = first
        elif isinstance(first, tv_tensors.Image | tv_tensors.Video):
            found[key] = "image"
        elif isinstance(first, Image.Image) and isinstance(key, int):
            found[key] = "image" if first.mode == getattr(image, "mode", None) else _pil_role(first)
        elif isinstance(first, Mapping) and (is_target(first) or any(map(_is_typed, first.values()))):
            found[key] = "target"
        elif key == 1 and _is_label_map(first, image):
            found[key] = "mask"
        elif wanted and (key == "labels" or (isinstance(key, int) and _is_numeric(first))):
            found[key] = wanted
            wanted = None
    return found


def _torchvision_frames(items: Mapping[Any, Any]) -> frozenset[Any]:
    """The items with an entry for each frame, if one Video comes with targets that hold for all of its frames."""
    values = items.values()
    if not any(isinstance(value, tv_tensors.Video) and value.ndim == 4 for value in values):
        return frozenset()
    if not any(is_target(value) or (_is_typed(value) and value.ndim == 2) for value in values):
        return frozenset()
    pictures = (tv_tensors.Video, tv_tensors.Mask)
    return frozenset(key for key, value in items.items() if isinstance(value, pictures) and value.ndim > 2)


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list | tuple) and value else value


def _is_typed(value: Any) -> bool:
    return isinstance(value, TARGET_TYPES)


def _pil_role(image: Image.Image) -> str | None:
    return "mask" if len(image.getbands()) == 1 else None


def _is_label_map(value: Any, image: Any) -> bool:
    """Whether it holds whole numbers for each pixel, and has fewer axes or channels than the image."""
    if not isinstance(value, Tensor) or value.is_floating_point() or value.ndim < 2:
        return False
    shape: Sequence[int] = (3, *image.size[::-1]) if isinstance(image, Image.Image) else getattr(image, "shape", ())
    return value.shape[-2:] == tuple(shape[-2:]) and (value.shape != tuple(shape) or value.dtype == torch.int64)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, int | float | list | Tensor | np.ndarray)
