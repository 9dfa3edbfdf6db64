"""The job for detectors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import ops

from augtta.devices import from_host, move
from augtta.models.outputs import Outputs
from augtta.models.wrappers import unwrap
from augtta.tta.cutting import MEMBER, SHAPE
from augtta.tta.fusion import fuse
from augtta.tta.spatial import Spatial
from augtta.tta.torchvision_detectors import NOT_FINITE

_FIELDS = ("boxes", "scores", "labels")
_MOST_BOXES = 1000
"""Of one picture, from a model that scores every query for every class."""


class Detections(Spatial):
    """Boxes are mapped back to their images, and then fused or suppressed class by class."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.check_whole()
        self._found: list[list[np.ndarray]] = [[np.empty((0, 7))] for _ in range(len(self.images))]
        """For each image, rows of a box, its score, its label and its view."""

    def receive(self, which: np.ndarray, output: Any, total: int, rows: slice) -> None:
        self.form = Outputs(Tensor, {None: None}, None)
        for row, picture in enumerate(which.tolist(), rows.start):
            view, image = divmod(picture, len(self.images))
            boxes, scores, labels = (value.cpu() for value in self._read(output, row, view))
            kept = scores > self.task.min_score
            if scores.isnan().any() or not boxes[kept].isfinite().all():
                raise ValueError(NOT_FINITE)
            if kept.any():
                points = self.restore(boxes[kept].view(1, -1, 2).double().numpy(), np.array([picture]))
                corners = np.sort(points.reshape(-1, 2, 2), 1).clip(0, self.images.sizes[0, ::-1]).reshape(-1, 4)
                rest = [scores[kept].float().numpy(), labels[kept].numpy(), np.full(len(corners), view)]
                self._found[image].append(np.column_stack([corners, *rest]))

    def _read(self, output: Any, row: int, view: int) -> tuple[Tensor, ...]:
        """One picture's XYXY boxes in pixels, scores and labels."""
        if isinstance(output, Sequence) and isinstance(output[row], Mapping) and set(_FIELDS) <= set(output[row]):
            return tuple(output[row][name] for name in _FIELDS)
        named = output if isinstance(output, Mapping) else getattr(output, "__dict__", {})
        logits, boxes = named.get("logits", named.get("pred_logits")), named.get("pred_boxes")
        if logits is None or boxes is None:
            raise ValueError(
                "A detector must return a dict of boxes, scores and labels for each image, as torchvision's do, or "
                f"logits and pred_boxes, as Hugging Face's do. It gave {type(output).__name__}."
            )
        height, width = self.views[view, SHAPE].tolist()
        boxes, logits = ops.box_convert(boxes[row].float(), "cxcywh", "xyxy"), logits[row].float()
        boxes = boxes * from_host([width, height] * 2, boxes.device, boxes.dtype)
        if self._has_background(view, logits.shape[1]):
            return boxes, *logits.softmax(1)[:, :-1].max(1)
        scores, index = logits.sigmoid().flatten().topk(min(_MOST_BOXES, logits.numel()))
        return boxes[index // logits.shape[1]], scores, index % logits.shape[1]

    def _has_background(self, view: int, outputs: int) -> bool:
        if self.task.activation in ("softmax", "sigmoid"):
            return self.task.activation == "softmax"
        config = getattr(unwrap(self.members[self.views[view, MEMBER]].model), "config", None)
        if (labels := getattr(config, "num_labels", None)) not in (outputs, outputs - 1):
            raise ValueError('Pass activation="softmax" if the last logit stands for no object, and else "sigmoid".')
        return labels == outputs - 1

    def results(self, uncertain: bool) -> list[dict[Any, Any]]:
        if uncertain:
            raise ValueError("predict is for classes, numbers and maps. For boxes, call the TTA itself.")
        return [{None: [self._merged(np.concatenate(found)) for found in self._found]}]

    def _merged(self, found: np.ndarray) -> dict[str, Tensor]:
        found = found[np.lexsort((found[:, 6], -found[:, 4]))]
        if self.task.fusion == "wbf":
            found = fuse(found, self.weights, self.task.iou)
            found = found[np.argsort(-found[:, 4], kind="stable")]
        table = torch.from_numpy(found).float()
        if self.task.fusion == "nms":
            table = table[ops.batched_nms(table[:, :4], table[:, 4], table[:, 5].long(), self.task.iou)]
        table = move(table, self.images.device)
        return {"boxes": table[:, :4].contiguous(), "scores": table[:, 4].contiguous(), "labels": table[:, 5].long()}
