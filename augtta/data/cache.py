"""Decoded pixels, kept within a byte budget."""

import threading

import numpy as np
import psutil
import torch
from torch import Tensor

from augtta.batch import BUFFER, COLUMNS, HEIGHT, OFFSET, WIDTH, ImageBatch, copy_pixels
from augtta.ranks import ranks_on_host

_FIRST_SLAB, _LARGEST_SLAB = 2**24, 2**30


def default_budget(device: torch.device) -> int:
    """Half of the host's free RAM, or a quarter of the GPU's free memory."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 4
    free = psutil.virtual_memory().available
    try:  # in a container, the host's figure is not ours
        with open("/sys/fs/cgroup/memory.max", encoding="ascii") as limit:  # noqa: PTH123
            return min(free, int(limit.read())) // 2
    except (OSError, ValueError):
        return int(free // 2)


class Cache:
    """Images by index, in a few large slabs, so that a batch of them is a table and no copy.

    Images stay once they are in: each is needed once an epoch, so evicting one could never help.
    """

    def __init__(self, count: int, channels: int, device: torch.device, budget: int | None) -> None:
        budget = default_budget(device) if budget is None else budget
        sharing = ranks_on_host() if device.type != "cuda" else -(-ranks_on_host() // torch.cuda.device_count())
        self.budget, self.device, self._channels = budget // sharing, device, channels
        self._layout, self._held = np.zeros((count, COLUMNS), np.int64), np.zeros(count, bool)
        self._slabs: list[Tensor] = []
        self._used, self._lock = 0, threading.Lock()
        self._unpublished: dict[int, list[int]] = {}
        self._adopted: dict[torch.cuda.Stream, int] = {}

    @property
    def nbytes(self) -> int:
        """The memory that the cache has taken."""
        return sum(map(len, self._slabs))

    def holds(self, indices: np.ndarray) -> np.ndarray:
        """Flags for those that are in."""
        return self._held[indices]

    def has_room(self, size: tuple[int, int]) -> bool:
        """Whether an image of this size would fit now."""
        spare = len(self._slabs[-1]) - self._used if self._slabs else 0
        return size[0] * size[1] * self._channels <= max(spare, self.budget - self.nbytes)

    def put(self, index: int, image: Tensor) -> Tensor | None:
        """Copy an image in, unless it is there or does not fit, and return the copy. `publish` makes it held."""
        _, height, width = image.shape
        interleaved = image.stride(0) < image.stride(2)
        strides = (1, width * self._channels, self._channels) if interleaved else (height * width, width, 1)
        with self._lock:
            if self._layout[index, HEIGHT] or not self.has_room((height, width)):
                return None
            if not self._slabs or self._used + image.numel() > len(self._slabs[-1]):
                wanted = max(image.numel(), min(max(self.nbytes, _FIRST_SLAB), _LARGEST_SLAB))
                self._slabs.append(self._allocate(min(wanted, self.budget - self.nbytes)))
                self._used = 0
            self._layout[index] = len(self._slabs) - 1, self._used, height, width, *strides
            copy = self._slabs[-1].as_strided(image.shape, strides, self._used)
            self._used += image.numel()
        copy_pixels(copy, image)
        self._unpublished.setdefault(threading.get_ident(), []).append(index)
        return copy

    def _allocate(self, size: int) -> Tensor:
        if self.device.type == "cpu":
            return torch.from_numpy(np.empty(size, np.uint8))  # NumPy asks for huge pages
        slab = torch.empty(size, dtype=torch.uint8, device=self.device)
        self._settle()  # this stream may still be using the block, and others are about to write to it
        return slab

    def _settle(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()

    def publish(self) -> None:
        """Wait for this thread's copies, and mark their images as held."""
        self._settle()
        self._held[self._unpublished.pop(threading.get_ident(), [])] = True

    def stage(self, indices: np.ndarray, pinned: bool) -> ImageBatch:
        """Held images from RAM, copied end to end into one buffer, with next to no Python for each."""
        layout, slabs = self._layout[indices], [slab.numpy() for slab in self._slabs]
        lengths = layout[:, HEIGHT] * layout[:, WIDTH] * self._channels
        buffer = torch.empty(int(lengths.sum()), dtype=torch.uint8, device="cpu", pin_memory=pinned)
        places = zip(layout[:, BUFFER].tolist(), layout[:, OFFSET].tolist(), lengths.tolist(), strict=True)
        np.concatenate([slabs[slab][start : start + length] for slab, start, length in places], out=buffer.numpy())
        layout[:, BUFFER], layout[:, OFFSET] = 0, np.cumsum(lengths) - lengths
        return ImageBatch((buffer,), layout, self._channels)

    def get(self, indices: np.ndarray) -> ImageBatch:
        """Held images, without a copy."""
        slabs = tuple(self._slabs)
        if self.device.type == "cuda":  # once for each slab and stream, since slabs are freed only with the cache
            stream = torch.cuda.current_stream(self.device)
            for slab in slabs[self._adopted.get(stream, 0) :]:
                slab.record_stream(stream)
            self._adopted[stream] = len(slabs)
        return ImageBatch(slabs, self._layout[indices], self._channels)
