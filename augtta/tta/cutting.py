"""From views and image sizes to the distinct pictures that the model has to see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from augtta.plan import geometry, stages
from augtta.plan.sizes import centred, with_short_side
from augtta.tta.views import Anchor, View

_IMAGE, _RESIZED, _CORNER, _SIZE, _MIRROR, _TURNS = 0, slice(1, 3), slice(3, 5), slice(5, 7), 7, 8


@dataclass(frozen=True, eq=False)
class Cuts:
    """Pictures, each one view of one image, ordered by image."""

    rows: np.ndarray
    weights: np.ndarray
    """Each picture's share of its image's views. Views that coincide are one picture."""
    source_sizes: np.ndarray

    @staticmethod
    def of(views: Sequence[View], sizes: np.ndarray, prepared: bool = False) -> "Cuts":
        """For images of (B,2) sizes. If ``prepared``, one of the model's size has had its test transform."""
        rows = np.concatenate([_rows(view, sizes, prepared) for view in views])
        rows, counts = np.unique(rows, axis=0, return_counts=True)
        return Cuts(rows, counts / len(views), sizes)

    @property
    def images(self) -> np.ndarray:
        """Each picture's image."""
        return self.rows[:, _IMAGE]

    def chunks(self, limit: int | None, pixels: int) -> Iterator["Cuts"]:
        """Batches of one size each, of ``limit`` pictures at most, or else of about ``pixels`` pixels."""
        sizes = np.where(self.rows[:, _TURNS, None] % 2, self.rows[:, _SIZE][:, ::-1], self.rows[:, _SIZE])
        for size in np.unique(sizes, axis=0):
            chosen = np.flatnonzero((sizes == size).all(1))
            length = limit or max(pixels // int(size.prod()), 1)
            for start in range(0, len(chosen), length):
                part = chosen[start : start + length]
                yield Cuts(self.rows[part], self.weights[part], self.source_sizes)

    def geometry(self, filter: int) -> geometry.Geometry:
        """The maps from the source pixels."""
        source, size = self.source_sizes[self.images], self.rows[:, _SIZE]
        mirror = stages.mirror(size)
        mirror[:, stages.KIND] *= self.rows[:, _MIRROR]
        turn, turned = stages.quarter_turns(size, self.rows[:, _TURNS])
        top, left = self.rows[:, _CORNER].T
        resized = self.rows[:, _RESIZED]
        moves = [stages.resize(source, resized), stages.crop(resized, left, top), mirror, turn]
        return geometry.compose(source, moves, turned, filter, antialias=True)


def _rows(view: View, sizes: np.ndarray, prepared: bool) -> np.ndarray:
    rows = np.empty((len(sizes), 9), np.int64)
    rows[:, _IMAGE], rows[:, _MIRROR], rows[:, _TURNS] = np.arange(len(sizes)), view.mirror, view.turns
    done = (sizes == view.size).all(1, keepdims=True) & prepared & view.whole
    resized = rows[:, _RESIZED] = np.where(done, sizes, _resized(view, sizes))
    size = rows[:, _SIZE] = resized if view.size is None else view.size
    spare, middle = resized - size, centred(resized, size)
    places = {Anchor.START: 0 * spare, Anchor.CENTRE: middle, Anchor.END: spare, Anchor.CENTRE_FROM_END: spare - middle}
    rows[:, _CORNER] = np.array([places[anchor][:, axis] for axis, anchor in enumerate(view.anchors)]).T
    return rows


def _resized(view: View, sizes: np.ndarray) -> np.ndarray:
    if view.resize is None:
        if view.size is not None and (sizes != view.size).any():
            raise ValueError(
                f"The images are not of the size {view.size}, and the model does not say how it resizes them. "
                "Pass resize= (--resize): the short side before the centre crop, such as 256 for a size of 224."
            )
        return sizes
    if view.squash:
        return np.full_like(sizes, view.resize)
    if view.resize[0] == view.resize[1]:
        return with_short_side(sizes, view.resize[0])
    return np.rint(sizes / (sizes / view.resize).min(1, keepdims=True)).astype(np.int64)
