"""What ``torch.save`` wrote, read without running code from the file."""

import argparse
import os
import re
import types
from typing import Any

import numpy as np
import torch


class _SavedDtype:
    """In place of NumPy's own class, whose state from a file could make it treat bytes as pointers."""

    def __init__(self, code: str, *_: Any) -> None:
        self._code = code

    def __setstate__(self, state: Any) -> None:
        self._code = state[1] + self._code  # the byte order

    def numbers(self, data: Any) -> list[Any]:
        """The values in ``data``; none unless they are plain numbers."""
        return np.frombuffer(data, self._code).tolist() if re.fullmatch(r"[<>|=]?[biuf][1248]", self._code) else []


class SavedArray:
    """In place of a NumPy array. Only settings, such as a mean, are ever read from one."""

    def __init__(self, *_: Any) -> None:
        self._dtype = _SavedDtype("u1")
        self._data = b""

    def __setstate__(self, state: Any) -> None:
        self._dtype, _, self._data = state[-3:]

    def tolist(self) -> list[Any]:
        """Its numbers, flattened."""
        return self._dtype.numbers(self._data)


def _scalar(dtype: _SavedDtype, data: Any) -> Any:
    return next(iter(dtype.numbers(data)), None)


def _path(*parts: str) -> str:
    return "/".join(parts)


# What scripts save beside the weights: settings, paths, scores and generators' states.
_ALLOWED: list[Any] = [
    argparse.Namespace,
    types.SimpleNamespace,
    bytes,
    (_SavedDtype, "numpy.dtype"),
    (SavedArray, "numpy.ndarray"),
    *((SavedArray, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
    *((_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *(
        (_path, f"{module}.{kind}Path")
        for module in ("pathlib", "pathlib._local")
        for kind in ("Posix", "PurePosix", "Windows", "PureWindows")
    ),
]


def unpickle(path: str | os.PathLike[str]) -> Any:
    """The file's contents on the CPU. NumPy's numbers come as Python's, and paths as text."""
    with torch.serialization.safe_globals(_ALLOWED):
        return torch.load(path, map_location="cpu", weights_only=True)
