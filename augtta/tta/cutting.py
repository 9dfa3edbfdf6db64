"""Cutting pictures from source pixels, in the form that one model takes."""

import functools
import os
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.devices import from_host, take_rows
from augtta.executors import execute
from augtta.models.preprocessing import Preprocessing, normalising
from augtta.pipeline.core import Pipeline
from augtta.pipeline.plan import Output
from augtta.plan import geometry, stages
from augtta.plan.run import BIAS, GAIN, Run, tones
from augtta.tta.copying import copied
from augtta.tta.view_table import DRAW, IMAGE, RESIZED, SIZE, ViewTable, distinct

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
        self.raw = p.units == "raw" and not self.normalized
        if self.raw and p.border:
            raise ValueError("The model pads its input with an 8-bit colour, which raw units lack. Pass resize=.")
        self.gain, self.bias = ((1.0,), (0.0,)) if self.normalized else normalising(p.mean or (), p.std or (), self.raw)
        self.clip = p.interpolation == "bicubic" and not (self.normalized or self.raw)
        self.filter = _FILTERS[p.interpolation]

    def __call__(self, images: ImageBatch, table: ViewTable, form: Output) -> Tensor:
        """The pictures, which have one size and are all fixed or all random."""
        if (channels := self.channels_for(images.channels)) > images.channels:
            images = images.expand(channels)
        if table.rows[0, DRAW] >= 0:
            return form.finish(self._drawn(images, table))
        to_clip = self.clip and images.dtype.is_floating_point
        if self.backend == "auto" and form.dtype == torch.float32 and not (to_clip or self.raw):
            pictures = copied(images, table, _tones(channels, self.gain, self.bias), form.channels_last)
            if pictures is not None:
                return pictures
        if images.device.type == "cpu" and (table.rows[:, RESIZED] < images.sizes[table.images]).all():
            images, table = self._shrunk_once(images, table)
        run = Run(
            table.geometry(self.filter),
            gain=self.gain,
            bias=self.bias,
            clip=self.clip,
            dtype=form.dtype,
            channels_last=form.channels_last,
            raw=self.raw,
        )
        return execute(images.take(table.images), run, self.backend).tensor()

    def channels_for(self, given: int) -> int:
        """How many channels the pictures of images with so many have. Grey images become RGB if the model wants it."""
        wanted = len(self.gain)
        if wanted not in (1, given) and (given, wanted) != (1, 3):
            raise ValueError(f"mean and std are for {wanted} channels, but the images have {given}.")
        return max(given, wanted)

    def _shrunk_once(self, images: ImageBatch, table: ViewTable) -> tuple[ImageBatch, ViewTable]:
        """Where pictures cover their resized image twice or more, resize it once, and leave them only to be copied."""
        frames, places = distinct(np.column_stack([table.images, table.rows[:, RESIZED]]))
        sizes = frames[:, 1:]
        if 2 * sizes.prod(1).sum() > table.rows[:, SIZE].prod(1).sum():
            return images, table
        sources = images.take(frames[:, 0])
        resize = stages.resize(sources.sizes, sizes)
        maps = geometry.compose(sources.sizes, [resize], sizes, self.filter, antialias=True)
        rows = table.rows.copy()
        rows[:, IMAGE] = places
        return execute(sources, Run(maps, raw=self.raw), self.backend), ViewTable(rows, sizes)

    def normalised(self, pictures: Tensor) -> Tensor:
        """From values in [0, 1], or raw ones, to the model's."""
        gain = from_host(self.gain, pictures.device, torch.float32)
        bias = from_host(self.bias, pictures.device, torch.float32)
        return torch.addcmul(bias[:, None, None], pictures, gain[:, None, None])

    def _drawn(self, images: ImageBatch, table: ViewTable) -> Tensor:
        if not isinstance(self.pipeline, Pipeline):
            self.pipeline = Pipeline.load(
                self.pipeline,
                size=self.preprocessing.size,
                mean=self.preprocessing.mean,
                std=self.preprocessing.std,
                model=None,
                normalized=self.normalized,
                backend=self.backend,
                seed=0,
                **({"units": "raw"} if self.raw else {}),
            )
        if self.raw and self.pipeline.units != "raw":
            raise ValueError('With units="raw", the pipeline for random:N needs that option too.')
        blocks, places = np.divmod(table.rows[:, DRAW], _DRAWS)
        calls, call_of = distinct(np.column_stack([table.images, blocks]))
        pieces = []
        for call, (image, block) in enumerate(calls.tolist()):
            drawn = self.pipeline.draw(images.take(np.full(_DRAWS, image)), (self.seed, block))
            pieces.append(take_rows(drawn, places[call_of == call]))
        if len({piece.shape[1:] for piece in pieces}) > 1:
            raise ValueError("The pipeline for random:N must end with a crop or a resize to one size.")
        pictures = _in_order(pieces, call_of)
        return pictures if self.pipeline.normalizes else self.normalised(pictures)


@functools.lru_cache(maxsize=16)
def _tones(channels: int, gain: tuple[float, ...], bias: tuple[float, ...]) -> np.ndarray:
    return tones(channels, (0.0,), gain, bias)[:, [GAIN, BIAS]].copy()


def _in_order(pieces: list[Tensor], piece_of: np.ndarray) -> Tensor:
    """The rows as they stood before each was put into its piece."""
    return take_rows(torch.cat(pieces), piece_of.argsort(kind="stable").argsort())
