"""`ImageLoader`: from files or arrays to augmented batches on a device."""

import contextlib
import logging
import operator
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.checks import require
from augtta.data.cache import Cache, default_budget
from augtta.data.label_files import check_spelling
from augtta.data.order import Order, check_same_seed
from augtta.data.sources import Source, open_source
from augtta.data.sources.labels import Classes
from augtta.data.transfer import send
from augtta.data.workers import Decoded, Workers, prefetched
from augtta.devices import CPU, move
from augtta.pipeline.core import Pipeline
from augtta.pipeline.stream import as_seed
from augtta.ranks import Device, place_in_data, resolve_device, world

_log = logging.getLogger("augtta")

_Read = tuple[ImageBatch | None, np.ndarray]


@dataclass(frozen=True)
class RawBatch:
    """Decoded images on the device, their indices in the data set, and where the loop stands."""

    images: ImageBatch
    indices: np.ndarray
    epoch: int
    step: int


@dataclass(frozen=True)
class _Position:
    """Where the loop stands. A pass starts a new epoch unless it is ``resuming`` from a loaded state."""

    epoch: int = 0
    step: int = 0
    resuming: bool = False


class ImageLoader:
    """Yields ``(images, labels)`` on the device. Each pass is a new epoch.

    The batches do not depend on ``threads``, ``prefetch`` or the cache.

    Args:
        data: a folder of class folders; a folder with ``labels``; a list of files; a torchvision data set's name,
            such as ``cifar10`` or ``mnist:test``; or images in memory, alone or as ``(images, labels)``.
        pipeline: a `Pipeline`; a list of them, for a list of views; or None, for the decoded `ImageBatch`.
        seed: of the shuffling; None takes one from ``torch.manual_seed``. A pipeline has its own.
        device: None is CUDA if there is one.
        cache: ``ram`` or ``gpu`` keeps decoded pixels, up to ``cache_bytes``.
        cache_bytes: for the host's RAM, shared by its ranks, or for each GPU. By default all loaders
            together take half of the free RAM, or a quarter of the GPU's free memory.
        labels: a label file for a folder, or one label for each listed file or image. False yields images alone.
        classes: the class names in index order, a ``class_to_idx`` mapping, or the training folder.
        paths: whether each batch ends with the list of its files, or for images in memory their indices as text.
        on_error: ``raise`` stops at a broken file, and ``skip`` leaves it out and lists it in `skipped`.
        even: whether all ranks take as many steps, for which a rank may repeat one image. The default is
            ``shuffle``; otherwise each image comes exactly once.
        shard: with several ranks, True gives each its part of data that all of them hold and run, and False gives
            each all of its own. It must then be given.
        channels: 3 decodes files as RGB, and 1 as grey.
        threads: for decoding; the default is this rank's share of the cores.
        prefetch: how many batches are decoded ahead.
        gpu_share: the share of JPEGs that a CUDA device decodes itself.
    """

    def __init__(
        self,
        data: Any,
        pipeline: Pipeline | Sequence[Pipeline] | None = None,
        batch_size: int = 64,
        shuffle: bool = False,
        seed: int | None = None,
        device: Device = None,
        cache: Literal["ram", "gpu"] | None = None,
        *,
        cache_bytes: int | None = None,
        labels: Any = None,
        label_column: str | None = None,
        classes: Classes | None = None,
        paths: bool = False,
        on_error: Literal["raise", "skip"] = "raise",
        drop_last: bool = False,
        even: bool | None = None,
        shard: bool | None = None,
        channels: int = 3,
        threads: int | None = None,
        prefetch: int = 2,
        gpu_share: float = 2 / 3,
    ) -> None:
        self.pipeline = pipeline
        require(
            ("batch_size", batch_size, operator.index(batch_size) > 0, "1 or more"),
            ("cache", cache, cache in (None, "ram", "gpu"), '"ram", "gpu" or None'),
            (
                "cache_bytes",
                cache_bytes,
                cache_bytes is None or (cache and cache_bytes >= 0),
                "0 or more, and come with cache=",
            ),
            ("on_error", on_error, on_error in ("raise", "skip"), '"raise" or "skip"'),
            ("channels", channels, channels in (1, 3), "1 or 3"),
            ("threads", threads, threads is None or threads > 0, "1 or more"),
            ("prefetch", prefetch, prefetch >= 0, "0 or more"),
            ("gpu_share", gpu_share, 0 <= gpu_share <= 1, "from 0 to 1"),
        )
        self._dataset = open_source(data, labels, classes, label_column=label_column)
        if classes is None and isinstance(labels, str | os.PathLike):
            check_spelling(self.dataset.classes, labels)
        if self.dataset.tensor is not None and channels == 1 != self.dataset.tensor.shape[1]:
            raise ValueError("channels=1 is for files; images in memory keep their channels.")
        self.batch_size = batch_size
        self.drop_last = drop_last
        self._paths = paths
        self.skipped: dict[str, str] = {}
        """The files that this rank has left out, each with the reason."""
        seed = as_seed(seed) if shuffle or seed is not None else 0
        self._order = Order(len(self.dataset), shuffle=shuffle, even=shuffle if even is None else even, seed=seed)
        self._device = device
        self._shard = shard
        self._skip = on_error == "skip"
        self._prefetch = prefetch
        self._decoding: dict[str, Any] = {"channels": channels, "threads": threads, "gpu_share": gpu_share}
        self._cache_kind = cache
        self._cache_bytes = None if cache_bytes is None else int(cache_bytes)
        self._resident: dict[torch.device, Any] = {}
        """For each device, the `Cache`, or the source's tensor."""
        self._position = _Position()

    @property
    def dataset(self) -> Source:
        """The images and their labels."""
        return self._dataset

    @property
    def pipeline(self) -> Pipeline | Sequence[Pipeline] | None:
        """Another may be assigned, as for progressive resizing. It runs from the next batch, and the cache stays."""
        return self._pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Pipeline | Sequence[Pipeline] | None) -> None:
        listed = pipeline if isinstance(pipeline, Sequence) else [pipeline]
        if pipeline is not None and not all(isinstance(view, Pipeline) for view in listed):
            raise TypeError(
                f"pipeline must be an augtta.Pipeline or a list of them, got {pipeline!r}. "
                "See Pipeline.convert and Pipeline.load."
            )
        self._pipeline = pipeline
        self._views: Sequence[Any] = [] if pipeline is None else listed

    @property
    def classes(self) -> list[str]:
        """The class names in index order."""
        return list(self.dataset.classes)

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.dataset.classes)}

    @property
    def cached_bytes(self) -> int:
        """The memory that this rank's cache has taken."""
        return sum(cache.nbytes for cache in self._resident.values() if isinstance(cache, Cache))

    @property
    def sampler(self) -> "ImageLoader":
        """The loader is its own sampler, so that ``loader.sampler.set_epoch`` works."""
        return self

    batch_sampler = None  # Lightning reads it of whatever has a sampler

    def __len__(self) -> int:
        length = self._order.length(*place_in_data(self._shard))
        return length // self.batch_size if self.drop_last else -(-length // self.batch_size)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_resident": {}}

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. After `load_state_dict`, the saved epoch goes on where it was."""
        if not (self._position.resuming and epoch == self._position.epoch):
            self._position = _Position(operator.index(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Where the loop stands, counting the batches that it has been given."""
        finished = self._position.step >= max(len(self), 1)
        position = _Position(self._position.epoch + 1) if finished else self._position
        seeds = [int(view.get_extra_state()[0]) for view in self._views]
        return {
            "version": 1,
            "epoch": position.epoch,
            "step": position.step,
            "seed": self._order.seed,
            "pipeline_seeds": seeds,
            "shape": self._epoch_shape(),
            "rank": world()[0],
        }

    def _epoch_shape(self) -> dict[str, int]:
        """What decides which samples a step has."""
        return {
            "images": len(self.dataset),
            "batch_size": self.batch_size,
            "shuffle": self._order.shuffle,
            "even": self._order.even,
            "ranks": place_in_data(self._shard)[1],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from there, with the batches that the saved loop would have got."""
        if state.get("version") != 1 or "step" not in state or len(state["pipeline_seeds"]) != len(self._views):
            raise ValueError(
                f"The state is not that of an ImageLoader with {len(self._views)} pipelines, in format version 1."
            )
        if state["step"] and state["shape"] != self._epoch_shape():
            raise ValueError(
                f"The state is from mid-epoch with {state['shape']}, but this loader has {self._epoch_shape()}. "
                "Use set_epoch to start an epoch anew."
            )
        if state["step"] and self._order.shuffle and "rank" in state:
            check_same_seed(state["rank"], state["seed"], self._order.seed, "ImageLoader")
        self._order = replace(self._order, seed=state["seed"])
        self._position = _Position(state["epoch"], state["step"], resuming=True)
        for view, seed in zip(self._views, state["pipeline_seeds"], strict=True):
            view.set_extra_state(torch.tensor([seed, 0, 0]))

    def __iter__(self) -> Iterator[Any]:
        labels = self.dataset.labels
        for batch in self.raw_batches():
            items: dict[str, Any] = {"image": batch.images}
            if labels is not None:
                items["label"] = labels[torch.from_numpy(batch.indices)]
            if not self._views and self._cache_kind and batch.images.pieces() is None:
                items["image"] = batch.images.pack()  # the caller may write to it
            results = []
            for number, view in enumerate(self._views):  # each view its own step, even if the seeds are equal
                view.set_epoch(batch.epoch, batch.step * len(self._views) + number)
                view.set_samples(batch.indices, number if self._shard else number + len(self._views) * world()[0])
                results.append(view(items))
            first = results[0] if results else items
            images = [result["image"] for result in results] if isinstance(self.pipeline, Sequence) else first["image"]
            rest = []
            if labels is not None:  # labels that MixUp or CutMix changed differ from view to view
                mixed = len(results) > 1 and any(result["label"] is not items["label"] for result in results)
                rest.append(
                    send([result["label"] for result in results] if mixed else first["label"], batch.images.device)
                )
            if self._paths:
                rest.append([self.dataset.name(index) for index in batch.indices])
            yield (images, *rest) if rest else images

    def raw_batches(self) -> Generator[RawBatch]:
        """One epoch of decoded images, before any pipeline. They may be the cache's own, so do not write to them."""
        if self.drop_last and not len(self):
            raise ValueError(f"drop_last leaves no batch of {self.batch_size} from {len(self.dataset)} images.")
        if self._position.step and not self._position.resuming:
            self._position = _Position(self._position.epoch + 1)
        self._position = replace(self._position, resuming=False)
        epoch = self._position.epoch
        order = self._order.indices(epoch, *place_in_data(self._shard))
        batches = [order[start : start + self.batch_size] for start in range(0, len(order), self.batch_size)]
        steps = range(self._position.step, len(self))
        read = self._read_samples if self.dataset.tensor is None else self._read_tensor
        with contextlib.closing(read(batches, steps, resolve_device(self._device))) as reading:
            for step, (images, indices) in zip(steps, reading, strict=True):
                self._position = _Position(epoch, step + 1)
                if images is not None:
                    yield RawBatch(images, indices, epoch, step)

    def _read_tensor(self, batches: list[np.ndarray], steps: range, device: torch.device) -> Generator[_Read]:
        images: Any = self.dataset.tensor
        if device not in self._resident:  # what is too large for a GPU goes there batch by batch
            fits = device.type != "cuda" or images.nbytes <= default_budget(device)
            self._resident[device] = images.to(device) if fits else images  # `move` would page-lock a copy of it all
        images = self._resident[device]
        # A pipeline reads large images where they lie. Small ones are cheaper to gather than to list.
        whole = ImageBatch.stack(images) if self._views and images[0].nbytes >= 2**15 else None
        for indices in batches[steps.start : steps.stop]:
            if whole is not None:
                batch = whole.take(indices)
            else:
                batch = ImageBatch.stack(images.index_select(0, move(torch.from_numpy(indices), images.device)))
            yield batch.to(device), indices

    def _read_samples(self, batches: list[np.ndarray], steps: range, device: torch.device) -> Generator[_Read]:
        with Workers(
            device, cache=self._cache(device), verify_deferred=self._skip, batch_size=self.batch_size, **self._decoding
        ) as workers:
            started = ((batches[step], workers.submit(batches[step], self.dataset)) for step in steps)
            for indices, wait in prefetched(started, self._prefetch):
                images, readable = self._without_broken(indices, wait())
                yield self._replacement(batches, workers) if images is None and self._order.even else (images, readable)

    def _cache(self, device: torch.device) -> Cache | None:
        if self._cache_kind == "gpu" and device.type == "cpu":
            raise ValueError('cache="gpu" needs a GPU, but the device is the CPU. Use cache="ram".')
        if self._cache_kind and device not in self._resident:
            place = device if self._cache_kind == "gpu" and device.type == "cuda" else CPU
            self._resident[device] = Cache(len(self.dataset), self._decoding["channels"], place, self._cache_bytes)
        return self._resident.get(device)

    def _without_broken(self, indices: np.ndarray, decoded: Decoded) -> _Read:
        for error in decoded.errors.values():
            if not self._skip:
                raise error
            if error.name not in self.skipped:
                self.skipped[error.name] = error.reason
                _log.warning("Skipped %s: %s.", error.name, error.reason)
        return decoded.images, np.delete(indices, list(decoded.errors)) if decoded.errors else indices

    def _replacement(self, batches: list[np.ndarray], workers: Workers) -> _Read:
        """A batch in place of one whose files were all broken, so that the ranks stay in step."""
        for indices in batches:
            images, readable = self._without_broken(indices, workers.submit(indices, self.dataset)())
            if images is not None:
                return images, readable
        raise ValueError(f"None of the {sum(map(len, batches))} images can be read.")
