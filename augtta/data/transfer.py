"""Moving batches to a device without making its main stream wait."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.devices import move
from augtta.models.outputs import rebuild
from augtta.pipeline.targets import as_given

T = TypeVar("T")


def map_tensors(function: Callable[[Tensor | ImageBatch], Any], value: Any) -> Any:
    """``value`` with ``function`` applied to each tensor and `ImageBatch`, at any depth."""
    if isinstance(value, Tensor | ImageBatch):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return rebuild(type(value), [map_tensors(function, item) for item in value])
    return value


def copied(value: Any) -> Any:
    """``value`` with its own copy of all that a loader may fill again for its next batch."""
    if isinstance(value, Tensor):
        return value.clone()
    if isinstance(value, ImageBatch):
        return value.pack() if value.pieces() is None else value
    if isinstance(value, np.ndarray | bytearray | Image.Image):
        return value.copy()
    if isinstance(value, memoryview):
        return value.tobytes()
    if isinstance(value, Mapping):
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return rebuild(type(value), [copied(item) for item in value])
    return value


def send(value: Any, device: torch.device, owned: bool = False) -> Any:
    """`move` all tensors in ``value`` to ``device``, on the current stream."""

    def one(item: Tensor | ImageBatch) -> Any:
        if item.device == device:
            return item
        if isinstance(item, ImageBatch):
            return item.to(device, owned=owned)
        return as_given(move(item, device, owned), item)

    return map_tensors(one, value)


def adopt(value: T) -> T:
    """Tell the allocator that tensors which a side stream made are now in use on the current one."""

    def one(item: Tensor | ImageBatch) -> None:
        if item.device.type == "cuda":
            stream = torch.cuda.current_stream(item.device)
            for buffer in item.buffers if isinstance(item, ImageBatch) else (item,):
                buffer.record_stream(stream)

    map_tensors(one, value)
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
