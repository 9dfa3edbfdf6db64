"""What an unusual image costs a batch: phone photos that EXIF turns, and one odd image among ordinary ones."""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import ExifTags, Image
from torch import Tensor
from torchvision.transforms.v2.functional import resize, to_pil_image

import augtta
from augtta.doctor.racing import race
from benchmarks import harness
from benchmarks.harness import Table

RECIPES = ("standard", "heavy")

ORIENTATIONS = {
    "all upright": [1] * 8,
    "one turned clockwise": [6] + [1] * 7,
    "all turned clockwise": [6] * 8,
    "all turned anticlockwise": [8] * 8,
    "all upside down": [3] * 8,
}

ODD: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda image: image,
    "grey": lambda image: image[:1].clone(),
    "planar": lambda image: image.contiguous(),
    "transposed": lambda image: image.mT,
    "every eighth pixel of a larger one": lambda image: image.repeat(1, 8, 8)[:, ::8, ::8],
    "float32": lambda image: image / 255,
    "float16": lambda image: (image / 255).half(),
    "uint16": lambda image: (image.int() * 257).to(torch.uint16),
    "3000×4000": lambda image: resize(image, [3000, 4000]),
    "2×2": lambda image: image[:, :2, :2],
}


def same_draw(pipeline: augtta.Pipeline, images: Any) -> None:
    """Contenders get the same crops, whose sizes decide the time."""
    pipeline.set_epoch(0)
    pipeline(images)


def one_epoch(loader: augtta.ImageLoader) -> None:
    loader.set_epoch(0)
    list(loader)


def ratios(fields: list[dict[str, Any]], options: argparse.Namespace) -> Iterator[list[Any]]:
    """A row for each contender and a column for each field: milliseconds, and the ratio to the first contender."""
    times = [race(field, options.seconds, options.device) for field in fields]
    first = next(iter(times[0]))
    for name in times[0]:
        yield [name, *(f"{harness.number(own[name] * 1e3)} (**{own[name] / own[first]:.2f}×**)" for own in times)]


def phone_photos(options: argparse.Namespace) -> Iterator[list[Any]]:
    pipeline = augtta.Pipeline.load("standard", seed=0)
    decoded = {}
    loaded = {}
    with tempfile.TemporaryDirectory() as folder:
        photo = to_pil_image(harness.photos(options.photos, 1, [3000, 4000])[0])
        for orientation in {own for batch in ORIENTATIONS.values() for own in batch}:
            exif = Image.Exif()
            exif[ExifTags.Base.Orientation] = orientation
            photo.save(Path(folder, f"{orientation}.jpg"), quality=90, exif=exif)
        for name, batch in ORIENTATIONS.items():
            files = [str(Path(folder, f"{orientation}.jpg")) for orientation in batch]
            images = [augtta.read_image(file).to(options.device) for file in files]
            decoded[name] = functools.partial(same_draw, pipeline, images)
            loader = augtta.ImageLoader(files, pipeline, len(files), device=options.device, threads=1)
            loaded[name] = functools.partial(one_epoch, loader)
        yield from ratios([decoded, loaded], options)


def odd_images(options: argparse.Namespace) -> Iterator[list[Any]]:
    first, *others = (image.to(options.device) for image in harness.photos(options.photos, 64))
    batches = {name: [change(first), *others] for name, change in ODD.items()}
    pipelines = [augtta.Pipeline.load(recipe, seed=0) for recipe in RECIPES]
    fields = [{name: functools.partial(same_draw, own, batches[name]) for name in ODD} for own in pipelines]
    yield from ratios(fields, options)


def tables(options: argparse.Namespace) -> Iterator[Table]:
    torch.set_num_threads(1)
    yield Table(["ms for eight 12-megapixel photos", "decoded", "from files"], phone_photos(options))
    yield Table(["ms for 64 photos, of which the odd one is", *RECIPES], odd_images(options))
