"""A batch and its targets on their way through a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from torch import Tensor
from torchvision import tv_tensors

from augtta.batch import ImageBatch
from augtta.plan.geometry import Geometry

if TYPE_CHECKING:
    from augtta.pipeline.targets.objects import Objects


@dataclass(frozen=True)
class Paste:
    """Parts of each sample's partner, laid over it. All images have one size."""

    partners: np.ndarray
    """(B,) indices, with -1 for a sample that stays as it is."""
    flags: np.ndarray
    """(B,H,W): the pixels that are the partner's."""


class Target(Protocol):
    """Something that follows the pixels."""

    @property
    def sizes(self) -> np.ndarray | None:
        """The sizes of the images that it was given for, if it tells them."""

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        """Follow one coordinate map. ``mask_fill`` stands in for the pipeline's own."""

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        """Follow it backwards."""

    def blend(self, partners: np.ndarray, weights: np.ndarray) -> None:
        """Follow a blend of each image with its partner, which has the (B,) ``weights``."""

    def paste(self, paste: Paste) -> None:
        """Follow a paste."""

    def result(self, sizes: np.ndarray) -> Any:
        """The target in the form in which it came, for images that now have these sizes."""


@dataclass
class Bundle:
    """A batch on its way through a plan."""

    images: ImageBatch | None
    targets: dict[Any, Target] = field(default_factory=dict)
    labels: dict[Any, Any] = field(default_factory=dict)
    objects: "Objects | None" = None
    """Those of the targets that have a row for each object."""
    clip_lengths: tuple[int, ...] = ()
    """How many frames each clip has, if the images are frames."""

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        """Take all targets through the map."""
        if self.labels and geometry.sources is not None:
            raise ValueError('a mosaic mixes samples, so it has no "label"; those of objects are "box_labels"')
        for target in self.targets.values():
            target.move(geometry, backend, mask_fill)


def as_given(value: Tensor, given: Any, **meta: Any) -> Tensor:
    """``value`` as the same kind of torchvision tensor that ``given`` is, if it is one."""
    return tv_tensors.wrap(value, like=given, **meta) if isinstance(given, tv_tensors.TVTensor) else value


def in_pieces(rows: Any, counts: Sequence[int] | np.ndarray) -> list[Any]:
    """A tensor, an array or a list, cut into pieces of these lengths."""
    if isinstance(rows, Tensor):
        return list(rows.split(np.asarray(counts).tolist()))
    ends = np.cumsum(counts).tolist()
    return [rows[end - count : end] for count, end in zip(counts, ends, strict=True)]
