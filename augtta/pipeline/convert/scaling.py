"""A source's step from whole numbers to floats."""

from torch import nn

from augtta.ops import ToUnit
from augtta.pipeline.convert.conversion import Conversion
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
