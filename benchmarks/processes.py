"""What takes a process of its own to measure: first calls, peak memory, ten times the input, and the commands."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.harness import Table
from benchmarks.jobs import JOBS


def run(*arguments: Any, **environment: str) -> tuple[float, str]:
    """A Python process's seconds and its output."""
    start, command = time.perf_counter(), [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def jobs(folder: Path, device: str) -> Iterator[list[Any]]:
    for name, (_, usual) in JOBS.items():
        with tempfile.TemporaryDirectory() as empty:
            caches = {"NUMBA_CACHE_DIR": empty, "TRITON_CACHE_DIR": empty}
            cold, warm, large = (
                json.loads(run("-m", "benchmarks.jobs", name, count, folder, device, **caches)[1])
                for count in (usual, usual, 10 * usual)
            )
        times = [cold["first"], warm["first"], warm["seconds"], f"{large['seconds'] / warm['seconds']:.1f}×"]
        yield [name.format(usual), *times, f"{warm['megabytes']:.0f}", f"{large['megabytes']:.0f}"]


def commands(folder: Path, device: str) -> Iterator[list[Any]]:
    yield ["`augtta --help`", min(run("-m", "augtta", "--help")[0] for _ in range(5))]
    precision = "bfloat16" if device == "cpu" else "float16"
    for title, arguments in [
        ("a script with a DataLoader and `TenCrop`", ["benchmarks.ten_crop_script", folder, device]),
        ("`augtta predict`", ["augtta", "predict", folder, "--device", device, "--precision", precision]),
        (
            "`augtta predict --adaptive`",
            ["augtta", "predict", folder, "--device", device, "--precision", precision, "--adaptive"],
        ),
    ]:
        yield [title, min(run("-m", *arguments)[0] for _ in range(2))]


def tables(options: argparse.Namespace) -> Iterator[Table]:
    header = ["", "first call ever (s)", "in a later process (s)", "warm (s)", "at 10× the input", "peak MB", "at 10×"]
    with harness.photo_files(options.photos) as folder:
        yield Table(header, jobs(folder, options.device))
    with harness.photo_files(options.val or options.photos) as folder:
        yield Table(["A whole command", "seconds"], commands(folder, options.device))
