"""`augtta.primitives.maths` on Numba's vectors, and the maps, edge modes and filters compiled with it."""

from collections.abc import Callable, Mapping
from typing import Any

from augtta.jit import inline, simd, vectors
from augtta.primitives import colour, jpeg, neighbourhoods
from augtta.primitives.edges import EDGES
from augtta.primitives.filters import FILTERS
from augtta.primitives.maps import MAPS
from augtta.primitives.shapes import SHAPES
from augtta.primitives.tracing import Source, dispatcher, trace

SPELLINGS = {
    "term": "{0}[{1}]",
    "like": "spread({0})",
    "whole": "int({0})",
    "minimum": "minimum(spread({0}), {1})",
    "maximum": "maximum(spread({0}), {1})",
    "to_bits": "to_ints({0})",
    "skip": "advance({0}, int({1}))",
    "look_up": "gather({0}, {1})",
}
"""The other functions have their own names in `simd` and `vectors`."""


def bind(source: Source, *namespaces: Mapping[str, Any]) -> Callable[..., Any]:
    """Traced primitives as a part of a kernel."""
    return inline(source.define(vars(simd), vars(vectors), *namespaces))


pull = bind(dispatcher(MAPS, ("x", "y"), SPELLINGS))
confine = bind(dispatcher(EDGES, ("point", "cover"), SPELLINGS))
weigh = bind(dispatcher(FILTERS, ("distance",), SPELLINGS))
kernel_weight = bind(dispatcher(SHAPES, ("x",), SPELLINGS))
level = bind(trace(colour.level, SPELLINGS))
nearest_level = bind(trace(neighbourhoods.nearest_level, SPELLINGS))
limited_count = bind(trace(neighbourhoods.limited_count, SPELLINGS))
whole_level = bind(trace(jpeg.whole_level, SPELLINGS))
quantise = bind(trace(jpeg.quantise, SPELLINGS))
