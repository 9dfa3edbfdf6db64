"""A pipeline's options for targets and for the form of its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from augtta.flip_pairs import check_pairs
from augtta.pipeline.targets.box_formats import COLUMNS

BOX_FORMATS = tuple(COLUMNS)
BATCHINGS = ("stack", "list", "pad", "auto")
UNITS = ("unit", "raw")


@dataclass(frozen=True)
class Convention:
    """How a converted pipeline's source is called, and what it says of its targets."""

    library: Literal["albumentations", "torchvision"]
    boxes: bool = False
    """Whether it declares boxes, or has an op that needs them."""
    drop_invalid_boxes: bool = False
    keypoint_format: Literal["xy", "yx", "xya", "xys", "xyas", "xysa", "xyz"] | None = None
    """Albumentations', if it declares keypoints."""
    angle_in_degrees: bool = True
    typed_box_format: Literal[BOX_FORMATS] | None = None  # type: ignore[valid-type]
    """The format in which ``BoundingBoxes`` come back, if not their own."""
    plain_tensors: bool = False
    """Whether torchvision's tensors come back as plain ones."""


@dataclass(frozen=True)
class TargetOptions:
    """See `Pipeline`."""

    mask_fill: float = 0
    min_visibility: float = 0.0
    flip_pairs: Sequence[Sequence[int]] = ()
    drop_keypoints: bool = False
    mask_dtype: torch.dtype | None = None
    box_format: str = "xyxy"
    batching: str = "stack"
    pad_multiple: int = 1
    convention: Convention | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.min_visibility <= 1:
            raise ValueError(f"min_visibility is a share from 0 to 1, got {self.min_visibility!r}.")
        if not (isinstance(self.pad_multiple, int) and 1 <= self.pad_multiple <= 4096):
            raise ValueError(f"pad_multiple is a whole number from 1 to 4096, got {self.pad_multiple!r}.")
        if self.pad_multiple > 1 and self.batching != "pad":
            raise ValueError(f'pad_multiple needs batching="pad", but that is {self.batching!r}.')
        check_pairs(self.flip_pairs)
