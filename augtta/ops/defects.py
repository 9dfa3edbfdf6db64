"""Ops that imitate a poor sensor or a lossy file."""

import numpy as np

from augtta.ops.draw import Draw, Range, as_range
from augtta.ops.effect_op import ColourOp
from augtta.ops.effects import Move, Resample, Tint
from augtta.ops.geometry import filter_for, sampling_flags
from augtta.plan import geometry, stages, steps
from augtta.primitives import neighbourhoods, shapes, speckles
from augtta.primitives.colour import GREY

_EACH = {"value": speckles.EACH_VALUE, "pixel": speckles.EACH_PIXEL, "channel": speckles.EACH_CHANNEL}


def _one_of(name: str, value: str, allowed: tuple[str, ...]) -> str:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(allowed)}, got {value!r}.")
    return value


class JPEG(ColourOp):
    """What saving and loading does at a whole ``quality`` from 1 to 100, with libjpeg's tables and halved chroma.

    ``bgr`` takes the first channel for blue, as OpenCV does.
    """

    def __init__(
        self, quality: int | tuple[int, int] = (50, 100), bgr: bool = False, same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.quality = as_range("quality", quality, symmetric=False)
        self.bgr = bgr
        if not 1 <= self.quality[0] <= self.quality[1] <= 100:
            raise ValueError(f"quality must be from 1 to 100, got {quality!r}.")

    def effects(self, draw: Draw) -> list[Tint]:
        count = draw.count
        quality = draw.whole(*self.quality)
        scale = np.where(quality < 50, 5000 // quality, 200 - 2 * quality)
        compress = steps.step(neighbourhoods.compress.number, count, scale, clamp=False)
        if draw.channels == 1:
            return [Tint([steps.linear(count, 255, -128, False), compress, steps.linear(count, 1 / 255, 128 / 255)])]
        draw.need_channels(1, 3)
        red, _, blue = np.eye(3) - GREY
        to_ycbcr = 255 * np.stack([GREY, blue / (2 * blue[2]), red / (2 * red[0])])[:, :: -1 if self.bgr else 1]
        weights = np.outer((1, 2, 1), (1, 2, 1)).ravel() / 16  # on doubled pixels, this is libjpeg's upsampling
        kernel = 1, stages.BORDER, shapes.explicit.number, *weights
        rows = [
            steps.mix(count, to_ycbcr, False, (-128, 0, 0)),
            compress,
            steps.step(neighbourhoods.convolve_chroma.number, count, *kernel, clamp=False),
            steps.mix(count, np.linalg.inv(to_ycbcr), True, 128 / 255),
        ]
        return [Tint(rows)]


class Downscale(ColourOp):
    """Shrink by ``scale`` and enlarge again, with OpenCV's filters and no antialiasing. Targets stay as they are.

    ``down`` and ``up`` are the two filters: ``nearest``, ``bilinear`` or ``bicubic``, and for ``down`` also ``area``.
    """

    def __init__(
        self,
        scale: Range = 0.25,
        down: str = "nearest",
        up: str = "nearest",
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.scale = as_range("scale", scale, symmetric=False)
        self.down = _one_of("down", down, ("nearest", "bilinear", "bicubic", "area"))
        self.up = _one_of("up", up, ("nearest", "bilinear", "bicubic"))
        if not 0 < self.scale[0] <= self.scale[1] <= 1:
            raise ValueError(f"scale must be above 0 and at most 1, got {scale!r}.")

    def effects(self, draw: Draw) -> list[Resample]:
        scale = draw.uniform(self.scale)[:, None]
        small = np.rint(draw.sizes * scale).clip(1).astype(np.int64)
        shrinking = _resampling(self.down, draw.sizes, small, 0 * small + 1 / scale)
        return [shrinking, _resampling(self.up, small, draw.sizes, small / draw.sizes)]


def _resampling(name: str, sizes: np.ndarray, to: np.ndarray, step: np.ndarray) -> Resample:
    start = -0.5 * step * (name == "nearest")
    stage = stages.aligned(stages.RESIZE, sizes, step[:, 1], start[:, 1], step[:, 0], start[:, 0])
    if name == "area":
        stage[:, stages.FILTER] = geometry.AREA
        return Resample(Move(stage, to, geometry.OWN_FILTER))
    return Resample(Move(stage, to, filter_for(sampling_flags(name, "constant", 0)["resample"], False)))


class MultiplicativeNoise(ColourOp):
    """Multiply by a uniform ``factor``, drawn for ``each`` ``image``, ``channel``, ``pixel`` or ``value``."""

    def __init__(
        self, factor: Range = (0.9, 1.1), each: str = "value", same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.factor = as_range("factor", factor, symmetric=False)
        self.each = _one_of("each", each, ("image", *_EACH))

    def effects(self, draw: Draw) -> list[Tint]:
        if self.each == "image":
            row = steps.linear(draw.count, draw.uniform(self.factor, 1))
        else:
            row = steps.step(speckles.multiply_noise.number, draw.count, *self.factor, *draw.seeds(), _EACH[self.each])
        return [Tint([row], needs_unit=False)]


class ISONoise(ColourOp):
    """Lighten single pixels, as a sensor does at a high gain. An image with more contrast gets more of them.

    ``intensity`` scales the noise.
    """

    def __init__(self, intensity: Range = (0.1, 0.5), same_on_batch: bool = False, p: float = 0.5) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.intensity = as_range("intensity", intensity, symmetric=False)

    def effects(self, draw: Draw) -> list[Tint]:
        draw.need_channels(1, 3)
        intensity = draw.uniform(self.intensity)
        return [Tint([steps.step(speckles.sensor_noise.number, draw.count, intensity, *draw.seeds())])]


class PixelDropout(ColourOp):
    """Set ``each`` ``pixel`` or ``value`` to ``fill``, with the probability ``share``."""

    def __init__(
        self, share: Range = 0.01, fill: float = 0.0, each: str = "pixel", same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.share = as_range("share", share, symmetric=False)
        self.fill = fill
        self.each = _one_of("each", each, ("pixel", "value"))

    def effects(self, draw: Draw) -> list[Tint]:
        share = draw.uniform(self.share)
        row = steps.step(
            speckles.speckle.number, draw.count, share, self.fill, 0, 0, *draw.seeds(), _EACH[self.each], clamp=False
        )
        return [Tint([row], needs_unit=False, keeps_unit=self.fill >= 0, largest=self.fill)]


class SaltAndPepper(ColourOp):
    """Make a ``share`` of the pixels white or black. ``salt`` is the part of them that is white."""

    def __init__(
        self, share: Range = (0.01, 0.06), salt: Range = (0.4, 0.6), same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.share = as_range("share", share, symmetric=False)
        self.salt = as_range("salt", salt, symmetric=False)

    def effects(self, draw: Draw) -> list[Tint]:
        share = draw.uniform(self.share)
        salt = share * draw.uniform(self.salt)
        terms = salt, 1, share - salt, 0, *draw.seeds(), speckles.EACH_PIXEL
        return [Tint([steps.step(speckles.speckle.number, draw.count, *terms)], needs_white=True)]
