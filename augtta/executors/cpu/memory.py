"""Memory for outputs."""

import collections
import contextlib
import threading
import weakref

import numpy as np
import torch
from torch import Tensor

from augtta.devices import CPU

_SMALLEST = 2**20
_KEPT = 3 * 2**28
"""The most bytes that are kept for outputs, and for each thread's workspace."""
_spare: collections.deque[np.ndarray] = collections.deque(maxlen=6)
_local = threading.local()


def allocate(count: int, dtype: torch.dtype) -> Tensor:
    """A flat, unset tensor.

    The system takes about as long to hand over fresh pages as a kernel takes to fill them. So the last few blocks
    whose tensors have been freed are used again.
    """
    size = count * dtype.itemsize
    if size < _SMALLEST:
        return torch.empty(count, dtype=dtype, device=CPU)
    block = _take(size + 64)
    start = -block.ctypes.data % 64
    lease = block[start : start + size]
    if len(block) <= _KEPT:
        weakref.finalize(lease, _keep, block)  # the tensor's storage holds the only reference
    return torch.empty(0, dtype=dtype, device=CPU).set_(torch.from_numpy(lease).untyped_storage())


def workspace(count: int) -> tuple[np.ndarray, int]:
    """Unset float32 numbers that start on a cache line, and their address. A thread keeps its own for the next call."""
    kept = getattr(_local, "workspace", None)
    if kept is None or len(kept[0]) < count:
        block = np.empty(count * 3 // 2 + 16, np.float32)
        block = block[-block.ctypes.data % 64 // 4 :]
        kept = block, block.ctypes.data
        if block.nbytes <= _KEPT:
            _local.workspace = kept
    return kept


def _keep(block: np.ndarray) -> None:
    _spare.append(block)
    with contextlib.suppress(IndexError):  # another thread was first
        while sum(map(len, _spare.copy())) > _KEPT:
            _spare.popleft()


def _take(size: int) -> np.ndarray:
    for _ in range(len(_spare)):
        try:
            block = _spare.pop()
        except IndexError:  # another thread was first
            break
        if size <= len(block) <= size * 4:
            return block
        _spare.appendleft(block)
    return np.empty(size * 3 // 2, np.uint8)  # sizes may vary, and pages that are never touched cost nothing
