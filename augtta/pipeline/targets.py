"""What travels with the images: masks, second images, boxes, keypoints and labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import convert_bounding_box_format

from augtta.batch import ImageBatch
from augtta.executors import execute
from augtta.pixels import from_array
from augtta.plan import shapes
from augtta.plan.geometry import NEAREST, Geometry
from augtta.plan.inverse import invert
from augtta.plan.run import Run


class Target(Protocol):
    """Something that follows the pixels."""

    def move(self, geometry: Geometry, backend: str) -> None:
        """Follow one coordinate map."""

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        """Follow it backwards."""

    def result(self, sizes: np.ndarray) -> Any:
        """The target in the form in which it came, for images that now have these sizes."""


@dataclass
class Bundle:
    """A batch on its way through a plan."""

    images: ImageBatch | None
    targets: dict[Any, Target] = field(default_factory=dict)
    labels: dict[Any, Any] = field(default_factory=dict)

    def move(self, geometry: Geometry, backend: str) -> None:
        """Take all targets through the map."""
        for target in self.targets.values():
            target.move(geometry, backend)


def as_given(value: Tensor, given: Any, **meta: Any) -> Tensor:
    """``value`` as the same kind of torchvision tensor that ``given`` is, if it is one."""
    return tv_tensors.wrap(value, like=given, **meta) if isinstance(given, tv_tensors.TVTensor) else value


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

    def move(self, geometry: Geometry, backend: str) -> None:
        self.images = execute(self.images, Run(replace(geometry, fill=(0.0,))), backend)

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        self.move(invert(geometry, source_sizes, self.images.sizes), backend)

    def result(self, sizes: np.ndarray) -> Any:
        images = self.images.float()
        return images.tensor() if images.uniform else list(images)


class Masks:
    """Masks of any dtype. Each plane is resampled as an image of its bytes, so no label is ever rounded.

    With ``stack``, a list comes back as one tensor if it can, as images do.
    """

    def __init__(self, masks: Any, fill: float, device: torch.device | None, stack: bool = True) -> None:
        self._stack = stack
        self._given = masks if isinstance(masks, Tensor) else [as_mask(mask) for mask in masks]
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
        self._carrier = _narrowest(parts, fill)
        self._fill = self._fill_bytes(fill)
        planes = [self._as_bytes(part) for part in parts if part.numel()]
        self._planes = None
        if planes:
            self._planes = (
                ImageBatch.stack(planes[0])
                if len(planes) == 1
                else ImageBatch.gather([p for part in planes for p in part])
            )

    def _fill_bytes(self, fill: float) -> tuple[float, ...]:
        value = torch.tensor([fill], dtype=torch.float64).to(self._carrier)
        if self._dtype == torch.bool:  # has no room for an ignore index
            return (0.0,)
        if not self._dtype.is_floating_point and value.item() != fill:
            raise ValueError(f"mask_fill={fill} does not fit a {self._dtype} mask; make the mask int64")
        return tuple((value.view(torch.uint8) / 255).tolist())

    def _as_bytes(self, masks: Tensor) -> Tensor:
        flat = (
            masks.as_subclass(Tensor)
            .detach()
            .to(self._carrier)
            .to(self._device, non_blocking=True)
            .contiguous()
            .view(-1)
        )
        return flat.view(torch.uint8).view(-1, *masks.shape[-2:], self._carrier.itemsize).permute(0, 3, 1, 2)

    def overwrite(self, masks: Tensor) -> None:
        """Take new values, of the present shape."""
        self._planes = ImageBatch.stack(self._as_bytes(masks))

    def move(self, geometry: Geometry, backend: str) -> None:
        if self._planes is not None:
            own = replace(geometry.take(self._owners), filter=NEAREST, fill=self._fill)
            run = Run(own, None, (255.0,), (0.5,), dtype=torch.uint8, channels_last=True)
            self._planes = execute(self._planes, run, backend)
        self.sizes = geometry.sizes

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        self.move(invert(geometry, source_sizes, self.sizes), backend)

    def result(self, sizes: np.ndarray) -> Any:
        def values(planes: Tensor) -> Tensor:
            return planes.movedim(-3, -1).reshape(-1).view(self._carrier).to(self._dtype)

        given = self._given
        alike = isinstance(given, Tensor) or (self._stack and len({mask.shape[:-2] for mask in given}) == 1)
        if alike and self._planes is not None and self._planes.uniform:
            stacked = values(self._planes.tensor()).view(len(given), *given[0].shape[:-2], *self.sizes[0])
            return as_given(stacked, given if isinstance(given, Tensor) else given[0])
        planes, masks = iter(self._planes or ()), []
        for mask, count, size in zip(given, self._counts, self.sizes.tolist(), strict=True):
            own = [values(next(planes)) for _ in range(count)]
            flat = own[0] if count == 1 else torch.cat([torch.empty(0, dtype=self._dtype, device=self._device), *own])
            masks.append(as_given(flat.view(*mask.shape[:-2], *size), mask))
        return masks


def _narrowest(masks: Sequence[Tensor], fill: float) -> torch.dtype:
    """The fewest bytes that hold the labels. On a GPU, finding out would cost more than it saves."""
    if masks[0].dtype in (torch.int32, torch.int64) and all(mask.is_cpu for mask in masks):
        ends = [fill, *(int(end) for mask in masks if mask.numel() for end in mask.aminmax())]
        for dtype in (torch.uint8, torch.int16):
            if torch.iinfo(dtype).min <= min(ends) and max(ends) <= torch.iinfo(dtype).max:
                return dtype
    return masks[0].dtype


class _Shapes:
    """Per-image tensors of coordinates, held on the host as one array."""

    def __init__(self, given: Any) -> None:
        self._given = [item if isinstance(item, Tensor) else torch.tensor(np.asarray(item)) for item in given]
        self._owners = np.empty(0, np.int64)

    def _join(self, parts: Sequence[Tensor]) -> np.ndarray:
        self._owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        return torch.cat([part.as_subclass(Tensor).detach().double() for part in parts]).cpu().numpy()

    def _split(self, joined: np.ndarray) -> list[Tensor]:
        first = self._given[0]
        dtype = (
            first.dtype
            if first.dtype == torch.float64 and all(item.dtype == first.dtype for item in self._given)
            else torch.float32
        )
        whole = torch.from_numpy(joined).to(dtype).to(first.device, non_blocking=True)
        return list(whole.split(np.bincount(self._owners, minlength=len(self._given)).tolist()))


class Boxes(_Shapes):
    """XYXY boxes. They travel as polygons, so that they stay tight through any number of ops."""

    def __init__(self, boxes: Any) -> None:
        super().__init__(boxes)
        if any(item.numel() and (item.ndim != 2 or item.shape[1] != 4) for item in self._given):
            raise ValueError(f"boxes must be (N,4) for each image, got {[tuple(item.shape) for item in self._given]}")
        xyxy = self._join([self._convert(item.reshape(-1, 4), item, to_xyxy=True) for item in self._given])
        if not np.isfinite(xyxy).all() or (xyxy[:, 2:] < xyxy[:, :2]).any():
            raise ValueError("boxes must be finite pixel coordinates (x1, y1, x2, y2) with x1 <= x2 and y1 <= y2")
        if len(xyxy) and xyxy.max() <= 1 and (xyxy % 1).any():
            raise ValueError("all boxes lie within the first pixel; give them in pixels, not as shares of the image")
        self._polygons, self._shares = xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]], np.ones(len(xyxy))

    @staticmethod
    def _convert(boxes: Tensor, given: Tensor, to_xyxy: bool) -> Tensor:
        if not isinstance(given, tv_tensors.BoundingBoxes):
            return boxes
        formats = (given.format, tv_tensors.BoundingBoxFormat.XYXY)
        plain = boxes.as_subclass(Tensor)
        return convert_bounding_box_format(
            plain.double() if to_xyxy else plain, *(formats if to_xyxy else formats[::-1])
        )

    def move(self, geometry: Geometry, backend: str) -> None:
        if len(self._owners):
            self._polygons, shares = shapes.move_polygons(geometry, self._polygons, self._owners)
            self._shares = self._shares * shares

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        if len(self._owners):
            self._polygons = shapes.restore_polygons(geometry, self._polygons, self._owners)

    def kept(self, min_visibility: float) -> list[np.ndarray]:
        """For each image, flags for the boxes of which something, and at least this share, is still shown."""
        flags = (self._shares > 1e-9) & (self._shares >= min_visibility - 1e-9)
        return [flags[self._owners == index] for index in range(len(self._given))]

    def result(self, sizes: np.ndarray) -> list[Tensor]:
        xyxy = np.hstack([self._polygons.min(1), self._polygons.max(1)]).clip(0, np.tile(sizes[self._owners, ::-1], 2))
        parts = zip(self._split(xyxy), self._given, sizes.tolist(), strict=True)
        return [
            as_given(self._convert(part, given, to_xyxy=False), given, canvas_size=tuple(size))
            for part, given, size in parts
        ]


class Keypoints(_Shapes):
    """(N,K,2) points, or (N,K,3) with a visibility that becomes 0 when a point leaves the picture."""

    def __init__(self, points: Any, flip_pairs: Sequence[Sequence[int]]) -> None:
        super().__init__(points)
        widths = {item.shape[-1] for item in self._given if item.numel()} or {2}
        if widths not in ({2}, {3}):
            raise ValueError(
                "keypoints must be (N,K,2) or (N,K,3) for each image, got "
                f"{[tuple(item.shape) for item in self._given]}"
            )
        width = widths.pop()
        self._points = self._join([item.reshape(-1, width) for item in self._given])
        self._mirrored, self._pairs = np.zeros(len(self._given), bool), np.array(flip_pairs, np.int64).reshape(-1, 2)
        fewest = min((item.shape[-2] for item in self._given if item.numel()), default=np.inf)
        if self._pairs.max(initial=-1) >= fewest:
            raise ValueError(f"flip_pairs names keypoint {self._pairs.max()}, but an object has only {fewest}")

    def move(self, geometry: Geometry, backend: str) -> None:
        self._mirrored ^= shapes.mirrors(geometry)
        if len(self._owners):
            moved, shown = shapes.move_points(geometry, self._points[:, None, :2], self._owners)
            self._points = np.hstack([moved[:, 0], self._points[:, 2:] * shown])

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        self._mirrored ^= shapes.mirrors(geometry)
        if len(self._owners):
            moved = shapes.restore_points(geometry, self._points[:, None, :2], self._owners)
            self._points = np.hstack([moved[:, 0], self._points[:, 2:]])

    def result(self, sizes: np.ndarray) -> list[Tensor]:
        results = []
        for part, given, mirrored, size in zip(
            self._split(self._points), self._given, self._mirrored, sizes.tolist(), strict=True
        ):
            points = part.view(given.shape)
            if mirrored and len(self._pairs) and points.numel():
                order = np.arange(points.shape[-2])
                order[self._pairs] = self._pairs[:, ::-1]
                points = points[..., order, :]
            results.append(as_given(points, given, canvas_size=tuple(size)))
        return results
