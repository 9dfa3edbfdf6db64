"""A pipeline's options for targets and for the form of its results."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from augtta.flip_pairs import check_pairs

BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "yolo", "albumentations")
BATCHINGS = ("stack", "list", "pad", "auto")
UNITS = ("unit", "raw")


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

    def __post_init__(self) -> None:
        if not 0 <= self.min_visibility <= 1:
            raise ValueError(f"min_visibility is a share from 0 to 1, got {self.min_visibility!r}.")
        check_pairs(self.flip_pairs)
