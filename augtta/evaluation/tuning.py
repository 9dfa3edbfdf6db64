"""Choosing a policy for a budget on some of the images, and judging it on the others."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional

from augtta.devices import move, take_rows
from augtta.evaluation import metrics
from augtta.evaluation.evaluating import Evaluation
from augtta.evaluation.loaded_model import LoadedModel
from augtta.evaluation.report import Report
from augtta.evaluation.scoring import Advance, PolicyScores
from augtta.tta.early_exit import AUTO, CONFIDENCE, DISAGREEMENT, images_needed, safe_threshold
from augtta.tta.policy import Policy
from augtta.tta.view_logits import MAX_VALUES, ViewLogits
from augtta.tta.views import MIRRORED, Views, as_product, views_of

FEWEST_IMAGES = 40
MOST_FITTED = 5000
_REACH = 3
"""With early exit, all chosen views together may cost this many budgets."""


def tune(
    evaluation: Evaluation, budget: float, offered: Sequence[Policy], adaptive: bool, metric: str, advance: Advance
) -> tuple[Policy, Report]:
    """The policy to keep, and the report on the images that were held out.

    ``budget`` is in passes an image, and ``offered`` has the views to choose from.
    ``metric``, top-1 or log-loss, is what must improve beyond chance.
    """
    model = evaluation.model
    count = len(evaluation.source)
    if count < FEWEST_IMAGES:
        raise ValueError(
            f"Tuning takes at least {FEWEST_IMAGES} images, and thousands to show a small gain; got {count}."
        )
    one_view = len(model.members) * (model.tta.noise_samples or 1)
    if budget < one_view:
        raise ValueError(f"One view costs {one_view} passes, one for each member and sample; the budget is {budget:g}.")
    sizes = _larger_sizes(model, budget / one_view)
    views = _candidates(model, offered, sizes)
    fitted = min(count // 2, MOST_FITTED, max(MAX_VALUES // (len(views) * one_view * model.head.count), 1))
    shuffled = np.random.default_rng(model.tta.seed).permutation(count)
    logits, labels = _run_candidates(evaluation, views, np.sort(shuffled[:fitted]), advance)

    def fit(chosen: list[int], early_exit: bool) -> Policy:
        selected = logits.select(chosen)
        policy = selected.fit(Policy(tuple(views[index] for index in chosen), merge="logits"), labels)
        if not early_exit or len(selected.views) == 1:
            return policy
        if len(labels) < images_needed(DISAGREEMENT, CONFIDENCE):
            return replace(policy, threshold=AUTO)
        return replace(policy, threshold=safe_threshold(selected.critical_thresholds(policy), DISAGREEMENT, CONFIDENCE))

    adaptive = adaptive and metric == "top-1"
    chosen = _greedy(logits, labels, budget, _REACH if adaptive else 1)
    while logits.select(chosen).mean_cost(tuned := fit(chosen, adaptive)) > budget + 1e-4 and len(chosen) > 1:
        chosen.pop()
    single = replace(fit([0], early_exit=False), weights=None)
    policies = {"center": Policy(("center",)), "center, tempered": single, "tuned": tuned}
    policies |= {f"center@{size}": Policy((f"center@{size}",)) for size in sizes[:1]}
    report = evaluation.run(policies, advance, subset=np.sort(shuffled[fitted:]))
    if report.scored.partial:
        raise report.scored.failure or KeyboardInterrupt
    scores = dict(zip(policies, report.scored.results, strict=True))
    chance = _chance(scores["tuned"], scores["center, tempered"], metric)
    evidence = f"{metric} on {report.images} held-out images, one-sided p = {chance:.2g}"
    if chance < metrics.LEVEL:
        return tuned, replace(report, verdict=f"The tuned policy beats one view ({evidence}).")
    verdict = f"Nothing beats one view beyond chance ({evidence}), so the policy keeps one view."
    return single, replace(report, verdict=verdict)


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
    return found, move(evaluation.labels[indices[seen][finite]], found.logits.device)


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


def _chance(tuned: PolicyScores, single: PolicyScores, metric: str) -> float:
    """The one-sided p-value of a paired test that ``tuned`` is no better."""
    if metric == "top-1":
        fixed, broken = (int(flags.sum()) for flags in metrics.changes(tuned, single))
        return float(stats.binomtest(fixed, fixed + broken, alternative="greater").pvalue) if fixed else 1.0
    gains = metrics.log_losses(single) - metrics.log_losses(tuned)
    return float(stats.ttest_1samp(gains, 0, alternative="greater").pvalue) if gains.std() > 1e-4 else 1.0
