"""Moving tensors between devices. This is the only place that decides whether a copy may be asynchronous."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

CPU = torch.device("cpu")


def move(tensor: Tensor, device: torch.device, owned: bool = False) -> Tensor:
    """The tensor on ``device``. The caller may at once use the result, and write to the source again.

    Only an upload to CUDA returns before it is done. It reads page-locked memory that PyTorch keeps until then, so
    the source is first copied there. ``owned`` promises that nobody writes to the source any more, which saves that
    copy if it is page-locked already. All other copies wait: a download is about to be read, and MPS does not keep
    the source of an asynchronous copy alive.
    """
    if tensor.device == device:
        return tensor
    if not (tensor.is_cpu and device.type == "cuda") or torch.compiler.is_compiling():
        return tensor.to(device)
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            "augtta cannot run while a CUDA graph is captured: it plans each batch on the host, so the graph would "
            "replay one draw for ever. Augment first, and copy the result into the graph's input."
        )
    if not (owned and tensor.is_pinned()):
        tensor = pinned_copy(tensor)
    return tensor.to(device, non_blocking=True)


def from_host(values: ArrayLike, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Numbers from NumPy or Python as a new tensor on ``device``."""
    return move(torch.tensor(np.array(values), dtype=dtype, device=CPU), device)


def take_rows(tensor: Tensor, rows: ArrayLike, axis: int = 0) -> Tensor:
    """Index with numbers from the host. Plain indexing would wait for the device to take them."""
    index: list[Any] = [slice(None)] * axis
    return tensor[*index, from_host(rows, tensor.device, torch.int64)]


def host_buffer(count: int, dtype: torch.dtype, destination: torch.device) -> Tensor:
    """Flat, unset memory on the host, from which `move` with ``owned`` reaches ``destination`` in one copy."""
    return torch.empty(count, dtype=dtype, device=CPU, pin_memory=destination.type == "cuda")


def pinned_copy(tensor: Tensor) -> Tensor:
    """A copy in page-locked memory, which keeps the order of the axes in memory if the tensor has no gaps."""
    if not (tensor.is_contiguous() or in_memory_order(tensor).is_contiguous()):
        tensor = tensor.contiguous()
    buffer = host_buffer(tensor.numel(), tensor.dtype, torch.device("cuda"))
    return buffer.as_strided(tensor.shape, tensor.stride()).copy_(tensor)


def in_memory_order(tensor: Tensor) -> Tensor:
    """A view whose axes are sorted from the longest stride to the shortest."""
    return tensor.permute(*sorted(range(tensor.ndim), key=tensor.stride, reverse=True))


def wait_for(device: torch.device) -> None:
    """Return once the device has done all that it was given, as timing needs."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type != "cpu":
        torch.accelerator.synchronize(device)
