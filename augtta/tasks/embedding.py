"""(B,D) vectors, which count by their direction."""

from typing import ClassVar

from torch import Tensor

from augtta.tasks.vectors import VectorTask
from augtta.tta.members import Member


class Embedding(VectorTask):
    links: ClassVar = {"auto": "unit", "none": "none"}
    keys = ("image_embeds", "pooler_output")

    def read(self, scores: Tensor, member: Member) -> Tensor:
        return scores.float().flatten(1) if scores.shape[2:].numel() == 1 else scores.float()
