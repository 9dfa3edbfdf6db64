"""Targets that are made of pixels: masks and second images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augtta import devices
from augtta.batch import BUFFER, COLUMNS, HEIGHT, OFFSET, PIXEL_STRIDE, ROW_STRIDE, WIDTH, ImageBatch, check_batch
from augtta.executors import execute
from augtta.pipeline.targets.bundle import Paste, as_given, in_pieces
from augtta.pipeline.targets.rows import Hidden, Rows
from augtta.pixels import from_array, view_of
from augtta.plan.geometry import NEAREST, Geometry
from augtta.plan.inverse import invert
from augtta.plan.run import Run


def as_mask(mask: Any) -> Tensor:
    """A mask's raw values, as (H,W) or (C,H,W). An array with three axes is (H,W,C)."""
    if isinstance(mask, Tensor):
        return mask
    array = np.array(mask) if isinstance(mask, Image.Image) else np.asarray(mask)
    return view_of(np.require(array, requirements=["C", "W"])) if array.ndim == 2 else from_array(array)


def as_planes(masks: Any, size: Sequence[int]) -> Tensor:
    """One image's masks as (N,H,W), which an array or a list of (H,W) is too. ``size`` serves an empty list."""
    if isinstance(masks, Tensor):
        return masks
    if not len(masks) and getattr(masks, "ndim", 1) != 3:
        return torch.empty((0, *size), dtype=torch.uint8)
    if isinstance(masks, np.ndarray):
        return torch.from_numpy(np.require(masks, requirements=["C", "W"]))
    planes = [as_mask(mask) for mask in masks]
    if len({plane.shape for plane in planes}) > 1 or planes[0].ndim != 2:
        raise ValueError(f"an image's masks must be (H,W) and of one size, got {[tuple(p.shape) for p in planes][:4]}")
    return torch.stack(planes)


def pixels_under(boxes: np.ndarray) -> np.ndarray:
    """XYXY boxes, widened to whole pixels."""
    return np.hstack([np.floor(boxes[:, :2] + 1e-6), np.ceil(boxes[:, 2:] - 1e-6)]).clip(0).astype(np.int64)


def pasted(images: Tensor, paste: Paste) -> Tensor:
    """(B,...,H,W) pixels of any dtype after a paste."""
    out = images.clone()
    flags = devices.move(torch.from_numpy(paste.flags), images.device)
    if not images.is_cpu:
        shape = (len(flags), *[1] * (images.ndim - 3), *flags.shape[1:])
        return torch.where(flags.view(shape), devices.take_rows(images, paste.partners.clip(0)), images)
    for index in np.flatnonzero(paste.partners >= 0).tolist():
        rows = np.flatnonzero(paste.flags[index].any(1))
        columns = np.flatnonzero(paste.flags[index].any(0))
        if len(rows):
            window = (..., slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1))
            own, partner = images[index][window], images[paste.partners[index]][window]
            out[index][window] = torch.where(flags[index][window], partner, own)
    return out


class Pixels:
    """An image that is resampled but keeps its colours. With ``stack``, it comes back as one tensor if it can."""

    def __init__(self, images: Any, stack: bool = True) -> None:
        self.images = ImageBatch.of(images)
        self.sizes = self.images.sizes
        self._stack = stack

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        self.images = execute(self.images, Run(replace(geometry, fill=(0.0,))), backend)

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        self.move(invert(geometry, source_sizes, self.images.sizes), backend)

    def blend(self, partners: np.ndarray, weights: np.ndarray) -> None:
        images = self.images.float().tensor()
        shares = devices.from_host(weights, images.device, images.dtype)[:, None, None, None]
        self.images = ImageBatch.stack(images.lerp(devices.take_rows(images, partners), shares))

    def paste(self, paste: Paste) -> None:
        self.images = ImageBatch.stack(pasted(self.images.float().tensor(), paste))

    def result(self, sizes: np.ndarray) -> Any:
        images = self.images.float()
        return images.tensor() if images.uniform and self._stack else list(images)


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
        self._given = masks if isinstance(masks, Tensor) else [as_mask(mask) for mask in masks]
        stacked = isinstance(masks, Tensor)
        parts = [masks] if stacked else self._given
        parts = [part if type(part) is Tensor else part.as_subclass(Tensor) for part in parts]
        shapes = [parts[0].shape[1:]] * len(masks) if stacked else [part.shape for part in parts]
        if any(len(shape) not in (2, 3) for shape in shapes):
            raise ValueError("masks must be (B,H,W), (B,C,H,W), or a list of (H,W) or (C,H,W)")
        dtypes = {dtype or part.dtype for part in parts if part.numel()} or {dtype or parts[0].dtype}
        if len(dtypes) > 1:
            raise ValueError(f"masks must share a dtype, got {sorted(map(str, dtypes))}")
        self._dtype = dtypes.pop()
        self._device = device or parts[0].device
        self._flat = [len(shape) == 2 for shape in shapes]
        self.sizes = np.array([shape[-2:] for shape in shapes])
        self.owners = np.repeat(np.arange(len(shapes)), [shape[:-2].numel() for shape in shapes])
        """The image to which each plane belongs."""
        parts = [part.to(self._dtype) for part in parts]
        self._hold(parts, self._dtype if self._device.type == "cpu" else narrowest(parts, fill or 0))

    def _hold(self, parts: Sequence[Tensor], carrier: torch.dtype) -> None:
        """Take tensors whose last two axes are planes, in the order of `owners`."""
        self._carrier = carrier
        self._fill_bytes(self._fill or 0)  # so that a fill that does not fit fails at once
        parts = [part.detach().to(carrier) for part in parts if part.shape[:-2].numel()]
        self._planes = _as_bytes([devices.move(part, self._device).contiguous() for part in parts]) if parts else None

    def _fill_bytes(self, fill: float) -> tuple[float, ...]:
        if not fill:
            return (0.0,)
        value = torch.tensor([fill], dtype=torch.float64).to(self._carrier)
        if self._dtype == torch.bool:  # has no room for an ignore index
            return (0.0,)
        if not self._dtype.is_floating_point and value.item() != fill:
            raise ValueError(f"mask_fill={fill} does not fit a {self._dtype} mask; make the mask int64")
        return tuple((value.view(torch.uint8) / 255).tolist())

    def overwrite(self, masks: Tensor) -> None:
        """Take new values, of the present shape."""
        self._hold([masks], self._dtype)

    def replace(self, masks: list[Tensor]) -> None:
        """Take a new (C,H,W) mask for each image."""
        self.sizes = np.array([mask.shape[-2:] for mask in masks])
        self._hold(masks, self._dtype)

    def fill_for(self, mask_fill: float | None) -> float:
        """The label for what shows nothing of the source, where an op asks for ``mask_fill``."""
        if self._fill is None or self._dtype == torch.bool:
            return 0
        return self._fill if mask_fill is None else mask_fill

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        fill = self.fill_for(mask_fill)
        if self._carrier != self._dtype and not _holds(self._carrier, [fill]):
            self._hold(self.each(), self._dtype)
        own = self._for_planes(geometry)
        if self._planes is not None:
            own = replace(own, filter=NEAREST, fill=self._fill_bytes(fill))
            run = Run(own, None, (255.0,), (0.5,), dtype=torch.uint8, channels_last=True, labels=True)
            self._planes = execute(self._planes, run, backend)
        self.sizes = geometry.sizes[:: geometry.layers]

    def _for_planes(self, geometry: Geometry) -> Geometry:
        if geometry.sources is None:
            return geometry if self._are_one_each() else geometry.take(self.owners)
        sources = geometry.sources[self.owners]
        channels = np.arange(len(sources)) % self._channels()
        return replace(geometry.take(self.owners), sources=sources.clip(0) * self._channels() + channels[:, None])

    def _are_one_each(self) -> bool:
        return np.array_equal(self.owners, np.arange(len(self.sizes)))

    def _counts(self) -> list[int]:
        return np.bincount(self.owners, minlength=len(self.sizes)).tolist()

    def _channels(self) -> int:
        """How many planes every image has."""
        if len(set(self._counts())) > 1:
            raise ValueError('it needs masks with one number of channels; give those of objects as "instance_masks"')
        return self._counts()[0]

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        self.move(invert(geometry, source_sizes, self.sizes), backend)

    def blend(self, partners: np.ndarray, weights: np.ndarray) -> None:
        """Labels cannot be blended, so the image with the greater weight gives them."""
        channels = self._channels()
        winners = np.where(weights > 0.5, partners, np.arange(len(partners)))
        if self._planes is not None:
            self._planes = self._planes.take((winners[:, None] * channels + np.arange(channels)).ravel())

    def paste(self, paste: Paste) -> None:
        if self._channels():
            self.overwrite(pasted(torch.stack(self.each()), paste))

    def each(self) -> list[Tensor]:
        """Each image's (C,H,W) mask."""
        counts = self._counts()
        if self._planes is not None and self._planes.uniform and (self.sizes == self.sizes[0]).all():
            return in_pieces(self._values(self._planes.tensor()), counts)
        return [
            self._values(own[0][None] if len(own) == 1 else torch.stack(own))
            if own
            else torch.empty(0, *size, dtype=self._dtype, device=self._device)
            for own, size in zip(in_pieces(list(self._planes or ()), counts), self.sizes.tolist(), strict=True)
        ]

    def _values(self, planes: Tensor) -> Tensor:
        """(N,H,W) from (N,bytes,H,W)."""
        flat = planes.movedim(1, -1).reshape(-1).view(self._carrier)
        return flat.view(len(planes), *planes.shape[2:]).to(self._dtype)

    def result(self, sizes: np.ndarray) -> Any:
        given = self._given
        alike = self._stack and len(set(self._flat)) == 1 and len(set(self._counts())) == 1
        if alike and self._planes is not None and self._planes.uniform:
            values = self._values(self._planes.tensor())
            stacked = values if self._flat[0] else values.unflatten(0, (len(given), -1))
            return as_given(stacked, given if isinstance(given, Tensor) else given[0])
        likes = [given] * len(given) if isinstance(given, Tensor) else given
        return [
            as_given(mask[0] if flat else mask, like)
            for mask, flat, like in zip(self.each(), self._flat, likes, strict=True)
        ]


class InstanceMasks(Rows, Masks):
    """For each image, (N,H,W) masks of single objects. ``sizes`` are the images'."""

    def __init__(self, masks: Any, sizes: np.ndarray, device: torch.device | None, dtype: torch.dtype | None) -> None:
        planes = [as_planes(own, size) for own, size in zip(masks, sizes.tolist(), strict=True)]
        Masks.__init__(self, planes, None, device, stack=False, dtype=dtype)
        if any(self._flat):
            raise ValueError("instance masks must be (N,H,W) for each image")
        Rows.__init__(self, self._counts())

    move = Masks.move

    def _take(self, rows: np.ndarray) -> None:
        self._planes = self._planes.take(rows) if self._planes is not None and len(rows) else None

    def _for_planes(self, geometry: Geometry) -> Geometry:
        layers = self._enter(geometry)
        return (geometry if geometry.sources is None else replace(geometry, sources=None)).take(layers)

    def cover(self, hidden: Hidden, pictures: np.ndarray) -> None:
        if self._planes is None:
            return
        planes = self._planes.tensor()  # a copy, since rows have just been taken
        for own, flags in zip(in_pieces(planes, np.bincount(pictures, minlength=len(hidden))), hidden, strict=True):
            if flags is not None and len(own):
                own.mul_(devices.move(torch.from_numpy((~flags).view(np.uint8)), planes.device))
        self._planes = ImageBatch.stack(planes)

    def on_host(self, rows: np.ndarray) -> list[np.ndarray]:
        """Some planes, as arrays that are not 0 within the object. Waits for the device."""
        if self._planes is None or not len(rows):
            return []
        planes = [plane.numpy() for plane in self._planes.take(rows).to(devices.CPU)]
        return [plane[0] if len(plane) == 1 else np.asarray(plane.any(0)) for plane in planes]

    def was_drawn(self, row: int) -> bool:
        """Whether the object had any pixel when it was given."""
        image = np.searchsorted(np.cumsum(self.counts), self.origins[row], "right")
        return bool(self._given[image][self.origins[row] - sum(self.counts[:image])].any())

    def paint(self, rows: np.ndarray, flags: np.ndarray) -> None:
        """Set the (H,W) flags of these objects' pixels."""
        for plane in self.on_host(rows):
            np.logical_or(flags, plane, out=flags)


def _as_bytes(parts: Sequence[Tensor]) -> ImageBatch:
    """The planes of contiguous tensors, as images with a channel for each byte."""
    depth = parts[0].itemsize
    buffers = tuple(part.view(-1).view(torch.uint8) for part in parts)
    if len(parts) == 1:
        planes = ImageBatch.stack(buffers[0].view(-1, *parts[0].shape[-2:], depth).permute(0, 3, 1, 2))
    else:
        counts = [part.shape[:-2].numel() for part in parts]
        layout = np.ones((sum(counts), COLUMNS), np.int64)
        layout[:, BUFFER] = np.repeat(np.arange(len(parts)), counts)
        layout[:, HEIGHT : WIDTH + 1] = np.repeat([part.shape[-2:] for part in parts], counts, 0)
        layout[:, PIXEL_STRIDE] = depth
        layout[:, ROW_STRIDE] = layout[:, WIDTH] * depth
        places = np.arange(len(layout)) - np.repeat(np.cumsum(counts) - counts, counts)
        layout[:, OFFSET] = places * layout[:, HEIGHT] * layout[:, ROW_STRIDE]
        planes = ImageBatch(buffers, layout, depth)
    check_batch(planes, maps=True)
    return planes


def narrowest(masks: Sequence[Tensor], fill: float) -> torch.dtype:
    """The fewest bytes that hold the labels. On a GPU, finding out would cost more than it saves."""
    if masks[0].dtype in (torch.int32, torch.int64) and all(mask.is_cpu for mask in masks):
        ends = [fill, *(int(end) for mask in masks if mask.numel() for end in mask.aminmax())]
        for dtype in (torch.uint8, torch.int16):
            if _holds(dtype, ends):
                return dtype
    return masks[0].dtype


def _holds(dtype: torch.dtype, labels: Sequence[float]) -> bool:
    return torch.iinfo(dtype).min <= min(labels) and max(labels) <= torch.iinfo(dtype).max
