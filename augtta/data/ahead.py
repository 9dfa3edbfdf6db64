"""Working ahead of a loop."""

import collections
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def ahead(started: Iterable[T], depth: int) -> Iterator[T]:
    """The same items, each yielded once ``depth`` later ones have been taken, and so set going.

    An error in taking one is raised in its turn, after the items before it.
    """
    waiting: collections.deque[T] = collections.deque()
    failure = None
    try:
        for item in started:
            waiting.append(item)
            if len(waiting) > depth:
                yield waiting.popleft()
    except Exception as error:
        failure = error
    while waiting:
        yield waiting.popleft()
    if failure:
        raise failure
