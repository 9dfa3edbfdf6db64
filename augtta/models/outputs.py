"""What models return: a tensor, a tuple, a dict, or an object with ``logits``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class ModelOutput:
    """A model's output as entries by key, one of which is the main one."""

    kind: type
    entries: dict[Any, Any]
    main: Any
    """None for an output that stands alone."""

    @staticmethod
    def of(output: Any, preferred: Sequence[str] = (), named: int | str | None = None) -> "ModelOutput":
        """The main key is ``named``; or the first there is of ``preferred``, ``logits`` and ``out``; or the first."""
        if named is not None:
            return ModelOutput._naming(output, named)
        if hasattr(output, "logits"):
            return ModelOutput(Tensor, {None: output.logits}, None)
        if isinstance(output, Mapping) and output:
            return ModelOutput(
                dict,
                dict(output),
                next((key for key in (*preferred, "logits", "out") if key in output), next(iter(output))),
            )
        if isinstance(output, tuple | list) and output:
            return ModelOutput(type(output), dict(enumerate(output)), 0)
        return ModelOutput(Tensor, {None: output}, None)

    @staticmethod
    def _naming(output: Any, main: int | str) -> "ModelOutput":
        if isinstance(output, Mapping) and main in output:
            return ModelOutput(dict, dict(output), main)
        if isinstance(output, tuple | list):
            keys = {name: index for index, name in enumerate(getattr(output, "_fields", ()))}
            keys |= {index: index % len(output) for index in range(-len(output), len(output))}
            if main in keys:
                return ModelOutput(type(output), dict(enumerate(output)), keys[main])
        entries = list(output) if isinstance(output, Mapping) else list(ModelOutput.of(output).entries)
        raise ValueError(f"output={main!r} is not among the model's outputs, {entries}.")

    @property
    def scores(self) -> Any:
        """The main entry."""
        return self.entries[self.main]

    def tensors(self, total: int, rows: slice) -> dict[Any, Tensor]:
        """Some rows of the entries that are not None, each of which must have ``total`` rows."""
        for key, value in self.entries.items():
            if (value is not None or key == self.main) and not (
                isinstance(value, Tensor) and value.shape[:1] == (total,)
            ):
                given = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
                raise ValueError(
                    f"The model's output{'' if key is None else f' {key!r}'} is not a tensor with a row for each "
                    f"image, so it cannot be merged: for {total} pictures it gave {given}. A detector needs task=."
                )
        return {key: value[rows] for key, value in self.entries.items() if value is not None}

    def check_main(self, model: nn.Module, narrowest: int = 2) -> None:
        """Refuse to take the first entry for the class scores if another, ``narrowest`` wide or more, may be them."""
        if self.main in (None, "logits", "out") or getattr(self.scores, "ndim", 0) < 2:
            return
        own = self.scores.shape[1]
        alike = (value for value in self.entries.values() if getattr(value, "ndim", 0) == self.scores.ndim)
        widths = {value.shape[1] for value in alike if value.shape[1] >= narrowest} | {own}
        if len(widths) == 1:
            return
        head = _head_width(model)
        if own != (head if head in widths else min(widths)):
            shapes = {key: tuple(value.shape) for key, value in self.entries.items() if isinstance(value, Tensor)}
            raise ValueError(
                f"The model returns several outputs, {shapes}, and the first may not hold the class scores. "
                "Give TTA the index or the key of the one that does as output=, or return that one alone."
            )

    def form(self) -> "ModelOutput":
        """Without the values, which would stay in memory."""
        return ModelOutput(self.kind, dict.fromkeys(self.entries), self.main)

    def rebuild(self, values: Mapping[Any, Any]) -> Any:
        """Other values in the same form."""
        if self.main is None:
            return values[None]
        ordered = [values.get(key) for key in self.entries]
        if self.kind is dict:
            return dict(zip(self.entries, ordered, strict=True))
        return rebuild(self.kind, ordered)


def rebuild(kind: type, items: list[Any]) -> Any:
    """A list, tuple or named tuple of this kind."""
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def _head_width(model: nn.Module) -> int | None:
    """The number of classes that a model states, or else the width of its last layer."""
    if isinstance(stated := getattr(model, "num_classes", None), int):
        return stated
    layers = [module for module in model.modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    if not layers:
        return None
    return layers[-1].out_features if isinstance(layers[-1], nn.Linear) else layers[-1].out_channels
