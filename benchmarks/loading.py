"""From JPEG files to augmented batches on the device, beside DataLoaders and, where it is installed, DALI."""

import argparse
import importlib.util
import os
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


class Files(Dataset):
    def __init__(self, paths: list[str], load: Callable[[str], Any]) -> None:
        self.paths, self.load = paths, load

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.load(self.paths[index]), 0


def data_loaders(paths: list[str], recipe: str, batch_size: int, device: str) -> dict[str, Iterable[Any]]:
    """On CUDA the peers send uint8 and normalise there, which is their faster way."""
    gpu = device != "cpu"
    tv, albu = peers.torchvision(recipe, True, not gpu), peers.albumentations(recipe, False, not gpu)
    pil = v2.Compose(
        [*peers.torchvision(recipe, True, False).transforms, v2.PILToTensor(), *([] if gpu else tv.transforms[-2:])]
    )

    def loader(load: Callable[[str], Any], **options: Any) -> DataLoader:
        context = {"num_workers": os.cpu_count(), "persistent_workers": True, "multiprocessing_context": "fork"}
        return DataLoader(Files(paths, load), batch_size, True, pin_memory=gpu, **context, **options)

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
    count, batch_size = (20480, 256) if gpu else (1280, 64)
    with harness.photo_files(options.photos) as folder:
        paths = harness.paths(folder, count)
        times = []
        for recipe in ("standard", "heavy"):
            loaders = data_loaders(paths, recipe, batch_size, device)
            if gpu and importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"):
                loaders["DALI"] = dali(paths, recipe, batch_size)
            for cache in (None, "ram", "gpu")[: 3 if gpu else 2]:
                pipeline = augtta.Pipeline.load(recipe, dtype=torch.bfloat16 if gpu else torch.float32)
                name = f"ImageLoader, {f'cached in {cache.upper()}' if cache else 'no cache'}"
                loaders[name] = augtta.ImageLoader(
                    paths, pipeline, batch_size, True, 0, device, cache, labels=[0] * count
                )
            field = {name: epoch(loader, device) for name, loader in loaders.items()}
            field["ImageLoader, filling its cache"] = lambda pipeline=pipeline: epoch(
                augtta.ImageLoader(paths, pipeline, batch_size, True, 0, device, "ram"), device
            )()
            times.append(race(field, options.seconds, device))

    def cell(name: str, own: dict[str, float]) -> str:
        peers = [time for other, time in own.items() if other.startswith(("DataLoader", "DALI"))]
        return harness.number(count / own[name]) + f" (**{min(peers) / own[name]:.1f}×**)" * (own[name] not in peers)

    yield Table(
        ["Images a second", "standard", "heavy"], [[name, *(cell(name, own) for own in times)] for name in times[0]]
    )
