"""``augtta predict`` with ten crops in float32, as a whole command, beside a plain script and a tuned one."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.harness import Table

MODELS = {"ResNet-50": "resnet50.a1_in1k", "EfficientNet-B0": "efficientnet_b0.ra_in1k"}
TARGETS = {"all views": ([], 1.8), "early exit": (["--adaptive"], 5.0)}
IMAGES_A_SECOND = 160
"""For each of ``--seconds``. Set-up weighs less in a longer run, and the targets are for hundreds of images."""


def run(module: str, *arguments: Any) -> tuple[float, str]:
    """A Python process's seconds and its messages."""
    start = time.perf_counter()
    command = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return time.perf_counter() - start, done.stderr


def rows(folder: Path, device: str, only: str) -> Iterator[list[Any]]:
    for title, model in MODELS.items():
        if only not in title:
            continue
        options = "--model", model, "--device", device, "--precision", "float32", "--tta", "10crop"
        run("augtta", "predict", min(folder.iterdir()), *options)  # downloads the weights and compiles the kernels
        script = "benchmarks.ten_crop_script", folder, device, "--model", model, "--float32"
        plain, _ = run(*script, "--plain")
        tuned, _ = run(*script)
        for name, (more, target) in TARGETS.items():
            ours, messages = run("augtta", "predict", folder, *options, *more)
            form = re.search(r"^Form +(.*?)(?: at |,| \(|$)", messages, re.MULTILINE)[1]
            ratios = f"**{plain / ours:.2f}×**", f"{target:g}×", f"{tuned / ours:.2f}×"
            yield [f"{title}, {name}", form, ours, plain, tuned, *ratios]


def tables(options: argparse.Namespace) -> Iterator[Table]:
    count = max(round(IMAGES_A_SECOND * options.seconds), 1)
    header = ["form", "augtta", "plain script", "tuned script", "plain / augtta", "target", "tuned / augtta"]
    with harness.photo_files(options.val or options.photos) as photos, tempfile.TemporaryDirectory() as folder:
        for index, path in enumerate(map(Path, harness.paths(photos, count))):
            shutil.copyfile(path, Path(folder, f"{index}{path.suffix}"))
        yield Table([f"Seconds for {count:,} images", *header], rows(Path(folder), options.device, options.only))
