"""Choosing views by the metric itself, in any task."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from augtta.evaluation.evaluating import Evaluation
from augtta.evaluation.loaded_model import LoadedModel
from augtta.evaluation.metrics import METRICS
from augtta.evaluation.report import Report
from augtta.evaluation.scoring import Advance
from augtta.evaluation.tasks.base import Columns, Scorer, VectorScorer, on_host
from augtta.tta.policy import Policy
from augtta.tta.views import MIRRORED, Views, count_views

CENTER = Policy(("center",))
_SCALES = ((0.75,), (1.25,), (1.5,), (1, 0.75), (1, 1.25), (1, 0.75, 1.25), (1, 0.75, 1.25, 1.5))
_SLACK = 1.02
"""Rounding a view's sides moves its cost a little."""


def run_whole(evaluation: Evaluation, policies: Mapping[str, Policy], indices: np.ndarray, advance: Advance) -> Report:
    """Raises for whatever stops the run."""
    report = evaluation.run(policies, advance, indices)
    if report.scored.partial:
        raise report.scored.failure or KeyboardInterrupt
    return report


def _merit(scorer: Scorer, columns: Columns) -> float:
    """The metric, such that more is better."""
    value = scorer.measure(columns, [scorer.metric])[scorer.metric]
    if math.isnan(value):
        heading = METRICS[scorer.metric].heading
        raise ValueError(
            f"The half of the images that chooses the views has no {heading}. Give more, or another --metric."
        )
    return METRICS[scorer.metric].sign * value


def best_views(
    evaluation: Evaluation, views: Sequence[Views], budget: float, indices: np.ndarray, advance: Advance
) -> Policy:
    """For rows of numbers. In turn, the view whose mean with those before scores best; then the best of these means.

    It goes on to the budget, since a metric such as F1 may stand still for a step and then rise.
    """
    scorer = evaluation.scorer
    assert isinstance(scorer, VectorScorer)
    singles = {str(number): Policy((view,)) for number, view in enumerate(views)}
    results = list(run_whole(evaluation, singles, indices, advance).columns.values())
    outputs = [torch.from_numpy(own["outputs"]) for own in results]
    costs = [float(own["cost"].mean()) for own in results]
    chosen: list[int] = []
    merits = []
    total = torch.zeros_like(outputs[0])

    def merit_with(view: int) -> float:
        mean = (total + outputs[view]) / (len(chosen) + 1)
        return _merit(scorer, on_host(scorer.output_columns(mean, results[0]["index"])))

    while fitting := [view for view, cost in enumerate(costs) if view not in chosen and cost <= budget + 1e-4]:
        trials = {view: merit_with(view) for view in fitting}
        best = max(fitting, key=lambda view: (trials[view], -costs[view]))
        chosen.append(best)
        merits.append(trials[best])
        total += outputs[best]
        budget -= costs[best]
    return Policy(tuple(views[view] for view in chosen[: np.argmax(merits) + 1]))


def spatial_settings(model: LoadedModel, budget: float) -> dict[str, Policy]:
    """Flips, turns and scales, as far as the model takes them and each member's budget allows."""
    names = [name for name in ("hflip", "vflip", "flips", "d4") if count_views(name) <= budget]
    settings = {name: Policy((name,)) for name in names}
    if model.task == "detection" and "hflip" in settings:
        settings["hflip+nms"] = Policy(("hflip",), merge="nms")
    scaled = [Views(scales=scales, flips=flips) for scales in _SCALES for flips in ("none", MIRRORED)]
    scaled = [views for views in scaled if len(views.flips) * sum(scale**2 for scale in views.scales) <= budget]
    taken = {scale for views in scaled for scale in views.scales}
    taken = {scale for scale in taken if scale == 1 or _takes(model, Views(scales=scale))}
    if "d4" in settings and not _takes(model, Views(turns=1)):
        del settings["d4"]
    return settings | {repr(views): Policy((views,)) for views in scaled if taken.issuperset(views.scales)}


def _takes(model: LoadedModel, views: Views) -> bool:
    try:
        model.try_out(views)
    except ValueError:
        return False
    return True


def best_setting(
    evaluation: Evaluation, settings: Mapping[str, Policy], budget: float, indices: np.ndarray, advance: Advance
) -> Policy:
    """For masks and boxes, whose views are too large to keep: the best setting within the budget, or one view."""
    results = run_whole(evaluation, {"center": CENTER, **settings}, indices, advance).scored.results
    costs = [float(scores.columns["cost"].mean()) for scores in results]
    if costs[0] > _SLACK * budget:
        raise ValueError(f"One view costs {costs[0]:.3g} passes in its windows, and the budget is {budget:g}.")
    fitting = [number for number, cost in enumerate(costs) if cost <= _SLACK * budget]
    best = max(fitting, key=lambda number: (_merit(evaluation.scorer, results[number].columns), -costs[number]))
    return results[best].policy
