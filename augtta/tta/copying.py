"""Views of small images that only move whole pixels: crops, flips and quarter turns.

Beside a tiny model, planning coordinate maps and sharing them among threads takes longer than the copy.
"""

import numpy as np
import torch
from torch import Tensor

from augtta.batch import CHANNEL_STRIDE, HEIGHT, OFFSET, PIXEL_STRIDE, ROW_STRIDE, WIDTH, ImageBatch
from augtta.executors.cpu.memory import allocate
from augtta.executors.cpu.writing import interleave
from augtta.jit import inline, kernel
from augtta.jit.simd import Pointer, advance, pointer
from augtta.pixels import FULL_SCALE
from augtta.tta.view_table import CORNER, IMAGE, MIRROR, RESIZED, SHAPE, SIZE, TURNS, ViewTable

_MOST_PIXELS = 96**2  # of an image, which then stays in the cache for all of its views
_RESIZED, _CORNER, _SIZE, _SHAPE = (columns.start for columns in (RESIZED, CORNER, SIZE, SHAPE))


def copied(images: ImageBatch, table: ViewTable, tones: np.ndarray, channels_last: bool) -> Tensor | None:
    """The pictures in float32, or None if they take an executor. ``tones`` are each channel's gain and bias."""
    buffer = images.buffers[0]
    plain = len(images.buffers) == 1 and buffer.is_cpu and buffer.dtype in (torch.uint8, torch.float32)
    if not (plain and _only_moves(table.rows, images.layout) and images.pieces() is None):
        return None
    count = len(table.rows)
    channels = images.channels
    height, width = table.rows[0, SHAPE].tolist()
    span = sum((length - 1) * stride for length, stride in zip(buffer.shape, buffer.stride(), strict=True)) + 1
    pixels = buffer.detach().as_strided((span,), (1,)).numpy()
    out = allocate(count * channels * height * width, torch.float32)
    scratch = np.empty((2, _MOST_PIXELS * channels + 1), np.float32)
    white = FULL_SCALE.get(buffer.dtype, 1.0)
    _copy(pixels, images.layout, white, tones, table.rows, channels_last, scratch, out.numpy())
    if channels_last:
        return out.view(count, height, width, channels).permute(0, 3, 1, 2)
    return out.view(count, channels, height, width)


@kernel
def _only_moves(rows: np.ndarray, layout: np.ndarray) -> bool:
    for at in range(len(rows)):
        height, width = layout[rows[at, IMAGE], HEIGHT], layout[rows[at, IMAGE], WIDTH]
        resized = rows[at, _RESIZED] != height or rows[at, _RESIZED + 1] != width
        padded = rows[at, _SHAPE] * rows[at, _SHAPE + 1] != rows[at, _SIZE] * rows[at, _SIZE + 1]
        top, left = rows[at, _CORNER], rows[at, _CORNER + 1]
        outside = min(top, left) < 0 or top + rows[at, _SIZE] > height or left + rows[at, _SIZE + 1] > width
        if resized or padded or outside or height * width > _MOST_PIXELS:
            return False
    return True


@kernel
def _copy(
    pixels: np.ndarray,
    layout: np.ndarray,
    white: float,
    tones: np.ndarray,
    rows: np.ndarray,
    channels_last: bool,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    channels = len(tones)
    depth = channels if channels_last else 1  # the values that a pixel has side by side
    planes, interleaved = scratch[0], scratch[1]
    ready = pointer(interleaved) if depth > 1 else pointer(planes)
    target = pointer(out)
    for at in range(len(rows)):
        image = rows[at, IMAGE]
        height, width = layout[image, HEIGHT], layout[image, WIDTH]
        if at == 0 or image != rows[at - 1, IMAGE]:
            source = advance(pointer(pixels), layout[image, OFFSET])
            strides = layout[image, CHANNEL_STRIDE], layout[image, ROW_STRIDE], layout[image, PIXEL_STRIDE]
            for channel in range(channels):
                plane = advance(pointer(planes), channel * height * width)
                gain, bias = np.float32(tones[channel, 0] / white), tones[channel, 1]
                _normalise(
                    advance(source, channel * strides[0]), strides[1], strides[2], height, width, gain, bias, plane
                )
            if depth == 3:  # a constant lets the compiler vectorise the usual case
                interleave(pointer(planes), height * width, 3, height * width, ready)
            elif depth > 1:
                interleave(pointer(planes), height * width, depth, height * width, ready)

        # Where the picture's first pixel lies, and the steps to the next across and down.
        down, across = width, 1
        tall, wide = rows[at, _SIZE], rows[at, _SIZE + 1]
        start = rows[at, _CORNER] * width + rows[at, _CORNER + 1]
        if rows[at, MIRROR]:
            start += wide - 1
            across = -1
        for _ in range(rows[at, TURNS]):
            start += (wide - 1) * across
            down, across = -across, down
            tall, wide = wide, tall
        for index in range(channels // depth):
            first = advance(ready, index * height * width + start * depth)
            _gather(first, down * depth, across * depth, tall, wide, depth, target)
            target = advance(target, tall * wide * depth)


@inline
def _normalise(
    source: Pointer, down: int, across: int, height: int, width: int, gain: float, bias: float, plane: Pointer
) -> None:
    if across == 1 and down == width:
        for at in range(height * width):
            plane[at] = np.float32(source[at]) * gain + bias
    else:
        for y in range(height):
            for x in range(width):
                plane[y * width + x] = np.float32(source[y * down + x * across]) * gain + bias


@inline
def _gather(first: Pointer, down: int, across: int, height: int, width: int, depth: int, target: Pointer) -> None:
    """``down`` and ``across`` are the source's steps, and each pixel has ``depth`` values."""
    for y in range(height):
        source = advance(first, y * down)
        row = advance(target, y * width * depth)
        if across == depth:
            for at in range(width * depth):
                row[at] = source[at]
        elif depth == 3:
            for x in range(width - 1):  # four values are one move, and the next pixel overwrites the fourth
                pixel = advance(source, x * across)
                row[3 * x], row[3 * x + 1], row[3 * x + 2], row[3 * x + 3] = pixel[0], pixel[1], pixel[2], pixel[3]
            for channel in range(3):
                row[3 * (width - 1) + channel] = source[(width - 1) * across + channel]
        else:
            for channel in range(depth):
                for x in range(width):
                    row[x * depth + channel] = source[x * across + channel]
