"""Ops that put parts of several samples, with their targets, into each result. They run only in a Pipeline."""

from typing import Any, NamedTuple

import numpy as np
from kornia.augmentation import MixAugmentationBaseV2
from kornia.constants import DataKey, Resample
from torch import Tensor

from augtta.checks import require
from augtta.models.preprocessing import as_size
from augtta.ops.draw import Draw, Params, Range, as_range
from augtta.ops.geometry import Fill

TILES = 4


class Collage(MixAugmentationBaseV2):
    """What they share."""

    def __init__(self, p: float) -> None:
        super().__init__(p=p, p_batch=1.0, data_keys=[DataKey.INPUT])

    def forward(self, *inputs: Any, **options: Any) -> Tensor:
        raise ValueError(
            f"{type(self).__name__} mixes samples and their targets, so it runs only in an augtta.Pipeline."
        )


class Layout(NamedTuple):
    """Where the tiles of a batch's mosaics lie."""

    sources: np.ndarray
    """(B,TILES) indices of samples."""
    sizes: np.ndarray
    """(B,TILES,2): the heights and widths to which they are scaled."""
    corners: np.ndarray
    """(B,TILES,2): their tops and lefts, which may lie outside the mosaic."""


class Mosaic(Collage):
    """Four samples of the batch in each result, which meet at a random point (Bochkovskiy et al. 2020).

    One of them is the sample itself. The geometric ops before and after it join the one resampling, which reads the
    sources' pixels, so the mosaic itself is never drawn.

    Args:
        size: the mosaic's side, or (height, width).
        scale: each sample keeps its shape, and is fitted into this share of the mosaic's sides.
        centre: the range of the meeting point, as shares of the sides. What lies outside the mosaic is cut off.
        fill: the colour where no sample lies.
    """

    def __init__(
        self,
        size: int | tuple[int, int] = 640,
        scale: Range = 0.5,
        centre: Range = (0.25, 0.75),
        resample: str = "bilinear",
        fill: Fill = 0.0,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.size = as_size(size)
        self.scale = as_range("scale", scale, symmetric=False)
        self.centre = as_range("centre", centre, symmetric=False)
        self.flags = {"resample": Resample.get(resample), "fill": fill}
        require(
            ("scale", scale, self.scale[0] > 0 and self.scale[1] <= 16, "above 0 and at most 16"),
            ("centre", centre, self.centre[0] >= 0 and self.centre[1] <= 1, "from 0 to 1"),
        )

    def sample(self, draw: Draw) -> Params:
        """All that is drawn. `layout` makes sense of it, once the whole batch is known."""
        return {
            "centre": np.rint(draw.uniform(self.centre, 2) * self.size),
            "scales": draw.uniform(self.scale, TILES),
            "partners": draw.unit(TILES - 1),
            "turn": draw.whole(0, TILES - 1),
        }

    def layout(self, params: Params, sizes: np.ndarray) -> Layout:
        """For samples of these (B,2) sizes."""
        sources = (np.arange(len(sizes))[:, None] + _offsets(params["partners"])) % len(sizes)
        factors = params["scales"] * (self.size / sizes[sources]).min(2)
        scaled = np.rint(sizes[sources] * factors[..., None]).clip(1)
        quarters = (np.arange(TILES) + params["turn"][:, None]) % TILES
        before = np.stack([quarters < 2, quarters % 2 == 0], 2)
        return Layout(sources, scaled, params["centre"][:, None] - scaled * before)


def _offsets(units: np.ndarray) -> np.ndarray:
    """(B,TILES): 0, then how far along the batch the partners are. They differ if the batch is large enough."""
    count = len(units)
    offsets = np.zeros((count, TILES), np.int64)
    if count < TILES:
        return offsets + np.arange(TILES)
    for tile in range(1, TILES):
        offset = (units[:, tile - 1] * (count - tile)).astype(np.int64)
        for taken in np.sort(offsets[:, :tile]).T:
            offset += offset >= taken
        offsets[:, tile] = offset
    return offsets


class CopyPaste(Collage):
    """Paste some objects of the previous sample onto each one, where they lie (Ghiasi et al. 2021).

    It needs ``instance_masks`` or ``polygons``, and images of one size. What the pasted objects cover is taken out of
    the masks, polygons and boxes beneath. ``share`` is each object's chance to be pasted.
    """

    def __init__(self, share: float = 0.5, p: float = 1.0) -> None:
        super().__init__(p)
        require(("share", share, 0 <= share <= 1, "from 0 to 1"))
        self.share = share
