"""The figures that a report can have, and the sentence that judges a setting by one of them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from augtta.documents import suggest

LEVEL = 0.05
"""Below this p-value, a difference is beyond chance."""


@dataclass(frozen=True)
class Metric:
    """How a figure is shown and compared. Shares are in per cent."""

    heading: str
    form: str = ".1f"
    sign: int = 1
    """1 if more is better, and else −1."""
    bounds: tuple[float, float] = (0, 100)
    needs_all_views: bool = False
    """Whether it takes probabilities, which an image that stops early lacks."""

    @property
    def is_share(self) -> bool:
        return self.bounds[1] == 100

    def cell(self, value: float | Sequence[float] | None) -> str:
        """A figure or an interval."""
        if value is None:
            return "–"
        if isinstance(value, Sequence):
            return (" to " if value[0] < 0 else "–").join(map(self.cell, value))
        return format(value, self.form)

    def change(self, value: float, first: float) -> str:
        return format(value - first, f"+{self.form}") + (" points" if self.is_share else "")


METRICS = {
    "top1": Metric("top-1"),
    "top5": Metric("top-5"),
    "log_loss": Metric("log loss", ".3f", -1, (0, math.inf), needs_all_views=True),
    "calibration_error": Metric("ECE", sign=-1, needs_all_views=True),
    "auc": Metric("AUC", needs_all_views=True),
    "average_precision": Metric("AP", needs_all_views=True),
    "f1": Metric("F1"),
    "kappa": Metric("kappa", bounds=(-100, 100)),
    "rmse": Metric("RMSE", ".4g", -1, (0, math.inf)),
    "mae": Metric("MAE", ".4g", -1, (0, math.inf)),
    "miou": Metric("mIoU"),
    "dice": Metric("Dice"),
    "pixel_accuracy": Metric("pixel accuracy"),
    "map": Metric("mAP"),
    "map50": Metric("mAP50"),
    "map_small": Metric("mAP small"),
    "map_medium": Metric("mAP medium"),
    "map_large": Metric("mAP large"),
}
"""By their keys in the JSON."""

_OTHER_NAMES = {
    "accuracy": "top1",
    "auroc": "auc",
    "rocauc": "auc",
    "qwk": "kappa",
    "quadratickappa": "kappa",
    "iou": "miou",
}


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def choose(name: str | None, offered: Sequence[str], task: str) -> str:
    """The key of the metric that ``--metric`` names by its key or its heading. The default is the first."""
    if name is None:
        return offered[0]
    for key in offered:
        if _folded(name) in (_folded(key), _folded(METRICS[key].heading)) or _OTHER_NAMES.get(_folded(name)) == key:
            return key
    known = [key.replace("_", "-") for key in offered]
    raise ValueError(f"--metric {name} is no figure of {task}. {suggest(name, known, listing=True)}")


def verdict(
    figures: dict[str, Any],
    first: dict[str, Any],
    comparisons: int,
    key: str = "top1",
    words: tuple[str, str] = ("fixed", "broken"),
) -> str:
    """A sentence on whether a setting helped. Bonferroni's correction allows for the number of comparisons."""
    metric = METRICS[key]
    if None in (figures[key], first[key], figures["p_value"]):
        return f"{figures['tta']}: cannot be compared with {first['tta']} by {metric.heading} on these images."
    outcome = "no clear difference from"
    chance = f"p = {figures['p_value']:.2g}"
    if figures["p_value"] < LEVEL / comparisons:
        outcome = "better than" if metric.sign * (figures[key] - first[key]) > 0 else "worse than"
    elif figures["p_value"] < LEVEL:
        chance += f", but {comparisons} comparisons call for {LEVEL / comparisons:.2g}"
    change = ("" if key == "top1" else f"{metric.heading} ") + metric.change(figures[key], first[key])
    counts = f"{figures['fixed']} {words[0]}, {figures['broken']} {words[1]}"
    return f"{figures['tta']}: {outcome} {first['tta']} ({change}; {counts}; {chance})."
