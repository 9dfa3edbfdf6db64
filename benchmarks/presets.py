"""Every preset beside the peers' nearest ops."""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any

import albumentations as A
import torch
from torch import Tensor
from torchvision.transforms import v2

import augtta
from augtta.doctor.racing import each, race
from benchmarks import harness, peers
from benchmarks.harness import Table
from benchmarks.ops import BILINEAR, batch, contenders
from benchmarks.peers import MEAN, STD

NAMES = ["augtta", "Kornia", "torchvision", "Albumentations"]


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

            field["Albumentations"] = each(call, samples)
        yield name, field


def rows(options: argparse.Namespace) -> Iterator[list[Any]]:
    photos, device = harness.photos(options.photos, 64), options.device

    def timed(name: str, field: dict[str, Callable[[], Any]], count: int) -> list[Any]:
        times = race(field, options.seconds, device)
        fastest = min((time for peer, time in times.items() if peer != "augtta"), default=None)
        cells = [times[peer] / count * 1e6 if peer in times else "" for peer in NAMES]
        return [name, *cells, f"{fastest / times['augtta']:.1f}×" if fastest else ""]

    small = {"cifar": batch(photos, 32, device), "mnist": batch(photos, 28, device, 1)}
    for name, (tv, albu) in preset_peers().items():
        if options.only in name:
            images = small.get(name, [photo.to(device) for photo in photos])
            yield timed(name, contenders(augtta.Pipeline.load(name).ops, tv, albu, images, device), len(images))
    for name, field in with_targets(photos, device):
        if options.only in name:
            yield timed(name, field, len(photos))


def tables(options: argparse.Namespace) -> Iterator[Table]:
    torch.set_num_threads(1)
    yield Table(["µs an image", *NAMES, "fastest peer / augtta"], rows(options))
