"""Reasons to doubt that sorting a data set's class names gives the numbers that its user means.

Each function returns a sentence on what is wrong, or None. A doubt does not matter once the classes are named.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_INDEX = re.compile(r"0|-?[1-9]\d{0,5}")
_FRACTION = re.compile(r"[-+]?(\d*[.,]\d+|\d+\.|\d+(?=[eE][-+]))([eE][-+]?\d+)?\s?%?")
_MISSING = re.compile(r"|na|n/a|n\.a\.|nan|null|<na>|\\n|\?+|#n/a|#nv|#[a-z/0]+[!?]", re.IGNORECASE)
_TRAINING = re.compile(r"(?<![a-z])train", re.IGNORECASE)


def is_index(label: str) -> bool:
    """Whether a label is a whole number below a million, without leading zeros."""
    return bool(_INDEX.fullmatch(label))


def doubt_names(names: Sequence[str]) -> str | None:
    """For the distinct labels of a data set, not all of which are indices."""
    if missing := [name for name in names if _MISSING.fullmatch(name)]:
        return f"The label {missing[0]!r} marks a missing value. Leave out the images that have no label."
    others = [name for name in names if not is_index(name)]
    if all(_FRACTION.fullmatch(name) for name in others):
        return (
            f"Labels such as {others[0]!r} are fractions, where classes were expected. "
            "For a regression, give ImageLoader a list of files and a list of floats."
        )
    padded = all(name.isdecimal() and len(name) == len(names[0]) for name in names)
    if 2 * len(others) <= len(names) and not padded:
        return f"The labels are class indices, except for some such as {others[0]!r}. Correct those or leave them out."
    return None


def training_sets_beside(path: Path) -> Iterator[Path]:
    """What stands to ``path`` as ``train`` does to ``val``, or ``train/images`` to ``val/images``."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolving a link would lead away from its neighbours)
    if _TRAINING.search(path.name):
        return
    for other in sorted(path.parent.glob("*")):
        if _TRAINING.search(other.name):
            yield other
    if not _TRAINING.search(path.parent.name):
        for other in sorted(path.parent.parent.glob("*")):
            if _TRAINING.search(other.name):
                yield other / path.name


def doubt_beside(path: Path, names: Sequence[str], training_sets: Mapping[Path, Sequence[str]]) -> str | None:
    """For the sorted classes of the data at ``path``, given those of the training sets beside it."""
    related = {other: theirs for other, theirs in training_sets.items() if set(theirs) & set(names)}
    doubt = None
    for other, theirs in related.items():
        pairs = enumerate(zip(names, theirs, strict=False))
        index = next((index for index, (own, their) in pairs if own != their), None)
        if index is None:
            return None
        doubt = (
            f"{path} has other classes than {other}, so class {index} would be {names[index]!r} here "
            f"and {theirs[index]!r} there."
        )
    return doubt
