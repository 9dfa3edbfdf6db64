"""What loaders yield: images, alone or with other items."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from augtta.batch import ImageBatch, is_single
from augtta.data.loader import ImageLoader
from augtta.data.transfer import copied

Batch = tuple[Any, Sequence[Any] | None]
"""Images, and whatever came with them."""


def batches_of(source: Iterable[Any]) -> Iterator[Batch]:
    """Each batch of a loader. They are read ahead, so those of a source that may reuse its memory are copied."""
    if is_single(source) or _is_batch(source) or isinstance(source, Dataset | str):
        raise ValueError(
            f"Expected batches of images, as an ImageLoader or a DataLoader yields; got {type(source).__name__}."
        )
    fresh = isinstance(source, ImageLoader | list | tuple) or (
        isinstance(source, DataLoader) and source.num_workers > 0
    )
    for batch in source:
        images, rest = _split(batch)
        if not fresh:
            images, rest = copied((ImageBatch.of(images), rest))
        yield images, rest


def images_or_batches(given: Any) -> Iterator[Batch]:
    """The same, where one batch will do too."""
    listed = isinstance(given, list | tuple) and all(_is_batch(_split(own)[0]) for own in given)
    return (
        iter([_split(given)]) if not listed and (is_single(given) or _is_batch(_split(given)[0])) else batches_of(given)
    )


def labels_of(rest: Sequence[Any]) -> Tensor:
    """The labels among a batch's other items."""
    labels = rest[0].get("label", rest[0].get("labels")) if isinstance(rest[0], Mapping) else rest[0]
    if labels is None:
        raise ValueError('The batches have no "label".')
    return torch.as_tensor(labels).cpu()


def _is_batch(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and is_single(value[0]) and getattr(value[0], "ndim", 2) >= 2
    return isinstance(value, ImageBatch) or (isinstance(value, Tensor | np.ndarray) and value.ndim == 4)


def _split(batch: Any) -> Batch:
    if isinstance(batch, Mapping) and "image" in batch:
        return batch["image"], [batch]
    return (batch[0], batch[1:]) if isinstance(batch, list | tuple) and batch and _is_batch(batch[0]) else (batch, None)
