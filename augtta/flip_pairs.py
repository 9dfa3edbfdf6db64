"""Keypoints and channels that a mirror swaps."""

import itertools
from collections.abc import Sequence

import numpy as np

Pairs = Sequence[Sequence[int]]


def check_pairs(pairs: Pairs) -> None:
    """Raise unless these are (left, right) indices, none of them twice."""
    valid = all(hasattr(pair, "__len__") and len(pair) == 2 for pair in pairs)
    if not valid or len(set(named := list(itertools.chain(*pairs)))) != len(named) or min(named, default=0) < 0:
        raise ValueError(f"flip_pairs must be pairs of distinct keypoint indices, got {pairs!r}.")


def swapped(pairs: Pairs, count: int) -> list[int]:
    """The indices below ``count``, with each pair's exchanged."""
    table, order = np.array(pairs, np.int64).reshape(-1, 2), np.arange(count)
    if table.max(initial=-1) >= count:
        raise ValueError(f"flip_pairs names keypoint {table.max()}, but an object has only {count}")
    order[table] = table[:, ::-1]
    return order.tolist()
