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
from torchvision.transforms.v2.functional import to_pil_image

from augtta.data.decoding import read_image
from augtta.data.sources import Source
from augtta.evaluation import metrics
from augtta.evaluation.report import TABLE, Report
from augtta.evaluation.scoring import PolicyScores
from augtta.pixels import as_tensor, to_unit

_THUMBNAILS = 24
_CLASSES = 10
_SIDE = 160


def write_page(report: Report, path: Path) -> None:
    """Every name in it is escaped, and it loads nothing from elsewhere."""
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    with matplotlib.rc_context({"text.parse_math": False}):
        charts = {"Accuracy against cost": _cost_chart(report)}
        if not all(scores.stops_early for scores in report.scored.results):
            charts["Reliability"] = _reliability_chart(report)
    text = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        report=report,
        table=TABLE,
        charts=charts,
        comparisons=[_comparison(report, scores) for scores in report.scored.results[1:]],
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
    for figures in report.summaries:
        reach = np.abs(np.array(figures["top1_interval"]) - figures["top1"])[:, None]
        marker = "D" if figures["adaptive"] else "o"
        lines[figures["tta"]] = axes.errorbar(figures["cost"], figures["top1"], reach, fmt=marker, elinewidth=0.8)
    axes.set(xscale="log", xlabel="cost (passes an image)", ylabel="top-1 (%), with its 95% interval")
    axes.xaxis.set(major_locator=ticker.LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
    return _finished(axes, lines)


def _reliability_chart(report: Report) -> str:
    axes = _axes()
    lines = {}
    axes.axline((0, 0), slope=1, color="grey", linestyle="dashed", linewidth=1)
    for number, scores in enumerate(report.scored.results):
        if scores.stops_early:
            continue
        counts, confidence, accuracy = metrics.reliability(scores)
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


def _comparison(report: Report, scores: PolicyScores) -> dict[str, Any]:
    first = report.scored.results[0]
    names = report.class_names
    labels = scores.columns["label"]
    flags = metrics.changes(scores, first)
    images, fixed, broken = (np.bincount(labels[rows], minlength=len(names)) for rows in (slice(None), *flags))
    changed = sorted(np.flatnonzero(fixed + broken).tolist(), key=lambda index: broken[index] - fixed[index])
    classes = [(names[index], images[index], fixed[index], broken[index]) for index in changed]

    def card(row: int) -> dict[str, str]:
        index = scores.columns["index"][row]
        before = first.columns["top"][row, 0]
        after = scores.columns["top"][row, 0]
        picture = _thumbnail(report.source, index)
        return {"picture": picture, "file": report.source.name(index), "before": names[before], "after": names[after]}

    galleries = [
        (title, len(rows), [card(row) for row in rows[:: -(-len(rows) // _THUMBNAILS)]])
        for title, flagged in zip(("Fixed", "Broken"), flags, strict=True)
        if len(rows := np.flatnonzero(flagged))
    ]
    extremes = classes[:_CLASSES] + classes[_CLASSES:][-_CLASSES:]
    return {"name": scores.tta, "classes": classes, "extremes": extremes, "galleries": galleries}


def _thumbnail(source: Source, index: int) -> str:
    try:
        image = source.read(index)["image"]
        pixels = read_image(image) if isinstance(image, bytes) else as_tensor(image)
    except (OSError, ValueError):  # gone since it was scored, which must not cost the whole report
        return ""
    step = max(max(pixels.shape) // (4 * _SIDE), 1)
    picture = to_pil_image(to_unit(pixels[: 3 if len(pixels) >= 3 else 1, ::step, ::step].cpu()))
    picture.thumbnail((_SIDE, _SIDE))
    picture.save(data := io.BytesIO(), "JPEG", quality=80)
    return _address("jpeg", data)
