"""Clips. One passes through `TTA` as an image with its frames along the channels, so that they share every view."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from augtta.batch import CHANNEL_STRIDE, OFFSET, ImageBatch
from augtta.pipeline.plan import Output
from augtta.pixels import view_of
from augtta.tta.cutting import Cutter
from augtta.tta.view_table import IMAGE, ViewTable

AXES = ("CTHW", "TCHW")
"""The orders in which a model may take a clip."""


def is_clip(value: Any) -> bool:
    """Whether it is a (T,C,H,W) tensor or a (T,H,W,C) array."""
    return isinstance(value, Tensor | np.ndarray) and value.ndim == 4


def are_clips(value: Any) -> bool:
    """Whether it is a batch of clips, stacked or in a list."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(is_clip, value))
    return isinstance(value, Tensor | np.ndarray) and value.ndim == 5


def folded(clips: Any) -> tuple[Tensor | list[Tensor], int]:
    """The clips as images of T·C channels, and T."""
    if not are_clips(clips):
        raise ValueError(
            "With clips=, give a (B,T,C,H,W) tensor, or a list of (T,C,H,W) tensors or of (T,H,W,C) arrays. "
            f"Got {tuple(clips.shape) if hasattr(clips, 'shape') else type(clips).__name__}."
        )
    listed = isinstance(clips, list | tuple)
    parts = [_channels_first(part) for part in (clips if listed else [clips])]
    shapes = {tuple(part.shape[-4:-2]) for part in parts}
    if len(shapes) > 1:
        raise ValueError(f"The clips of a batch must have the same frames and channels, but have {sorted(shapes)}.")
    ((frames, channels),) = shapes
    if frames == 3 and channels > 4:
        raise ValueError(
            f"A clip of 3 frames with {channels} channels looks like (C,T,H,W). Give clips as (T,C,H,W), "
            "whichever order the model takes."
        )
    images = [part.flatten(-4, -3) for part in parts]
    return images if listed else images[0], frames


def _channels_first(clips: Tensor | np.ndarray) -> Tensor:
    return clips.as_subclass(Tensor) if isinstance(clips, Tensor) else view_of(clips).movedim(-1, -3)


@dataclass(frozen=True, eq=False, repr=False)
class ClipBatch(ImageBatch):
    """Clips as `folded` gives them, for a model that takes them with these ``axes``."""

    frames: int = field(kw_only=True)
    axes: str = field(kw_only=True)

    @staticmethod
    def around(images: ImageBatch, frames: int, axes: str) -> "ClipBatch":
        return ClipBatch(images.buffers, images.layout, images.channels, mixed=images.mixed, frames=frames, axes=axes)

    def take(self, rows: np.ndarray) -> "ClipBatch":
        return ClipBatch.around(super().take(rows), self.frames, self.axes)


def cut(cutter: Cutter, images: ImageBatch, table: ViewTable, form: Output) -> Tensor:
    """The cutter's pictures. Of clips, each is the same view of all frames."""
    if not isinstance(images, ClipBatch):
        return cutter(images, table, form)
    count = images.frames
    channels = images.channels // count
    layout = images.layout.repeat(count, 0)
    layout[:, OFFSET] += np.tile(np.arange(count), len(images)) * channels * layout[:, CHANNEL_STRIDE]
    frames = ImageBatch(images.buffers, layout, channels, mixed=images.mixed)
    rows = table.rows.repeat(count, 0)
    rows[:, IMAGE] = rows[:, IMAGE] * count + np.tile(np.arange(count), len(table.rows))
    clips = cutter(frames, ViewTable(rows, frames.sizes), form).unflatten(0, (-1, count))
    return (clips.transpose(1, 2) if images.axes == "CTHW" else clips).contiguous()


def frames_of(images: ImageBatch) -> int:
    """How many frames a view of one of them has."""
    return images.frames if isinstance(images, ClipBatch) else 1
