"""Threads that decode ahead, on the CPU's cores and the GPU's JPEG decoder together."""

import collections
import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from augtta.batch import COLUMNS, HEIGHT, WIDTH, ImageBatch
from augtta.data.cache import Cache
from augtta.data.decoding import ImageError, Opened, open_image
from augtta.data.deferred import DeferredBatch
from augtta.data.disk_cache import DiskCache, Key, key_of
from augtta.data.gpu_decoding import decode_on_gpu, gpu_decoder_fault, suits_gpu
from augtta.data.objects.table import with_polygons
from augtta.data.samples import RASTERS, Decoding, Sample, Targets, decode_image, decoded_form, open_sample
from augtta.data.sources import Source
from augtta.data.transfer import record_streams, send, side_stream
from augtta.devices import CPU, move
from augtta.ranks import ranks_on_host
from augtta.resources import memory_share, resources_at_start

T = TypeVar("T")

BATCH_BYTES = memory_share(8, 2**31)
"""An image above its share of this is not decoded ahead, but when the pipeline comes to it."""

_GPU_THREADS = 3
_CPU_CHUNK = 8  # images in one task
_GPU_CHUNK = 64
_CACHED_CHUNK = 32

Outcome = Sample | ImageError


@dataclass(frozen=True)
class Decoded:
    """A batch's images, the errors by position in the request, and the images' targets by role."""

    images: ImageBatch | None
    errors: dict[int, ImageError]
    targets: dict[str, list[Any]]


def default_threads() -> int:
    """This rank's share of the cores."""
    return min(max(resources_at_start().cores // ranks_on_host(), 1), 32)


def prefetched(started: Iterable[T], depth: int) -> Iterator[T]:
    """The same items, each yielded once ``depth`` later ones have been taken, and so set going.

    An error in taking one is raised in its turn, after the items before it.
    """
    waiting: collections.deque[T] = collections.deque()
    failure = None
    try:
        for item in started:
            waiting.append(item)
            if len(waiting) > depth:
                yield waiting.popleft()
    except Exception as error:
        failure = error
    while waiting:
        yield waiting.popleft()
    if failure:
        raise failure


@functools.cache
def _stream(device: torch.device, decoder: int | None) -> "torch.cuda.Stream | None":
    """One for all uploads, and one for each GPU decoder. PyTorch has only 32, and would hand out others' again."""
    return torch.cuda.Stream(device) if device.type == "cuda" else None


class Workers:
    """Decodes batches for ``device``. Leaving the context stops the threads.

    Args:
        gpu_share: the share of JPEGs for the GPU's decoder. Its pixels differ a little from the CPU's, so an
            image's index alone decides which it gets.
        verify_deferred: whether deferred images are first decoded once, to find the broken ones.
        batch_size: that of a full batch, so that a short one treats its images alike.
    """

    def __init__(
        self,
        device: torch.device,
        *,
        decoding: Decoding | None = None,
        threads: int | None = None,
        gpu_share: float = 2 / 3,
        cache: Cache | None = None,
        disk: DiskCache | None = None,
        verify_deferred: bool = False,
        batch_size: int | None = None,
    ) -> None:
        self._destination = device
        self._device = device if device.type == "cuda" else CPU
        """Where the threads put images. Uploads to MPS from several threads at once kill the process."""
        self._decoding = decoding or Decoding()
        self._cache = cache
        self._disk = disk
        self._verify_deferred = verify_deferred
        self._gpu_share = gpu_share if device.type == "cuda" else 0
        self._batch_size = batch_size
        self._decoder_numbers = itertools.count()
        self._cpu_pool = ThreadPoolExecutor(threads or default_threads(), "augtta-decode")
        self._gpu_pool = ThreadPoolExecutor(_GPU_THREADS, "augtta-decode-gpu")
        self._local = threading.local()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        for pool in (self._cpu_pool, self._gpu_pool):
            # The collector may close an abandoned loop from any thread, one of these included.
            pool.shutdown(wait=not hasattr(self._local, "stream"), cancel_futures=True)

    def run(self, work: Callable[..., T], *arguments: Any, pool: ThreadPoolExecutor | None = None) -> "Future[T]":
        """Call ``work`` on a thread and, on CUDA, a side stream. It is complete when the future is."""

        def task() -> T:
            if not hasattr(self._local, "stream"):
                self._local.stream = _stream(
                    self._device, next(self._decoder_numbers) if pool is self._gpu_pool else None
                )
            with side_stream(self._local.stream):
                return work(*arguments)

        return (pool or self._cpu_pool).submit(task)

    def submit(self, indices: np.ndarray, source: Source) -> Callable[[], Decoded]:
        """Start on these of the source's samples, each of which is read once. The returned function waits for them."""
        cache = self._cache
        max_bytes = BATCH_BYTES // (self._batch_size or len(indices))
        if cache is not None and cache.holds(indices).all():
            if cache.device == self._device:
                return lambda: self._deliver(
                    cache.get(indices), {}, cache.targets(indices) if cache.has_targets else []
                )
            held = cache.get(indices)
            if not cache.has_targets and held.sizes.prod(1).max() * held.channels * held.dtype.itemsize <= max_bytes:
                uploads = [self.run(self._send_cached, cache, chunk) for chunk in _chunks(indices, _CACHED_CHUNK)]
                return lambda: self._deliver(
                    record_streams(ImageBatch.join([task.result() for task in uploads])), {}, []
                )

        wanted = np.array(list(dict.fromkeys(indices.tolist())))
        cached = np.zeros(len(wanted), bool) if cache is None else cache.holds(wanted)
        share = self._gpu_share if self._gpu_share and not gpu_decoder_fault(self._device) else 0
        on_gpu = np.floor((wanted + 1) * share) > np.floor(wanted * share)
        load = functools.partial(self._load, source, max_bytes)
        tasks = []
        for chunk in _chunks(wanted[~cached & on_gpu], _GPU_CHUNK):
            tasks.append(self.run(functools.partial(load, gpu=True), chunk, pool=self._gpu_pool))
        for chunk in _chunks(wanted[~cached & ~on_gpu], _CPU_CHUNK):
            tasks.append(self.run(load, chunk))
        for chunk in _chunks(wanted[cached], _CACHED_CHUNK):
            tasks.append(self.run(self._from_cache, cache, chunk, max_bytes))
        return lambda: self._collect(indices.tolist(), source, tasks)

    def _deliver(self, images: ImageBatch | None, errors: dict[int, ImageError], targets: list[Targets]) -> Decoded:
        """On the loop's own thread, which is the only one that may send to a device other than CUDA."""
        by_role = by_roles(targets)
        if self._device.type == "cuda":
            record_streams(by_role)
        if self._device != self._destination:
            images = send(images, self._destination)
            by_role |= send({role: by_role[role] for role in RASTERS if role in by_role}, self._destination)
        return Decoded(images, errors, by_role)

    def _send_cached(self, cache: Cache, indices: np.ndarray) -> ImageBatch:
        return cache.stage(indices, pinned=True).to(self._device, owned=True)

    def _from_cache(self, cache: Cache, indices: np.ndarray, max_bytes: int) -> dict[int, Outcome]:
        samples = map(Sample, cache.get(indices), cache.targets(indices))
        return self._upload(
            {index: self._bounded(own, max_bytes) for index, own in zip(indices.tolist(), samples, strict=True)}
        )

    def _bounded(self, sample: Sample, max_bytes: int) -> Sample:
        """A cached image costs no further memory where it lies. One that is too large to upload now is deferred."""
        fits = sample.image.device == self._device or sample.image.nbytes <= max_bytes
        return sample if fits else Sample(sample.image.to("meta"), sample.targets)

    def _load(self, source: Source, max_bytes: int, indices: np.ndarray, gpu: bool = False) -> dict[int, Outcome]:
        try:
            return self._upload(self._decode(source, max_bytes, indices.tolist(), gpu))
        finally:
            if self._cache is not None:
                self._cache.publish()

    def _decode(self, source: Source, max_bytes: int, indices: list[int], gpu: bool) -> dict[int, Outcome]:
        outcomes: dict[int, Outcome] = {}
        for_gpu: dict[int, tuple[Opened, Targets, Key | None]] = {}
        for index in indices:
            if self._closed:
                return {}
            key = None if self._disk is None else key_of(source, index, self._decoding)
            if sample := self._from_disk(key, gpu, max_bytes):
                outcomes[index] = self._bounded(sample, max_bytes)
                continue
            try:
                file, targets = open_sample(source, index, self._decoding)
                if isinstance(file, Tensor):  # pixels, which need no decoding and so no cache
                    outcomes[index] = Sample(file, targets)
                    continue
                shape, dtype = decoded_form(file, self._decoding)
                if math.prod(shape) * dtype.itemsize > max_bytes:
                    outcomes[index] = Sample(torch.empty(shape, dtype=dtype, device="meta"), targets)
                    if self._verify_deferred or self._has_room(outcomes[index].image):  # type: ignore[union-attr]
                        self._store(index, key, Sample(decode_image(file, self._decoding), targets))
                    continue
                key = key.on_gpu() if key and gpu else key
                if gpu and suits_gpu(file) and shape[1:] == file.size and file.units == "unit":
                    for_gpu[index] = file, targets, key
                else:
                    outcomes[index] = self._store(index, key, Sample(decode_image(file, self._decoding), targets))
            except ImageError as error:
                outcomes[index] = error
        return outcomes | self._decode_on_gpu(for_gpu) if for_gpu else outcomes

    def _decode_on_gpu(self, opened: dict[int, tuple[Opened, Targets, Key | None]]) -> dict[int, Outcome]:
        outcomes: dict[int, Outcome] = {}
        images = decode_on_gpu([file for file, _, _ in opened.values()], self._decoding.channels or 3, self._device)
        for (index, (file, targets, key)), image in zip(opened.items(), images, strict=True):
            try:
                pixels = decode_image(file, self._decoding) if image is None else image
                outcomes[index] = self._store(index, key, Sample(pixels, targets))
            except ImageError as error:
                outcomes[index] = error
        return outcomes

    def _from_disk(self, key: Key | None, gpu: bool, max_bytes: int) -> Sample | None:
        """The pixels that decoding would give now. Of the GPU's share, the CPU decodes those that are too large."""
        if self._disk is None or key is None:
            return None
        if gpu and (sample := self._disk.load(key.on_gpu())) and sample.image.nbytes <= max_bytes:
            return sample
        sample = self._disk.load(key)
        return sample if sample and (not gpu or sample.image.nbytes > max_bytes) else None

    def _has_room(self, image: Tensor) -> bool:
        return self._disk.has_room if self._disk else self._cache is not None and self._cache.has_room(image)

    def _store(self, index: int, key: Key | None, sample: Sample) -> Sample:
        """Offer the sample to the cache. Returns the cache's copy if that lies where it is needed."""
        if self._disk is not None and key is not None:
            image = move(sample.image, CPU) if self._disk.has_room else sample.image
            self._disk.store(key, Sample(image, sample.targets))
        copy = None if self._cache is None else self._cache.put(index, sample)
        return copy if copy is not None and copy.image.device == self._device else sample

    def _upload(self, outcomes: dict[int, Outcome]) -> dict[int, Outcome]:
        """The samples with their pixels on the device. Images of one form go in one transfer."""
        samples = {index: own for index, own in outcomes.items() if isinstance(own, Sample)}
        images = {index: own.image for index, own in samples.items()}
        by_form = collections.defaultdict(list)
        for index, image in images.items():
            if image.device != self._device and not image.is_meta:
                by_form[len(image), image.dtype].append(index)
        if not by_form and self._device == CPU:
            return outcomes
        for alike in by_form.values():
            images.update(
                zip(alike, send(ImageBatch.gather([images[index] for index in alike]), self._device), strict=True)
            )
        for index, sample in samples.items():
            rasters = {role: move(own, self._device) for role, own in sample.targets.items() if role in RASTERS}
            outcomes[index] = Sample(images[index], sample.targets | rasters)
        return outcomes

    def _collect(self, indices: list[int], source: Source, tasks: list[Future]) -> Decoded:
        outcomes: dict[int, Any] = {}
        for task in tasks:
            outcomes |= task.result()
        errors = {row: outcomes[index] for row, index in enumerate(indices) if isinstance(outcomes[index], ImageError)}
        readable = [index for row, index in enumerate(indices) if row not in errors]
        if not readable:
            return self._deliver(None, errors, [])
        images = [outcomes[index].image for index in readable]
        if self._device.type == "cuda":
            record_streams(images)
        images = _alike(images, readable, source, self._decoding)
        deferred = any(image.is_meta for image in images)
        batch = self._deferred(source, readable, images) if deferred else ImageBatch.gather(images)
        return self._deliver(batch, errors, [outcomes[index].targets for index in readable])

    def _deferred(self, source: Source, indices: list[int], images: list[Tensor]) -> DeferredBatch:
        """A batch that decodes those of its images that have no pixels so far when they are needed."""

        def pixels(row: int) -> Tensor:
            if not images[row].is_meta:
                return images[row]
            image = self._large_image(source, indices[row])
            if image.shape != images[row].shape:
                raise ImageError(source.name(indices[row]), "its size is not what its header said")
            return image.to(images[row].dtype)

        def fetch(rows: list[int]) -> ImageBatch:
            with ThreadPoolExecutor(default_threads(), "augtta-decode") as pool:  # the batch may outlive our pools
                return ImageBatch.gather([move(image, self._device) for image in pool.map(pixels, rows)])

        layout = np.zeros((len(images), COLUMNS), np.int64)
        layout[:, [HEIGHT, WIDTH]] = [image.shape[1:] for image in images]
        no_pixels = torch.empty(0, dtype=images[0].dtype, device=self._device)
        first_rows = [indices.index(index) for index in indices]
        return DeferredBatch((no_pixels,), layout, len(images[0]), rows=first_rows, fetch=fetch)

    def _large_image(self, source: Source, index: int) -> Tensor:
        if self._cache is not None and self._cache.holds(np.array(index)):
            return self._cache.get(np.array([index]))[0]
        if self._disk is not None and (sample := self._from_disk(key_of(source, index, self._decoding), False, 0)):
            return sample.image
        channels = self._decoding.channels
        file = open_image(source.read(index)["image"], source.name(index), channels, self._decoding.units)
        return decode_image(file, self._decoding)


def _alike(images: list[Tensor], indices: list[int], source: Source, decoding: Decoding) -> list[Tensor]:
    """In raw units, files keep their own bands and types. A batch of several types holds its values in float32."""
    if decoding.units != "raw":
        return images
    for index, image in zip(indices, images, strict=True):
        if len(image) != len(images[0]):
            raise ValueError(
                f"{source.name(indices[0])} has {len(images[0])} bands, but {source.name(index)} has {len(image)}. "
                "For grey images among RGB ones, pass channels=3."
            )
    return [image.float() for image in images] if len({image.dtype for image in images}) > 1 else images


def by_roles(samples: list[Targets]) -> dict[str, list[Any]]:
    """Each role's targets as a list over the batch. Masks that were saved in several types get one that holds all."""
    if not (samples and samples[0]):
        return {}
    nested = [with_polygons(targets) for targets in samples]
    batch = {role: [targets[role] for targets in nested] for role in nested[0]}
    if len(dtypes := {mask.dtype for mask in batch.get("mask", ())}) > 1:
        batch["mask"] = [mask.to(functools.reduce(torch.promote_types, dtypes)) for mask in batch["mask"]]
    return batch


def _chunks(rows: np.ndarray, length: int) -> list[np.ndarray]:
    return [rows[start : start + length] for start in range(0, len(rows), length)]
