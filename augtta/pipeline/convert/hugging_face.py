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
from augtta.pipeline.convert.raw import has_raw_statistics
from augtta.pipeline.convert.settings import Settings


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
    channels = 1 if np.shape(getattr(processor, "image_mean", ())) == (1,) else 3
    try:
        found = measure(processor, channels, None)
        rounds_down = rounds_crop_down(processor, found)
    except UnsupportedProcessorError as error:
        raise ValueError(
            f"{name} {error.finding}, but only a resize, a centre crop and a normalisation can be converted. "
            "Call the processor itself, or write its steps as a pipeline."
        ) from None

    def converter(t: Settings, c: Conversion) -> list[nn.Module]:
        t.consume(*t.left_over())  # they have been measured
        c.note(t, "is converted as far as pixel_values, which is what the pipeline returns")
        return [*_geometry(found, rounds_down), _normalising(name, found, c)]

    def fill(c: Conversion) -> None:
        c.ops = c.convert(processor, converter)

    return fill


def _geometry(found: Preprocessing, rounds_down: bool) -> list[nn.Module]:
    moves: list[nn.Module] = []
    if found.resize:
        size = found.resize if found.squash else found.resize[0]
        moves.append(K.Resize(size, resample=found.interpolation, align_corners=False))
    if found.size and not (found.squash and found.resize == found.size):
        moves.append(K.CenterCrop(found.size) if rounds_down else ops.CenterCropRounded(found.size))
    return moves


def _normalising(name: str, found: Preprocessing, c: Conversion) -> nn.Module:
    """A processor takes each number as it is, whatever its dtype. It was measured on 8-bit levels."""
    c.depends_on_form(name)
    mean, std = (
        tuple(float(f"{own * 255 * c.unit:.6g}") for own in values or ()) for values in (found.mean, found.std)
    )
    normalize = K.Normalize(mean, std)
    if c.form == "float" and has_raw_statistics(normalize):
        if not c.as_given:
            raise ValueError(f"{name} expects values up to 255, but the ops before it give floats in [0, 1].")
        c.doubt(name, "expects values up to 255", "uint8")
    c.becomes("float")
    return normalize
