"""How the command's own process treats its memory."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_KEPT_BYTES = 2**30
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks for the next pass.

    By default it returns a model's activations to the system, and fresh pages cost up to half of a pass on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_MAX, 0)
        library.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def collect_garbage_less_often() -> None:
    """The imports make a million objects, which Python would walk several times on the way in and on the way out."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
