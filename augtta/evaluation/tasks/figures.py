"""The figures that several tasks take from torchmetrics, in per cent. It is slow to import, so each does that."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from augtta.evaluation.tasks.base import mean_of_defined


def by_label(key: str, scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(K,) ``auc``, ``average_precision`` or ``f1`` at 0.5, from (N,K) probabilities and flags; NaN where undefined."""
    from torchmetrics.functional import classification

    function: Any = {
        "auc": classification.binary_auroc,
        "average_precision": classification.binary_average_precision,
        "f1": classification.binary_f1_score,
    }[key]
    defined = truth.any(0)
    if key == "auc":
        defined &= ~truth.all(0)
    elif key == "f1":
        defined |= (scores > 0.5).any(0)
    figures = np.full(truth.shape[1], math.nan)
    # A mean of probabilities may pass 1 by rounding, and would then be taken for logits.
    predictions = torch.from_numpy(np.ascontiguousarray(scores.T)).clamp(0, 1)
    targets = torch.from_numpy(np.ascontiguousarray(truth.T)).long()
    for label in np.flatnonzero(defined):
        figures[label] = 100 * float(function(predictions[label], targets[label], validate_args=False))
    return figures


def over_labels(keys: Sequence[str], scores: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """The means of `by_label`."""
    return {key: mean_of_defined(by_label(key, scores, truth)) for key in keys}


def macro_f1(predicted: np.ndarray, truth: np.ndarray) -> float:
    """Over the classes that occur or are predicted."""
    from torchmetrics.functional.classification import multiclass_f1_score

    classes, places = np.unique([predicted, truth], return_inverse=True)
    predictions, targets = torch.from_numpy(places.reshape(2, -1))
    return 100 * float(multiclass_f1_score(predictions, targets, max(len(classes), 2), validate_args=False))


def quadratic_kappa(predicted: np.ndarray, truth: np.ndarray, grades: int) -> float:
    """Cohen's, for grades from 0."""
    from torchmetrics.functional.classification import multiclass_cohen_kappa

    predictions, targets = (torch.from_numpy(values).long() for values in (predicted, truth))
    return 100 * float(multiclass_cohen_kappa(predictions, targets, grades, "quadratic", validate_args=False))
