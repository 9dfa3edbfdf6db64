"""Any number of labels to an image."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from augtta.evaluation.tables import as_text
from augtta.evaluation.tasks import figures
from augtta.evaluation.tasks.base import Columns, Targets, VectorScorer, listing, number, on_host
from augtta.models.classes import match_classes
from augtta.tta.merging import Prediction

THRESHOLD = 0.5
_RANKED = ("average_precision", "auc", "f1")


class LabelScorer(VectorScorer):
    """Its figures are means over the labels. An output of which the data says nothing is not scored."""

    offered = (*_RANKED, "log_loss")
    words = "fixed", "broken"
    meaning = "An image is fixed if fewer of its labels are wrong, at a probability of 0.5."
    class_metric = "average_precision"

    def match(self) -> None:
        source = self.source
        head = self.model.head
        labels = source.labels
        if labels is None:
            raise ValueError("The data has no labels. To label it, use augtta predict.")
        if labels.ndim == 1:  # class folders
            labels = functional.one_hot(labels, len(source.classes)).float()
        if ((labels != 0) & (labels != 1)).any():
            row = int(((labels != 0) & (labels != 1)).any(1).nonzero()[0])
            raise ValueError(f"{source.name(row)} has labels that are neither 0 nor 1: {labels[row].tolist()}.")
        self._scored = list(range(head.count))
        if labels.shape[1] != head.count and (head.aliases or source.numbered):  # some labels need not occur
            used = labels.any(0).nonzero()[:, 0].tolist()
            found, way = match_classes(source.classes, used, head, source.numbered, source.doubt)
            self.labels = torch.zeros(len(labels), head.count)
            self.labels[:, list(found.values())] = labels[:, list(found)]
            self._scored = sorted(found.values())
        else:
            way = self.match_columns(labels, "labels")
        present = [self.names[output] for output in self.labels.any(0).nonzero()[:, 0].tolist()]
        self.matching = "Labels", f"{len(present)} of the model's {head.count} ({listing(present)}), matched {way}"

    def columns(self, result: Prediction, indices: np.ndarray, targets: Targets) -> Columns:
        uncertainty = {"entropy": result.entropy.sum(1), "mutual_information": result.mutual_information.sum(1)}
        return on_host(self.output_columns(result.probs, indices) | uncertainty)

    def output_columns(self, outputs: Tensor, indices: np.ndarray) -> dict[str, Tensor]:
        labels = {"label": self.labels[indices].bool()} if self.asked.labelled else {}
        return {"outputs": outputs, "finite": outputs.isfinite().all(1)} | labels

    def measure(self, columns: Columns, keys: Sequence[str]) -> dict[str, float]:
        probs, truth = (columns[name][:, self._scored] for name in ("outputs", "label"))
        likelihoods = np.where(truth, probs.clip(1e-30), (1 - probs).clip(2**-24))
        found = {"log_loss": -float(np.log(likelihoods).mean(dtype=float))}
        return found | figures.over_labels([key for key in _RANKED if key in keys], probs, truth)

    def by_class(self, columns: Columns) -> np.ndarray:
        return figures.by_label(self.class_metric, columns["outputs"], columns["label"])

    def gains(self, after: Columns, before: Columns) -> np.ndarray:
        old, new = (((own["outputs"] > THRESHOLD) != own["label"])[:, self._scored].sum(1) for own in (before, after))
        return old - new

    def named(self, flags: np.ndarray) -> list[str]:
        return [self.names[output] for output in np.flatnonzero(flags)]

    def said(self, columns: Columns, row: int) -> str:
        return listing(self.named(columns["outputs"][row] > THRESHOLD)) or "none"

    def truth(self, columns: Columns, row: int) -> str:
        return f"true: {listing(self.named(columns['label'][row])) or 'none'}"

    def table(self, columns: Columns) -> Iterator[list[Any]]:
        flags = {"label_name": columns["label"]} if "label" in columns else {}
        flags["prediction_name"] = columns["outputs"] > THRESHOLD
        uncertainty = ["entropy", "mutual_information", "views_used"]
        probabilities = self.probabilities(columns)
        yield [*flags, *uncertainty, *next(probabilities)]
        for row, cells in enumerate(probabilities):
            lists = [as_text("|".join(self.named(own[row]))) for own in flags.values()]
            yield [*lists, *(number(columns[name][row]) for name in uncertainty), *cells]
