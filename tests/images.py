"""Small data sets on disk, and other processes to read them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

ROOT = Path(__file__).parent.parent


def write_image(path, seed=0, size=(40, 50), channel=None):
    """Smooth noise, in which ``channel`` is the brightest."""
    pixels = np.random.default_rng(seed).integers(0, 256 if channel is None else 100, (6, 6, 3), np.uint8)
    if channel is not None:
        pixels[..., channel] += 150
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).resize(size[::-1], Image.BICUBIC).save(
        path, "PNG" if path.suffix.lower() == ".png" else "JPEG"
    )
    return path


def write_folder(root, counts):
    """Class n's images are brightest in channel n."""
    for number, (name, count) in enumerate(counts.items()):
        for index in range(count):
            suffix = "png" if index % 4 == 3 else "jpg"
            write_image(
                root / name / f"{index}.{suffix}", 100 * number + index, (40 + index, 60 - 2 * index), number % 3
            )
    return root


def run_python(*arguments, ranks=1, cwd=ROOT, gpus=None, environment=None):
    """Run Python, under torchrun if there are several ranks, and return what it printed.

    The job takes ``gpus``, by default one for each rank. On a machine that has too few, it runs on the CPU.
    """
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nnodes=1",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
    ]
    command = [sys.executable, *(launcher if ranks > 1 else []), *map(str, arguments)]
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"} | (environment or {})
    if torch.cuda.device_count() < (gpus or ranks):
        environment["CUDA_VISIBLE_DEVICES"] = ""
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout
