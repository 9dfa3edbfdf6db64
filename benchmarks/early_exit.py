"""Whether early exit keeps the class, for models that are timid, overconfident, or often wrong."""

import argparse
from collections.abc import Iterator

import torch

import augtta
from augtta.data.folders import walk
from augtta.tta import early_exit
from augtta.tta.merging import Merge
from benchmarks.harness import Table

SIZES = (224, 112)


def cell(logits: torch.Tensor) -> str:
    """From (B,10,1,K) logits. The images on which the spread is measured count with all of their views."""
    weights = torch.full(logits.shape[1:3], 1 / logits.shape[1]).numpy()
    taken = early_exit.rounds_taken(logits, weights, Merge("softmax"), early_exit.AUTO)
    taken[: early_exit.MEASURED_IMAGES] = logits.shape[1]
    classes = logits[:, :, 0].softmax(2).cumsum(1).argmax(2)
    same = classes.gather(1, taken[:, None] - 1) == classes[:, -1:]
    return f"{100 * same.float().mean():.2f}%, {taken.float().mean():.1f}"


def tables(options: argparse.Namespace) -> Iterator[Table]:
    if not (folder := options.val or options.photos):
        return
    model = augtta.load_model("resnet18.tv_in1k").to(options.device, memory_format=torch.channels_last)
    loader = augtta.ImageLoader([folder / name for name in walk(folder)][:5000], device=options.device)
    tables = [augtta.TTA(model, size=size, precision="bfloat16").view_logits(loader).logits.cpu() for size in SIZES]
    rows = [
        [f"{classes:,} classes, logits × {scale}"]
        + [cell(scale * logits.unflatten(3, (classes, -1)).logsumexp(4)) for logits in tables]
        for classes in (1000, 10, 2)
        for scale in (0.5, 1, 5)
    ]
    yield Table(["Same class as all views, and mean views", *(f"at {size} pixels" for size in SIZES)], rows)
