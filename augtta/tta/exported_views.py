"""Cutting pictures in a graph, from the same rows of a view table that the executors are given."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from augtta.graphs.resampling import Sampling, per_channel, resample
from augtta.graphs.sizes import Sizes, Whole, surely_equal
from augtta.pixels import to_unit
from augtta.plan import stages
from augtta.plan.recording import Variable
from augtta.plan.symbolic import symbolic
from augtta.tta.cutting import Cutter
from augtta.tta.view_table import BORDER, CORNER, MIRROR, RESIZED, SHAPE, SIZE, TURNS, border_colour, turned


class Cut:
    """One view of all images, from its symbolic row. Without sliding windows, it has one window.

    Its pictures are in the order of the windows, and for each window in that of the images.
    """

    def __init__(
        self, row: np.ndarray, sizes: Sizes, window: tuple[int, int] | None, overlap: float, pad_to: int
    ) -> None:
        self.mirror, self.turns, self.border = (int(row[column]) for column in (MIRROR, TURNS, BORDER))
        self.frame = tuple(row[RESIZED])
        """The size of the resized image."""
        size, shape = symbolic(row[SIZE]), symbolic(row[SHAPE])
        spare = size * 0
        counts = spare + 1
        if window:
            upright = turned(np.array(window), np.array(self.turns))
            spare = np.maximum(size - upright, 0)
            counts = np.ceil(spare / np.maximum(upright * (1 - overlap), 1)) + 1
            size, shape = np.minimum(size, upright), symbolic(window)
        self.size = tuple(size)
        """Of a window in the frame."""
        self.shape = tuple((shape + (pad_to - 1)) // pad_to * pad_to if pad_to > 1 else shape)
        """Of a picture: turned and padded."""
        self.slides = window is not None
        self.whole = self.size == self.frame and not self.slides
        self.padded = self.shape != self.size[:: -1 if self.turns % 2 else 1]
        self.counts: list[Whole] = list(map(sizes.whole, counts))
        self._gaps = spare / np.maximum(counts - 1, 1)
        self._corner = row[CORNER]
        self._sizes = sizes
        self._factor = 1

    def enlarged(self, factor: int) -> "Cut":
        """The same cut in the pixels of an output that is so many times as large as its input."""
        cut = copy.copy(self)
        cut.frame, cut.size, cut.shape = (tuple(symbolic(own) * factor) for own in (self.frame, self.size, self.shape))
        cut._factor = factor
        return cut

    def places(self, axis: int) -> Tensor:
        """(windows, length): where each window's pixels lie in the frame, down if ``axis`` is 0 and else across."""
        sizes = self._sizes
        starts = sizes.tensor(self._corner[axis])
        if not isinstance(count := self.counts[axis], int) or count > 1:
            starts = starts + ((sizes.centres(count) - 0.5) * sizes.tensor(self._gaps[axis])).round()
        steps = torch.arange(sizes.whole(self.size[axis]), device=sizes.device)
        return starts.long().view(-1, 1) * self._factor + steps

    def pictures(self, frames: Tensor) -> Tensor:
        """From the (B,C,H,W) resized images."""
        pictures = frames if self.whole else self._windows(frames)
        pictures = oriented(pictures.flip(3) if self.mirror else pictures, self.turns)
        for axis in (2, 3) if self.padded else ():
            places = torch.arange(self._sizes.whole(self.shape[axis - 2]), device=frames.device)
            pictures = pictures.index_select(axis, places.clamp_max(pictures.shape[axis] - 1))
        return pictures

    def _windows(self, frames: Tensor) -> Tensor:
        down, across = self.places(0), self.places(1)
        for axis, places in ((2, down.flatten()), (3, across.flatten())):
            if self.border < 0:
                frames = frames.index_select(axis, places)
            else:
                inside = places.clamp_min(0).minimum(self._sizes.tensor(self.frame[axis - 2]).long() - 1)
                shown = (inside == places).view(-1, *[1] * (3 - axis))
                colour = per_channel(border_colour(self.border), frames)
                frames = torch.where(shown, frames.index_select(axis, inside), colour)
        if all(isinstance(count, int) and count == 1 for count in self.counts):
            return frames
        grid = frames.unflatten(3, across.shape).unflatten(2, down.shape)
        return grid.permute(2, 4, 0, 1, 3, 5).contiguous().flatten(0, 2)


def oriented(pictures: Tensor, turns: int) -> Tensor:
    """Turned anticlockwise, as by ``torch.rot90``, which ONNX lacks."""
    axes = [axis for axis, flipped in ((2, turns % 4 >= 2), (3, turns % 4 in (1, 2))) if flipped]
    pictures = pictures.flip(axes) if axes else pictures
    return pictures.transpose(2, 3) if turns % 2 else pictures


class GraphCutter:
    """Makes one model's pictures, as its `Cutter` would. The images are resized once for each size."""

    def __init__(self, images: Tensor, sizes: Sizes, cutter: Cutter) -> None:
        channels = cutter.channels_for(int(images.shape[1]))
        self._images = (images.float() if cutter.raw else to_unit(images)).expand(-1, channels, -1, -1)
        self._sizes = sizes
        self._cutter = cutter
        self._frames: dict[tuple, Tensor] = {}

    def __call__(self, cuts: Sequence[Cut]) -> Tensor:
        """The pictures of all cuts, which have one shape."""
        pictures = torch.cat([cut.pictures(self._frame(cut)) for cut in cuts])
        return self._cutter.normalised(pictures.clamp(0, 1) if self._cutter.clip else pictures)

    def _frame(self, cut: Cut) -> Tensor:
        sizes = self._sizes
        to = list(map(sizes.whole, cut.frame))
        if all(map(surely_equal, to, self._images.shape[2:])):
            return self._images
        # Floats and fractions may round a side differently. A crop of a fixed size follows the floats, as it does
        # outside a graph, so its frame gets a pixel to spare.
        fixed = not any(isinstance(side, Variable) for side in cut.size)
        spare = tuple(int(fixed and isinstance(side, Variable)) for side in cut.frame)
        if (cut.frame, spare) not in self._frames:
            move = stages.resize(sizes.of_images, symbolic([cut.frame]))
            to = [side + more for side, more in zip(to, spare, strict=True)]
            sampling = Sampling(self._cutter.filter, antialias=True)
            self._frames[cut.frame, spare] = resample(self._images, sizes, sizes.of_images, [move], to, sampling)
        return self._frames[cut.frame, spare]
