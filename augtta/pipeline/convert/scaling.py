"""How a source scales its values."""

from torch import nn

from augtta.ops import ToUnit
from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.convert.raw import RawValuesError
from augtta.pipeline.foreign import WHITE


def to_unit_floats(c: Conversion) -> list[nn.Module]:
    """The source divides by white. That takes an op only on raw values, since all others arrive so."""
    white = WHITE[c.form]
    c.becomes("float")
    if white == 1 or not c.raw:
        return []
    c.raw = False
    return [ToUnit(0, white, clip=False)]


def to_tensor(name: str, c: Conversion) -> list[nn.Module]:
    """torchvision's ToTensor, which scales 8-bit pixels and no other raw values."""
    if c.raw:
        c.depends_on_form(name)
    if not c.raw or WHITE[c.given] == 255:
        return to_unit_floats(c)
    c.becomes("float")
    return []


def take_any_floats(name: str, c: Conversion) -> None:
    """The op ``name`` is made for normalised images, so floats that reach it as they were given count as raw."""
    c.depends_on_form(name)
    if c.as_given and c.form == "float" and not c.raw and not c.overrides.keys() & {"units", "normalized"}:
        raise RawValuesError
