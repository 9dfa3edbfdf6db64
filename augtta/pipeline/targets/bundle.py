"""A batch and its targets on their way through a plan."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from torch import Tensor
from torchvision import tv_tensors

from augtta.batch import ImageBatch
from augtta.plan.geometry import Geometry


class Target(Protocol):
    """Something that follows the pixels."""

    @property
    def sizes(self) -> np.ndarray | None:
        """The sizes of the images that it was given for, if it tells them."""

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        """Follow one coordinate map. ``mask_fill`` stands in for the pipeline's own."""

    def restore(self, geometry: Geometry, source_sizes: np.ndarray, backend: str) -> None:
        """Follow it backwards."""

    def result(self, sizes: np.ndarray) -> Any:
        """The target in the form in which it came, for images that now have these sizes."""


@dataclass
class Bundle:
    """A batch on its way through a plan."""

    images: ImageBatch | None
    targets: dict[Any, Target] = field(default_factory=dict)
    labels: dict[Any, Any] = field(default_factory=dict)

    def move(self, geometry: Geometry, backend: str, mask_fill: float | None = None) -> None:
        """Take all targets through the map."""
        for target in self.targets.values():
            target.move(geometry, backend, mask_fill)


def as_given(value: Tensor, given: Any, **meta: Any) -> Tensor:
    """``value`` as the same kind of torchvision tensor that ``given`` is, if it is one."""
    return tv_tensors.wrap(value, like=given, **meta) if isinstance(given, tv_tensors.TVTensor) else value
