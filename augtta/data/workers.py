"""Threads that decode ahead, on the CPU's cores and the GPU's JPEG decoder together."""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.data.cache import Cache
from augtta.data.decoding import Encoded, ImageError, Opened, decode, open_image
from augtta.data.deferred import DeferredBatch
from augtta.data.gpu_decoding import decode_on_gpu, gpu_decoder_fault, suits_gpu
from augtta.data.transfer import adopt, send, side_stream
from augtta.devices import CPU, move
from augtta.ranks import ranks_on_host
from augtta.resources import memory_share, resources_at_start

T = TypeVar("T")

BATCH_BYTES = memory_share(8, 2**31)
"""An image above its share of this is not decoded ahead, but when the pipeline comes to it."""

_GPU_THREADS = 3
_CPU_CHUNK, _GPU_CHUNK, _SENT_CHUNK = 8, 64, 32

Outcome = Tensor | ImageError | tuple[int, int]
"""An image, why there is none, or the size of one that was put off."""


@dataclass(frozen=True)
class Decoded:
    """A batch's images, and the errors by position in the request."""

    images: ImageBatch | None
    errors: dict[int, ImageError]


def default_threads() -> int:
    """This rank's share of the cores."""
    return min(max(resources_at_start().cores // ranks_on_host(), 1), 32)


@functools.cache
def _stream(device: torch.device, decoder: int | None) -> "torch.cuda.Stream | None":
    """One for all uploads, and one for each GPU decoder. PyTorch has only 32, and would hand out others' again."""
    return torch.cuda.Stream(device) if device.type == "cuda" else None


class Workers:
    """Decodes batches for ``device``. Leaving the context stops the threads.

    Args:
        gpu_share: the share of JPEGs for the GPU's decoder. Its pixels differ a little from the CPU's, so an
            image's index alone decides which it gets.
        thorough: whether images that are put off are first decoded once, to find the broken ones.
        batch_size: that of a full batch, so that a short one treats its images alike.
    """

    def __init__(
        self,
        device: torch.device,
        channels: int = 3,
        threads: int | None = None,
        gpu_share: float = 2 / 3,
        cache: Cache | None = None,
        thorough: bool = False,
        batch_size: int | None = None,
    ) -> None:
        self._destination = device
        self._device = device if device.type == "cuda" else CPU
        """Where the threads put images. Uploads to MPS from several threads at once kill the process."""
        self._channels = channels
        self._cache = cache
        self._thorough = thorough
        self._gpu_share = gpu_share if device.type == "cuda" else 0
        self._batch_size = batch_size
        self._slots = itertools.count()
        self._cpu = ThreadPoolExecutor(threads or default_threads(), "augtta-decode")
        self._gpu = ThreadPoolExecutor(_GPU_THREADS, "augtta-decode-gpu")
        self._local, self._closed = threading.local(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        for pool in (self._cpu, self._gpu):
            # The collector may close an abandoned loop from any thread, one of these included.
            pool.shutdown(wait=not hasattr(self._local, "stream"), cancel_futures=True)

    def run(self, work: Callable[[], T], pool: ThreadPoolExecutor | None = None) -> "Future[T]":
        """Do ``work`` on a thread and, on CUDA, a side stream. It is complete when the future is."""

        def task() -> T:
            if not hasattr(self._local, "stream"):
                self._local.stream = _stream(self._device, next(self._slots) if pool is self._gpu else None)
            with side_stream(self._local.stream):
                return work()

        return (pool or self._cpu).submit(task)

    def submit(self, indices: np.ndarray, source: Callable[[int], Encoded]) -> Callable[[], Decoded]:
        """Start on the images ``source(index)``. The returned function waits for them."""
        wait = self._start(indices, source)
        if self._device == self._destination:
            return wait

        def wait_and_send() -> Decoded:
            decoded = wait()
            return Decoded(send(decoded.images, self._destination), decoded.errors)

        return wait_and_send

    def _start(self, indices: np.ndarray, source: Callable[[int], Encoded]) -> Callable[[], Decoded]:
        cache = self._cache
        held = np.zeros(len(indices), bool) if cache is None else cache.holds(indices)
        limit, parts = BATCH_BYTES // (self._batch_size or len(indices)) // self._channels, []
        if cache is not None and held.all():
            if cache.device == self._device:
                return lambda: Decoded(cache.get(indices), {})
            if cache.get(indices).sizes.prod(1).max() <= limit:
                sent = [self.run(functools.partial(self._send_cached, own)) for own in _chunks(indices, _SENT_CHUNK)]
                return lambda: Decoded(adopt(ImageBatch.join([future.result() for future in sent])), {})
        share = self._gpu_share if self._gpu_share and not gpu_decoder_fault(self._device) else 0
        on_gpu = ~held & (np.floor((indices + 1) * share) > np.floor(indices * share))
        for chosen, length, gpu in ((on_gpu, _GPU_CHUNK, True), (~held & ~on_gpu, _CPU_CHUNK, False)):
            for rows in _chunks(np.flatnonzero(chosen), length):
                task = functools.partial(self._load, indices[rows].tolist(), source, limit, gpu)
                parts.append((rows, self.run(task, self._gpu if gpu else self._cpu)))
        for rows in _chunks(np.flatnonzero(held), _SENT_CHUNK):
            parts.append((rows, self.run(functools.partial(self._recall, indices[rows], limit))))
        return lambda: self._collect(indices, source, parts)

    def _send_cached(self, indices: np.ndarray) -> ImageBatch:
        assert self._cache is not None
        return self._cache.stage(indices, pinned=True).to(self._device, owned=True)

    def _recall(self, indices: np.ndarray, limit: int) -> Sequence[Outcome]:
        assert self._cache is not None
        images = self._cache.get(indices)
        if images.device == self._device:
            return list(images)
        return self._upload(
            [image if image[0].numel() <= limit else (image.shape[1], image.shape[2]) for image in images]
        )

    def _load(self, indices: list[int], source: Callable[[int], Encoded], limit: int, gpu: bool) -> Sequence[Outcome]:
        try:
            return self._upload(self._decode(indices, source, limit, gpu))
        finally:
            if self._cache is not None:
                self._cache.publish()

    def _decode(self, indices: list[int], source: Callable[[int], Encoded], limit: int, gpu: bool) -> list[Outcome]:
        outcomes: list[Any] = [None] * len(indices)
        waiting: dict[int, Opened] = {}
        for row, index in enumerate(indices):
            if self._closed:
                return []
            try:
                file = open_image(source(index), f"number {index} of the batch")
                if gpu and suits_gpu(file) and file.size[0] * file.size[1] <= limit:
                    waiting[row] = file
                else:
                    outcomes[row] = self._on_cpu(index, file, limit)
            except ImageError as error:
                outcomes[row] = error
        decoded = decode_on_gpu(list(waiting.values()), self._channels, self._device) if waiting else []
        for (row, file), image in zip(waiting.items(), decoded, strict=True):
            try:
                outcomes[row] = (
                    self._on_cpu(indices[row], file, limit) if image is None else self._keep(indices[row], image)
                )
            except ImageError as error:
                outcomes[row] = error
        return outcomes

    def _on_cpu(self, index: int, file: Opened, limit: int) -> Outcome:
        if file.size[0] * file.size[1] <= limit:
            return self._keep(index, decode(file, self._channels))
        if self._thorough or (self._cache is not None and self._cache.has_room(file.size)):
            self._keep(index, decode(file, self._channels))
        return file.size

    def _keep(self, index: int, image: Tensor) -> Tensor:
        copy = None if self._cache is None else self._cache.put(index, image)
        return copy if copy is not None and copy.device == self._device else image

    def _upload(self, outcomes: list[Any]) -> list[Any]:
        """The images among them that are still on the host, in one transfer."""
        rows = [row for row, item in enumerate(outcomes) if isinstance(item, Tensor) and item.device != self._device]
        if rows:
            for row, image in zip(
                rows, send(ImageBatch.gather([outcomes[row] for row in rows]), self._device), strict=True
            ):
                outcomes[row] = image
        return outcomes

    def _collect(
        self,
        indices: np.ndarray,
        source: Callable[[int], Encoded],
        parts: list[tuple[np.ndarray, "Future[Sequence[Outcome]]"]],
    ) -> Decoded:
        outcomes: dict[int, Outcome] = {}
        for rows, future in parts:
            outcomes.update(zip(rows.tolist(), future.result(), strict=True))
        errors = {row: item for row, item in sorted(outcomes.items()) if isinstance(item, ImageError)}
        good: list[tuple[int, Any]] = [
            (int(indices[row]), outcomes[row]) for row in range(len(indices)) if row not in errors
        ]
        adopt([item for _, item in good])
        if all(isinstance(item, Tensor) for _, item in good):
            return Decoded(ImageBatch.gather([item for _, item in good]) if good else None, errors)

        def late(row: int) -> Tensor:
            index, item = good[row]
            if isinstance(item, Tensor):
                return item
            if self._cache is not None and self._cache.holds(np.array(index)):
                return self._cache.get(np.array([index]))[0]
            file = open_image(source(index))
            if (image := decode(file, self._channels)).shape[1:] != item:
                raise ImageError(file.name, "its size is not what its header said")
            return image

        def fetch(rows: list[int]) -> ImageBatch:
            with ThreadPoolExecutor(default_threads(), "augtta-decode") as pool:  # the batch may outlive this object's
                return ImageBatch.gather([move(image, self._device) for image in pool.map(late, rows)])

        sizes = np.array([item.shape[1:] if isinstance(item, Tensor) else item for _, item in good])
        return Decoded(DeferredBatch.promise(sizes, self._channels, self._device, fetch), errors)


def _chunks(rows: np.ndarray, length: int) -> list[np.ndarray]:
    return [rows[start : start + length] for start in range(0, len(rows), length)]
