"""Clips as a batch of their frames, and back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from augtta.pipeline.roles import PER_IMAGE_ROLES
from augtta.pipeline.targets.bundle import as_given, in_pieces
from augtta.plan.tape import Key

VOLUMES = (
    "A pipeline moves pixels in two dimensions, and takes no volumes. To give all slices the same draw, pass them as "
    "the frames of a clip: (B,D,C,H,W), or a tv_tensors.Video."
)
_VOLUME_KEYS = frozenset(["volume", "volumes", "mask3d", "masks3d"])


def refuse_volumes(items: Mapping[Any, Any], roles: Mapping[Any, str | None]) -> None:
    """Raise for an item under one of Albumentations' keys for volumes, unless it was given a role."""
    for key in _VOLUME_KEYS & roles.keys():
        if roles[key] is None and (getattr(items[key], "ndim", 0) > 2 or "image" not in roles.values()):
            raise ValueError(f"Item {key!r}: {VOLUMES}")


@dataclass(frozen=True)
class Clips:
    """How the frames of a batch form clips."""

    lengths: tuple[int, ...]
    single: bool
    """Whether the caller gave one clip, without a batch around it."""

    @staticmethod
    def of(images: Any, named: bool = False) -> "Clips | None":
        """The clips that these images are, if any. ``named`` says that their key calls them frames."""
        video = isinstance(images, tv_tensors.Video)
        axes = getattr(images, "ndim", 0)
        if axes > 5 or (axes == 5 and isinstance(images, Tensor) and not video and _is_volume(images.shape[1:])):
            raise ValueError(f"The images are {tuple(images.shape)}, which looks like volumes. {VOLUMES}")
        if axes == 5:
            return Clips((images.shape[1],) * len(images), single=False)
        if isinstance(images, list | tuple) and images and _is_clip(images[0]):
            if type(images[0]) is Tensor and _is_volume(images[0].shape):
                raise ValueError(f"The images are {tuple(images[0].shape)}, which looks like volumes. {VOLUMES}")
            return Clips(tuple(map(len, images)), single=False)
        return Clips((len(images),), single=True) if video or named else None

    @property
    def owners(self) -> np.ndarray:
        """The clip of each frame."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def starts(self) -> np.ndarray:
        """Each clip's first frame."""
        return np.cumsum(self.lengths) - self.lengths

    def shared(self, key: Key) -> Key:
        """A key under which each frame draws what its clip would as an image."""
        if len(key.indices) < len(self.lengths):
            return Key(key.batch, key.batch, self.owners)
        return key._replace(indices=key.indices[self.owners])

    def flatten(self, key: Any, value: Any, role: str | None) -> Any:
        """An item with an entry for each frame, from one with such entries for each clip."""
        if self.single or role not in (*PER_IMAGE_ROLES, None):
            return value
        sized = hasattr(value, "__len__") and not isinstance(value, Mapping | str) and getattr(value, "ndim", 2) > 1
        if not (sized and tuple(_length(entry) for entry in value) == self.lengths):
            if role is None:
                return value
            raise ValueError(f"Item {key!r} needs an entry for each frame of each clip, which are {self.lengths[:4]}.")
        if isinstance(value, tv_tensors.Mask | tv_tensors.Video):
            return as_given(value.flatten(0, 1), value)
        if isinstance(value, Tensor | np.ndarray):
            return value.reshape(sum(self.lengths), *value.shape[2:])
        return [frame for entry in value for frame in entry]

    def unflatten(self, result: Any, given: Any, listed: bool) -> Any:
        """A result with an entry for each frame, as one with an entry for each clip."""
        if self.single and not (listed and isinstance(result, list)):
            return result
        if isinstance(result, Tensor) and len(set(self.lengths)) == 1:
            like = given if isinstance(given, Tensor) else given[0]
            return as_given(result.unflatten(0, (len(self.lengths), -1)), like)
        clips = in_pieces(result, self.lengths)
        if listed:
            likes = [given] * len(clips) if self.single or isinstance(given, Tensor) else given
            clips = [_stacked(frames, like) for frames, like in zip(clips, likes, strict=True)]
        return clips[0] if self.single else clips

    def repeat(self, value: Any) -> list[Any]:
        """An item with an entry for each frame, from one with an entry for each clip."""
        entries = [value] if self.single else value
        if len(entries) != len(self.lengths):
            raise ValueError(f"An item has {len(entries)} entries for {len(self.lengths)} clips.")
        return [entries[owner] for owner in self.owners.tolist()]

    def first(self, result: Any) -> Any:
        """The reverse of `repeat`."""
        if self.single:
            return result[0]
        return result[self.starts.tolist()] if isinstance(result, Tensor) else [result[i] for i in self.starts]


def _is_clip(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and (isinstance(value[0], Image.Image) or getattr(value[0], "ndim", 0) in (2, 3))
    return getattr(value, "ndim", 0) == 4


def _is_volume(shape: tuple[int, ...]) -> bool:
    """Whether it is likelier (C,D,H,W) than (T,C,H,W)."""
    return shape[0] <= 4 < shape[1]


def _length(entry: Any) -> int:
    return len(entry) if hasattr(entry, "__len__") and not isinstance(entry, Mapping | str) else -1


def _stacked(frames: Any, like: Any) -> Any:
    if isinstance(frames, list) and len({frame.shape for frame in frames}) == 1:
        frames = torch.stack(frames)
    return as_given(frames, like) if isinstance(frames, Tensor) else frames
