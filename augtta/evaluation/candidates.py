"""The single views that tuning chooses from."""

import itertools
from collections.abc import Sequence

from augtta.evaluation.subject import Subject
from augtta.tta.policy import Policy
from augtta.tta.views import MIRRORED, Views, as_product, views_of


def larger_sizes(subject: Subject) -> list[int]:
    """What 288 and 352 are to 224, if the model takes other sizes than its own."""
    height, width = subject.preprocessings[0].size or (0, 1)
    sizes = [round(height * side / 224) for side in (288, 352)]
    try:
        subject.try_out(subject.tta.setting_for(Policy((Views(sizes=sizes),))))
    except ValueError:
        return []
    return sizes if height == width else []


def candidates(subject: Subject, names: Sequence[str], sizes: Sequence[int]) -> list[Views]:
    """``center`` first, and then each view of the named sets or policy files, or else of a broad default."""
    p = subject.preprocessings[0]
    assert p.size is not None
    # The least scale at which the crop fits every member's resize.
    tight = max(own.size[0] / (own.resize or own.size)[0] for own in subject.preprocessings if own.size)
    parts: list[str | Views] = [part for name in names for part in Policy.of(name).views] or [
        *("hflip", "vflip", "10crop"),
        *[Views(turns=1)] * (p.size[0] == p.size[1]),
        Views(scales=tight, flips=MIRRORED),
        Views(scales=round(tight * 320 / 224, 3), crops="five", flips=MIRRORED),
        *(Views(sizes=size, flips=MIRRORED) for size in sizes),
    ]
    singles = [
        single
        for part in parts
        for single in (
            itertools.starmap(Views, itertools.product(*vars(part).values()))
            if isinstance(part, Views)
            else (as_product(view, p) for view in views_of(part, p, spatial=False))
        )
    ]
    return list(dict.fromkeys([Views(), *singles]))
