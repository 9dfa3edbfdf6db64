"""(B,K) scores of labels that are independent. A binary model has one."""

from typing import ClassVar

import torch

from augtta.tasks.vectors import VectorTask
from augtta.tta.members import Member


class Multilabel(VectorTask):
    links: ClassVar = {"auto": "sigmoid", "sigmoid": "sigmoid", "none": "sigmoid"}

    def read(self, scores: torch.Tensor, member: Member) -> torch.Tensor:
        scores = scores.float().reshape(scores.shape[0], -1)
        check_range(scores, self.activation, member)
        return scores.logit().clamp(-87, 17) if self.activation == "none" else scores


class Binary(Multilabel):
    def read(self, scores: torch.Tensor, member: Member) -> torch.Tensor:
        if (count := scores.shape[1:].numel()) != 1:
            raise ValueError(
                f"A binary model has one output, but this one has {count}. "
                'Pass task="classification" if they are classes, or task="multilabel" if they are independent.'
            )
        return super().read(scores, member)


def check_range(scores: torch.Tensor, activation: str, member: Member) -> None:
    """Raise unless it is clear whether the member's independent scores are logits or probabilities."""
    if activation == "sigmoid" or member.range_known or torch.compiler.is_exporting():
        return
    outside = bool(((scores < 0) | (scores > 1)).any())
    if activation == "none" and outside:
        raise ValueError('activation="none" needs probabilities, but the model returned values outside [0, 1].')
    if activation == "auto" and not outside:
        raise ValueError(
            'The outputs all lie in [0, 1]. Pass activation="none" if they are probabilities, or "sigmoid" if they are '
            "logits."
        )
    member.range_known = outside or not scores.is_cpu  # there, a later value outside becomes NaN
