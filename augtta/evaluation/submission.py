"""Predictions in the layout of a competition's sample submission."""

import csv
import os
import re
from pathlib import Path

from augtta.data.label_files import read_table
from augtta.data.sources import Source
from augtta.evaluation.classes import Head, by_name
from augtta.evaluation.report import Report, as_text


class Submission:
    """A sample's ids, rows and header, checked against the images and the model before anything runs."""

    def __init__(self, sample: Path, root: Path, source: Source, head: Head) -> None:
        files = [os.path.relpath(source.name(index), root) for index in range(len(source))]
        self._delimiter, self._header, self._ids, self._rows = read_table(sample, root, files)
        self._names, others = head.names, {i: name for i, name in enumerate(self._header) if i != self._ids}
        self._columns: dict[int, int | None]
        """For each column to fill, the class whose probability goes there, or None for the predicted class."""
        values = [cells[column] for _, cells in self._rows for column in list(others)[:1]]
        if len(others) != 1:
            found, unmatched = by_name(others, head if head.aliases else Head.named(head.names))
            if unmatched:
                raise ValueError(
                    f"{sample} has the column {next(iter(unmatched))!r}, which is none of the model's classes. "
                    "Name those with --classes."
                )
            self._columns, self.content = dict(found), "each class's probability"
        elif any(re.fullmatch(r"[01]?\.\d+", value) for value in values):
            if head.count != 2:
                raise ValueError(f"{sample} has one column of probabilities, but the model has {head.count} classes.")
            self._columns, self.content = dict.fromkeys(others, 1), f"the probability of {head.names[1]}"
        else:
            if all(value.isdecimal() for value in values) and not all(name.isdecimal() for name in head.names):
                self._names = [str(index) for index in range(head.count)]
            elif not head.aliases and any(value and not value.isdecimal() for value in values):
                raise ValueError(
                    f"{sample} names its classes, but the model's have no names. Name them with --classes."
                )
            self._columns = dict.fromkeys(others)
            self.content = "the class's " + ("name" if self._names == head.names and head.aliases else "number")

    @property
    def needs_probs(self) -> bool:
        return None not in self._columns.values()

    def write(self, report: Report, path: Path) -> None:
        """The sample with its cells replaced. The row of a file that was skipped stays as it is."""
        columns = report.scored.results[0].columns
        places = {index: place for place, index in enumerate(columns["index"].tolist())}
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, delimiter=self._delimiter, lineterminator="\n")
            writer.writerow(map(as_text, self._header))
            for image, cells in self._rows:
                row, place = list(cells), places.get(image)
                for column, own in self._columns.items() if place is not None else ():
                    row[column] = (
                        self._names[columns["top"][place, 0]] if own is None else f"{columns['probs'][place, own]:.7g}"
                    )
                if place is not None or not report.scored.partial:
                    writer.writerow(map(as_text, row))
