"""Short byte strings that change whenever a file or a value does."""

import os
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash
from torch import Tensor

_SECOND = 10**9
_FINE_TICK = _SECOND // 50
_COARSE_TICK = 2 * _SECOND  # of file systems that keep whole seconds, or even ones


def file_stamp(path: str | os.PathLike[str]) -> bytes:
    """From the file's status. Take it before reading the file, so that a change in between is noticed later."""
    status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
    tick = _FINE_TICK if status.st_ctime_ns % _SECOND else _COARSE_TICK
    if 0 <= (age := time.time_ns() - status.st_ctime_ns) < tick:
        time.sleep((tick - age) / _SECOND)  # until then, another write would get the same time
    return stamp_of(status)


def stamp_of(status: os.stat_result) -> bytes:
    """The time of the last change of status is there for tools that set the time of modification back."""
    return b"%d %d %d %d" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def content_stamp(values: Iterable[Any]) -> bytes:
    """A hash of bytes, arrays and tensors."""
    digest = xxhash.xxh3_128()
    for value in values:
        array = np.frombuffer(value, np.uint8) if isinstance(value, bytes | bytearray | memoryview) else value
        array = np.ascontiguousarray(array.numpy(force=True) if isinstance(array, Tensor) else array)
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.digest()
