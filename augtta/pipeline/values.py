"""What is known of the range of a batch's values."""

from enum import Enum, auto

import torch

from augtta.batch import ImageBatch
from augtta.devices import in_memory_order

_SLACK = 1e-3


class Range(Enum):
    """The states in which a batch can be, between two ops."""

    UNCHECKED = auto()
    """Floats as the caller gave them. Geometry takes any range."""
    UNIT = auto()
    LOOSE = auto()
    """Meant to be in [0, 1], but noise or a cubic filter may have left it."""
    NORMALISED = auto()
    RAW = auto()
    """In the data's own units. Nothing is clamped."""


def check_unit(images: ImageBatch, user: str) -> None:
    """Raise unless float images are in [0, 1], as ``user`` needs them. Waits for the device."""
    if not images.dtype.is_floating_point:
        return
    views = [images.tensor()] if images.stacked else map(images.stored, range(len(images)))
    # In memory order, since a reduction over a permuted tensor is many times slower.
    pieces = [in_memory_order(view.detach()) for view in views if view.is_floating_point()]
    if not pieces:  # 8-bit images among 16-bit ones
        return
    low, high = (value.item() for value in torch.stack([torch.stack(piece.aminmax()) for piece in pieces]).aminmax())
    if not (low >= -_SLACK and high <= 1 + _SLACK):
        if low >= 0 and high > 16:
            advice = 'Pass uint8, or divide by 255. For data in its own units, pass units="raw".'
        elif low < high:
            advice = "If the data set already normalises, remove that step or pass normalized=True. "
            advice += 'For data in its own units, pass units="raw".'
        else:
            advice = "Look for NaN or a wrong scale in the data."
        raise ValueError(f"{user} needs floats in [0, 1], but the images run from {low:.4g} to {high:.4g}. {advice}")
