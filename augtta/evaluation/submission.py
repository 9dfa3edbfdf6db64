"""Predictions in the layout of a competition's sample submission."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from augtta.data.label_files import read_table
from augtta.data.sources import Source
from augtta.evaluation.report import Report
from augtta.evaluation.tables import NUMBER, as_text, text_file
from augtta.evaluation.tasks.multilabel import THRESHOLD
from augtta.models.classes import Head, by_name

CONTENTS = ("probability", "class")

_WHOLE_NUMBER = re.compile(r"[-+]?\d+")


class Submission:
    """A sample's ids, rows and header, checked against the images and the model before anything runs."""

    def __init__(
        self, sample: Path, root: Path, source: Source, head: Head, task: str, wanted: str | None = None
    ) -> None:
        """``wanted`` is one of `CONTENTS`, for a sample with one column whose values do not tell."""
        files = [os.path.relpath(source.name(index), root) for index in range(len(source))]
        self._delimiter, self._header, ids, self._rows = read_table(sample, root, files)
        headings = {column: name for column, name in enumerate(self._header) if column != ids}
        values = {cells[column] for _, cells in self._rows for column in headings}
        self._decimal_comma = any("," in value and NUMBER.fullmatch(value) for value in values)
        self._names = head.names
        """What to write for each predicted class."""
        self._columns: dict[int, int | None]
        """For each column to fill, the class whose probability goes there, or None for the predicted class."""
        named_classes, unmatched = by_name(headings, head if head.aliases else Head.named(head.names))
        fractions = [value for value in values if NUMBER.fullmatch(value) and not _WHOLE_NUMBER.fullmatch(value)]
        if wanted and (len(headings) > 1 or task not in ("binary", "classification")):
            raise ValueError("--submit is for a classifier, and a sample with one column beside the ids.")
        if len(headings) > 1:
            if unmatched:
                raise ValueError(
                    f"{sample} has several columns beside the ids, but {', '.join(map(repr, list(unmatched)[:3]))} "
                    "can be none of the model's classes. Name those with --classes, or keep just one column."
                )
            self._columns = dict(named_classes)
            self.content = "each output" if task == "regression" else "each class's probability"
        elif task == "regression" or (task == "multilabel" and head.count == 1):
            if head.count > 1:
                raise ValueError(f"{sample} has one column beside the ids, but the model has {head.count} outputs.")
            self._columns = dict.fromkeys(headings, 0)
            self.content = "the model's output"
        elif task == "multilabel":
            self._columns = dict.fromkeys(headings)
            self._separator = next((mark for mark in "|;," if any(mark in value for value in values)), " ")
            labels = {label.strip() for value in values for label in value.split(self._separator)}
            self.content = "each label's " + self._choose_names(sample, labels - {""} or {""}, head)
        elif task == "binary" and not wanted and values in ({"0"}, {"1"}, {""}):
            raise ValueError(
                f"All rows of {sample} are alike, which does not tell whether it takes probabilities or classes. "
                "Pass --submit probability, as for an AUC or a log loss, or --submit class."
            )
        elif wanted == "probability" or (not wanted and fractions and not values <= set(head.names)):
            _check_probabilities(sample, fractions, head)
            output = next(iter(named_classes.values()), _positive_class(head))
            self._columns = dict.fromkeys(headings, output)
            self.content = f"the probability of {head.names[output]}"
        else:
            self._columns = dict.fromkeys(headings)
            if fractions and not values <= set(head.names):  # they are placeholders, and no way to spell a class
                values = {"0"}
            self.content = "the class's " + self._choose_names(sample, values, head)

    def _choose_names(self, sample: Path, values: set[str], head: Head) -> str:
        """Spell the classes as the sample does, and say whether that is by name or by number."""
        numbers = all(_WHOLE_NUMBER.fullmatch(value) for value in values)
        if numbers and not all(NUMBER.fullmatch(name) for name in head.names):
            if head.imagenet_start:
                raise ValueError(
                    f"{sample} numbers its classes, and the model has a background class before ImageNet's. "
                    "Give each output's number with --classes."
                )
            self._names = [str(index) for index in range(head.count)]
            return "number"
        if not head.aliases and not numbers and any(values):
            raise ValueError(f"{sample} names its classes, but the model's have no names. Name them with --classes.")
        self._names = [name if name in values else _as_class(name) for name in _spelling(sample, values, head)]
        return "name" if head.aliases else "number"

    @property
    def needs_outputs(self) -> bool:
        return None not in self._columns.values()

    def write(self, report: Report, path: Path) -> None:
        """The sample with its predictions replaced. All else stays, since a scorer compares it letter by letter."""
        with text_file(path) as file:
            writer = csv.writer(file, delimiter=self._delimiter, lineterminator="\n")
            for number, row in enumerate(self._filled(report)):
                writer.writerow([*row, "true" if number else "partial"] if report.scored.partial else row)

    def _filled(self, report: Report) -> Iterator[list[str]]:
        columns = report.scored.results[0].columns
        places = {index: place for place, index in enumerate(columns["index"].tolist())}
        yield self._header
        for image, cells in self._rows:
            if (place := places.get(image)) is None:
                if not report.scored.partial:  # it was skipped
                    yield cells
                continue
            row = list(cells)
            for column, output in self._columns.items():
                if output is None and "top" in columns:
                    row[column] = self._names[columns["top"][place, 0]]
                elif output is None:
                    labels = (columns["outputs"][place] > THRESHOLD).nonzero()[0]
                    row[column] = self._separator.join(self._names[label] for label in labels)
                else:
                    probability = f"{columns['outputs'][place, output]:.7g}"
                    row[column] = probability.replace(".", ",") if self._decimal_comma else probability
            yield row


def _check_probabilities(sample: Path, fractions: list[str], head: Head) -> None:
    if outside := [value for value in fractions if not 0 <= float(value.replace(",", ".")) <= 1]:
        raise ValueError(f"{sample} has the value {min(outside)}, which is neither a class nor a probability.")
    if head.count != 2:
        raise ValueError(f"{sample} has one column of probabilities, but the model has {head.count} classes.")


def _spelling(sample: Path, values: set[str], head: Head) -> list[str]:
    """Of the names that the classes go by, such as ImageNet's words and WordNet ids, those that the sample uses."""
    placeholders = dict(enumerate(sorted(values)))
    classes, _ = by_name(placeholders, head)
    used = {placeholders[index] for index in classes}
    spellings = [
        head.names,
        [unicodedata.normalize("NFC", name) for name in head.names],
        [aliases[-1] for aliases in head.aliases],
        [aliases[:2][-1] for aliases in head.aliases],
    ]
    for names in spellings:
        if used <= set(names):
            return names
    raise ValueError(
        f"{sample} spells the class {min(used - set(head.names))!r} otherwise than the model does. "
        "List the classes in the sample's spelling with --classes."
    )


def _positive_class(head: Head) -> int:
    """Of two classes the second, or the larger if they are whole numbers."""
    if all(_WHOLE_NUMBER.fullmatch(name) for name in head.names):
        return head.names.index(max(head.names, key=int))
    return 1


def _as_class(name: str) -> str:
    """A sign and a word, as in ``-ve``, can run nothing, and an apostrophe would make it another class."""
    return name if re.fullmatch(r"[-+][\w.+-]*", name) else as_text(name)
