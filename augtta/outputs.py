"""What models return: a tensor, a tuple, a dict, or an object with ``logits``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Outputs:
    """A model's output as entries by key, one of which is the main one."""

    kind: type
    entries: dict[Any, Any]
    main: Any
    """None for an output that stands alone."""

    @staticmethod
    def of(output: Any, preferred: Sequence[str] = ()) -> "Outputs":
        """In a dict, the main key is the first there is of ``preferred``, ``logits`` and ``out``, or its own first."""
        if hasattr(output, "logits"):
            return Outputs(Tensor, {None: output.logits}, None)
        if isinstance(output, Mapping) and output:
            return Outputs(
                dict,
                dict(output),
                next((key for key in (*preferred, "logits", "out") if key in output), next(iter(output))),
            )
        if isinstance(output, tuple | list) and output:
            return Outputs(type(output), dict(enumerate(output)), 0)
        return Outputs(Tensor, {None: output}, None)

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

    def form(self) -> "Outputs":
        """Without the values, which would stay in memory."""
        return Outputs(self.kind, dict.fromkeys(self.entries), self.main)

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


def are_probabilities(scores: Tensor) -> Tensor:
    """Whether all finite rows along axis 1 are distributions, within the precision that they were computed in."""
    low, top, total = scores.amin(1), scores.amax(1).float(), scores.sum(1, dtype=torch.float32)
    slack = torch.where(top.half() == top, 1e-3, 1e-4).masked_fill(top.bfloat16() == top, 8e-3)
    return (((low >= 0) & ((total - 1).abs() <= slack)) | total.isnan()).all()


def as_logits(scores: Tensor) -> Tensor:
    """Float32 logits from logits or probabilities along axis 1, so that no softmax is taken twice."""
    wide = scores.float()
    return torch.where(are_probabilities(wide), wide.clamp_min(torch.finfo(torch.float32).tiny).log(), wide)
