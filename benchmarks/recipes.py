"""The `resnet`, `standard` and `heavy` recipes on decoded images, beside Kornia, torchvision and Albumentations."""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

import augtta
from augtta.doctor.racing import each, race
from benchmarks import harness, peers
from benchmarks.harness import Table

Contenders = dict[str, Callable[[], Any]]


def in_lists(images: list[Tensor]) -> list[list[Tensor]]:
    return [images[start : start + 64] for start in range(0, len(images), 64)]


def filtering_alike(recipe: str, images: list[Tensor]) -> Contenders:
    """augtta and the fast peers, with antialiasing and without."""
    arrays = [image.permute(1, 2, 0).numpy() for image in images]
    lists = in_lists(images)
    contenders = {}
    for antialias, kind in ((True, "antialiased"), (False, "plain")):
        contenders |= {
            f"augtta, {kind}": each(augtta.Pipeline.load(recipe, antialias=antialias), lists),
            f"Albumentations, {kind}": each(peers.albumentations(recipe, antialias), arrays),
            f"torchvision, {kind}": each(peers.torchvision(recipe, antialias), images),
        }
    return contenders


def on_cpu(recipe: str, images: list[Tensor], stacked: Tensor) -> Contenders:
    batches = [(batch, torch.zeros(len(batch))) for batch in in_lists(images)]
    wrapped = augtta.wrap(batches, augtta.Pipeline.load(recipe), "cpu")
    return filtering_alike(recipe, images) | {
        "Kornia, plain": each(peers.kornia(recipe, "slice"), stacked.split(16)),
        "augtta through wrap": each(len, wrapped),
        "augtta, one image a call": each(augtta.Pipeline.load(recipe), images),
    }


def on_gpu(recipe: str, images: list[Tensor], stacked: Tensor) -> Contenders:
    callers = {
        "augtta, bfloat16": augtta.Pipeline.load(recipe, dtype=torch.bfloat16, channels_last=True),
        "augtta, float32": augtta.Pipeline.load(recipe),
        "augtta, float32, plain": augtta.Pipeline.load(recipe, antialias=False),
        "Kornia, plain": peers.kornia(recipe, "resample"),
        "Kornia, plain, compiled": torch.compile(peers.kornia(recipe, "resample")),
        "torchvision, one draw a batch": peers.torchvision(recipe, True),
    }
    per_sample = {"torchvision, a draw an image": each(peers.torchvision(recipe, True), stacked)}
    return {name: functools.partial(call, stacked) for name, call in callers.items()} | per_sample


def peak_megabytes(call: Callable[[], Any]) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def tables(options: argparse.Namespace) -> Iterator[Table]:
    gpu = options.device != "cpu"
    torch.set_num_threads(1)
    images = harness.photos(options.photos, 256 if gpu else 192)
    stacked = torch.stack([resize(image, [375, 500]) for image in images]).to(options.device)
    fields = [(on_gpu if gpu else on_cpu)(recipe, images, stacked) for recipe in peers.RECIPES]
    times = [race(field, options.seconds, options.device) for field in fields]
    if gpu:
        rows = [
            [name, *(len(images) / own[name] for own in times), peak_megabytes(fields[-1][name])] for name in times[0]
        ]
        yield Table(["Images a second", *peers.RECIPES, "heavy's peak MB"], rows)
    else:
        yield Table(["µs an image", *peers.RECIPES], cpu_rows(times, len(images)))


def cpu_rows(times: list[dict[str, float]], count: int) -> list[list[Any]]:
    """From each recipe's seconds for ``count`` images: microseconds an image, and the ratios to the fastest peer."""
    rows = [[name, *(own[name] / count * 1e6 for own in times)] for name in times[0]]
    for kind in ("antialiased", "plain"):
        fastest = [
            min(time for name, time in own.items() if name.endswith(kind) and "augtta" not in name) for own in times
        ]
        rows.append(
            [
                f"**fastest peer / augtta, {kind}**",
                *(f"**{peer / own[f'augtta, {kind}']:.1f}×**" for peer, own in zip(fastest, times, strict=True)),
            ]
        )
    return rows
