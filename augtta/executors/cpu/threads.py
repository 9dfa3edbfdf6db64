"""The threads on which kernels run."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import torch

from augtta.resources import resources_at_start

T = TypeVar("T")


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(resources_at_start().cores, "augtta")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child inherits the pool but not its threads


def share(work: Callable[[T], None], items: Sequence[T]) -> None:
    """Do all items, on as many threads as ``torch.set_num_threads`` and the cores allow, this one included."""
    if len(items) == 1:
        work(items[0])
        return
    remaining = iter(items)

    def drain() -> None:
        for item in remaining:
            work(item)

    threads = min(torch.get_num_threads(), resources_at_start().cores, len(items))
    helpers = [_pool().submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        if helpers:
            wait(helpers)
    for helper in helpers:
        helper.result()
