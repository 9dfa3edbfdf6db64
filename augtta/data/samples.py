"""From what a source holds to one decoded sample, whose targets lie on its upright image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.checks import is_count, require
from augtta.data import orientation
from augtta.data.decoding import ImageError, Opened, Units, channels_of, check_form, decode, naming, open_image
from augtta.data.masks import as_classes, decode_mask
from augtta.data.objects.table import with_polygons
from augtta.data.shrinking import decode_shrunk, shrink_image, shrink_target, shrunk_size
from augtta.data.sources.protocol import Source
from augtta.pixels import as_tensor

Targets = dict[str, Tensor]
"""One sample's, under the names that `read_sample` lists. Polygons are still flat, so that each target is a tensor."""

RASTERS = ("mask", "instance_masks")
"""The targets that go to the device with their image. Coordinates are mapped on the host."""

_PIXEL_TYPES = {
    **{np.dtype(kind): getattr(torch, kind) for kind in ("uint8", "uint16", "int16")},
    np.dtype(np.int8): torch.int16,
}
"""What pipelines get for a file's values. They compute in float32, so all other types become that."""


@dataclass(frozen=True)
class Decoding:
    """The form in which images are wanted. See `ImageLoader`."""

    channels: int | None = None
    units: Units = "unit"
    max_side: int | None = None

    def __post_init__(self) -> None:
        check_form(self.channels, self.units)
        require(("max_side", self.max_side, self.max_side is None or is_count(self.max_side), "a number of pixels"))


@dataclass(frozen=True)
class Sample:
    """An image with its targets. An image on the meta device stands for one whose decoding is deferred."""

    image: Tensor
    targets: Targets


def read_sample(source: Source, index: int, decoding: Decoding | None = None) -> dict[str, Any]:
    """One decoded sample, on the host. All targets lie on the upright image, in its pixels.

    - ``image``: (C,H,W), in uint8 unless the units are raw.
    - ``mask``, if the source has masks: (H,W) class numbers, or (C,H,W) from a file with several planes.
    - If it has objects, with a row for each: ``boxes``, (N,4) float32 XYXY; ``box_labels``, int64 indices into
      ``source.objects.classes``; ``iscrowd``, int64, which is VOC's ``difficult`` too; and ``area``, float32, which is
      COCO's own or else the box's.
    - If the files have them: ``keypoints``, (N,K,3); and ``instance_masks``, (N,H,W) bool, or ``polygons``, for each
      object a list of (P,2) arrays.

    It raises `ImageError` for a file that is broken, and for a target of another size than its image.
    """
    decoding = decoding or Decoding()
    image, targets = open_sample(source, index, decoding)
    return {"image": decode_image(image, decoding) if isinstance(image, Opened) else image, **with_polygons(targets)}


def open_sample(source: Source, index: int, decoding: Decoding) -> tuple[Opened | Tensor, Targets]:
    """The image, which is not yet decoded if it is a file, and its finished targets."""
    items = dict(source.read(index))
    image = items.pop("image")
    name = source.name(index)
    if isinstance(image, Tensor | np.ndarray):
        image = as_tensor(image)
        size = image.shape[-2], image.shape[-1]
        turn = orientation.UPRIGHT
    else:
        image = open_image(image, name, decoding.channels, decoding.units)
        size = image.size
        turn = image.orientation
    if "mask" in items:
        items["mask"] = _mask(source, index, items["mask"], size, turn)
    if source.objects is not None:
        items |= source.objects.read(index, name, size, turn, source.drawn_on)
    if (shrunk := shrunk_size(size, decoding.max_side)) != size:
        items = {role: shrink_target(role, np.asarray(item), size, shrunk) for role, item in items.items()}
        image = image if isinstance(image, Opened) else shrink_image(image, shrunk)
    return image, {role: torch.from_numpy(np.require(item, requirements=["C", "W"])) for role, item in items.items()}


def decoded_form(file: Opened, decoding: Decoding) -> tuple[tuple[int, int, int], torch.dtype]:
    """The shape and the type that `decode_image` will give."""
    dtype = _PIXEL_TYPES.get(file.dtype, torch.float32) if file.units == "raw" else torch.uint8
    return (channels_of(file, decoding.channels), *shrunk_size(file.size, decoding.max_side)), dtype


def decode_image(file: Opened, decoding: Decoding) -> Tensor:
    """Decode on the CPU."""
    shape, dtype = decoded_form(file, decoding)
    if shape[1:] == file.size:
        return decode(file, decoding.channels).to(dtype)
    return decode_shrunk(file, decoding.channels, shape[1:]).to(dtype)


def _mask(source: Source, index: int, mask: Any, image_size: tuple[int, int], image_turn: int) -> np.ndarray:
    """(H,W) or (C,H,W), on the upright image. A mask with an orientation of its own follows that."""
    name = source.name(index)
    turn: int | None = orientation.UPRIGHT
    with naming(name, source.mask_name(index)):
        if isinstance(mask, bytes | bytearray | memoryview):
            planes, turn = decode_mask(bytes(mask), source.mask_values)
        else:
            planes = np.atleast_3d(mask.movedim(0, 2) if isinstance(mask, Tensor) and mask.ndim == 3 else mask)
            planes = planes if source.mask_values is None else as_classes(planes, source.mask_values)
    height, width = planes.shape[:2]
    if turn == orientation.UPRIGHT:
        turn = orientation.of_targets((height, width), image_size, image_turn, source.drawn_on, name)
    if turn is None or orientation.upright_size(height, width, turn) != image_size:
        raise ImageError(
            name, f"it is {image_size[1]}×{image_size[0]}, but {source.mask_name(index)} is {width}×{height}"
        )
    planes = orientation.turn_array(planes, turn).transpose(2, 0, 1)
    if planes.dtype.kind == "u" and planes.itemsize > 1:  # PyTorch can do little with these
        planes = planes.astype(np.int32 if planes.itemsize == 2 else np.int64)
    return planes[0] if len(planes) == 1 else planes
