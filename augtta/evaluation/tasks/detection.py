"""Boxes, scored and written as COCO does."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, TextIO

import numpy as np

from augtta.data.sources import Source
from augtta.evaluation import coco, drawing
from augtta.evaluation.loaded_model import LoadedModel
from augtta.evaluation.tasks.base import (
    Card,
    Columns,
    Scorer,
    Scoring,
    Targets,
    listing,
    mean_of_defined,
    on_host,
    ragged,
)
from augtta.models.classes import by_name, match_classes
from augtta.tta.merging import Outcome
from augtta.tta.torchvision_detectors import own_transform

_NO_CLASS = ("n/a", "background", "__background__")
_LEGEND = (
    (drawing.FIXED, "found only after"),
    (drawing.BROKEN, "found only before"),
    (drawing.HIT, "right"),
    (drawing.FALSE_ALARM, "false alarm"),
)


class BoxScorer(Scorer):
    """``objects`` has each image's detections, and ``matches`` how they match its true objects."""

    offered = ("map", "map50", *coco.SIZES[1:])
    default_views = "hflip"
    meaning = (
        "An image has improved if it has fewer missed objects and false alarms together, at an IoU of 0.5 and at the "
        "score that gives each setting its best F1."
    )
    class_metric = "map"

    def __init__(self, source: Source, model: LoadedModel, asked: Scoring) -> None:
        self._categories: dict[int, int | str] | None = None
        """The data's own number for each output that it has."""
        super().__init__(source, model, asked)
        if not asked.labelled and source.objects is not None:
            self.match()

    def match(self) -> None:
        objects = self.source.objects
        if objects is None:
            raise ValueError(
                "Detection needs the true boxes: a COCO file, or YOLO or VOC files. Give them with --boxes."
            )
        used = np.unique(objects.labels).tolist()
        if self.asked.labelled and not used:
            raise ValueError("The files of --boxes have no objects. To find some, use augtta predict.")
        found, way = self._outputs(used or list(objects.category_ids))
        if way in ("by name", "by WordNet id"):  # results are owed for the classes with no object here, too
            named = {label: objects.classes[label] for label in objects.category_ids}
            found = by_name(named, self.model.head)[0] | found
        else:
            found = {label: label for label in objects.category_ids} | found
        if not self.model.head.aliases:
            self.names = list(objects.classes)
        self._outputs_of = np.array([found.get(label, -1) for label in range(len(objects.classes))], np.int64)
        self._categories = {found[label]: own for label, own in objects.category_ids.items() if label in found}
        self.classes_scored = len(used)
        self.matching = "Classes", f"{len(used)} ({listing(objects.classes[label] for label in used)}), matched {way}"

    def _outputs(self, used: list[int]) -> tuple[dict[int, int], str]:
        """A detector may keep its first output for the background, so numbers alone may be one off."""
        objects = self.source.objects
        assert objects is not None
        head = self.model.head
        from_torchvision = own_transform(self.model.members[0].model) is not None
        has_background = head.names[0].lower() in _NO_CLASS if head.aliases else from_torchvision
        if objects.numbered and has_background and by_name({label: str(label) for label in used}, head)[1]:
            raise ValueError(
                "The boxes' classes are only numbered, and the model's first output may be the background. Name them "
                "in a classes.txt beside the boxes, or give the number for each output, as in --classes background,0,1."
            )
        if not head.count and objects.relative and not from_torchvision:  # YOLO's files, whose numbers are the outputs
            return {label: label for label in used}, "by number"
        if not head.count:
            raise ValueError(
                "The detector does not say what its classes are. Name them in its order with --classes, or give that "
                "option the COCO file whose category ids it was trained on."
            )
        found, way = match_classes(objects.classes, used, head, objects.numbered, self.source.doubt)
        return found, "in the data's order" if way.startswith("in ") else way

    def columns(self, result: Outcome, indices: np.ndarray, targets: Targets) -> Columns:
        found = [on_host(own) for own in result.value]
        for own in found:
            if "masks" in own:
                own["masks"] = ragged([_run_lengths(mask[0] > 0.5) for mask in own["masks"]])
        columns = on_host({"finite": result.finite}) | {"objects": ragged(found)}
        if self.asked.labelled:
            columns["matches"] = ragged(list(map(coco.match, found, map(self._truth, targets))))
        return columns

    def _truth(self, targets: Mapping[str, Any]) -> Columns:
        truth = on_host({name: targets[name] for name in ("boxes", "box_labels", "iscrowd", "area")})
        return truth | {"labels": self._outputs_of[truth["box_labels"]]}

    def measure(self, columns: Columns, keys: Sequence[str]) -> dict[str, float]:
        figures = list(coco.average_precisions(coco.pooled(list(columns["matches"]))).values())
        if not figures:
            return dict.fromkeys(self.offered, math.nan)
        table = np.stack(figures)
        sizes = {key: mean_of_defined(table[:, size].mean(1)) for size, key in enumerate(coco.SIZES)}
        return sizes | {"map50": mean_of_defined(table[:, 0, 0])}

    def by_class(self, columns: Columns) -> np.ndarray:
        figures = np.full(self._outputs_of.max() + 1, math.nan)
        for label, table in coco.average_precisions(coco.pooled(list(columns["matches"]))).items():
            figures[label] = table[0].mean()
        return figures

    def gains(self, after: Columns, before: Columns) -> np.ndarray:
        old, new = (_errors(own["matches"], _threshold(own)).sum(1) for own in (before, after))
        return old - new

    def cards(self, after: Columns, before: Columns, rows: Sequence[int]) -> Iterator[Card]:
        settings = [(own, _threshold(own)) for own in (before, after)]
        for row in rows:
            picture, sample = drawing.sample(self.source, after["index"][row], drawing.WIDE_PANEL, self.model.decoding)
            errors = [_errors([own["matches"][row]], least)[0] for own, least in settings]
            captions = [f"{missed} missed, {false} false" for missed, false in errors]
            if not sample:
                yield Card([], captions[0], captions[1])
                continue
            truth = self._truth(sample)
            old, new = (own["matches"][row].found_at >= least for own, least in settings)
            colours = np.select([new & ~old, old & ~new], [drawing.FIXED, drawing.BROKEN], drawing.UNCHANGED)
            panels = {"true": (truth, colours, truth["iscrowd"] == 0)}
            for caption, (own, least) in zip(("before", "after"), settings, strict=True):
                outcomes = own["matches"][row].outcomes[:, 0, 0]
                colours = np.where(outcomes == coco.HIT, drawing.HIT, drawing.FALSE_ALARM)
                found = own["objects"][row]
                panels[caption] = found, colours, (found["scores"] >= least) & (outcomes != coco.IGNORED)
            scale = picture.width / sample["image"].shape[2]
            pictures = []
            for caption, (objects, colours, shown) in panels.items():
                names = [self.name(label) for label in objects["labels"][shown]]
                pictures.append(
                    (caption, drawing.with_boxes(picture, objects["boxes"][shown] * scale, colours[shown], names))
                )
            yield Card(pictures, captions[0], captions[1], _LEGEND)

    def write(self, results: Mapping[str, Columns], file: TextIO, partial: bool) -> None:
        """COCO's results: a JSON list, here with an object a line."""
        ids = self._image_ids()
        separator = "\n"
        file.write("[")
        for tta, columns in results.items():
            marks = ({"tta": tta} if len(results) > 1 else {}) | ({"partial": True} if partial else {})
            for index, objects in zip(columns["index"].tolist(), columns["objects"], strict=True):
                image = {"image_id": ids[index], "file_name": self.source.name(index)}
                for entry in self._entries(objects):
                    file.write(separator + json.dumps(image | entry | marks))
                    separator = ",\n"
        file.write("\n]\n")

    def _image_ids(self) -> Sequence[int | str]:
        """A COCO file's own; or else the files' stems, as numbers if they all are; or their names if those repeat."""
        if self.source.objects is not None and self.source.objects.image_ids is not None:
            return self.source.objects.image_ids
        names = [self.source.name(index) for index in range(len(self.source))]
        stems = [PurePath(name).stem for name in names]
        ids: Sequence[int | str] = list(map(int, stems)) if all(stem.isdecimal() for stem in stems) else stems
        return ids if len(set(ids)) == len(ids) else names

    def _entries(self, objects: Columns) -> Iterator[dict[str, Any]]:
        boxes = coco.as_xywh(objects["boxes"].astype(float)).round(3).tolist()
        for row, label in enumerate(objects["labels"].tolist()):
            category = label if self._categories is None else self._categories.get(label)
            if category is None:  # the data has no such class
                continue
            entry = {"category_id": category, "category_name": self.name(label), "bbox": boxes[row]}
            entry["score"] = float(f"{objects['scores'][row]:.7g}")
            if "masks" in objects:
                entry["segmentation"] = objects["masks"][row]
            if "keypoints" in objects:
                entry["keypoints"] = objects["keypoints"][row].astype(float).round(3).ravel().tolist()
            yield entry


def _run_lengths(mask: np.ndarray) -> dict[str, Any]:
    from pycocotools.mask import encode

    runs = encode(np.asfortranarray(mask, np.uint8))
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def _threshold(columns: Columns) -> float:
    return coco.best_threshold(coco.pooled(list(columns["matches"])))


def _errors(images: Any, least: float) -> np.ndarray:
    """(N,2): each image's missed objects and false alarms, among the detections from this score on."""
    return np.array(
        [
            (
                (own.counted[:, 0] & (own.found_at < least)).sum(),
                ((own.outcomes[:, 0, 0] == coco.FALSE_ALARM) & (own.scores >= least)).sum(),
            )
            for own in images
        ]
    )
