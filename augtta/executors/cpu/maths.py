"""`augtta.primitives.maths` on Numba's vectors, and the maps, edge modes and filters compiled with it."""

from collections.abc import Callable, Mapping
from typing import Any

from augtta.jit import inline, simd, vectors
from augtta.jit.simd import Pointer, Vector
from augtta.primitives.edges import EDGES
from augtta.primitives.filters import FILTERS
from augtta.primitives.maps import MAPS
from augtta.primitives.tracing import Source, dispatcher


@inline
def _term(terms: Pointer, column: int) -> float:
    return terms[column]


@inline
def _like(value: Vector, other: Vector) -> Vector:
    return simd.spread(value)


@inline
def _minimum(a: Vector, b: Vector) -> Vector:
    return simd.minimum(simd.spread(a), b)


@inline
def _maximum(a: Vector, b: Vector) -> Vector:
    return simd.maximum(simd.spread(a), b)


@inline
def _skip(table: Pointer, count: float) -> Pointer:
    return simd.advance(table, int(count))


_MATHS = vars(simd) | vars(vectors) | {"term": _term, "like": _like, "minimum": _minimum, "maximum": _maximum}
_MATHS |= {"to_bits": simd.to_ints, "skip": _skip, "look_up": simd.gather}


def bind(source: Source, *namespaces: Mapping[str, Any]) -> Callable[..., Any]:
    """Traced primitives as a part of a kernel."""
    return inline(source.define(_MATHS, *namespaces))


pull = bind(dispatcher("pull", MAPS, ("x", "y")))
confine = bind(dispatcher("confine", EDGES, ("point", "cover")))
weigh = bind(dispatcher("weigh", FILTERS, ("distance",)))
