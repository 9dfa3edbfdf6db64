"""Images that stay as another library made them, until an executor needs them."""

import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.devices import CPU
from augtta.pixels import as_tensor

Held = Tensor | np.ndarray | Image.Image
"""One image: a (C,H,W) tensor, an (H,W,C) or (H,W) array, or Pillow's."""

_PLAIN_MODES = {"L": 1, "RGB": 3}
"""Their numbers of channels."""
_USUAL_DTYPES = {np.dtype(np.uint8): torch.uint8, np.dtype(np.float32): torch.float32}


class HeldBatch(ImageBatch):
    """Knows its sizes, which is all that drawing needs. So one op's results reach the next op as they are.

    The images count as being on ``device``, and move there when an executor asks. ``private`` are the rows whose
    memory is not the caller's.
    """

    images: Sequence[Held]
    private: Collection[int]

    def __init__(self, images: Sequence[Held], device: torch.device, private: Collection[int] = ()) -> None:
        shapes, dtypes = zip(*map(describe, images), strict=True)
        table = np.array(shapes)
        if not table.all():
            raise ValueError(f"An image is empty: it is {shapes[table.all(1).argmin()]}.")
        vars(self).update(  # the fields are frozen
            images=images,
            private=private,
            channels=int(table[:, 0].max()),
            mixed=len(set(dtypes)) > 1,
            _sizes=table[:, 1:],
            _dtype=dtypes[0],
            _device=device,
        )

    @functools.cached_property
    def _gathered(self) -> ImageBatch:
        tensors = [_in_place(image) if self.device == CPU else as_pixels(image) for image in self.images]
        away = [row for row, tensor in enumerate(tensors) if tensor.device != self.device]
        if away:
            moved = ImageBatch.of([tensors[row] for row in away]).to(self.device)  # in one transfer
            for row, tensor in zip(away, moved, strict=True):
                tensors[row] = tensor
        return ImageBatch.of(tensors)

    @property
    def buffers(self) -> tuple[Tensor, ...]:  # type: ignore[override]
        return self._gathered.buffers

    @property
    def layout(self) -> np.ndarray:  # type: ignore[override]
        return self._gathered.layout

    @property
    def sizes(self) -> np.ndarray:
        return vars(self)["_sizes"]

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.mixed else vars(self)["_dtype"]

    @property
    def device(self) -> torch.device:
        return vars(self)["_device"]

    def __len__(self) -> int:
        return len(self.images)

    def _map(self, function: Callable[[Tensor], Tensor]) -> ImageBatch:
        return self._gathered._map(function)


def hold(images: Any, maps: bool = False) -> ImageBatch:
    """As `ImageBatch.of`, but Pillow's images are not converted before it is known that they have to be."""
    listed = images if isinstance(images, list | tuple) else [images]
    if not (listed and all(map(_is_plain, listed)) and len({image.mode for image in listed}) == 1):
        return ImageBatch.of(images, maps)
    for image in listed:
        image.load()  # which two threads must not do at once
    return HeldBatch(listed, CPU)


def as_held(images: ImageBatch) -> HeldBatch:
    """The batch's images one by one, without a copy."""
    if isinstance(images, HeldBatch):
        return images
    return HeldBatch([images.stored(row) if images.mixed else images[row] for row in range(len(images))], images.device)


def as_pixels(image: Held) -> Tensor:
    """A (C,H,W) tensor that is only to be read."""
    return as_tensor(np.asarray(image) if _is_plain(image) else image)


def _in_place(image: Held) -> Tensor:
    """As `as_pixels`, but on Pillow's own memory, in which a pixel has a fourth byte. A copy would cost more."""
    if isinstance(image, Image.Image) and image.mode == "RGB" and not image.readonly and _is_plain(image):
        import pyarrow as pa

        with contextlib.suppress(ValueError):  # a large image lies in several blocks
            return as_tensor(pa.array(image).values.to_numpy().reshape(image.height, image.width, 4)[..., :3])
    return as_pixels(image)


def _is_plain(image: Any) -> bool:
    """Whether it is Pillow's, and its bytes are what a viewer shows. A TIFF's may be signed."""
    plain = isinstance(image, Image.Image) and image.mode in _PLAIN_MODES
    return plain and not image.has_transparency_data and image.format != "TIFF"


def describe(image: Held) -> tuple[tuple[int, ...], torch.dtype]:
    """The (C,H,W) shape and the dtype that it has as a tensor. The usual images are not converted to find out."""
    if isinstance(image, np.ndarray) and image.ndim == 3 and image.shape[2] <= 4 and image.dtype in _USUAL_DTYPES:
        return (image.shape[2], *image.shape[:2]), _USUAL_DTYPES[image.dtype]
    if isinstance(image, Image.Image) and _is_plain(image):
        return (_PLAIN_MODES[image.mode], image.height, image.width), torch.uint8
    pixels = as_tensor(image)
    return tuple(pixels.shape), pixels.dtype
