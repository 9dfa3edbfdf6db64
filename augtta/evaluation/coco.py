"""COCO's mean average precision, in two steps: each image's boxes are matched once, and any images can then be pooled.

pycocotools does the matching. torchmetrics would repeat it for each of the samples that an interval takes.
"""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

SIZES = ("map", "map_small", "map_medium", "map_large")
"""The figures for COCO's ranges of area: all, below 32², below 96², and above."""
HIT, FALSE_ALARM, IGNORED = 1, 0, -1

_OVERLAPS = 10  # the IoUs 0.5, 0.55, ..., 0.95
_RECALLS = np.linspace(0, 1, 101)


class Matches(NamedTuple):
    """One image's D detections and G true objects."""

    scores: np.ndarray
    labels: np.ndarray
    outcomes: np.ndarray
    """(D,sizes,IoUs) `HIT`, `FALSE_ALARM` or `IGNORED`."""
    true_labels: np.ndarray
    counted: np.ndarray
    """(G,sizes) flags. A crowd counts in none."""
    found_at: np.ndarray
    """(G,) the score of the detection that matches at an IoU of 0.5, or 0."""


def match(found: Mapping[str, np.ndarray], truth: Mapping[str, np.ndarray]) -> Matches:
    """Both have XYXY ``boxes`` and ``labels``; ``found`` has ``scores``, and ``truth`` has ``iscrowd`` and ``area``."""
    from pycocotools.cocoeval import COCOeval

    labels = np.union1d(found["labels"], truth["labels"]).tolist()
    areas = (found["boxes"][:, 2:] - found["boxes"][:, :2]).prod(1)
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _as_coco(truth, labels, iscrowd=truth["iscrowd"], area=truth["area"]),
            _as_coco(found, labels, score=found["scores"], area=areas),
            "bbox",
        )
        evaluation.evaluate()
    outcomes = np.full((len(areas), len(SIZES), _OVERLAPS), IGNORED, np.int8)  # as those beyond a class's best 100 are
    counted = np.zeros((len(truth["labels"]), len(SIZES)), bool)
    found_at = np.zeros(len(counted), np.float32)
    for own in evaluation.evalImgs:
        size = evaluation.params.areaRng.index(own["aRng"])
        detections, objects = (np.array(own[ids], np.int64) - 1 for ids in ("dtIds", "gtIds"))
        outcomes[detections, size] = np.where(own["dtIgnore"], IGNORED, own["dtMatches"] > 0).T
        counted[objects, size] = own["gtIgnore"] == 0
        if size == 0:
            found_at[objects] = np.append(0, found["scores"])[own["gtMatches"][0].astype(np.int64)]
    return Matches(found["scores"], found["labels"], outcomes, truth["labels"], counted, found_at)


def as_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _as_coco(objects: Mapping[str, np.ndarray], labels: Sequence[int], **more: np.ndarray) -> Any:
    from pycocotools.coco import COCO

    fields = {"bbox": as_xywh(objects["boxes"]), "category_id": objects["labels"], **more}
    rows = zip(*(values.tolist() for values in fields.values()), strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": 0}],
        "categories": [{"id": label} for label in labels],
        "annotations": [dict(zip(fields, row, strict=True), id=own, image_id=0) for own, row in enumerate(rows, 1)],
    }
    coco.createIndex()
    return coco


def pooled(images: Sequence[Matches]) -> Matches:
    return Matches(*(np.concatenate(parts) for parts in zip(*images, strict=True)))


def average_precisions(matches: Matches) -> dict[int, np.ndarray]:
    """For each class that has objects, (sizes,IoUs) in per cent, with NaN for a size that it lacks."""
    order = np.lexsort((-matches.scores, matches.labels))
    labels = matches.labels[order]
    figures = {}
    for label in np.unique(matches.true_labels).tolist():
        outcomes = matches.outcomes[order[slice(*np.searchsorted(labels, [label, label + 1]))]].transpose(1, 2, 0)
        totals = matches.counted[matches.true_labels == label].sum(0)
        figures[label] = np.full((len(SIZES), _OVERLAPS), np.nan)
        for size in np.flatnonzero(totals):
            hits = (outcomes[size] == HIT).cumsum(1)
            precisions = hits / (outcomes[size] != IGNORED).cumsum(1).clip(1)
            # The best precision at each recall or above, and 0 at a recall that is never reached.
            best = np.maximum.accumulate(np.pad(precisions, ((0, 0), (0, 1)))[:, ::-1], 1)[:, ::-1]
            places = [np.searchsorted(recalls, _RECALLS) for recalls in hits / totals[size]]
            figures[label][size] = 100 * np.take_along_axis(best, np.array(places), 1).mean(1)
    return figures


def best_threshold(matches: Matches) -> float:
    """The least score to keep for the best F1, at an IoU of 0.5."""
    order = np.argsort(-matches.scores, kind="stable")
    outcomes = matches.outcomes[order, 0, 0]
    f1 = (outcomes == HIT).cumsum() / ((outcomes != IGNORED).cumsum() + matches.counted[:, 0].sum()).clip(1)
    return float(matches.scores[order[f1.argmax()]]) if len(order) else 1.0
