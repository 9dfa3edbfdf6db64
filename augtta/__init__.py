"""Fast image augmentation and test-time augmentation for PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from augtta.batch import ImageBatch as ImageBatch
    from augtta.data.collation import collate as collate
    from augtta.data.decoding import read_image as read_image
    from augtta.data.loader import ImageLoader as ImageLoader
    from augtta.data.wrapping import wrap as wrap
    from augtta.exporting import export as export
    from augtta.models.loading import load_model as load_model
    from augtta.models.preprocessing import set_preprocessing as set_preprocessing
    from augtta.ops import *  # noqa: F403
    from augtta.pipeline.config import presets as presets
    from augtta.pipeline.config import register_op as register_op
    from augtta.pipeline.core import Pipeline as Pipeline
    from augtta.pipeline.plan import Plan as Plan
    from augtta.regularize.batchnorm import SampledBatchNorm as SampledBatchNorm
    from augtta.regularize.batchnorm import recalibrate_batchnorm as recalibrate_batchnorm
    from augtta.regularize.depth import set_stochastic_depth as set_stochastic_depth
    from augtta.regularize.dropconnect import DropConnect as DropConnect
    from augtta.regularize.ema import EMA as EMA
    from augtta.regularize.ensemble import Ensemble as Ensemble
    from augtta.regularize.keeper import CheckpointKeeper as CheckpointKeeper
    from augtta.regularize.noise import noise_sources as noise_sources
    from augtta.regularize.penalties import max_norm as max_norm
    from augtta.regularize.penalties import penalty as penalty
    from augtta.regularize.penalties import proximal_l1 as proximal_l1
    from augtta.regularize.soups import greedy_soup as greedy_soup
    from augtta.regularize.soups import uniform_soup as uniform_soup
    from augtta.regularize.sources import register_noise as register_noise
    from augtta.regularize.sources import set_dropout as set_dropout
    from augtta.tta.policy import Policy as Policy
    from augtta.tta.views import Views as Views
    from augtta.tta.wrapper import TTA as TTA

# Names load on first use, so that `augtta --help` does not wait for PyTorch.
_EXPORTS = {
    "batch": "ImageBatch",
    "data.collation": "collate",
    "data.decoding": "read_image",
    "data.loader": "ImageLoader",
    "data.wrapping": "wrap",
    "exporting": "export",
    "models.loading": "load_model",
    "models.preprocessing": "set_preprocessing",
    "ops": "AnisotropicBlur BoxBlur BrightnessContrast CLAHE ChannelDropout Clip ColourMatrix Crop CropAndPad "
    "Defocus Downscale Elastic Emboss GaussianBlur GridDistortion GridDropout ISONoise JPEG MedianBlur "
    "MotionBlur MultiplicativeNoise NormalizePerImage OpticalDistortion Perspective PixelDropout "
    "SafeRotate SaltAndPepper Sharpen SizedCrop ThinPlateSpline ToChannels ToUnit ToneCurve UnsharpMask "
    "Affine AugMix AutoAugment CenterCropRounded Chain CutMix Cutout Erasing GaussianNoise HSVShift "
    "LensDistortion MixUp OneOf PCALighting Pad RandAugment RandomResize ScaleJitterCrop SomeOf TrivialAugment",
    "ops.collages": "CopyPaste Mosaic",
    "ops.target_crops": "BoxSafeCrop CropAtBox CropAtMask IoUCrop",
    "pipeline.config": "presets register_op",
    "pipeline.core": "Pipeline",
    "pipeline.plan": "Plan",
    "regularize.batchnorm": "SampledBatchNorm recalibrate_batchnorm",
    "regularize.depth": "set_stochastic_depth",
    "regularize.dropconnect": "DropConnect",
    "regularize.ema": "EMA",
    "regularize.ensemble": "Ensemble",
    "regularize.keeper": "CheckpointKeeper",
    "regularize.noise": "noise_sources",
    "regularize.penalties": "max_norm penalty proximal_l1",
    "regularize.soups": "greedy_soup uniform_soup",
    "regularize.sources": "register_noise set_dropout",
    "tta.policy": "Policy",
    "tta.views": "Views",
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
