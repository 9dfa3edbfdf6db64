"""Pipelines with ops that stay in their own library, beside that library."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import albumentations as A
import cv2
import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torchvision import transforms as v1

from augtta import Pipeline
from augtta.doctor.racing import each, race
from benchmarks.harness import Table, photos
from benchmarks.peers import MEAN, STD

COUNT = 32
WARM_UP = 6
"""Calls after which an op knows whether threads pay."""


def _smoothed(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.SMOOTH)


def _vignette(image: np.ndarray, **_: Any) -> np.ndarray:
    falloff = np.outer(*(np.hanning(side + 2)[1:-1].astype(np.float32) for side in image.shape[:2]))
    return (image * (0.5 + falloff[..., None] / 2)).astype(np.uint8)


def _whole(*ops: Any) -> A.Compose:
    """Nothing in it fuses but the normalisation."""
    return A.Compose([*ops, A.Normalize(MEAN, STD)])


def _cropped(*ops: Any) -> A.Compose:
    return _whole(A.RandomResizedCrop((224, 224)), A.HorizontalFlip(), *ops)


def _on_pillow(*ops: Any) -> v1.Compose:
    return v1.Compose([*ops, v1.ToTensor(), v1.Normalize(MEAN, STD)])


PIPELINES: dict[str, Callable[[], Any]] = {
    "rain, snow and shadow": lambda: _whole(A.RandomRain(), A.RandomSnow(), A.RandomShadow()),
    "crop, then one of four kinds of weather": lambda: _cropped(
        A.OneOf([A.RandomRain(), A.RandomSnow(), A.RandomShadow(), A.RandomSunFlare(src_radius=100)], p=0.7)
    ),
    "crop, then snow for one in ten": lambda: _cropped(A.RandomSnow(p=0.1)),
    "crop, then Superpixels": lambda: _cropped(A.Superpixels()),
    "a NumPy function": lambda: _whole(A.Lambda(image=_vignette)),
    "crop, then a NumPy function": lambda: _cropped(A.Lambda(image=_vignette)),
    "two PIL functions": lambda: _on_pillow(v1.Lambda(_smoothed), ImageOps.mirror),
    "crop, then a PIL function": lambda: _on_pillow(v1.RandomResizedCrop(224), v1.Lambda(_smoothed)),
    "a Lanczos rotation, with a mask": lambda: _whole(A.Rotate(interpolation=cv2.INTER_LANCZOS4)),
    "crop, then GridElasticDeform, with a mask": lambda: _cropped(A.GridElasticDeform((4, 4), 5)),
    "RandomGridShuffle, with a mask": lambda: _whole(A.RandomGridShuffle()),
}


def tables(options: argparse.Namespace) -> Iterator[Table]:
    threads = torch.get_num_threads()
    header = ["Images a second", "Own library", "augtta, 1 thread", f"augtta, {threads} threads", "Ratio on 1 thread"]
    yield Table(header, _rows(options, threads))


def _rows(options: argparse.Namespace, threads: int) -> Iterator[list[Any]]:
    arrays = [image.permute(1, 2, 0).numpy() for image in photos(options.photos, COUNT, [375, 500])]
    for name, make in PIPELINES.items():
        if options.only in name:
            seconds = race(_contenders(make(), arrays, "mask" in name, threads), 3 * options.seconds)
            yield [name, *(COUNT / own for own in seconds.values()), f"{seconds['peer'] / seconds['one']:.2f}×"]


def _contenders(source: Any, arrays: list[np.ndarray], masked: bool, threads: int) -> dict[str, Callable[[], Any]]:
    pipeline = Pipeline.convert(source, seed=0)
    assert "image by image" in pipeline.explain()
    if isinstance(source, A.Compose):
        samples = [{"image": array} | ({"mask": array[..., 0] // 32} if masked else {}) for array in arrays]
        batch: Any = {key: [sample[key] for sample in samples] for key in samples[0]}
        peer = each(lambda sample: source(**sample), samples)
    else:
        batch = [Image.fromarray(array) for array in arrays]
        peer = each(source, batch)

    def on(count: int, call: Callable[[], Any]) -> Callable[[], Any]:
        def limited() -> Any:
            torch.set_num_threads(count)
            return call()

        return limited

    ours = {"one": on(1, lambda: pipeline(batch)), "all": on(threads, lambda: pipeline(batch))}
    for _ in range(WARM_UP):
        ours["all"]()
    return {"peer": on(1, peer), **ours}
