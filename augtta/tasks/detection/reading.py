"""What detectors return, read as one picture's objects."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import ops

from augtta.devices import CPU, from_host, move
from augtta.models.outputs import ModelOutput
from augtta.models.wrappers import unwrap
from augtta.tasks.base import Task
from augtta.tta.batching import Answer

BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "yolov5", "yolov8")
"""Of a detector that returns one tensor. The first three have a row for each object: its box, score and label."""

_FIELDS = ("boxes", "scores", "labels")
_EXTRAS = ("masks", "keypoints", "keypoints_scores")
_MOST_BOXES = 1000
"""Of one picture, from a model that scores every query or anchor."""
_MOST_CANDIDATES = 30_000

Objects = dict[str, Tensor]


def read_objects(answer: Answer, row: int, shape: list[int], task: Task) -> Objects | None:
    """Those above ``min_score`` in a picture of this shape, on the CPU and with XYXY boxes in its pixels.

    None stands for an output that is not finite.
    """
    output = answer.output if task.output is None else ModelOutput.of(answer.output, named=task.output).scores
    named = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
    if isinstance(output, Sequence) and len(output) == answer.total and _has_fields(output[row]):
        objects = {name: output[row][name] for name in (*_FIELDS, *_EXTRAS) if name in output[row]}
    elif _has_fields(named):
        objects = {name: named[name][row] for name in (*_FIELDS, *_EXTRAS) if name in named}
    elif named.get("pred_boxes") is not None and named.get("logits", named.get("pred_logits")) is not None:
        logits = named.get("logits", named.get("pred_logits"))[row].float()
        background = _has_background(task, answer.member.model, logits.shape[1])
        objects = _from_queries(logits, named["pred_boxes"][row].float(), background, shape)
    else:
        objects = _from_table(_table_of(output, row, answer.total), shape, task)
    objects = {name: move(values, CPU) for name, values in objects.items()}
    kept = objects["scores"] > task.min_score
    if objects["scores"].isnan().any() or not objects["boxes"][kept].isfinite().all():
        return None
    return {name: values[kept].float() for name, values in objects.items()}


def _has_fields(value: Any) -> bool:
    return isinstance(value, Mapping) and set(_FIELDS) <= set(value)


def _in_pixels(shares: Tensor, shape: list[int]) -> Tensor:
    return shares * from_host(shape[::-1] * 2, shares.device, shares.dtype)


def _from_queries(logits: Tensor, shares: Tensor, background: bool, shape: list[int]) -> Objects:
    boxes = _in_pixels(ops.box_convert(shares, "cxcywh", "xyxy"), shape)
    if background:
        scores, labels = logits.softmax(1)[:, :-1].max(1)
        return {"boxes": boxes, "scores": scores, "labels": labels}
    scores, index = logits.sigmoid().flatten().topk(min(_MOST_BOXES, logits.numel()))
    return {"boxes": boxes[index // logits.shape[1]], "scores": scores, "labels": index % logits.shape[1]}


def _has_background(task: Task, model: nn.Module, outputs: int) -> bool:
    if task.activation in ("softmax", "sigmoid"):
        return task.activation == "softmax"
    labels = getattr(getattr(unwrap(model), "config", None), "num_labels", None)
    if labels not in (outputs, outputs - 1):
        raise ValueError('Pass activation="softmax" if the last logit stands for no object, and else "sigmoid".')
    return labels == outputs - 1


def _table_of(output: Any, row: int, total: int) -> Tensor:
    """One picture's part of a batch of tables, which may be a list, or the first of several outputs."""
    listed = isinstance(output, Sequence) and all(getattr(part, "ndim", None) == 2 for part in output)
    tables = output if listed else ModelOutput.of(output).scores
    if not (listed or getattr(tables, "ndim", None) == 3) or len(tables) != total:
        given = tuple(tables.shape) if isinstance(tables, Tensor) else type(output).__name__
        raise ValueError(
            "A detector must return a dict of boxes, scores and labels for each image, as torchvision's do, logits "
            f"and pred_boxes, as Hugging Face's do, or a table of boxes and scores for each image. It gave {given}."
        )
    return tables[row].float()


def _from_table(table: Tensor, shape: list[int], task: Task) -> Objects:
    layout = task.box_format
    if layout is None:
        raise ValueError(
            f"The detector returns a table of {tuple(table.shape)} for each image. Say what it holds with box_format=: "
            '"xyxy", "xywh" or "cxcywh" for rows of a box, a score and a label; "yolov5" for rows of a box, its '
            "objectness and each class's score; or \"yolov8\" for columns of a box and each class's score."
        )
    rows = table.T if layout == "yolov8" else table
    raw = layout.startswith("yolo")
    fitting = rows.shape[1] > (5 if layout == "yolov5" else 4) if raw else rows.shape[1] in (5, 6)
    if not fitting:
        raise _misfit(table, layout, "its shape does not fit")
    if not rows.isfinite().all():
        return {"boxes": rows[:1, :4], "scores": rows.new_full((1,), torch.nan), "labels": rows.new_zeros(1)}
    confidences = rows[:, 4:] if raw else rows[:, 4:5]
    if ((confidences < 0) | (confidences > 1)).any():
        raise _misfit(table, layout, "what should be scores is not between 0 and 1")
    if raw:
        scores, labels = (rows[:, 4:5] * rows[:, 5:] if layout == "yolov5" else confidences).max(1)
    else:
        scores = rows[:, 4]
        labels = rows[:, 5] if rows.shape[1] == 6 else torch.zeros_like(scores)
        if (labels != labels.round()).any():
            raise _misfit(table, layout, "what should be labels is not whole numbers")
    boxes = ops.box_convert(rows[:, :4], "cxcywh" if raw else layout, "xyxy")
    kept = (scores > task.min_score).nonzero()[:, 0]
    if (boxes[kept, 2:] < boxes[kept, :2]).any():
        raise _misfit(table, layout, "some boxes would end before they begin")
    if task.coordinates == "relative":
        boxes = _in_pixels(boxes, shape)
    elif task.coordinates is None and len(kept) and rows[kept, :4].max() <= 1.5:
        raise ValueError(
            'The boxes all lie within the first pixel. Pass coordinates="relative" if they are shares of the sides, '
            'or "pixels".'
        )
    if raw:  # each object is there once for every anchor near it
        kept = kept[scores[kept].argsort(descending=True, stable=True)[:_MOST_CANDIDATES]]
        kept = kept[ops.batched_nms(boxes[kept], scores[kept], labels[kept], task.iou)[:_MOST_BOXES]]
    return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}


def _misfit(table: Tensor, layout: str, cause: str) -> ValueError:
    return ValueError(f'The detector\'s table of {tuple(table.shape)} is not of box_format="{layout}": {cause}.')
