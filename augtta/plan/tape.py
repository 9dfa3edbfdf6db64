"""A tape: arithmetic for one sample, recorded once, which one compiled call runs for a whole batch.

Random numbers are a hash of a key and of their place on the tape. So a sample's draws depend on its key alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from augtta.jit import inline, kernel
from augtta.jit.simd import Pointer, advance, pointer

# An instruction is a row: its opcode, the register that it writes, three that it reads, and three whole numbers.
OPCODE, RESULT, OPERANDS, NUMBERS, COLUMNS = 0, 1, 2, 5, 8

ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, MINIMUM, MAXIMUM, LESS, LESS_EQUAL, EQUAL, WHERE = range(11)
FLOOR, RINT, SQRT, EXP, LOG, SIN, COS = range(11, 18)
CONSTANT = 18  # its index among the constants
SIDE = 19  # 0 for the image's height, 1 for its width
UNIFORM = 20  # its place among the draws; 1 if the whole batch shares it
GAMMA = 21  # the same. It reads its shape, which is 1 or more
STORE = 22  # a slot's offset, its width, and a column
REQUIRE = 23  # the index of the requirement

_BLOCK = 64
"""Samples that run together: enough to hide the cost of dispatch, and few enough for the registers to stay cached."""
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_NO_INDICES = np.empty(0, np.int64)


class Key(NamedTuple):
    """What a batch's random numbers are a hash of. Each tuple has five numbers."""

    batch: tuple[int, ...]
    """For draws that all samples share, and with its place for those of a sample that has no index."""
    samples: tuple[int, ...] = (0, 0, 0, 0, 0)
    """With its index, for the draws of a sample that has one."""
    indices: np.ndarray = _NO_INDICES
    """int64, for the first samples or for all."""


@dataclass(frozen=True)
class Slot:
    """Where a tape stores one array."""

    offset: int
    size: int
    """Both count the numbers of one sample."""
    before: tuple[int, ...]
    after: tuple[int, ...]
    """The shape on either side of the batch's axis."""


class Values(NamedTuple):
    """What a tape has stored for one batch."""

    numbers: np.ndarray
    samples: int

    def read(self, slot: Slot) -> np.ndarray:
        """One array, in float64."""
        start = slot.offset * self.samples
        return np.ndarray((*slot.before, self.samples, *slot.after), np.float64, self.numbers, start * 8)


@dataclass(frozen=True, eq=False)
class Tape:
    """Instructions, and what they refer to."""

    code: np.ndarray
    constants: np.ndarray
    registers: int
    size: int
    """How many numbers it stores for one sample."""
    requirements: Sequence[tuple[str, Sequence[Slot]]]
    """For each, the error's text, and the numbers that fill its fields."""

    def run(self, sizes: np.ndarray, key: Key) -> Values:
        """Draw for images of (B,2) sizes. Raises ValueError if a sample fails a requirement."""
        numbers, failed, sample = run_tape(self.code, self.constants, self.registers, self.size, sizes.copy(), *key)
        values = Values(numbers, len(sizes))
        if failed >= 0:
            message, slots = self.requirements[failed]
            raise ValueError(message.format(*(int(values.read(slot)[sample]) for slot in slots)))
        return values


@kernel
def run_tape(
    code: np.ndarray,
    constants: np.ndarray,
    registers: int,
    size: int,
    sizes: np.ndarray,
    batch_words: tuple[int, ...],
    sample_words: tuple[int, ...],
    indices: np.ndarray,
) -> tuple[np.ndarray, int, int]:
    count = len(sizes)
    block = min(count, _BLOCK)
    numbers = np.zeros(size * count)
    memory = np.empty((registers + 1) * block)
    keys = np.empty((2, block), np.uint64)  # each sample's own, and the batch's
    keys[1] = _hash(batch_words)
    by_place = _mix(_hash(batch_words))
    by_index = _mix(_hash(sample_words))
    for first in range(0, count, block):
        lanes = min(block, count - first)
        for lane in range(lanes):
            place = first + lane
            base, index = (by_index, indices[place]) if place < len(indices) else (by_place, place)
            keys[0, lane] = _mix(base + np.uint64(index) * _GOLDEN)
        for line in range(len(code)):
            row = advance(pointer(code), line * COLUMNS)
            opcode, number = row[OPCODE], advance(row, NUMBERS)
            out = advance(pointer(memory), row[RESULT] * block)
            a = advance(pointer(memory), row[OPERANDS] * block)
            if opcode <= WHERE:
                b = advance(pointer(memory), row[OPERANDS + 1] * block)
                _combine(opcode, out, a, b, advance(pointer(memory), row[OPERANDS + 2] * block), lanes)
            elif opcode <= COS:
                _map(opcode, out, a, lanes)
            elif opcode == STORE:
                target = advance(pointer(numbers), number[0] * count + first * number[1] + number[2])
                for lane in range(lanes):
                    target[lane * number[1]] = a[lane]
            elif opcode == CONSTANT:
                constant = constants[number[0]]
                for lane in range(lanes):
                    out[lane] = constant
            elif opcode == SIDE:
                for lane in range(lanes):
                    out[lane] = sizes[first + lane, number[0]]
            elif opcode == UNIFORM:
                own, draw = advance(pointer(keys), number[1] * block), number[0]
                for lane in range(lanes):
                    out[lane] = _uniform(own[lane], draw)
            elif opcode == GAMMA:
                for lane in range(lanes):
                    out[lane] = _gamma(_mix(keys[number[1], lane] ^ np.uint64(number[0] + 1)), a[lane])
            else:
                for lane in range(lanes):
                    if not a[lane]:
                        return numbers, number[0], first + lane
    return numbers, -1, 0


@inline
def _combine(opcode: int, out: Pointer, a: Pointer, b: Pointer, c: Pointer, lanes: int) -> None:
    if opcode == ADD:
        for lane in range(lanes):
            out[lane] = a[lane] + b[lane]
    elif opcode == SUBTRACT:
        for lane in range(lanes):
            out[lane] = a[lane] - b[lane]
    elif opcode == MULTIPLY:
        for lane in range(lanes):
            out[lane] = a[lane] * b[lane]
    elif opcode == DIVIDE:
        for lane in range(lanes):
            out[lane] = a[lane] / b[lane]
    elif opcode == POWER:
        for lane in range(lanes):
            out[lane] = a[lane] ** b[lane]
    elif opcode == MINIMUM:
        for lane in range(lanes):
            out[lane] = min(a[lane], b[lane])
    elif opcode == MAXIMUM:
        for lane in range(lanes):
            out[lane] = max(a[lane], b[lane])
    elif opcode == LESS:
        for lane in range(lanes):
            out[lane] = a[lane] < b[lane]
    elif opcode == LESS_EQUAL:
        for lane in range(lanes):
            out[lane] = a[lane] <= b[lane]
    elif opcode == EQUAL:
        for lane in range(lanes):
            out[lane] = a[lane] == b[lane]
    else:
        for lane in range(lanes):
            chosen, other = b[lane], c[lane]
            out[lane] = chosen if a[lane] else other


@inline
def _map(opcode: int, out: Pointer, a: Pointer, lanes: int) -> None:
    if opcode == FLOOR:
        for lane in range(lanes):
            out[lane] = np.floor(a[lane])
    elif opcode == RINT:
        for lane in range(lanes):
            out[lane] = np.rint(a[lane])
    elif opcode == SQRT:
        for lane in range(lanes):
            out[lane] = math.sqrt(a[lane])
    elif opcode == EXP:
        for lane in range(lanes):
            out[lane] = math.exp(a[lane])
    elif opcode == LOG:
        for lane in range(lanes):
            out[lane] = math.log(a[lane])
    elif opcode == SIN:
        for lane in range(lanes):
            out[lane] = math.sin(a[lane])
    else:
        for lane in range(lanes):
            out[lane] = math.cos(a[lane])


@inline
def _mix(bits: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def _hash(words: tuple[int, ...]) -> np.uint64:
    bits = np.uint64(0)
    for word in words:
        bits = _mix(bits + _GOLDEN) ^ np.uint64(word)
    return _mix(bits)


@inline
def _uniform(key: np.uint64, place: int) -> float:
    """In [0, 1)."""
    return np.int64(_mix(key + np.uint64(place + 1) * _GOLDEN) >> np.uint64(11)) * 2.0**-53


@inline
def _gamma(key: np.uint64, shape: float) -> float:
    """Marsaglia and Tsang's method (2000), which accepts more than 95% of its tries."""
    offset = shape - 1 / 3
    place = 0
    while True:
        normal = math.sqrt(-2 * math.log(1 - _uniform(key, place))) * math.cos(2 * math.pi * _uniform(key, place + 1))
        cube = (1 + normal / math.sqrt(9 * offset)) ** 3
        bound = normal**2 / 2 + offset * (1 - cube + math.log(max(cube, 1e-300)))
        if cube > 0 and math.log(1 - _uniform(key, place + 2)) < bound:
            return offset * cube
        place += 3
