"""Inputs, timing and tables for the benchmarks."""

import argparse
import importlib.metadata
import itertools
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional

import augtta
from augtta.data.folders import walk
from augtta.evaluation.demo import demo_source

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that all benchmarks share."""
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--photos", type=Path, help="a folder of photos; the default is scikit-image's, at 375×500")
    made.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    made.add_argument("--seconds", type=float, default=1.0, help="for each contender")
    return made


def photos(folder: Path | None, count: int, size: list[int] | None = None) -> list[Tensor]:
    """Decoded uint8 images, as the decoder lays them out."""
    if folder is None:
        images, size = [augtta.read_image(path) for path in demo_source().images], size or [375, 500]
    else:
        images = [augtta.read_image(folder / name) for name in itertools.islice(walk(folder), count)]
    images = [functional.resize(image, size) for image in images] if size else images
    return [
        image.permute(1, 2, 0).clone(memory_format=torch.contiguous_format).permute(2, 0, 1)
        for image in itertools.islice(itertools.cycle(images), count)
    ]


def race(contenders: dict[str, Callable[[], Any]], seconds: float, device: str = "cpu") -> dict[str, float]:
    """Median seconds a call. The contenders take turns, so that a busy moment hits them alike."""
    wait = torch.cuda.synchronize if device.startswith("cuda") else lambda: None
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for call in contenders.values():
        call()
    for _ in range(5):
        for name, call in contenders.items():
            wait()
            start, calls = time.perf_counter(), 0
            while not calls or time.perf_counter() - start < seconds / 5:
                call()
                calls += 1
            wait()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(values) for name, values in times.items()}


def each(transform: Callable[[Any], Any], images: Iterable[Any]) -> Callable[[], None]:
    """A peer that works image by image. It is not charged for gathering its results into a batch."""

    def call() -> None:
        for image in images:
            transform(image)

    return call


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print each row as it comes."""
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|")
    for row in rows:
        cells = [
            (f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}") if isinstance(cell, float) else str(cell) for cell in row
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def print_machine(device: str) -> None:
    """The hardware and the versions."""
    name = (
        torch.cuda.get_device_name(device)
        if device.startswith("cuda")
        else torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    )
    versions = (
        f"{package} {importlib.metadata.version(package)}"
        for package in ("torch", "torchvision", "kornia", "albumentations", "numba")
    )
    print(f"{name}, {os.cpu_count()} cores; {', '.join(versions)}")
