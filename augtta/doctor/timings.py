"""augtta beside Kornia and torchvision, on made-up photos of 375×500."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.models import resnet18
from torchvision.transforms import v2

from augtta.checks import summary
from augtta.data.decoding import read_image
from augtta.data.loader import ImageLoader
from augtta.data.workers import default_threads
from augtta.devices import move
from augtta.doctor import peers
from augtta.doctor.racing import each, race
from augtta.doctor.samples import as_jpeg, photo
from augtta.pipeline.core import Pipeline
from augtta.resources import resources
from augtta.tta.wrapper import TTA

SECONDS = 1.0
"""For each contender."""
_ROUNDS = 3
_DISTINCT_PHOTOS = 16

Contenders = dict[str, Callable[[], Any]]


@dataclass(frozen=True)
class Timing:
    """Images a second by library, or why there are none."""

    work: str
    method: str
    rates: dict[str, float]
    error: str | None = None


def time_all(device: torch.device) -> Iterator[Timing]:
    """The two recipes, loading, and ten crops."""
    on_cpu = device.type == "cpu"
    batch_size = 32 if on_cpu else 256
    files = [as_jpeg(photo(seed, 375, 500)) for seed in range(_DISTINCT_PHOTOS)]
    # A CPU augments in DataLoader workers, which have one thread each.
    threads = 1 if on_cpu else resources().cores
    for recipe in ("standard", "heavy"):
        method = f"{batch_size} decoded images a call{', one thread' * on_cpu}; Kornia does not antialias"
        make = functools.partial(_augmenting, recipe, files, batch_size, device)
        yield _timed(recipe, method, make, batch_size, device, threads)
    with tempfile.TemporaryDirectory() as folder:
        count = 2 * batch_size * default_threads() if on_cpu else batch_size * min(default_threads(), 16)
        make = functools.partial(_loading, Path(folder), files, count, batch_size, device)
        method = f"standard from {count} JPEG files, on {default_threads()} threads or workers"
        yield _timed("loading", method, make, count, device, resources().cores)
    count = 4 if on_cpu else 25
    make = functools.partial(_ten_crops, files, count, device)
    yield _timed("ten crops", f"ResNet-18 in float32, {count} images a call", make, count, device, resources().cores)


def _timed(
    work: str, method: str, make: Callable[[], Contenders], count: int, device: torch.device, threads: int
) -> Timing:
    before = torch.get_num_threads()
    torch.set_num_threads(min(threads, before))
    try:
        times = race(make(), SECONDS, str(device), _ROUNDS)
    except Exception as error:  # such as too little memory; the other timings are still owed
        return Timing(work, method, {}, summary(error))
    finally:
        torch.set_num_threads(before)
    return Timing(work, method, {name: count / seconds for name, seconds in times.items()})


def _decoded(files: list[bytes], count: int, device: torch.device) -> Tensor:
    """Channels-last, as decoders lay them out."""
    images = torch.stack([read_image(data).permute(1, 2, 0) for data in files])
    return move(images[torch.arange(count) % len(files)], device).permute(0, 3, 1, 2)


def _augmenting(recipe: str, files: list[bytes], count: int, device: torch.device) -> Contenders:
    images = _decoded(files, count, device)
    return {
        "augtta": functools.partial(Pipeline.load(recipe), images),
        "Kornia": functools.partial(peers.kornia(recipe, "slice" if images.is_cpu else "resample"), images),
        "torchvision": each(peers.torchvision(recipe, antialias=True), images),
    }


def _loading(folder: Path, files: list[bytes], count: int, batch_size: int, device: torch.device) -> Contenders:
    (folder / "photos").mkdir()
    for index in range(count):
        (folder / "photos" / f"{index}.jpg").write_bytes(files[index % len(files)])

    # The workers crop and send uint8, and the device normalises.
    *cropping, to_float, normalise = peers.torchvision("standard", antialias=True).transforms
    dataset = ImageFolder(folder, v2.Compose([*cropping, v2.PILToTensor()]))
    options: dict[str, Any] = {"persistent_workers": True, "pin_memory": device.type == "cuda"}
    plain = DataLoader(dataset, batch_size, num_workers=default_threads(), **options)
    return {
        "augtta": each(len, ImageLoader(folder, Pipeline.load("standard"), batch_size, device=device, shard=False)),
        "torchvision": each(lambda batch: normalise(to_float(move(batch[0], device, owned=True))), plain),
    }


def _ten_crops(files: list[bytes], count: int, device: torch.device) -> Contenders:
    images = _decoded(files, count, device)
    model = resnet18().eval().to(device, memory_format=torch.channels_last)
    crop = v2.Compose([v2.Resize(256), v2.ToDtype(torch.float32, True), v2.Normalize(peers.MEAN, peers.STD)])

    @torch.no_grad()
    def with_torchvision() -> Tensor:
        views = torch.cat(v2.functional.ten_crop(crop(images), [224, 224]))
        chunks = views.contiguous(memory_format=torch.channels_last).split(16 if views.is_cpu else 256)
        return torch.cat([model(chunk) for chunk in chunks]).softmax(1).view(10, count, -1).mean(0)

    tta = TTA(model, "10crop", size=224, resize=256, mean=peers.MEAN, std=peers.STD)
    return {"augtta": functools.partial(tta, images), "torchvision": with_torchvision}
