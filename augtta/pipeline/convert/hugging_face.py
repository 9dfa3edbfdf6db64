"""Hugging Face's image processors, as Kornia modules. What they do is measured, since their settings do not tell."""

from collections.abc import Callable
from typing import Any

import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta import ops
from augtta.models.preprocessing import Preprocessing
from augtta.models.processors import UnsupportedProcessorError, measure, rounds_crop_down
from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.foreign import WHITE

_LARGEST_STD = 2
"""Of pixels in [0, 1]. A processor with a larger one expects floats up to 255."""


def processor_converter(source: Any) -> Callable[[Conversion], None]:
    """The function that fills a conversion from an image processor, or from a processor that holds one."""
    processor = getattr(source, "image_processor", source)
    name = type(processor).__name__
    if not any(kind.__name__ == "BaseImageProcessor" for kind in type(processor).__mro__):
        raise TypeError(f"Of Hugging Face's objects, only image processors can be converted, got {name}.")
    if getattr(processor, "do_reduce_labels", False):
        raise ValueError(
            f"{name} has do_reduce_labels, but a pipeline does not renumber masks. "
            "Set it to False, and renumber the masks in the data set."
        )
    channels = 1 if np.shape(getattr(processor, "image_mean", None)) == (1,) else 3
    try:
        found = measure(processor, channels, None)
        rounds_down = rounds_crop_down(processor, found)
    except UnsupportedProcessorError as error:
        raise ValueError(
            f"{name} {error.finding}, but only a resize, a centre crop and a normalisation can be converted. "
            "Call the processor itself, or write its steps as a pipeline."
        ) from None

    def fill(c: Conversion) -> None:
        c.ops = [*_geometry(found, rounds_down), *_normalising(name, found, c)]
        c.notes.append(f"{name} is converted as far as pixel_values, which is what the pipeline returns.")

    return fill


def _geometry(found: Preprocessing, rounds_down: bool) -> list[nn.Module]:
    moves: list[nn.Module] = []
    if found.resize:
        size = found.resize if found.squash else found.resize[0]
        moves.append(K.Resize(size, resample=found.interpolation, align_corners=False))
    if found.size and not (found.squash and found.resize == found.size):
        moves.append(K.CenterCrop(found.size) if rounds_down else ops.CenterCropRounded(found.size))
    return moves


def _normalising(name: str, found: Preprocessing, c: Conversion) -> list[nn.Module]:
    """A processor takes each number as it is, whatever its dtype. It was measured on 8-bit levels."""
    c.depends_on_form(name)
    scale = 255 / WHITE[c.form]
    mean, std = (tuple(round(value * scale, 9) for value in values or ()) for values in (found.mean, found.std))
    if max(std) > _LARGEST_STD or max(mean) > 1:
        if not c.as_given:
            raise ValueError(f"{name} expects values up to 255, but the ops before it give floats in [0, 1].")
        c.doubt(name, "expects values up to 255", "uint8")
        mean, std = found.mean or (), found.std or ()
    c.becomes("float")
    return [K.Normalize(mean, std)]
