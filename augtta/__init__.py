"""Fast image augmentation and test-time augmentation for PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from augtta.batch import ImageBatch as ImageBatch
    from augtta.data.collation import collate as collate
    from augtta.data.decoding import read_image as read_image
    from augtta.data.loader import ImageLoader as ImageLoader
    from augtta.data.wrapping import wrap as wrap
    from augtta.evaluation.models import load_model as load_model
    from augtta.ops import *  # noqa: F403
    from augtta.pipeline.config import presets as presets
    from augtta.pipeline.config import register_op as register_op
    from augtta.pipeline.core import Pipeline as Pipeline
    from augtta.pipeline.plan import Plan as Plan
    from augtta.tta.wrapper import TTA as TTA

# Names load on first use, so that `augtta --help` does not wait for PyTorch.
_EXPORTS = {
    "batch": "ImageBatch",
    "data.collation": "collate",
    "data.decoding": "read_image",
    "data.loader": "ImageLoader",
    "data.wrapping": "wrap",
    "evaluation.models": "load_model",
    "ops": "Affine AugMix CenterCropRounded Chain CutMix Cutout Erasing GaussianNoise HSVShift LensDistortion MixUp "
    "OneOf PCALighting Pad RandAugment RandomResize ScaleJitterCrop SomeOf TrivialAugment",
    "pipeline.config": "presets register_op",
    "pipeline.core": "Pipeline",
    "pipeline.plan": "Plan",
    "tta.wrapper": "TTA",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_MODULES)  # noqa: PLE0605


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module 'augtta' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"augtta.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
