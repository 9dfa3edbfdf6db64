"""When an image has seen enough views."""

import math

import numpy as np
import torch
from torch import Tensor

from augtta.tta.merging import Merge

DEFAULT_THRESHOLD = 0.8
DISAGREEMENT, CONFIDENCE = 0.005, 0.95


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
