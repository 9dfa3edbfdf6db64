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
DISAGREEMENT, CONFIDENCE = 0.005, 0.95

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
        """Learn from the (B,S,M,K) logits of all steps."""
        rivals = logits.mean(1, keepdim=True).topk(2).indices.expand(-1, logits.shape[1], -1, -1)
        first, second = move(logits.gather(3, rivals), CPU).double().unbind(3)
        variance, lead = torch.var_mean(first - second, 1, correction=0)
        telling = (variance.sqrt() > _ROUNDING * lead.abs()).any(1) & variance.isfinite().all(1)
        self._variances += list(variance[telling].numpy()[: self.missing])

    def margins(self, weights: np.ndarray) -> np.ndarray:
        """(S−1,M): the lead that each member must have after each step but the last, for (S,M) weights."""
        own = weights.sum(1)
        seen, squares = own.cumsum()[:-1], (own**2).cumsum()[:-1]
        unseen = own[::-1].cumsum()[::-1][1:]
        unseen_squares = (own[::-1] ** 2).cumsum()[::-1][1:]
        # The first is 1/s for equal weights. The second is larger only where a few later views weigh the most.
        error = np.maximum(squares / seen**2, unseen**2 * squares / seen**2 + unseen_squares)
        return _STANDARD_ERRORS * np.sqrt(error[:, None] * np.mean(self._variances, 0))


class Progress:
    """What some images' steps have given so far, and which of the images may stop."""

    def __init__(self, weights: np.ndarray, merge: Merge, threshold: float | Spread, device: torch.device) -> None:
        self._weights = from_host(weights[..., None], device, torch.float32)
        self._shares = weights.cumsum(0)
        if isinstance(threshold, Spread):  # for weighted sums of logits, not for their means
            self._margins = from_host(threshold.margins(weights) * self._shares[:-1], device, torch.float32)
        self._merge = merge
        self._threshold = threshold
        self._sums: dict[str, Tensor] = {}

    def add(self, step: int, logits: Tensor) -> Tensor:
        """Take a step's (B,M,K) logits, and return (B,) flags for the images that have seen enough."""
        if not isinstance(self._threshold, Spread):
            share = self._shares[step].sum()
            probs = self._add("probs", step, logits.softmax(2)).sum(1) / share
            return certainty(probs, share, len(self._shares)) > self._threshold
        terms = self._merge.terms(logits.flatten(0, 1), False)["value"].view(logits.shape)
        best = self._add("merged", step, terms).sum(1).argmax(1)[:, None, None].expand(-1, logits.shape[1], 1)
        sums = self._add("logits", step, logits)
        leads = sums.gather(2, best)[..., 0] - sums.scatter(2, best, -math.inf).amax(2)
        return (leads > self._margins[step]).all(1)

    def keep(self, rows: np.ndarray) -> None:
        """Go on with these images only."""
        self._sums = {name: take_rows(own, rows) for name, own in self._sums.items()}

    def _add(self, name: str, step: int, values: Tensor) -> Tensor:
        self._sums[name] = self._sums.get(name, 0) + values * self._weights[step]
        return self._sums[name]


def steps_taken(logits: Tensor, weights: np.ndarray, merge: Merge, threshold: float | str) -> Tensor:
    """(B,) how many steps each image would take, from the (B,S,M,K) logits of all. Measuring is not counted."""
    spread = Spread()
    spread.measure(logits)
    taken = torch.full((len(logits),), len(weights), device=logits.device)
    if threshold == AUTO and spread.missing == MEASURED_IMAGES:
        return taken
    progress = Progress(weights, merge, spread if isinstance(threshold, str) else threshold, logits.device)
    for step in range(len(weights) - 1):
        taken = torch.where(progress.add(step, logits[:, step]), taken.clamp_max(step + 1), taken)
    return taken


def certainty(mean: Tensor, share: Tensor | float, steps: int) -> Tensor:
    """The lead of the first class over the second, in units of how far the remaining views can be expected to move it.

    ``mean`` holds probabilities along its last axis, over a ``share`` of the weight of all ``steps``. The lead is that
    of their square roots, whose spread depends little on how confident a model tends to be. The unit is the standard
    error of a mean drawn without replacement.
    """
    first, second = mean.topk(2).values.sqrt().unbind(-1)
    return (first - second) / ((1 - share) / (share * max(steps - 1, 1))) ** 0.5


def trace(logits: Tensor, weights: np.ndarray, merge: Merge) -> tuple[Tensor, Tensor]:
    """The (B,S) certainty and class after each step, from (B,S,M,K) logits and (S,M) weights."""
    own = torch.as_tensor(weights, dtype=torch.float32, device=logits.device)
    shares = torch.as_tensor(weights.sum(1).cumsum(), dtype=torch.float32, device=logits.device)

    def running(terms: Tensor) -> Tensor:
        return (terms.view(logits.shape) * own[..., None]).sum(2).cumsum(1) / shares[:, None]

    certainties = certainty(running(logits.softmax(3)), shares, len(weights))
    certainties[:, -1] = math.inf
    return certainties, running(merge.terms(logits.flatten(0, 2), False)["value"]).argmax(2)


def critical(certainties: Tensor, classes: Tensor) -> Tensor:
    """(B,) from a `trace`: from this threshold up, the image cannot stop at another class than its last."""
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
