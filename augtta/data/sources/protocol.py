"""`Source`: all that loaders, decode workers and evaluation know of a data set."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Source(ABC):
    """Samples by index, with labels that index `classes`. A new kind of source need only define `read`."""

    images: Any
    """An entry for each sample, by which `read` finds it: a path, a row of a tensor, or a place in an archive."""
    labels: Tensor | None = None
    classes: Sequence[str] = ()
    numbered: bool = False
    """Whether the labels were given as numbers, and not found by sorting names."""
    unlisted: int = 0
    """How many images of the folder the label file leaves out."""
    doubt: str | None = None
    """Why the order of `classes` may not be the one that is meant."""

    @abstractmethod
    def read(self, index: int) -> dict[str, Any]:
        """One sample by role. Its "image" is a file's bytes, a (C,H,W) tensor or an (H,W,C) array.

        Several threads call this at once. It raises `ImageError` for a sample that ``on_error="skip"`` may leave out.
        """

    def __len__(self) -> int:
        return len(self.images)

    def name(self, index: int) -> str:
        """What messages and reports call a sample."""
        return str(self.images[index])

    @property
    def tensor(self) -> Tensor | None:
        """All images as (N,C,H,W), if they lie in memory so. A loader then takes batches from it, without `read`."""
        return None

    def take(self, indices: np.ndarray) -> Self:
        """Some of the samples."""
        images = [self.images[index] for index in indices] if self.tensor is None else self.tensor[indices]
        return replace(self, images=images, labels=None if self.labels is None else self.labels[indices])
