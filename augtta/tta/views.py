"""Named sets of views. A new set takes one function in `VIEW_SETS`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

from augtta.documents import suggest
from augtta.preprocessing import Preprocessing, Size

_MULTISCALE = (224, 256, 384, 480, 640)


class Anchor(IntEnum):
    """Where a crop lies along one axis."""

    START = 0
    CENTRE = 1
    END = 2
    CENTRE_FROM_END = 3
    """The centre of the mirrored image, which is one pixel off if the margin is odd."""


@dataclass(frozen=True)
class View:
    """Resize, crop, mirror, then turn anticlockwise. With no size, the whole image as it is."""

    size: Size | None
    resize: Size | None
    """As in `Preprocessing`."""
    squash: bool = False
    anchors: tuple[Anchor, Anchor] = (Anchor.CENTRE, Anchor.CENTRE)
    """Down and across."""
    mirror: bool = False
    turns: int = 0
    whole: bool = False
    """Whether it is the model's own test transform, but for its orientation."""


def _oriented(*orientations: tuple[bool, int]) -> Callable[[Preprocessing], list[View]]:
    return lambda p: [
        View(p.size, p.resize, p.squash, mirror=mirror, turns=turns, whole=True) for mirror, turns in orientations
    ]


def _scaled(p: Preprocessing, side: int) -> Size:
    """What a short side of ``side`` is for a model of size 224, in proportion for this one."""
    if p.size is None:
        raise ValueError("Crops need the model's input size, which it does not carry. Pass size=.")
    return round(p.size[0] * side / 224), round(p.size[1] * side / 224)


def _crops(p: Preprocessing, resize: Size, mirrored: bool, own: bool = False) -> list[View]:
    corners = [(down, across) for down in (Anchor.START, Anchor.END) for across in (Anchor.START, Anchor.END)]
    squash = p.squash and resize == p.resize and own
    views = [View(p.size, resize, squash, anchors) for anchors in [(Anchor.CENTRE, Anchor.CENTRE), *corners]]
    if mirrored:
        others = [(Anchor.CENTRE, Anchor.CENTRE_FROM_END), *corners]
        views += [replace(views[0], anchors=anchors, mirror=True) for anchors in others]
    return views


def _crop_resize(p: Preprocessing) -> Size:
    return max(_scaled(p, 256), p.resize or (0, 0))


VIEW_SETS: dict[str, Callable[[Preprocessing], list[View]]] = {
    "center": _oriented((False, 0)),
    "hflip": _oriented((False, 0), (True, 0)),
    "vflip": _oriented((False, 0), (True, 2)),
    "flips": _oriented((False, 0), (True, 0), (True, 2), (False, 2)),
    "d4": _oriented(*((mirror, turns) for turns in range(4) for mirror in (False, True))),
    "5crop": lambda p: _crops(p, _crop_resize(p), mirrored=False, own=True),
    "10crop": lambda p: _crops(p, _crop_resize(p), mirrored=True, own=True),
    "multiscale": lambda p: [view for side in _MULTISCALE for view in _crops(p, _scaled(p, side), mirrored=True)],
}


def check_name(name: str) -> str:
    """Raise unless ``name`` is a set of views."""
    if name not in VIEW_SETS:
        raise ValueError(f"{name!r} is not a set of views. {suggest(str(name), VIEW_SETS, listing=True)}")
    return name
