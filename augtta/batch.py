"""A batch of images whose sizes may differ."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augtta.devices import host_buffer, move, pinned_copy
from augtta.jit import kernel
from augtta.pixels import FULL_SCALE, as_tensor, to_unit, view_of

# The columns of ImageBatch.layout. Offsets and strides count elements.
BUFFER, OFFSET, HEIGHT, WIDTH, CHANNEL_STRIDE, ROW_STRIDE, PIXEL_STRIDE = range(7)
COLUMNS = 7
ADDRESS = OFFSET
"""In `ImageBatch.table`, that column holds the address of the image's first element."""

MAX_ELEMENTS = 2**31 - 1
"""Kernels index within one image with 32 bits."""
MAX_SIDE = 2**20
"""Coordinates are float32, which there still tells eighths of a pixel apart."""

_REQUIRES_GRAD = operator.attrgetter("requires_grad")


@dataclass(frozen=True, eq=False, repr=False)
class ImageBatch:
    """Images with one channel count and device, each of its own size.

    The pixels stay where they are, in any strides: a table says where each image lies in `buffers`. Indexing
    gives (C,H,W) views. Build one with `ImageBatch.of`.
    """

    buffers: tuple[Tensor, ...]
    layout: np.ndarray
    channels: int
    stacked: bool = False
    """Whether the one buffer is the whole batch, as (B,C,H,W)."""
    mixed: bool = field(default=False, kw_only=True)
    """Whether the buffers differ in dtype. The batch then counts as float32, and converts images on demand."""

    @staticmethod
    def of(images: Any, maps: bool = False) -> "ImageBatch":
        """View a (B,C,H,W) tensor, or a list of (C,H,W) tensors, PIL images or (H,W,C) arrays, as a batch.

        Pixels are uint8, uint16 or floats. Grey images among RGB ones become RGB. ``maps`` says that these are a
        model's outputs, which may well have many channels and few columns.
        """
        if isinstance(images, ImageBatch):
            return images
        if isinstance(images, np.ndarray) and images.ndim == 4:
            images = view_of(images).permute(0, 3, 1, 2)
        if isinstance(images, Tensor) and images.ndim == 4:
            batch = ImageBatch.stack(images)
        elif isinstance(images, list | tuple):
            batch = ImageBatch.gather([image if type(image) is Tensor else as_tensor(image) for image in images], True)
        else:
            batch = ImageBatch.gather([as_tensor(images)])
        check_batch(batch, maps)
        return batch

    @staticmethod
    def stack(images: Tensor) -> "ImageBatch":
        """View a (B,C,H,W) tensor as a batch, unchecked."""
        if type(images) not in (Tensor, torch.nn.Parameter) and not torch.compiler.is_exporting():
            images = images.as_subclass(Tensor)
        count, channels, height, width = images.shape
        layout = _stacked_layout(int(count), int(height), int(width), *map(int, images.stride()))
        return ImageBatch((images,), layout.copy(), channels, True)

    @staticmethod
    def gather(images: Sequence[Tensor], grey_as_rgb: bool = False) -> "ImageBatch":
        """View (C,H,W) tensors as a batch. ``grey_as_rgb`` lets grey images stand among RGB ones."""
        if not images:
            raise ValueError("The batch is empty; pass at least one image.")
        images = [image if type(image) is Tensor else image.as_subclass(Tensor) for image in images]
        shapes = [image.shape for image in images]
        channels = {shape[0] if len(shape) == 3 else -1 for shape in shapes}
        expanding = grey_as_rgb and channels == {1, 3}
        if -1 in channels or (len(channels) > 1 and not expanding) or len({image.device for image in images}) > 1:
            _refuse_unlike(images, expanding)
        if expanding:
            images = [image.expand(3, -1, -1) if len(image) == 1 else image for image in images]
        mixed = len({image.dtype for image in images}) > 1
        if mixed:
            images = [image if _check_dtype(image).dtype in FULL_SCALE else to_unit(image) for image in images]
        numbers: list[int] = []
        for index, (_, height, width) in enumerate(shapes):
            numbers += (index, 0, height, width)
            numbers += images[index].stride()
        layout = np.array(numbers, np.int64).reshape(-1, COLUMNS)
        return ImageBatch(tuple(images), layout, max(channels), mixed=mixed)

    @staticmethod
    def join(batches: Sequence["ImageBatch"]) -> "ImageBatch":
        """Batches of one kind, one after the other, without a copy."""
        layout = np.concatenate([batch.layout for batch in batches])
        firsts = np.cumsum([0, *(len(batch.buffers) for batch in batches[:-1])])
        layout[:, BUFFER] += np.repeat(firsts, [len(batch) for batch in batches])
        buffers = tuple(buffer for batch in batches for buffer in batch.buffers)
        return ImageBatch(buffers, layout, batches[0].channels, mixed=any(batch.mixed for batch in batches))

    @staticmethod
    def empty(
        sizes: np.ndarray, channels: int, allocate: Callable[[int], Tensor], channels_last: bool = False
    ) -> "ImageBatch":
        """Unset images of (B,2) sizes, end to end in the flat buffer that ``allocate(elements)`` returns."""
        if all_equal(sizes):
            count = len(sizes)
            height, width = sizes[0].tolist()
            step = channels * height * width
            _check_span(step, (channels, height, width))
            strides = (step, 1, width * channels, channels) if channels_last else (step, height * width, width, 1)
            buffer = allocate(count * step).as_strided((count, channels, height, width), strides)
            return ImageBatch((buffer,), _stacked_layout(count, height, width, *strides).copy(), channels, True)
        areas = sizes[:, 0] * sizes[:, 1]
        _check_span(channels * areas.max(), (channels, *sizes[areas.argmax()].tolist()))
        ends = np.cumsum(areas * channels)
        layout = np.zeros((len(sizes), COLUMNS), np.int64)
        layout[1:, OFFSET] = ends[:-1]
        layout[:, HEIGHT : WIDTH + 1] = sizes
        layout[:, CHANNEL_STRIDE] = 1 if channels_last else areas
        layout[:, PIXEL_STRIDE] = channels if channels_last else 1
        layout[:, ROW_STRIDE] = sizes[:, 1] * layout[:, PIXEL_STRIDE]
        return ImageBatch((allocate(int(ends[-1])),), layout, channels)

    @property
    def sizes(self) -> np.ndarray:
        """(B,2) heights and widths."""
        return self.layout[:, HEIGHT : WIDTH + 1]

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.mixed else self.buffers[0].dtype

    @property
    def device(self) -> torch.device:
        return self.buffers[0].device

    @property
    def requires_grad(self) -> bool:
        return any(map(_REQUIRES_GRAD, self.buffers))

    @property
    def uniform(self) -> bool:
        """Whether all images have one size."""
        return self.stacked or all_equal(self.sizes)

    @property
    def packed(self) -> bool:
        """Whether one buffer holds the images and little else."""
        first = self.buffers[0]
        return (
            len(self.buffers) == 1
            and not self.mixed
            and first.is_contiguous()
            and first.numel() <= self.sizes.prod(1).sum() * self.channels
        )

    def __len__(self) -> int:
        return len(self.layout)

    def __getitem__(self, index: int) -> Tensor:
        return to_unit(self.stored(index)) if self.mixed else self.stored(index)

    def stored(self, index: int) -> Tensor:
        """A view of one image, in the dtype of its buffer."""
        if self.stacked:
            return self.buffers[0][index]
        number, offset, height, width, *strides = self.layout[index].tolist()
        buffer = self.buffers[number]
        return buffer.as_strided((self.channels, height, width), strides, buffer.storage_offset() + offset)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"ImageBatch({len(self)} images, {self.channels} channels, {self.dtype}, {self.device})"

    def tensor(self) -> Tensor:
        """The batch as (B,C,H,W). The sizes must be equal."""
        return self.buffers[0] if self.stacked else torch.stack(list(self))

    def take(self, rows: np.ndarray) -> "ImageBatch":
        """The images at ``rows``, which may repeat, without a copy."""
        layout = self.layout[rows]
        if not 0 < 2 * len(layout) < len(self.buffers):
            return ImageBatch(self.buffers, layout, self.channels, mixed=self.mixed)
        used, layout[:, BUFFER] = np.unique(layout[:, BUFFER], return_inverse=True)  # each buffer costs a lookup later
        return ImageBatch(tuple(self.buffers[index] for index in used), layout, self.channels, mixed=self.mixed)

    def expand(self, channels: int) -> "ImageBatch":
        """Grey images repeated over ``channels``, without a copy."""
        layout = self.layout.copy()
        layout[:, CHANNEL_STRIDE] = 0
        return ImageBatch(self.buffers, layout, channels, mixed=self.mixed)

    def pieces(self) -> Iterator[tuple[np.ndarray, "ImageBatch"]] | None:
        """None, unless the batch is too large to be in memory at once: then its rows and their images, by turns."""
        return None

    def table(self) -> np.ndarray:
        """The layout as kernels read it, with each image's `ADDRESS`.

        An offset from one allocation into another would not do: ROCm cuts it to 32 bits, and buffers need not lie a
        whole number of elements apart.
        """
        starts = np.array([buffer.data_ptr() for buffer in self.buffers])
        itemsizes = np.array([buffer.itemsize for buffer in (self.buffers if self.mixed else self.buffers[:1])])
        return _with_addresses(self.layout, starts, itemsizes)

    def pack(self, allocate: Callable[[int], Tensor] | None = None) -> "ImageBatch":
        """A copy in one buffer, which crosses to another process or device in one transfer.

        Each image keeps the order of its axes in memory, since changing that is many times slower than a copy.
        """
        strides = np.array(
            [dense_strides((self.channels, *row[:2]), row[2:]) for row in self.layout[:, HEIGHT:].tolist()]
        )
        allocate = allocate or functools.partial(self.buffers[0].new_empty, dtype=self.dtype)
        packed = ImageBatch.empty(self.sizes, self.channels, allocate)
        packed.layout[:, CHANNEL_STRIDE:] = strides
        if packed.stacked:
            stack = packed.buffers[0]
            if all_equal(strides):
                packed = ImageBatch.stack(stack.as_strided(stack.shape, (stack.stride(0), *strides[0].tolist())))
            else:
                packed = ImageBatch((stack.view(-1),), packed.layout, self.channels)
        for index, image in enumerate(self):
            copy_pixels(packed[index], image)
        return packed

    def to(self, device: torch.device | str, non_blocking: bool = False, *, owned: bool = False) -> "ImageBatch":
        """The batch on ``device``. `augtta.devices.move` explains ``owned``, and when the copy blocks."""
        target = torch.empty(0, device=device).device
        if target == self.device:
            return self
        if self.device.type == "cpu" and not (self.stacked or self.packed):
            return self.pack(lambda count: host_buffer(count, self.dtype, target)).to(target, owned=True)
        return self._map(lambda buffer: move(buffer, target, owned))

    def pin_memory(self) -> "ImageBatch":
        """The batch in page-locked memory. DataLoader calls this under ``pin_memory=True``."""
        return self._map(pinned_copy)

    def float(self) -> "ImageBatch":
        """The batch in float32, with white at 1."""
        return self if self.dtype == torch.float32 and not self.mixed else self._map(to_unit)

    def _map(self, function: Callable[[Tensor], Tensor]) -> "ImageBatch":
        if self.stacked:
            return ImageBatch.stack(function(self.buffers[0]))
        if self.packed:
            return replace(self, buffers=(function(self.buffers[0]),))
        whole = self.pack()
        return replace(whole, buffers=(function(whole.buffers[0]),))


@functools.lru_cache(16)
def _stacked_layout(count: int, height: int, width: int, step: int, *strides: int) -> np.ndarray:
    layout = np.empty((count, COLUMNS), np.int64)
    layout[:] = 0, 0, height, width, *strides
    layout[:, OFFSET] = np.arange(count) * step
    return layout


@kernel
def _with_addresses(layout: np.ndarray, starts: np.ndarray, itemsizes: np.ndarray) -> np.ndarray:
    """The last of the ``itemsizes`` holds for all further buffers."""
    table = layout.copy()
    for row in range(len(table)):
        buffer = layout[row, BUFFER]
        table[row, ADDRESS] = starts[buffer] + layout[row, OFFSET] * itemsizes[min(buffer, len(itemsizes) - 1)]
    return table


def dense_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int, int]:
    """Strides without gaps for a (C,H,W) image, which stays interleaved or planar, and transposed or not."""
    channels, height, width = shape
    step = channels if 0 < strides[0] < min(strides[1:]) else 1
    channel_stride = 1 if step > 1 else height * width
    if 0 < strides[1] < strides[2] and min(height, width) > 1:
        return channel_stride, step, height * step
    return channel_stride, width * step, step


def all_equal(sizes: np.ndarray) -> bool:
    """Whether all rows are the same. Comparing bytes takes a fraction of NumPy's time at these lengths."""
    return sizes.tobytes() == sizes[0].tobytes() * len(sizes)


def copy_pixels(target: Tensor, source: Tensor) -> None:
    """Copy on this thread alone: decoding threads would each start a team of PyTorch's."""
    if source.dtype in FULL_SCALE and source.is_cpu and target.is_cpu:
        np.copyto(target.numpy(), source.numpy())
    else:
        target.copy_(source)


def is_single(images: Any) -> bool:
    """Whether ``images`` is one image and not a batch."""
    return isinstance(images, Image.Image) or (isinstance(images, Tensor | np.ndarray) and images.ndim < 4)


def _refuse_unlike(images: Sequence[Tensor], expanding: bool) -> None:
    first = images[0]
    for index, image in enumerate(images):
        shape = tuple(image.shape)
        if len(shape) != 3:
            raise ValueError(f"An image must be (C,H,W) and a batch (B,C,H,W), but image {index} is {shape}.")
        if (shape[0] != len(first) and not expanding) or image.device != first.device:
            raise ValueError(
                f"Images must share their channel count and device, but image 0 is {tuple(first.shape)} on "
                f"{first.device} and image {index} is {shape} on {image.device}. Tensors are (C,H,W)."
            )


def _check_dtype(pixels: Tensor) -> Tensor:
    if pixels.dtype not in (*FULL_SCALE, torch.int16) and not pixels.dtype.is_floating_point:
        raise TypeError(f"Pixels must be uint8, uint16 or floats in [0, 1], or int16 in raw units, got {pixels.dtype}.")
    return pixels


def check_batch(batch: ImageBatch, maps: bool) -> None:
    """Raise unless the kernels can read the batch. See `ImageBatch.of` for ``maps``."""
    _check_dtype(batch.buffers[0])
    rows = batch.layout[:1] if batch.stacked else batch.layout
    if not len(rows):
        raise ValueError("The batch is empty; pass at least one image.")
    channels = batch.channels
    if len(rows) > 16:  # most batches are far from every limit
        _, _, height, width, *strides = rows.max(0).tolist()
        span = channels * strides[0] + height * strides[1] + width * strides[2]
        if 0 < channels <= 16 and batch.sizes.all() and max(height, width) <= MAX_SIDE and span <= MAX_ELEMENTS:
            return
    for _, _, height, width, channel_stride, row_stride, pixel_stride in rows.tolist():
        if not (channels and height and width):
            raise ValueError(f"An image has no pixels: its shape is {(channels, height, width)}.")
        if max(height, width) > MAX_SIDE:
            raise ValueError(
                f"An image of shape {(channels, height, width)} has a side above the limit of {MAX_SIDE:,}."
            )
        if channels > 16 and width in (1, 3, 4) and not maps:
            raise ValueError(
                f"An image of shape {(channels, height, width)} looks like (H,W,C), but tensors are (C,H,W). "
                "Call .movedim(-1, -3) on it."
            )
        span = (channels - 1) * channel_stride + (height - 1) * row_stride + width * pixel_stride
        _check_span(span, (channels, height, width))


def _check_span(elements: int, shape: tuple[int, ...]) -> None:
    if elements > MAX_ELEMENTS:
        raise ValueError(f"An image of shape {shape} spans more than {MAX_ELEMENTS:,} elements.")
