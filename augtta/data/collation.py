"""Batching samples whose sizes differ."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info
from torchvision import tv_tensors

from augtta.batch import ImageBatch
from augtta.models.outputs import rebuild
from augtta.pipeline.roles import is_target

_PER_OBJECT = ("boxes", "box_labels", "keypoints", "instance_masks")


def collate(samples: Sequence[Any]) -> Any:
    """A DataLoader's ``collate_fn`` for images of any sizes, as tensors, PIL images, arrays or encoded bytes.

    In each of the ``samples``, the image is the sample itself, its first item, or its item ``image``; these become one
    `ImageBatch`. Other items are stacked where their shapes agree and listed where they do not. Other PIL images are
    listed too, since only their role says whether a palette holds colours or labels.
    """
    first = samples[0]
    if isinstance(first, Mapping):
        return {key: _collate([sample[key] for sample in samples], key) for key in first}
    if isinstance(first, list | tuple):
        columns = enumerate(zip(*samples, strict=True))
        return rebuild(type(first), [_collate(column, None if index else "image") for index, column in columns])
    return _collate(samples, "image")


def _collate(items: Sequence[Any], key: Any) -> Any:
    first = items[0]
    if key == "image" and (isinstance(first, Image.Image) or getattr(first, "ndim", 0) in (2, 3)):
        images = ImageBatch.of([item[None] if isinstance(item, Tensor) and item.ndim == 2 else item for item in items])
        return images.pack(lambda count: _allocate(count, images.dtype))
    if (
        key in _PER_OBJECT
        or first is None
        or is_target(first)
        or isinstance(first, tv_tensors.BoundingBoxes | tv_tensors.KeyPoints)
    ):
        return list(items)
    if isinstance(first, Mapping):
        return {name: _collate([item[name] for item in items], None) for name in first}
    if isinstance(first, Tensor | np.ndarray):
        if (
            len({tuple(item.shape) for item in items}) > 1
            or isinstance(first, tv_tensors.Mask)
            or (isinstance(first, np.ndarray) and first.ndim == 3)
        ):
            return [torch.as_tensor(item) if isinstance(item, np.ndarray) and item.ndim < 3 else item for item in items]
        return default_collate(list(items))
    return default_collate(list(items)) if isinstance(first, int | float | np.number) else list(items)


def _allocate(count: int, dtype: torch.dtype) -> Tensor:
    if get_worker_info() is None:
        return torch.empty(count, dtype=dtype)
    # Straight into shared memory, as default_collate does, which saves a copy on the way to the main process.
    return torch.empty(0, dtype=dtype).set_(torch.UntypedStorage._new_shared(count * dtype.itemsize))
