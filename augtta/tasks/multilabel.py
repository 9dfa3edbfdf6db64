"""(B,K) scores of labels that are independent. A binary model has one."""

from typing import ClassVar

import torch

from augtta.tasks.vectors import VectorTask
from augtta.tta.members import Member


class Multilabel(VectorTask):
    links: ClassVar = {"auto": "sigmoid", "sigmoid": "sigmoid", "none": "sigmoid"}

    def read(self, scores: torch.Tensor, member: Member) -> torch.Tensor:
        scores = scores.float().reshape(len(scores), -1)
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
