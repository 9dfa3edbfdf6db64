"""`ImageLoader`: from files or arrays to augmented batches on a device."""

import contextlib
import logging
import operator
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.checks import require
from augtta.data.cache import Cache, default_budget
from augtta.data.cells import Where
from augtta.data.decoding import Units
from augtta.data.disk_cache import DiskCache
from augtta.data.items import RawBatch, finish
from augtta.data.label_files import check_spelling
from augtta.data.masks import MaskValues
from augtta.data.objects.table import Segmentation
from augtta.data.order import Order, check_same_seed
from augtta.data.orientation import DrawnOn
from augtta.data.samples import Decoding, open_sample
from augtta.data.sampling import Sampling
from augtta.data.sharding import in_fixed_order
from augtta.data.sources import Source, open_source
from augtta.data.sources.annotated import Unannotated
from augtta.data.sources.columns import LabelColumn
from augtta.data.sources.labels import Classes, LabelTypes
from augtta.data.transfer import send
from augtta.data.views import Pipelines, units_of, views_of
from augtta.data.workers import Decoded, Workers, by_roles, prefetched
from augtta.devices import CPU, move
from augtta.pipeline.stream import as_seed
from augtta.ranks import Device, place_in_data, resolve_device, world
from augtta.resources import cache_home

_log = logging.getLogger("augtta")

_Read = tuple[Decoded, np.ndarray]
"""A batch, and the turns of those of its samples that could be read."""


@dataclass(frozen=True)
class _Position:
    """Where the loop stands. A pass starts a new epoch unless it is ``resuming`` from a loaded state."""

    epoch: int = 0
    step: int = 0
    resuming: bool = False
    checksum: int | None = None
    """Of the order that the saved loop had from its sampler."""


class ImageLoader:
    """Yields ``(images, labels)`` on the device, or a dict by role if there are masks or boxes.

    Each pass is a new epoch. The batches do not depend on ``threads``, ``prefetch`` or the cache.

    Args:
        data: a folder of class folders; a folder with ``labels``, ``masks`` or ``boxes``; a sequence of files; tar or
            Parquet shards; a torchvision data set's name, such as ``cifar10`` or ``mnist:test``; or images in memory,
            alone or as ``(images, labels)``.
        pipeline: a `Pipeline`; a list of them, for a list of views; or None, for the decoded `ImageBatch`.
        batch_size: how many samples a batch has, on each rank.
        shuffle: whether each epoch has a new random order.
        seed: of the order; None takes one from ``torch.manual_seed``. A pipeline has its own.
        device: None is CUDA if there is one.
        cache: ``ram`` or ``gpu`` keeps decoded pixels and targets for this loader, and ``disk`` for later runs too.
        cache_bytes: for the host's RAM, shared by its ranks; for each GPU; or for all that ``cache_dir`` holds. By
            default all loaders together take half of the free RAM or disk, or a quarter of the GPU's free memory.
        cache_dir: for ``cache="disk"``. The default is ``$AUGTTA_DATA`` or ``~/.cache/augtta``.
        max_side: images with a longer side are shrunk to it, with their targets, before they are cached.
        labels: a label file for a folder; one label for each listed file or image; or a dict of such lists, for named
            targets. False yields images alone.
        label_column: the label's column; a list of columns of numbers; or a dict of either, for named targets.
        label_type: ``class``, ``float`` or ``multilabel``, or a dict of these. By default text and whole numbers are
            classes.
        where: the rows that are wanted, as in ``fold=0``, ``fold!=0`` or ``fold=1,2``, or a list of such conditions.
        image_column: for shards with several images to a sample, the column or the extension of the one to read.
        masks: a folder whose files match the images by stem; one for each image; or their column in shards.
        mask_values: the value or RGB colour that stands for each class in the masks, as in ``[0, 255]``.
        boxes: a COCO file, or a folder of YOLO or VOC files.
        segmentation: what the objects' outlines become: ``masks``, ``polygons``, or None if only boxes are needed.
        unannotated: ``skip`` leaves out images that have no file of targets, and ``empty`` gives them no boxes.
        drawn_on: ``upright`` or ``stored``, for a photo that EXIF turns and whose targets' size does not tell.
        classes: the class names in index order, a ``class_to_idx`` mapping, or the training folder.
        sampler: any PyTorch sampler, a list of indices, or ``balanced`` for as many samples of each class.
        repeats: how often each sample comes in a row, each time with a draw of its own. An epoch keeps its length.
        paths: whether each batch ends with the list of its files, or for images in memory their indices as text.
        on_error: ``raise`` stops at a broken file, and ``skip`` leaves it out and lists it in `skipped`.
        drop_last: whether an epoch's last batch is left out if it is short.
        even: whether all ranks take as many steps, for which a rank may repeat one image. That is the default for a
            random order; otherwise each image comes exactly once.
        shard: with several ranks, True gives each its part of data that all of them hold and run, and False gives
            each all of its own. It must then be given.
        channels: 3 decodes files as RGB, and 1 as grey. The default is 3, and in raw units the files' own bands.
        units: ``raw`` leaves the files' values unscaled. The default is the pipeline's.
        threads: for decoding; the default is this rank's share of the cores.
        prefetch: how many batches are decoded ahead.
        gpu_share: the share of JPEGs that a CUDA device decodes itself.
    """

    def __init__(
        self,
        data: Any,
        pipeline: Pipelines | None = None,
        batch_size: int = 64,
        shuffle: bool = False,
        seed: int | None = None,
        device: Device = None,
        cache: Literal["ram", "gpu", "disk"] | None = None,
        *,
        cache_bytes: int | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        max_side: int | None = None,
        labels: Any = None,
        label_column: LabelColumn = None,
        label_type: LabelTypes = None,
        where: Where = None,
        image_column: str | None = None,
        masks: Any = None,
        mask_values: MaskValues | None = None,
        boxes: str | os.PathLike[str] | None = None,
        segmentation: Segmentation = "masks",
        unannotated: Unannotated = None,
        drawn_on: DrawnOn = None,
        classes: Classes | None = None,
        sampler: Any = None,
        repeats: int = 1,
        paths: bool = False,
        on_error: Literal["raise", "skip"] = "raise",
        drop_last: bool = False,
        even: bool | None = None,
        shard: bool | None = None,
        channels: int | None = None,
        units: Units | None = None,
        threads: int | None = None,
        prefetch: int = 2,
        gpu_share: float = 2 / 3,
    ) -> None:
        self._views = [] if pipeline is None else views_of(pipeline)
        self._decoding = Decoding(channels, units or units_of(self._views), max_side)
        self.pipeline = pipeline
        require(
            ("batch_size", batch_size, operator.index(batch_size) > 0, "1 or more"),
            ("cache", cache, cache in (None, "ram", "gpu", "disk"), '"ram", "gpu", "disk" or None'),
            (
                "cache_bytes",
                cache_bytes,
                cache_bytes is None or (cache and cache_bytes >= 0),
                "0 or more, and come with cache=",
            ),
            ("cache_dir", cache_dir, cache_dir is None or cache == "disk", 'given with cache="disk" only'),
            ("on_error", on_error, on_error in ("raise", "skip"), '"raise" or "skip"'),
            ("threads", threads, threads is None or threads > 0, "1 or more"),
            ("prefetch", prefetch, prefetch >= 0, "0 or more"),
            ("gpu_share", gpu_share, 0 <= gpu_share <= 1, "from 0 to 1"),
        )
        self._dataset = open_source(
            data,
            labels,
            classes,
            label_column=label_column,
            label_type=label_type,
            where=where,
            image_column=image_column,
            masks=masks,
            mask_values=mask_values,
            boxes=boxes,
            segmentation=segmentation,
            unannotated=unannotated,
            drawn_on=drawn_on,
        )
        if classes is None and isinstance(labels, str | os.PathLike):
            for names in (self.dataset.classes, *self.dataset.classes_by_target.values()):
                check_spelling(names, labels)
        if self.dataset.tensor is not None and (max_side or channels == 1 != self.dataset.tensor.shape[1]):
            raise ValueError("channels=1 and max_side= are for files; images in memory keep their form.")
        self._cache_dir = Path(cache_dir or cache_home()).expanduser().absolute()
        if cache == "disk" and labels is None and not (masks is not None or boxes):
            _check_outside(self._cache_dir, data)
        self._paths = paths
        self.skipped: dict[str, str] = {}
        """The files that this rank has left out, each with the reason."""
        random = shuffle or not (sampler is None or in_fixed_order(sampler))
        seed = as_seed(seed) if random or seed is not None else 0
        order = Order(len(self.dataset), shuffle=shuffle, even=random if even is None else even, seed=seed)
        self._random = random
        self._sampling = Sampling(order, batch_size, drop_last, shard, sampler, repeats, self.dataset.labels)
        self._device = device
        self._skip = on_error == "skip"
        self._prefetch = prefetch
        self._threads = threads
        self._gpu_share = gpu_share
        self._cache_kind = cache
        self._cache_bytes = None if cache_bytes is None else int(cache_bytes)
        self._resident: dict[torch.device, Any] = {}
        """For each device, its cache, or the source's tensor."""
        self._position = _Position()

    @property
    def dataset(self) -> Source:
        """The images and their labels."""
        return self._dataset

    @property
    def pipeline(self) -> Pipelines | None:
        """Another may be assigned, as for progressive resizing. It runs from the next batch, and the cache stays."""
        return self._pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Pipelines | None) -> None:
        views = [] if pipeline is None else views_of(pipeline)
        if views and units_of(views) != self._decoding.units:
            raise ValueError(
                f"The loader decodes in units={self._decoding.units!r}, but the pipeline takes {units_of(views)!r}."
            )
        self._pipeline = pipeline
        self._views = views

    @property
    def scales_files(self) -> bool:
        """Whether the images are files that it decodes to 8 bits, and not in raw units."""
        return self._decoding.units != "raw" and self.dataset.tensor is None

    @property
    def batch_size(self) -> int:
        return self._sampling.batch_size

    @batch_size.setter
    def batch_size(self, batch_size: int) -> None:
        self._sampling.batch_size = batch_size

    @property
    def drop_last(self) -> bool:
        return self._sampling.drop_last

    @drop_last.setter
    def drop_last(self, drop_last: bool) -> None:
        self._sampling.drop_last = drop_last

    @property
    def classes(self) -> Any:
        """The class names in index order. For named targets, a dict of such lists."""
        by_target = {name: list(own) for name, own in self.dataset.classes_by_target.items()}
        return by_target or list(self.dataset.classes)

    @property
    def class_to_idx(self) -> dict[str, int]:
        """Each class's index, by its name."""
        return {name: index for index, name in enumerate(self.dataset.classes)}

    @property
    def cached_bytes(self) -> int:
        """The memory that this rank's cache has taken, or the size of the disk cache."""
        return sum(cache.nbytes for cache in self._resident.values() if isinstance(cache, Cache | DiskCache))

    @property
    def sampler(self) -> "ImageLoader":
        """The loader is its own sampler, so that ``loader.sampler.set_epoch`` works."""
        return self

    batch_sampler = None  # Lightning reads it of whatever has a sampler

    def __len__(self) -> int:
        return self._sampling.steps(self._position.epoch)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_resident": {}}

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's ``epoch``. After `load_state_dict`, the saved epoch goes on where it was."""
        if not (self._position.resuming and epoch == self._position.epoch):
            self._position = _Position(operator.index(epoch))

    def state_dict(self) -> dict[str, Any]:
        """Where the loop stands, counting the batches that it has been given."""
        finished = self._position.step >= max(len(self), 1)
        position = _Position(self._position.epoch + 1) if finished else self._position
        seeds = [int(view.get_extra_state()[0]) for view in self._views]
        state = {
            "version": 1,
            "epoch": position.epoch,
            "step": position.step,
            "seed": self._sampling.order.seed,
            "pipeline_seeds": seeds,
            "shape": self._epoch_shape(),
            "rank": world()[0],
        }
        if position.step and self._sampling.sampler is not None:
            state["checksum"] = position.checksum or self._sampling.epoch(position.epoch).checksum
        return state

    def _epoch_shape(self) -> dict[str, int]:
        """What decides which samples a step has."""
        sampling = self._sampling
        shape = {
            "images": len(self.dataset),
            "batch_size": self.batch_size,
            "shuffle": sampling.order.shuffle,
            "even": sampling.order.even,
            "ranks": place_in_data(sampling.shard)[1],
        }
        if sampling.sampler is not None or sampling.repeats > 1:
            shape |= {"sampler": sampling.sampler is not None, "repeats": sampling.repeats}
        return shape

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from ``state``, with the batches that the saved loop would have got."""
        if state.get("version") != 1 or "step" not in state or len(state["pipeline_seeds"]) != len(self._views):
            raise ValueError(
                f"The state is not that of an ImageLoader with {len(self._views)} pipelines, in format version 1."
            )
        if state["step"] and state["shape"] != self._epoch_shape():
            raise ValueError(
                f"The state is from mid-epoch with {state['shape']}, but this loader has {self._epoch_shape()}. "
                "Use set_epoch to start an epoch anew."
            )
        if state["step"] and self._random and "rank" in state and not self._sampling.is_distributed:
            check_same_seed(state["rank"], state["seed"], self._sampling.order.seed, "ImageLoader")
        self._sampling.reseed(state["seed"])
        comparable = self._sampling.shard or state.get("rank") == world()[0]
        checksum = state.get("checksum") if comparable else None
        self._position = _Position(state["epoch"], state["step"], resuming=True, checksum=checksum)
        for view, seed in zip(self._views, state["pipeline_seeds"], strict=True):
            view.set_extra_state(torch.tensor([seed, 0, 0]))

    def __iter__(self) -> Iterator[Any]:
        borrowed = bool(self._cache_kind) or self.dataset.masks is not None
        with contextlib.closing(self.raw_batches()) as batches:
            for batch in batches:
                rank = 0 if self._sampling.shard else world()[0]
                yield finish(batch, self.dataset, self.pipeline, rank, self._paths, borrowed)

    def raw_batches(self) -> Generator[RawBatch]:
        """One epoch of decoded samples, before any pipeline. They may be the cache's own, so do not write to them."""
        if self._position.step and not self._position.resuming:
            self._position = _Position(self._position.epoch + 1)
        epoch = self._position.epoch
        drawn = self._sampling.epoch(epoch)
        if self.drop_last and not drawn.batches:
            raise ValueError(f"drop_last leaves no batch of {self.batch_size} from {len(self.dataset)} images.")
        if self._position.checksum not in (None, drawn.checksum):
            raise ValueError(
                "The loader cannot go on in mid-epoch, since its sampler does not give the same order again. Have it "
                "draw from PyTorch's generator or seed it by epoch, or call set_epoch to start another epoch."
            )
        self._position = replace(self._position, resuming=False)
        steps = range(self._position.step, len(drawn.batches))
        read = self._read_samples if self.dataset.tensor is None else self._read_tensor
        with contextlib.closing(read(drawn.batches, steps, resolve_device(self._device))) as reading:
            for step, (decoded, turns) in zip(steps, reading, strict=True):
                self._position = _Position(epoch, step + 1)
                if decoded.images is not None:
                    yield RawBatch(decoded.images, turns % len(self.dataset), epoch, step, decoded.targets, turns)

    def _read_tensor(self, batches: list[np.ndarray], steps: range, device: torch.device) -> Generator[_Read]:
        source = self.dataset
        images: Any = source.tensor
        if device not in self._resident:  # what is too large for a GPU goes there batch by batch
            fits = device.type != "cuda" or images.nbytes <= default_budget(device)
            self._resident[device] = images.to(device) if fits else images  # `move` would page-lock a copy of it all
        images = self._resident[device]
        # A pipeline reads large images where they lie. Small ones are cheaper to gather than to list.
        whole = ImageBatch.stack(images) if self._views and images[0].nbytes >= 2**15 else None
        for turns in batches[steps.start : steps.stop]:
            indices = turns % len(source)
            if whole is not None:
                batch = whole.take(indices)
            else:
                batch = ImageBatch.stack(images.index_select(0, move(torch.from_numpy(indices), images.device)))
            masked = () if source.masks is None else indices.tolist()
            targets = by_roles([open_sample(source, index, self._decoding)[1] for index in masked])
            yield Decoded(batch.to(device), {}, send(targets, device)), turns

    def _read_samples(self, batches: list[np.ndarray], steps: range, device: torch.device) -> Generator[_Read]:
        cache = self._cache(device)
        disk = cache if isinstance(cache, DiskCache) else None
        workers = Workers(
            device,
            decoding=self._decoding,
            threads=self._threads,
            gpu_share=self._gpu_share,
            cache=cache if isinstance(cache, Cache) else None,
            disk=disk,
            verify_deferred=self._skip,
            batch_size=self.batch_size,
        )

        def start(turns: np.ndarray) -> Callable[[], _Read]:
            wait = workers.submit(turns % len(self.dataset), self.dataset)
            return lambda: self._without_broken(wait(), turns)

        with disk or contextlib.nullcontext(), workers:
            for wait in prefetched((start(batches[step]) for step in steps), self._prefetch):
                read = wait()
                if read[0].images is None and self._sampling.order.even:  # so that the ranks stay in step
                    read = _first_readable(start(turns)() for turns in batches)
                yield read

    def _cache(self, device: torch.device) -> Cache | DiskCache | None:
        if self._cache_kind == "gpu" and device.type == "cpu":
            raise ValueError('cache="gpu" needs a GPU, but the device is the CPU. Use cache="ram".')
        if self._cache_kind == "disk" and CPU not in self._resident:
            self._resident[CPU] = DiskCache(self._cache_dir, self._cache_bytes)
        elif self._cache_kind in ("ram", "gpu") and device not in self._resident:
            place = device if self._cache_kind == "gpu" and device.type == "cuda" else CPU
            self._resident[device] = Cache(len(self.dataset), place, self._cache_bytes)
        return self._resident.get(CPU if self._cache_kind == "disk" else device)

    def _without_broken(self, decoded: Decoded, turns: np.ndarray) -> _Read:
        for error in decoded.errors.values():
            if not self._skip:
                raise error
            if error.name not in self.skipped:
                self.skipped[error.name] = error.reason
                _log.warning("Skipped %s: %s.", error.name, error.reason)
        return decoded, np.delete(turns, list(decoded.errors)) if decoded.errors else turns


def _first_readable(reads: Iterable[_Read]) -> _Read:
    """A batch in place of one whose files were all broken."""
    count = 0
    for decoded, turns in reads:
        if decoded.images is not None:
            return decoded, turns
        count += len(decoded.errors)
    raise ValueError(f"None of the {count} images can be read.")


def _check_outside(cache_dir: Path, data: Any) -> None:
    """Raise if a later run would take the cache for one of the class folders."""
    if isinstance(data, str | os.PathLike) and cache_dir.resolve().is_relative_to(
        root := Path(data).expanduser().resolve()
    ):
        parts = cache_dir.resolve().relative_to(root).parts
        if not (parts and parts[0].startswith(".")):
            raise ValueError(f"cache_dir lies in {data}, where it would count as a class. Choose a folder outside it.")
