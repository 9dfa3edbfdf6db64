"""Ops that change an image's tones or its channels."""

import numpy as np
import torch
from torch import Tensor

from augtta.models.preprocessing import as_size
from augtta.ops.draw import Draw, Range, as_range
from augtta.ops.effect_op import ColourOp
from augtta.ops.effects import Channels, Effect, NewUnits, Tint
from augtta.plan import steps
from augtta.primitives import neighbourhoods, tones

_MAX_CHANNELS = 24
"""As many bits as a step's term holds."""


class BrightnessContrast(ColourOp):
    """Multiply by ``gain``, add ``shift``, and clamp once.

    With ``by_mean``, the shift is a share of the image's mean.
    """

    def __init__(
        self,
        gain: Range = (0.8, 1.2),
        shift: Range = 0.2,
        by_mean: bool = False,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.gain = as_range("gain", gain, symmetric=False)
        self.shift = as_range("shift", shift)
        self.by_mean = by_mean

    def unfused(self, images: Tensor, draw: Draw) -> Tensor:
        gain, shift = (images.new_tensor(draw.uniform(own, 1, 1, 1)) for own in (self.gain, self.shift))
        return (images * gain + images.nanmean((1, 2, 3), keepdim=True) * shift).clamp(0, 1)

    def effects(self, draw: Draw) -> list[Tint] | None:
        if self.by_mean and draw.channels not in (1, 3):
            return None
        gain = draw.uniform(self.gain)
        shift = draw.uniform(self.shift)
        if self.by_mean:
            return [Tint([steps.step(tones.lift.number, draw.count, gain, shift)], clamps_input=False)]
        row = steps.linear(draw.count, gain[:, None], shift[:, None])
        return [Tint([row], largest=max(map(abs, self.shift)), clamps_input=False)]


class ToneCurve(ColourOp):
    """A cubic Bézier curve from black to white, whose two control values are normal about 1/4 and 3/4.

    ``std`` is their deviation. With ``per_channel``, each channel has a curve of its own.
    """

    def __init__(
        self, std: float = 0.1, per_channel: bool = False, same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.std = std
        self.per_channel = per_channel

    def effects(self, draw: Draw) -> list[Tint]:
        if self.per_channel:
            draw.need_channels(1, 3)
        middles = np.repeat([[0.25], [0.75]], 3, 1)
        controls = (draw.normal(2, 3 if self.per_channel else 1) * self.std + middles).clip(0, 1)
        return [Tint([steps.step(tones.tone_curve.number, draw.count, *controls.reshape(-1, 6).T)])]


class CLAHE(ColourOp):
    """Equalise each tile of a grid, as OpenCV does, with no bin above ``clip_limit`` times the mean bin.

    ``grid_size`` is (rows, columns). RGB images are equalised in CIELAB's lightness, unless ``per_channel``.
    """

    def __init__(
        self,
        clip_limit: Range = (1.0, 4.0),
        grid_size: int | tuple[int, int] = 8,
        per_channel: bool = False,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.clip_limit = as_range("clip_limit", clip_limit, symmetric=False)
        self.grid_size = as_size(grid_size, "grid_size")
        self.per_channel = per_channel
        if np.prod(self.grid_size) > neighbourhoods.MAX_TILES:
            raise ValueError(f"grid_size may have {neighbourhoods.MAX_TILES:,} tiles, got {grid_size!r}.")

    def effects(self, draw: Draw) -> list[Tint]:
        count = draw.count
        uneven = (draw.sizes % self.grid_size != 0).any(1, keepdims=True)
        tile = draw.sizes // self.grid_size + uneven
        limit = draw.uniform(self.clip_limit)
        ceiling = np.where(limit > 0, np.floor(limit * tile.prod(1) / 256).clip(1), tile.prod(1))
        terms = *tile.T[::-1], *self.grid_size[::-1], ceiling
        if self.per_channel or draw.channels != 3:
            return [Tint([steps.step(neighbourhoods.equalize_tiles.number, count, *terms, 3)])]
        rows = [
            steps.step(tones.to_lab.number, count, clamp=False),
            steps.step(neighbourhoods.equalize_first_tiles.number, count, *terms, 1, clamp=False),
            steps.step(tones.from_lab.number, count),
        ]
        return [Tint(rows)]


def dropping_channels(draw: Draw, places: np.ndarray, count: np.ndarray | int, fill: float) -> Tint:
    """Fill the channels whose (B,C) ``places`` in an order are below ``count``."""
    if draw.channels > _MAX_CHANNELS:
        raise ValueError(f"it takes up to {_MAX_CHANNELS} channels, got {draw.channels}")
    bits = ((places < count) * 2 ** np.arange(draw.channels)).sum(1)
    row = steps.step(tones.drop_channels.number, draw.count, bits, fill, clamp=False)
    return Tint([row], needs_unit=False, keeps_unit=fill >= 0, largest=fill)


class ChannelDropout(ColourOp):
    """Set ``count`` of up to 24 channels to ``fill``."""

    def __init__(
        self, count: int | tuple[int, int] = 1, fill: float = 0.0, same_on_batch: bool = False, p: float = 0.5
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.count = as_range("count", count, symmetric=False)
        self.fill = fill

    def effects(self, draw: Draw) -> list[Tint]:
        if self.count[1] >= draw.channels:
            raise ValueError(f"it could drop all {draw.channels} channels")
        return [dropping_channels(draw, draw.order(draw.channels), draw.whole(*self.count, 1), self.fill)]


class ColourMatrix(ColourOp):
    """Multiply RGB pixels by a fixed 3×3 ``matrix``, such as sepia's. Grey images stay as they are."""

    def __init__(self, matrix: tuple[tuple[float, ...], ...], p: float = 1.0) -> None:
        super().__init__(p=p)
        self.matrix = matrix
        if np.shape(matrix) != (3, 3):
            raise ValueError(f"matrix must be 3×3, got {matrix!r}.")

    def effects(self, draw: Draw) -> list[Tint]:
        draw.need_channels(1, 3)
        return [Tint([steps.mix(draw.count, np.array(self.matrix))])] if draw.channels == 3 else []


class NormalizePerImage(ColourOp):
    """Normalise each image by its own statistics, which leave out NaN.

    Args:
        by: ``moments`` gives a mean of 0 and a deviation of 1, and ``range`` values from 0 to 1.
        per_channel: whether each channel has its own.
        epsilon: is added to the divisor.
    """

    def __init__(self, by: str = "moments", per_channel: bool = True, epsilon: float = 1e-6, p: float = 1.0) -> None:
        super().__init__(p=p)
        if by not in ("moments", "range"):
            raise ValueError(f"by must be moments or range, got {by!r}.")
        self.by = by
        self.per_channel = per_channel
        self.epsilon = epsilon

    def unfused(self, images: Tensor, draw: Draw) -> Tensor:
        axes = 1, 2, 3
        if self.by == "moments":
            offsets = images - images.nanmean(axes, keepdim=True)
            return offsets / (offsets.square().nanmean(axes, keepdim=True).sqrt() + self.epsilon)
        offsets = images - images.nan_to_num(torch.inf).amin(axes, keepdim=True)
        return offsets / (offsets.nan_to_num().amax(axes, keepdim=True) + self.epsilon)

    def effects(self, draw: Draw) -> list[Effect] | None:
        apart, together = (tones.span, tones.span_together)
        if self.by == "moments":
            apart, together = tones.standardise, tones.standardise_together
        if not self.per_channel and draw.channels not in (1, 3):
            return None
        row = steps.step((apart if self.per_channel else together).number, draw.count, self.epsilon, clamp=False)
        return [Tint([row], needs_unit=False), NewUnits("normalised" if self.by == "moments" else "unit")]


class Clip(ColourOp):
    """Limit the values to the range from ``low`` to ``high``. NaN stays."""

    def __init__(self, low: float, high: float, p: float = 1.0) -> None:
        super().__init__(p=p)
        self.low, self.high = as_range("The range", (low, high))

    def effects(self, draw: Draw) -> list[Tint]:
        row = steps.step(tones.clip.number, draw.count, self.low, self.high, clamp=False)
        return [Tint([row], needs_unit=False, keeps_unit=self.low <= 1 and self.high >= 0)]


class ToUnit(ColourOp):
    """Take raw values from ``low`` to ``high`` to [0, 1], as a window on a CT scan does. Any colour op may follow.

    With ``clip``, values outside the window go to its ends.
    """

    def __init__(self, low: float = 0.0, high: float = 1.0, clip: bool = True) -> None:
        super().__init__(p=1.0)
        if not low < high:
            raise ValueError(f"low must be below high, got {low!r} and {high!r}.")
        self.low = low
        self.high = high
        self.clip = clip

    def effects(self, draw: Draw) -> list[Effect]:
        gain = 1 / (self.high - self.low)
        rows = [] if (self.low, self.high) == (0, 1) else [steps.linear(draw.count, gain, -self.low * gain, False)]
        rows += [steps.step(tones.clip.number, draw.count, 0, 1, clamp=False)] * self.clip
        return [Tint(rows, needs_unit=False), NewUnits("unit")] if rows else [NewUnits("unit")]


class ToChannels(ColourOp):
    """Keep only the first channel, or repeat the one of a grey image ``count`` times."""

    def __init__(self, count: int) -> None:
        super().__init__(p=1.0)
        if not 1 <= count <= 1024:
            raise ValueError(f"count must be from 1 to 1,024, got {count!r}.")
        self.count = count

    def effects(self, draw: Draw) -> list[Channels]:
        if self.count > 1:
            draw.need_channels(1, self.count)
        return [] if draw.channels == self.count else [Channels(self.count)]
