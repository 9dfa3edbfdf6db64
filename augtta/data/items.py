"""What an `ImageLoader` yields: a batch's items by role for the pipelines, and their results as a tuple or a dict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert

from augtta.batch import ImageBatch
from augtta.data.sources import Source
from augtta.data.transfer import map_leaves, send
from augtta.data.views import Pipelines, join_views, run_views
from augtta.pipeline.core import Pipeline

_ROLES = {"iscrowd": "box_labels", "area": "box_labels"}
"""Of the targets whose names do not say."""
_IN_SHARES = {"yolo": "cxcywh", "albumentations": "xyxy"}
"""The box formats whose numbers are shares of the image's sides."""


@dataclass(frozen=True)
class RawBatch:
    """Decoded images on the device, their indices in the data set, and where the loop stands."""

    images: ImageBatch
    indices: np.ndarray
    epoch: int
    step: int
    targets: Mapping[str, Any] = field(default_factory=dict)
    """The items of `augtta.data.samples.read_sample`, each with an entry for each image. Masks are on the device."""
    turns: np.ndarray | None = None
    """What keys each sample's draws; see `augtta.data.sampling.Epoch`."""


def finish(batch: RawBatch, source: Source, pipeline: Pipelines | None, rank: int, paths: bool, borrowed: bool) -> Any:
    """The batch as the loop gets it. ``borrowed`` says that its memory is a cache's, which the loop must not get."""
    rows = torch.from_numpy(batch.indices)
    named = isinstance(source.labels, Mapping)
    columns = source.labels if named else {} if source.labels is None else {"": source.labels}
    labels = {f"label {name}".strip(): column[rows] for name, column in columns.items()}
    items: dict[Any, Any] = {"image": batch.images, **batch.targets, **labels}
    keys = {key: role for key, role in _ROLES.items() if key in items} | dict.fromkeys(labels if named else (), "label")

    def call(view: Pipeline) -> dict[Any, Any]:
        if "boxes" not in items:
            return view(items, keys or None)
        return view(items | {"boxes": _as_format(items["boxes"], batch.images.sizes, view)}, keys)

    if pipeline is None:
        result = items | ({"image": batch.images.pack()} if borrowed and batch.images.pieces() is None else {})
    elif isinstance(pipeline, Sequence):
        results = run_views(pipeline, call, (batch.epoch, batch.step), batch.turns, rank)
        result = join_views(results, items, list(labels))
    else:
        (result,) = run_views([pipeline], call, (batch.epoch, batch.step), batch.turns, rank)

    images = result.pop("image")
    if borrowed and batch.targets:
        result = _unshared(result, batch.targets)
    result = send(result, batch.images.device)
    if named:
        result["label"] = {name: result.pop(key) for name, key in zip(columns, labels, strict=True)}
    if source.objects is not None and source.objects.image_ids is not None:
        result["image_id"] = [source.objects.image_ids[index] for index in batch.indices]
    if paths:
        result["path"] = [source.name(index) for index in batch.indices]
    if batch.targets:
        return {"image": images, **result}
    return (images, *result.values()) if result else images


def _as_format(boxes: list[Tensor], sizes: np.ndarray, view: Pipeline) -> list[Tensor]:
    """XYXY boxes as the pipeline takes them."""
    box_format = view.box_format
    if box_format == "xyxy":
        return boxes
    counts = [len(own) for own in boxes]
    joined = torch.cat(boxes).double()
    if box_format in _IN_SHARES:
        joined = (joined / torch.from_numpy(np.tile(sizes[:, ::-1], 2).repeat(counts, 0))).clamp(0, 1)
    return list(box_convert(joined, "xyxy", _IN_SHARES.get(box_format, box_format)).float().split(counts))


def _unshared(result: Any, given: Any) -> Any:
    """A pipeline passes on the targets that it did not have to change, and those get a copy."""

    def storage(item: Any) -> int | None:
        return item.untyped_storage().data_ptr() if isinstance(item, Tensor) else None

    theirs: set[int | None] = set()
    map_leaves(lambda item: theirs.add(storage(item)), given)
    return map_leaves(
        lambda item: item.clone() if isinstance(item, Tensor) and storage(item) in theirs else item, result
    )
