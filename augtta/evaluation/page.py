"""A report as one self-contained HTML page."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from augtta.evaluation.metrics import METRICS
from augtta.evaluation.report import Report, input_of
from augtta.evaluation.scoring import PolicyScores
from augtta.evaluation.tasks.classification import reliability

_THUMBNAILS = 24
_DRAWINGS = 6
_CLASSES = 10
_DOTS = 2000


def write_page(report: Report, path: Path) -> None:
    """Every name in it is escaped, and it loads nothing from elsewhere."""
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    results = report.scored.results
    with matplotlib.rc_context({"text.parse_math": False}):
        heading = METRICS[report.scorer.metric].heading
        charts = {f"{heading.capitalize() if heading.islower() else heading} against cost": _cost_chart(report)}
        if "calibration_error" in report.shown:
            charts["Reliability"] = _reliability_chart(report)
        if "rmse" in report.shown:
            charts["Predicted against true"] = _scatter_chart(report)
    text = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        report=report,
        model=report.scorer.model,
        input_of=input_of,
        metrics={key: METRICS[key] for key in report.shown},
        charts=charts,
        comparisons=[_comparison(report, scores) for scores in results[1:]],
    )
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def _address(kind: str, data: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def _axes() -> Axes:
    axes = Figure(figsize=(6.4, 4.8), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _finished(axes: Axes, lines: dict[str, Any]) -> str:
    names = [name.encode(errors="replace").decode()[-32:] for name in lines]
    axes.figure.legend(
        list(lines.values()), names, loc="outside lower center", ncols=3, frameon=False, fontsize="small"
    )
    axes.figure.savefig(data := io.BytesIO(), format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return _address("svg+xml", data)


def _cost_chart(report: Report) -> str:
    axes = _axes()
    lines = {}
    key = report.scorer.metric
    metric = METRICS[key]
    for number, figures in enumerate(report.summaries):
        if (value := figures[key]) is not None:
            reach = np.abs(np.array(figures[f"{key}_interval"] or [value] * 2) - value)[:, None]
            style = f"C{number % 10}" + ("D" if figures["adaptive"] else "o")
            lines[figures["tta"]] = axes.errorbar(figures["cost"], value, reach, fmt=style, elinewidth=0.8)
    unit = " (%)" if metric.is_share else ""
    axes.set(xscale="log", xlabel="cost (passes an image)", ylabel=f"{metric.heading}{unit}, with its 95% interval")
    axes.xaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
    return _finished(axes, lines)


def _reliability_chart(report: Report) -> str:
    axes = _axes()
    lines = {}
    axes.axline((0, 0), slope=1, color="grey", linestyle="dashed", linewidth=1)
    for number, scores in enumerate(report.scored.results):
        if scores.stops_early:
            continue
        counts, confidence, accuracy = reliability(scores.columns)
        colour = f"C{number}"  # as in the other chart
        (lines[scores.tta],) = axes.plot(confidence, accuracy, color=colour, linewidth=1)
        axes.scatter(confidence, accuracy, 4 + 200 * counts / counts.sum(), color=colour)
    axes.set(
        xlabel="confidence (a dot's area shows its share of images)",
        ylabel="accuracy",
        xlim=(0, 1.03),
        ylim=(-0.03, 1.03),
    )
    return _finished(axes, lines)


def _scatter_chart(report: Report) -> str:
    axes = _axes()
    lines = {}
    for number, scores in enumerate(report.scored.results):
        truth, predicted = (scores.columns[name].ravel() for name in ("label", "outputs"))
        step = -(-len(truth) // _DOTS)
        lines[scores.tta] = axes.scatter(truth[::step], predicted[::step], 10, f"C{number}", alpha=0.5, linewidths=0)
    axes.axline((truth[0], truth[0]), slope=1, color="grey", linestyle="dashed", linewidth=1)
    axes.set(xlabel="true", ylabel="predicted")
    return _finished(axes, lines)


def _comparison(report: Report, scores: PolicyScores) -> dict[str, Any]:
    scorer = report.scorer
    after, before = scores.columns, report.scored.results[0].columns
    gains = scorer.gains(after, before)
    most = _DRAWINGS if scorer.model.spatial else _THUMBNAILS
    galleries = []
    for word, changes in zip(scorer.words, (gains, -gains), strict=True):
        if len(rows := np.flatnonzero(changes > 0)):
            # The largest changes, and among equal ones a fair sample.
            rows = np.random.default_rng(0).permutation(rows)
            shown = rows[np.argsort(-changes[rows], kind="stable")[:most]].tolist()
            cards = [
                card._replace(pictures=[(caption, _jpeg(picture)) for caption, picture in card.pictures])._asdict()
                | {"file": scorer.source.name(after["index"][row])}
                for row, card in zip(shown, scorer.cards(after, before, shown), strict=True)
            ]
            galleries.append((word.capitalize(), len(rows), cards))
    headings, classes = scorer.class_table(after, before) if scorer.classes_scored > 1 else ((), [])
    extremes = [*classes[:_CLASSES], *classes[_CLASSES:][-_CLASSES:]]
    return {"name": scores.tta, "headings": headings, "classes": classes, "extremes": extremes, "galleries": galleries}


def _jpeg(picture: Image.Image) -> Any:
    picture.save(data := io.BytesIO(), "JPEG", quality=85, subsampling=0)  # so that thin lines keep their colour
    return _address("jpeg", data)
