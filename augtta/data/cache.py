"""Decoded pixels, kept within a byte budget."""

import threading
import weakref

import numpy as np
import torch
from torch import Tensor

from augtta.batch import BUFFER, COLUMNS, HEIGHT, OFFSET, WIDTH, ImageBatch, copy_pixels, dense_strides
from augtta.ranks import ranks_on_host
from augtta.resources import resources

_FIRST_SLAB = 2**24
_LARGEST_SLAB = 2**30


def default_budget(device: torch.device) -> int:
    """Half of the RAM that the process may still take, or a quarter of the GPU's free memory."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 4
    return resources().free_memory // 2


class _Budget:
    """Bytes for some caches together. A cache that is gone gives its bytes back."""

    def __init__(self, total: int, device: torch.device) -> None:
        sharing = ranks_on_host() if device.type != "cuda" else -(-ranks_on_host() // torch.cuda.device_count())
        self.total = total // sharing
        self.caches: weakref.WeakSet[Cache] = weakref.WeakSet()
        self.lock = threading.RLock()

    @property
    def left(self) -> int:
        with self.lock:
            return self.total - sum(cache.nbytes for cache in self.caches)


_default_budgets: weakref.WeakValueDictionary[torch.device, _Budget] = weakref.WeakValueDictionary()


class Cache:
    """Images by index, in a few large slabs, so that a batch of them is a table and no copy.

    Images stay once they are in: each is needed once an epoch, so evicting one could never help. All caches of a
    device that are given no ``budget`` share the default one.
    """

    def __init__(self, count: int, channels: int, device: torch.device, budget: int | None) -> None:
        self.device = device
        self._channels = channels
        self._layout = np.zeros((count, COLUMNS), np.int64)
        self._held = np.zeros(count, bool)
        self._slabs: list[Tensor] = []
        self._slab_offset = 0
        self._unpublished: dict[int, list[int]] = {}
        self._recorded_slabs: dict[torch.cuda.Stream, int] = {}
        if budget is None:
            self._budget = _default_budgets.setdefault(device, _Budget(default_budget(device), device))
        else:
            self._budget = _Budget(budget, device)
        with self._budget.lock:
            self._budget.caches.add(self)

    @property
    def nbytes(self) -> int:
        """The memory that the cache has taken."""
        return sum(map(len, self._slabs))

    def holds(self, indices: np.ndarray) -> np.ndarray:
        """Flags for those that are in."""
        return self._held[indices]

    def has_room(self, size: tuple[int, int]) -> bool:
        """Whether an image of this size would fit now."""
        spare = len(self._slabs[-1]) - self._slab_offset if self._slabs else 0
        return size[0] * size[1] * self._channels <= max(spare, self._budget.left)

    def put(self, index: int, image: Tensor) -> Tensor | None:
        """Copy an image in, unless it is there or does not fit, and return the copy. `publish` makes it held."""
        _, height, width = image.shape
        strides = dense_strides(image.shape, image.stride())
        with self._budget.lock:
            if self._layout[index, HEIGHT] or not self.has_room((height, width)):
                return None
            if not self._slabs or self._slab_offset + image.numel() > len(self._slabs[-1]):
                wanted = max(image.numel(), min(max(self.nbytes, _FIRST_SLAB), _LARGEST_SLAB))
                self._slabs.append(self._allocate(min(wanted, self._budget.left)))
                self._slab_offset = 0
            self._layout[index] = len(self._slabs) - 1, self._slab_offset, height, width, *strides
            copy = self._slabs[-1].as_strided(image.shape, strides, self._slab_offset)
            self._slab_offset += image.numel()
        copy_pixels(copy, image)
        self._unpublished.setdefault(threading.get_ident(), []).append(index)
        return copy

    def _allocate(self, size: int) -> Tensor:
        if self.device.type == "cpu":
            return torch.from_numpy(np.empty(size, np.uint8))  # NumPy asks for huge pages
        slab = torch.empty(size, dtype=torch.uint8, device=self.device)
        self._synchronize()  # this stream may still be using the block, and others are about to write to it
        return slab

    def _synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    def publish(self) -> None:
        """Wait for this thread's copies, and mark their images as held."""
        self._synchronize()
        self._held[self._unpublished.pop(threading.get_ident(), [])] = True

    def stage(self, indices: np.ndarray, pinned: bool) -> ImageBatch:
        """Held images from RAM, copied end to end into one buffer, with next to no Python for each."""
        layout = self._layout[indices]
        slabs = [slab.numpy() for slab in self._slabs]
        lengths = layout[:, HEIGHT] * layout[:, WIDTH] * self._channels
        buffer = torch.empty(int(lengths.sum()), dtype=torch.uint8, device="cpu", pin_memory=pinned)
        places = zip(layout[:, BUFFER].tolist(), layout[:, OFFSET].tolist(), lengths.tolist(), strict=True)
        np.concatenate([slabs[slab][start : start + length] for slab, start, length in places], out=buffer.numpy())
        layout[:, BUFFER] = 0
        layout[:, OFFSET] = np.cumsum(lengths) - lengths
        return ImageBatch((buffer,), layout, self._channels)

    def get(self, indices: np.ndarray) -> ImageBatch:
        """Held images, without a copy."""
        slabs = tuple(self._slabs)
        if self.device.type == "cuda":  # once for each slab and stream, since slabs are freed only with the cache
            stream = torch.cuda.current_stream(self.device)
            for slab in slabs[self._recorded_slabs.get(stream, 0) :]:
                slab.record_stream(stream)
            self._recorded_slabs[stream] = len(slabs)
        return ImageBatch(slabs, self._layout[indices], self._channels)
