"""From views and image sizes to a table of pictures. A picture is one view of one image, as one model sees it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from augtta.models.preprocessing import within_limits
from augtta.plan import geometry, stages, symbolic
from augtta.plan.sizes import centred, with_short_side
from augtta.tta.views import Anchor, View

# The columns of a picture's row.
IMAGE, RESIZED, CORNER, SIZE, MIRROR, TURNS = 0, slice(1, 3), slice(3, 5), slice(5, 7), 7, 8
DRAW, SAMPLE = 9, 10  # of the pipeline, or −1; of the model's noise
MEMBER, ZOOM, SHAPE = 11, 12, slice(13, 15)  # of the ensemble; in thousandths; after turning and padding
BORDER = 15  # the colour around the image as 0xRRGGBB, or −1 if the crop lies inside it
_COLUMNS = 16


class Group(NamedTuple):
    """What pictures must have in common to share a pass."""

    member: int
    zoom: int
    height: int
    width: int
    drawn: int


@dataclass(frozen=True, eq=False)
class ViewTable:
    """A row of integers for each picture, and the (B,2) sizes of the images that they are cut from."""

    rows: np.ndarray
    source_sizes: np.ndarray

    @property
    def images(self) -> np.ndarray:
        """Each picture's image."""
        return self.rows[:, IMAGE]

    @functools.cached_property
    def groups(self) -> tuple[list[Group], np.ndarray]:
        """The distinct groups, and each picture's place among them."""
        rows = self.rows
        keys, places = distinct(np.column_stack([rows[:, MEMBER], rows[:, ZOOM], rows[:, SHAPE], rows[:, DRAW] >= 0]))
        return [Group(*key) for key in keys.tolist()], places

    def take(self, pictures: np.ndarray) -> "ViewTable":
        return ViewTable(self.rows[pictures], self.source_sizes)

    def geometry(self, filter: int) -> geometry.Geometry:
        """The maps from the source pixels. They depend on sizes alone, so the last few are kept."""
        return _geometry(self.rows[:, IMAGE + 1 :].tobytes(), self.source_sizes[self.images].tobytes(), filter)


@functools.lru_cache(maxsize=16)
def _geometry(views: bytes, source_sizes: bytes, filter: int) -> geometry.Geometry:
    source = np.frombuffer(source_sizes, np.int64).reshape(-1, 2)
    rows = np.zeros((len(source), _COLUMNS), np.int64)
    rows[:, IMAGE + 1 :] = np.frombuffer(views, np.int64).reshape(len(source), -1)
    mirror = stages.mirror(rows[:, SIZE])
    mirror[:, stages.KIND] *= rows[:, MIRROR]
    turn, turned_sizes = stages.quarter_turns(rows[:, SIZE], rows[:, TURNS])
    top, left = rows[:, CORNER].T
    border = int(rows[:, BORDER].max(initial=-1))  # one model's pictures have one colour at most
    edge = stages.INSIDE if border < 0 else stages.FILL
    moves = [stages.resize(source, rows[:, RESIZED]), stages.crop(rows[:, RESIZED], left, top, edge), mirror, turn]
    if (turned_sizes != rows[:, SHAPE]).any():  # last, so that no flip moves the padding
        moves.append(stages.crop(turned_sizes, 0, 0, stages.BORDER))
    return geometry.compose(source, moves, rows[:, SHAPE], filter, antialias=True, fill=border_colour(border))


def _packed(border: tuple[float, ...] | None, normalized: bool) -> int:
    """In 8 bits, as timm pads. In a normalised image the mean colour is 0."""
    if border is None:
        return -1
    if len(border) not in (1, 3):
        raise ValueError(f"Borders are for grey or RGB images, not {len(border)} channels. Pass resize= (--resize).")
    levels = [0 if normalized else round(255 * value) for value in border]
    return int.from_bytes(bytes(levels * (3 // len(levels))))


def border_colour(border: int) -> tuple[float, ...]:
    """What a row's `BORDER` stands for."""
    colour = tuple(level / 255 for level in max(border, 0).to_bytes(3))
    return colour[:1] if len(set(colour)) == 1 else colour


def picture_rows(views: Sequence[View], sizes: np.ndarray, normalized: bool) -> np.ndarray:
    """(B,V,columns) for images of (B,2) sizes. A normalised image of the model's size has had its test transform.

    For export, the sizes are symbolic, so nothing here may branch on them.
    """
    rows = symbolic.zeros((len(sizes), len(views), _COLUMNS), np.int64, sizes)
    rows[..., IMAGE] = np.arange(len(sizes))[:, None]
    rows[..., [MIRROR, TURNS, DRAW, ZOOM]] = [(v.mirror, v.turns, v.draw, round(1000 * v.zoom)) for v in views]
    rows[..., BORDER] = [_packed(view.border, normalized) for view in views]
    frames: dict[View, tuple[np.ndarray, np.ndarray]] = {}
    for index, view in enumerate(views):
        key = replace(view, anchors=views[0].anchors, mirror=False, turns=0, draw=min(view.draw, 0))
        if key not in frames:
            frames[key] = _frame(view, sizes, normalized)
        rows[:, index, RESIZED], rows[:, index, SIZE] = frames[key]
    spare = rows[..., RESIZED] - rows[..., SIZE]
    middle = centred(rows[..., RESIZED], rows[..., SIZE])
    places = {Anchor.START: 0 * spare, Anchor.CENTRE: middle, Anchor.END: spare, Anchor.CENTRE_FROM_END: spare - middle}
    rows[..., CORNER] = np.choose(np.array([view.anchors for view in views]), [places[anchor] for anchor in Anchor])
    rows[..., SHAPE] = turned(rows[..., SIZE], rows[..., TURNS])
    return rows


def turned(sizes: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """(...,2) sizes after (...) quarter turns."""
    return np.where(turns[..., None] % 2, sizes[..., ::-1], sizes)


def region(row: np.ndarray) -> tuple[slice, slice]:
    """Where a picture lies in its resized image."""
    top, left = row[CORNER].tolist()
    height, width = row[SIZE].tolist()
    return slice(top, top + height), slice(left, left + width)


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in order, and each row's place among them; ``np.unique`` takes several times as long."""
    order = np.lexsort(rows.T[::-1])
    first = np.ones(len(rows), bool)
    first[1:] = (rows[order[1:]] != rows[order[:-1]]).any(1)
    places = np.empty(len(rows), np.int64)
    places[order] = first.cumsum() - 1
    return rows[order[first]], places


def _frame(view: View, sizes: np.ndarray, normalized: bool) -> tuple[np.ndarray, np.ndarray]:
    """The sizes of the resized images, and of their crops."""
    if view.draw >= 0:
        return np.array(view.size), np.array(view.size)
    resized = within_limits(_resized(view, sizes), view.longest, view.zoom, view.multiple, view.round_down)
    if normalized and view.published and view.size:
        resized = np.where((sizes == view.size).all(1, keepdims=True), sizes, resized)
    if view.size is not None:
        return resized, np.array(view.size)
    return resized, resized if view.share == 1 else np.ceil(resized * view.share).astype(np.int64)


def _resized(view: View, sizes: np.ndarray) -> np.ndarray:
    if view.resize is None:
        if view.size is not None and not symbolic.always((sizes == view.size).all(1)):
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
