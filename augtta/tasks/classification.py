"""(B,K) scores of classes, of which each image has one."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from augtta.devices import from_host, move
from augtta.models.classes import PROBLEM_TYPES
from augtta.tasks.vectors import VectorTask
from augtta.tta.members import Member
from augtta.tta.merging import EXCLUDED


class Classification(VectorTask):
    links: ClassVar = {"auto": "softmax", "softmax": "softmax", "none": "softmax"}
    options = ("adaptive", "classes")

    def check_model(self, model: nn.Module) -> None:
        problem = getattr(getattr(model, "config", None), "problem_type", None)
        headless = hasattr(model, "pretrained_cfg") and getattr(model, "num_classes", None) == 0
        stated = "embedding" if headless else PROBLEM_TYPES.get(str(problem))
        if stated and self.activation == "auto":
            raise ValueError(
                f'The model\'s settings say that it is no classifier. Pass task="{stated}", or activation="softmax".'
            )

    def read(self, scores: Tensor, member: Member) -> Tensor:
        if scores.shape[2:].numel() != 1:
            raise ValueError(
                f"The model must return (B,K) class scores, but gave {tuple(scores.shape)}. "
                "For other outputs, pass task=; for another entry of a tuple or dict, output=."
            )
        scores = scores.reshape(scores.shape[0], -1)
        if scores.shape[1] == 1:
            raise ValueError(
                "The model has one output, and a softmax over one class is always 1. "
                'Pass task="binary" or task="regression".'
            )
        logits = scores.float() if self.activation == "softmax" else self.softmax_logits(scores, member)
        if self.classes is None:
            return logits
        if not self.classes or not 0 <= min(self.classes) <= max(self.classes) < logits.shape[1]:
            raise ValueError(f"classes must be some of the model's outputs, 0 to {logits.shape[1] - 1}.")
        excluded = np.ones(logits.shape[1], bool)
        excluded[list(self.classes)] = False
        return logits.masked_fill(from_host(excluded, logits.device), EXCLUDED)


def score_images(probs: Tensor, labels: Tensor | None, top: int) -> dict[str, Tensor]:
    """For each image, the ``top`` classes with their ``top_probs``.

    With labels, there is also the ``label``, with its ``rank`` and its ``likelihood``.
    """
    # A tie goes to the lower index, here and in the rank, so that probabilities of 0 do not all count as top-5.
    best = probs.max(1, keepdim=True) if top == 1 else probs.sort(dim=1, descending=True, stable=True)
    columns = {"top_probs": best.values[:, :top].clone(), "top": best.indices[:, :top].clone()}
    if labels is not None:
        truth = move(labels, probs.device)[:, None]
        likelihood = probs.gather(1, truth)
        lower = torch.arange(probs.shape[1], device=probs.device) < truth
        before = (probs > likelihood) | ((probs == likelihood) & lower)
        columns |= {"label": labels, "rank": before.sum(1), "likelihood": likelihood[:, 0]}
    return columns
