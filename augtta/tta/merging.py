"""Merging in float32. Each merge is a weighted mean of terms, so it can be taken piece by piece. Classes are axis 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

EXCLUDED = -1e30  # the logit of a class that cannot occur; finite, so that it can be weighted
_TIE_BREAK = 1e-4
"""The share of the mean probabilities in a vote."""


@dataclass(frozen=True)
class Prediction:
    """What the views say of each image. In a per-pixel task all but the counts are maps."""

    probs: Tensor
    """(B,K) merged probabilities."""
    views_used: Tensor
    """(B,) passes through the model. Views that coincide take one."""
    entropy: Tensor
    """(B,) of the mean over views of their probabilities, in nats; (B,K) for labels that are independent."""
    mutual_information: Tensor
    """The part of the entropy that comes from disagreement among views, samples and members."""
    cost: Tensor | None = None
    """(B,) the pixels that the model saw, in passes at its own size."""
    member_probs: Tensor | None = None
    """(B,M,K) for an ensemble: each member's own merged probabilities."""
    stopped: Tensor | None = None
    """(B,) with early exit: whether the image left views out. Its entropy and mutual information are then NaN."""


@dataclass(frozen=True)
class Estimate:
    """The same for outputs that are not probabilities."""

    mean: Tensor
    std: Tensor
    """Over the views, samples and members."""
    views_used: Tensor
    cost: Tensor | None = None


@dataclass(frozen=True)
class Outcome:
    """What `TTA.predict` gives for masks and boxes: the ``value`` that a call gives, and what it took."""

    value: Any
    finite: Tensor
    """(B,) whether the model's outputs were. Where they were not, the value is not to be used."""
    views_used: Tensor
    cost: Tensor


class Comparison(NamedTuple):
    """One batch's ``results`` under each of several policies, and the ``cost`` of all passes, shared ones once."""

    results: list[Any]
    cost: float


@dataclass(frozen=True)
class Merge:
    """How one task's outputs are merged."""

    link: str
    """``softmax`` or ``sigmoid`` for logits, ``unit`` for vectors that count by their direction, or ``none``."""
    method: str = "probs"
    temperature: float = 1.0

    def terms(self, x: Tensor, predict: bool) -> dict[Any, Tensor]:
        """What is averaged. ``predict`` adds what `finish` needs to tell the uncertainty."""
        if self.link in ("none", "unit"):
            x = functional.normalize(x, dim=-1) if self.link == "unit" else x
            # The variance is a small difference of large numbers.
            wide = x.double() if predict and x.device.type != "mps" else x
            return {"value": wide} | ({"square": wide.square()} if predict else {})
        x = x if self.temperature == 1 else x / self.temperature
        if self.method in ("logits", "learned"):
            terms = {"value": x}
        elif self.method == "geometric":
            terms = {"value": x.log_softmax(1) if self.link == "softmax" else functional.logsigmoid(x)}
        elif self.method == "vote":
            votes = torch.zeros_like(x).scatter(1, x.argmax(1, keepdim=True), 1) if self.link == "softmax" else x > 0
            terms = {"value": votes.float().lerp(self._probs(x), _TIE_BREAK)}
        else:
            terms = {"value": self._probs(x)}
        if predict:
            probs = terms["value"] if self.method == "probs" else self._probs(x)
            terms |= {"entropy": self._entropy(probs)} | ({} if self.method == "probs" else {"probs": probs})
        return terms

    def value(self, mean: Tensor) -> Tensor:
        """The result, from the mean of the term ``value``."""
        if self.link in ("none", "unit"):
            return (functional.normalize(mean, dim=-1) if self.link == "unit" else mean).float()
        if self.method in ("probs", "vote"):
            return mean
        return mean.exp() if (self.method, self.link) == ("geometric", "sigmoid") else self._probs(mean)

    def finish(self, means: Mapping[Any, Tensor]) -> dict[str, Tensor]:
        """The fields of a `Prediction` or an `Estimate` that the terms give."""
        if self.link in ("none", "unit"):
            variance = (means["square"] - means["value"].square()).clamp_min(0)
            return {"mean": self.value(means["value"]), "std": variance.sqrt().float()}
        entropy = self._entropy(means.get("probs", means["value"]).clamp(0, 1))
        information = (entropy - means["entropy"]).clamp_min(0)
        if self.link == "softmax":
            entropy, information = entropy[:, 0], information[:, 0]
        return {"probs": self.value(means["value"]), "entropy": entropy, "mutual_information": information}

    def _probs(self, logits: Tensor) -> Tensor:
        return logits.softmax(1) if self.link == "softmax" else logits.sigmoid()

    def _entropy(self, probs: Tensor) -> Tensor:
        terms = torch.special.entr(probs)
        return terms.sum(1, keepdim=True) if self.link == "softmax" else terms + torch.special.entr(1 - probs)
