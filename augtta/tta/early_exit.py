"""When an image has seen enough views: by a model's measured spread between views, or by a fixed threshold."""

import math
from typing import Final

import numpy as np
import torch
from torch import Tensor

from augtta.devices import CPU, from_host, move, take_rows
from augtta.tta.merging import Merge

AUTO: Final = "auto"
"""The threshold that stands for judging by the measured spread."""
DISAGREEMENT = 0.005
CONFIDENCE = 0.95

MEASURED_IMAGES = 32
_STANDARD_ERRORS = 3.0
_ROUNDING = 1e-4
"""A spread below this share of the lead is that of a blank image, and says nothing of the model."""


class Spread:
    """How far the lead of the first class over the second moves from view to view, in each member's logits.

    It is measured on the first images, which get all of their views.
    """

    def __init__(self) -> None:
        self._variances: list[np.ndarray] = []

    @property
    def missing(self) -> int:
        """How many more images it takes."""
        return MEASURED_IMAGES - len(self._variances)

    def measure(self, logits: Tensor) -> None:
        """Learn from the (B,R,M,K) logits of all rounds."""
        rivals = logits.mean(1, keepdim=True).topk(2).indices.expand(-1, logits.shape[1], -1, -1)
        first, second = move(logits.gather(3, rivals), CPU).double().unbind(3)
        variance, lead = torch.var_mean(first - second, 1, correction=0)
        telling = (variance.sqrt() > _ROUNDING * lead.abs()).any(1) & variance.isfinite().all(1)
        self._variances += list(variance[telling].numpy()[: self.missing])

    def margins(self, weights: np.ndarray) -> np.ndarray:
        """(R−1,M): the lead that each member must have after each round but the last, for (R,M) weights."""
        shares = weights.sum(1)
        seen = shares.cumsum()[:-1]
        squares = (shares**2).cumsum()[:-1]
        unseen = shares[::-1].cumsum()[::-1][1:]
        unseen_squares = (shares[::-1] ** 2).cumsum()[::-1][1:]
        # The first is 1/s for equal weights. The second is larger only where a few later views weigh the most.
        error = np.maximum(squares / seen**2, unseen**2 * squares / seen**2 + unseen_squares)
        return _STANDARD_ERRORS * np.sqrt(error[:, None] * np.mean(self._variances, 0))


class EarlyExit:
    """What some images' rounds have given so far, and which of the images may stop."""

    def __init__(self, weights: np.ndarray, merge: Merge, threshold: float | Spread, device: torch.device) -> None:
        self._weights = from_host(weights[..., None], device, torch.float32)
        self._shares = weights.cumsum(0)
        if isinstance(threshold, Spread):  # for weighted sums of logits, not for their means
            self._margins = from_host(threshold.margins(weights) * self._shares[:-1], device, torch.float32)
        self._merge = merge
        self._threshold = threshold
        self._sums: dict[str, Tensor] = {}

    def add(self, index: int, logits: Tensor) -> Tensor:
        """Take the (B,M,K) logits of the round ``index``, and flag the images that have seen enough."""
        if not isinstance(self._threshold, Spread):
            share = self._shares[index].sum()
            probs = self._add("probs", index, logits.softmax(2)).sum(1) / share
            return certainty(probs, share, len(self._shares)) > self._threshold
        terms = self._merge.terms(logits.flatten(0, 1), False)["value"].view(logits.shape)
        best = self._add("merged", index, terms).sum(1).argmax(1)[:, None, None].expand(-1, logits.shape[1], 1)
        sums = self._add("logits", index, logits)
        leads = sums.gather(2, best)[..., 0] - sums.scatter(2, best, -math.inf).amax(2)
        return (leads > self._margins[index]).all(1)

    def keep(self, rows: np.ndarray) -> None:
        """Go on with these images only."""
        self._sums = {name: take_rows(total, rows) for name, total in self._sums.items()}

    def _add(self, name: str, index: int, values: Tensor) -> Tensor:
        self._sums[name] = self._sums.get(name, 0) + values * self._weights[index]
        return self._sums[name]


def rounds_taken(logits: Tensor, weights: np.ndarray, merge: Merge, threshold: float | str) -> Tensor:
    """(B,) how many rounds each image would take, from the (B,R,M,K) logits of all. Measuring is not counted."""
    spread = Spread()
    spread.measure(logits)
    taken = torch.full((len(logits),), len(weights), device=logits.device)
    if threshold == AUTO and spread.missing == MEASURED_IMAGES:
        return taken
    rule = EarlyExit(weights, merge, spread if isinstance(threshold, str) else threshold, logits.device)
    for index in range(len(weights) - 1):
        taken = torch.where(rule.add(index, logits[:, index]), taken.clamp_max(index + 1), taken)
    return taken


def certainty(mean: Tensor, share: Tensor | float, rounds: int) -> Tensor:
    """The lead of the first class over the second, in units of how far the remaining views can be expected to move it.

    ``mean`` holds probabilities along its last axis, over a ``share`` of the weight of all ``rounds``. The lead is that
    of their square roots, whose spread depends little on how confident a model tends to be. The unit is the standard
    error of a mean drawn without replacement.
    """
    first, second = mean.topk(2).values.sqrt().unbind(-1)
    return (first - second) / ((1 - share) / (share * max(rounds - 1, 1))) ** 0.5


def critical_thresholds(logits: Tensor, weights: np.ndarray, merge: Merge) -> Tensor:
    """(B,) from (B,R,M,K) logits and (R,M) weights: from this threshold up, an image stops only at its last class."""
    scale = from_host(weights[..., None], logits.device, torch.float32)
    shares = from_host(weights.sum(1).cumsum(), logits.device, torch.float32)

    def running(terms: Tensor) -> Tensor:
        return (terms.view(logits.shape) * scale).sum(2).cumsum(1) / shares[:, None]

    certainties = certainty(running(logits.softmax(3)), shares, len(weights))
    classes = running(merge.terms(logits.flatten(0, 2), False)["value"]).argmax(2)
    return torch.where(classes != classes[:, -1:], certainties.nan_to_num(0), 0).amax(1)


def images_needed(disagreement: float, confidence: float) -> int:
    """The fewest images from which `safe_threshold` can give its guarantee."""
    if not (0 < disagreement < 1 and 0 < confidence < 1):
        raise ValueError(
            f"disagreement and confidence are shares between 0 and 1, got {disagreement} and {confidence}."
        )
    return math.ceil(math.log1p(-confidence) / math.log1p(-disagreement))


def safe_threshold(criticals: Tensor, disagreement: float, confidence: float) -> float:
    """A threshold that, with probability ``confidence``, at most a share ``disagreement`` of new images exceed.

    It is an order statistic, and so needs only that the images are independent and like those to come.
    """
    from scipy.stats import binom

    if len(criticals) < (needed := images_needed(disagreement, confidence)):
        raise ValueError(
            f"To bound the disagreement by {disagreement} with a confidence of {confidence} takes at least {needed} "
            f"images, got {len(criticals)}. Give more, or allow more disagreement."
        )
    above = int((binom.cdf(np.arange(len(criticals)), len(criticals), disagreement) <= 1 - confidence).sum()) - 1
    return float(criticals.sort(descending=True).values[max(above, 0)]) * (1 + 1e-4)  # a margin for rounding
