"""The ops that Kornia lacks. Each is a Kornia module, and also works in Kornia's own containers."""

from augtta.ops.choice import Chain, OneOf, SomeOf
from augtta.ops.collages import CopyPaste, Mosaic
from augtta.ops.colour import GaussianNoise, HSVShift, PCALighting
from augtta.ops.erasing import Cutout, Erasing
from augtta.ops.geometry import Affine, CenterCropRounded, Pad, RandomResize, ScaleJitterCrop
from augtta.ops.lens import LensDistortion
from augtta.ops.mixing import CutMix, MixUp
from augtta.ops.policies import AugMix, AutoAugment, RandAugment, TrivialAugment
from augtta.ops.target_crops import BoxSafeCrop, CropAtBox, CropAtMask, IoUCrop

__all__ = [
    "Affine",
    "AugMix",
    "AutoAugment",
    "BoxSafeCrop",
    "CenterCropRounded",
    "Chain",
    "CopyPaste",
    "CropAtBox",
    "CropAtMask",
    "CutMix",
    "Cutout",
    "Erasing",
    "GaussianNoise",
    "HSVShift",
    "IoUCrop",
    "LensDistortion",
    "MixUp",
    "Mosaic",
    "OneOf",
    "PCALighting",
    "Pad",
    "RandAugment",
    "RandomResize",
    "ScaleJitterCrop",
    "SomeOf",
    "TrivialAugment",
]
