"""NumPy arrays whose numbers are not known yet. Ordinary NumPy code records its arithmetic when it is given them.

So one function draws for a real batch, or is compiled, as a batch of one symbolic sample. The functions at the end
stand in for what NumPy would do by looking at the numbers, and take both kinds of array.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from augtta.plan import tape
from augtta.plan.recording import FLAGS, OPCODES, Number, Recording, Variable, compute, outcomes_of


def _where(condition: Number, chosen: Number, other: Number) -> Number:
    return compute(tape.WHERE, condition, chosen, other)


def _flag(number: Number) -> Number:
    if not (outcomes := outcomes_of(number)) or not outcomes <= FLAGS:
        raise TypeError("In a lowering, &, | and ~ take flags, and not the bits of numbers.")
    return number


_SCALAR: dict[str, Callable[..., Number]] = {
    **{function.__name__: functools.partial(compute, opcode) for function, opcode in OPCODES.items()},
    "logical_and": lambda a, b: _where(a, b, 0),
    "logical_or": lambda a, b: _where(a, 1, b),
    "logical_not": lambda a: _where(a, 0, 1),
    "bitwise_and": lambda a, b: _where(_flag(a), _flag(b), 0),
    "bitwise_or": lambda a, b: _where(_flag(a), 1, _flag(b)),
    "invert": lambda a: _where(_flag(a), 0, 1),
}
"""NumPy's ufuncs by name, on single numbers."""
_DERIVED: dict[str, Callable[..., Any]] = {
    "negative": lambda a: 0 - a,
    "absolute": lambda a: np.maximum(a, -a),
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "greater": lambda a, b: np.less(b, a),
    "greater_equal": lambda a, b: np.less_equal(b, a),
    "not_equal": lambda a, b: ~np.equal(a, b),
    "ceil": lambda a: -np.floor(-a),
    "trunc": lambda a: np.where(a < 0, np.ceil(a), np.floor(a)),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * (a // b),
    "clip": lambda a, low, high: np.minimum(np.maximum(a, low), high),
    "radians": lambda a: a * (math.pi / 180),
    "tan": lambda a: np.sin(a) / np.cos(a),
    "log1p": lambda a: np.log(1 + a),
    "matmul": lambda a, b: (a[..., None] * b[..., None, :, :]).sum(-2),
}
"""And those that others make up, on arrays."""


class Symbolic(np.ndarray):
    """An array of numbers and `Variable`s. Flags and whole numbers are floats too."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        name = ufunc.__name__
        result: np.ndarray
        if method == "reduce" and name in _SCALAR and options.get("axis") is not None:
            reducing = np.frompyfunc(_SCALAR[name], 2, 1).reduce
            result = symbolic(reducing(_plain(inputs[0]), options["axis"], keepdims=options.get("keepdims", False)))
        elif method == "__call__" and name in _SCALAR:
            result = _each(_SCALAR[name], *inputs)
        elif method == "__call__" and name in _DERIVED:
            result = _DERIVED[name](*map(symbolic, inputs))
        else:
            raise TypeError(f"A lowering cannot use np.{name}.{method}; it computes for one sample at a time.")
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where:
            return _each(_where, *args)
        result = super().__array_function__(function, types, args, kwargs)
        return symbolic(result) if isinstance(result, np.ndarray) and result.dtype == object else result

    def astype(self, dtype: DTypeLike, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        kind = np.dtype(dtype).kind
        return self != 0 if kind == "b" else np.trunc(self) if kind in "iu" else self

    def round(self, decimals: int = 0, out: None = None) -> Any:  # type: ignore[override]
        return np.rint(self * 10**decimals) / 10**decimals


def _plain(array: Any) -> np.ndarray:
    return np.asarray(array, object)


def _each(function: Callable[..., Number], *arrays: Any) -> "Symbolic":
    return symbolic(np.frompyfunc(function, len(arrays), 1)(*map(_plain, arrays)))


def symbolic(array: Any) -> Symbolic:
    """Any numbers and variables as such an array."""
    return _plain(array).view(Symbolic)


class SymbolicGenerator:
    """What `Draw` uses of NumPy's generator. With ``shared``, all samples of a batch get the same numbers."""

    def __init__(self, recording: Recording, shared: bool) -> None:
        self._recording = recording
        self._shared = shared

    def random(self, shape: Sequence[int]) -> Symbolic:
        return _each(lambda _: self._recording.draw(tape.UNIFORM, self._shared), np.empty(shape))

    def standard_gamma(self, alpha: float, shape: Sequence[int]) -> Symbolic:
        return _each(lambda _: self._recording.draw(tape.GAMMA, self._shared, float(alpha)), np.empty(shape))


def unknown_sizes(recording: Recording) -> Symbolic:
    """(1,2): the height and the width that a tape is run with."""
    return symbolic([[recording.variable(tape.SIDE, numbers=(axis,)) for axis in range(2)]])


def zeros(shape: tuple[int, ...], dtype: DTypeLike, *contents: Any) -> np.ndarray:
    """Zeros that can take ``contents``, and so are symbolic if any of those is."""
    if any(isinstance(own, Symbolic) for own in contents):
        return symbolic(np.zeros(shape))
    return np.zeros(shape, dtype)


def outcomes(array: np.ndarray) -> frozenset[float]:
    """All values that an array of kinds, modes or flags can hold."""
    known = [outcomes_of(number) for number in _plain(array).flat]
    if None in known:
        raise TypeError("In a lowering, a kind or an edge mode must be a constant, or chosen among such by np.where.")
    return frozenset().union(*known)  # type: ignore[arg-type]


def always(flags: np.ndarray) -> bool:
    """Whether all flags are set, whatever is drawn."""
    return 0 not in outcomes(flags)


def pick(options: Sequence[ArrayLike], index: np.ndarray) -> np.ndarray:
    """``options[index]``, number by number. The index broadcasts against each option."""
    chosen = np.where(index == 0, options[0], options[-1])
    for number, option in enumerate(options[1:-1], 1):
        chosen = np.where(index == number, option, chosen)
    return chosen


def ranks(values: np.ndarray) -> np.ndarray:
    """Each value's place if the last axis were sorted."""
    own, other = values[..., :, None], values[..., None, :]
    earlier = np.tri(values.shape[-1], k=-1, dtype=bool)
    return np.where(earlier, other <= own, np.where(earlier.T, other < own, False)).sum(-1)


def require(condition: np.ndarray, message: str, *fields: np.ndarray) -> None:
    """Raise ValueError for a sample whose (B,) ``condition`` fails. Its whole ``fields`` fill the message's ``{}``."""
    if not isinstance(condition, Symbolic) and not np.all(condition):
        raise ValueError(message.format(*(int(field[np.argmin(condition)]) for field in fields)))
    if isinstance(condition, Symbolic) and isinstance(own := condition[0], Variable):
        own.recording.require(own, message, list(fields))
    elif isinstance(condition, Symbolic):
        require(np.array([own], bool), message, *fields)
