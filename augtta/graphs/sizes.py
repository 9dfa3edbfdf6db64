"""Arithmetic on an image's height and width, recorded by the NumPy code that plans, and repeated in a graph."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from augtta.plan import tape
from augtta.plan.recording import Number, Recording, Variable, compute
from augtta.plan.symbolic import symbolic, unknown_sizes
from augtta.plan.tape import Slot, Tape

Whole = Any
"""An int, or a ``torch.SymInt``."""
Ratio = tuple[Whole, Whole]
"""A numerator and a positive denominator."""

_INFINITY = (1, 0)
_LARGEST_DENOMINATOR = 10_000
"""Of a constant. The slack that a plan adds against the rounding of floats then becomes 0."""


class Sizes:
    """The sizes of a (B,C,H,W) batch that is being exported, and what is computed from them.

    Planning code runs on `of_images`. Its results become tensors, or whole numbers for the shapes of tensors.
    """

    def __init__(self, images: Tensor) -> None:
        self.device = images.device
        self._sides = images.shape[2:]
        unknown = unknown_sizes(Recording())[0]
        sides = [side if isinstance(side, int) else unknown[axis] for axis, side in enumerate(self._sides)]
        self.of_images = symbolic([sides])
        """(1,2) the height and the width, as variables unless they are fixed."""
        self._tensors: dict[Number, Tensor] = {}
        self._ratios: dict[Number, Ratio] = {}
        self._wholes: dict[Variable, Whole] = {}

    def tensor(self, number: Number) -> Tensor:
        """In float64, as a plan computes it."""
        if number not in self._tensors:
            if isinstance(number, Variable) and number.opcode != tape.SIDE:
                value = _ON_TENSORS[number.opcode](*map(self.tensor, number.operands)).double()
            else:
                plain = self._sides[number.numbers[0]] if isinstance(number, Variable) else float(number)
                value = torch.full((), plain, dtype=torch.float64, device=self.device)
            self._tensors[number] = value
        return self._tensors[number]

    def whole(self, number: Number) -> Whole:
        """A length. It is computed in fractions, since runtimes have only integers for shapes."""
        if not isinstance(number, Variable):
            return int(number)
        if number not in self._wholes:
            self._wholes[number] = _floor(*self._ratio(number))
        return self._wholes[number]

    def centres(self, length: Whole) -> Tensor:
        """Those of so many pixels along an axis, in float64."""
        return torch.arange(length, device=self.device).double() + 0.5

    def _ratio(self, number: Number) -> Ratio:
        if not isinstance(number, Variable):
            if number == math.inf:
                return _INFINITY
            return Fraction(number).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
        if number.opcode == tape.SIDE:
            return self._sides[number.numbers[0]], 1
        if number not in self._ratios:
            if number.opcode not in _ON_RATIOS:
                raise ValueError("A size that takes roots, powers or angles to compute cannot be exported.")
            self._ratios[number] = _ON_RATIOS[number.opcode](*map(self._ratio, number.operands))
        return self._ratios[number]

    def replay(self, recorded: Tape) -> Callable[[Slot], np.ndarray]:
        """What a tape stores for these images, by slot. Its draws must have no effect."""
        registers: dict[int, Number] = {}
        stored = symbolic(np.zeros(recorded.size))
        for row in recorded.code.tolist():
            opcode, number = row[tape.OPCODE], row[tape.NUMBERS :]
            operands = row[tape.OPERANDS : tape.NUMBERS]
            if opcode == tape.STORE:
                stored[number[0] + number[2]] = registers[operands[0]]
            elif opcode == tape.CONSTANT:
                registers[row[tape.RESULT]] = float(recorded.constants[number[0]])
            elif opcode == tape.SIDE:
                registers[row[tape.RESULT]] = self.of_images[0, number[0]]
            elif opcode in (tape.UNIFORM, tape.GAMMA):
                registers[row[tape.RESULT]] = 0.5
            elif opcode != tape.REQUIRE:
                count = 3 if opcode == tape.WHERE else 2 if opcode < tape.WHERE else 1
                registers[row[tape.RESULT]] = compute(opcode, *(registers[own] for own in operands[:count]))
        return lambda slot: stored[slot.offset : slot.offset + slot.size].reshape(*slot.before, 1, *slot.after)


_ON_TENSORS: dict[int, Callable[..., Tensor]] = {
    tape.ADD: torch.add,
    tape.SUBTRACT: torch.sub,
    tape.MULTIPLY: torch.mul,
    tape.DIVIDE: torch.div,
    tape.POWER: torch.pow,
    tape.MINIMUM: torch.minimum,
    tape.MAXIMUM: torch.maximum,
    tape.LESS: torch.lt,
    tape.LESS_EQUAL: torch.le,
    tape.EQUAL: torch.eq,
    tape.WHERE: lambda flag, chosen, other: torch.where(flag != 0, chosen, other),
    tape.FLOOR: torch.floor,
    tape.RINT: torch.round,
    tape.SQRT: torch.sqrt,
    tape.EXP: torch.exp,
    tape.LOG: torch.log,
    tape.SIN: torch.sin,
    tape.COS: torch.cos,
}


def surely_equal(a: Whole, b: Whole) -> bool:
    """Whether they are for all images, which ties the graph to none."""
    return statically_known_true(a == b)


def _floor(numerator: Whole, denominator: Whole) -> Whole:
    """ONNX's division rounds towards 0, so it gets no negative numerator that leaves a remainder."""
    if surely_equal(denominator, 1):
        return numerator
    if statically_known_true(numerator >= 0):
        return numerator // denominator
    if statically_known_true(numerator <= 0):
        return 0 - (denominator - 1 - numerator) // denominator
    return (numerator - numerator % denominator) // denominator


def _rounded(a: Ratio) -> Ratio:
    """A half goes to the even neighbour."""
    n, d = a
    return a if surely_equal(d, 1) else (_floor(2 * n + d, 4 * d) + _floor(2 * n + 3 * d - 1, 4 * d), 1)


def _in_common(a: Ratio, b: Ratio) -> tuple[Whole, Whole, Whole]:
    """Both numerators, and their denominator."""
    return (a[0], b[0], a[1]) if surely_equal(a[1], b[1]) else (a[0] * b[1], b[0] * a[1], a[1] * b[1])


def _on_numerators(function: Callable[[Whole, Whole], Whole]) -> Callable[[Ratio, Ratio], Ratio]:
    def on_ratios(a: Ratio, b: Ratio) -> Ratio:
        first, second, denominator = _in_common(a, b)
        return function(first, second), denominator

    return on_ratios


def _minimum(a: Ratio, b: Ratio) -> Ratio:
    return b if a is _INFINITY else a if b is _INFINITY else _on_numerators(torch.sym_min)(a, b)


def _less(a: Ratio, b: Ratio) -> Whole:
    first, second, _ = _in_common(a, b)
    return 0 if statically_known_true(first >= second) else torch.sym_min(torch.sym_max(second - first, 0), 1)


def _where(flag: Ratio, chosen: Ratio, other: Ratio) -> Ratio:
    first, second, denominator = _in_common(chosen, other)
    if surely_equal(flag[0], 0) or surely_equal(first, second):
        return other
    return second + flag[0] * (first - second), denominator


_ON_RATIOS: dict[int, Callable[..., Ratio]] = {
    tape.ADD: _on_numerators(lambda a, b: a + b),
    tape.SUBTRACT: _on_numerators(lambda a, b: a - b),
    tape.MULTIPLY: lambda a, b: (a[0] * b[0], a[1] * b[1]),
    tape.DIVIDE: lambda a, b: a if a is _INFINITY else (a[0] * b[1], a[1] * b[0]),
    tape.MINIMUM: _minimum,
    tape.MAXIMUM: _on_numerators(torch.sym_max),
    tape.LESS: lambda a, b: (_less(a, b), 1),
    tape.LESS_EQUAL: lambda a, b: (1 - _less(b, a), 1),
    tape.EQUAL: lambda a, b: (1 - _less(a, b) - _less(b, a), 1),
    tape.WHERE: _where,
    tape.FLOOR: lambda a: (_floor(*a), 1),
    tape.RINT: _rounded,
}
