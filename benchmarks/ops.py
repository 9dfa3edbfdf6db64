"""Every fused op and every preset beside its peers, on small and large uint8 images."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import albumentations as A
import cv2
import kornia.augmentation as K
import torch
from torch import Tensor
from torchvision.transforms import v2
from torchvision.transforms.v2.functional import resize

import augtta
from benchmarks import harness, peers
from benchmarks.peers import MEAN, STD

BILINEAR = v2.InterpolationMode.BILINEAR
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
    ]


def preset_peers() -> dict[str, tuple[Any, Any]]:
    base, a_base = (
        [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()],
        [A.RandomResizedCrop((224, 224)), A.HorizontalFlip()],
    )
    resnet = (
        peers.torchvision("resnet", True, False),
        [A.SmallestMaxSize(list(range(256, 481))), A.RandomCrop(224, 224), A.HorizontalFlip()],
    )
    distortions = [
        A.Affine(translate_percent=(-0.15, 0.15), p=1),
        A.Rotate(25, p=1),
        A.Affine((0.75, 1.3), p=1),
        A.Affine(shear=(-15, 15), p=1),
        A.OpticalDistortion((-0.5, 0.7), p=1),
        A.RandomBrightnessContrast(0, 0.5, p=1),
        A.RandomBrightnessContrast(0.4, 0, p=1),
    ]

    def jitter(size: int, low: int, high: int) -> tuple[Any, Any]:
        colour = 0.25, 0.25, 0.25, 0.05
        return (
            [
                v2.RandomResize(low, high + 1),
                v2.RandomCrop(size, pad_if_needed=True),
                v2.RandomHorizontalFlip(),
                v2.RandomApply([v2.ColorJitter(*colour)]),
            ],
            [
                A.SmallestMaxSize(list(range(low, high + 1))),
                A.RandomCrop(size, size, True),
                A.HorizontalFlip(),
                A.ColorJitter(*colour),
            ],
        )

    lists = {
        "resnet": ([resnet[0]], resnet[1]),
        "resnet-paper": (None, [*resnet[1], A.RGBShift(p=1)]),
        "standard": (base, a_base),
        "heavy": (
            [peers.torchvision("heavy", True, False)],
            [*a_base, A.Rotate(15, p=1), A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1), A.ToGray(p=0.2)],
        ),
        "creative": (None, [*a_base, A.SomeOf(distortions, 2)]),
        "randaugment": ([*base, v2.RandAugment(interpolation=BILINEAR)], None),
        "trivialaugment": ([*base, v2.TrivialAugmentWide(interpolation=BILINEAR), v2.RandomErasing(0.1)], None),
        "simclr": (
            [
                *base,
                v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
                v2.RandomGrayscale(0.2),
                v2.RandomApply([v2.GaussianBlur(23)]),
            ],
            [*a_base, A.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8), A.ToGray(p=0.2), A.GaussianBlur((23, 23), (0.1, 2))],
        ),
        "cifar": (
            [v2.RandomCrop(32, 4), v2.RandomHorizontalFlip()],
            [A.Pad(4), A.RandomCrop(32, 32), A.HorizontalFlip()],
        ),
        "mnist": (
            [v2.RandomAffine(12, (0.08, 0.08), (0.9, 1.1), 8, BILINEAR)],
            [A.Affine((0.9, 1.1), (-0.08, 0.08), None, (-12, 12), (-8, 8), p=1)],
        ),
        "segmentation": jitter(512, 256, 1024),
        "detection": jitter(640, 320, 800),
    }
    return {name: (tv and v2.Compose(tv), albu and A.Compose(albu)) for name, (tv, albu) in lists.items()}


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
        field["torchvision"] = harness.each(
            v2.Compose([tv, v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std, inplace=True)]), images
        )
    if albu and device == "cpu":
        compose = A.Compose([*(albu if isinstance(albu, A.Compose) else [albu]), A.Normalize(mean, std)])
        field["Albumentations"] = harness.each(
            lambda image: compose(image=image), [image.permute(1, 2, 0).contiguous().numpy() for image in images]
        )
    return field


def with_targets(photos: list[Tensor], device: str) -> Iterator[tuple[str, dict[str, Callable[[], Any]]]]:
    """The presets that are for masks and for boxes, with those."""
    arrays, on_device = [photo.permute(1, 2, 0).numpy() for photo in photos], [photo.to(device) for photo in photos]
    boxes = [
        torch.tensor([0.1, 0.1, 0.5, 0.6]).add(torch.rand(8, 1) * 0.4) * torch.tensor([p.shape[2], p.shape[1]] * 2)
        for p in photos
    ]
    masks, labels = [photo[0] // 32 for photo in photos], torch.arange(8)
    for name, preset, items in [
        ("segmentation, uint8 masks", "segmentation", {"mask": masks}),
        ("segmentation, int64 masks", "segmentation", {"mask": [mask.long() for mask in masks]}),
        ("detection, 8 boxes", "detection", {"boxes": boxes, "box_labels": [labels] * len(photos)}),
    ]:
        field = {"augtta": functools.partial(augtta.Pipeline.load(preset), {"image": on_device, **items})}
        if device == "cpu":
            steps = [*preset_peers()[preset][1], A.Normalize(MEAN, STD)]
            compose = A.Compose(
                steps, A.BboxParams("pascal_voc", ["labels"], min_visibility=0.25) if "boxes" in items else None
            )
            extras = [
                {"bboxes": b.numpy(), "labels": labels.numpy()} if "boxes" in items else {"mask": m.numpy()}
                for b, m in zip(boxes, masks, strict=True)
            ]
            samples = [{"image": array, **extra} for array, extra in zip(arrays, extras, strict=True)]
            wide = "int64" in name  # Albumentations moves the mask as uint8, and widens it afterwards

            def call(sample: dict[str, Any], compose: Any = compose, wide: bool = wide) -> Any:
                out = compose(**sample)
                return out["mask"].astype("int64") if wide else out

            field["Albumentations"] = harness.each(call, samples)
        yield name, field


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--sides", type=int, nargs="*", default=[32, 224, 1024])
    parser.add_argument("--only", default="", help="part of an op's or a preset's name")
    options = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    harness.print_machine(options.device)
    photos, names = harness.photos(options.photos, 64), ["augtta", "Kornia", "torchvision", "Albumentations"]

    def batch(side: int, channels: int = 3) -> Tensor:
        count = min(512, max(2, 2**20 // side**2)) * (1 if options.device == "cpu" or side < 64 else 12)
        return torch.stack([resize(photos[i % len(photos)][:channels], [side, side]) for i in range(count)]).to(
            options.device
        )

    def row(name: str, ops: Any, tv: Any, albu: Any, images: Any) -> list[Any]:
        return timed(name, contenders(ops, tv, albu, images, options.device), len(images))

    def timed(name: str, field: dict[str, Callable[[], Any]], count: int) -> list[Any]:
        times = harness.race(field, options.seconds, options.device)
        fastest = min((time for peer, time in times.items() if peer != "augtta"), default=None)
        cells = [times[peer] / count * 1e6 if peer in times else "" for peer in names]
        return [name, *cells, f"{fastest / times['augtta']:.1f}×" if fastest else ""]

    def presets() -> Iterator[list[Any]]:
        for name, (tv, albu) in preset_peers().items():
            if options.only in name:
                images = (
                    batch(32)
                    if name == "cifar"
                    else batch(28, 1)
                    if name == "mnist"
                    else [p.to(options.device) for p in photos]
                )
                yield row(name, augtta.Pipeline.load(name).ops, tv, albu, images)
        for name, field in with_targets(photos, options.device):
            if options.only in name:
                yield timed(name, field, len(photos))

    header = ["", *names, "fastest peer / augtta"]
    harness.print_table("Presets, µs an image", header, presets())
    for side in options.sides:
        images = batch(side)
        rows = (
            row(type(op).__name__, [op], tv, albu, images)
            for op, tv, albu in single_ops(side)
            if options.only in type(op).__name__
        )
        harness.print_table(f"One op and Normalize on {len(images)} images of {side}×{side}, µs an image", header, rows)


if __name__ == "__main__":
    main()
