"""From what a caller passes to a `Bundle`, and back."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from augtta.batch import ImageBatch, is_single
from augtta.devices import from_host
from augtta.pipeline.foreign import Form, form_of
from augtta.pipeline.options import TargetOptions
from augtta.pipeline.roles import TARGET_ROLES, TARGET_TYPES, Keys, assign_roles
from augtta.pipeline.strays import refuse_strays
from augtta.pipeline.targets import Boxes, Bundle, Keypoints, Masks, Pixels, Target, as_given


class Inputs:
    """One call's batch, taken apart.

    ``sizes`` and ``single`` stand in where the batch has no image, as in a replay. With ``any_size``, images and
    masks need not have the same size.
    """

    def __init__(
        self,
        batch: Any,
        keys: Keys | None,
        options: TargetOptions,
        sizes: np.ndarray | None = None,
        single: bool = False,
        any_size: bool = False,
    ) -> None:
        self._options, self._plain = options, not isinstance(batch, Mapping)
        _check_call(batch, keys)
        self._keys = keys or {}
        self._items: dict[Any, Any] = {"image": batch} if self._plain else dict(batch)
        self._roles: dict[Any, str | None] = {"image": "image"} if self._plain else assign_roles(batch, keys)
        self._image_keys = self._having("image")
        if not self._image_keys and sizes is None:
            raise ValueError(
                f'The batch has no "image" among {list(batch)}. '
                f"Say which item it is, as in keys={{'photo': 'image'}}."
            )
        self.single = is_single(self._items[self._image_keys[0]]) if self._image_keys else single
        self.clip = any(_is_clip(self._items[key]) for key in self._image_keys)
        """Whether the images are the frames of one clip."""
        images = [ImageBatch.of(self._items[key], maps=any_size) for key in self._image_keys]
        self.bundle, self.other_images = Bundle(images[0] if images else None), images[1:]
        self._dtype = images[0].dtype if images else torch.float32
        self.sizes: np.ndarray = images[0].sizes if images else sizes  # type: ignore[assignment]
        if not self._plain:
            self._read_targets(any_size)

    @property
    def form(self) -> Form:
        """The form in which the images came."""
        images = self._items[self._image_keys[0]]
        pil = isinstance(images[0] if isinstance(images, list | tuple) else images, Image.Image)
        return "pil" if pil and self._dtype == torch.uint8 else form_of(self._dtype)

    def _having(self, *roles: str | None) -> list[Any]:
        return [key for key, role in self._roles.items() if role in roles]

    def _read_targets(self, any_size: bool) -> None:
        self._order = list(self._items)
        if self.single:
            self._items = {key: value if key in self._image_keys else [value] for key, value in self._items.items()}
        for key in self._having("target"):
            self._flatten(key)
        for key in self._having("image2", "mask", "instance_masks", "boxes", "box_labels", "keypoints"):
            if not hasattr(self._items[key], "__len__") or (self.single and self._items[key][0] is None):
                raise ValueError(f"Item {key!r} is None or a number. Leave out a target that the batch does not have.")
            if len(self._items[key]) != len(self.sizes):
                raise ValueError(f"Item {key!r} has {len(self._items[key])} entries for {len(self.sizes)} images.")
            try:
                if self._roles[key] != "box_labels":
                    self.bundle.targets[key] = self._target(self._roles[key], self._items[key])
            except ValueError as error:
                raise ValueError(f"Item {key!r}: {str(error).rstrip('.')}.") from None
        sized: list[tuple[Any, Any]] = [
            *self.bundle.targets.items(),
            *zip(self._image_keys[1:], self.other_images, strict=True),
        ]
        for key, sizes in ((key, item.sizes) for key, item in sized if item.sizes is not None and not any_size):
            if sizes.shape != self.sizes.shape or (sizes != self.sizes).any():
                raise ValueError(
                    f"Item {key!r} has the sizes {sizes.tolist()[:4]}, but the images have {self.sizes.tolist()[:4]}."
                )
        self.bundle.labels = {key: self._items[key] for key in self._having("label")}

        if len(boxes := self._having("boxes")) > 1:
            raise ValueError(f"A batch can have one item of boxes, got {boxes}.")
        self._box_counts = [len(item) for item in self._items[boxes[0]]] if boxes else None
        for key in self._having("box_labels", "instance_masks") if boxes else ():
            if self._counts(key) != self._box_counts:
                raise ValueError(f"Item {key!r} has {self._counts(key)} rows for {self._box_counts} boxes.")
        points = self._having("keypoints")
        for key in self._having("keypoint_labels"):
            if len(points) != 1 or self._counts(key) != self._counts(points[0]):
                raise ValueError(f"Item {key!r} needs one item of keypoints, and a row for each of its rows.")
        refuse_strays(self._items, self._roles, self.sizes, self._box_counts)
        for target in () if any_size else self.bundle.targets.values():
            if isinstance(target, Boxes | Keypoints):
                target.frame(self.sizes)

    def _counts(self, key: Any) -> list[int]:
        return [len(item) for item in self._items[key]]

    def _flatten(self, key: Any) -> None:
        """Give each entry of a list of torchvision's target dicts an item of its own."""
        dicts = self._items[key]
        if not isinstance(dicts, list | tuple):
            raise ValueError(f"Item {key!r} must be a list with one dict for each image.")
        for name in dicts[0]:
            self._items[key, name] = [entry[name] for entry in dicts]
            self._roles[key, name] = self._keys.get((key, name), TARGET_ROLES.get(name))

    def _target(self, role: str | None, value: Any) -> Target:
        device = None if self.bundle.images is None else self.bundle.images.device
        makers: dict[str | None, Callable[[], Target]] = {
            "image2": lambda: Pixels(value),
            "mask": lambda: Masks(
                value, self._options.mask_fill, device, stack=not self.single, dtype=self._options.mask_dtype
            ),
            "instance_masks": lambda: Masks(
                [_planes(item) for item in value], None, device, stack=False, dtype=self._options.mask_dtype
            ),
            "boxes": lambda: Boxes(value),
            "keypoints": lambda: Keypoints(value, self._options.flip_pairs),
        }
        return makers[role]()

    def result(self, images: Sequence[Any], sizes: np.ndarray) -> Any:
        """The batch in the caller's form, with these results for its images."""
        if self._plain:
            return (
                as_given(images[0][0] if self.single else images[0], self._items["image"])
                if isinstance(images[0], Tensor)
                else images[0]
            )
        items = self._items | self.bundle.labels | dict(zip(self._image_keys, images, strict=True))
        items |= {key: target.result(sizes) for key, target in self.bundle.targets.items()}
        for keys, kept in self._survivors(items):
            for key in keys:
                items[key] = [_keep(*pair) for pair in zip(items[key], kept, strict=True)]
        for key in self._having("target"):
            items[key] = [{name: items[key, name][index] for name in entry} for index, entry in enumerate(items[key])]
        items = {key: items[key][0] if self.single else items[key] for key in self._order}
        return items | {
            key: as_given(items[key], self._items[key]) for key in self._image_keys if isinstance(items[key], Tensor)
        }

    def _survivors(self, items: Mapping[Any, Any]) -> Iterator[tuple[list[Any], list[np.ndarray]]]:
        """Items whose rows belong together, and for each image the flags of the rows that stay."""
        of_objects = self._having("boxes", "box_labels", "instance_masks")
        for key, target in self.bundle.targets.items():
            if not isinstance(target, Keypoints):
                continue
            keys = [key, *self._having("keypoint_labels")]
            axes = {item.ndim for item in items[key] if len(item)}
            if axes == {2} and self._options.drop_keypoints:
                yield keys, target.shown()
            elif 2 not in axes and self._counts(key) == self._box_counts:
                of_objects += keys
        for target in self.bundle.targets.values():
            if isinstance(target, Boxes):
                yield of_objects, target.kept(self._options.min_visibility)


def _check_call(batch: Any, keys: Any) -> None:
    """Kornia and torchvision take targets as further arguments, or beside the image in a tuple."""
    beside = isinstance(batch, list | tuple) and any(isinstance(item, TARGET_TYPES) for item in batch[:3])
    if beside or _is_pair(batch) or not (keys is None or (isinstance(keys, Mapping) and isinstance(batch, Mapping))):
        raise TypeError(
            'Pass images and targets as one dict, as in aug({"image": images, "mask": masks}); '
            "keys= maps its keys to roles. Several images go in a list."
        )


def _is_pair(batch: Any) -> bool:
    """Whether it is a tuple of an image and something of another kind, such as its mask."""
    if not (isinstance(batch, tuple) and len(batch) == 2):
        return False
    image, other = batch
    if isinstance(image, Image.Image) and isinstance(other, Image.Image):
        return image.mode != other.mode
    if type(image) is not type(other) or not isinstance(image, Tensor | np.ndarray):
        return True
    channels = [item.shape[:-2] if isinstance(item, Tensor) else item.shape[2:] for item in batch]
    return image.dtype != other.dtype or channels[0] != channels[1]


def _is_clip(images: Any) -> bool:
    several = isinstance(images, list | tuple) and images and isinstance(images[0], tv_tensors.Video)
    if not (several or isinstance(images, tv_tensors.Video)):
        return False
    if several or images.ndim != 4:
        raise ValueError("A pipeline takes one (T,C,H,W) Video a call, but got a batch of them. Call it for each clip.")
    return True


def _planes(instances: Any) -> Tensor:
    """One image's instance masks as (N,H,W), which an array or a list of arrays is too."""
    return instances if isinstance(instances, Tensor) else torch.tensor(np.asarray(instances))


def _keep(rows: Any, flags: np.ndarray) -> Any:
    if flags.all():
        return rows
    if isinstance(rows, Tensor):
        return as_given(rows[from_host(np.flatnonzero(flags), rows.device)], rows)
    return rows[flags] if isinstance(rows, np.ndarray) else list(itertools.compress(rows, flags))
