"""Every fused op beside its peers, on small and large uint8 images."""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any

import albumentations as A
import kornia.augmentation as K
import torch
from torch import Tensor
from torchvision.transforms import v2
from torchvision.transforms.v2.functional import resize

import augtta
from augtta.doctor.racing import each, race
from benchmarks import harness
from benchmarks.harness import Table
from benchmarks.peers import MEAN, STD

BILINEAR = v2.InterpolationMode.BILINEAR
SIDES = (32, 224, 1024)
Row = tuple[Any, Any, Any]
"""Ours, then torchvision's and Albumentations' nearest counterparts, or None."""


def single_ops(side: int) -> list[Row]:
    crop, big = (side * 7 // 8,) * 2, (side * 9 // 8,) * 2
    lens = torch.tensor([-0.3, 0.3])
    return [
        (K.Resize(crop), v2.Resize(crop), A.Resize(*crop)),
        (K.LongestMaxSize(crop[0]), v2.Resize(crop[0]), A.LongestMaxSize(crop[0])),
        (K.SmallestMaxSize(big[0]), v2.Resize(big[0]), A.SmallestMaxSize(big[0])),
        (K.RandomResizedCrop(crop), v2.RandomResizedCrop(crop), A.RandomResizedCrop(crop)),
        (augtta.ScaleJitterCrop(crop), None, None),
        (K.RandomCrop(crop, padding=4), v2.RandomCrop(crop, 4), A.Compose([A.Pad(4), A.RandomCrop(*crop)])),
        (K.CenterCrop(crop), v2.CenterCrop(crop), A.CenterCrop(*crop)),
        (K.PadTo(big), v2.Pad(side // 16), A.PadIfNeeded(*big)),
        (K.RandomHorizontalFlip(p=1), v2.RandomHorizontalFlip(1), A.HorizontalFlip(p=1)),
        (K.RandomVerticalFlip(p=1), v2.RandomVerticalFlip(1), A.VerticalFlip(p=1)),
        (K.RandomRotation90((0, 3), p=1), None, A.RandomRotate90(p=1)),
        (K.RandomRotation(30.0, p=1), v2.RandomRotation(30, BILINEAR), A.Rotate(30, p=1)),
        (
            K.RandomAffine(20.0, (0.1, 0.1), (0.8, 1.2), 10.0, p=1),
            v2.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10, BILINEAR),
            A.Affine((0.8, 1.2), (-0.1, 0.1), None, (-20, 20), (-10, 10), p=1),
        ),
        (
            K.RandomTranslate((-0.2, 0.2), (-0.2, 0.2), p=1),
            v2.RandomAffine(0, (0.2, 0.2), interpolation=BILINEAR),
            A.Affine(translate_percent=(-0.2, 0.2), p=1),
        ),
        (
            K.RandomShear(15.0, p=1),
            v2.RandomAffine(0, shear=15, interpolation=BILINEAR),
            A.Affine(shear=(-15, 15), p=1),
        ),
        (K.RandomPerspective(0.3, p=1), v2.RandomPerspective(0.3, 1), A.Perspective(p=1)),
        (K.RandomFisheye(lens, lens, torch.tensor([0.9, 1.1]), p=1), None, A.OpticalDistortion(mode="fisheye", p=1)),
        (augtta.LensDistortion(p=1), None, A.OpticalDistortion((-0.3, 0.3), p=1)),
        (
            K.RandomElasticTransform((17, 17), (4.0, 4.0), p=1),
            v2.ElasticTransform(50, 2),
            A.ElasticTransform(50, 4, approximate=True, p=1),
        ),
        (K.Normalize(MEAN, STD), v2.Identity(), A.NoOp()),
        (K.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.ColorJitter(0.4, 0.4, 0.4, 0.1), A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1)),
        (K.ColorJiggle(0.4, 0.4, 0.4, 0.1), None, None),
        (K.RandomBrightness((0.7, 1.3)), v2.ColorJitter(0.3), A.RandomBrightnessContrast(0.3, 0, p=1)),
        (K.RandomContrast((0.7, 1.3)), v2.ColorJitter(0.3), A.RandomBrightnessContrast(0, 0.3, p=1)),
        (K.RandomSaturation((0.5, 1.5)), v2.ColorJitter(saturation=0.5), A.HueSaturationValue(0, 30, 0, p=1)),
        (K.RandomHue((-0.1, 0.1)), v2.ColorJitter(hue=0.1), A.HueSaturationValue(18, 0, 0, p=1)),
        (augtta.HSVShift(p=1), None, A.HueSaturationValue(p=1)),
        (K.RandomGamma((0.7, 1.5)), None, A.RandomGamma((70, 150), p=1)),
        (K.RandomGrayscale(p=1), v2.RandomGrayscale(1), A.ToGray(p=1)),
        (K.RandomInvert(p=1), v2.RandomInvert(1), A.InvertImg(p=1)),
        (K.RandomSolarize(p=1), v2.RandomSolarize(128, 1), A.Solarize(p=1)),
        (K.RandomPosterize((4, 4), p=1), v2.RandomPosterize(4, 1), A.Posterize(4, p=1)),
        (K.RandomRGBShift(0.1, 0.1, 0.1, p=1), None, A.RGBShift(p=1)),
        (augtta.PCALighting(), None, None),
        (K.RandomChannelShuffle(p=1), v2.RandomChannelPermutation(), A.ChannelShuffle(p=1)),
        (K.RandomGaussianNoise(0, 0.1, p=1), v2.GaussianNoise(), A.GaussNoise(p=1)),
        (K.RandomErasing(p=1), v2.RandomErasing(1), A.Erasing(p=1)),
        (augtta.Cutout((1, 2), p=1), None, A.CoarseDropout(p=1)),
        (K.RandomGaussianBlur(9, (0.5, 2.0), p=1), v2.GaussianBlur(9, (0.5, 2)), A.GaussianBlur((9, 9), (0.5, 2), p=1)),
        (K.RandomSharpness((0.5, 2.0), p=1), v2.RandomAdjustSharpness(2, 1), A.Sharpen(p=1)),
        (K.RandomEqualize(p=1), v2.RandomEqualize(1), A.Equalize(p=1)),
        (K.RandomAutoContrast(), v2.RandomAutocontrast(1), A.AutoContrast(p=1)),
        (augtta.RandAugment(), v2.RandAugment(interpolation=BILINEAR), None),
        (augtta.TrivialAugment(), v2.TrivialAugmentWide(interpolation=BILINEAR), None),
        (augtta.AugMix(), v2.AugMix(), None),
        (augtta.AutoAugment(), v2.AutoAugment(interpolation=BILINEAR), None),
        *((augtta.Pipeline.convert(A.Compose([op])).ops[0], None, op) for op in _convertible()),
    ]


def _convertible() -> list[A.BasicTransform]:
    """Those whose counterpart is one op of augtta's."""
    return [
        A.Perspective(p=1),
        A.SafeRotate(p=1),
        A.GridDistortion(p=1),
        A.OpticalDistortion((-0.3, 0.3), p=1),
        A.ElasticTransform(120, 6, p=1),
        A.ThinPlateSpline(p=1),
        A.Blur(p=1),
        A.MedianBlur(p=1),
        A.MotionBlur(p=1),
        A.Defocus(p=1),
        A.AdvancedBlur(p=1),
        A.Sharpen(p=1),
        A.Emboss(p=1),
        A.UnsharpMask(p=1),
        A.CLAHE(p=1),
        A.ImageCompression(quality_range=(20, 90), p=1),
        A.Downscale(p=1),
        A.RandomToneCurve(0.3, p=1),
        A.ISONoise(p=1),
        A.MultiplicativeNoise(elementwise=True, p=1),
        A.SaltAndPepper(p=1),
        A.PixelDropout(p=1),
        A.ChannelDropout(p=1),
        A.GridDropout(p=1),
    ]


def contenders(ops: Any, tv: Any, albu: Any, images: Any, device: str) -> dict[str, Callable[[], Any]]:
    """All go from uint8 to normalised float32."""
    channels = images[0].shape[0]
    mean, std = MEAN[:channels], STD[:channels]
    if not any(isinstance(op, K.Normalize) for op in ops):
        ops = [*ops, K.Normalize(mean, std)]
    field: dict[str, Callable[[], Any]] = {"augtta": functools.partial(augtta.Pipeline(*ops), images)}
    if isinstance(images, Tensor) and all(type(op).__module__.startswith("kornia") for op in ops):
        stock = torch.nn.Sequential(*ops)
        field["Kornia"] = lambda: stock(images.float().div_(255))
    if tv:
        field["torchvision"] = each(
            v2.Compose([tv, v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std, inplace=True)]), images
        )
    if albu and device == "cpu":
        compose = A.Compose([*(albu if isinstance(albu, A.Compose) else [albu]), A.Normalize(mean, std)])
        field["Albumentations"] = each(
            lambda image: compose(image=image), [image.permute(1, 2, 0).contiguous().numpy() for image in images]
        )
    return field


def batch(photos: list[Tensor], side: int, device: str, channels: int = 3) -> Tensor:
    count = min(512, max(2, 2**20 // side**2)) * (1 if device == "cpu" or side < 64 else 12)
    return torch.stack([resize(photos[i % len(photos)][:channels], [side, side]) for i in range(count)]).to(device)


def tables(options: argparse.Namespace) -> Iterator[Table]:
    torch.set_num_threads(1)
    photos = harness.photos(options.photos, 64)
    batches = [batch(photos, side, options.device) for side in SIDES]

    def cell(op: Any, tv: Any, albu: Any, images: Tensor) -> str:
        times = race(contenders([op], tv, albu, images, options.device), options.seconds / 3, options.device)
        ours = times.pop("augtta")
        return harness.number(ours / len(images) * 1e6) + (f" ({min(times.values()) / ours:.1f}×)" if times else "")

    rows = (
        [name, *(cell(*row, images) for row, images in zip(sized, batches, strict=True))]
        for sized in zip(*map(single_ops, SIDES), strict=True)
        if options.only in (name := type(sized[0][0]).__name__)
    )
    yield Table(["", *(f"{len(own)} of {side}×{side}" for own, side in zip(batches, SIDES, strict=True))], rows)
