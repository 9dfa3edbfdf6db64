"""Blurs and other small convolutions. A ``kernel_size`` is odd, or a range from which odd sizes are drawn."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from augtta.ops.draw import Draw, Range, as_range
from augtta.ops.effect_op import ColourOp
from augtta.ops.effects import Tint
from augtta.plan import stages, steps
from augtta.primitives import neighbourhoods, shapes
from augtta.primitives.kinds import Kind

Sizes = int | tuple[int, int]

FLAT = 1e6
"""The sigma of a Gaussian that is a box."""


def convolution(count: int, radius: ArrayLike, shape: Kind, *terms: Any, edge: int = stages.REFLECT) -> np.ndarray:
    """A step that convolves with one of `augtta.primitives.shapes`."""
    return steps.step(neighbourhoods.convolve.number, count, radius, edge, shape.number, *terms, clamp=False)


def separable_blur(count: int, sigma: Any, rows: Any, columns: Any, edge: int = stages.REFLECT) -> Tint:
    """A Gaussian in a window of this many rows and columns."""
    pairs = (steps.BLUR_Y, rows), (steps.BLUR_X, columns)
    return Tint([steps.step(kind, count, sigma, taps, edge, clamp=False) for kind, taps in pairs], needs_unit=False)


def _clamped(row: np.ndarray) -> Tint:
    row[:, steps.CLAMP] = 1
    return Tint([row], needs_unit=False)


class _Windowed(ColourOp):
    def __init__(self, kernel_size: Sizes, same_on_batch: bool, p: float) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.kernel_size = as_range("kernel_size", kernel_size, symmetric=False)
        if not all(side > 0 and side % 2 == 1 for side in self.kernel_size):
            raise ValueError(f"kernel_size must be an odd number or a range between two, got {kernel_size!r}.")

    def radii(self, draw: Draw) -> np.ndarray:
        return draw.whole(self.kernel_size[0] // 2, self.kernel_size[1] // 2)


class BoxBlur(_Windowed):
    """The mean of a square.

    ``kernel_size`` is the window's side: an odd number, or a range from which odd ones are drawn.
    """

    def __init__(self, kernel_size: Sizes = (3, 7), same_on_batch: bool = False, p: float = 0.5) -> None:
        super().__init__(kernel_size, same_on_batch, p)

    def effects(self, draw: Draw) -> list[Tint]:
        side = 2 * self.radii(draw) + 1
        return [separable_blur(draw.count, FLAT, side, side)]


class GaussianBlur(ColourOp):
    """A Gaussian of ``sigma`` pixels, whose window is drawn too.

    An even ``kernel_size`` is made odd, and 0 reaches 3.5 sigma to each side.
    """

    def __init__(
        self, sigma: Range = (0.5, 3.0), kernel_size: Sizes = 0, same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.sigma = as_range("sigma", sigma, symmetric=False)
        self.kernel_size = as_range("kernel_size", kernel_size, symmetric=False)
        if min(*self.sigma, *self.kernel_size) < 0:
            raise ValueError(f"sigma and kernel_size must not be negative, got {sigma!r} and {kernel_size!r}.")

    def effects(self, draw: Draw) -> list[Tint]:
        sigma = draw.uniform(self.sigma).clip(1e-3)
        size = draw.whole(*self.kernel_size)
        side = 2 * np.floor(np.where(size == 0, sigma * 3.5, size / 2)) + 1
        return [separable_blur(draw.count, sigma, side, side)]


class MedianBlur(_Windowed):
    """The median of a square, for which the image's edge repeats.

    ``kernel_size`` is the window's side: an odd number, or a range from which odd ones are drawn.
    """

    def __init__(self, kernel_size: Sizes = (3, 7), same_on_batch: bool = False, p: float = 0.5) -> None:
        super().__init__(kernel_size, same_on_batch, p)

    def effects(self, draw: Draw) -> list[Tint]:
        row = steps.step(neighbourhoods.take_median.number, draw.count, self.radii(draw), stages.BORDER, clamp=False)
        return [Tint([row], needs_unit=False)]


class MotionBlur(_Windowed):
    """The mean along a line through the window.

    Args:
        kernel_size: the window's side: an odd number, or a range from which odd ones are drawn.
        degrees: the line's angle, clockwise from the right.
        direction: 1 keeps only the half of the line ahead of the pixel, and -1 the half behind it.
        shifted: whether the line is also moved, by up to a quarter of the window along each axis.
    """

    def __init__(
        self,
        kernel_size: Sizes = (3, 7),
        degrees: Range = (0.0, 360.0),
        direction: Range = 1.0,
        shifted: bool = True,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(kernel_size, same_on_batch, p)
        self.degrees = as_range("degrees", degrees)
        self.direction = as_range("direction", direction)
        self.shifted = shifted

    def effects(self, draw: Draw) -> list[Tint]:
        radius = self.radii(draw)
        heading = np.stack(stages.cos_sin(draw.uniform(self.degrees)))
        direction = draw.uniform(self.direction).clip(-1, 1)
        first = -radius * (1 - np.maximum(direction, 0))
        start = heading * first + draw.uniform((-0.5, 0.5), 2).T * radius * self.shifted
        step = heading * (1 - np.abs(direction) / 2)
        step = np.where(np.abs(step) < 1e-9, 1e-9, step)
        return [Tint([convolution(draw.count, radius, shapes.dots, *start, *step)], needs_unit=False)]


class Defocus(ColourOp):
    """The mean of a disc with a whole ``radius``, whose rim a Gaussian of ``sigma`` softens by a pixel."""

    def __init__(
        self, radius: Sizes = (3, 10), sigma: Range = (0.1, 0.5), same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.radius = as_range("radius", radius, symmetric=False)
        self.sigma = as_range("sigma", sigma, symmetric=False)
        if min(*self.radius, *self.sigma) < 0:
            raise ValueError(f"radius and sigma must not be negative, got {radius!r} and {sigma!r}.")

    def effects(self, draw: Draw) -> list[Tint]:
        radius = draw.whole(*self.radius)
        softness = np.exp(-0.5 / draw.uniform(self.sigma).clip(0.15) ** 2)
        return [Tint([convolution(draw.count, radius + 1, shapes.disc, radius, softness)], needs_unit=False)]


class AnisotropicBlur(_Windowed):
    """A turned Gaussian with a sigma for each axis, as in Real-ESRGAN (Wang et al. 2021).

    ``sigma_x`` and ``sigma_y`` are in pixels, and ``degrees`` turns their axes. ``kernel_size`` is the window's side:
    an odd number, or a range from which odd ones are drawn. ``exponent`` shapes the top, and is drawn below 1 as often
    as above.
    """

    def __init__(
        self,
        kernel_size: Sizes = (3, 7),
        sigma_x: Range = (0.2, 1.0),
        sigma_y: Range = (0.2, 1.0),
        degrees: Range = 90.0,
        exponent: tuple[float, float] = (0.5, 8.0),
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(kernel_size, same_on_batch, p)
        self.sigma_x = as_range("sigma_x", sigma_x, symmetric=False)
        self.sigma_y = as_range("sigma_y", sigma_y, symmetric=False)
        self.degrees = as_range("degrees", degrees)
        self.exponent = as_range("exponent", exponent, symmetric=False)

    def effects(self, draw: Draw) -> list[Tint]:
        along, across = (1 / draw.uniform(sigma).clip(1e-3) ** 2 for sigma in (self.sigma_x, self.sigma_y))
        cos, sin = stages.cos_sin(draw.uniform(self.degrees))
        exponent = 1 + (np.where(draw.unit() < 0.5, *self.exponent) - 1) * draw.unit()
        inverse = cos**2 * along + sin**2 * across, cos * sin * (along - across), sin**2 * along + cos**2 * across
        row = convolution(draw.count, self.radii(draw), shapes.gaussian, *inverse, exponent)
        return [Tint([row], needs_unit=False)]


class Sharpen(ColourOp):
    """Blend, by ``alpha``, with the image's Laplacian plus ``lightness`` times the image."""

    def __init__(
        self, alpha: Range = (0.2, 0.5), lightness: Range = (0.5, 1.0), same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.alpha = as_range("alpha", alpha, symmetric=False)
        self.lightness = as_range("lightness", lightness, symmetric=False)

    def effects(self, draw: Draw) -> list[Tint]:
        alpha = draw.uniform(self.alpha)
        centre = 1 + alpha * (7 + draw.uniform(self.lightness))
        return [_clamped(convolution(draw.count, 1, shapes.explicit, *[-alpha] * 4, centre, *[-alpha] * 4))]


class Emboss(ColourOp):
    """Add, times ``alpha``, the difference between the neighbours at the bottom right and at the top left.

    ``strength`` is the weight of the neighbours at the sides, and the two in the corners have 1 more.
    """

    def __init__(
        self, alpha: Range = (0.2, 0.5), strength: Range = (0.2, 0.7), same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.alpha = as_range("alpha", alpha, symmetric=False)
        self.strength = as_range("strength", strength, symmetric=False)

    def effects(self, draw: Draw) -> list[Tint]:
        alpha = draw.uniform(self.alpha)
        side = alpha * draw.uniform(self.strength)
        corner = alpha + side
        weights = -corner, -side, 0, -side, 1, side, 0, side, corner
        return [_clamped(convolution(draw.count, 1, shapes.explicit, *weights))]


class UnsharpMask(_Windowed):
    """Add ``alpha`` times the difference from a Gaussian blur, which sets in gradually around ``threshold``.

    ``kernel_size`` is the window's side: an odd number, or a range from which odd ones are drawn. A ``sigma`` of 0
    suits the window.
    """

    def __init__(
        self,
        kernel_size: Sizes = (3, 7),
        sigma: Range = 0.0,
        alpha: Range = (0.2, 0.5),
        threshold: float = 0.04,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(kernel_size, same_on_batch, p)
        self.sigma = as_range("sigma", sigma, symmetric=False)
        self.alpha = as_range("alpha", alpha, symmetric=False)
        self.threshold = threshold

    def effects(self, draw: Draw) -> list[Tint]:
        radius = self.radii(draw)
        sigma = draw.uniform(self.sigma)
        inverse = 1 / np.where(sigma > 0, sigma, 0.3 * radius + 0.5) ** 2
        kernel = radius, stages.REFLECT, shapes.gaussian.number, inverse, 0, inverse, 1
        row = steps.step(neighbourhoods.unsharp.number, draw.count, *kernel, draw.uniform(self.alpha), self.threshold)
        return [Tint([row], needs_unit=False, largest=self.threshold)]
