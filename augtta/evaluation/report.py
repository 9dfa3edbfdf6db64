"""An evaluation's results, and the JSON and CSV files that hold them."""

import csv
import functools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from augtta.data.sources import Source
from augtta.evaluation import metrics
from augtta.evaluation.loaded_model import LoadedModel
from augtta.evaluation.scoring import RunScores

VERSION = 1

NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")

TABLE = {
    "top-1": ("top1", "{:.1f}"),
    "top-5": ("top5", "{:.1f}"),
    "top-1 range": ("top1_interval", "{0[0]:.1f}–{0[1]:.1f}"),
    "log loss": ("log_loss", "{:.3f}"),
    "ECE": ("calibration_error", "{:.1f}"),
    "cost": ("cost", "{:.3g}"),
    "images/s": ("images_per_second", "{:,.1f}"),
}
"""The headings of the table of settings, each with its figure and the form of its cells."""


@dataclass(frozen=True)
class Report:
    """The results of all settings on one data set."""

    scored: RunScores
    source: Source
    model: LoadedModel
    class_names: Sequence[str]
    about: dict[str, Any]
    verdict: str | None = None
    """Stands in place of each setting's own, where one test was planned."""

    @property
    def images(self) -> int:
        """How many were scored."""
        return len(self.scored.results[0].columns["index"])

    @functools.cached_property
    def summaries(self) -> list[dict[str, Any]]:
        """Each setting's figures."""
        return [metrics.summary(scores, self.scored.results) for scores in self.scored.results]

    def rows(self) -> Iterator[list[str]]:
        """The cells of the table of settings."""
        for figures in self.summaries:
            unsaid = figures["adaptive"] and "+adaptive" not in figures["tta"]
            cells = (
                "–" if figures[figure] is None else form.format(figures[figure]) for figure, form in TABLE.values()
            )
            yield [figures["tta"] + ("+adaptive" if unsaid else ""), *cells]

    def findings(self) -> Iterator[str]:
        """What the table does not say, in sentences."""
        first, *others = self.summaries
        yield from (
            [self.verdict] if self.verdict else (metrics.verdict(figures, first, len(others)) for figures in others)
        )
        for figures in self.summaries:
            if (same := figures.get("same_class_as_all_views")) is not None:
                yield f"{figures['tta']}: the same class as all views for {same:.2f}% of images."
            if figures["redone_in_float32"]:
                count = figures["redone_in_float32"]
                precision = self.about["precision"]
                yield f"{figures['tta']}: {count} images overflowed {precision} and were redone in float32."
        if any(scores.stops_early for scores in self.scored.results):
            yield "Early exit has no log loss or ECE, since an image that stops lacks the probabilities of all views."
        if "members" in first:
            yield f"Under {first['tta']}, two members disagree on {first['disagreement']:.1f}% of images."
            for member, figures in zip(self.model.members, first["members"], strict=True):
                differing = f"differs from another member on {figures['disagreement']:.1f}%"
                yield f"{member.name}: top-1 {figures['top1']:.1f}, {differing}."

    def caveats(self) -> Iterator[str]:
        """What was assumed, and which images are missing."""
        yield from self.model.assumptions()
        if self.scored.partial:
            cause = "interrupted" if self.scored.failure is None else "stopped by an error"
            yield f"PARTIAL: {cause} after {self.images} of {len(self.source)} images, taken in random order."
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
        """A row for each setting and image."""
        self._write_csv(path, self.predictions())

    def predictions(self) -> Iterator[list[Any]]:
        """The header and the rows of `write_predictions`."""
        names = [as_text(name) for name in self.class_names]
        columns = self.scored.results[0].columns
        labels = ["label"] if "label" in columns else []
        uncertainty = ["entropy", "mutual_information", "views_used"]
        places = ["", *(f"_{place}" for place in range(2, columns["top"].shape[1] + 1))]
        guesses = [f"{word}{place}{end}" for place in places for word, end in _GUESS]
        yield ["path", "tta", *(["label", "label_name"] if labels else []), *guesses[:3], *uncertainty, *guesses[3:]]
        for start, (top, probs, *rest) in self._rows("top", "top_probs", *uncertainty, *labels):
            cells = [
                cell for index, prob in zip(top, probs, strict=True) for cell in (index, names[index], f"{prob:.6g}")
            ]
            truth = [rest[3], names[rest[3]]] if labels else []
            figures = ("" if math.isnan(value) else f"{value:.6g}" for value in rest[:3])
            yield [*start, *truth, *cells[:3], *figures, *cells[3:]]

    def write_probs(self, path: Path) -> None:
        """The same rows, with a column for each class, headed by its index and its name."""

        def rows() -> Iterator[list[str]]:
            yield ["path", "tta", *(f"{index} {name}" for index, name in enumerate(self.class_names))]
            for start, (probs,) in self._rows("probs"):
                yield [*start, *(f"{value:.7g}" for value in probs.tolist())]

        self._write_csv(path, rows())

    def _rows(self, *columns: str) -> Iterator[tuple[list[str], list[Any]]]:
        for scores in self.scored.results:
            for index, *values in zip(*(scores.columns[name] for name in ("index", *columns)), strict=True):
                yield [as_text(self.source.name(index)), as_text(scores.tta)], values

    def marked(self, rows: Iterable[list[Any]]) -> Iterable[list[Any]]:
        """A header and rows, with one more column if the results are partial."""
        if not self.scored.partial:
            return rows
        return ([*row, "true" if number else "partial"] for number, row in enumerate(rows))

    def _write_csv(self, path: Path, rows: Iterable[list[Any]]) -> None:
        with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            csv.writer(file).writerows(self.marked(rows))


_GUESS = (("prediction", ""), ("prediction", "_name"), ("confidence", ""))


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula. A number is none."""
    formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not NUMBER.fullmatch(cell)
    return f"'{cell}" if formula else cell
