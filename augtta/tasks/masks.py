"""The class of each pixel. A segmenter's maps are merged, and only their winner is kept."""

from typing import Any

import torch
from torch import Tensor

from augtta.models.outputs import ModelOutput
from augtta.tasks.multilabel import check_range
from augtta.tasks.segmentation import UNLIKE_CHANNELS, MapJob, Segmentation
from augtta.tta.batching import Answer

_CHANNELS_ON_CPU, _CHANNELS_ON_GPU = 8, 64


class MaskJob(MapJob):
    """A single channel gives 1 where it speaks for the foreground. A pixel whose scores are not finite gets −1.

    Canvases stay at the model's own stride, and reach the image's size a few channels at a time. All of a model's 150
    classes at once would take gigabytes for one photo.
    """

    uncertainty = False

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._full: list[Tensor] = []

    def keep(self, key: Any, canvas: Tensor) -> None:
        if self._full and self._full[0].shape[1] != canvas.shape[1]:
            raise ValueError(UNLIKE_CHANNELS)
        self._full.append(canvas)

    def add_maps(self, answer: Answer, entries: ModelOutput) -> None:
        maps = entries.scores
        if isinstance(maps, Tensor) and (maps.ndim == 3 or maps.shape[1:2] == (1,)):
            check_range(maps, self.task.activation, answer.member)
        super().add_maps(answer, ModelOutput.of(maps))

    def results(self) -> list[dict[Any, Any]]:
        channels = self._full[0].shape[1]
        step = _CHANNELS_ON_CPU if self.images.device.type == "cpu" else _CHANNELS_ON_GPU
        scores = self._summed(0, step)
        best, classes = scores.max(1)  # every merge keeps the order of its mean's classes
        for first in range(step, channels, step):
            rival, place = self._summed(first, first + step).max(1)
            classes = torch.where(rival > best, place + first, classes)
            best = torch.maximum(best, rival)
        if channels == 1:
            classes = (self.merge.value(scores)[:, 0] > (0 if self.task.activation == "auto" else 0.5)).long()
        finite = best.isfinite()
        return [self.outcome(torch.where(finite, classes, -1), finite.flatten(1).all(1))]

    def _summed(self, first: int, end: int) -> Tensor:
        maps = [self.at_result_size(canvas[:, first:end].contiguous()) for canvas in self._full]
        return sum(maps[1:], maps[0])


class Masks(Segmentation):
    job = MaskJob
    exportable = False
