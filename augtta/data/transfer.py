"""Moving batches to a device without making its main stream wait."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.devices import move
from augtta.models.outputs import rebuild
from augtta.pipeline.targets import as_given


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """``value`` with ``function`` applied to whatever is no mapping, list or tuple, at any depth."""
    if isinstance(value, Mapping):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return rebuild(type(value), [map_leaves(function, item) for item in value])
    return function(value)


def copied(value: Any) -> Any:
    """``value`` with its own copy of all that a loader may fill again for its next batch."""
    return map_leaves(_copy, value)


def _copy(item: Any) -> Any:
    if isinstance(item, Tensor):
        return item.clone()
    if isinstance(item, ImageBatch):
        return item.pack() if item.pieces() is None else item
    if isinstance(item, np.ndarray | bytearray | Image.Image):
        return item.copy()
    return item.tobytes() if isinstance(item, memoryview) else item


def send(value: Any, device: torch.device, owned: bool = False) -> Any:
    """`move` all tensors in ``value`` to ``device``, on the current stream."""

    def one(item: Any) -> Any:
        if not isinstance(item, Tensor | ImageBatch) or item.device == device:
            return item
        if isinstance(item, ImageBatch):
            return item.to(device, owned=owned)
        return as_given(move(item, device, owned), item)

    return map_leaves(one, value)


def record_streams(value: Any) -> Any:
    """Tell the allocator that tensors which a side stream made are now in use on the current one."""

    def one(item: Any) -> None:
        if isinstance(item, Tensor | ImageBatch) and item.device.type == "cuda":
            stream = torch.cuda.current_stream(item.device)
            for buffer in item.buffers if isinstance(item, ImageBatch) else (item,):
                buffer.record_stream(stream)

    map_leaves(one, value)
    return value


@contextlib.contextmanager
def side_stream(stream: "torch.cuda.Stream | None") -> Iterator[None]:
    """Work on ``stream``, if there is one, and wait for it at the end. Only the calling thread waits."""
    if stream is None:
        yield
        return
    with torch.cuda.device(stream.device), torch.cuda.stream(stream):
        try:
            yield
        finally:
            stream.synchronize()
