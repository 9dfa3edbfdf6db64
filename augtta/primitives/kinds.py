"""Tables of kinds. A row of a plan names its primitive by a number, and a table says what the number stands for."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Kind:
    """One primitive."""

    number: int
    function: Callable[..., Any]
    inputs: tuple[str, ...]
    """The parameters that the executor supplies."""
    terms: tuple[str, ...]
    """The other parameters, in the order in which a row holds them."""

    @staticmethod
    def of(number: int, function: Callable[..., Any], known_inputs: Collection[str]) -> "Kind":
        """Sort a function's parameters by their names."""
        names = inspect.signature(function).parameters
        inputs = tuple(name for name in names if name in known_inputs)
        return Kind(number, function, inputs, tuple(name for name in names if name not in inputs))

    def __call__(self, inputs: Mapping[str, Any], terms: Sequence[Any] = ()) -> Any:
        """Call the function on those of the inputs and of a row's terms that it takes."""
        own_terms = dict(zip(self.terms, terms, strict=False))
        return self.function(**{name: inputs[name] for name in self.inputs}, **own_terms)


class Kinds(dict[int, Kind]):
    """The primitives of one family, by number."""

    def __init__(self, family: str, inputs: Collection[str], first: int = 1) -> None:
        self.family = family
        self.inputs = inputs
        self.first = first

    def add(self, function: Callable[..., Any]) -> Kind:
        """A decorator that gives a function the next number."""
        number = self.first + len(self)
        self[number] = Kind.of(number, function, self.inputs)
        return self[number]

    def __missing__(self, number: float) -> Kind:
        raise ValueError(f"{number:g} is not the number of any kind of {self.family}.")
