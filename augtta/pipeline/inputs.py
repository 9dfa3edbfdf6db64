"""From a call's arguments to a `Bundle`, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augtta.batch import is_single
from augtta.devices import from_host
from augtta.pipeline.clips import Clips, refuse_volumes
from augtta.pipeline.conventions import Arguments
from augtta.pipeline.foreign import Form, form_of
from augtta.pipeline.held import hold
from augtta.pipeline.options import TargetOptions
from augtta.pipeline.roles import PER_IMAGE_ROLES, PIXEL_ROLES, TARGETS, assign_roles, entry_role
from augtta.pipeline.strays import refuse_strays
from augtta.pipeline.targets import (
    Boxes,
    Bundle,
    InstanceMasks,
    Keypoints,
    Masks,
    Objects,
    Pixels,
    Polygons,
    Target,
    as_given,
)
from augtta.pipeline.targets.objects import in_sight
from augtta.pipeline.targets.rows import Rows

_LABEL_NAMES = ("labels", "y", "target", "targets", "class", "classes")


class Inputs:
    """One call's batch, taken apart.

    ``sizes``, ``single`` and ``clips`` stand in where the batch has no image, as in a replay. With ``any_size``,
    images and masks need not have the same size.
    """

    def __init__(
        self,
        arguments: Arguments,
        options: TargetOptions,
        sizes: np.ndarray | None = None,
        single: bool = False,
        clips: Clips | None = None,
        any_size: bool = False,
    ) -> None:
        self._arguments = arguments
        self._options = options
        self._items = dict(arguments.items)
        """With an entry for each image, or for each frame."""
        self._roles: dict[Any, str | None] = {"image": "image"}
        if arguments.form is not None:
            self._roles = assign_roles(self._items, arguments.keys)
        refuse_volumes(self._items, self._roles)
        self._image_keys = sorted(self._having("image"), key=lambda key: key not in arguments.frames)
        if not self._image_keys and sizes is None:
            raise ValueError(
                f'The batch has no "image" among {list(self._items)}. '
                f"Say which item it is, as in keys={{'photo': 'image'}}."
            )
        first = self._items[self._image_keys[0]] if self._image_keys else None
        self.clips = clips if first is None else Clips.of(first, named=bool(arguments.frames))
        if self.clips:
            self._items = {key: self._by_frame(self.clips, key) for key in self._items}
        self.single = single if first is None else is_single(first) and not self.clips
        self.ragged = options.batching != "stack" and (options.batching != "auto" or not hasattr(first, "ndim"))
        """Whether the results may differ in size."""
        images = [hold(self._items[key], maps=any_size) for key in self._image_keys]
        self.bundle = Bundle(images[0] if images else None, clip_lengths=self.clips.lengths if self.clips else ())
        self.other_images = images[1:]
        self._dtype = images[0].dtype if images else torch.float32
        self.sizes: np.ndarray = images[0].sizes if images else sizes  # type: ignore[assignment]
        self._leaders: dict[Any, Rows] = {}
        """For each item of labels, the target whose rows it follows."""
        if arguments.form is not None:
            self._read_targets(any_size)

    @property
    def form(self) -> Form:
        """The form in which the images came."""
        images = self._items[self._image_keys[0]]
        pil = isinstance(images[0] if isinstance(images, list | tuple) else images, Image.Image)
        return "pil" if pil and self._dtype == torch.uint8 else form_of(self._dtype)

    def check_mixing(self, name: str, takes_clips: bool) -> None:
        """Raise unless the op ``name``, which mixes samples, can keep all items right."""
        if self.clips and not (self.clips.single or takes_clips):
            raise ValueError("Of the ops that mix samples, only MixUp and CutMix take clips.")
        if self.single or (self.clips and self.clips.single):
            given = "one clip" if self.clips else "one image"
            raise ValueError(
                f"{name} mixes the samples of a batch, but got {given}. "
                "Call it on batches of images, as augtta.wrap does, and not in the data set."
            )
        for key in self._having("box_labels"):
            if key not in self._leaders:
                raise ValueError(f"{name} mixes samples, but item {key!r} has no boxes or other objects to follow.")
        for key in () if self.bundle.labels else self._having(None):
            if str(key).lower() in _LABEL_NAMES:
                raise ValueError(
                    f"{name} mixes samples, but item {key!r} would stay as it is. Say what it is, as in "
                    f"keys={{{key!r}: 'label'}}, or give it the role \"other\"."
                )

    def _having(self, *roles: str | None) -> list[Any]:
        return [key for key, role in self._roles.items() if role in roles]

    def _is_per_clip(self, key: Any) -> bool:
        frames = self._arguments.frames
        return bool(frames) and key not in frames and self._roles[key] in PER_IMAGE_ROLES

    def _by_frame(self, clips: Clips, key: Any) -> Any:
        value = self._items[key]
        if self._is_per_clip(key):
            return clips.repeat(value)
        if key in self._arguments.frames and clips.single and isinstance(value, np.ndarray):
            return list(value)  # grey frames have no axis for channels
        return clips.flatten(key, value, self._roles[key])

    def _read_targets(self, any_size: bool) -> None:
        if self.single:
            self._items = {key: value if key in self._image_keys else [value] for key, value in self._items.items()}
        for key in self._having("target"):
            self._flatten(key)
        for key in self._having(*TARGETS, "box_labels", "keypoint_labels"):
            if not hasattr(self._items[key], "__len__") or (self.single and self._items[key][0] is None):
                raise ValueError(f"Item {key!r} is None or a number. Leave out a target that the batch does not have.")
            if len(self._items[key]) != len(self.sizes):
                raise ValueError(f"Item {key!r} has {len(self._items[key])} entries for {len(self.sizes)} images.")
            try:
                if self._roles[key] in TARGETS:
                    self.bundle.targets[key] = self._target(key)
            except ValueError as error:
                raise ValueError(f"Item {key!r}: {str(error).rstrip('.')}.") from None
        self.bundle.labels = {key: self._items[key] for key in self._having("label")}
        if not any_size:
            self._check_sizes()
        self.bundle.objects = objects = self._objects()
        refuse_strays(self._items, self._roles, self.sizes, objects.targets[0].counts if objects.targets else None)
        for target in () if any_size else self.bundle.targets.values():
            if isinstance(target, Boxes | Keypoints | Polygons):
                target.frame(self.sizes)

    def _flatten(self, key: Any) -> None:
        """Give each entry of a list of torchvision's target dicts an item of its own."""
        dicts = self._items[key]
        if not isinstance(dicts, list | tuple):
            raise ValueError(f"Item {key!r} must be a list with one dict for each image.")
        fullest = max(dicts, key=len)
        for name, value in fullest.items():
            role = self._arguments.keys.get((key, name), entry_role(name, value))
            if role not in (*TARGETS, "box_labels") and any(name not in entry for entry in dicts):
                continue
            self._items[key, name] = [entry.get(name, []) for entry in dicts]  # COCO's images without objects
            self._roles[key, name] = role

    def _target(self, key: Any) -> Target:
        value, role, options = self._items[key], self._roles[key], self._options
        device = None if self.bundle.images is None else self.bundle.images.device
        stack = options.batching != "list"
        if key in self._arguments.readers:
            return self._arguments.readers[key](value, self.sizes, device)
        if role == "image2":
            return Pixels(value, stack)
        if role == "mask":
            return Masks(value, options.mask_fill, device, stack and not self.single, options.mask_dtype)
        if role == "instance_masks":
            return InstanceMasks(value, self.sizes, device, options.mask_dtype)
        if role == "boxes":
            typed_format = options.convention.typed_box_format if options.convention else None
            return Boxes(value, self.sizes, options.box_format, typed_format)
        return Polygons(value) if role == "polygons" else Keypoints(value, options.flip_pairs)

    def _check_sizes(self) -> None:
        sized: dict[Any, Any] = dict(zip(self._image_keys[1:], self.other_images, strict=True))
        for key, item in (self.bundle.targets | sized).items():
            sizes = item.sizes
            if sizes is not None and (sizes.shape != self.sizes.shape or (sizes != self.sizes).any()):
                raise ValueError(
                    f"Item {key!r} has the sizes {sizes.tolist()[:4]}, but the images have {self.sizes.tolist()[:4]}."
                )

    def _objects(self) -> Objects:
        """Find the targets whose rows belong together, and those that the labels follow."""
        targets: dict[Any, Any] = self.bundle.targets
        boxes = self._having("boxes")
        shapes = self._having("polygons", "instance_masks")
        if len(boxes) > 1 and (shapes or not set(boxes[1:]) <= self._arguments.readers.keys()):
            raise ValueError(f"A batch can have one item of boxes, got {boxes}.")
        points = self._having("keypoints")
        poses = [key for key in points if targets[key].of_objects]
        leader = next((targets[key] for key in (*boxes, *shapes, *poses)), None)
        counts = leader.counts if leader else None
        labels = self._having("box_labels")
        for key in (*labels, *shapes) if boxes or self._having("polygons") else ():
            if self._counts(key) != counts:
                kind = "boxes" if boxes else "polygons"
                raise ValueError(f"Item {key!r} has {self._counts(key)} rows for {counts} {kind}.")
        self._leaders = {key: leader for key in labels if leader and self._counts(key) == counts}
        for key in self._having("keypoint_labels"):
            if not points or any(self._counts(key) != targets[own].counts for own in points[:1]):
                raise ValueError(f"Item {key!r} needs one item of keypoints, and a row for each of its rows.")
            self._leaders[key] = targets[points[0]]
        alike = [targets[key] for key in (*shapes, *poses) if targets[key].counts == counts]
        return Objects(
            min_visibility=self._options.min_visibility,
            tightens_cuts=self._options.convention is None,
            boxes=targets[boxes[0]] if boxes else None,
            polygons=[target for target in alike if isinstance(target, Polygons)],
            masks=[target for target in alike if isinstance(target, InstanceMasks)],
            keypoints=[target for target in alike if isinstance(target, Keypoints)],
        )

    def _counts(self, key: Any) -> list[int]:
        return [len(item) if hasattr(item, "__len__") else -1 for item in self._items[key]]

    def result(self, images: Sequence[Any], sizes: np.ndarray, unpadded: np.ndarray | None = None) -> Any:
        """The batch in the caller's form, with these results for its images.

        ``unpadded`` are the sizes that they had before they were padded, if they were.
        """
        self._drop_rows()
        given = self._arguments.items
        items = self._items | self.bundle.labels | dict(zip(self._image_keys, images, strict=True))
        items |= {key: target.result(sizes) for key, target in self.bundle.targets.items()}
        items |= {key: leader.select(self._items[key]) for key, leader in self._leaders.items()}
        for key in self._having("target"):
            names = [name for own, name in filter(_is_entry, self._roles) if own == key]
            items[key] = [
                entry
                | {name: items[key, name][index] for name in names if name in entry or len(items[key, name][index])}
                for index, entry in enumerate(map(dict, items[key]))
            ]
        results = {key: self._as_called(key, items[key]) for key in given}
        if unpadded is not None:
            real = _real_pixels(unpadded, sizes, images[0].device)
            results["pixel_mask"] = self._as_images(real, real)
        return self._arguments.pack(results)

    def _drop_rows(self) -> None:
        objects = self.bundle.objects
        if objects is None:
            return
        objects.finish()
        for target in self.bundle.targets.values():
            if isinstance(target, Keypoints) and not target.of_objects and self._options.drop_keypoints:
                target.take(np.flatnonzero(target.shown))
            elif isinstance(target, Boxes) and target is not objects.boxes:
                target.take(np.flatnonzero(in_sight(target.shares, objects.min_visibility)))

    def _as_called(self, key: Any, result: Any) -> Any:
        """One item's result, without the axes that were added to it or with those that were taken."""
        role, given = self._roles[key], self._arguments.items[key]
        if role in (None, "other"):
            return given
        if self.clips and self._is_per_clip(key):
            return self.clips.first(result)
        if role == "image":
            return self._as_images(result, given)
        if self.clips and role != "label":
            return self.clips.unflatten(result, given, listed=role in PIXEL_ROLES and role != "instance_masks")
        return result[0] if self.single else result

    def _as_images(self, result: Any, given: Any) -> Any:
        if self.clips:
            result = self.clips.unflatten(result, given, listed=True)
        elif self.single:
            result = result[0]
        return as_given(result, given) if isinstance(result, Tensor) else result


def _is_entry(key: Any) -> bool:
    return isinstance(key, tuple) and len(key) == 2


def _real_pixels(unpadded: np.ndarray, sizes: np.ndarray, device: torch.device) -> Tensor:
    """(B,H,W) flags."""
    heights, widths = from_host(unpadded, device).T[..., None, None]
    rows, columns = (torch.arange(side, device=device) for side in sizes[0].tolist())
    return (rows[:, None] < heights) & (columns < widths)
