"""Crops that look at an image's boxes or at its mask. They run only in a Pipeline, which shows them those."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from kornia.augmentation import AugmentationBase2D
from kornia.constants import Resample
from torch import Tensor

from augtta.checks import is_count, require
from augtta.models.preprocessing import as_size
from augtta.ops.draw import Params, Range, as_range

Window = tuple[int, int, int, int]
"""Left, top, right and bottom, in whole pixels."""

_IOU_ROUNDS = 100


class TargetCrop(AugmentationBase2D):
    """An op that chooses a window of each image."""

    looks_at: Literal["boxes", "mask"] = "boxes"
    size: tuple[int, int] | None = None
    """The result's, if it has one size."""
    scales = False
    """Whether the window is scaled to that size, or has it already."""
    needs_centres = False
    """Whether a box is dropped if its centre lies outside the window."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p)

    def window(self, rng: np.random.Generator, height: int, width: int, seen: np.ndarray) -> Window:
        """Choose for one image. ``seen`` is its (N,4) XYXY boxes, or its (C,H,W) mask."""
        raise NotImplementedError

    def forward(self, input: Tensor, params: Params | None = None, **kwargs: Any) -> Tensor:
        raise ValueError(f"{type(self).__name__} looks at the {self.looks_at}, so it runs only in an augtta.Pipeline.")


class IoUCrop(TargetCrop):
    """SSD's crop (Liu et al. 2016), as torchvision's RandomIoUCrop draws it. A resize or a list has to follow.

    Args:
        scale: the range of the window's sides, as shares of the image's.
        ratio: the range of its width over its height.
        overlaps: one of these is drawn, and some box whose centre lies in the window must have at least that
            intersection over union with it. 1 leaves the image whole. Boxes with their centres outside are dropped.
        trials: how many windows are tried before another overlap is drawn.
    """

    needs_centres = True

    def __init__(
        self,
        scale: Range = (0.3, 1.0),
        ratio: Range = (0.5, 2.0),
        overlaps: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0),
        trials: int = 40,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.scale = as_range("scale", scale, symmetric=False)
        self.ratio = as_range("ratio", ratio, symmetric=False)
        self.overlaps = tuple(np.ravel(overlaps).tolist())
        self.trials = trials
        require(
            ("scale", scale, self.scale[0] >= 0 and 0 < self.scale[1] <= 1, "within (0, 1]"),
            ("overlaps", overlaps, len(self.overlaps) > 0, "at least one number"),
            ("trials", trials, is_count(trials, 10_000), "a whole number from 1 to 10,000"),
        )

    def window(self, rng: np.random.Generator, height: int, width: int, seen: np.ndarray) -> Window:
        centres = (seen[:, :2] + seen[:, 2:]) / 2
        areas = (seen[:, 2:] - seen[:, :2]).prod(1)
        for _ in range(_IOU_ROUNDS if len(seen) else 0):
            least = self.overlaps[rng.integers(len(self.overlaps))]
            if least >= 1:
                break
            sides = np.floor(rng.uniform(*self.scale, (self.trials, 1, 2)) * (width, height))
            starts = np.floor(rng.random(sides.shape) * ((width, height) - sides))
            ends = starts + sides
            common = (np.minimum(ends, seen[:, 2:]) - np.maximum(starts, seen[:, :2])).clip(0).prod(2)
            overlapping = common >= least * (sides.prod(2) + areas - common)
            holding = ((starts < centres) & (centres < ends)).all(2)
            wide, tall = sides[:, 0].T
            fitting = (self.ratio[0] * tall <= wide) & (wide <= self.ratio[1] * tall) & (holding & overlapping).any(1)
            if fitting.any():
                return _whole(starts[fitting.argmax(), 0], ends[fitting.argmax(), 0])
        return 0, 0, width, height


class BoxSafeCrop(TargetCrop):
    """A crop that holds all boxes, as Albumentations' BBoxSafeRandomCrop draws it.

    Args:
        size: what the crop is then resized to, if anything.
        erosion: the share of the boxes' common extent that may be cut off, if there are several. Without boxes, it
            is the share of the image's.
    """

    def __init__(
        self,
        size: int | tuple[int, int] | None = None,
        erosion: float = 0.0,
        resample: str = "bilinear",
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        require(("erosion", erosion, 0 <= erosion <= 1, "from 0 to 1"))
        self.size = None if size is None else as_size(size)
        self.scales = size is not None
        self.erosion = erosion
        self.flags = {"resample": Resample.get(resample)}

    def window(self, rng: np.random.Generator, height: int, width: int, seen: np.ndarray) -> Window:
        if not len(seen) or self.erosion == 1:
            tall = max(int(rng.integers(int(height * (1 - self.erosion)), height + 1)), 1)
            return _anywhere(rng, height, width, (tall, max(tall * width // height, 1)))
        low, high = seen[:, :2].min(0), seen[:, 2:].max(0)
        margin = (high - low) * self.erosion / 2 * (len(seen) > 1)
        low, high = low + margin, high - margin
        start = np.floor(low * rng.random(2))
        end = np.floor(high + ((width, height) - high) * rng.random(2))
        return _whole(start, np.maximum(end, np.ceil(high - 1e-6)))


class CropAtBox(TargetCrop):
    """A crop of ``size`` that holds one of the boxes, as Albumentations' AtLeastOneBBoxRandomCrop draws it.

    ``erosion`` is the share of that box's sides that may be cut off.
    """

    size: tuple[int, int]

    def __init__(self, size: int | tuple[int, int], erosion: float = 0.0, p: float = 1.0) -> None:
        super().__init__(p)
        require(("erosion", erosion, 0 <= erosion <= 1, "from 0 to 1"))
        self.size = as_size(size)
        self.erosion = erosion

    def window(self, rng: np.random.Generator, height: int, width: int, seen: np.ndarray) -> Window:
        sides = np.array(self.size[::-1])
        spare = (width, height) - sides
        first, last = np.zeros(2), spare
        if len(seen):
            low, high = seen[rng.integers(len(seen))].reshape(2, 2)
            held = (high - low) * (1 - self.erosion)
            first, last = (low + held - sides).clip(0, spare), (high - held).clip(0, spare)
        start = np.floor(first + (last - first) * rng.random(2))
        return _whole(start, start + sides)


class CropAtMask(TargetCrop):
    """A crop of ``size`` that holds a pixel of the mask that is not 0, if there is one.

    It draws as Albumentations' CropNonEmptyMaskIfExists does. ``ignore_values`` and ``ignore_channels`` count as 0.
    """

    looks_at = "mask"
    size: tuple[int, int]

    def __init__(
        self,
        size: int | tuple[int, int],
        ignore_values: Sequence[float] = (),
        ignore_channels: Sequence[int] = (),
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.size = as_size(size)
        self.ignore_values = tuple(np.ravel(ignore_values).tolist())
        self.ignore_channels = tuple(np.ravel(ignore_channels).tolist())

    def window(self, rng: np.random.Generator, height: int, width: int, seen: np.ndarray) -> Window:
        flags = np.zeros((height, width), bool)
        for channel, plane in enumerate(seen):
            if len(seen) == 1 or channel not in self.ignore_channels:
                own = plane != 0
                for value in self.ignore_values:
                    own &= plane != value
                flags |= own
        counts = flags.view(np.uint8).sum(1, dtype=np.uint32).cumsum()
        if not counts[-1]:
            return _anywhere(rng, height, width, self.size)
        y = np.searchsorted(counts, rng.integers(counts[-1]), "right")
        x = rng.choice(np.flatnonzero(flags[y]))
        sides = np.array(self.size[::-1])
        start = ((x, y) - rng.integers(sides)).clip(0, (width, height) - sides)
        return _whole(start, start + sides)


def _anywhere(rng: np.random.Generator, height: int, width: int, size: tuple[int, int]) -> Window:
    start = rng.integers((width - size[1] + 1, height - size[0] + 1))
    return _whole(start, start + size[::-1])


def _whole(start: np.ndarray, end: np.ndarray) -> Window:
    return int(start[0]), int(start[1]), int(end[0]), int(end[1])
