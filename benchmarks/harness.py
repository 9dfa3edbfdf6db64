"""Inputs and tables for the benchmarks."""

import contextlib
import importlib.metadata
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional

import augtta
from augtta.data.folders import walk
from augtta.doctor.environment import device_name
from augtta.evaluation.demo import demo_source

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def paths(folder: Path, count: int) -> list[str]:
    """Files spread evenly over the folder, which repeat if it has fewer."""
    names = list(walk(folder))
    return [
        str(folder / name) for name in itertools.islice(itertools.cycle(names[:: max(len(names) // count, 1)]), count)
    ]


def photos(folder: Path | None, count: int, size: list[int] | None = None) -> list[Tensor]:
    """Decoded uint8 images, as the decoder lays them out."""
    files, size = (
        (demo_source().images, size or [375, 500]) if folder is None else (paths(folder, min(count, 256)), size)
    )
    images = [functional.resize(augtta.read_image(path), size) if size else augtta.read_image(path) for path in files]
    return [
        image.permute(1, 2, 0).clone(memory_format=torch.contiguous_format).permute(2, 0, 1)
        for image in itertools.islice(itertools.cycle(images), count)
    ]


@contextlib.contextmanager
def photo_files(folder: Path | None) -> Iterator[Path]:
    """The folder, or one with scikit-image's photos as JPEG."""
    with tempfile.TemporaryDirectory() as scratch:
        for index, image in enumerate([] if folder else photos(None, 4)):
            functional.to_pil_image(image).save(Path(scratch, f"{index}.jpg"), quality=95)
        yield folder or Path(scratch)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Iterable[Sequence[Any]]

    def show(self) -> str:
        """Print each row as it comes, and return the Markdown."""
        lines = [f"| {' | '.join(self.header)} |\n|---{'|--:' * (len(self.header) - 1)}|"]
        print(f"\n{lines[0]}")
        for row in self.rows:
            lines.append(f"| {' | '.join(number(cell) if isinstance(cell, float) else str(cell) for cell in row)} |")
            print(lines[-1], flush=True)
        return "\n".join(lines)


def machine(device: str) -> str:
    """The hardware and the versions."""
    name = device_name(torch.device(device))
    versions = (
        f"{package} {importlib.metadata.version(package)}"
        for package in ("torch", "torchvision", "kornia", "albumentations", "ttach", "timm", "numba")
    )
    return f"Measured on {name}, {os.cpu_count()} cores, with {', '.join(versions)}."
