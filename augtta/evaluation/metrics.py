"""The figures of a report. Accuracies and other shares are in per cent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from augtta.evaluation.scoring import PolicyScores

BINS = 15
LEVEL = 0.05
"""Below this p-value, a difference is beyond chance."""


def log_losses(scores: PolicyScores) -> np.ndarray:
    """Each image's."""
    return -np.log(scores.columns["likelihood"].astype(float).clip(1e-30))


def reliability(scores: PolicyScores) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The images, mean confidence and accuracy in each equal bin of confidence that has any."""
    confidence = scores.columns["top_probs"][:, 0].astype(float).clip(0, 1)
    counts, sums, right = (
        np.histogram(confidence, BINS, (0, 1), weights=w)[0] for w in (None, confidence, 1.0 * scores.right)
    )
    return counts[counts > 0], sums[counts > 0] / counts[counts > 0], right[counts > 0] / counts[counts > 0]


def calibration_error(scores: PolicyScores) -> float:
    """The mean distance between confidence and accuracy over the bins."""
    counts, confidence, accuracy = reliability(scores)
    return 100 * float(np.average(np.abs(confidence - accuracy), weights=counts))


def changes(scores: PolicyScores, first: PolicyScores) -> tuple[np.ndarray, np.ndarray]:
    """Flags for the images that ``scores`` fixed, and for those that it broke."""
    return scores.right & ~first.right, ~scores.right & first.right


def summary(scores: PolicyScores, results: Sequence[PolicyScores]) -> dict[str, Any]:
    """One setting's figures, with its changes against the first of all ``results``."""
    columns = scores.columns
    right = scores.right
    interval = stats.binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
    fixed, broken = (int(flags.sum()) for flags in changes(scores, results[0]))
    figures = {
        "tta": scores.tta,
        "merge": scores.policy.merge,
        "adaptive": scores.adaptive,
        "top1": 100 * float(right.mean()),
        "top1_interval": [100 * float(interval.low), 100 * float(interval.high)],
        "top5": 100 * float(np.mean(columns["rank"] < 5)),
        "log_loss": None if scores.stops_early else float(log_losses(scores).mean()),
        "calibration_error": None if scores.stops_early else calibration_error(scores),
        "fixed": fixed,
        "broken": broken,
        "p_value": float(stats.binomtest(fixed, fixed + broken).pvalue) if fixed + broken else 1.0,  # McNemar's, exact
        "views_per_image": float(columns["views_used"].mean()),
        "cost": float(columns["cost"].mean(dtype=float)),
        "images_per_second": len(right) / scores.seconds,
        "redone_in_float32": int(columns["redone"].sum()),
    }
    exact = next((other for other in results if other.policy == replace(scores.policy, threshold=None)), scores)
    if exact.policy != scores.policy:
        figures["same_class_as_all_views"] = 100 * float(np.mean(columns["top"][:, 0] == exact.columns["top"][:, 0]))
    if "members" in columns:
        members = columns["members"].T
        differing = np.array([(members != classes).mean(1) for classes in members]).sum(1) / (len(members) - 1)
        figures["members"] = [
            {"top1": 100 * float(np.mean(classes == columns["label"])), "disagreement": 100 * float(share)}
            for classes, share in zip(members, differing, strict=True)
        ]
        figures["disagreement"] = 100 * float(differing.mean())
    return figures


def verdict(figures: dict[str, Any], first: dict[str, Any], comparisons: int) -> str:
    """A sentence on whether a setting helped. Bonferroni's correction allows for the number of comparisons."""
    change = figures["top1"] - first["top1"]
    counts = f"{figures['fixed']} fixed, {figures['broken']} broken"
    outcome = "no clear difference from"
    chance = f"p = {figures['p_value']:.2g}"
    if figures["p_value"] < LEVEL / comparisons:
        outcome = "better than" if change > 0 else "worse than"
    elif figures["p_value"] < LEVEL:
        chance += f", but {comparisons} comparisons call for {LEVEL / comparisons:.2g}"
    return f"{figures['tta']}: {outcome} {first['tta']} ({change:+.1f} points; {counts}; {chance})."
