"""Other libraries' pipelines as Kornia modules.

A source's numbers are in its pixels' units, and its ops may treat PIL images and tensors differently. So it is
converted once for each form of input, and a batch gets the conversion for its own.
"""

import os
from collections.abc import Callable, Mapping
from typing import Any

import torch

from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.convert.kornia import unpack
from augtta.pipeline.foreign import Form, form_of


def convert(
    source: Any, source_dtype: torch.dtype | None, overrides: Mapping[str, Any]
) -> tuple[Conversion, dict[Form, Conversion]]:
    """The conversion for the form that the source is most likely meant for, and those for which that will not do."""
    fill = _converter(source)

    def conversion(given: Form) -> Conversion:
        made = Conversion(given, overrides, form=given)
        fill(made)
        return made

    if source_dtype is not None:
        return conversion(_stated_form(source_dtype)), {}
    first = conversion("uint8")
    if first.typed_op is None:
        return first, {}
    found: dict[Form, Conversion] = {"uint8": first}
    for form in ("pil", "uint16", "float"):
        try:
            found[form] = conversion(form)
        except ValueError as error:
            found[form] = Conversion(form, refusal=str(error))
    usual = next((made for made in found.values() if not made.refusal), first)
    return usual, {form: made for form, made in found.items() if made is not usual or made.refusal}


def _stated_form(dtype: torch.dtype) -> Form:
    if not (dtype in (torch.uint8, torch.uint16) or (isinstance(dtype, torch.dtype) and dtype.is_floating_point)):
        raise ValueError(f"source_dtype must be torch.uint8, torch.uint16 or a floating torch.dtype, got {dtype!r}.")
    return form_of(dtype)


def _converter(source: Any) -> Callable[[Conversion], None]:
    """The function that fills a conversion from this source."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if isinstance(source, str | os.PathLike) or "albumentations" in libraries:
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it goes online
        from augtta.pipeline.convert.albumentations import convert_albumentations, read

        loaded = read(source) if isinstance(source, str | os.PathLike) else source
        return lambda c: convert_albumentations(loaded, c)
    if "kornia" in libraries:
        return lambda c: c.ops.extend(unpack(source))
    if libraries & {"torchvision", "torch"}:
        from augtta.pipeline.convert.torchvision import convert_torchvision

        return lambda c: convert_torchvision(source, c)
    raise TypeError(
        f"Expected a Kornia container, or a Compose of torchvision or Albumentations, got {type(source).__name__}."
    )
