"""From the kernels' planar float32 to the output's layout and dtype."""

import numpy as np
import torch
from torch import Tensor

from augtta.batch import HEIGHT, OFFSET, WIDTH
from augtta.jit import inline, kernel
from augtta.jit.simd import Pointer, advance, pointer


def convert(planes: np.ndarray, table: np.ndarray, channels: int, channels_last: bool, out: Tensor) -> None:
    """Write the images that lie in ``planes`` to the flat ``out``."""
    if channels_last and (channels > 1 or out.dtype == torch.float32):
        interleaved = out.numpy() if out.dtype == torch.float32 else np.empty_like(planes)
        _interleave(planes, table, channels, interleaved)
        planes = interleaved
    if out.dtype != torch.float32:
        # Through NumPy's views, since a thread of the pool is outside its caller's inference mode.
        torch.from_numpy(out.view(torch.uint8).numpy()).view(out.dtype).copy_(torch.from_numpy(planes))


@kernel
def _interleave(planes: np.ndarray, table: np.ndarray, channels: int, out: np.ndarray) -> None:
    for sample in range(len(table)):
        area = table[sample, HEIGHT] * table[sample, WIDTH]
        source = advance(pointer(planes), table[sample, OFFSET])
        target = advance(pointer(out), table[sample, OFFSET])
        if channels == 3:  # a constant lets the compiler vectorise the usual case
            interleave(source, area, 3, area, target)
        else:
            interleave(source, area, channels, area, target)


@inline
def interleave(source: Pointer, channel_stride: int, channels: int, count: int, target: Pointer) -> None:
    """Copy ``count`` pixels from planes."""
    for at in range(count):
        for channel in range(channels):
            target[at * channels + channel] = source[channel * channel_stride + at]
