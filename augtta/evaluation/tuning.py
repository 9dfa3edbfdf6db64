"""Choosing a policy for a budget on some of the images, and judging it on the others."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional

from augtta.devices import take_rows
from augtta.evaluation import metrics
from augtta.evaluation.candidates import candidates, larger_sizes
from augtta.evaluation.evaluating import Evaluation
from augtta.evaluation.report import Report
from augtta.evaluation.scoring import Advance, Scores
from augtta.tta import fitting, stopping
from augtta.tta.policy import Policy
from augtta.tta.views import Views

FEWEST_IMAGES, MOST_FITTED = 40, 5000
_REACH = 3
"""With early exit, all chosen views together may cost this many budgets."""


@dataclass(frozen=True)
class _Table:
    """What each candidate gave on the images to fit."""

    evaluation: Evaluation
    views: Sequence[Views]
    logits: Tensor
    """(N,V,samples,M,K)."""
    costs: Tensor
    """(V,) mean costs."""
    labels: Tensor

    def policy(self, chosen: list[int], adaptive: bool) -> tuple[Policy, float]:
        """The fitted policy of these candidates, and its mean cost."""
        tta, logits = self.evaluation.subject.tta, self.logits[:, chosen].transpose(1, 2).flatten(1, 2)
        plain = tta.setting_for(Policy(tuple(self.views[index] for index in chosen), merge="logits"))
        policy = fitting.fit(plain.policy, logits, self.labels, plain.order, plain.weights.sum(0))
        spent = self.costs[chosen].repeat(tta.noise_samples or 1).cumsum(0) / (tta.noise_samples or 1)
        if not adaptive or len(spent) == 1:
            return policy, float(spent[-1])
        weights, merge = tta.setting_for(policy).weights, tta.task.merge(policy)
        threshold: float | str = stopping.AUTO
        if len(logits) >= stopping.images_needed(stopping.DISAGREEMENT, stopping.CONFIDENCE):
            criticals = stopping.critical(*stopping.trace(logits, weights, merge))
            threshold = stopping.safe_threshold(criticals, stopping.DISAGREEMENT, stopping.CONFIDENCE)
        taken = stopping.steps_taken(logits, weights, merge, threshold).cpu()
        return replace(policy, threshold=threshold), float(spent[taken - 1].mean())


def tune(
    evaluation: Evaluation, budget: float, names: Sequence[str], adaptive: bool, metric: str, advance: Advance
) -> tuple[Policy, Report]:
    """The policy to keep, and the report on the images that were held out.

    ``budget`` is in passes an image. ``metric``, top-1 or log-loss, is what must improve beyond chance.
    """
    subject, count = evaluation.subject, len(evaluation.source)
    if count < FEWEST_IMAGES:
        raise ValueError(
            f"Tuning takes at least {FEWEST_IMAGES} images, and thousands to show a small gain; got {count}."
        )
    one_view = subject.tta.setting.weights.size
    if budget < one_view:
        raise ValueError(f"One view costs {one_view} passes, one for each member and sample; the budget is {budget:g}.")
    sizes, side = larger_sizes(subject), (subject.preprocessings[0].size or (1,))[0]
    sizes = [size for size in sizes if one_view * (size / side) ** 2 <= budget]
    views = candidates(subject, names, sizes)
    fitted = min(count // 2, MOST_FITTED, max(fitting.MAX_VALUES // (len(views) * one_view * subject.head.count), 1))
    shuffled = np.random.default_rng(subject.tta.passes.seed).permutation(count)
    table = _compute(evaluation, views, np.sort(shuffled[:fitted]), advance)

    chosen, adaptive = (
        _greedy(table, budget, _REACH if adaptive and metric == "top-1" else 1),
        adaptive and metric == "top-1",
    )
    while (found := table.policy(chosen, adaptive))[1] > budget + 1e-4 and len(chosen) > 1:
        chosen.pop()
    single = replace(table.policy([0], False)[0], weights=None)
    policies = {"center": Policy(("center",)), "center, tempered": single, "tuned": found[0]}
    policies |= {f"center@{size}": Policy((f"center@{size}",)) for size in sizes[:1]}
    settings = {name: subject.tta.setting_for(policy) for name, policy in policies.items()}
    report = evaluation.run(settings, False, advance, np.sort(shuffled[fitted:]))
    if report.scored.partial:
        raise KeyboardInterrupt
    scores = {own.tta: own for own in report.scored.results}
    chance = _chance(scores["tuned"], scores["center, tempered"], metric)
    evidence = f"{metric} on {report.images} held-out images, one-sided p = {chance:.2g}"
    if chance < metrics.LEVEL:
        policy, verdict = found[0], f"The tuned policy beats one view ({evidence})."
    else:
        policy, verdict = single, f"Nothing beats one view beyond chance ({evidence}), so the policy keeps one view."
    return policy, replace(report, verdict=verdict)


def _compute(evaluation: Evaluation, views: Sequence[Views], indices: np.ndarray, advance: Advance) -> _Table:
    subject, source = evaluation.subject, evaluation.source.take(indices)
    setting, logits, costs, seen = subject.tta.setting_for(Policy(tuple(views))), [], [], []
    with contextlib.closing(subject.loader(source, shard=False).raw_batches()) as raw:
        for job, batch, last in subject.tta.start([setting]).jobs((batch.images, batch) for batch in raw):
            logits.append(job.logits())
            costs.append(job.costs())
            seen += batch.indices.tolist() * last
            advance(len(job.images))
    if not seen:
        raise ValueError("None of the images can be read.")
    table = torch.cat(logits).unflatten(1, (-1, len(views))).transpose(1, 2).clamp_min_(-1e4)
    if not (finite := table.isfinite().flatten(1).all(1).cpu().numpy()).all():
        if not (subject.request.skip_bad and finite.any()):
            raise ValueError(
                f"The model's output for {source.name(seen[finite.argmin()])} is not finite. "
                "Try --precision float32, or leave such images out with --skip-bad."
            )
        table = take_rows(table, np.flatnonzero(finite))
        seen = np.array(seen)[finite].tolist()
    mean_costs = torch.tensor(np.concatenate(costs).mean(0).reshape(-1, len(views)).sum(0))
    return _Table(evaluation, views, table, mean_costs, evaluation.labels[indices[seen]].to(table.device))


def _greedy(table: _Table, budget: float, reach: float) -> list[int]:
    """The best view, and then in turn the one that lowers the log loss most for its cost, while any does."""
    means, costs = table.logits.mean((2, 3)), table.costs.tolist()
    chosen: list[int] = []
    total, lowest, sharpness = torch.zeros_like(means[:, 0]), 0.0, 1.0
    while True:
        room = budget * (reach if chosen else 1) - sum(costs[index] for index in chosen)
        trials = {
            index: _tempered((total + means[:, index]) / (len(chosen) + 1), table.labels, sharpness)
            for index, cost in enumerate(costs)
            if index not in chosen and cost <= room + 1e-4
        }
        gains = {index: (lowest - loss) / costs[index] if chosen else -loss for index, (loss, _) in trials.items()}
        best = max(gains, key=gains.__getitem__, default=None)
        if best is None or (chosen and gains[best] <= 1e-6):
            return chosen or [0]
        chosen.append(best)
        total, (lowest, sharpness) = total + means[:, best], trials[best]


def _tempered(logits: Tensor, labels: Tensor, sharpness: float) -> tuple[float, float]:
    """The log loss at about the best factor on the logits, and that factor, by Newton's method from ``sharpness``.

    Without it, views would be chosen for being bold or timid, and not for being right.
    """
    own = logits.gather(1, labels[:, None])
    for _ in range(3):
        probs = (logits * sharpness).softmax(1)
        mean = (probs * logits).sum(1, keepdim=True)
        step = float((mean - own).mean() / (probs * (logits - mean).square()).sum(1).mean().clamp_min(1e-12))
        sharpness = min(max(sharpness - step, sharpness / 2), sharpness * 2)
    return float(functional.cross_entropy(logits * sharpness, labels)), sharpness


def _chance(tuned: Scores, single: Scores, metric: str) -> float:
    """The one-sided p-value of a paired test that ``tuned`` is no better."""
    if metric == "top-1":
        fixed, broken = (int(flags.sum()) for flags in metrics.changes(tuned, single))
        return float(stats.binomtest(fixed, fixed + broken, alternative="greater").pvalue) if fixed else 1.0
    gains = metrics.log_losses(single) - metrics.log_losses(tuned)
    return float(stats.ttest_1samp(gains, 0, alternative="greater").pvalue) if gains.std() > 1e-4 else 1.0
