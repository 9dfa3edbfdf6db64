"""Other libraries' pipelines as Kornia modules.

A source's numbers are in its pixels' units, and its ops may treat PIL images and tensors differently. So it is
converted once for each form of input, and a batch gets the conversion for its own.
"""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.convert.hugging_face import processor_converter
from augtta.pipeline.convert.kornia import convert_kornia
from augtta.pipeline.convert.raw import RawValuesError
from augtta.pipeline.convert.torchvision import convert_torchvision
from augtta.pipeline.foreign import Form, form_of

_Fill = Callable[[Conversion], None]


def convert(
    source: Any, source_dtype: torch.dtype | None, overrides: Mapping[str, Any]
) -> tuple[Conversion, dict[Form, Conversion]]:
    """The conversion for the form that the source is most likely meant for, and those for which that will not do."""
    fill = _converter(source)

    def conversion(given: Form) -> Conversion:
        if given != "int16" and overrides.get("units") != "raw":
            with contextlib.suppress(RawValuesError):
                fill(made := Conversion(given, overrides, form=given))
                return made
        fill(made := Conversion(given, overrides, form=given, options={"units": "raw"}, raw=True))
        return made

    if source_dtype is not None:
        return conversion(_stated_form(source_dtype)), {}
    first = conversion("uint8")
    found: dict[Form, Conversion] = {"uint8": first}
    others: tuple[Form, ...] = ("pil", "uint16", "float", "int16") if first.typed_op else ("int16",)
    for form in others:
        try:
            found[form] = conversion(form)
        except ValueError as error:
            found[form] = Conversion(form, refusal=str(error))
    usual = next((made for made in found.values() if not made.refusal and made.given != "int16"), first)
    return usual, {form: made for form, made in found.items() if made is not usual or made.refusal}


def _stated_form(dtype: torch.dtype) -> Form:
    if not (
        dtype in (torch.uint8, torch.uint16, torch.int16)
        or (isinstance(dtype, torch.dtype) and dtype.is_floating_point)
    ):
        raise ValueError(f"source_dtype must be torch.uint8, uint16, int16 or a floating torch.dtype, got {dtype!r}.")
    return form_of(dtype)


def _library(source: Any) -> str | None:
    """The library whose converter takes this source."""
    if isinstance(source, str | os.PathLike):
        return "albumentations"
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if libraries & {"albumentations", "transformers"}:
        return "albumentations" if "albumentations" in libraries else "transformers"
    if "kornia" in libraries:
        return "kornia"
    return "torchvision" if libraries & {"torchvision", "torch", "timm"} else None


def _converter(source: Any) -> _Fill:
    """The function that fills a conversion from this source."""
    if isinstance(source, list | tuple):
        return _in_turn(source)
    library = _library(source)
    if library == "albumentations":
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it goes online
        from augtta.pipeline.convert.albumentations import convert_albumentations, read

        loaded = read(source) if isinstance(source, str | os.PathLike) else source
        return lambda c: convert_albumentations(loaded, c)
    if library == "transformers":
        return processor_converter(source)
    if library == "kornia":
        return lambda c: convert_kornia(source, c)
    if library == "torchvision":
        return lambda c: convert_torchvision(source, c)
    raise TypeError(
        "Expected a Kornia container, transforms of torchvision, timm or Albumentations, or a Hugging Face image "
        f"processor, got {type(source).__name__}."
    )


def _in_turn(sources: Sequence[Any]) -> _Fill:
    """The same for several sources. All but Albumentations' and Hugging Face's count as one Compose."""
    for place, source in enumerate(sources):
        if not (callable(source) or _library(source) or isinstance(source, list | tuple)):
            raise TypeError(f"Item {place} of the list is {source!r}, and not a transform.")
        if place and _library(source) == "albumentations":
            raise ValueError("Albumentations' transforms must come first in the list, in one Compose.")
    fills: list[_Fill] = []
    for alone, group in itertools.groupby(sources, lambda own: _library(own) in ("albumentations", "transformers")):
        members = list(group)
        fills += map(_converter, members) if alone else [functools.partial(convert_torchvision, members)]

    def fill_all(c: Conversion) -> None:
        made: list[nn.Module] = []
        for fill in fills:
            fill(c)
            made += c.ops
        c.ops = made

    return fill_all
