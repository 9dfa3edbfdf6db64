"""Telling cheaply whether ops have been edited since they were compiled."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from torch import Tensor, nn

from augtta.ops import SomeOf
from augtta.pipeline.lowering.registry import SPECS, Spec

_HOOKS_AND_MODE = set(vars(nn.Module())) - {"_modules", "_buffers"}
_OF_THE_LAST_CALL = ("_params", "_transform_matrix", "_lazy_matrix_args")
"""How the names start under which Kornia keeps it."""
_OF_ANY_OP = ("p", "p_batch", "same_on_batch")
"""All that the compiler reads of an op that runs in its own library."""
_VERSION = operator.attrgetter("_version")


class Snapshot:
    """Readings of the ops' attributes, of the containers among those, and of their tensors' versions.

    Taking them again and comparing is done in C, mostly by identity.
    """

    def __init__(self, ops: Iterable[nn.Module]) -> None:
        self._readers: list[Callable[[Any], Any]] = []
        self._subjects: list[Any] = []
        self._seen: set[int] = set()
        for op in ops:
            self._watch_op(op)
        self._readings = self._read()

    def holds(self) -> bool:
        """Whether nothing has changed."""
        try:
            return self._read() == self._readings
        except (KeyError, RuntimeError, ValueError):  # an entry is gone, or an array was compared with its successor
            return False

    def _read(self) -> list[Any]:
        return list(map(operator.call, self._readers, self._subjects))

    def _add(self, reader: Callable[[Any], Any], subject: Any) -> None:
        self._readers.append(reader)
        self._subjects.append(subject)

    def _watch_op(self, op: nn.Module) -> None:
        if isinstance(op, SomeOf) or SPECS.get(type(op), Spec()).lower:
            self._watch(op)
        else:
            self._watch_entries(vars(op), [name for name in _OF_ANY_OP if name in vars(op)])

    def _watch_entries(self, entries: dict[Any, Any], keys: list[Any]) -> None:
        if keys:
            self._add(operator.itemgetter(*keys), entries)
            self._add(len, entries)
        for key in keys:
            self._watch(entries[key])

    def _watch(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, nn.ModuleList):
            self._add(lambda modules: list(modules.values()), value._modules)
            for op in value:
                self._watch_op(op)
        elif isinstance(value, nn.Module):
            names = [name for name in vars(value) if not name.startswith(_OF_THE_LAST_CALL)]
            self._watch_entries(vars(value), [name for name in names if name not in _HOOKS_AND_MODE])
        elif isinstance(value, dict):
            self._watch_entries(value, list(value))
        elif isinstance(value, list | tuple):
            if isinstance(value, list):
                self._add(list, value)
            for item in value:
                self._watch(item)
        elif isinstance(value, np.ndarray):
            self._add(np.ndarray.tobytes, value)
        elif isinstance(value, Tensor):
            self._add(Tensor.tolist if value.is_inference() else _VERSION, value)
