"""The fixed cost of a call: the host's time for a GPU's batch, and one small image on the CPU."""

import argparse
import functools
from collections.abc import Iterator
from unittest import mock

import torch

import augtta
from augtta.doctor.racing import race
from augtta.executors import backends, cuda
from benchmarks import harness, peers
from benchmarks.harness import Table


class NoKernel:
    """Takes a launch, and does nothing."""

    def __getitem__(self, grid: tuple[int, ...]) -> object:
        return lambda *arguments: None


def host_times(seconds: float) -> list[float]:
    """All that the host does for 256 images but for the launches. The output is tiny, since it lies in RAM here."""
    images = torch.zeros(1, 3, 375, 500, dtype=torch.uint8).expand(256, -1, -1, -1)
    calls = {recipe: functools.partial(augtta.Pipeline.load(recipe, size=4), images) for recipe in peers.RECIPES}
    with (
        mock.patch.multiple(cuda.kernels, resample=NoKernel(), resume=NoKernel(), measure=NoKernel()),
        mock.patch.object(cuda, "execute", lambda images, run: cuda._launch(images, run, images.device)),
        mock.patch.dict(backends._chosen, {images.device: backends.Choice("triton", "its launches are stubbed")}),
    ):
        return [1e6 * time for time in race(calls, seconds).values()]


def one_image(recipe: str, image: torch.Tensor, seconds: float) -> dict[str, float]:
    compose, array = peers.albumentations(recipe, antialias=True, size=64), image.permute(1, 2, 0).numpy()
    ours = functools.partial(augtta.Pipeline.load(recipe, size=64), image)
    return race({"augtta": ours, "Albumentations": functools.partial(compose, array)}, seconds)


def tables(options: argparse.Namespace) -> Iterator[Table]:
    torch.set_num_threads(1)
    (image,) = harness.photos(options.photos, 1, [96, 96])
    times = [one_image(recipe, image, options.seconds) for recipe in peers.RECIPES]
    rows = [
        ["the host, for 256 images on a GPU", *host_times(options.seconds)],
        *([f"{name}, one image of 96×96 to 64×64", *(1e6 * own[name] for own in times)] for name in times[0]),
        ["**Albumentations / augtta**", *(f"**{own['Albumentations'] / own['augtta']:.1f}×**" for own in times)],
    ]
    yield Table(["µs a call", *peers.RECIPES], rows)
