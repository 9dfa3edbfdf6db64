"""The ops that Kornia lacks. Each is a Kornia module, and also works in Kornia's own containers."""

from augtta.ops.blurs import (
    AnisotropicBlur,
    BoxBlur,
    Defocus,
    Emboss,
    GaussianBlur,
    MedianBlur,
    MotionBlur,
    Sharpen,
    UnsharpMask,
)
from augtta.ops.choice import Chain, OneOf, SomeOf
from augtta.ops.collages import CopyPaste, Mosaic
from augtta.ops.colour import GaussianNoise, HSVShift, PCALighting
from augtta.ops.crops import Crop, CropAndPad, SizedCrop
from augtta.ops.defects import JPEG, Downscale, ISONoise, MultiplicativeNoise, PixelDropout, SaltAndPepper
from augtta.ops.erasing import Cutout, Erasing, GridDropout
from augtta.ops.geometry import Affine, CenterCropRounded, Pad, RandomResize, ScaleJitterCrop
from augtta.ops.lens import LensDistortion
from augtta.ops.mixing import CutMix, MixUp
from augtta.ops.policies import AugMix, AutoAugment, RandAugment, TrivialAugment
from augtta.ops.target_crops import BoxSafeCrop, CropAtBox, CropAtMask, IoUCrop
from augtta.ops.tones import (
    CLAHE,
    BrightnessContrast,
    ChannelDropout,
    Clip,
    ColourMatrix,
    NormalizePerImage,
    ToChannels,
    ToneCurve,
    ToUnit,
)
from augtta.ops.warps import Elastic, GridDistortion, OpticalDistortion, Perspective, SafeRotate, ThinPlateSpline

__all__ = [
    "CLAHE",
    "JPEG",
    "Affine",
    "AnisotropicBlur",
    "AugMix",
    "AutoAugment",
    "BoxBlur",
    "BoxSafeCrop",
    "BrightnessContrast",
    "CenterCropRounded",
    "Chain",
    "ChannelDropout",
    "Clip",
    "ColourMatrix",
    "CopyPaste",
    "Crop",
    "CropAndPad",
    "CropAtBox",
    "CropAtMask",
    "CutMix",
    "Cutout",
    "Defocus",
    "Downscale",
    "Elastic",
    "Emboss",
    "Erasing",
    "GaussianBlur",
    "GaussianNoise",
    "GridDistortion",
    "GridDropout",
    "HSVShift",
    "ISONoise",
    "IoUCrop",
    "LensDistortion",
    "MedianBlur",
    "MixUp",
    "Mosaic",
    "MotionBlur",
    "MultiplicativeNoise",
    "NormalizePerImage",
    "OneOf",
    "OpticalDistortion",
    "PCALighting",
    "Pad",
    "Perspective",
    "PixelDropout",
    "RandAugment",
    "RandomResize",
    "SafeRotate",
    "SaltAndPepper",
    "ScaleJitterCrop",
    "Sharpen",
    "SizedCrop",
    "SomeOf",
    "ThinPlateSpline",
    "ToChannels",
    "ToUnit",
    "ToneCurve",
    "TrivialAugment",
    "UnsharpMask",
]
