"""Choosing a policy for a budget on some of the images, and judging it on the others."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from augtta.devices import move, take_rows
from augtta.evaluation import metrics, searching
from augtta.evaluation.evaluating import Evaluation
from augtta.evaluation.loaded_model import LoadedModel
from augtta.evaluation.report import Report
from augtta.evaluation.scoring import Advance
from augtta.evaluation.searching import CENTER
from augtta.evaluation.tasks.base import VectorScorer
from augtta.tta.early_exit import AUTO, CONFIDENCE, DISAGREEMENT, images_needed, safe_threshold
from augtta.tta.policy import Policy
from augtta.tta.view_logits import MAX_VALUES, ViewLogits
from augtta.tta.views import MIRRORED, Views, as_product, views_of

FEWEST_IMAGES = 40
MOST_FITTED = 5000
_REACH = 3
"""With early exit, all chosen views together may cost this many budgets."""


def tune(
    evaluation: Evaluation, budget: float, offered: Mapping[str, Policy], adaptive: bool, advance: Advance
) -> tuple[Policy, Report]:
    """The policy to keep, and the report on the images that were held out.

    ``budget`` is in passes an image, and ``offered`` has the views to choose from. The scorer's metric is what must
    improve beyond chance.
    """
    model = evaluation.model
    metric = evaluation.scorer.metric
    count = len(evaluation.source)
    if count < FEWEST_IMAGES:
        raise ValueError(
            f"Tuning takes at least {FEWEST_IMAGES} images, and thousands to show a small gain; got {count}."
        )
    one_view = len(model.members) * (model.tta.noise_samples or 1)
    if budget < one_view:
        raise ValueError(f"One view costs {one_view} passes, one for each member and sample; the budget is {budget:g}.")
    shuffled = np.random.default_rng(model.tta.seed).permutation(count)
    fitted = min(count // 2, MOST_FITTED)
    policies = {"center": CENTER}
    single = "center"
    if model.spatial:
        settings = offered or searching.spatial_settings(model, budget / one_view)
        policies["tuned"] = searching.best_setting(evaluation, settings, budget, np.sort(shuffled[:fitted]), advance)
    else:
        sizes = _larger_sizes(model, budget / one_view)
        views = _candidates(model, list(offered.values()), sizes)
        fitted = min(fitted, max(MAX_VALUES // (len(views) * one_view * model.head.count), 1))
        indices = np.sort(shuffled[:fitted])
        if model.task == "classification" and metric in ("top1", "log_loss"):
            single = "center, tempered"
            logits, labels = _run_candidates(evaluation, views, indices, advance)
            policies[single], policies["tuned"] = _fitted(logits, labels, views, budget, adaptive and metric == "top1")
        else:
            policies["tuned"] = searching.best_views(evaluation, views, budget, indices, advance)
        policies |= {f"center@{size}": Policy((f"center@{size}",)) for size in sizes[:1]}
    report = searching.run_whole(evaluation, policies, np.sort(shuffled[fitted:]), advance)
    chance = report.chance(metric, "tuned", single, one_sided=True)
    chance = 1.0 if chance is None else chance
    evidence = f"{metrics.METRICS[metric].heading} on {report.images} held-out images, one-sided p = {chance:.2g}"
    if chance < metrics.LEVEL:
        return policies["tuned"], replace(report, verdict=f"The tuned policy beats one view ({evidence}).")
    verdict = f"Nothing beats one view beyond chance ({evidence}), so the policy keeps one view."
    return policies[single], replace(report, verdict=verdict)


def _fitted(
    logits: ViewLogits, labels: Tensor, views: Sequence[Views], budget: float, adaptive: bool
) -> tuple[Policy, Policy]:
    """A classifier's first view with a temperature, and the views, weights and early exit of the lowest log loss."""

    def fit(chosen: list[int], early_exit: bool) -> Policy:
        selected = logits.select(chosen)
        policy = selected.fit(Policy(tuple(views[index] for index in chosen), merge="logits"), labels)
        if not early_exit or len(selected.views) == 1:
            return policy
        if len(labels) < images_needed(DISAGREEMENT, CONFIDENCE):
            return replace(policy, threshold=AUTO)
        return replace(policy, threshold=safe_threshold(selected.critical_thresholds(policy), DISAGREEMENT, CONFIDENCE))

    chosen = _greedy(logits, labels, budget, _REACH if adaptive else 1)
    while logits.select(chosen).mean_cost(tuned := fit(chosen, adaptive)) > budget + 1e-4 and len(chosen) > 1:
        chosen.pop()
    return replace(fit([0], early_exit=False), weights=None), tuned


def _larger_sizes(model: LoadedModel, budget: float) -> list[int]:
    """What 288 and 352 are to 224, if the model takes other sizes than its own and a member's budget allows them."""
    height, width = model.preprocessing.size or (0, 1)
    sizes = [round(height * side / 224) for side in (288, 352)]
    try:
        model.try_out(Views(sizes=sizes))
    except ValueError:
        return []
    return [size for size in sizes if height == width and (size / height) ** 2 <= budget]


def _candidates(model: LoadedModel, offered: Sequence[Policy], sizes: Sequence[int]) -> list[Views]:
    """``center`` first, and then each view of the offered policies, or else of a broad default."""
    height, width = model.preprocessing.size or (0, 1)
    # The least scale at which the crop fits every member's resize.
    inputs = [member.preprocessing for member in model.members]
    tight = max(p.size[0] / (p.resize or p.size)[0] for p in inputs if p.size)
    parts: list[str | Views] = [part for policy in offered for part in policy.views] or [
        *("hflip", "vflip", "10crop"),
        *([Views(turns=1)] if height == width else []),
        Views(scales=tight, flips=MIRRORED),
        Views(scales=round(tight * 320 / 224, 3), crops="five", flips=MIRRORED),
        *(Views(sizes=size, flips=MIRRORED) for size in sizes),
    ]
    singles = [Views()]
    for part in parts:
        if isinstance(part, Views):
            singles += itertools.starmap(Views, itertools.product(*vars(part).values()))
        else:
            singles += [as_product(view, inputs[0]) for view in views_of(part, inputs[0], spatial=False)]
    return list(dict.fromkeys(singles))


def _run_candidates(
    evaluation: Evaluation, views: Sequence[Views], indices: np.ndarray, advance: Advance
) -> tuple[ViewLogits, Tensor]:
    """The logits and the labels of those of the images ``indices`` that can be read and have finite outputs."""
    model = evaluation.model
    source = evaluation.source.take(indices)

    def batches(raw: Iterator[Any]) -> Iterator[Any]:
        batch = None
        for batch in raw:
            yield batch.images, batch.indices
            advance(len(batch.indices))
        if batch is None:
            raise ValueError("None of the images can be read.")

    with contextlib.closing(model.loader(source, shard=False).raw_batches()) as raw:
        found = model.tta.view_logits(batches(raw), views, copy=False)
    seen = np.concatenate(found.extras)
    finite = found.logits.clamp_min_(-1e4).isfinite().flatten(1).all(1).cpu().numpy()
    if not finite.all():
        if not (model.request.skip_bad and finite.any()):
            raise ValueError(
                f"The model's output for {source.name(seen[finite.argmin()])} is not finite. "
                "Try --precision float32, or leave such images out with --skip-bad."
            )
        found = replace(found, logits=take_rows(found.logits, np.flatnonzero(finite)))
    assert isinstance(evaluation.scorer, VectorScorer)
    return found, move(evaluation.scorer.labels[indices[seen][finite]], found.logits.device)


def _greedy(found: ViewLogits, labels: Tensor, budget: float, reach: float) -> list[int]:
    """The best view, and then in turn the one that lowers the log loss most for its cost, while any does."""
    means = [found.select([view]).logits.mean((1, 2)) for view in np.unique(found.views)]
    costs = np.bincount(found.views, found.costs.mean(0).numpy()).tolist()
    chosen: list[int] = []
    total = torch.zeros_like(means[0])
    lowest = 0.0
    sharpness = 1.0
    while True:
        room = budget * (reach if chosen else 1) - sum(costs[index] for index in chosen)
        trials = {
            index: _tempered((total + means[index]) / (len(chosen) + 1), labels, sharpness)
            for index, cost in enumerate(costs)
            if index not in chosen and cost <= room + 1e-4
        }
        gains = {index: (lowest - loss) / costs[index] if chosen else -loss for index, (loss, _) in trials.items()}
        best = max(gains, key=gains.__getitem__, default=None)
        if best is None or (chosen and gains[best] <= 1e-6):
            return chosen or [0]
        chosen.append(best)
        total = total + means[best]
        lowest, sharpness = trials[best]


def _tempered(logits: Tensor, labels: Tensor, sharpness: float) -> tuple[float, float]:
    """The log loss at about the best factor on the logits, and that factor, by Newton's method from ``sharpness``.

    Without it, views would be chosen for being bold or timid, and not for being right.
    """
    truth = logits.gather(1, labels[:, None])
    for _ in range(3):
        probs = (logits * sharpness).softmax(1)
        mean = (probs * logits).sum(1, keepdim=True)
        step = float((mean - truth).mean() / (probs * (logits - mean).square()).sum(1).mean().clamp_min(1e-12))
        sharpness = min(max(sharpness - step, sharpness / 2), sharpness * 2)
    return float(functional.cross_entropy(logits * sharpness, labels)), sharpness
