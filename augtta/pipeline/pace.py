"""Whether threads speed an op up. One that spends its time in Python only makes them wait for each other."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

from augtta.executors.cpu.threads import share

_TRIALS = 3


class Pace:
    """Runs an op's first batches with and without threads by turns, and the later ones in the faster way."""

    def __init__(self) -> None:
        self._threaded: list[float] = []
        """Seconds for each pixel."""
        self._serial: list[float] = []

    def run(self, work: Callable[[int], None], rows: Sequence[int], pixels: int) -> None:
        """Do the work for all rows, which have this many pixels. Its results must not depend on the order."""
        shareable = min(len(rows), torch.get_num_threads()) > 1
        trying = len(self._serial) < _TRIALS
        if trying:
            threaded = len(self._threaded) <= len(self._serial)
        else:
            threaded = statistics.median(self._threaded) < statistics.median(self._serial)
        start = time.perf_counter()
        if shareable and threaded:
            share(work, rows)
        else:
            for row in rows:
                work(row)
        if shareable and trying:
            (self._threaded if threaded else self._serial).append((time.perf_counter() - start) / pixels)
