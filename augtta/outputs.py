"""What models return: a tensor, a tuple, a dict, or an object with ``logits``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_MAIN_KEYS = ("logits", "out", "heatmaps", "image_embeds", "pooler_output")


@dataclass(frozen=True)
class Outputs:
    """A model's output as entries by key, one of which is the main one."""

    kind: type
    entries: dict[Any, Any]
    main: Any
    """None for an output that stands alone."""

    @staticmethod
    def of(output: Any) -> "Outputs":
        if hasattr(output, "logits"):
            return Outputs(Tensor, {None: output.logits}, None)
        if isinstance(output, Mapping) and output:
            return Outputs(dict, dict(output), next((key for key in _MAIN_KEYS if key in output), next(iter(output))))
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
        ordered: Sequence[Any] = [values.get(key) for key in self.entries]
        if self.kind is dict:
            return dict(zip(self.entries, ordered, strict=True))
        return self.kind(*ordered) if hasattr(self.kind, "_fields") else self.kind(ordered)


def are_probabilities(scores: Tensor) -> Tensor:
    """For each row, whether its scores along axis 1 are a distribution, within their dtype's precision."""
    slack = max(1e-4, torch.finfo(scores.dtype).eps) if scores.is_floating_point() else 0
    return (scores.amin(1, keepdim=True) >= 0) & ((scores.sum(1, keepdim=True, dtype=torch.float32) - 1).abs() <= slack)


def as_logits(scores: Tensor) -> Tensor:
    """Float32 logits from logits or probabilities along axis 1, so that no softmax is taken twice."""
    wide = scores.float()
    return torch.where(are_probabilities(scores).all(), wide.clamp_min(torch.finfo(torch.float32).tiny).log(), wide)
