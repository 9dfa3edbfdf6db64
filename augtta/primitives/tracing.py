"""From primitives to source code that both Numba and Triton compile.

A primitive is called on symbols, each of whose operations writes a line. So it may use helpers, constants and loops
freely, and needs no source file. Each executor says how the functions of `maths` are spelled in its language.
"""

import contextlib
import hashlib
import inspect
import itertools
import linecache
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from augtta.primitives.kinds import Kind, Kinds


class Source:
    """The text of one function, as it is being written.

    ``spellings`` has a format string for each function that is not simply called by its name. Besides those of
    `maths`, there are ``whole(term)``, ``like(value, variable)`` and the inputs of colour steps.
    """

    def __init__(self, name: str, parameters: str, spellings: Mapping[str, str]) -> None:
        self.name = name
        self._spellings = spellings
        self._lines = [f"def {name}({parameters}):"]
        self._depth = 1
        self._numbers = itertools.count()

    @property
    def digest(self) -> str:
        """A short name for the text."""
        return hashlib.sha256("\n".join(self._lines).encode()).hexdigest()[:8]

    def write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        """Indent what is written in this context under ``header``."""
        self.write(header)
        self._depth += 1
        yield
        self._depth -= 1

    def assign(self, expression: str) -> "Symbol":
        """A new variable."""
        symbol = Symbol(self, f"v{next(self._numbers)}")
        self.write(f"{symbol} = {expression}")
        return symbol

    def call(self, name: str, *arguments: Any) -> "Symbol":
        """A new variable for a function's result."""
        texts = [literal(argument) for argument in arguments]
        return self.assign(self._spellings.get(name, f"{name}({', '.join(texts)})").format(*texts))

    def cases(self, kinds: Mapping[int, Kind]) -> Iterator[tuple[Kind, list["Symbol"]]]:
        """Open a branch on the variable ``kind`` for each in turn, and read its terms from the variable ``terms``."""
        for index, kind in enumerate(kinds.values()):
            with self.block(f"{'elif' if index else 'if'} kind == {kind.number}:"):
                yield kind, [self.call("term", "terms", column) for column in range(len(kind.terms))]

    def update(self, names: tuple[str, ...], values: Any) -> None:
        """Give new values to variables, which keep their type and shape."""
        typed = [self.call("like", value, name) for name, value in zip(names, values, strict=True)]
        self.write(f"{', '.join(names)} = {', '.join(map(str, typed))}")

    def define(self, *namespaces: Mapping[str, Any]) -> Callable[..., Any]:
        """The function, which finds the names that it calls in ``namespaces``."""
        lines = [f"{line}\n" for line in self._lines]
        file = f"<augtta {self.name} {self.digest}>"
        linecache.cache[file] = (0, None, lines, file)  # where Triton and tracebacks look for source
        names = {name: value for space in namespaces for name, value in space.items() if not name.startswith("_")}
        names["__name__"] = __name__
        exec(compile("".join(lines), file, "exec"), names)
        return names[self.name]


@dataclass(frozen=True, eq=False)
class Symbol:
    """A variable in a `Source`."""

    source: Source
    name: str

    __array_ufunc__ = None  # so that NumPy's scalars leave an operation to the symbol

    def __str__(self) -> str:
        return self.name

    def __neg__(self) -> "Symbol":
        return self.source.assign(f"{self} * -1")

    def __bool__(self) -> bool:
        raise TypeError("A primitive cannot branch on a pixel or a term. Use where, minimum or maximum, and & or |.")


def _operator(pattern: str) -> Callable[[Symbol, Any], Symbol]:
    return lambda symbol, other: symbol.source.assign(pattern.format(symbol, literal(other)))


_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "and": "&", "or": "|", "xor": "^", "rshift": ">>"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
for _name, _sign in (_ARITHMETIC | _COMPARISONS).items():
    setattr(Symbol, f"__{_name}__", _operator(f"{{0}} {_sign} {{1}}"))
for _name, _sign in _ARITHMETIC.items():
    setattr(Symbol, f"__r{_name}__", _operator(f"{{1}} {_sign} {{0}}"))


def literal(value: Any) -> str:
    """A symbol, a name or a number as source."""
    return str(value) if isinstance(value, Symbol | int | str) else repr(float(value)).replace("inf", "1e999")


def trace(function: Callable[..., Any], spellings: Mapping[str, str]) -> Source:
    """One function that has one result."""
    names = inspect.signature(function).parameters
    source = Source(function.__name__, ", ".join(names), spellings)
    source.write(f"return {function(*(Symbol(source, name) for name in names))}")
    return source


def dispatcher(kinds: Kinds, results: tuple[str, ...], spellings: Mapping[str, str], last: int | None = None) -> Source:
    """A function of ``kind, terms, *inputs``, for the kinds up to ``last``. The ``results`` are among the inputs.

    Any other kind leaves them as they are.
    """
    source = Source(
        kinds.family.replace(" ", "_") + str(last or ""), ", ".join(["kind", "terms", *kinds.inputs]), spellings
    )
    inputs = {name: Symbol(source, name) for name in kinds.inputs}
    for kind, terms in source.cases({number: kinds[number] for number in kinds if last is None or number <= last}):
        values = kind(inputs, terms)
        source.update(results, values if isinstance(values, tuple) else [values])
    source.write(f"return {', '.join(results)}")
    return source
