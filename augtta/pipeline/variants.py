"""What a converted pipeline does to one form of input."""

import copy
from dataclasses import dataclass, replace

from torch import nn

from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.testing import deterministic


@dataclass(frozen=True)
class Variant:
    """The ops for that form, or why it is refused."""

    ops: tuple[nn.Module, ...]
    antialias: bool
    units: str
    refusal: str | None = None

    @staticmethod
    def of(conversion: Conversion) -> "Variant":
        """What a pipeline keeps of a conversion."""
        options = {**conversion.options, **conversion.overrides}
        return Variant(
            ops=tuple(conversion.ops),
            antialias=options.get("antialias", True),
            units=options.get("units", "unit"),
            refusal=conversion.refusal,
        )

    def for_testing(self) -> "Variant":
        """See `Pipeline.for_testing`."""
        try:
            return replace(self, ops=tuple(copy.deepcopy(deterministic(self.ops))))
        except ValueError as error:  # the pipeline may never meet this form
            return replace(self, refusal=self.refusal or str(error))
