"""Decoded pixels and targets in RAM or on a GPU, kept within a byte budget."""

import threading
import weakref

import numpy as np
import torch
from torch import Tensor

from augtta.batch import BUFFER, COLUMNS, HEIGHT, OFFSET, WIDTH, ImageBatch, copy_pixels, dense_strides
from augtta.data.samples import RASTERS, Sample, Targets
from augtta.devices import move
from augtta.ranks import ranks_on_host
from augtta.resources import resources

_FIRST_SLAB = 2**24
_LARGEST_SLAB = 2**30
_TENSOR_BYTES = 512  # what a tensor takes beside its values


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

    Images stay once they are in: each is needed once an epoch, so evicting one could never help. The first decides
    their type and their number of channels. All caches of a device that are given no ``budget`` share the default one.
    """

    def __init__(self, count: int, device: torch.device, budget: int | None) -> None:
        self.device = device
        self.nbytes = 0
        """The memory that the cache has taken."""
        self.has_targets = False
        self._channels = 0
        self._dtype = torch.uint8
        self._targets: dict[int, Targets] = {}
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

    def holds(self, indices: np.ndarray) -> np.ndarray:
        """Flags for those that are in."""
        return self._held[indices]

    def has_room(self, image: Tensor, further_bytes: int = 0) -> bool:
        """Whether such an image would fit now."""
        if self._slabs and (len(image), image.dtype) != (self._channels, self._dtype):
            return False
        return further_bytes + (0 if image.numel() <= self._spare else image.nbytes) <= self._budget.left

    @property
    def _spare(self) -> int:
        return len(self._slabs[-1]) - self._slab_offset if self._slabs else 0

    def put(self, index: int, sample: Sample) -> Sample | None:
        """Copy a sample in, unless it is there or does not fit, and return the copy. `publish` makes it held."""
        image = sample.image
        target_bytes = sum(target.nbytes + _TENSOR_BYTES for target in sample.targets.values())
        strides = dense_strides(image.shape, image.stride())
        with self._budget.lock:
            if self._layout[index, HEIGHT] or not self.has_room(image, target_bytes):
                return None
            self.nbytes += target_bytes
            if image.numel() > self._spare:
                self._add_slab(image, target_bytes)
            self._layout[index] = len(self._slabs) - 1, self._slab_offset, *image.shape[1:], *strides
            copy = self._slabs[-1].as_strided(image.shape, strides, self._slab_offset)
            self._slab_offset += image.numel()
        copy_pixels(copy, image)
        targets = {role: move(own, self.device) if role in RASTERS else own for role, own in sample.targets.items()}
        if targets:
            self._targets[index] = targets
            self.has_targets = True
        self._unpublished.setdefault(threading.get_ident(), []).append(index)
        return Sample(copy, targets)

    def _add_slab(self, image: Tensor, target_bytes: int) -> None:
        """One that leaves the targets of its images their share of the budget."""
        self._channels = len(image)
        self._dtype = image.dtype
        affordable = self._budget.left * image.nbytes // (image.nbytes + target_bytes)
        wanted = min(max(self.nbytes, _FIRST_SLAB), _LARGEST_SLAB, affordable)
        size = max(wanted - wanted % image.itemsize, image.nbytes)
        self._slabs.append(self._allocate(size).view(image.dtype))
        self._slab_offset = 0
        self.nbytes += size

    def _allocate(self, size: int) -> Tensor:
        # Not NumPy, which asks for huge pages. A virtual machine may have given those back to its host, and then takes
        # as long to get one again as to decode the images that fill it.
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
        buffer = torch.empty(int(lengths.sum()), dtype=self._dtype, device="cpu", pin_memory=pinned)
        places = zip(layout[:, BUFFER].tolist(), layout[:, OFFSET].tolist(), lengths.tolist(), strict=True)
        np.concatenate([slabs[slab][start : start + length] for slab, start, length in places], out=buffer.numpy())
        layout[:, BUFFER] = 0
        layout[:, OFFSET] = np.cumsum(lengths) - lengths
        return ImageBatch((buffer,), layout, self._channels)

    def targets(self, indices: np.ndarray) -> list[Targets]:
        """Those of held images, without a copy."""
        return [self._targets.get(index, {}) for index in indices.tolist()]

    def get(self, indices: np.ndarray) -> ImageBatch:
        """Held images, without a copy."""
        slabs = tuple(self._slabs)
        if self.device.type == "cuda":  # once for each slab and stream, since slabs are freed only with the cache
            stream = torch.cuda.current_stream(self.device)
            for slab in slabs[self._recorded_slabs.get(stream, 0) :]:
                slab.record_stream(stream)
            self._recorded_slabs[stream] = len(slabs)
        return ImageBatch(slabs, self._layout[indices], self._channels)
