"""Targets that are made of pixels: masks and second images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augtta import devices
from augtta.batch import ImageBatch, check_batch
from augtta.executors import execute
from augtta.pipeline.targets.bundle import as_given
from augtta.pixels import from_array
from augtta.plan.geometry import NEAREST, Geometry
from augtta.plan.inverse import invert
from augtta.plan.run import Run


def as_mask(mask: Any) -> Tensor:
    """A mask's raw values, as (H,W) or (C,H,W). An array with three axes is (H,W,C)."""
    if isinstance(mask, Tensor):
        return mask
    array = np.array(mask) if isinstance(mask, Image.Image) else np.asarray(mask)
    return from_array(array)[0] if array.ndim == 2 else from_array(array)


class Pixels:
    """An image that is resampled but keeps its colours."""

    def __init__(self, images: Any) -> None:
        self.images = ImageBatch.of(images)
        self.sizes = self.images.sizes

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        self.images = execute(self.images, Run(replace(geometry, fill=(0.0,))), backend)

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        self.move(invert(geometry, source_sizes, self.images.sizes), backend)

    def result(self, sizes: np.ndarray) -> Any:
        images = self.images.float()
        return images.tensor() if images.uniform else list(images)


class Masks:
    """Masks of any dtype. Each plane is resampled as an image of its bytes, so no label is ever rounded.

    With ``stack``, a list comes back as one tensor if it can, as images do. A ``fill`` of None is 0
    whatever an op asks for, as the masks of single objects need it.
    """

    def __init__(
        self,
        masks: Any,
        fill: float | None,
        device: torch.device | None,
        stack: bool = True,
        dtype: torch.dtype | None = None,
    ) -> None:
        self._stack = stack
        self._fill = fill
        self._given = masks.to(dtype) if isinstance(masks, Tensor) else [as_mask(mask).to(dtype) for mask in masks]
        parts = [self._given] if isinstance(self._given, Tensor) else self._given
        if any(mask.ndim not in (2, 3) for mask in (self._given[:1] if isinstance(self._given, Tensor) else parts)):
            raise ValueError("masks must be (B,H,W), (B,C,H,W), or a list of (H,W) or (C,H,W)")
        if len({part.dtype for part in parts}) > 1:
            raise ValueError(f"masks must share a dtype, got {sorted({str(part.dtype) for part in parts})}")
        self._dtype, self._device = parts[0].dtype, device or parts[0].device
        if isinstance(self._given, Tensor):
            self.sizes, self._counts = (
                np.full((len(masks), 2), masks.shape[-2:]),
                [masks.shape[1:-2].numel()] * len(masks),
            )
        else:
            self.sizes, self._counts = (
                np.array([part.shape[-2:] for part in parts]),
                [part.shape[:-2].numel() for part in parts],
            )
        self._owners = np.repeat(np.arange(len(self._counts)), self._counts)
        self._hold(parts, _narrowest(parts, fill or 0))

    def _hold(self, parts: Sequence[Tensor], carrier: torch.dtype) -> None:
        self._carrier = carrier
        self._fill_bytes(self._fill or 0)  # so that a fill that does not fit fails at once
        planes = [self._as_bytes(part) for part in parts if part.numel()]
        self._planes: ImageBatch | None = None
        if planes:
            self._planes = (
                ImageBatch.stack(planes[0])
                if len(planes) == 1
                else ImageBatch.gather([p for part in planes for p in part])
            )
            check_batch(self._planes, maps=True)

    def _fill_bytes(self, fill: float) -> tuple[float, ...]:
        if not fill:
            return (0.0,)
        value = torch.tensor([fill], dtype=torch.float64).to(self._carrier)
        if self._dtype == torch.bool:  # has no room for an ignore index
            return (0.0,)
        if not self._dtype.is_floating_point and value.item() != fill:
            raise ValueError(f"mask_fill={fill} does not fit a {self._dtype} mask; make the mask int64")
        return tuple((value.view(torch.uint8) / 255).tolist())

    def _as_bytes(self, masks: Tensor) -> Tensor:
        narrow = masks.as_subclass(Tensor).detach().to(self._carrier)
        flat = devices.move(narrow, self._device).contiguous().view(-1)
        return flat.view(torch.uint8).view(-1, *masks.shape[-2:], self._carrier.itemsize).permute(0, 3, 1, 2)

    def overwrite(self, masks: Tensor) -> None:
        """Take new values, of the present shape."""
        self._planes = ImageBatch.stack(self._as_bytes(masks))

    def repaint(self, paint: Callable[[list[Tensor]], list[Tensor]]) -> None:
        """Replace each image's (C,H,W) mask by what ``paint`` makes of them all."""
        masks = paint([mask[None] if mask.ndim == 2 else mask for mask in self._each()])
        self.sizes = np.array([mask.shape[-2:] for mask in masks])
        self._hold(masks, self._dtype)

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        fill = 0 if self._fill is None else self._fill if mask_fill is None else mask_fill
        if self._carrier != self._dtype and not _holds(self._carrier, [fill]):
            self._hold(self._each(), self._dtype)
        if self._planes is not None:
            own = replace(geometry.take(self._owners), filter=NEAREST, fill=self._fill_bytes(fill))
            run = Run(own, None, (255.0,), (0.5,), dtype=torch.uint8, channels_last=True)
            self._planes = execute(self._planes, run, backend)
        self.sizes = geometry.sizes

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        self.move(invert(geometry, source_sizes, self.sizes), backend)

    def result(self, sizes: np.ndarray) -> Any:
        given = self._given
        alike = isinstance(given, Tensor) or (self._stack and len({mask.shape[:-2] for mask in given}) == 1)
        if alike and self._planes is not None and self._planes.uniform:
            stacked = self._values(self._planes.tensor()).view(len(given), *given[0].shape[:-2], *self.sizes[0])
            return as_given(stacked, given if isinstance(given, Tensor) else given[0])
        return [as_given(mask, like) for mask, like in zip(self._each(), given, strict=True)]

    def _values(self, planes: Tensor) -> Tensor:
        return planes.movedim(-3, -1).reshape(-1).view(self._carrier).to(self._dtype)

    def _each(self) -> list[Tensor]:
        planes = iter(self._planes or ())
        masks = []
        for mask, count, size in zip(self._given, self._counts, self.sizes.tolist(), strict=True):
            own = [self._values(next(planes)) for _ in range(count)]
            flat = own[0] if count == 1 else torch.cat([torch.empty(0, dtype=self._dtype, device=self._device), *own])
            masks.append(flat.view(*mask.shape[:-2], *size))
        return masks


def _narrowest(masks: Sequence[Tensor], fill: float) -> torch.dtype:
    """The fewest bytes that hold the labels. On a GPU, finding out would cost more than it saves."""
    if masks[0].dtype in (torch.int32, torch.int64) and all(mask.is_cpu for mask in masks):
        ends = [fill, *(int(end) for mask in masks if mask.numel() for end in mask.aminmax())]
        for dtype in (torch.uint8, torch.int16):
            if _holds(dtype, ends):
                return dtype
    return masks[0].dtype


def _holds(dtype: torch.dtype, labels: Sequence[float]) -> bool:
    return torch.iinfo(dtype).min <= min(labels) and max(labels) <= torch.iinfo(dtype).max
