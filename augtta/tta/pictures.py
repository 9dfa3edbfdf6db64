"""From source pixels to what one model takes."""

import os
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from augtta.batch import ImageBatch
from augtta.devices import from_host, take_rows
from augtta.executors import execute
from augtta.models.preprocessing import Preprocessing, normalising
from augtta.pipeline.core import Pipeline
from augtta.pipeline.plan import Output
from augtta.pixels import to_unit
from augtta.plan import geometry
from augtta.plan.run import Run
from augtta.tta.cutting import CORNER, DRAW, IMAGE, MIRROR, RESIZED, SHAPE, SIZE, TURNS, Cuts, distinct

_FILTERS = {"nearest": geometry.NEAREST, "bilinear": geometry.LINEAR, "bicubic": geometry.CUBIC}
_DRAWS = 8
"""A pipeline makes this many draws in a call, whichever are needed, so that each is the same for every image."""


@dataclass(eq=False)
class Cutter:
    """Makes one model's pictures; see `TTA` for the options."""

    preprocessing: Preprocessing
    normalized: bool
    backend: str
    seed: int
    pipeline: Pipeline | str | os.PathLike[str]

    def __post_init__(self) -> None:
        p = self.preprocessing
        self.gain, self.bias = ((1.0,), (0.0,)) if self.normalized else normalising(p.mean or (), p.std or ())
        self._clip = p.interpolation == "bicubic" and not self.normalized

    def __call__(self, images: ImageBatch, cuts: Cuts, form: Output) -> Tensor:
        """The pictures, which have one size and are all fixed or all random."""
        if (wanted := len(self.gain)) not in (1, images.channels) and (images.channels, wanted) != (1, 3):
            raise ValueError(f"mean and std are for {wanted} channels, but the images have {images.channels}.")
        if torch.compiler.is_exporting():
            return form.of(ImageBatch.stack(self._normalised(self._traced(images.tensor(), cuts))))
        images = images.expand(3) if images.channels < wanted else images
        if cuts.rows[0, DRAW] >= 0:
            return form.of(ImageBatch.stack(self._drawn(images, cuts)))
        maps = cuts.geometry(_FILTERS[self.preprocessing.interpolation])
        run = Run(maps, None, self.gain, self.bias, self._clip, form.dtype, form.channels_last)
        return execute(images.take(cuts.images), run, self.backend).tensor()

    def _normalised(self, pictures: Tensor) -> Tensor:
        gain, bias = (from_host(own, pictures.device, torch.float32)[:, None, None] for own in (self.gain, self.bias))
        return torch.addcmul(bias, pictures, gain)

    def _drawn(self, images: ImageBatch, cuts: Cuts) -> Tensor:
        if not isinstance(self.pipeline, Pipeline):
            p, options = self.preprocessing, {"normalized": self.normalized, "backend": self.backend, "seed": 0}
            self.pipeline = Pipeline.load(self.pipeline, size=p.size, mean=p.mean, std=p.std, model=None, **options)
        blocks, places = np.divmod(cuts.rows[:, DRAW], _DRAWS)
        calls, which = distinct(np.column_stack([cuts.images, blocks]))
        pieces = [
            take_rows(
                self.pipeline.draw(images.take(np.full(_DRAWS, image)), (self.seed, block)), places[which == call]
            )
            for call, (image, block) in enumerate(calls.tolist())
        ]
        if len({piece.shape[1:] for piece in pieces}) > 1:
            raise ValueError("The pipeline for random:N must end with a crop or a resize to one size.")
        pictures = _in_order(pieces, which)
        return pictures if self.pipeline.normalizes else self._normalised(pictures)

    def _traced(self, images: Tensor, cuts: Cuts) -> Tensor:
        """The same pictures from a few standard operators, which any runtime of an exported program has."""
        rows, first = cuts.rows.copy(), int(cuts.images.min())
        rows[:, IMAGE] = 0
        views, which = distinct(rows)  # sorted by their resized size
        mode, pieces = self.preprocessing.interpolation.replace("nearest", "nearest-exact"), []
        for size in np.unique(views[:, RESIZED], axis=0).tolist():
            frames = to_unit(images[first : int(cuts.images.max()) + 1])
            if size != list(images.shape[2:]):
                frames = functional.interpolate(frames, size, mode=mode, antialias=mode != "nearest-exact")
            for view in np.flatnonzero((views[:, RESIZED] == size).all(1)):
                (top, left), (height, width), shape = (views[view, own].tolist() for own in (CORNER, SIZE, SHAPE))
                own = frames[..., top : top + height, left : left + width][
                    (cuts.images[which == view] - first).tolist()
                ]
                own = (own.flip(3) if views[view, MIRROR] else own).rot90(int(views[view, TURNS]), (2, 3))
                pieces.append(
                    functional.pad(own, (0, shape[1] - own.shape[3], 0, shape[0] - own.shape[2]), "replicate")
                )
        pictures = _in_order(pieces, which)
        return pictures.clamp(0, 1) if self._clip else pictures


def _in_order(pieces: list[Tensor], which: np.ndarray) -> Tensor:
    """Rows that were gathered into the pieces ``which``, as they stood."""
    return take_rows(torch.cat(pieces), which.argsort(kind="stable").argsort())
