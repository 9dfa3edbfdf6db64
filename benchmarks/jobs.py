"""One job in this process, for `benchmarks.processes`: its first call, its time and its peak memory."""

import functools
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import augtta
from augtta.doctor.racing import each
from benchmarks import harness, peers


def pipeline(count: int, folder: Path, device: str) -> Callable[[], Any]:
    images = [image.to(device) for image in harness.photos(folder, 64)] * (count // 64)
    return functools.partial(augtta.Pipeline.load("heavy"), images)


def albumentations(count: int, folder: Path, device: str) -> Callable[[], Any]:
    arrays = [image.permute(1, 2, 0).numpy() for image in harness.photos(folder, 64)] * (count // 64)
    transform = peers.albumentations("heavy", True)
    return lambda: np.stack([transform(array) for array in arrays])


def wrap(count: int, folder: Path, device: str) -> Callable[[], Any]:
    files = [(Path(path).read_bytes(), 0) for path in harness.paths(folder, 64)] * (count // 64)
    return each(len, augtta.wrap(torch.utils.data.DataLoader(files, 64), augtta.Pipeline.load("standard"), device))


def loader(count: int, folder: Path, device: str) -> Callable[[], Any]:
    return each(len, augtta.ImageLoader(harness.paths(folder, count), augtta.Pipeline.load("standard"), device=device))


def classify(count: int, folder: Path, device: str) -> Callable[[], Any]:
    net = nn.Sequential(nn.Conv2d(3, 8, 16, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 1000)).to(device)
    images = [image.to(device) for image in harness.photos(folder, 64)] * (count // 64)
    return functools.partial(augtta.TTA(net, "10crop", size=224, resize=256, mean=0, std=1), images)


def windows(count: int, folder: Path, device: str) -> Callable[[], Any]:
    image = torch.randint(0, 256, (3, *[round((count * 1e6) ** 0.5)] * 2), dtype=torch.uint8, device=device)
    net = nn.Conv2d(3, 4, 3, padding=1).to(device)
    return functools.partial(augtta.TTA(net, "hflip", task="segmentation", window=256, mean=0, std=1), image)


JOBS = {
    "`Pipeline`, `heavy`, {} photos": (pipeline, 128),
    "Albumentations, the same": (albumentations, 128),
    "`wrap`, `standard`, {} files": (wrap, 256),
    "`ImageLoader`, the same": (loader, 256),
    "`TTA`, ten crops of {} photos": (classify, 128),
    "`TTA`, windows over {} megapixels": (windows, 4),
}


def megabytes(field: str) -> float:
    """From Linux's account of this process."""
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main() -> None:
    name, count, folder, device = sys.argv[1:]
    wait = torch.cuda.synchronize if device != "cpu" else lambda: None
    call, times = JOBS[name][0](int(count), Path(folder), device), []
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = megabytes("VmRSS") if device == "cpu" else torch.cuda.memory_allocated() / 2**20
    for _ in range(4):
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    peak = megabytes("VmHWM") if device == "cpu" else torch.cuda.max_memory_allocated() / 2**20
    print(json.dumps({"first": times[0], "seconds": min(times[1:]), "megabytes": peak - before}))


if __name__ == "__main__":
    main()
