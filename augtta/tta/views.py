"""Views of an image: products of a few factors, and named sets. A new set takes one entry in `VIEW_SETS`."""

import collections
import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt, field_validator

from augtta.documents import suggest
from augtta.models.preprocessing import Preprocessing, Size
from augtta.validation import Number, Schema, validate

MAX_VIEWS = 1024
CROP_SHARE = 7 / 8
"""How much of each side a crop keeps in a spatial task, as 224 does of 256."""
_MULTISCALE = (256, 384, 224, 480, 640)


class Anchor(IntEnum):
    """Where a crop lies along one axis."""

    START = 0
    CENTRE = 1
    END = 2
    CENTRE_FROM_END = 3
    """The centre of the mirrored image, which is one pixel off if the margin is odd."""


_CROPS = {
    "center": (Anchor.CENTRE, Anchor.CENTRE),
    "top_left": (Anchor.START, Anchor.START),
    "bottom_right": (Anchor.END, Anchor.END),
    "top_right": (Anchor.START, Anchor.END),
    "bottom_left": (Anchor.END, Anchor.START),
}
_FLIPS = {"none": (False, 0), "horizontal": (True, 0), "vertical": (True, 2), "both": (False, 2)}


@dataclass(frozen=True)
class View:
    """Resize, crop, mirror, then turn anticlockwise. With no size, all of the resized image."""

    size: Size | None
    resize: Size | None
    """As in `Preprocessing`."""
    squash: bool = False
    anchors: tuple[Anchor, Anchor] = _CROPS["center"]
    """Down and across."""
    mirror: bool = False
    turns: int = 0
    published: bool = False
    """Whether it is the model's own test transform, but for its orientation."""
    zoom: float = 1.0
    """A factor on the resized image's sides."""
    share: float = 1.0
    """With no size, how much of each side the crop keeps."""
    draw: int = -1
    """From 0 on, the view is that draw of a pipeline."""
    border: tuple[float, ...] | None = None
    """If given, the image is scaled to fit inside `resize`, and a crop that reaches beyond it gets this colour."""
    longest: int | None = None
    multiple: int = 1
    round_down: bool = False
    """These three are as in `Preprocessing`."""


@dataclass(frozen=True)
class Views:
    """Every combination of the given factors, each of which is one value or several.

    Args:
        sizes: the model's input, as a side; the resize follows in proportion. None is the model's own.
        scales: factors on the model's resize. In spatial tasks, factors on the image's size.
        crops: ``center``, ``top_left``, ``bottom_right``, ``top_right``, ``bottom_left``, ``five`` for all of those, or
            ``whole`` for no crop. The default is ``center``, and in spatial tasks ``whole``.
        flips: ``none``, ``horizontal``, ``vertical`` or ``both``.
        turns: anticlockwise quarter turns, 0 to 3.
    """

    sizes: Any = None
    scales: Any = 1.0
    crops: Any = None
    flips: Any = "none"
    turns: Any = 0

    def __post_init__(self) -> None:
        vars(self).update(validate(Factors, vars(self), "views", "a factor"))
        if self.count > MAX_VIEWS:
            raise ValueError(f"That is more than the limit of {MAX_VIEWS} views.")

    @property
    def count(self) -> int:
        return math.prod(map(len, vars(self).values()))

    def of(self, p: Preprocessing, spatial: bool) -> list[View]:
        """The views for a model, with the last factor changing fastest."""
        views = []
        for size, scale, crop, flip, turns in itertools.product(*vars(self).values()):
            view = (_spatial if spatial else _cropped)(p if size is None else p.override(size), scale, crop)
            views.append(replace(view, mirror=_FLIPS[flip][0], turns=(_FLIPS[flip][1] + turns) % 4))
        return views


class Factors(Schema):
    """The valid arguments of `Views`, each as a tuple."""

    sizes: tuple[Annotated[StrictInt, Field(gt=0, lt=10_000)] | None, ...] = Field(
        default=(None,), min_length=1, description="sides below 10000"
    )
    scales: tuple[Annotated[Number, Field(ge=1 / 16, le=16)], ...] = Field(
        default=(1.0,), min_length=1, description="factors from 1/16 to 16, such as 1.25"
    )
    crops: tuple[Literal[(*_CROPS, "whole")] | None, ...] = Field(  # type: ignore[valid-type]
        default=(None,), min_length=1, description=f"among {', '.join(_CROPS)}, five and whole"
    )
    flips: tuple[Literal[tuple(_FLIPS)], ...] = Field(  # type: ignore[valid-type]
        default=("none",), min_length=1, description=f"among {', '.join(_FLIPS)}"
    )
    turns: tuple[Annotated[StrictInt, Field(ge=0, le=3)], ...] = Field(
        default=(0,), min_length=1, description="numbers of quarter turns, from 0 to 3"
    )

    @field_validator("*", mode="before")
    @classmethod
    def _spelt_out(cls, given: Any, info: Any) -> list[Any]:
        is_one = isinstance(given, str) or not hasattr(given, "__iter__") or getattr(given, "ndim", 1) == 0
        values = [value.item() if hasattr(value, "item") else value for value in ([given] if is_one else given)]
        if info.field_name == "crops":
            return [crop for value in values for crop in (_CROPS if value == "five" else [value])]
        return [value or "none" for value in values] if info.field_name == "flips" else values


def _times(size: Size, factor: float) -> Size:
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def _size(p: Preprocessing) -> Size:
    if p.size is None:
        raise ValueError("Crops and scales need the model's input size, which it does not carry. Pass size=.")
    return p.size


def _cropped(p: Preprocessing, scale: float, crop: str | None) -> View:
    border = (p.mean or (0.0,)) if p.border else None
    if scale == 1 and crop in (None, "center"):
        return View(p.size, p.resize, p.squash, published=True, border=border)
    resize = _times(p.resize or _size(p), scale)
    if crop == "whole":
        return View(None, resize, p.squash)
    if resize[0] < _size(p)[0] or resize[1] < _size(p)[1]:
        raise ValueError(f"A scale of {scale} resizes to {resize}, which is smaller than the crop {p.size}.")
    return View(p.size, resize, p.squash, _CROPS[crop or "center"], border=border)


def _spatial(p: Preprocessing, scale: float, crop: str | None) -> View:
    squash = p.size is not None or p.squash
    whole = View(
        None, p.size or p.resize, squash, zoom=scale, longest=p.longest, multiple=p.multiple, round_down=p.round_down
    )
    if crop in (None, "whole"):
        return whole
    assert crop is not None
    if p.size is None:
        return replace(whole, anchors=_CROPS[crop], share=CROP_SHARE)
    return View(_times(p.size, scale), _times(p.size, scale / CROP_SHARE), True, _CROPS[crop])


def _crops(p: Preprocessing, resize: Size, mirrored: bool, squash: bool = False) -> list[View]:
    views = [View(p.size, resize, squash, anchors) for anchors in _CROPS.values()]
    if mirrored:
        views += [replace(view, mirror=True) for view in views]
        views[5] = replace(views[5], anchors=(Anchor.CENTRE, Anchor.CENTRE_FROM_END))
    return views


def _five_or_ten(mirrored: bool) -> Callable[[Preprocessing], list[View]]:
    def views(p: Preprocessing) -> list[View]:
        resize = max(_times(_size(p), 256 / 224), p.resize or (0, 0))
        return _crops(p, resize, mirrored, p.squash and resize == p.resize)

    return views


def _scales(p: Preprocessing) -> list[Size]:
    return [_times(_size(p), side / 224) for side in _MULTISCALE]


MIRRORED = ("none", "horizontal")
VIEW_SETS: dict[str, Views | Callable[[Preprocessing], list[View]]] = {
    "center": Views(),
    "hflip": Views(flips=MIRRORED),
    "vflip": Views(flips=("none", "vertical")),
    "flips": Views(flips=_FLIPS),
    "d4": Views(flips=MIRRORED, turns=range(4)),
    "5crop": _five_or_ten(mirrored=False),
    "10crop": _five_or_ten(mirrored=True),
    "multiscale": lambda p: [view for resize in _scales(p) for view in _crops(p, resize, mirrored=True)],
    "dense": lambda p: [View(None, resize, mirror=mirror) for resize in _scales(p) for mirror in (False, True)],
}
_SPATIAL_SETS = {
    "5crop": [Views(crops="five")],
    "10crop": [Views(crops="five", flips=flip) for flip in MIRRORED],
    **{name: [Views(scales=(1, 0.75, 1.25, 1.5), flips=MIRRORED)] for name in ("multiscale", "dense")},
}


def check_name(name: str) -> str:
    """A set of views as it is written: ``NAME``, ``NAME@SIZE`` or ``random:N``. Raises for anything else."""
    text = re.sub(r"\s+", "", name).lower()
    if found := re.fullmatch(r"random:(\d+)", text):
        if not 1 <= int(found[1]) <= MAX_VIEWS:
            raise ValueError(f"random:N takes an N from 1 to {MAX_VIEWS}, got {name!r}.")
        return text
    if "+" in text:
        raise ValueError(
            f"{name!r} is not a set of views. In Python, pass merge= and adaptive=, and a list to join sets."
        )
    base, at, size = text.partition("@")
    if base not in VIEW_SETS:
        raise ValueError(f"{name!r} is not a set of views. {suggest(base, [*VIEW_SETS, 'random:N'], listing=True)}")
    if at and not re.fullmatch(r"[1-9]\d{0,3}(x[1-9]\d{0,3})?", size):
        raise ValueError(f"After @ comes the model's input size, as in {base}@288 or {base}@288x384; got {name!r}.")
    return base + at + size


def views_of(part: str | Views, p: Preprocessing, spatial: bool) -> list[View]:
    """What a checked name or a product stands for, given a model's test transform."""
    if isinstance(part, Views):
        return part.of(p, spatial)
    if part.startswith("random:"):
        if spatial:
            raise ValueError("random:N is for outputs that have no place in the image. Use Views for other tasks.")
        return [View(p.size or (224, 224), None, draw=draw) for draw in range(int(part.partition(":")[2]))]
    name, _, size = part.partition("@")
    if size:
        p = p.override((int(size.partition("x")[0]), int(size.rpartition("x")[2])))
    if spatial and name in _SPATIAL_SETS:
        return [view for product in _SPATIAL_SETS[name] for view in product.of(p, spatial)]
    made = VIEW_SETS[name]
    return made.of(p, spatial) if isinstance(made, Views) else made(p)


def count_views(part: str | Views) -> int:
    """How many views a checked name or a product has for a classifier."""
    if isinstance(part, Views):
        return part.count
    return len(views_of(part, Preprocessing((224, 224), (256, 256)), spatial=False))


def as_product(view: View, p: Preprocessing) -> Views:
    """The product of single factors that is nearest to one of a classifier's named views."""
    if view.draw >= 0 or (view.size not in (None, p.size) and view.size[0] != view.size[1]):
        raise ValueError("Random views and oblong sizes cannot be written one by one.")
    side = view.size[0] if view.size and view.size != p.size else None
    p = p.override(side)
    scale = view.resize[0] / (p.resize or _size(p))[0] if view.resize else 1
    crop = next((name for name, anchors in _CROPS.items() if anchors == view.anchors and name != "center"), None)
    return Views(side, scale, crop if view.size else "whole", "horizontal" if view.mirror else "none", view.turns)


def informative_order(views: Sequence[View]) -> list[int]:
    """Indices, such that each view is the one least like those before it, and each scale starts at its centre."""
    traits = [((v.size, v.resize), v.anchors[0] == Anchor.CENTRE or v.anchors, v.mirror, v.turns) for v in views]
    scales, crops, mirrors, turns = counts = [collections.Counter[Any]() for _ in range(4)]

    def likeness(index: int) -> tuple[int, bool, int]:
        scale, crop, mirror, turn = traits[index]
        return scales[scale], not scales[scale] and crop is not True, crops[crop] + mirrors[mirror] + turns[turn]

    order, left = [], list(range(len(views)))
    while left:
        order.append(min(left, key=likeness))
        left.remove(order[-1])
        for count, trait in zip(counts, traits[order[-1]], strict=True):
            count[trait] += 1
    return order
