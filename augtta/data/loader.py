"""`ImageLoader`: from files or arrays to augmented batches on a device."""

import contextlib
import functools
import logging
import operator
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.checks import require
from augtta.data.ahead import ahead
from augtta.data.cache import Cache, default_budget
from augtta.data.decoding import ImageError
from augtta.data.label_files import check_spelling
from augtta.data.order import Order, check_same_seed
from augtta.data.sources import Classes, Source, open_source
from augtta.data.transfer import send
from augtta.data.workers import Decoded, Workers
from augtta.devices import move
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
        self._dataset = open_source(data, labels, classes, label_column)
        if classes is None and isinstance(labels, str | os.PathLike):
            check_spelling(self.dataset.classes, labels)
        if isinstance(self.dataset.images, Tensor) and channels == 1 != self.dataset.images.shape[1]:
            raise ValueError("channels=1 is for files; images in memory keep their channels.")
        self.batch_size = batch_size
        self.drop_last = drop_last
        self._paths = paths
        self.skipped: dict[str, str] = {}
        """The files that this rank has left out, each with the reason."""
        seed = as_seed(seed) if shuffle or seed is not None else 0
        self._order = Order(len(self.dataset), shuffle, shuffle if even is None else even, seed)
        self._device, self._shard, self._channels, self._skip = device, shard, channels, on_error == "skip"
        self._threads, self._prefetch, self._gpu_share = threads, prefetch, gpu_share
        self._cache_kind, self._cache_bytes = cache, None if cache_bytes is None else int(cache_bytes)
        self._held: dict[torch.device, Any] = {}
        self._epoch, self._step, self._resuming = 0, 0, False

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
        if not all(isinstance(view, Pipeline) for view in _listed(pipeline)):
            raise TypeError(
                f"pipeline must be an augtta.Pipeline or a list of them, got {pipeline!r}. "
                "See Pipeline.convert and Pipeline.load."
            )
        self._pipeline = pipeline

    @property
    def _views(self) -> Sequence[Pipeline]:
        return _listed(self._pipeline)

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
        return sum(held.nbytes for held in self._held.values() if isinstance(held, Cache))

    @property
    def sampler(self) -> "ImageLoader":
        """The loader is its own sampler, so that ``loader.sampler.set_epoch`` works."""
        return self

    batch_sampler = None  # Lightning reads it of whatever has a sampler

    def _place(self) -> tuple[int, int]:
        return place_in_data(self._shard)

    def __len__(self) -> int:
        length = self._order.length(*self._place())
        return length // self.batch_size if self.drop_last else -(-length // self.batch_size)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": {}}

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. After `load_state_dict`, the saved epoch goes on where it was."""
        if not (self._resuming and epoch == self._epoch):
            self._epoch, self._step, self._resuming = operator.index(epoch), 0, False

    def state_dict(self) -> dict[str, Any]:
        """Where the loop stands, counting the batches that it has been given."""
        epoch, step = (self._epoch + 1, 0) if self._step >= max(len(self), 1) else (self._epoch, self._step)
        seeds = [int(view.get_extra_state()[0]) for view in self._views]
        return {
            "version": 1,
            "epoch": epoch,
            "step": step,
            "seed": self._order.seed,
            "pipeline_seeds": seeds,
            "shape": self._shape(),
            "rank": world()[0],
        }

    def _shape(self) -> dict[str, int]:
        order = {"shuffle": self._order.shuffle, "even": self._order.even, "ranks": self._place()[1]}
        return {"images": len(self.dataset), "batch_size": self.batch_size, **order}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from there, with the batches that the saved loop would have got."""
        if state.get("version") != 1 or "step" not in state or len(state["pipeline_seeds"]) != len(self._views):
            raise ValueError(
                f"The state is not that of an ImageLoader with {len(self._views)} pipelines, in format version 1."
            )
        if state["step"] and state["shape"] != self._shape():
            raise ValueError(
                f"The state is from mid-epoch with {state['shape']}, but this loader has {self._shape()}. "
                "Use set_epoch to start an epoch anew."
            )
        if state["step"] and self._order.shuffle and "rank" in state:
            check_same_seed(state["rank"], state["seed"], self._order.seed, "ImageLoader")
        self._order = replace(self._order, seed=state["seed"])
        self._epoch, self._step, self._resuming = state["epoch"], state["step"], True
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
        if self._step and not self._resuming:
            self._epoch, self._step = self._epoch + 1, 0
        self._resuming, epoch = False, self._epoch
        order = self._order.indices(epoch, *self._place())
        steps = {
            step: order[step * self.batch_size : (step + 1) * self.batch_size] for step in range(self._step, len(self))
        }
        with contextlib.closing(self._read(steps.values(), order, resolve_device(self._device))) as batches:
            for step, (images, indices) in zip(steps, batches, strict=True):
                self._epoch, self._step = epoch, step + 1
                if images is not None:
                    yield RawBatch(images, indices, epoch, step)

    def _read(self, batches: Iterable[np.ndarray], order: np.ndarray, device: torch.device) -> Generator[_Read]:
        images = self.dataset.images
        if isinstance(images, Tensor):
            if device not in self._held:  # what is too large for a GPU goes there batch by batch
                fits = device.type != "cuda" or images.nbytes <= default_budget(device)
                self._held[device] = images.to(device) if fits else images
            held = self._held[device]
            # A pipeline reads large images where they lie. Small ones are cheaper to gather than to list.
            whole = ImageBatch.stack(held) if self._views and held[0].nbytes >= 2**15 else None
            for indices in batches:
                if whole is not None:
                    batch = whole.take(indices)
                else:
                    batch = ImageBatch.stack(held.index_select(0, move(torch.from_numpy(indices), held.device)))
                yield batch.to(device), indices
            return
        settings = self._channels, self._threads, self._gpu_share, self._cache(device), self._skip, self.batch_size
        with Workers(device, *settings) as workers:
            start = functools.partial(workers.submit, source=images.__getitem__)
            for indices, wait in ahead(((indices, start(indices)) for indices in batches), self._prefetch):
                read = self._readable(indices, wait())
                yield self._stand_in(order, start) if read[0] is None and self._order.even else read

    def _cache(self, device: torch.device) -> Cache | None:
        if self._cache_kind == "gpu" and device.type == "cpu":
            raise ValueError('cache="gpu" needs a GPU, but the device is the CPU. Use cache="ram".')
        if self._cache_kind and device not in self._held:
            place = device if self._cache_kind == "gpu" and device.type == "cuda" else torch.device("cpu")
            self._held[device] = Cache(len(self.dataset), self._channels, place, self._cache_bytes)
        return self._held.get(device)

    def _readable(self, indices: np.ndarray, decoded: Decoded) -> _Read:
        for error in decoded.errors.values():
            self._note(error)
        return decoded.images, np.delete(indices, list(decoded.errors)) if decoded.errors else indices

    def _note(self, error: ImageError) -> None:
        if not self._skip:
            raise error
        if error.name not in self.skipped:
            self.skipped[error.name] = error.reason
            _log.warning("Skipped %s: %s.", error.name, error.reason)

    def _stand_in(self, order: np.ndarray, start: Callable[[np.ndarray], Callable[[], Decoded]]) -> _Read:
        """A batch in place of one whose files were all broken, so that the ranks stay in step."""
        for first in range(0, len(order), self.batch_size):
            indices = order[first : first + self.batch_size]
            if (batch := self._readable(indices, start(indices)()))[0] is not None:
                return batch
        raise ValueError(f"None of the {len(order)} images can be read.")


def _listed(pipeline: Pipeline | Sequence[Pipeline] | None) -> Sequence[Pipeline]:
    if isinstance(pipeline, Sequence):
        return pipeline
    return [] if pipeline is None else [pipeline]
