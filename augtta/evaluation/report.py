"""An evaluation's results, and the JSON and CSV files that hold them."""

import csv
import functools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from augtta.evaluation import jackknife, metrics
from augtta.evaluation.jackknife import Figure
from augtta.evaluation.loaded_model import LoadedMember
from augtta.evaluation.metrics import METRICS
from augtta.evaluation.scoring import PolicyScores, RunScores
from augtta.evaluation.tables import text_file
from augtta.evaluation.tasks import classification
from augtta.evaluation.tasks.base import Columns, Scorer, VectorScorer
from augtta.models.loading import assumed_input
from augtta.tta.torchvision_detectors import describe_input

VERSION = 1


@dataclass(frozen=True)
class Report:
    """The results of all settings on one data set."""

    scored: RunScores
    scorer: Scorer
    about: dict[str, Any]
    verdict: str | None = None
    """Stands in place of each setting's own, where one test was planned."""

    @property
    def images(self) -> int:
        """How many were scored."""
        return len(self.scored.results[0].columns["index"])

    @property
    def columns(self) -> dict[str, Columns]:
        """By setting."""
        return {scores.tta: scores.columns for scores in self.scored.results}

    @functools.cached_property
    def figures(self) -> dict[str, dict[str, Figure]]:
        """By setting and metric. A metric that a setting cannot have is left out."""
        return {scores.tta: self._figures(scores) for scores in self.scored.results}

    def _figures(self, scores: PolicyScores) -> dict[str, Figure]:
        keys = [key for key in self.scorer.measured if not (scores.stops_early and METRICS[key].needs_all_views)]
        columns = self.scorer.measurable(scores.columns, keys)
        whole = self.scorer.measure(columns, keys)
        parts = [
            self.scorer.measure({name: values[rows] for name, values in columns.items()}, keys)
            for rows in jackknife.samples(self.images)
        ]
        defined = [key for key in keys if math.isfinite(whole[key])]
        return {key: Figure(whole[key], np.array([part[key] for part in parts])) for key in defined}

    def chance(self, key: str, tta: str, other: str, one_sided: bool = False) -> float | None:
        """The p-value of a paired test of two settings, if both have the metric. The one side is that of ``tta``."""
        if any(key not in self.figures[name] for name in (tta, other)):
            return None
        if tta == other:
            return 1.0
        columns = [self.columns[name] for name in (tta, other)]
        figures = [self.figures[name][key] for name in (tta, other)]
        return self.scorer.chance(key, columns, figures, METRICS[key].sign if one_sided else 0)

    @functools.cached_property
    def summaries(self) -> list[dict[str, Any]]:
        """Each setting's figures, with its changes against the first."""
        return list(map(self._summary, self.scored.results))

    def _summary(self, scores: PolicyScores) -> dict[str, Any]:
        results = self.scored.results
        columns = scores.columns
        summary: dict[str, Any] = {"tta": scores.tta, "merge": scores.merge, "adaptive": scores.adaptive}
        for key in self.scorer.measured:
            figure = self.figures[scores.tta].get(key)
            summary[key] = figure and figure.value
            summary[f"{key}_interval"] = figure and self.scorer.interval(key, columns, figure)
            summary[f"{key}_p_value"] = self.chance(key, scores.tta, results[0].tta)
        gains = self.scorer.gains(columns, results[0].columns)
        summary |= {
            "fixed": int((gains > 0).sum()),
            "broken": int((gains < 0).sum()),
            "p_value": summary[f"{self.scorer.metric}_p_value"],
            "views_per_image": float(columns["views_used"].mean()),
            "cost": float(columns["cost"].mean(dtype=float)),
            "images_per_second": self.images / scores.seconds,
            "redone_in_float32": int(columns["redone"].sum()),
        }
        exact = next((other for other in results if other.policy == replace(scores.policy, threshold=None)), scores)
        if exact.policy != scores.policy:
            same = columns["top"][:, 0] == exact.columns["top"][:, 0]
            summary["same_class_as_all_views"] = 100 * float(same.mean())
        return summary | (classification.members(columns) if "members" in columns else {})

    @property
    def shown(self) -> list[str]:
        """The metrics of the table: those that mean something here, and that some setting has."""
        wanted = {self.scorer.metric}.union(*self.figures.values())
        return [key for key in self.scorer.shown if key in wanted]

    def table(self) -> list[list[str]]:
        """The headings, and a row for each setting. The chosen metric has its interval."""
        chosen = self.scorer.metric
        columns = [(METRICS[key].heading, key, METRICS[key]) for key in self.shown]
        place = self.shown.index("top5" if chosen == "top1" and "top5" in self.shown else chosen) + 1
        columns.insert(place, (f"{METRICS[chosen].heading} range", f"{chosen}_interval", METRICS[chosen]))
        rows = [["TTA", *(heading for heading, _, _ in columns), "cost", "images/s"]]
        for figures in self.summaries:
            unsaid = figures["adaptive"] and "+adaptive" not in figures["tta"]
            cells = [metric.cell(figures[key]) for _, key, metric in columns]
            rate = figures["images_per_second"]
            speed = f"{figures['cost']:.3g}", f"{rate:,.1f}" if rate >= 1 else f"{rate:.2g}"
            rows.append([figures["tta"] + ("+adaptive" if unsaid else ""), *cells, *speed])
        return rows

    def findings(self) -> Iterator[str]:
        """What the table does not say, in sentences."""
        first, *others = self.summaries
        if self.verdict:
            yield self.verdict
        else:
            for figures in others:
                yield metrics.verdict(figures, first, len(others), self.scorer.metric, self.scorer.words)
        for figures in self.summaries:
            if (same := figures.get("same_class_as_all_views")) is not None:
                yield f"{figures['tta']}: the same class as all views for {same:.2f}% of images."
            if figures["redone_in_float32"]:
                count = figures["redone_in_float32"]
                precision = self.about["precision"]
                yield f"{figures['tta']}: {count} images overflowed {precision} and were redone in float32."
        if any(scores.stops_early for scores in self.scored.results):
            lacking = " or ".join(METRICS[key].heading for key in self.scorer.shown if METRICS[key].needs_all_views)
            yield f"Early exit has no {lacking}, since an image that stops lacks the probabilities of all views."
        if "members" in first:
            yield f"Under {first['tta']}, two members disagree on {first['disagreement']:.1f}% of images."
            for member, figures in zip(self.scorer.model.members, first["members"], strict=True):
                differing = f"differs from another member on {figures['disagreement']:.1f}%"
                yield f"{member.name}: top-1 {figures['top1']:.1f}, {differing}."

    def caveats(self) -> Iterator[str]:
        """What was assumed, and which images are missing."""
        yield from self.scorer.model.assumptions()
        if self.scored.partial:
            cause = "interrupted" if self.scored.failure is None else "stopped by an error"
            yield f"PARTIAL: {cause} after {self.images} of {len(self.scorer.source)} images, taken in random order."
        if self.scored.skipped:
            yield (
                f"Skipped {len(self.scored.skipped)} images that cannot be read or have no finite output; "
                f"the results are for the other {self.images}."
            )

    def write_json(self, path: Path) -> None:
        """The summary."""
        skipped = [{"path": name, "reason": reason} for name, reason in self.scored.skipped.items()]
        start = {"version": VERSION, "images": self.images, "partial": self.scored.partial}
        summary = {**start, **self.about, "results": self.summaries, "skipped": skipped}
        path.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n", encoding="utf-8")

    def write_predictions(self, path: Path) -> None:
        """What each setting says of each image, in the task's form."""
        with text_file(path) as file:
            self.scorer.write(self.columns, file, self.scored.partial)

    def write_probs(self, path: Path) -> None:
        """A row for each setting and image, with a column for each class."""
        assert isinstance(self.scorer, VectorScorer)
        with text_file(path) as file:
            csv.writer(file).writerows(self.scorer.rows(self.columns, self.scorer.probabilities, self.scored.partial))


def input_of(member: LoadedMember) -> str:
    """The size and the statistics of what a model is given."""
    assumed = assumed_input(member.model)
    return describe_input(member.model, member.preprocessing) + (f" (assumed: {', '.join(assumed)})" if assumed else "")
