"""Masks, shards, large photos and a whole training epoch beside DataLoaders, and the time to list a large data set."""

import argparse
import functools
import io
import itertools
import json
import os
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import albumentations as A
import cv2
import numpy as np
import pandas
import torch
import webdataset
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

import augtta
from augtta.doctor.racing import race
from benchmarks import harness, peers
from benchmarks.harness import Table
from benchmarks.loading import Files, distinct, epoch, filling_disk, first_epoch, ratio_cell, worker_loader

ON_CPU = 640, 32
ON_GPU = 10240, 128
"""The images of an epoch, and of a batch. Large photos come in a tenth of the first and a quarter of the second."""
ROWS = 1_000_000

Contenders = dict[str, Callable[[], None]]


def read_rgb(path: str) -> np.ndarray:
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


def cache_rows(make: Callable[..., Any], device: str, folder: Path) -> Contenders:
    return {
        "ImageLoader, no cache": epoch(make(), device),
        "ImageLoader, cached in RAM": epoch(make(cache="ram"), device),
        "ImageLoader, filling its cache on disk": filling_disk(make, device, folder),
        "ImageLoader, a later run from disk": first_epoch(make, device, cache="disk", cache_dir=folder),
    }


def write_masks(paths: list[str], folder: Path) -> list[str]:
    """For each photo, a PNG of some dozen regions that follow its brightness."""
    folder.mkdir()
    masks = {}
    for path in dict.fromkeys(paths):
        with Image.open(path) as photo:
            smooth = (
                photo.convert("L").resize((12, 9), Image.Resampling.BOX).resize(photo.size, Image.Resampling.BICUBIC)
            )
        masks[path] = str(folder / f"{len(masks)}.png")
        Image.fromarray(np.array(smooth) // 40).save(masks[path])
    return [masks[path] for path in paths]


class Masked(Files):
    def __getitem__(self, index: int) -> Any:
        return self.load(*self.paths[index])


def with_masks(
    paths: list[str], masks: list[str], size: int, batch_size: int, device: str, scratch: Path
) -> Contenders:
    """The peer leaves its masks in uint8, as augtta does."""
    ops = [A.RandomResizedCrop((size, size)), A.HorizontalFlip()]
    compose = A.Compose([*ops, A.Normalize(peers.MEAN, peers.STD)] if device == "cpu" else ops)
    pairs: Any = list(zip(paths, masks, strict=True))

    def augmented(path: str, mask: str) -> tuple[np.ndarray, np.ndarray]:
        result = compose(image=read_rgb(path), mask=np.array(Image.open(mask)))
        return result["image"], result["mask"]

    encoded = DataLoader(Masked(pairs, lambda *files: [Path(file).read_bytes() for file in files]), batch_size, True)
    pipeline = augtta.Pipeline.load("standard", size=size)
    make = functools.partial(augtta.ImageLoader, paths, pipeline, batch_size, True, 0, device, masks=masks)
    return {
        "DataLoader, Albumentations, OpenCV": epoch(
            worker_loader(Masked(pairs, augmented), batch_size, device), device
        ),
        "wrap, encoded bytes": epoch(augtta.wrap(encoded, pipeline, device, keys=("image", "mask")), device),
        **cache_rows(make, device, scratch / "cache"),
    }


def write_tar(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def from_shards(paths: list[str], batch_size: int, device: str, scratch: Path) -> Contenders:
    """WebDataset reads each shard from start to end and shuffles in a buffer. augtta reads in a wholly random order."""
    for number, own in enumerate(np.array_split(paths, 2 * (os.cpu_count() or 1))):
        files = [Path(path).read_bytes() for path in own]
        samples = ([(f"{index}.jpg", file), (f"{index}.cls", b"0")] for index, file in enumerate(files))
        write_tar(scratch / f"{number}.tar", itertools.chain(*samples))
        pandas.DataFrame({"image": files, "label": 0}).to_parquet(scratch / f"{number}.parquet", row_group_size=100)
    augment = peers.albumentations("standard", False, device == "cpu")

    def sample(members: dict[str, bytes]) -> tuple[np.ndarray, int]:
        return augment(cv2.imdecode(np.frombuffer(members["jpg"], np.uint8), cv2.IMREAD_COLOR_RGB)), int(members["cls"])

    stream = webdataset.WebDataset(sorted(map(str, scratch.glob("*.tar"))), shardshuffle=100).shuffle(100).map(sample)
    options = {
        "pipeline": augtta.Pipeline.load("standard"),
        "batch_size": batch_size,
        "shuffle": True,
        "device": device,
    }
    make = functools.partial(augtta.ImageLoader, scratch / "*.tar", **options)
    return {
        "WebDataset, Albumentations, OpenCV": epoch(worker_loader(stream, batch_size, device, shuffle=False), device),
        **cache_rows(make, device, scratch / "cache"),
        "ImageLoader, Parquet, no cache": first_epoch(
            augtta.ImageLoader, device, data=scratch / "*.parquet", **options
        ),
    }


def large_photos(photos: list[str], count: int, batch_size: int, device: str, scratch: Path) -> Contenders:
    """Each is tiled from 64 photos, so it has detail in every pixel. All but one contender decode at a smaller size."""
    canvas = Image.new("RGB", (4000, 3000))
    for place, path in zip(range(64), itertools.cycle(photos)):
        canvas.paste(Image.open(path).resize((500, 375)), (place % 8 * 500, place // 8 * 375))
    canvas.save(scratch / "large.jpg", quality=90)
    paths = distinct([str(scratch / "large.jpg")] * count, scratch / "large")
    augment = peers.albumentations("standard", False, device == "cpu")

    def peer(read: Callable[[str], np.ndarray]) -> Callable[[], None]:
        return epoch(worker_loader(Files(paths, lambda path: augment(read(path))), batch_size, device), device)

    def quarter(path: str) -> np.ndarray:
        return cv2.cvtColor(cv2.imread(path, cv2.IMREAD_REDUCED_COLOR_4), cv2.COLOR_BGR2RGB)

    pipeline = augtta.Pipeline.load("standard")
    make = functools.partial(augtta.ImageLoader, paths, pipeline, batch_size, True, 0, device, max_side=640)
    return {
        "DataLoader, Albumentations, OpenCV": peer(read_rgb),
        "DataLoader, the same, decoding at a quarter": peer(quarter),
        "ImageLoader, without `max_side`": epoch(make(max_side=None), device),
        **cache_rows(make, device, scratch / "cache"),
    }


def training(paths: list[str], batch_size: int, device: str, scratch: Path) -> Contenders:
    """Forward, backward and SGD for four strided convolutions at 96×96."""
    widths = itertools.pairwise((3, 16, 32, 64, 128))
    blocks = [nn.Sequential(nn.Conv2d(*own, 3, 2, 1, bias=False), nn.BatchNorm2d(own[1]), nn.ReLU()) for own in widths]
    model = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))
    optimiser = torch.optim.SGD(model.to(device, memory_format=torch.channels_last).parameters(), 1e-3)

    def train(make: Callable[[], Iterable[Any]]) -> Callable[[], None]:
        def run() -> None:
            for images, labels in make():
                images = images.permute(0, 3, 1, 2) if images.shape[-1] == 3 else images  # noqa: PLW2901
                outputs = model(images.to(device, non_blocking=True))
                optimiser.zero_grad()
                nn.functional.cross_entropy(outputs, labels.to(device, non_blocking=True)).backward()
                optimiser.step()

        return run

    augment = peers.albumentations("standard", False, size=96)
    peer = worker_loader(Files(paths, lambda path: augment(read_rgb(path))), batch_size, device)
    pipeline = augtta.Pipeline.load("standard", size=96, channels_last=True)
    make = functools.partial(augtta.ImageLoader, paths, pipeline, batch_size, True, 0, device, labels=[0] * len(paths))
    cached = make(cache="ram")
    ready = list(cached)
    return {
        "DataLoader, Albumentations, OpenCV": train(lambda: peer),
        "ImageLoader, no cache": train(make),
        "ImageLoader, cached in RAM": train(lambda: cached),
        "ImageLoader, a later run from disk": train(lambda: make(cache="disk", cache_dir=scratch / "training")),
        "the model alone, on batches that are ready": train(lambda: ready),
    }


def listing(scratch: Path) -> Iterator[list[Any]]:
    """No image is opened, so these need not exist."""
    frame = pandas.DataFrame({"path": [f"{row}.jpg" for row in range(ROWS)], "label": np.arange(ROWS) % 1000})
    pandas.DataFrame({"image": b"", "label": frame.label}).to_parquet(scratch / "rows.parquet")
    few = ROWS // 10
    write_tar(scratch / "rows.tar", ((f"{row}.{kind}", b"0") for row in range(few) for kind in ("jpg", "cls")))
    row = {
        "category_id": 1,
        "bbox": [1.5, 2.5, 30.5, 40.5],
        "segmentation": [np.linspace(1, 400, 56).round(2).tolist()],
    }
    annotations = ",".join(
        f'{{"image_id": {number % few}, {text}' for text in [json.dumps(row)[1:]] for number in range(7 * few)
    )
    images = json.dumps([{"id": number, "file_name": f"{number}.jpg"} for number in range(few)])
    (scratch / "coco.json").write_text(
        f'{{"categories": [{{"id": 1}}], "images": {images}, "annotations": [{annotations}]}}'
    )
    for name, data, options in [
        (f"a DataFrame of {ROWS:,} rows", frame.path, {"labels": frame.label}),
        (f"Parquet, {ROWS:,} rows", scratch / "rows.parquet", {}),
        (f"a tar shard of {few:,} samples", scratch / "rows.tar", {}),
        (f"COCO, {few:,} images with 7 polygons each", frame.path[:few], {"boxes": scratch / "coco.json"}),
    ]:
        start = time.perf_counter()
        augtta.ImageLoader(data, **options)
        yield [name, time.perf_counter() - start]


def tables(options: argparse.Namespace) -> Iterator[Table]:
    device = options.device
    count, batch_size = ON_CPU if device == "cpu" else ON_GPU

    def table(header: list[str], count: int, *fields: Contenders) -> Table:
        times = [race(field, options.seconds, device, rounds=3) for field in fields]
        return Table(header, [[name, *(ratio_cell(count, name, own) for own in times)] for name in times[0]])

    with harness.photo_files(options.photos) as folder, tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        photos = harness.paths(folder, count)
        paths = distinct(photos, scratch / "images")
        masks = write_masks(photos, scratch / "masks")
        fields = (with_masks(paths, masks, size, batch_size, device, scratch) for size in (224, 512))
        yield table(["Images with masks, a second", "224×224", "512×512"], count, *fields)
        yield table(["From shards", "images a second"], count, from_shards(paths, batch_size, device, scratch))
        large = large_photos(photos, count // 10, max(batch_size // 4, 1), device, scratch)
        yield table(["12 megapixels, `max_side=640`", "images a second"], count // 10, large)
        yield table(["Training a small net", "images a second"], count, training(paths, batch_size, device, scratch))
        yield Table(["Making a loader of", "seconds"], listing(scratch))
