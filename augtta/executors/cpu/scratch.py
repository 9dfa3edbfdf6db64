"""Working memory inside kernels."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from augtta.jit import inline
from augtta.jit.simd import LANES


@inline
def round_up(count: int) -> int:
    """The next multiple of the vector length."""
    return (count + LANES - 1) // LANES * LANES


@inline
def floats(count: int) -> np.ndarray:
    """Unset float32 numbers that start on a cache line."""
    array = np.empty(count + LANES, np.float32)
    return array[-(np.intp(array.ctypes.data) // 4) % LANES :]


@inline
def ints(count: int) -> np.ndarray:
    """Unset int32 numbers that start on a cache line."""
    return floats(count).view(np.int32)


@intrinsic
def keep(typing: Any, *arrays: Any) -> Any:
    """Keep arrays alive up to here. Numba frees one after its last use by name, which a pointer is not."""
    return types.void(types.StarArgTuple.from_types(arrays)), lambda context, builder, signature, args: None
