"""`Source`: all that loaders, decode workers and evaluation know of a data set."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from augtta.data.masks import MaskValues
from augtta.data.objects.table import Objects
from augtta.data.orientation import DrawnOn
from augtta.data.stamps import content_stamp


@dataclass(frozen=True, eq=False)
class Source(ABC):
    """Samples by index, with their labels and targets. A new kind of source need only define `read`."""

    images: Any
    """An entry for each sample, by which `read` finds it: a path, a row of a tensor, or a place in an archive."""
    labels: Any = None
    """None; (N,) int64 indices into `classes`; (N,) or (N,K) floats, whose columns `classes` may name, as for a
    regression or several labels to an image; or a dict of such tensors, for named targets."""
    classes: Sequence[str] = ()
    """The names of the labels or, where there are none, of the objects' classes."""
    numbered: bool = False
    """Whether the labels were given as numbers, and not found by sorting names."""
    unlisted: int = 0
    """How many images of the folder the label file, the masks or the boxes leave out."""
    doubt: str | None = None
    """Why the order of `classes` may not be the one that is meant."""
    classes_by_target: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For named targets, the `classes` of each."""
    doubt_by_target: Mapping[str, str | None] = field(default_factory=dict)
    masks: Any = None
    """An entry for each sample, by which `read` finds its mask."""
    mask_values: MaskValues | None = None
    """The value or the colour that stands for each class in the masks. None takes their values as they are."""
    objects: Objects | None = None
    """The boxes of all samples, with class names, COCO's ids, crowd flags and areas."""
    drawn_on: DrawnOn = None
    """Whether targets were drawn on the upright picture or on the stored pixels, where EXIF makes these two."""

    @abstractmethod
    def read(self, index: int) -> dict[str, Any]:
        """One sample by role, as it is stored. `augtta.data.samples.read_sample` decodes it and adds its `objects`.

        Its "image" is a file's bytes, a (C,H,W) tensor or an (H,W,C) array. If there are `masks`, its "mask" is a
        file's bytes, or an (H,W) array or tensor. Any further item is an array that lies on the upright image, under
        the name that `read_sample` gives such a target.

        Several threads call this at once. It raises `ImageError` for a sample that ``on_error="skip"`` may leave out.
        """

    def __len__(self) -> int:
        return len(self.images)

    def name(self, index: int) -> str:
        """What messages and reports call a sample."""
        return str(self.images[index])

    def mask_name(self, index: int) -> str:
        """What messages call its mask."""
        return f"the mask of {self.name(index)}"

    def stamp(self, index: int) -> tuple[str, bytes]:
        """For the disk cache: where a sample lies, and bytes that change whenever what `read` gives does."""
        return self.name(index), content_stamp(self.read(index).values())

    @property
    def tensor(self) -> Tensor | None:
        """All images as (N,C,H,W), if they lie in memory so. A loader then takes batches from it, without `read`."""
        return None

    def take(self, indices: np.ndarray) -> Self:
        """Some of the samples."""
        return replace(
            self,
            images=_take(self.images, indices),
            labels=_take(self.labels, indices),
            masks=_take(self.masks, indices),
            objects=None if self.objects is None else self.objects.take(indices),
        )


def _take(entries: Any, indices: np.ndarray) -> Any:
    if entries is None:
        return None
    if isinstance(entries, Mapping):
        return {name: _take(own, indices) for name, own in entries.items()}
    return entries[indices] if isinstance(entries, Tensor | np.ndarray) else [entries[index] for index in indices]
