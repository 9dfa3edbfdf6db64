"""From the kernels' planar float32 to the output's layout and dtype."""

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ADDRESS, HEIGHT, WIDTH
from augtta.jit import inline, kernel
from augtta.jit.simd import Pointer, advance, pointer


def convert(planes: np.ndarray, table: np.ndarray, channels: int, channels_last: bool, out: Tensor) -> None:
    """Write the images that lie end to end in ``planes`` to the flat ``out``."""
    if channels_last and out.dtype in (torch.float32, torch.uint8):
        _interleave(planes, table, channels, out.numpy())
        return
    if channels_last and channels > 1:
        interleaved = np.empty_like(planes)
        _interleave(planes, table, channels, interleaved)
        planes = interleaved
    # Through NumPy's views, since a thread of the pool is outside its caller's inference mode.
    torch.from_numpy(out.view(torch.uint8).numpy()).view(out.dtype).copy_(torch.from_numpy(planes))


@kernel
def _interleave(planes: np.ndarray, table: np.ndarray, channels: int, out: np.ndarray) -> None:
    for sample in range(len(table)):
        area = table[sample, HEIGHT] * table[sample, WIDTH]
        offset = (table[sample, ADDRESS] - table[0, ADDRESS]) // planes.itemsize
        source = advance(pointer(planes), offset)
        target = advance(pointer(out), offset)
        if channels == 3:  # a constant lets the compiler vectorise the usual cases
            interleave(source, area, 3, area, target)
        elif channels == 1:
            interleave(source, area, 1, area, target)
        else:
            interleave(source, area, channels, area, target)


@inline
def interleave(source: Pointer, channel_stride: int, channels: int, count: int, target: Pointer) -> None:
    """Copy ``count`` pixels from planes."""
    for at in range(count):
        for channel in range(channels):
            target[at * channels + channel] = source[channel * channel_stride + at]
