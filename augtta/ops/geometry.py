"""Ops that are one matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from kornia.augmentation import GeometricAugmentationBase2D
from kornia.constants import Resample
from kornia.geometry.transform import warp_affine
from torch import Tensor

from augtta.models.preprocessing import as_size
from augtta.ops.draw import Draw, Params, Range, Sampled, as_range
from augtta.plan import geometry, stages
from augtta.plan.coordinates import index_matrices
from augtta.plan.sizes import centred, with_short_side

Fill = float | tuple[float, ...]

EDGES = {"constant": stages.FILL, "replicate": stages.BORDER, "reflect": stages.REFLECT, "symmetric": stages.MIRROR}
_POSITIONS = {
    "center": (0.5, 0.5),
    "top_left": (0, 0),
    "top_right": (0, 1),
    "bottom_left": (1, 0),
    "bottom_right": (1, 1),
}
"""The shares of a padding that lie above the image and to its left."""
GRID_PADDING = {"constant": "zeros", "replicate": "border", "reflect": "reflection", "symmetric": "reflection"}


def sampling_flags(resample: str, padding_mode: str, fill: Fill) -> dict[str, Any]:
    """Check the arguments that all of augtta's geometric ops share."""
    if padding_mode not in EDGES:
        raise ValueError(f"padding_mode must be one of {', '.join(EDGES)}, got {padding_mode!r}.")
    return {"resample": Resample.get(resample), "padding_mode": padding_mode, "fill": fill}


def filter_for(resample: Resample, antialias: bool) -> int:
    """The plan's filter for one of Kornia's."""
    if resample == Resample.BICUBIC:
        return geometry.CUBIC if antialias else geometry.SHARP_CUBIC
    return geometry.LINEAR if resample == Resample.BILINEAR else geometry.NEAREST


class MatrixOp(Sampled, GeometricAugmentationBase2D):
    """An op whose parameters are a plan's MATRIX ``stage`` and its output ``size``."""

    whole_pixels_only = False
    """Whether the op needs no filter."""

    def __init__(
        self,
        p: float,
        same_on_batch: bool,
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.flags = sampling_flags(resample, padding_mode, fill)

    def compute_transformation(self, input: Tensor, params: Params, flags: dict[str, Any]) -> Tensor:
        return input.new_tensor(index_matrices(params["stage"].numpy()))

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        if (params["size"] != params["size"][0]).any():
            raise ValueError(
                f"{type(self).__name__} drew different sizes. Outside a Pipeline it needs same_on_batch=True."
            )
        size, scaled = params["size"][0].tolist(), params["stage"][:, stages.EDGE] == stages.RESIZE
        out = self.inverse_transform(input, flags, transform, size)
        if scaled.any():
            clamped = self.inverse_transform(input, flags | {"padding_mode": "replicate"}, transform, size)
            out = torch.where(scaled.to(input.device)[:, None, None, None], clamped, out)
        return out

    def apply_transform_mask(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        return self.apply_transform(input, params, flags | {"fill": 0.0}, transform)

    def inverse_transform(
        self, input: Tensor, flags: dict[str, Any], transform: Tensor | None = None, size: tuple[int, int] | None = None
    ) -> Tensor:
        assert transform is not None
        assert size is not None
        mode, resample = flags["padding_mode"], flags["resample"].name.lower()
        fill = input.new_tensor(flags["fill"]).view(-1, 1, 1)
        return warp_affine(input - fill, transform[:, :2], size, resample, GRID_PADDING[mode], mode == "reflect") + fill


class ScaleJitterCrop(MatrixOp):
    """ResNet's scale augmentation: resize the short side to a random length, then crop at random.

    Args:
        size: the crop's side, or (height, width).
        short_side: the range of the short side, both ends included. The default is (256, 480) for a crop of
            224, and in proportion for others. An image that ends up smaller than the crop lies at a random place
            in it, on ``fill``.
    """

    def __init__(
        self,
        size: int | tuple[int, int] = 224,
        short_side: tuple[int, int] | None = None,
        resample: str = "bilinear",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p, same_on_batch, resample, fill=fill)
        self.size = as_size(size)
        default = round(max(self.size) * 256 / 224), round(max(self.size) * 480 / 224)
        self.short_side = as_size(default if short_side is None else short_side, "short_side")
        as_range("short_side", self.short_side)

    def sample(self, draw: Draw) -> Params:
        scaled = with_short_side(draw.sizes, draw.whole(*self.short_side))
        spare = scaled - self.size
        step = draw.sizes / scaled
        start = draw.whole(np.minimum(spare, 0), np.maximum(spare, 0), 2) * step
        pads = (spare < 0).any(1) & (self.short_side[0] < max(self.size))
        edge = np.where(pads, stages.FILL, stages.RESIZE)
        rows = stages.aligned(edge, draw.sizes, step[:, 1], start[:, 1], step[:, 0], start[:, 0])
        return {"stage": rows, "size": draw.each(self.size)}


class RandomResize(MatrixOp):
    """Resize each image by its own factor, keeping its shape. A crop or a pad has to follow.

    Args:
        short_side: the range of the short side, both ends included.
        fit: if there is no ``short_side``, the (height, width) into which the image is first fitted.
        scale: the range of a further factor.
        max_size: the longest that a side may become.
        rounded: whether sides go to the nearest pixel, and not down.
    """

    rounded = False

    def __init__(
        self,
        short_side: int | tuple[int, int] | None = None,
        fit: int | tuple[int, int] | None = None,
        scale: Range = 1.0,
        max_size: int | None = None,
        resample: str = "bilinear",
        same_on_batch: bool = False,
        p: float = 1.0,
        rounded: bool = False,
    ) -> None:
        super().__init__(p, same_on_batch, resample)
        self.rounded = rounded
        self.short_side = None if short_side is None else as_size(short_side, "short_side")
        self.fit = None if fit is None else as_size(fit, "fit")
        self.scale, self.max_size = as_range("scale", scale, symmetric=False), max_size

    def sample(self, draw: Draw) -> Params:
        factor = draw.uniform(self.scale)
        if self.short_side:
            factor *= draw.whole(*self.short_side) / draw.sizes.min(1)
        elif self.fit:
            factor *= (self.fit / draw.sizes).min(1)
        factor = np.minimum(factor, (self.max_size or np.inf) / draw.sizes.max(1))
        sides = draw.sizes * factor[:, None]
        sides = np.rint(sides) if self.rounded else sides + 1e-6
        sizes = sides.clip(1, 2**31).astype(np.int64)  # so that no size wraps around
        return {"stage": stages.resize(draw.sizes, sizes), "size": sizes}


class CenterCropRounded(MatrixOp):
    """torchvision's centre crop, which published test transforms use. Kornia's own floors an odd margin.

    ``size`` is a side, or (height, width). A smaller image is padded with zeros.
    """

    whole_pixels_only = True

    def __init__(self, size: int | tuple[int, int], p: float = 1.0) -> None:
        super().__init__(p, True)
        self.size = as_size(size)

    def sample(self, draw: Draw) -> Params:
        corner = centred(draw.sizes, self.size)
        edge = np.where((draw.sizes < self.size).any(1), stages.FILL, stages.INSIDE)
        return {"stage": stages.crop(draw.sizes, corner[:, 1], corner[:, 0], edge), "size": draw.each(self.size)}


class Pad(MatrixOp):
    """Pad by fixed amounts, then further to a least size or to a multiple.

    Args:
        padding: pixels on all sides, (left and right, top and bottom), or (left, top, right, bottom).
        size: the least (height, width).
        multiple: the height and the width become multiples of this.
        position: where the image lies in the further padding: ``center``, ``random``, or a corner such as ``top_left``.
        padding_mode: ``constant``, ``replicate``, ``reflect`` or ``symmetric``, as in torchvision.
    """

    whole_pixels_only = True

    def __init__(
        self,
        padding: int | tuple[int, ...] = 0,
        size: int | tuple[int, int] = 1,
        multiple: int | tuple[int, int] = 1,
        position: str = "center",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p, same_on_batch, padding_mode=padding_mode, fill=fill)
        sides = tuple(padding) if isinstance(padding, Sequence) else (padding,)
        if len(sides) not in (1, 2, 4) or not all(isinstance(side, int) and side >= 0 for side in sides):
            raise ValueError(f"padding must be 1, 2 or 4 whole numbers that are not negative, got {padding!r}.")
        if position not in (*_POSITIONS, "random"):
            raise ValueError(f"position must be {', '.join(_POSITIONS)} or random, got {position!r}.")
        self.padding, self.position = sides * (4 // len(sides)), position
        self.size, self.multiple = as_size(size), as_size(multiple, "multiple")

    def sample(self, draw: Draw) -> Params:
        left, top, right, bottom = self.padding
        padded = draw.sizes + (top + bottom, left + right)  # noqa: RUF005
        sizes = -(-np.maximum(padded, self.size) // self.multiple) * self.multiple
        spare = sizes - padded
        before = draw.whole(0, spare, 2) if self.position == "random" else np.floor(spare * _POSITIONS[self.position])
        edge = EDGES[self.flags["padding_mode"]]
        return {"stage": stages.crop(draw.sizes, -left - before[:, 1], -top - before[:, 0], edge), "size": sizes}


class Affine(MatrixOp):
    """Stretch, turn, shear and shift about the centre, each from its own range.

    Convention:
        The picture is scaled, turned anticlockwise by ``degrees``, sheared by [[1, -tan x], [-tan y, 1]] and
        shifted. One number v means (-v, v), but (v, v) for a scale.

    Args:
        scale_y: the vertical scale; None takes the same draw as ``scale``.
        shear_x, shear_y: the angles of the shear, in degrees.
        translate_x, translate_y: shares of the width and the height, or pixels if ``in_pixels``.
        whole_pixels: whether the shift is rounded to whole pixels.
        truncate: whether that rounding is towards 0.
    """

    truncate = False

    def __init__(
        self,
        degrees: Range = 0.0,
        scale: Range = 1.0,
        scale_y: Range | None = None,
        shear_x: Range = 0.0,
        shear_y: Range = 0.0,
        translate_x: Range = 0.0,
        translate_y: Range = 0.0,
        in_pixels: bool = False,
        whole_pixels: bool = False,
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
        truncate: bool = False,
    ) -> None:
        super().__init__(p, same_on_batch, resample, padding_mode, fill)
        self.truncate = truncate
        self.degrees, self.scale = as_range("degrees", degrees), as_range("scale", scale, symmetric=False)
        self.scale_y = None if scale_y is None else as_range("scale_y", scale_y, symmetric=False)
        self.shear_x, self.shear_y = as_range("shear_x", shear_x), as_range("shear_y", shear_y)
        self.translate_x, self.translate_y = as_range("translate_x", translate_x), as_range("translate_y", translate_y)
        self.in_pixels, self.whole_pixels = in_pixels, whole_pixels

    def sample(self, draw: Draw) -> Params:
        cos, sin = stages.cos_sin(draw.uniform(self.degrees))
        wide = draw.uniform(self.scale)
        tall = wide if self.scale_y is None else draw.uniform(self.scale_y)
        lean_x, lean_y = (-np.tan(np.radians(draw.uniform(bounds))) for bounds in (self.shear_x, self.shear_y))
        shift = np.stack([draw.uniform(self.translate_x), draw.uniform(self.translate_y)])
        if not self.in_pixels:
            shift *= draw.sizes.T[::-1]
        a, b, c, d = cos * wide, sin * tall, -sin * wide, cos * tall
        matrix = a + lean_x * c, b + lean_x * d, c + lean_y * a, d + lean_y * b
        if self.whole_pixels:
            shift = np.trunc(shift) if self.truncate else shift.round()
        return {
            "stage": stages.about_centre(EDGES[self.flags["padding_mode"]], draw.sizes, *matrix, *shift),
            "size": draw.sizes,
        }
