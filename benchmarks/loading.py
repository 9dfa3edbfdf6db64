"""From JPEG files to augmented batches on the device, beside DataLoaders and, where it is installed, DALI."""

import argparse
import functools
import importlib.util
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchcodec.decoders import decode_jpeg
from torchvision.transforms import v2

import augtta
from augtta.doctor.racing import race
from benchmarks import harness, peers
from benchmarks.harness import Table

ON_CPU = 1280, 64
ON_GPU = 20480, 256
"""The images of an epoch, and of a batch."""


class Files(Dataset):
    def __init__(self, paths: list[str], load: Callable[[str], Any]) -> None:
        self.paths, self.load = paths, load

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.load(self.paths[index]), 0


def worker_loader(dataset: Any, batch_size: int, device: str, shuffle: bool = True, **options: Any) -> DataLoader:
    """With a worker for each core, which lives on between epochs."""
    context = {"num_workers": os.cpu_count(), "persistent_workers": True, "multiprocessing_context": "fork"}
    return DataLoader(dataset, batch_size, shuffle, pin_memory=device != "cpu", **context, **options)


def distinct(paths: list[str], folder: Path) -> list[str]:
    """A link of its own for each path, since the disk cache would keep a file that repeats only once."""
    folder.mkdir(parents=True)
    links = [folder / f"{index:06}{Path(path).suffix}" for index, path in enumerate(paths)]
    for link, path in zip(links, paths, strict=True):
        link.symlink_to(Path(path).absolute())
    return list(map(str, links))


def first_epoch(make: Callable[..., Iterable[Any]], device: str, /, **options: Any) -> Callable[[], None]:
    """Making a loader and running it once, as each run of a script does."""

    def run() -> None:
        epoch(make(**options), device)()

    return run


def filling_disk(make: Callable[..., Iterable[Any]], device: str, folder: Path) -> Callable[[], None]:
    """Its time includes emptying the folder."""

    def run() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        first_epoch(make, device, cache="disk", cache_dir=folder)()

    return run


def ratio_cell(count: int, name: str, times: dict[str, float]) -> str:
    """Images a second, and for augtta the fastest peer's time over its own."""
    peers = {other: time for other, time in times.items() if other.startswith(("DataLoader", "DALI", "WebDataset"))}
    return harness.number(count / times[name]) + f" (**{min(peers.values()) / times[name]:.1f}×**)" * (
        name not in peers
    )


def data_loaders(paths: list[str], recipe: str, batch_size: int, device: str) -> dict[str, Iterable[Any]]:
    """On CUDA the peers send uint8 and normalise there, which is their faster way."""
    gpu = device != "cpu"
    tv, albu = peers.torchvision(recipe, True, not gpu), peers.albumentations(recipe, False, not gpu)
    pil = v2.Compose(
        [*peers.torchvision(recipe, True, False).transforms, v2.PILToTensor(), *([] if gpu else tv.transforms[-2:])]
    )

    def loader(load: Callable[[str], Any], **options: Any) -> DataLoader:
        return worker_loader(Files(paths, load), batch_size, device, **options)

    return {
        "DataLoader, torchvision, Pillow": loader(lambda path: pil(Image.open(path).convert("RGB"))),
        "DataLoader, torchvision, TorchCodec": loader(lambda path: tv(decode_jpeg(path))),
        "DataLoader, Albumentations, OpenCV": loader(lambda path: albu(cv2.imread(path, cv2.IMREAD_COLOR_RGB))),
        "wrap, workers decode": augtta.wrap(
            loader(augtta.read_image, collate_fn=augtta.collate), augtta.Pipeline.load(recipe), device
        ),
        "wrap, encoded bytes": augtta.wrap(
            DataLoader(Files(paths, lambda path: Path(path).read_bytes()), batch_size, True),
            augtta.Pipeline.load(recipe),
            device,
        ),
    }


def dali(paths: list[str], recipe: str, batch_size: int) -> Iterable[Any]:
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    @pipeline_def(batch_size=batch_size, num_threads=os.cpu_count(), device_id=0)
    def graph() -> Any:
        data, labels = fn.readers.file(files=paths, labels=[0] * len(paths), random_shuffle=True, name="files")
        images = fn.resize(fn.decoders.image_random_crop(data, device="mixed"), size=[224, 224])
        if recipe == "heavy":
            images = fn.rotate(images, angle=fn.random.uniform(range=(-15, 15)), keep_size=True, fill_value=0)
            factors = {name: fn.random.uniform(range=(0.6, 1.4)) for name in ("brightness", "contrast", "saturation")}
            factors["saturation"] *= fn.random.coin_flip(probability=0.8)
            images = fn.color_twist(images, hue=fn.random.uniform(range=(-36, 36)), **factors)
        mean, std = ([255 * value for value in values] for values in (peers.MEAN, peers.STD))
        return fn.crop_mirror_normalize(
            images, dtype=types.FLOAT16, mean=mean, std=std, mirror=fn.random.coin_flip()
        ), labels

    return DALIGenericIterator(graph(), ["image", "label"], reader_name="files", auto_reset=True)


def epoch(loader: Iterable[Any], device: str) -> Callable[[], None]:
    mean, std = (255 * torch.tensor(values, device=device) for values in (peers.MEAN, peers.STD))

    def run() -> None:
        for batch in loader:
            if isinstance(loader, DataLoader) and device != "cpu":
                images = batch[0].to(device, non_blocking=True)
                (images if images.shape[-1] == 3 else images.permute(0, 2, 3, 1)).sub(mean).div_(std)

    return run


def tables(options: argparse.Namespace) -> Iterator[Table]:
    device, gpu = options.device, options.device != "cpu"
    count, batch_size = ON_GPU if gpu else ON_CPU
    with harness.photo_files(options.photos) as folder, tempfile.TemporaryDirectory() as scratch:
        paths = distinct(harness.paths(folder, count), Path(scratch, "images"))
        times = []
        for recipe in ("standard", "heavy"):
            loaders = data_loaders(paths, recipe, batch_size, device)
            if gpu and importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
                loaders["DALI"] = dali(paths, recipe, batch_size)
            pipeline = augtta.Pipeline.load(recipe, dtype=torch.bfloat16 if gpu else torch.float32)
            make = functools.partial(
                augtta.ImageLoader, paths, pipeline, batch_size, True, 0, device, labels=[0] * count
            )
            for cache in (None, "ram", "gpu")[: 3 if gpu else 2]:
                loaders[f"ImageLoader, {f'cached in {cache.upper()}' if cache else 'no cache'}"] = make(cache=cache)
            field = {name: epoch(loader, device) for name, loader in loaders.items()}
            field["ImageLoader, filling its cache in RAM"] = first_epoch(make, device, cache="ram")
            field["ImageLoader, filling its cache on disk"] = filling_disk(make, device, Path(scratch, "cache"))
            field["ImageLoader, a later run from disk"] = first_epoch(
                make, device, cache="disk", cache_dir=Path(scratch, "cache")
            )
            times.append(race(field, options.seconds, device, rounds=3))
    rows = [[name, *(ratio_cell(count, name, own) for own in times)] for name in times[0]]
    yield Table(["Images a second", "standard", "heavy"], rows)
