"""A source op as a converter sees it: no argument can be ignored."""

import inspect
from typing import Any

_UNKNOWN = object()


class Settings:
    """Gives an op's attributes, and remembers which were read.

    An argument of the op's constructor that is neither read nor at its default is left over, and the op then runs in
    its own library. So a converter only has to read what it can express.
    """

    def __init__(self, op: Any) -> None:
        self.op = op
        self.name: str = type(op).__name__
        self._consumed: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        self._consumed.add(name)
        return getattr(self.op, name)

    def consume(self, *names: str) -> None:
        """Count arguments as read that the op keeps under other names, or that cannot change the result."""
        self._consumed.update(names)

    def left_over(self) -> list[str]:
        """The names of the arguments that would be lost."""
        parameters = inspect.signature(type(self.op).__init__).parameters.values()
        named = [p for p in list(parameters)[1:] if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        return [p.name for p in named if p.name not in self._consumed and not self._is_default(p)]

    def _is_default(self, parameter: inspect.Parameter) -> bool:
        value = getattr(self.op, parameter.name, _UNKNOWN)
        return isinstance(value, str | int | float | None) and value == parameter.default
