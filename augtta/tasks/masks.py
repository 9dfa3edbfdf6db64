"""The class of each pixel. A segmenter's maps are merged, and only their winner is kept."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.models.outputs import ModelOutput
from augtta.tasks.multilabel import check_range
from augtta.tasks.segmentation import MapJob, Segmentation
from augtta.tta.batching import Answer
from augtta.tta.schedule import Schedule


class MaskJob(MapJob):
    """A single channel gives 1 where it speaks for the foreground. A pixel whose scores are not finite gets −1."""

    uncertainty = False

    def add_maps(self, answer: Answer, entries: ModelOutput) -> None:
        maps = entries.scores
        if isinstance(maps, Tensor) and (maps.ndim == 3 or maps.shape[1:2] == (1,)):
            check_range(maps, self.task.activation, answer.member)
        super().add_maps(answer, ModelOutput.of(maps))

    def results(self) -> list[dict[Any, Any]]:
        scores = self.merge.value(self.sums.pop("value"))
        if scores.shape[1] == 1:
            best = scores[:, 0]
            classes = (best > (0 if self.task.activation == "auto" else 0.5)).long()
        else:
            best, classes = scores.max(1)
        finite = best.isfinite()
        return [self.outcome(torch.where(finite, classes, -1), finite.flatten(1).all(1))]


class Masks(Segmentation):
    job = MaskJob
    exportable = False

    def job_length(
        self, sizes: np.ndarray, schedules: Sequence[Schedule], limit: Callable[[int], int], kept_bytes: int
    ) -> int:
        """One image, since a canvas has a channel for each class, and its result is a small fraction of that."""
        return 1 if sizes[0].prod() > 128**2 else super().job_length(sizes, schedules, limit, kept_bytes)
