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
from augtta.data.decoding import ImageError, Opened, decode, open_image
from augtta.data.deferred import DeferredBatch
from augtta.data.gpu_decoding import decode_on_gpu, gpu_decoder_fault, suits_gpu
from augtta.data.sources import Source
from augtta.data.transfer import record_streams, send, side_stream
from augtta.devices import CPU, move
from augtta.pixels import as_tensor
from augtta.ranks import ranks_on_host
from augtta.resources import memory_share, resources_at_start

T = TypeVar("T")

BATCH_BYTES = memory_share(8, 2**31)
"""An image above its share of this is not decoded ahead, but when the pipeline comes to it."""

_GPU_THREADS = 3
_CPU_CHUNK = 8  # images in one task
_GPU_CHUNK = 64
_CACHED_CHUNK = 32

Outcome = Tensor | ImageError | tuple[int, int]
"""An image, why there is none, or the size of one whose decoding is deferred."""


@dataclass(frozen=True)
class Decoded:
    """A batch's images, and the errors by position in the request."""

    images: ImageBatch | None
    errors: dict[int, ImageError]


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
        channels: int = 3,
        threads: int | None = None,
        gpu_share: float = 2 / 3,
        cache: Cache | None = None,
        verify_deferred: bool = False,
        batch_size: int | None = None,
    ) -> None:
        self._destination = device
        self._device = device if device.type == "cuda" else CPU
        """Where the threads put images. Uploads to MPS from several threads at once kill the process."""
        self._channels = channels
        self._cache = cache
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
        """Start on these of the source's images. The returned function waits for them."""
        cache = self._cache
        cached = np.zeros(len(indices), bool) if cache is None else cache.holds(indices)
        max_pixels = BATCH_BYTES // (self._batch_size or len(indices)) // self._channels
        if cache is not None and cached.all():
            if cache.device == self._device:
                return lambda: self._deliver(cache.get(indices), {})
            if cache.get(indices).sizes.prod(1).max() <= max_pixels:
                uploads = [self.run(self._send_cached, cache, chunk) for chunk in _chunks(indices, _CACHED_CHUNK)]
                return lambda: self._deliver(record_streams(ImageBatch.join([task.result() for task in uploads])), {})

        share = self._gpu_share if self._gpu_share and not gpu_decoder_fault(self._device) else 0
        on_gpu = np.floor((indices + 1) * share) > np.floor(indices * share)
        load = functools.partial(self._load, source, max_pixels)
        tasks = []
        for rows in _chunks(np.flatnonzero(~cached & on_gpu), _GPU_CHUNK):
            tasks.append((rows, self.run(functools.partial(load, gpu=True), indices[rows], pool=self._gpu_pool)))
        for rows in _chunks(np.flatnonzero(~cached & ~on_gpu), _CPU_CHUNK):
            tasks.append((rows, self.run(load, indices[rows])))
        for rows in _chunks(np.flatnonzero(cached), _CACHED_CHUNK):
            tasks.append((rows, self.run(self._from_cache, cache, indices[rows], max_pixels)))
        return lambda: self._collect(indices, source, tasks)

    def _deliver(self, images: ImageBatch | None, errors: dict[int, ImageError]) -> Decoded:
        """On the loop's own thread, which is the only one that may send to a device other than CUDA."""
        return Decoded(images if self._device == self._destination else send(images, self._destination), errors)

    def _send_cached(self, cache: Cache, indices: np.ndarray) -> ImageBatch:
        return cache.stage(indices, pinned=True).to(self._device, owned=True)

    def _from_cache(self, cache: Cache, indices: np.ndarray, max_pixels: int) -> list[Outcome]:
        images = cache.get(indices)
        if images.device == self._device:
            return list(images)
        return self._upload([image if image[0].numel() <= max_pixels else tuple(image.shape[1:]) for image in images])

    def _load(self, source: Source, max_pixels: int, indices: np.ndarray, gpu: bool = False) -> list[Outcome]:
        try:
            return self._upload(self._decode(source, max_pixels, indices.tolist(), gpu))
        finally:
            if self._cache is not None:
                self._cache.publish()

    def _decode(self, source: Source, max_pixels: int, indices: list[int], gpu: bool) -> list[Outcome]:
        outcomes: list[Any] = [None] * len(indices)
        for_gpu: dict[int, Opened] = {}
        for row, index in enumerate(indices):
            if self._closed:
                return []
            try:
                image = source.read(index)["image"]
                if isinstance(image, Tensor | np.ndarray):  # pixels, which need no decoding and so no cache
                    outcomes[row] = as_tensor(image)
                    continue
                file = open_image(image, source.name(index))
                if gpu and suits_gpu(file) and math.prod(file.size) <= max_pixels:
                    for_gpu[row] = file
                else:
                    outcomes[row] = self._on_cpu(index, file, max_pixels)
            except ImageError as error:
                outcomes[row] = error
        decoded = decode_on_gpu(list(for_gpu.values()), self._channels, self._device) if for_gpu else []
        for (row, file), image in zip(for_gpu.items(), decoded, strict=True):
            try:
                outcomes[row] = (
                    self._on_cpu(indices[row], file, max_pixels) if image is None else self._store(indices[row], image)
                )
            except ImageError as error:
                outcomes[row] = error
        return outcomes

    def _on_cpu(self, index: int, file: Opened, max_pixels: int) -> Outcome:
        if math.prod(file.size) <= max_pixels:
            return self._store(index, decode(file, self._channels))
        if self._verify_deferred or (self._cache is not None and self._cache.has_room(file.size)):
            self._store(index, decode(file, self._channels))
        return file.size

    def _store(self, index: int, image: Tensor) -> Tensor:
        """Offer the image to the cache. Returns the cache's copy if that lies where it is needed."""
        copy = None if self._cache is None else self._cache.put(index, image)
        return copy if copy is not None and copy.device == self._device else image

    def _upload(self, outcomes: list[Any]) -> list[Any]:
        """The images among them that are still on the host, in one transfer."""
        rows = [row for row, item in enumerate(outcomes) if isinstance(item, Tensor) and item.device != self._device]
        sent = send(ImageBatch.gather([outcomes[row] for row in rows]), self._device) if rows else []
        for row, image in zip(rows, sent, strict=True):
            outcomes[row] = image
        return outcomes

    def _collect(self, indices: np.ndarray, source: Source, tasks: list[tuple[np.ndarray, Future]]) -> Decoded:
        outcomes: dict[int, Any] = {}
        for rows, task in tasks:
            outcomes.update(zip(rows.tolist(), task.result(), strict=True))
        errors = {row: item for row, item in sorted(outcomes.items()) if isinstance(item, ImageError)}
        readable = [row for row in range(len(indices)) if row not in errors]
        images = record_streams([outcomes[row] for row in readable])
        if all(isinstance(image, Tensor) for image in images):
            return self._deliver(ImageBatch.gather(images) if images else None, errors)
        return self._deliver(self._deferred(source, indices[readable].tolist(), images), errors)

    def _deferred(self, source: Source, indices: list[int], outcomes: list[Any]) -> DeferredBatch:
        """A batch that decodes those of its images that are only sizes so far when they are needed."""

        def pixels(row: int) -> Tensor:
            index = indices[row]
            if isinstance(outcomes[row], Tensor):
                return outcomes[row]
            if self._cache is not None and self._cache.holds(np.array(index)):
                return self._cache.get(np.array([index]))[0]
            image = decode(open_image(source.read(index)["image"], source.name(index)), self._channels)
            if image.shape[1:] != outcomes[row]:
                raise ImageError(source.name(index), "its size is not what its header said")
            return image

        def fetch(rows: list[int]) -> ImageBatch:
            with ThreadPoolExecutor(default_threads(), "augtta-decode") as pool:  # the batch may outlive our pools
                return ImageBatch.gather([move(image, self._device) for image in pool.map(pixels, rows)])

        layout = np.zeros((len(outcomes), COLUMNS), np.int64)
        layout[:, [HEIGHT, WIDTH]] = [item.shape[1:] if isinstance(item, Tensor) else item for item in outcomes]
        no_pixels = torch.empty(0, dtype=torch.uint8, device=self._device)
        return DeferredBatch((no_pixels,), layout, self._channels, rows=range(len(outcomes)), fetch=fetch)


def _chunks(rows: np.ndarray, length: int) -> list[np.ndarray]:
    return [rows[start : start + length] for start in range(0, len(rows), length)]
