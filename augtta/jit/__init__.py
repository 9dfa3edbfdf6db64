"""How augtta compiles Python with Numba."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_PACKAGE = Path(__file__).parent.parent
_PARTS = (
    "jit/*.py",
    "primitives/*.py",
    "plan/*.py",
    "executors/cpu/*.py",
    "executors/cuda/*.py",
    "batch.py",
    "pixels.py",
)
SOURCES = sorted(path for part in _PARTS for path in _PACKAGE.glob(part))
"""The files whose functions and constants are compiled into kernels."""
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in SOURCES)).hexdigest()[:8]


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile an entry point: serial, without the GIL, and cached on disk if a folder can be written.

    ``parallel=True`` is never used, since it kills forked DataLoader workers.
    """
    # Numba's cache watches only the file that defines a kernel, so an edit to a function that it inlines
    # would run stale code. The cache file is named after the function.
    function.__qualname__ += f"_{_DIGEST}"
    try:
        return numba.njit(nogil=True, cache=True, error_model="numpy")(function)
    except RuntimeError:  # neither the install nor the home folder can be written
        return numba.njit(nogil=True, error_model="numpy")(function)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel, which cannot be called from Python."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return numba.njit(error_model="numpy", **options)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `inline`, for a part with long loops, which is compiled once however many places call it."""
    return numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)
