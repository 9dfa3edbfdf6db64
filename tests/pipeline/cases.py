"""Every fused op, with the settings that change how it lowers. One row holds an op to Kornia on all executors."""

import kornia.augmentation as K
import torch

import augtta
from augtta.ops.counterparts import AutoContrast, CappedResize, ResizedCrop
from augtta.ops.timm import EDITS, CropOrPad, ResizeKeepRatio, TimmAugMix, TimmAutoAugment, TimmRandAugment
from augtta.ops.torchvision import FilledPerspective, ZoomOut

FILTERS = ["bilinear", "bicubic", "nearest"]
BOTH = [False, True]

GEOMETRY = [
    K.RandomHorizontalFlip(),
    K.RandomVerticalFlip(),
    K.CenterCrop((13, 16)),
    K.CenterCrop(15, cropping_mode="resample"),
    K.RandomCrop((15, 17)),
    K.RandomCrop((15, 17), padding=3, cropping_mode="resample"),
    K.RandomCrop((30, 21), padding=(1, 2), pad_if_needed=True, fill=(0.1, 0.5, 0.9)),
    *(
        K.RandomCrop((24, 30), (5, 2, 3, 4), padding_mode=mode)
        for mode in ["constant", "reflect", "replicate", "circular"]
    ),
    *(K.PadTo((30, 35), mode) for mode in ["constant", "reflect", "replicate", "circular"]),
    K.PadTo((20, 35), pad_value=0.5),
    K.PadTo((20, 35), crop_if_exceeds=False),
    *(K.Resize(size, resample=f, align_corners=a) for size in [(11, 13), (37, 41)] for f in FILTERS for a in BOTH),
    *(K.Resize(17, side=side) for side in ["short", "long", "vert", "horz"]),
    K.LongestMaxSize(19),
    K.SmallestMaxSize(33),
    *(K.RandomResizedCrop((17, 19), resample=f, align_corners=a) for f in FILTERS for a in BOTH),
    *(K.RandomResizedCrop((17, 19), resample=f, cropping_mode="resample") for f in FILTERS[:2]),
    K.RandomResizedCrop((17, 19), scale=(0.95, 1.0), ratio=(0.3, 0.4)),
    ResizedCrop((17, 19), scale=(0.95, 1.0), ratio=(0.3, 0.4)),
    *(K.RandomRotation(40.0, resample=f, align_corners=a) for f in FILTERS for a in BOTH),
    *(
        K.RandomAffine(
            30.0, (0.2, 0.1), (0.7, 1.2, 0.8, 1.4), (-9, 5, -3, 12), f, False, a, mode, (0.2, 0.4, 0.6), p=0.8
        )
        for mode in ["zeros", "border", "reflection", "fill"]
        for f in FILTERS[:2]
        for a in BOTH
    ),
    K.RandomAffine(10.0, scale=(0.8, 1.2)),
    K.RandomTranslate((-0.2, 0.3), (-0.1, 0.1), padding_mode="reflection"),
    K.RandomTranslate((-0.2, 0.3)),
    K.RandomShear((-20.0, 10.0, -5.0, 15.0)),
    *(K.RandomPerspective(0.5, align_corners=a, sampling_method=m) for a in BOTH for m in ["basic", "area_preserving"]),
    K.RandomRotation90((2, 2)),
    K.RandomFisheye(torch.tensor([-0.3, 0.3]), torch.tensor([-0.2, 0.1]), torch.tensor([0.9, 2.0])),
    *(
        K.RandomElasticTransform((9, 13), (3.0, 4.0), (1.0, 0.6), a, padding_mode=m)
        for a in BOTH
        for m in ["zeros", "reflection"]
    ),
    K.RandomElasticTransform(),
    *(
        K.RandomGridDistortion(4, 0.4, normalized, padding_mode=m)
        for normalized in BOTH
        for m in ["zeros", "reflection"]
    ),
    *(K.RandomThinPlateSpline(0.2, a) for a in BOTH),
    *(augtta.ScaleJitterCrop(16, (16, 40), resample=f) for f in FILTERS[:2]),
    augtta.ScaleJitterCrop((30, 26), (18, 40), fill=0.3),
    augtta.RandomResize((10, 40), scale=(0.8, 1.2), max_size=45, same_on_batch=True),
    CappedResize(17, 19),
    ResizeKeepRatio((17, 19), 0.5, (0.8, 1.2), 0.5, True, (0.8, 1.2), 0.5, same_on_batch=True),
    *(CropOrPad((20, 35), True, mode, 0.4) for mode in ["constant", "reflect"]),
    ZoomOut((1.2, 1.6), (0.1, 0.2, 0.3), same_on_batch=True, p=1),
    FilledPerspective(0.5, fill=(0.1, 0.2, 0.3)),
    augtta.CenterCropRounded((12, 34)),
    *(augtta.Pad((1, 2), 30, 8, "random", mode, 0.4) for mode in ["constant", "replicate", "reflect", "symmetric"]),
    augtta.Affine(20, (0.8, 1.2), (0.7, 1.1), 10, 5, 0.1, 0.2, fill=(0.1, 0.2, 0.3)),
    *(augtta.LensDistortion(0.4, 0.1, 0.05, 0.03, 0.05, padding_mode=m) for m in ["constant", "reflect"]),
]

COLOUR = [
    K.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25)),
    K.Normalize(0.5, 0.25),
    K.Denormalize(torch.tensor([0.4, 0.5, 0.6]), torch.tensor([0.2, 0.3, 0.25])),
    K.ColorJitter(0.4, 0.4, 0.4, 0.1),
    K.ColorJitter(0.8, 0.0, 0.8, 0.5, order=(3, 0, 2), p=0.7),
    K.ColorJiggle(0.4, 0.4, 0.4, 0.1),
    *(K.RandomBrightness((0.6, 1.4), clip) for clip in BOTH),
    *(K.RandomContrast((0.6, 1.4), clip) for clip in BOTH),
    K.RandomSaturation((0.2, 2.0)),
    K.RandomHue((-0.5, 0.5)),
    K.RandomGamma((0.4, 2.0), (0.8, 1.2)),
    K.RandomGrayscale(p=0.6),
    K.RandomGrayscale(torch.tensor([0.5, 0.2, 0.3]), p=0.6),
    K.RandomInvert(),
    K.RandomSolarize(0.2, 0.2),
    K.RandomPosterize((0, 8), p=1),
    K.RandomRGBShift(0.2, 0.3, 0.1),
    K.RandomChannelShuffle(),
    K.RandomGaussianNoise(0.1, 0.2),
    K.RandomErasing(value=0.3),
    *(K.RandomGaussianBlur((5, 9), (0.1, 2.5), border) for border in ["reflect", "constant", "replicate", "circular"]),
    *(K.RandomBoxBlur(size, border) for size in [(3, 5), (4, 2)] for border in ["reflect", "constant"]),
    K.RandomMedianBlur((5, 5)),
    *(K.RandomMotionBlur(7, 170.0, 0.8, border) for border in ["constant", "replicate"]),
    K.RandomChannelDropout(2, 0.3),
    K.RandomSharpness((0.0, 3.0)),
    K.RandomEqualize(),
    K.RandomAutoContrast(p=0.7),
    AutoContrast(p=0.7),
    augtta.PCALighting(0.5),
    augtta.HSVShift(0.2, 0.3, 0.2),
    augtta.GaussianNoise((0.05, 0.2), (-0.1, 0.1)),
    augtta.GaussianNoise((0.05, 0.2), per_channel=False),
]

OWN = [
    augtta.Erasing(fill=(0.1, 0.2, 0.3), mask_fill=3),
    augtta.Erasing(fill="normal", count=(1, 3)),
    augtta.Cutout((1, 4), (2, 9), (0.1, 0.5), "uniform_colour"),
    augtta.GridDropout(cell=(4, 8)),
    *(kind() for kind in (augtta.AnisotropicBlur, augtta.BoxBlur, augtta.Emboss, augtta.GaussianBlur)),
    *(kind() for kind in (augtta.MotionBlur, augtta.Sharpen, augtta.UnsharpMask, augtta.JPEG, augtta.ISONoise)),
    *(kind() for kind in (augtta.MultiplicativeNoise, augtta.SaltAndPepper, augtta.ChannelDropout, augtta.ToneCurve)),
    *(kind() for kind in (augtta.GridDistortion, augtta.OpticalDistortion, augtta.Perspective, augtta.SafeRotate)),
    augtta.MedianBlur(3),
    augtta.Defocus((1, 2)),
    augtta.Downscale((0.3, 0.6), "area", "bicubic"),
    augtta.PixelDropout(0.1),
    augtta.CLAHE(grid_size=(2, 3)),
    augtta.BrightnessContrast(by_mean=True),
    augtta.Clip(0.2, 0.7),
    augtta.ToUnit(0.2, 0.7),
    augtta.ColourMatrix(((0.4, 0.7, 0.2), (0.3, 0.7, 0.2), (0.3, 0.5, 0.1))),
    *(augtta.NormalizePerImage(by, per_channel) for by in ["moments", "range"] for per_channel in BOTH),
    augtta.ToChannels(1),
    augtta.Crop(2, 3, 20, 17),
    augtta.CropAndPad(0.2, padding_mode="reflect"),
    augtta.SizedCrop(16, (8, 20)),
    augtta.Elastic(40, 6, repeat_border=True),
    augtta.ThinPlateSpline(points=3),
]
"""Ops that state their own effects. Kornia has no counterpart, and test_sources holds them to Albumentations."""

POLICIES = [
    augtta.RandAugment(1, 17, fill=0.5),
    augtta.TrivialAugment(),
    augtta.AugMix(5, 2, 1),
    augtta.AutoAugment(sub_policies=[[("Invert", 0.9, None), ("Rotate", 0.9, 5)], [("Color", 0.5, 9)]]),
    TimmRandAugment(list(EDITS), 6, 1, 1, magnitude_std=2, translate_pixels=9),
    TimmAutoAugment([[("SolarizeAdd", 1, 5), ("GaussianBlurRand", 0.8, 9)], [("ShearY", 1, 5)]]),
    TimmAugMix(["Rotate", "Color"], 8, width=2, depth=1),
    augtta.OneOf(K.RandomRotation(30.0, p=1), K.RandomInvert(p=1), K.RandomVerticalFlip()),
    augtta.SomeOf(K.RandomHorizontalFlip(p=1), K.ColorJitter(0.4, 0.4), K.RandomInvert(p=1), n=(0, 3), shuffle=True),
    augtta.Chain(K.RandomVerticalFlip(p=1), K.RandomGamma((0.5, 2.0)), p=0.6),
]


def name(op):
    return type(op).__name__


NEEDED = {
    K.CenterCrop: (20,),
    K.Denormalize: (0.5, 0.25),
    K.Normalize: (0.5, 0.25),
    K.LongestMaxSize: (20,),
    K.SmallestMaxSize: (20,),
    K.Resize: (20,),
    K.PadTo: ((50, 50),),
    K.RandomAffine: (10.0,),
    K.RandomCrop: ((20, 20),),
    K.RandomResizedCrop: ((20, 20),),
    K.RandomFisheye: (torch.tensor([-0.3, 0.3]), torch.tensor([-0.2, 0.2]), torch.tensor([0.9, 1.0])),
    K.RandomGaussianBlur: (3, (0.1, 2.0)),
    K.RandomMotionBlur: (3, 35.0, 0.5),
    K.RandomRotation: (10.0,),
    K.RandomRotation90: ((0, 3),),
    K.RandomShear: (10.0,),
    K.RandomRain: ((20, 30), (2, 5), (-2, 2)),
    K.auto.RandAugment: (2, 9),
}
"""The arguments that Kornia's ops cannot do without, on small images."""
