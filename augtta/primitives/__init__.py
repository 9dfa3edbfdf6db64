"""The maths of each colour step, coordinate map, edge mode and filter, written once for all executors.

A primitive is a plain function, built from Python's operators and the functions of `maths`. The reference executor
calls it on tensors. For Numba and Triton, `tracing` turns a table of them into the source of one function.
"""

from augtta.primitives import neighbourhoods, speckles, tones  # noqa: F401  (they add their steps)
from augtta.primitives.colour import colour_step

__all__ = ["colour_step"]
