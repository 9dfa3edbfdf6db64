"""Timing several contenders side by side."""

import functools
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch

from augtta.devices import wait_for


def race(
    contenders: dict[str, Callable[[], Any]], seconds: float, device: str = "cpu", rounds: int = 5
) -> dict[str, float]:
    """Median seconds a call. The contenders take turns, so that a busy moment hits them alike."""
    wait = functools.partial(wait_for, torch.device(device))
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for call in contenders.values():
        call()
    for _ in range(rounds):
        for name, call in contenders.items():
            wait()
            start = time.perf_counter()
            calls = 0
            while not calls or time.perf_counter() - start < seconds / rounds:
                call()
                calls += 1
            wait()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(values) for name, values in times.items()}


def each(transform: Callable[[Any], Any], images: Iterable[Any]) -> Callable[[], None]:
    """A peer that works image by image. It is not charged for gathering its results into a batch."""

    def call() -> None:
        for image in images:
            transform(image)

    return call
