"""From views and image sizes to the distinct pictures that the model has to see."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from augtta.plan import geometry, stages
from augtta.plan.sizes import centred, with_short_side
from augtta.tta.views import Anchor, View

# The columns of a picture's row.
IMAGE, RESIZED, CORNER, SIZE, MIRROR, TURNS = 0, slice(1, 3), slice(3, 5), slice(5, 7), 7, 8
DRAW, SAMPLE = 9, 10  # of the pipeline, or −1; of the model's noise
MEMBER, ZOOM, SHAPE = 11, 12, slice(13, 15)  # of the ensemble; in thousandths; after turning and padding
BORDER = 15  # the colour around the image as 0xRRGGBB, or −1 if the crop lies inside it
_COLUMNS = 16

MAX_PIXELS = 2**26
"""Of one picture."""


@dataclass(frozen=True, eq=False)
class Cuts:
    """Pictures, each one view of one image."""

    rows: np.ndarray
    source_sizes: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def images(self) -> np.ndarray:
        """Each picture's image."""
        return self.rows[:, IMAGE]

    def take(self, which: np.ndarray) -> "Cuts":
        return Cuts(self.rows[which], self.source_sizes)

    def geometry(self, filter: int) -> geometry.Geometry:
        """The maps from the source pixels."""
        source, size, resized = self.source_sizes[self.images], self.rows[:, SIZE], self.rows[:, RESIZED]
        mirror = stages.mirror(size)
        mirror[:, stages.KIND] *= self.rows[:, MIRROR]
        turn, turned = stages.quarter_turns(size, self.rows[:, TURNS])
        top, left = self.rows[:, CORNER].T
        border = int(self.rows[:, BORDER].max(initial=-1))  # one model's pictures have one colour at most
        edge = stages.INSIDE if border < 0 else stages.FILL
        moves = [stages.resize(source, resized), stages.crop(resized, left, top, edge), mirror, turn]
        if (turned != self.rows[:, SHAPE]).any():  # last, so that no flip moves the padding
            moves.append(stages.crop(turned, 0, 0, stages.BORDER))
        return geometry.compose(source, moves, self.rows[:, SHAPE], filter, antialias=True, fill=_unpacked(border))


def _packed(border: tuple[float, ...] | None, prepared: bool) -> int:
    """In 8 bits, as timm pads. In a normalised image the mean colour is 0."""
    if border is None:
        return -1
    if torch.compiler.is_exporting():
        raise ValueError("Views with borders cannot be exported. Pass resize= to crop the centre instead.")
    if len(border) not in (1, 3):
        raise ValueError(f"Borders are for grey or RGB images, not {len(border)} channels. Pass resize= (--resize).")
    levels = [0 if prepared else round(255 * value) for value in border]
    return int.from_bytes(bytes(levels * (3 // len(levels))))


def _unpacked(border: int) -> tuple[float, ...]:
    colour = tuple(level / 255 for level in max(border, 0).to_bytes(3))
    return colour[:1] if len(set(colour)) == 1 else colour


def picture_rows(views: Sequence[View], sizes: np.ndarray, prepared: bool) -> np.ndarray:
    """(B,V,columns) for images of (B,2) sizes. If ``prepared``, one of the model's size has had its test transform."""
    rows = np.zeros((len(sizes), len(views), _COLUMNS), np.int64)
    rows[..., IMAGE] = np.arange(len(sizes))[:, None]
    rows[..., [MIRROR, TURNS, DRAW, ZOOM]] = [(v.mirror, v.turns, v.draw, round(1000 * v.zoom)) for v in views]
    rows[..., BORDER] = [_packed(view.border, prepared) for view in views]
    frames: dict[tuple, tuple[np.ndarray, np.ndarray]] = {}
    for index, view in enumerate(views):
        key = view.size, view.resize, view.squash, view.border, view.own, view.zoom, view.share, view.draw < 0
        if key not in frames:
            frames[key] = _frame(view, sizes, prepared)
        rows[:, index, RESIZED], rows[:, index, SIZE] = frames[key]
    spare, middle = rows[..., RESIZED] - rows[..., SIZE], centred(rows[..., RESIZED], rows[..., SIZE])
    places = {Anchor.START: 0 * spare, Anchor.CENTRE: middle, Anchor.END: spare, Anchor.CENTRE_FROM_END: spare - middle}
    rows[..., CORNER] = np.choose(np.array([view.anchors for view in views]), [places[anchor] for anchor in Anchor])
    rows[..., SHAPE] = turned(rows[..., SIZE], rows[..., TURNS])
    return rows


def turned(sizes: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """(...,2) sizes after (...) quarter turns."""
    return np.where(turns[..., None] % 2, sizes[..., ::-1], sizes)


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in order, and each row's place among them; ``np.unique`` takes several times as long."""
    order = np.lexsort(rows.T[::-1])
    first = np.ones(len(rows), bool)
    first[1:] = (rows[order[1:]] != rows[order[:-1]]).any(1)
    places = np.empty(len(rows), np.int64)
    places[order] = first.cumsum() - 1
    return rows[order[first]], places


def _frame(view: View, sizes: np.ndarray, prepared: bool) -> tuple[np.ndarray, np.ndarray]:
    """The sizes of the resized images, and of their crops."""
    if view.draw >= 0:
        return np.array(view.size), np.array(view.size)
    done = (sizes == view.size).all(1, keepdims=True) & prepared & view.own
    resized = np.where(done, sizes, np.rint(_resized(view, sizes) * view.zoom).clip(1).astype(np.int64))
    return resized, np.ceil(resized * view.share).astype(np.int64) if view.size is None else np.array(view.size)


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
    if view.border is not None:
        return np.rint(sizes / (sizes / view.resize).max(1, keepdims=True)).astype(np.int64)
    if view.resize[0] == view.resize[1]:
        return with_short_side(sizes, view.resize[0])
    return np.rint(sizes / (sizes / view.resize).min(1, keepdims=True)).astype(np.int64)
