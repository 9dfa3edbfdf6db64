"""What the commands ask of a task."""

import abc
import csv
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TextIO

import numpy as np
from PIL import Image
from torch import Tensor

from augtta.data.sources import Source
from augtta.devices import CPU, move
from augtta.evaluation import drawing, metrics
from augtta.evaluation.jackknife import Figure
from augtta.evaluation.loaded_model import LoadedModel
from augtta.evaluation.tables import as_text
from augtta.models.classes import by_name

Columns = dict[str, np.ndarray]
"""One setting's results, with a row for each image. ``index`` is the image's place in the source."""
Targets = Sequence[Mapping[str, Any]]
"""For each image, its mask or its objects."""

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Scoring:
    """What is asked for; see ``augtta eval --help``."""

    labelled: bool = True
    metric: str | None = None
    keep_outputs: bool = False
    """Whether each image's probabilities are needed afterwards."""
    keep_masks: bool = False
    top: int = 1
    only_present: bool = False
    ignore: int | None = None
    reduce_labels: bool | None = None


class Card(NamedTuple):
    """An image in the report: its pictures with their captions, and what two settings made of it."""

    pictures: Sequence[tuple[str, Image.Image]]
    before: str
    after: str
    legend: Sequence[tuple[str, str]] = ()
    """Colours, and what they stand for."""


class ClassTable(NamedTuple):
    """What changed for each class, from the greatest gain to the greatest loss."""

    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Scorer(abc.ABC):
    """A model and its data, checked against each other.

    Attributes:
        offered: the keys of the task's metrics, the default first.
        metric: the one that settings are judged by.
        measured: those that are taken, and ``shown`` those of them that the table has.
        names: of the model's outputs.
        matching: a heading, and a line on how the data's classes were matched to the outputs.
        words: for the images that a setting made better and worse; ``meaning`` says by what.
    """

    offered: Sequence[str]
    matching: tuple[str, str]
    default_views: ClassVar[str] = "10crop"
    words: ClassVar[tuple[str, str]] = "improved", "worsened"
    meaning: ClassVar[str]
    class_metric: ClassVar[str]
    """The key of the metric that `by_class` gives."""

    def __init__(self, source: Source, model: LoadedModel, asked: Scoring) -> None:
        self.source = source
        self.model = model
        self.asked = asked
        self.names = model.head.names
        self.classes_scored = len(self.names)
        if asked.only_present and model.task != "classification":
            raise ValueError("--only-present is for classification.")
        if asked.labelled:
            self.match()
        self.metric = metrics.choose(asked.metric, self.offered, f"this {model.task} task")
        self.measured = self.shown = self.offered

    @abc.abstractmethod
    def match(self) -> None:
        """Find the output for each of the data's classes, and set `matching`."""

    @abc.abstractmethod
    def columns(self, result: Any, indices: np.ndarray, targets: Targets) -> Columns:
        """What is kept of `TTA.predict`'s result for some images. ``finite`` says which of them have one."""

    @abc.abstractmethod
    def measure(self, columns: Columns, keys: Sequence[str]) -> dict[str, float]:
        """At least these figures. One that the images leave undefined is NaN."""

    def measurable(self, columns: Columns, keys: Sequence[str]) -> Columns:
        """The columns, perhaps without a large one that `measure` does not need for these figures."""
        return columns

    @abc.abstractmethod
    def gains(self, after: Columns, before: Columns) -> np.ndarray:
        """For each image, how much better it has become."""

    @abc.abstractmethod
    def cards(self, after: Columns, before: Columns, rows: Sequence[int]) -> Iterator[Card]:
        """For the report."""

    def by_class(self, columns: Columns) -> np.ndarray:
        """`class_metric` for each output."""
        raise NotImplementedError

    def class_table(self, after: Columns, before: Columns) -> ClassTable:
        metric = metrics.METRICS[self.class_metric]
        old, new = self.by_class(before), self.by_class(after)
        changed = [index for index, gain in enumerate(new - old) if abs(gain) > 1e-6]
        changed.sort(key=lambda index: metric.sign * (old[index] - new[index]))
        rows = [
            (self.name(index), metric.cell(old[index]), metric.cell(new[index]), metric.change(new[index], old[index]))
            for index in changed
        ]
        heading = metric.heading.removeprefix("m")
        return ClassTable(("Class", f"{heading} before", f"{heading} after", "change"), rows)

    def name(self, output: int) -> str:
        return self.names[output] if 0 <= output < len(self.names) else str(output)

    def interval(self, key: str, columns: Columns, figure: Figure) -> list[float] | None:
        """A figure's 95% interval."""
        return figure.interval(metrics.METRICS[key].bounds)

    def chance(self, key: str, columns: Sequence[Columns], figures: Sequence[Figure], sign: int = 0) -> float | None:
        """As `Figure.chance`, for one setting against another."""
        return figures[0].chance(figures[1], sign)

    def table(self, columns: Columns) -> Iterator[list[Any]]:
        """The header and a row for each image, which follow its path and the setting in the CSV of predictions."""
        raise NotImplementedError

    def write(self, results: Mapping[str, Columns], file: TextIO, partial: bool) -> None:
        """The predictions of each setting."""
        ending = "\n" if file is sys.stdout else "\r\n"
        csv.writer(file, lineterminator=ending).writerows(self.rows(results, self.table, partial))

    def rows(self, results: Mapping[str, Columns], table: Any, partial: bool) -> Iterator[list[Any]]:
        """The ``table`` of each setting's columns, under one header."""
        for number, (tta, columns) in enumerate(results.items()):
            rows = table(columns)
            header = next(rows)
            if not number:
                yield ["path", "tta", *header, *["partial"] * partial]
            for index, row in zip(columns["index"].tolist(), rows, strict=True):
                yield [as_text(self.source.name(index)), as_text(tta), *row, *["true"] * partial]


class VectorScorer(Scorer):
    """For a row of numbers to an image, which is kept as ``outputs``. Tuning averages them without the model."""

    labels: Tensor
    """Each image's, in the order of the model's outputs."""

    @abc.abstractmethod
    def output_columns(self, outputs: Tensor, indices: np.ndarray) -> dict[str, Tensor]:
        """The columns that follow from (B,K) merged outputs."""

    @abc.abstractmethod
    def said(self, columns: Columns, row: int) -> str:
        """An image's prediction in words."""

    def truth(self, columns: Columns, row: int) -> str:
        """A caption with its label, if `said` leaves that unclear."""
        return ""

    def cards(self, after: Columns, before: Columns, rows: Sequence[int]) -> Iterator[Card]:
        for row in rows:
            picture, _ = drawing.sample(self.source, after["index"][row], drawing.THUMBNAIL, self.model.decoding)
            yield Card([(self.truth(after, row), picture)], self.said(before, row), self.said(after, row))

    def probabilities(self, columns: Columns) -> Iterator[list[str]]:
        """As `table`, with a column for each output, headed by its index and its name."""
        yield [f"{index} {name}" for index, name in enumerate(self.names)]
        yield from ([f"{value:.7g}" for value in row.tolist()] for row in columns["outputs"])

    def match_columns(self, labels: Tensor, what: str) -> str:
        """Set `labels` from the data's (N,K) ones, whose columns its classes may name. Returns how they matched."""
        head = self.model.head
        names = self.source.classes
        found, unmatched = by_name(dict(enumerate(names)), head)
        if labels.shape[1] == head.count and names and not unmatched:
            self.labels = labels[:, sorted(found, key=found.__getitem__)]
            return "by name"
        if labels.shape[1] != head.count:
            raise ValueError(
                f"The data has {labels.shape[1]} {what}{f' ({listing(names)})' if names else ''}, but the model has "
                f"{head.count} outputs. Choose the columns with --label-column, or name the outputs with --classes."
            )
        if names and not self.source.numbered and head.count > 1 and (found or head.exact):
            raise ValueError(
                f"The data's {next(iter(unmatched))!r} is none of the model's outputs ({listing(head.names)}). "
                "Name them as the data does with --classes."
            )
        if self.source.doubt:
            raise ValueError(f"{self.source.doubt} Name the model's outputs with --classes.")
        self.labels = labels
        if names and not (head.exact or self.source.numbered):
            self.names = list(names)
        return "in that order"


def listing(names: Iterable[str]) -> str:
    """The first few."""
    names = list(names)
    return ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")


def on_host(fields: Mapping[str, Tensor | None]) -> Columns:
    return {name: move(values, CPU).numpy() for name, values in fields.items() if values is not None}


def ragged(items: Sequence[Any]) -> np.ndarray:
    """A column of anything."""
    return np.fromiter(items, object, len(items))


def mean_of_defined(values: Tensor | np.ndarray) -> float:
    """Over the classes that have a figure."""
    defined = [value for value in values.tolist() if not math.isnan(value)]
    return math.fsum(defined) / len(defined) if defined else math.nan


def number(value: float) -> str:
    """A cell of a CSV, which is empty for NaN."""
    return "" if math.isnan(value) else f"{value:.6g}"
