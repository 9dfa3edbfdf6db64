"""Ops that paint boxes over the image."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from augtta.models.preprocessing import as_size
from augtta.ops.draw import Draw, Params, Range, as_range
from augtta.ops.effect_op import ColourOp
from augtta.ops.effects import Holes, Rendering, Tint
from augtta.ops.geometry import Fill
from augtta.plan import steps
from augtta.primitives import speckles

_TRIES = 10
MAX_HOLES = 256


def try_boxes(
    draw: Draw, scale: Sequence[float], ratio: Sequence[float], room: np.ndarray, parts: np.ndarray | int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Rejection sampling, as torchvision does it: a uniform share of the area and a log-uniform width / height.

    The box is one of ``parts`` that make up the share.
    Returns the (B,2) sizes of the first of ten tries that fits ``room``, and (B,) flags for whether one did.
    """
    sides = np.sqrt(draw.uniform(scale, _TRIES) * draw.sizes.prod(1, keepdims=True) / parts)
    stretch = np.exp(draw.uniform((np.log(ratio) / 2).tolist(), _TRIES))
    tries = np.rint(np.stack([sides / stretch, sides * stretch], 2))
    fits = (tries <= room[:, None]).all(2) & (tries.prod(2) > 0)
    sizes = tries[:, -1]
    for earlier in reversed(range(_TRIES - 1)):
        sizes = np.where(fits[:, earlier, None], tries[:, earlier], sizes)
    return sizes.astype(np.int64), fits.any(1)


_NOISES = {  # the mean, the spread, whether it is uniform, and what has a number of its own
    "normal": (0, 1, 0, speckles.EACH_VALUE),
    "normal_colour": (0, 1, 0, speckles.EACH_CHANNEL),
    "uniform": (0.5, 0.5, 1, speckles.EACH_VALUE),
    "uniform_colour": (0.5, 0.5, 1, speckles.EACH_CHANNEL),
}


class HoleOp(ColourOp):
    """An op that paints holes.

    Args:
        fill: a value, one for each channel, or noise: ``normal`` or ``uniform`` for each value, or ``normal_colour`` or
            ``uniform_colour`` for each hole.
        mask_fill: the label that masks get in the holes. None leaves them as they are.
        hides_targets: whether boxes shrink to what the holes leave of them, and keypoints in a hole count as hidden.
    """

    mask_fill: float | None = None
    hides_targets = False

    def __init__(
        self, fill: Fill | str, mask_fill: float | None, hides_targets: bool, same_on_batch: bool, p: float
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        if isinstance(fill, str) and fill not in _NOISES:
            raise ValueError(f"fill must be numbers or one of {', '.join(_NOISES)}, got {fill!r}.")
        self.fill = fill
        self.mask_fill = mask_fill
        self.hides_targets = hides_targets

    def places(self, draw: Draw) -> tuple[int, list[tuple]]:
        """A kind of step that ends with three colours, and the terms before them for each of its rows."""
        return steps.ERASE, [tuple(box) for box in self.sample(draw)["boxes"].transpose(1, 2, 0)]

    def sample(self, draw: Draw) -> Params:
        """``boxes``: (B,N,4) XYXY."""
        raise NotImplementedError

    def _flags(self, draw: Draw, kind: int, places: list[tuple]) -> Rendering:
        rows = np.stack([steps.step(kind, draw.count, *place, 1, 1, 1, clamp=False) for place in places])
        rows[..., steps.KIND] = np.where(draw.on, kind, steps.SKIP)
        return Rendering(np.where(draw.on[:, None], draw.sizes, 1), 1, rows)

    def unfused(self, images: Tensor, draw: Draw) -> Tensor:
        flags = self._flags(draw, *self.places(draw))(images.device).tensor()
        return images.where(flags == 0, images.new_tensor(self.fill).view(-1, 1, 1))

    def effects(self, draw: Draw) -> list[Tint] | None:
        fill = np.ravel(self.fill).tolist()
        touches_targets = self.mask_fill is not None or self.hides_targets
        if len(set(fill)) > 1 and not len(fill) == draw.channels == 3:
            if touches_targets or len(fill) != draw.channels:
                raise ValueError(f"it has {len(fill)} fill values for {draw.channels} channels; give it one")
            return None
        kind, places = self.places(draw)
        holes = None
        if places and touches_targets:
            holes = Holes(self._flags(draw, kind, places), self.mask_fill, self.hides_targets)
        if isinstance(self.fill, str):
            mean, spread, *how = _NOISES[self.fill]
            terms = [(*place, mean, spread, *draw.seeds(), *how) for place in places]
            rows = [steps.step(speckles.erase_with_noise.number, draw.count, *own, clamp=False) for own in terms]
            return [Tint(rows, needs_unit=False, keeps_unit=bool(mean), holes=holes, needs_white=bool(mean))]
        rows = [steps.step(kind, draw.count, *place, *(fill * 3)[:3], clamp=False) for place in places]
        return [Tint(rows, False, 0 <= min(fill) <= max(fill) <= 1, largest=max(fill), holes=holes)]


def _counts(name: str, value: int | tuple[int, int]) -> tuple[int, int]:
    low, high = as_range(name, value, False)
    if low < 0 or high > MAX_HOLES:
        raise ValueError(f"An op takes 0 to {MAX_HOLES} holes, got {name}={value!r}.")
    return int(low), int(high)


def _place(draw: Draw, sizes: np.ndarray) -> Params:
    corners = draw.whole(0, draw.sizes[:, None] - sizes, *sizes.shape[1:])
    return {"boxes": np.concatenate([corners[..., ::-1], (corners + sizes)[..., ::-1]], 2)}


class Erasing(HoleOp):
    """Random erasing with torchvision's distribution of boxes, which differs from Kornia's.

    ``scale`` is the box's share of the area and ``ratio`` its height / width. With a ``count`` of boxes, each has that
    part of the share.
    """

    count = (1, 1)

    def __init__(
        self,
        scale: tuple[float, float] = (0.02, 0.33),
        ratio: tuple[float, float] = (0.3, 3.3),
        fill: Fill | str = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
        count: int | tuple[int, int] = (1, 1),
        mask_fill: float | None = None,
        hides_targets: bool = False,
    ) -> None:
        super().__init__(fill, mask_fill, hides_targets, same_on_batch, p)
        self.scale = as_range("scale", scale, False)
        self.ratio = as_range("ratio", ratio, False)
        self.count = _counts("count", count)
        if self.scale[0] < 0 or self.ratio[0] <= 0:
            raise ValueError(f"scale and ratio must be positive, got {scale!r} and {ratio!r}.")

    def sample(self, draw: Draw) -> Params:
        count = draw.whole(*self.count, 1) if self.count[0] < self.count[1] else self.count[0]
        ratio = 1 / self.ratio[1], 1 / self.ratio[0]
        boxes = []
        for index in range(max(self.count[1], 1)):
            sizes, found = try_boxes(draw, self.scale, ratio, draw.sizes - 1, np.maximum(count, 1))
            boxes.append(sizes * (found[:, None] & (index < count)))
        return _place(draw, np.stack(boxes, 1))


class Cutout(HoleOp):
    """A number of ``holes`` that lie wholly inside the image, as in Albumentations' CoarseDropout.

    ``height`` and ``width`` are pixels if their upper end is 1 or more, and else shares of the image's side.
    """

    def __init__(
        self,
        holes: int | tuple[int, int] = 1,
        height: Range = (0.1, 0.2),
        width: Range = (0.1, 0.2),
        fill: Fill | str = 0.0,
        same_on_batch: bool = False,
        p: float = 0.5,
        mask_fill: float | None = None,
        hides_targets: bool = False,
    ) -> None:
        super().__init__(fill, mask_fill, hides_targets, same_on_batch, p)
        self.holes = _counts("holes", holes)
        self.height, self.width = as_range("height", height, False), as_range("width", width, False)
        if min(self.height[0], self.width[0]) < 0:
            raise ValueError("Cutout takes holes of sizes that are not negative.")

    def sample(self, draw: Draw) -> Params:
        most, sides = self.holes[1], []
        for (low, high), side in zip((self.height, self.width), draw.sizes.T[..., None], strict=True):
            if high >= 1:
                sides.append(draw.whole(np.minimum(int(low), side), np.minimum(int(high), side), most))
            else:
                sides.append((draw.uniform((low, high), most) * side).astype(np.int64))
        used = np.arange(most) < draw.whole(self.holes[0], most, 1)
        return _place(draw, np.stack(sides, 2) * used[..., None])


class GridDropout(HoleOp):
    """A hole in each cell of a grid, whose sides are ``ratio`` of the cell's (Chen et al. 2020).

    Args:
        grid_size: (rows, columns). Without it, cells are squares whose side is drawn from ``cell``, or else
            a tenth of each side.
        shift: a hole's (x, y) in its cell. None draws it for each cell.
    """

    def __init__(
        self,
        ratio: float = 0.5,
        grid_size: int | tuple[int, int] | None = None,
        cell: int | tuple[int, int] | None = None,
        shift: tuple[int, int] | None = None,
        fill: Fill = 0.0,
        mask_fill: float | None = None,
        hides_targets: bool = False,
        same_on_batch: bool = False,
        p: float = 0.5,
    ) -> None:
        if isinstance(fill, str) or not 0 < ratio <= 1:
            raise ValueError(f"GridDropout needs a fill of numbers and a ratio up to 1, got {fill!r} and {ratio!r}.")
        super().__init__(fill, mask_fill, hides_targets, same_on_batch, p)
        self.ratio = ratio
        self.grid_size = None if grid_size is None else as_size(grid_size, "grid_size")
        self.cell = None if cell is None else as_range("cell", as_size(cell, "cell"))
        self.shift = shift

    def places(self, draw: Draw) -> tuple[int, list[tuple]]:
        cell = draw.whole(*self.cell, 1) if self.cell else np.maximum(draw.sizes // 10, 2)
        grid = draw.each(self.grid_size) if self.grid_size else np.maximum(draw.sizes // cell, 1)
        terms = *draw.sizes.T[::-1], *grid.T[::-1], self.ratio, *(self.shift or (-1, -1)), draw.seeds()[0]
        return speckles.erase_grid.number, [terms]
