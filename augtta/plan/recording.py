"""Recording arithmetic on numbers that are not known yet, and turning it into a `Tape`."""

import collections
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from augtta.plan import tape
from augtta.plan.tape import Slot, Tape

_FUNCTIONS: dict[int, Any] = {
    tape.ADD: np.add,
    tape.SUBTRACT: np.subtract,
    tape.MULTIPLY: np.multiply,
    tape.DIVIDE: np.divide,
    tape.POWER: np.power,
    tape.MINIMUM: np.minimum,
    tape.MAXIMUM: np.maximum,
    tape.LESS: np.less,
    tape.LESS_EQUAL: np.less_equal,
    tape.EQUAL: np.equal,
    tape.FLOOR: np.floor,
    tape.RINT: np.rint,
    tape.SQRT: np.sqrt,
    tape.EXP: np.exp,
    tape.LOG: np.log,
    tape.SIN: np.sin,
    tape.COS: np.cos,
}
OPCODES = {function: opcode for opcode, function in _FUNCTIONS.items()}
_NEUTRAL_FIRST = {tape.ADD: 0, tape.MULTIPLY: 1, tape.MINIMUM: np.inf, tape.MAXIMUM: -np.inf}
_NEUTRAL_SECOND = _NEUTRAL_FIRST | {tape.SUBTRACT: 0, tape.DIVIDE: 1, tape.POWER: 1}
FLAGS = frozenset([0.0, 1.0])


@dataclass(frozen=True, eq=False)
class Variable:
    """A number that differs from sample to sample, as the instruction that computes it."""

    recording: "Recording"
    opcode: int
    operands: tuple["Number", ...] = ()
    numbers: tuple[int, ...] = ()
    outcomes: frozenset[float] | None = None
    """All values that it can have, if they are few and known."""

    def __bool__(self) -> bool:
        raise TypeError(
            "A lowering runs once for all batches, so it cannot branch on a size or a draw, nor index with one. "
            "Use np.where, or augtta.plan.symbolic's pick and require."
        )

    __float__ = __int__ = __index__ = __bool__


Number = Variable | float


def outcomes_of(number: Number) -> frozenset[float] | None:
    """See `Variable.outcomes`."""
    return number.outcomes if isinstance(number, Variable) else frozenset([float(number)])


def compute(opcode: int, *given: Number) -> Number:
    """The result of one instruction. It is recorded only if the result is not known already."""
    operands = tuple(own if isinstance(own, Variable) else float(own) for own in given)
    first, last = operands[0], operands[-1]
    recording = next((own.recording for own in operands if isinstance(own, Variable)), None)
    outcomes = FLAGS if opcode in (tape.LESS, tape.LESS_EQUAL, tape.EQUAL) else None
    if opcode == tape.WHERE:
        if not isinstance(first, Variable) or operands[1] == last:
            return operands[1] if isinstance(first, Variable) or first else last
        chosen, other = outcomes_of(operands[1]), outcomes_of(last)
        outcomes = chosen | other if chosen and other else None
    if recording is None:
        with np.errstate(all="ignore"):
            return float(_FUNCTIONS[opcode](*operands))
    if opcode == tape.MULTIPLY and 0 in operands:
        return 0.0
    if first == _NEUTRAL_FIRST.get(opcode):
        return last
    if last == _NEUTRAL_SECOND.get(opcode):
        return first
    return recording.variable(opcode, operands, outcomes=outcomes)


class Recording:
    """Makes variables, and collects what the next tape is to store and to require."""

    def __init__(self) -> None:
        self.message_form = "{}"
        """What the message of a requirement that is recorded now is put into."""
        self._variables: dict[tuple, Variable] = {}
        self._draws = itertools.count()
        self._start_tape()

    def _start_tape(self) -> None:
        self._effects: list[Variable] = []
        self._requirements: list[tuple[str, list[Slot]]] = []
        self._size = 0

    def variable(
        self,
        opcode: int,
        operands: tuple[Number, ...] = (),
        numbers: tuple[int, ...] = (),
        outcomes: frozenset[float] | None = None,
    ) -> Variable:
        """The same instruction gives the same variable, and so runs once."""
        made = Variable(self, opcode, operands, numbers, outcomes)
        return self._variables.setdefault((opcode, operands, numbers), made)

    def draw(self, opcode: int, shared: bool, *operands: Number) -> Variable:
        """A new random number."""
        return self.variable(opcode, operands, (next(self._draws), shared))

    def store(self, array: np.ndarray, axis: int = 0) -> Slot:
        """Have the tape store an array, whose ``axis`` is the batch's."""
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        slot = Slot(self._size, array.size, before, after)
        width = int(np.prod(after))
        for index, number in enumerate(np.asarray(array, object).flat):
            row, column = divmod(index, width)
            if number != 0:  # the tape starts from zeros
                self._effects.append(self.variable(tape.STORE, (number,), (slot.offset + row * width, width, column)))
        self._size += slot.size
        return slot

    def require(self, condition: Variable, message: str, fields: list[np.ndarray]) -> None:
        """Have the tape raise for a sample whose ``condition`` is 0."""
        self._requirements.append((self.message_form.format(message), [self.store(field) for field in fields]))
        self._effects.append(self.variable(tape.REQUIRE, (condition,), (len(self._requirements) - 1,)))

    def finish(self) -> Tape:
        """The tape for all that was stored and required since the last one. What nothing needs is left out."""
        order = list(_in_order(self._effects))
        uses = collections.Counter(own for number in order for own in _operands(number))
        constants = [number for number in order if not isinstance(number, Variable)]
        constant_index = {number: index for index, number in enumerate(constants)}
        registers: dict[Number, int] = {}
        free: list[int] = []
        fresh = itertools.count()
        code = np.zeros((len(order), tape.COLUMNS), np.int64)
        for row, number in zip(code, order, strict=True):
            registers[number] = row[tape.RESULT] = free.pop() if free else next(fresh)
            row[tape.OPCODE] = number.opcode if isinstance(number, Variable) else tape.CONSTANT
            numbers = number.numbers if isinstance(number, Variable) else (constant_index[number],)
            row[tape.NUMBERS : tape.NUMBERS + len(numbers)] = numbers
            for column, operand in enumerate(_operands(number), tape.OPERANDS):
                row[column] = registers[operand]
                uses[operand] -= 1
            free += [registers[own] for own in dict.fromkeys((number, *_operands(number))) if not uses[own]]
        finished = Tape(code, np.array(constants, np.float64), next(fresh), self._size, self._requirements)
        self._start_tape()
        return finished


def _operands(number: Number) -> tuple[Number, ...]:
    return number.operands if isinstance(number, Variable) else ()


def _in_order(effects: list[Variable]) -> Iterator[Number]:
    """Each number after its operands. Long pipelines are too deep for recursion."""
    done: set[Number] = set()
    stack: list[Number] = list(reversed(effects))
    while stack:
        if missing := [own for own in _operands(stack[-1]) if own not in done]:
            stack += reversed(missing)
        elif (number := stack.pop()) not in done:
            done.add(number)
            yield number
