"""Other libraries' pipelines as Kornia modules."""

import os
from typing import Any

from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.convert.kornia import unpack


def convert(source: Any) -> Conversion:
    """See `Pipeline.convert`."""
    conversion = Conversion()
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if isinstance(source, str | os.PathLike) or "albumentations" in libraries:
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it goes online
        from augtta.pipeline.convert.albumentations import convert_albumentations

        convert_albumentations(source, conversion)
    elif "kornia" in libraries:
        conversion.ops = unpack(source)
    elif libraries & {"torchvision", "torch"}:
        from augtta.pipeline.convert.torchvision import convert_torchvision

        convert_torchvision(source, conversion)
    else:
        raise TypeError(
            f"Expected a Kornia container, or a Compose of torchvision or Albumentations, got {type(source).__name__}."
        )
    return conversion
