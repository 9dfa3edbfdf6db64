"""A batch of images too large to hold at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.resources import memory_share

PIECE_BYTES = memory_share(32, 2**29)


@dataclass(frozen=True, eq=False, repr=False)
class DeferredBatch(ImageBatch):
    """Knows its sizes, which is all that drawing needs. An executor gets the pixels a few images at a time."""

    rows: Sequence[int] = ()
    """Which of the original images each one is."""
    fetch: Callable[[list[int]], ImageBatch] = field(kw_only=True)
    """Decodes original images."""

    def pieces(self) -> Iterator[tuple[np.ndarray, ImageBatch]]:
        originals, first, inverse = np.unique(self.rows, return_index=True, return_inverse=True)
        piece_of = np.cumsum(self.sizes[first].prod(1) * self.channels * self.dtype.itemsize) // PIECE_BYTES
        for piece in np.unique(piece_of):
            chosen = np.flatnonzero(piece_of == piece)
            rows = np.flatnonzero(piece_of[inverse] == piece)
            yield rows, self._decoded(originals[chosen].tolist()).take(inverse[rows] - chosen[0])

    def _decoded(self, originals: list[int]) -> ImageBatch:
        images = self.fetch(originals)
        return images if images.channels == self.channels else images.expand(self.channels)

    def __getitem__(self, index: int) -> Tensor:
        return self._decoded([self.rows[index]])[0]

    def take(self, rows: np.ndarray) -> ImageBatch:
        return replace(self, layout=self.layout[rows], rows=[self.rows[row] for row in rows])

    def expand(self, channels: int) -> ImageBatch:
        return replace(self, channels=channels)

    def to(self, device: torch.device | str, non_blocking: bool = False, *, owned: bool = False) -> ImageBatch:
        target = torch.empty(0, device=device).device
        empty = torch.empty(0, dtype=self.dtype, device=target)
        return replace(self, buffers=(empty,), fetch=lambda originals: self._decoded(originals).to(target))

    def _map(self, function: Callable[[Tensor], Tensor]) -> ImageBatch:
        return ImageBatch.gather([function(image) for image in self])
