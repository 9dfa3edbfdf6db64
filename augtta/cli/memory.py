"""How the command's process gets its memory."""

import ctypes
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_KEPT_BYTES = 2**30


def reuse_freed_memory() -> None:
    """Have glibc keep freed blocks for the next pass.

    By default it returns a model's activations to the system, and fresh pages cost up to half of a pass on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_MAX, 0)
        library.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
