"""One recipe on inputs of many kinds, through each interface, beside the peers that also antialias."""

import argparse
import functools
from collections.abc import Iterator
from typing import Any

import albumentations as A
import kornia.augmentation as K
import torch
from torchvision.transforms import v2

import augtta
from augtta.doctor.racing import each, race
from benchmarks import harness
from benchmarks.harness import Table

# A name, the number of images, their size (None for each photo's own), channels, and whether they are floats.
CASES = [
    ("1 of 32×32", 1, (32, 32), 3, False),
    ("4,096 of 32×32", 4096, (32, 32), 3, False),
    ("1 of 375×500", 1, (375, 500), 3, False),
    ("64 of 375×500", 64, (375, 500), 3, False),
    ("64 of mixed sizes", 64, None, 3, False),
    ("64, 1 channel", 64, (375, 500), 1, False),
    ("32, 12 channels", 32, (375, 500), 12, False),
    ("64, float32", 64, (375, 500), 3, True),
    ("32, 12 channels, float32", 32, (375, 500), 12, True),
    ("32 of 1080×1920", 32, (1080, 1920), 3, False),
    ("16 of 3000×4000", 16, (3000, 4000), 3, False),
    ("16 of 3000×4000, none antialiasing", 16, (3000, 4000), 3, False),
]


def steps_for(count: int) -> int:
    """The batches in a loader's epoch: many if they are tiny, so that starting the epoch is not all that counts."""
    return 64 if count == 1 else 1


def contenders(images: list[torch.Tensor], rotate: bool, antialias: bool, device: str) -> dict[str, Any]:
    """RandomResizedCrop, a flip, perhaps a rotation and colour jitter, and Normalize."""
    channels, side = len(images[0]), min(224, *images[0].shape[1:]) if len({i.shape for i in images}) == 1 else 224
    mean, std, jitter = (0.45,) * channels, (0.25,) * channels, (0.4, 0.4, 0.4, 0.1)
    ours = [K.RandomResizedCrop((side, side)), K.RandomHorizontalFlip()]
    tv = [v2.RandomResizedCrop(side, antialias=antialias), v2.RandomHorizontalFlip()]
    albu = [A.RandomResizedCrop((side, side), area_for_downscale="image" if antialias else None), A.HorizontalFlip()]
    if rotate:
        ours += [K.RandomRotation(15.0, p=1), K.ColorJitter(*jitter)][: 1 + (channels <= 3)]
        tv += [v2.RandomRotation(15, v2.InterpolationMode.BILINEAR), v2.ColorJitter(*jitter)][: 1 + (channels <= 3)]
        albu += [A.Rotate(15, p=1), A.ColorJitter(*jitter, p=1)][: 1 + (channels <= 3)]
    pipeline, placed = (
        augtta.Pipeline(*ours, K.Normalize(mean, std), antialias=antialias),
        [image.to(device) for image in images],
    )
    steps = steps_for(len(images))
    field = {
        "Pipeline": functools.partial(pipeline, placed),
        "wrap": each(len, augtta.wrap([(placed, torch.zeros(len(images)))] * steps, pipeline, device)),
        "torchvision": each(
            v2.Compose([*tv, v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std, True)]), placed
        ),
    }
    if len({image.shape for image in images}) == 1:
        stacked = torch.stack([image.permute(1, 2, 0) for image in placed]).permute(0, 3, 1, 2)
        field["Pipeline"] = functools.partial(pipeline, stacked)
        field["wrap"] = each(len, augtta.wrap([(stacked, torch.zeros(len(images)))] * steps, pipeline, device))
        field["ImageLoader"] = each(
            len,
            augtta.ImageLoader(
                stacked.expand(steps, -1, -1, -1) if steps > 1 else stacked, pipeline, len(images), True, device=device
            ),
        )
    if device == "cpu":
        compose = A.Compose([*albu, A.Normalize(mean, std, 1 if images[0].is_floating_point() else 255)])
        field["Albumentations"] = each(lambda own: compose(image=own), [own.permute(1, 2, 0).numpy() for own in images])
    return field


def rows(options: argparse.Namespace) -> Iterator[list[Any]]:
    for name, count, size, channels, floats in CASES:
        if options.only in name:
            photos = harness.photos(options.photos, count, size and list(size))
            images = [
                own.permute(1, 2, 0)[..., torch.arange(channels) % 3].contiguous().permute(2, 0, 1) for own in photos
            ]
            images, cells = [own / 255 if floats else own for own in images], []
            for rotate in (False, True):
                times = race(
                    contenders(images, rotate, "none antialiasing" not in name, options.device),
                    options.seconds,
                    options.device,
                )
                peer = min(times.get(own, float("inf")) for own in ("torchvision", "Albumentations"))
                cells.append(f"{harness.number(times['Pipeline'] / count * 1e6)} (**{peer / times['Pipeline']:.1f}×**)")
                cells += [
                    f"{peer * steps_for(count) / times[own]:.1f}×" if own in times else ""
                    for own in ("wrap", "ImageLoader")
                ]
            yield [name, *cells]


def tables(options: argparse.Namespace) -> Iterator[Table]:
    torch.set_num_threads(1)
    yield Table(
        ["A call on", "crop", "`wrap`", "`ImageLoader`", "crop, turn, colour", "`wrap`", "`ImageLoader`"], rows(options)
    )
