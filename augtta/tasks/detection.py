"""Boxes with their scores and labels, as torchvision's or Hugging Face's detectors give them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision import ops

from augtta.checks import require
from augtta.devices import from_host, move
from augtta.jit import kernel
from augtta.models.outputs import ModelOutput
from augtta.models.wrappers import unwrap
from augtta.tasks.spatial import SpatialJob, SpatialTask
from augtta.tta.batching import Answer
from augtta.tta.policy import Policy
from augtta.tta.torchvision_detectors import NOT_FINITE
from augtta.tta.view_table import SHAPE

_FIELDS = ("boxes", "scores", "labels")
_SCORE, _LABEL, _VIEW = 4, 5, 6  # the columns of a detection, after its XYXY box
_MOST_BOXES = 1000
"""Of one picture, from a model that scores every query for every class."""


class BoxJob(SpatialJob):
    """Boxes are mapped back to their images, and then fused or suppressed class by class."""

    form = ModelOutput.of(None)

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.check_whole()
        if self.predict:
            raise ValueError("predict is for classes, numbers and maps. For boxes, call the TTA itself.")
        self._found: list[list[np.ndarray]] = [[np.empty((0, _VIEW + 1))] for _ in range(len(self.images))]

    def receive(self, answer: Answer) -> None:
        for row, picture in enumerate(answer.pictures.tolist(), answer.rows.start):
            view, image = divmod(picture, len(self.images))
            boxes, scores, labels = (value.cpu() for value in self._read(answer, row, view))
            kept = scores > self.task.min_score
            if scores.isnan().any() or not boxes[kept].isfinite().all():
                raise ValueError(NOT_FINITE)
            if kept.any():
                points = self.restore(boxes[kept].view(1, -1, 2).double().numpy(), np.array([picture]))
                corners = np.sort(points.reshape(-1, 2, 2), 1).clip(0, self.images.sizes[0, ::-1]).reshape(-1, 4)
                rest = [scores[kept].float().numpy(), labels[kept].numpy(), np.full(len(corners), view)]
                self._found[image].append(np.column_stack([corners, *rest]))

    def _read(self, answer: Answer, row: int, view: int) -> tuple[Tensor, ...]:
        """One picture's XYXY boxes in pixels, scores and labels."""
        output = answer.output
        if isinstance(output, Sequence) and isinstance(output[row], Mapping) and set(_FIELDS) <= set(output[row]):
            return tuple(output[row][name] for name in _FIELDS)
        named = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
        logits = named.get("logits", named.get("pred_logits"))
        if logits is None or named.get("pred_boxes") is None:
            raise ValueError(
                "A detector must return a dict of boxes, scores and labels for each image, as torchvision's do, or "
                f"logits and pred_boxes, as Hugging Face's do. It gave {type(output).__name__}."
            )
        logits = logits[row].float()
        height, width = self.views[view, SHAPE].tolist()
        shares = ops.box_convert(named["pred_boxes"][row].float(), "cxcywh", "xyxy")
        boxes = shares * from_host([width, height] * 2, shares.device, shares.dtype)
        if self._has_background(answer.member.model, logits.shape[1]):
            return boxes, *logits.softmax(1)[:, :-1].max(1)
        scores, index = logits.sigmoid().flatten().topk(min(_MOST_BOXES, logits.numel()))
        return boxes[index // logits.shape[1]], scores, index % logits.shape[1]

    def _has_background(self, model: nn.Module, outputs: int) -> bool:
        if self.task.activation in ("softmax", "sigmoid"):
            return self.task.activation == "softmax"
        labels = getattr(getattr(unwrap(model), "config", None), "num_labels", None)
        if labels not in (outputs, outputs - 1):
            raise ValueError('Pass activation="softmax" if the last logit stands for no object, and else "sigmoid".')
        return labels == outputs - 1

    def results(self) -> list[dict[Any, Any]]:
        return [{None: [self._merged(np.concatenate(found)) for found in self._found]}]

    def _merged(self, found: np.ndarray) -> dict[str, Tensor]:
        found = found[np.lexsort((found[:, _VIEW], -found[:, _SCORE]))]
        if self.task.merge == "nms":
            table = torch.from_numpy(found).float()
            table = table[ops.batched_nms(table[:, :4], table[:, _SCORE], table[:, _LABEL].long(), self.task.iou)]
        else:
            fused = fuse(found, self.weights, self.task.iou)
            table = torch.from_numpy(fused[np.argsort(-fused[:, _SCORE], kind="stable")]).float()
        table = move(table, self.images.device)
        return {
            "boxes": table[:, :4].contiguous(),
            "scores": table[:, _SCORE].contiguous(),
            "labels": table[:, _LABEL].long(),
        }


class Detection(SpatialTask):
    options = ("pad_to",)
    exportable = False
    job = BoxJob

    def policy_of(self, views: Any, adaptive: bool | float | None) -> Policy:
        require(("merge", self.merge, self.merge in (None, "wbf", "nms"), "wbf or nms in this task"))
        return Policy.of(views).changed(None, adaptive)


@kernel
def fuse(found: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    """Weighted box fusion (Solovyev et al., 2021) of detections that are sorted by falling score.

    A box joins the cluster of its class that it overlaps most, if their IoU is above ``threshold``. A cluster's box is
    the mean weighted by score, and its score the mean over all views, in which a view that missed it counts 0. A
    cluster takes one box from each view, so that neighbours in a crowd stay apart and one view passes unchanged.
    """
    fused = np.zeros((len(found), _VIEW))
    taken = np.zeros((len(found), len(weights)), np.bool_)
    count = 0
    for box in found:
        view = int(box[_VIEW])
        best, closest = count, threshold
        for index, other in enumerate(fused[:count]):
            if other[_LABEL] == box[_LABEL] and not taken[index, view]:
                across = min(box[2], other[2]) - max(box[0], other[0])
                down = min(box[3], other[3]) - max(box[1], other[1])
                shared = max(across, 0.0) * max(down, 0.0)
                areas = (box[2] - box[0]) * (box[3] - box[1]) + (other[2] - other[0]) * (other[3] - other[1])
                if shared > closest * (areas - shared):
                    best, closest = index, shared / (areas - shared)
        count = max(count, best + 1)
        taken[best, view] = True
        score = box[_SCORE] * weights[view]
        fused[best, _SCORE] += score
        fused[best, _LABEL] = box[_LABEL]
        fused[best, :4] += (box[:4] - fused[best, :4]) * score / fused[best, _SCORE]
    return fused[:count]
