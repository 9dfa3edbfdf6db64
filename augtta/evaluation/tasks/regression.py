"""One number or several to an image."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.evaluation.tasks import figures
from augtta.evaluation.tasks.base import Columns, Targets, VectorScorer, listing, on_host
from augtta.tta.merging import Estimate

_MOST_GRADES = 20


class NumberScorer(VectorScorer):
    """One target of a few whole numbers is a grade, and has a kappa too: that of the nearest grades."""

    offered: Sequence[str] = ("rmse", "mae")
    meaning = "An image has improved if its squared error is smaller."
    class_metric = "rmse"

    def match(self) -> None:
        source = self.source
        if source.labels is None or not source.labels.is_floating_point():
            raise ValueError("A regression needs a table with a number for each image. Give it with --labels.")
        way = self.match_columns(source.labels.reshape(len(source), -1).float(), "targets")
        low, high = float(self.labels.min()), float(self.labels.max())
        several = len(self.names) > 1
        self._grades = low, high
        if not several and 0 < high - low < _MOST_GRADES and not (self.labels % 1).any():
            self.offered = (*self.offered, "kappa")
        targets = f"{len(self.names)} ({listing(self.names)}), matched {way}," if several else "1,"
        self.matching = "Targets", f"{targets} from {low:.4g} to {high:.4g}"

    def columns(self, result: Estimate, indices: np.ndarray, targets: Targets) -> Columns:
        mean, std = (values.reshape(len(indices), -1) for values in (result.mean, result.std))
        return on_host(self.output_columns(mean, indices) | {"std": std})

    def output_columns(self, outputs: Tensor, indices: np.ndarray) -> dict[str, Tensor]:
        labels = {"label": self.labels[indices]} if self.asked.labelled else {}
        return {"outputs": outputs, "finite": outputs.isfinite().all(1)} | labels

    def measure(self, columns: Columns, keys: Sequence[str]) -> dict[str, float]:
        from torchmetrics.functional import mean_absolute_error, mean_squared_error

        predicted, truth = (torch.from_numpy(columns[name]).double().flatten() for name in ("outputs", "label"))
        found = {
            "rmse": float(mean_squared_error(predicted, truth, squared=False)),
            "mae": float(mean_absolute_error(predicted, truth)),
        }
        if "kappa" in keys:
            low, high = self._grades
            grades = [(values.round().clamp(low, high) - low).numpy() for values in (predicted, truth)]
            found["kappa"] = figures.quadratic_kappa(grades[0], grades[1], int(high - low) + 1)
        return found

    def by_class(self, columns: Columns) -> np.ndarray:
        return np.sqrt(_squared_errors(columns).mean(0))

    def gains(self, after: Columns, before: Columns) -> np.ndarray:
        return (_squared_errors(before) - _squared_errors(after)).sum(1)

    def said(self, columns: Columns, row: int) -> str:
        return _in_words(columns["outputs"][row])

    def truth(self, columns: Columns, row: int) -> str:
        return f"true: {_in_words(columns['label'][row])}"

    def table(self, columns: Columns) -> Iterator[list[Any]]:
        parts = {"label": "label", "prediction": "outputs", "std": "std"}
        parts = {heading: name for heading, name in parts.items() if name in columns}
        ends = [f"_{name}" for name in self.names] if len(self.names) > 1 else [""]
        yield [*(heading + end for heading in parts for end in ends), "views_used"]
        for row, views in enumerate(columns["views_used"]):
            yield [*(f"{value:.7g}" for name in parts.values() for value in columns[name][row]), views]


def _squared_errors(columns: Columns) -> np.ndarray:
    return (columns["outputs"].astype(float) - columns["label"]) ** 2


def _in_words(values: np.ndarray) -> str:
    return listing(f"{value:.4g}" for value in values)
