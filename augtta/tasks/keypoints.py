"""Keypoints, from coordinates or from heat maps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.devices import from_host, move
from augtta.models.outputs import ModelOutput
from augtta.tasks.segmentation import MapJob, Segmentation
from augtta.tta.batching import Answer
from augtta.tta.view_table import SHAPE


class KeypointJob(MapJob):
    """Coordinates are mapped back and averaged. Heat maps are averaged, and give their peaks."""

    filter = "bicubic"  # a bilinear map peaks only at the centres of the model's own pixels

    def receive(self, answer: Answer) -> None:
        self.count_cost(answer)
        entries = self.task.entries(answer.output, answer.member)
        points = entries.tensors(answer.total, answer.rows)[entries.main].float()
        if points.ndim == 4:
            return self.add_maps(answer, ModelOutput.of(entries.scores))
        if points.ndim != 3 or points.shape[2] not in (2, 3) or self.merge.link != "none":
            raise ValueError(
                "The model must return (B,K,h,w) heat maps, or with no activation (B,K,2) coordinates, perhaps with a "
                f"score as a third; it gave {tuple(points.shape)}."
            )
        if self.task.coordinates is None:
            raise ValueError('Say what the model returns: coordinates="pixels", or "relative" for shares of the sides.')
        self.check_whole(self.views)
        self.form = ModelOutput.of(None)
        places = points[..., :2]
        if self.task.coordinates == "relative":
            places = places * from_host(self.table.rows[answer.pictures[0], SHAPE][::-1], places.device, places.dtype)
        points = torch.cat([self._restored(places, answer.pictures), points[..., 2:]], 2)
        for view, rows, owners in self.by_view(answer.pictures):
            for key, value in self.merge.terms(self.unswap(points[rows], view), self.predict).items():
                self.add(key, move(value, self.images.device), view, owners)

    def enlargement(self, maps: Tensor, row: np.ndarray) -> int:
        """Maps of any size have their peaks, in the image's own pixels."""
        return 1

    def _restored(self, places: Tensor, pictures: np.ndarray) -> Tensor:
        """The coordinates stay on their device."""
        origin, along_x, along_y = from_host(self.affine(pictures), places.device, places.dtype).split(1, 1)
        return origin + places[..., :1] * along_x + places[..., 1:] * along_y

    def results(self) -> list[dict[Any, Any]]:
        if self.sums["value"].ndim == 3:
            return super().results()
        if self.predict:
            raise ValueError('For the uncertainty of heat maps, use task="heatmaps".')
        maps = super().results()[0][None]
        scores, index = maps.flatten(2).max(2)  # a peak is the centre of the highest pixel
        return [{None: torch.stack([index % maps.shape[3] + 0.5, index // maps.shape[3] + 0.5, scores], 2)}]


class KeypointDetection(Segmentation):
    keys = ("keypoints", "heatmaps")
    sided = True
    job = KeypointJob
