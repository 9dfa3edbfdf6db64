"""An evaluation's results, and the files that hold them."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from augtta.data.sources import Source
from augtta.evaluation.scoring import Scores

VERSION = 1


@dataclass(frozen=True)
class Report:
    """The results of all settings on one data set."""

    results: Sequence[Scores]
    skipped: dict[str, str]
    source: Source
    class_names: Sequence[str]
    about: dict[str, Any]

    @property
    def images(self) -> int:
        """How many were scored."""
        return len(self.results[0].columns["index"])

    def write_json(self, path: Path) -> None:
        """The summary."""
        skipped = [{"path": name, "reason": reason} for name, reason in self.skipped.items()]
        results = [scores.summary() for scores in self.results]
        summary = {"version": VERSION, "images": self.images, **self.about, "results": results, "skipped": skipped}
        path.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")

    def write_predictions(self, path: Path) -> None:
        """A row for each setting and image."""
        names = [_as_text(name) for name in self.class_names]
        rows = (
            [*start, label, names[label], guess, names[guess], f"{confidence:.6g}"]
            for start, (label, guess, confidence) in self._rows("label", "prediction", "confidence")
        )
        _write_csv(path, ["path", "tta", "label", "label_name", "prediction", "prediction_name", "confidence"], rows)

    def write_probs(self, path: Path) -> None:
        """The same rows, with a column for each class, headed by its index and its name."""
        rows = ([*start, *(f"{value:.7g}" for value in probs.tolist())] for start, (probs,) in self._rows("probs"))
        _write_csv(path, ["path", "tta", *(f"{index} {name}" for index, name in enumerate(self.class_names))], rows)

    def _rows(self, *columns: str) -> Iterator[tuple[list[str], list[Any]]]:
        for scores in self.results:
            for index, *values in zip(*(scores.columns[name] for name in ("index", *columns)), strict=True):
                yield [_as_text(self.source.name(index)), scores.tta], values


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _write_csv(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
