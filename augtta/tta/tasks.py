"""The tasks: what a model's output means, and how it is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.checks import is_count, require
from augtta.devices import from_host
from augtta.flip_pairs import Pairs, check_pairs
from augtta.models.outputs import Outputs
from augtta.models.wrappers import unwrap
from augtta.tta.members import Member
from augtta.tta.merging import Merge
from augtta.tta.policy import Policy

_MAPS = {"auto": "none", "none": "none", "softmax": "softmax", "sigmoid": "sigmoid"}
LINKS = {
    "classification": {"auto": "softmax", "softmax": "softmax", "none": "softmax"},
    "multilabel": {"auto": "sigmoid", "sigmoid": "sigmoid", "none": "sigmoid"},
    "regression": {"auto": "none", "none": "none"},
    "embedding": {"auto": "unit", "none": "none"},
    "segmentation": _MAPS,
    "heatmaps": _MAPS,
    "keypoints": _MAPS,
    "detection": _MAPS,
}
"""For each task, its activations and the `Merge.link` that each leads to."""
SPATIAL = ("segmentation", "heatmaps", "keypoints", "detection")
_KEYS = {
    "embedding": ("image_embeds", "pooler_output"),
    "heatmaps": ("heatmaps",),
    "keypoints": ("keypoints", "heatmaps"),
}
EXCLUDED = -1e30  # finite, so that it can be weighted


@dataclass(eq=False)
class Task:
    """A task with its options; see `TTA`."""

    name: str
    activation: str
    classes: Sequence[int] | None
    window: tuple[int, int] | None
    overlap: float
    pad_to: int
    flip_pairs: Pairs | None
    coordinates: str | None
    fusion: str
    iou: float
    min_score: float
    output: int | str | None = None

    def __post_init__(self) -> None:
        pixels, links = self.name in ("segmentation", "heatmaps", "keypoints"), LINKS.get(self.name, {})
        require(
            ("task", self.name, links, f"one of {', '.join(LINKS)}"),
            ("activation", self.activation, self.activation in links, f"one of {', '.join(links)} in this task"),
            ("classes", self.classes, self.classes is None or self.name == "classification", "for classification"),
            ("window", self.window, self.window is None or pixels, "for per-pixel outputs"),
            ("overlap", self.overlap, 0 <= self.overlap <= 0.9, "a share of the window, from 0 to 0.9"),
            (
                "pad_to",
                self.pad_to,
                self.pad_to == 1 or (self.spatial and is_count(self.pad_to, 4096)),
                "1 to 4096, in a spatial task",
            ),
            ("coordinates", self.coordinates, self.coordinates in (None, "pixels", "relative"), "pixels or relative"),
            ("iou", self.iou, 0 < self.iou < 1, "between 0 and 1"),
            ("min_score", self.min_score, 0 <= self.min_score < 1, "at least 0 and below 1"),
        )
        require(("output", self.output, self.output is None or self.name != "detection", "left out for detection"))
        check_pairs(() if self.flip_pairs is None else self.flip_pairs)

    @property
    def spatial(self) -> bool:
        """Whether the outputs have places in the image, so that each view must be undone."""
        return self.name in SPATIAL

    def check_model(self, model: Any) -> None:
        """Refuse a softmax for a model that says it is no classifier."""
        problem = getattr(getattr(model, "config", None), "problem_type", None)
        headless = hasattr(model, "pretrained_cfg") and getattr(model, "num_classes", None) == 0
        own = (
            "embedding"
            if headless
            else {"multi_label_classification": "multilabel", "regression": "regression"}.get(str(problem))
        )
        if own and (self.name, self.activation) == ("classification", "auto"):
            raise ValueError(
                f'The model\'s settings say that it is no classifier. Pass task="{own}", or activation="softmax".'
            )

    def merge(self, policy: Policy) -> Merge:
        """The policy's merge for this task."""
        merge = Merge(LINKS[self.name][self.activation], policy.merge, policy.temperature)
        if merge.link in ("none", "unit") and (policy.merge not in ("probs", "logits") or policy.temperature != 1):
            raise ValueError(
                f"Raw outputs are merged by their mean. merge={policy.merge!r} and temperatures need probabilities; "
                'for per-pixel logits, pass activation="softmax" or "sigmoid".'
            )
        if policy.threshold is not None and self.name != "classification":
            raise ValueError(
                "Early exit is for classification, where it can tell that more views would change nothing."
            )
        return merge

    def outputs(self, output: Any, member: Member) -> Outputs:
        """The member's output, with the entry that this task is about as its main one."""
        outputs = Outputs.of(output, _KEYS.get(self.name, ()), self.output)
        link = LINKS[self.name][self.activation]
        if self.output is None and link in ("softmax", "sigmoid") and outputs.main not in _KEYS.get(self.name, ()):
            outputs.check_main(unwrap(member.model), narrowest=2 if link == "softmax" else 1)
        return outputs

    def read(self, scores: Tensor, member: Member) -> Tensor:
        """The main output in float32: logits if the task merges probabilities."""
        if self.name == "classification":
            return self._class_logits(scores, member)
        if self.name == "multilabel":
            return self._label_logits(scores.float().reshape(len(scores), -1), member)
        if self.name == "embedding":
            return scores.float().flatten(1) if scores.shape[2:].numel() == 1 else scores.float()
        if self.activation == "softmax":
            if scores.shape[1] == 1:
                raise ValueError('A softmax over one class is always 1. Pass activation="sigmoid".')
            return self._logits(scores, member)
        return scores.float()

    def _logits(self, scores: Tensor, member: Member) -> Tensor:
        def probe() -> Tensor:
            return self.outputs(member.probe(), member).scores

        return member.activation.logits(scores, None if self.activation == "none" else probe)

    def _class_logits(self, scores: Tensor, member: Member) -> Tensor:
        if scores.shape[2:].numel() != 1:
            raise ValueError(
                f"The model must return (B,K) class scores, but gave {tuple(scores.shape)}. "
                "For other outputs, pass task=; for another entry of a tuple or dict, output=."
            )
        scores = scores.reshape(len(scores), -1)
        if scores.shape[1] == 1:
            raise ValueError(
                "The model has one output, and a softmax over one class is always 1. "
                'Pass task="multilabel" or "regression", or have it return two scores, such as (0, logit).'
            )
        logits = scores.float() if self.activation == "softmax" else self._logits(scores, member)
        if self.classes is None:
            return logits
        if not self.classes or not 0 <= min(self.classes) <= max(self.classes) < logits.shape[1]:
            raise ValueError(f"classes must be some of the model's outputs, 0 to {logits.shape[1] - 1}.")
        excluded = np.ones(logits.shape[1], bool)
        excluded[list(self.classes)] = False
        return logits.masked_fill(from_host(excluded, logits.device), EXCLUDED)

    def _label_logits(self, scores: Tensor, member: Member) -> Tensor:
        if self.activation != "sigmoid" and not member.range_known and not torch.compiler.is_exporting():
            outside = bool(((scores < 0) | (scores > 1)).any())
            if self.activation == "none" and outside:
                raise ValueError('activation="none" needs probabilities, but the model returned values outside [0, 1].')
            if self.activation == "auto" and not outside:
                raise ValueError(
                    'The outputs all lie in [0, 1]. Pass activation="none" if they are probabilities, or "sigmoid" if '
                    "they are logits."
                )
            member.range_known = outside or not scores.is_cpu  # there, a later value outside becomes NaN
        return scores.logit().clamp(-87, 17) if self.activation == "none" else scores
