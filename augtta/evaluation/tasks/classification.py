"""One class to an image, of many or of two."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from augtta.data.sources import Source
from augtta.evaluation.jackknife import Figure
from augtta.evaluation.loaded_model import LoadedModel
from augtta.evaluation.tables import as_text
from augtta.evaluation.tasks import figures
from augtta.evaluation.tasks.base import ClassTable, Columns, Scoring, Targets, VectorScorer, listing, number, on_host
from augtta.models.classes import match_classes
from augtta.tasks.classification import score_images
from augtta.tta.merging import Prediction

BINS = 15
_RANKING = ("auc", "average_precision")
_FEW_CLASSES = 20
"""Up to so many, the figures that take a sort for each class are taken unasked."""
_GUESS = (("prediction", ""), ("prediction", "_name"), ("confidence", ""))


class ClassScorer(VectorScorer):
    """Its columns are those of `score_images` and of a `Prediction`."""

    offered: Sequence[str] = ("top1", "top5", "log_loss", "calibration_error", *_RANKING, "f1", "kappa")
    words = "fixed", "broken"
    meaning = "An image is fixed if its class was wrong and is now right."

    def __init__(self, source: Source, model: LoadedModel, asked: Scoring) -> None:
        super().__init__(source, model, asked)
        if self.metric == "top5" and self.classes_scored <= 5:
            raise ValueError(f"Among {self.classes_scored} classes, top-5 is always right. Choose another --metric.")
        usual = ["top1", "top5", "log_loss", "calibration_error"]
        more = [*_RANKING, "f1"] if len(self.names) <= _FEW_CLASSES else []
        self.measured = list(dict.fromkeys([*usual, *more, self.metric]))
        shown = self.offered if model.task == "binary" else [*usual, self.metric]
        self.shown = [key for key in dict.fromkeys(shown) if key != "top5" or self.classes_scored > 5]

    def match(self) -> None:
        source = self.source
        head = self.model.head
        if source.labels is None or not source.classes:
            raise ValueError("The data has no labels. To label it, use augtta predict.")
        if source.labels.ndim != 1:
            raise ValueError("The data has several labels to an image. Pass --task multilabel or --task regression.")
        if source.labels.min() < 0:
            name = source.name(int(source.labels.argmin()))
            raise ValueError(f"{name} has a negative label. Leave out the rows of unlabelled images.")
        used = source.labels.unique().tolist()
        found, way = match_classes(source.classes, used, head, source.numbered, source.doubt)
        self.labels = torch.tensor([found.get(index, -1) for index in range(len(source.classes))])[source.labels]
        present = sorted(set(found.values()))
        if not head.aliases:
            for index, output in found.items():
                self.names[output] = source.classes[index]
        among = f"all {head.count} of the model's"
        if self.asked.only_present:
            self.model.keep_classes(present)
            self.classes_scored = len(present)
            among = "those only"
        scored = f"with {self.names[self.positive]} as the positive one" if head.count == 2 else f"scored among {among}"
        shown = listing(self.names[output] for output in present)
        self.matching = "Classes", f"{len(present)} ({shown}), matched {way}, {scored}"

    @property
    def grades(self) -> np.ndarray:
        """Each output's place in the order of the classes: by number if they are named so."""
        if all(name.removeprefix("-").isdecimal() for name in self.names):
            return np.argsort([int(name) for name in self.names]).argsort()
        return np.arange(len(self.names))

    @property
    def positive(self) -> int:
        """Of two classes, the second, or the larger number."""
        return int(self.grades.argmax())

    def columns(self, result: Prediction, indices: np.ndarray, targets: Targets) -> Columns:
        fields = vars(result) | self.output_columns(result.probs, indices)
        if result.member_probs is not None:
            fields["members"] = result.member_probs.argmax(2)
        ranked = self.asked.labelled and (self.metric not in ("top1", "log_loss") or "auc" in self.measured)
        dropped = {"member_probs", "probs", *(() if self.asked.keep_outputs or ranked else ("outputs",))}
        return on_host({name: values for name, values in fields.items() if name not in dropped})

    def output_columns(self, outputs: Tensor, indices: np.ndarray) -> dict[str, Tensor]:
        labels = self.labels[indices] if self.asked.labelled else None
        return score_images(outputs, labels, self.asked.top) | {"outputs": outputs, "finite": outputs.isfinite().all(1)}

    def measure(self, columns: Columns, keys: Sequence[str]) -> dict[str, float]:
        predicted, truth = columns["top"][:, 0], columns["label"]
        counts, confidence, accuracy = reliability(columns)
        found = {
            "top1": 100 * float(np.mean(predicted == truth)),
            "top5": 100 * float(np.mean(columns["rank"] < 5)),
            "log_loss": -float(np.log(columns["likelihood"].astype(float).clip(1e-30)).mean()),
            "calibration_error": 100 * float(np.average(np.abs(confidence - accuracy), weights=counts)),
        }
        classes = [self.positive] if len(self.names) == 2 else np.unique(truth)
        if ranking := [key for key in _RANKING if key in keys]:
            found |= figures.over_labels(ranking, columns["outputs"][:, classes], truth[:, None] == classes)
        if "f1" in keys and len(self.names) == 2:
            found |= figures.over_labels(["f1"], 1.0 * (predicted[:, None] == classes), truth[:, None] == classes)
        elif "f1" in keys:
            found["f1"] = figures.macro_f1(predicted, truth)
        if "kappa" in keys:
            found["kappa"] = figures.quadratic_kappa(self.grades[predicted], self.grades[truth], len(self.names))
        return found

    def measurable(self, columns: Columns, keys: Sequence[str]) -> Columns:
        ranked = any(key in keys for key in _RANKING)
        return {name: values for name, values in columns.items() if ranked or name != "outputs"}

    def interval(self, key: str, columns: Columns, figure: Figure) -> list[float] | None:
        """Wilson's for an accuracy."""
        if key not in ("top1", "top5"):
            return super().interval(key, columns, figure)
        right = _right(columns, key)
        interval = stats.binomtest(int(right.sum()), len(right)).proportion_ci(method="wilson")
        return [100 * float(interval.low), 100 * float(interval.high)]

    def chance(self, key: str, columns: Sequence[Columns], figures: Sequence[Figure], sign: int = 0) -> float | None:
        """McNemar's exact test for an accuracy."""
        if key not in ("top1", "top5"):
            return super().chance(key, columns, figures, sign)
        after, before = (_right(own, key) for own in columns)
        changed = int((after != before).sum())
        side = "greater" if sign else "two-sided"
        return (
            float(stats.binomtest(int((after & ~before).sum()), changed, alternative=side).pvalue) if changed else 1.0
        )

    def gains(self, after: Columns, before: Columns) -> np.ndarray:
        return _right(after).astype(int) - _right(before)

    def said(self, columns: Columns, row: int) -> str:
        return self.names[columns["top"][row, 0]]

    def class_table(self, after: Columns, before: Columns) -> ClassTable:
        gains = self.gains(after, before)
        labels = after["label"]
        groups = slice(None), gains > 0, gains < 0
        images, fixed, broken = (np.bincount(labels[rows], minlength=len(self.names)) for rows in groups)
        net = fixed - broken
        rows = [
            (self.names[index], images[index], fixed[index], broken[index], f"{100 * net[index] / images[index]:+.1f}")
            for index in sorted(np.flatnonzero(fixed + broken).tolist(), key=lambda index: -net[index])
        ]
        return ClassTable(("Class", "images", "fixed", "broken", "change (points)"), rows)

    def table(self, columns: Columns) -> Iterator[list[Any]]:
        names = [as_text(name) for name in self.names]
        labelled = "label" in columns
        uncertainty = ["entropy", "mutual_information", "views_used"]
        places = ["", *(f"_{place}" for place in range(2, columns["top"].shape[1] + 1))]
        guesses = [f"{word}{place}{end}" for place in places for word, end in _GUESS]
        yield [*(["label", "label_name"] if labelled else []), *guesses[:3], *uncertainty, *guesses[3:]]
        for row, (top, probs) in enumerate(zip(columns["top"], columns["top_probs"], strict=True)):
            cells = [
                cell for index, prob in zip(top, probs, strict=True) for cell in (index, names[index], number(prob))
            ]
            truth = [columns["label"][row], names[columns["label"][row]]] if labelled else []
            yield [*truth, *cells[:3], *(number(columns[name][row]) for name in uncertainty), *cells[3:]]


class BinaryScorer(ClassScorer):
    """A model with one output gives the probability of the second class."""

    offered = (*_RANKING, "f1", "top1", "log_loss", "calibration_error")

    def __init__(self, source: Source, model: LoadedModel, asked: Scoring) -> None:
        if model.head.count != 2:
            raise ValueError(f"A binary model has one output or two, but this one has {model.outputs}.")
        super().__init__(source, model, asked)

    def match(self) -> None:
        if len(self.source.classes) > 2 and self.source.labels is not None and len(self.source.labels.unique()) > 2:
            raise ValueError(f"A binary task has two classes, but the data has {listing(self.source.classes)}.")
        super().match()

    def columns(self, result: Prediction, indices: np.ndarray, targets: Targets) -> Columns:
        if self.model.outputs == 1:
            result = dataclasses.replace(
                result,
                probs=_of_both(result.probs),
                entropy=result.entropy[:, 0],
                mutual_information=result.mutual_information[:, 0],
                member_probs=None if result.member_probs is None else _of_both(result.member_probs),
            )
        return super().columns(result, indices, targets)


def _of_both(probs: Tensor) -> Tensor:
    """A probability that has rounded to 1 leaves the other class float32's resolution, and not 0."""
    return torch.cat([(1 - probs).clamp_min(2**-24), probs], -1)


def _right(columns: Columns, key: str = "top1") -> np.ndarray:
    return columns["rank"] < (5 if key == "top5" else 1)


def reliability(columns: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The images, mean confidence and accuracy in each equal bin of confidence that has any."""
    confidence = columns["top_probs"][:, 0].astype(float).clip(0, 1)
    weights = None, confidence, 1.0 * _right(columns)
    counts, sums, right = (np.histogram(confidence, BINS, (0, 1), weights=own)[0] for own in weights)
    return counts[counts > 0], sums[counts > 0] / counts[counts > 0], right[counts > 0] / counts[counts > 0]


def members(columns: Columns) -> dict[str, Any]:
    """For an ensemble: each member's accuracy, and how much they disagree."""
    classes = columns["members"].T
    differing = np.array([(classes != own).mean(1) for own in classes]).sum(1) / (len(classes) - 1)
    each = [
        {"top1": 100 * float(np.mean(own == columns["label"])), "disagreement": 100 * float(share)}
        for own, share in zip(classes, differing, strict=True)
    ]
    return {"members": each, "disagreement": 100 * float(differing.mean())}
