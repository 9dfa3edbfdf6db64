"""The job for keypoints, from coordinates or from heat maps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.devices import from_host, move
from augtta.models.outputs import Outputs
from augtta.tta.cutting import SHAPE
from augtta.tta.maps import Maps


class Keypoints(Maps):
    """Coordinates are mapped back and averaged. Heat maps are averaged, and give their peaks."""

    filter = "bicubic"  # a bilinear map peaks only at the centres of the model's own pixels

    def receive(self, which: np.ndarray, output: Any, total: int, rows: slice) -> None:
        outputs = self.task.outputs(output, self.member_of(which))
        points = outputs.tensors(total, rows)[outputs.main].float()
        if points.ndim == 4:
            return self.add_maps(which, Outputs.of(outputs.scores), total, rows)
        if points.ndim != 3 or points.shape[2] not in (2, 3) or self.merge.link != "none":
            raise ValueError(
                "The model must return (B,K,h,w) heat maps, or with no activation (B,K,2) coordinates, perhaps with a "
                f"score as a third; it gave {tuple(points.shape)}."
            )
        if self.task.coordinates is None:
            raise ValueError('Say what the model returns: coordinates="pixels", or "relative" for shares of the sides.')
        self.check_whole()
        self.form, places = Outputs.of(points).form(), points[..., :2]
        if self.task.coordinates == "relative":
            places = places * from_host(self.cuts.rows[which[0], SHAPE][::-1], places.device, places.dtype)
        points = torch.cat([self._restored(places, which), points[..., 2:]], 2)
        for view, run, owners in self.runs(which):
            for key, value in self.merge.terms(self.unswap(points[run], view), self.uncertain).items():
                self.add(key, move(value, self.images.device), view, owners)

    def _restored(self, places: Tensor, which: np.ndarray) -> Tensor:
        """A view's map is affine, so three points on the host give it, and the coordinates stay on their device."""
        frames = self.restore(np.tile([[0, 0], [1, 0], [0, 1]], (len(which), 1, 1)), which)
        frames[:, 1:] -= frames[:, :1]
        origin, along_x, along_y = from_host(frames, places.device, places.dtype).split(1, 1)
        return origin + places[..., :1] * along_x + places[..., 1:] * along_y

    def results(self, uncertain: bool) -> list[dict[Any, Any]]:
        if self.sums["value"].ndim == 3:
            return super().results(uncertain)
        if uncertain:
            raise ValueError('For the uncertainty of heat maps, use task="heatmaps".')
        return [{None: _peaks(super().results(uncertain)[0][None])}]


def _peaks(maps: Tensor) -> Tensor:
    """(B,K,3): the centre of each map's highest pixel, and its value."""
    scores, index = maps.flatten(2).max(2)
    return torch.stack([index % maps.shape[3] + 0.5, index // maps.shape[3] + 0.5, scores], 2)
