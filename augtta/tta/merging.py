"""Merging a model's outputs over views, as they come, in float32."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

MERGES = ("probs", "logits")
ACTIVATIONS = ("auto", "softmax", "none")


@dataclass(frozen=True)
class Prediction:
    """What the views say of each image."""

    probs: Tensor
    """(B,K) merged probabilities."""
    views_used: Tensor
    """(B,) passes through the model. Views that coincide take one."""
    entropy: Tensor
    """(B,) of the mean over views of their probabilities, in nats."""
    mutual_information: Tensor
    """(B,) the part of the entropy that comes from the views' disagreement."""


def _entries(output: Any) -> tuple[dict[Any, Any], Any]:
    """A model's outputs by key, and the key of the class scores."""
    if hasattr(output, "logits"):
        return {None: output.logits}, None
    if isinstance(output, Mapping) and output:
        return dict(output), next((key for key in ("logits", "out") if key in output), next(iter(output)))
    return (dict(enumerate(output)), 0) if isinstance(output, tuple | list) and output else ({None: output}, None)


class Merger:
    """Running weighted sums for ``count`` images. Outputs other than the class scores get a plain mean."""

    def __init__(self, count: int, merge: str, activation: str, classes: Sequence[int] | None = None) -> None:
        self._count, self._merge, self._activation, self._classes = count, merge, activation, classes
        self._sums: dict[Any, Tensor] = {}
        self._form: Any = None

    def add(self, output: Any, images: Tensor, weights: Tensor) -> None:
        """Take the model's output for pictures of the ``images`` with these weights."""
        entries, scores = _entries(output)
        self._form = type(output), list(entries), scores
        logits = self._logits(entries.pop(scores), len(images))
        if self._classes is not None:
            logits = logits + self._exclusion(logits)
        probs = logits.softmax(1)
        terms = {"probs": probs, "entropy": torch.special.entr(probs).sum(1)} | (
            {"logits": logits} if self._merge == "logits" else {}
        )
        for key, value in entries.items():
            if value is not None:
                if not isinstance(value, Tensor) or value.shape[:1] != images.shape:
                    raise ValueError(
                        f"The model's output {key!r} is not a tensor with a row for each image, so it cannot be merged."
                    )
                terms["other", key] = value.float()  # type: ignore[index]
        for key, value in terms.items():
            if key not in self._sums:
                self._sums[key] = value.new_zeros(self._count, *value.shape[1:])
            # index_add_ would sum in no fixed order on CUDA.
            weighted = value * weights.to(value.device).view(-1, *[1] * (value.ndim - 1))
            self._sums[key].index_put_((images.to(value.device),), weighted, accumulate=True)

    def _logits(self, scores: Any, count: int) -> Tensor:
        if not isinstance(scores, Tensor) or scores.ndim < 1 or len(scores) != count or scores.shape[2:].numel() != 1:
            given = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            raise ValueError(f"The model must return (B,K) class scores; for {count} pictures it gave {given}.")
        slack, scores = (
            max(1e-4, torch.finfo(scores.dtype).eps) if scores.is_floating_point() else 0,
            scores.float().reshape(count, -1),
        )
        if scores.shape[1] == 1:
            raise ValueError(
                "The model has one output, and a softmax over one class is always 1. "
                "Have it return two scores, such as (0, logit)."
            )
        if self._activation == "softmax":
            return scores
        logs = scores.clamp_min(torch.finfo(torch.float32).tiny).log()
        already = (scores >= 0).all() & ((scores.sum(1) - 1).abs() <= slack).all()
        if self._activation == "none" and not already:
            raise ValueError('activation="none" needs probabilities that sum to 1, and the model returned others.')
        return torch.where(already, logs, scores)

    def _exclusion(self, logits: Tensor) -> Tensor:
        if not self._classes or not 0 <= min(self._classes) <= max(self._classes) < logits.shape[1]:
            raise ValueError(f"classes must be some of the model's outputs, 0 to {logits.shape[1] - 1}.")
        shift = torch.full(logits.shape[1:], -torch.inf, device="cpu")
        shift[list(self._classes)] = 0
        return shift.to(logits.device, non_blocking=True)

    def probs(self) -> Tensor:
        """(B,K) merged probabilities."""
        return self._sums["logits"].softmax(1) if self._merge == "logits" else self._sums["probs"]

    def prediction(self, views_used: Tensor) -> Prediction:
        """The probabilities with their uncertainty."""
        entropy = torch.special.entr(self._sums["probs"]).sum(1)
        return Prediction(self.probs(), views_used, entropy, (entropy - self._sums["entropy"]).clamp_min(0))

    def output(self) -> Any:
        """In the form of the model's output, with probabilities in place of the class scores."""
        kind, keys, scores = self._form
        merged = {key: self.probs() if key == scores else self._sums.get(("other", key)) for key in keys}
        if scores is None:
            return merged[None]
        if issubclass(kind, Mapping):
            return merged
        return kind(*merged.values()) if hasattr(kind, "_fields") else kind(merged.values())
