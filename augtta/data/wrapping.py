"""`wrap`: augment what an existing loader yields, on the device."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.data.ahead import ahead
from augtta.data.sharding import share
from augtta.data.transfer import adopt, map_tensors, rebuild, send
from augtta.data.workers import Decoded, Workers
from augtta.pipeline.core import Pipeline
from augtta.pipeline.roles import Keys, assign_roles, evident_role, refuse_strays
from augtta.ranks import Device, resolve_device, world

_ENCODED = bytes | bytearray | memoryview


def wrap(
    loader: Iterable[Any],
    pipeline: Pipeline,
    device: Device = None,
    keys: Sequence[str | None] | Keys | None = None,
    shard: bool = True,
) -> "Wrapped":
    """A loader whose batches are on ``device`` and augmented there.

    Args:
        loader: a DataLoader or any iterable of tuples, dicts or bare images. Images may be encoded bytes.
        device: None is CUDA if there is one.
        keys: each tuple item's role, or a mapping from dict keys to roles. By default a tuple is (image, label).
        shard: whether, under ``torch.distributed``, a DataLoader without a distributed sampler is shared among the
            ranks. Pass False if each rank's data set is already its own, or if only one rank runs the loop.
    """
    if not isinstance(pipeline, Pipeline):
        raise TypeError(
            f"wrap takes an augtta.Pipeline, got {type(pipeline).__name__}. See Pipeline.convert and Pipeline.load."
        )
    return Wrapped(loader, pipeline, device, (keys,) if isinstance(keys, str) else keys, shard)


class Wrapped:
    """See `wrap`. Each pass is a new epoch, and other attributes are the loader's."""

    def __init__(
        self, loader: Any, pipeline: Pipeline, device: Device, keys: Sequence[str | None] | Keys | None, shard: bool
    ) -> None:
        self.loader, self.pipeline, self._device, self._keys, self._shard = loader, pipeline, device, keys, shard
        self._shares: dict[tuple[int, int], tuple[Any, Any]] = {}
        self._sampler_epoch, self._resuming = 0, False

    def _own(self) -> tuple[Any, Any]:
        place = world() if self._shard else (0, 1)
        if place not in self._shares:
            self._shares[place] = share(self.loader, int(self.pipeline.get_extra_state()[0]), *place)
        return self._shares[place]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "_shares" not in vars(self):
            raise AttributeError(name)
        return getattr(self._own()[0], name)

    def __len__(self) -> int:
        return len(self._own()[0])

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch, for the draws, the sampler and the data set."""
        if not (self._resuming and epoch == self.pipeline.position[0]):
            self.pipeline.set_epoch(epoch)
        loader, sampler = self._own()
        for part in (sampler, loader, getattr(loader, "dataset", None)):
            if part is not None and hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
        self._sampler_epoch = epoch

    def state_dict(self) -> dict[str, Any]:
        """The pipeline's position, and the loader's if it can give one."""
        inner = {"loader": self._own()[0].state_dict()} if hasattr(self.loader, "state_dict") else {}
        return {"version": 1, "pipeline": self.pipeline.get_extra_state().tolist(), **inner}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from there: within the epoch if the loader can, and else with the next."""
        self.pipeline.set_extra_state(torch.tensor(state["pipeline"]))
        self._shares.clear()
        if "loader" in state:
            self._own()[0].load_state_dict(state["loader"])
        self._resuming = "loader" in state

    def __iter__(self) -> Iterator[Any]:
        (loader, sampler), (epoch, step) = self._own(), self.pipeline.position
        told = getattr(sampler, "epoch", self._sampler_epoch)  # through sampler.set_epoch, as Lightning does it
        self.set_epoch(told if told != self._sampler_epoch else epoch + (step > 0 and not self._resuming))
        self._resuming, device = False, resolve_device(self._device)
        # A loader that saves its position must not run ahead of the loop.
        depth = 0 if hasattr(loader, "state_dict") else 1
        with Workers(device) as workers:
            for finish in ahead((self._start(batch, workers, device) for batch in loader), depth):
                yield finish()

    def _start(self, batch: Any, workers: Workers, device: torch.device) -> Callable[[], Any]:
        """Set the batch's pixels on their way. Boxes and keypoints stay on the host, where they are mapped."""
        items, keys = self._name_items(batch)
        arriving: dict[Any, Callable[[], Any]] = {}
        for key, role in assign_roles(items, keys).items():
            value = items[key]
            if role in ("image", "image2") and (files := _encoded(value)):
                arriving[key] = functools.partial(
                    _all_decoded, workers.submit(np.arange(len(files)), files.__getitem__)
                )
            elif role in ("image", "image2", "mask", "instance_masks"):
                value = ImageBatch.of(value) if role.startswith("image") and not isinstance(value, Tensor) else value
                arriving[key] = _start_sending(value, workers, device)

        def finish() -> Any:
            arrived = {key: wait() for key, wait in arriving.items()}
            adopt(arrived)
            out = send(self.pipeline(items | arrived, keys), device)
            if isinstance(batch, Mapping):
                return out
            return out[0] if items[0] is batch else rebuild(batch, list(out.values()))

        return finish

    def _name_items(self, batch: Any) -> tuple[dict[Any, Any], Keys | None]:
        if isinstance(batch, Mapping):
            items = dict(batch)
        else:
            bare = not isinstance(batch, list | tuple) or (
                isinstance(batch, list) and _is_one_image(batch[0]) and all(map(_is_one_image, batch))
            )
            items = dict(enumerate([batch] if bare else batch))
        if isinstance(self._keys, Mapping) or (self._keys is None and isinstance(batch, Mapping)):
            return items, self._keys
        if self._keys is not None and len(self._keys) > len(items):
            raise ValueError(f"keys= has {len(self._keys)} roles, but a batch has only {len(items)} items.")
        keys: dict[Any, str | None] = dict(zip(items, self._keys or ["image"], strict=False))
        if self._keys is None and len(items) > 1 and not evident_role(1, items[1]):
            if getattr(items[1], "ndim", 2) > 1:
                refuse_strays({1: items[1]}, _sizes(items[0]), None)
            keys[1] = "label"
        return items, keys


def _sizes(images: Any) -> np.ndarray:
    return np.zeros((len(images), 2), np.int64) if _encoded(images) else ImageBatch.of(images).sizes


def _is_one_image(item: Any) -> bool:
    return isinstance(item, _ENCODED) or hasattr(item, "getbands") or getattr(item, "ndim", 0) == 3


def _encoded(value: Any) -> list[Any] | None:
    """The files among bytes, or among Hugging Face's undecoded ``{"bytes": ..., "path": ...}`` in either nesting."""
    if isinstance(value, Mapping) and "bytes" in value:
        return [data or path for data, path in zip(value["bytes"], value["path"], strict=True)]
    if isinstance(value, list | tuple) and value:
        if isinstance(value[0], Mapping) and "bytes" in value[0]:
            return [item["bytes"] or item["path"] for item in value]
        if isinstance(value[0], _ENCODED):
            return list(value)
    return None


def _all_decoded(wait: Callable[[], Decoded]) -> ImageBatch | None:
    decoded = wait()
    for error in decoded.errors.values():
        raise error
    return decoded.images


def _start_sending(value: Any, workers: Workers, device: torch.device) -> Callable[[], Any]:
    sources: set[str] = set()
    map_tensors(lambda item: sources.add(item.device.type), value)
    if device.type == "cuda" and sources == {"cpu"}:
        return workers.run(lambda: send(value, device)).result
    return lambda: send(value, device)
