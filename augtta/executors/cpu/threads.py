"""The threads on which kernels run."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import torch

T = TypeVar("T")


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "augtta")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


def share(work: Callable[[T], None], items: Sequence[T]) -> None:
    """Do all items, on as many threads as ``torch.set_num_threads`` allows, this one included."""
    remaining = iter(items)

    def drain() -> None:
        for item in remaining:
            work(item)

    helpers = [_pool().submit(drain) for _ in range(min(torch.get_num_threads(), len(items)) - 1)]
    try:
        drain()
    finally:
        if helpers:
            wait(helpers)
    for helper in helpers:
        helper.result()
