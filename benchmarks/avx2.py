"""The recipes with augtta's kernels held to AVX2. Numba chooses its instructions once, so this takes a process."""

import argparse
import json
import platform
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import torch

from augtta.doctor.racing import race
from benchmarks import harness, peers, processes, recipes
from benchmarks.harness import Table

HELD = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+avx,+bmi2,+f16c"}


def tables(options: argparse.Namespace) -> Iterator[Table]:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return
    with tempfile.TemporaryDirectory() as cache:
        arguments = "-m", "benchmarks.avx2", options.seconds, *filter(None, [options.photos])
        _, printed = processes.run(*arguments, NUMBA_CACHE_DIR=cache, **HELD)
    yield Table(["µs an image, on AVX2", *peers.RECIPES], json.loads(printed))


def main(seconds: str, photos: str | None = None) -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    images = harness.photos(Path(photos) if photos else None, 192)
    times = [race(recipes.filtering_alike(recipe, images), float(seconds)) for recipe in peers.RECIPES]
    print(json.dumps(recipes.cpu_rows(times, len(images))))


if __name__ == "__main__":
    main(*sys.argv[1:])
