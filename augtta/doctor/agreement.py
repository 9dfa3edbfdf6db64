"""Holding each executor to the reference on the CPU, and each decoder to Pillow."""

import functools
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor, nn

from augtta.checks import summary
from augtta.data import gpu_decoding
from augtta.data.decoding import decode, open_image
from augtta.data.transfer import send
from augtta.devices import CPU, move
from augtta.doctor.samples import as_jpeg, photo
from augtta.executors import backends
from augtta.ops import LensDistortion
from augtta.pipeline.config import presets
from augtta.pipeline.core import Pipeline
from augtta.pixels import from_pillow
from augtta.tta.wrapper import TTA

_SIZES = ((75, 100), (101, 67), (64, 64), (90, 121))
_SIDE = 48
_CLOSE = 0.5 / 255
_FAR_SHARE = 0.002
"""Of values that may be more than `_CLOSE` apart: rounding can move a few across a threshold or a mask's edge."""

Case = Callable[[str, torch.device], list[Tensor]]
"""From a back end and a device to results."""


@dataclass(frozen=True)
class Check:
    """One comparison. A ``difference`` of None means that it failed with the error ``note``."""

    subject: str
    case: str
    difference: float | None
    limit: float
    note: str

    @property
    def passed(self) -> bool:
        return self.difference is not None and self.difference <= self.limit


def check_executors(device: torch.device) -> Iterator[Check]:
    """All that can run on the CPU and on ``device``."""
    choice = backends.choose(device)
    if choice.wrong_pixels:
        yield Check(f"triton on {device}", "first use", None, 0, choice.reason)
    places = [(backends.choose(CPU).backend, CPU), (choice.backend, device), ("torch", device)]
    cases: dict[str, Case] = {f"preset {name}": functools.partial(_preset, name) for name in presets()}
    cases |= {"masks, boxes and keypoints": _targets}
    cases |= {f"views {name}": functools.partial(_views, name) for name in ("10crop", "d4", "multiscale")}
    for backend, place in dict.fromkeys(places):
        for case, job in cases.items() if (backend, place) != ("torch", CPU) else ():
            measure = functools.partial(_share_apart, job, backend, place)
            yield _check(f"{backend} on {place}", case, measure, _FAR_SHARE, "of values over half a level apart")


def check_decoders(device: torch.device) -> Iterator[Check]:
    """The CPU's, and the GPU's if it runs."""
    places = {"simplejpeg on cpu": CPU}
    if device.type == "cuda" and gpu_decoding.gpu_decoder_fault(device) in (None, gpu_decoding.WRONG_PIXELS):
        places[f"torchcodec on {device}"] = device
    image = photo(0, 150, 203)
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    files = {
        "colour": as_jpeg(image),
        "full chroma": as_jpeg(image, subsampling=0),
        "grey": as_jpeg(image.convert("L")),
        "progressive": as_jpeg(image, progressive=True),
        "turned by EXIF": as_jpeg(image, exif=turned),
    }
    for subject, place in places.items():
        for case, data in files.items():
            measure = functools.partial(_levels_apart, data, place)
            yield _check(subject, f"{case} JPEG", measure, gpu_decoding.LEVELS_APART, "levels apart on average")


def _check(subject: str, case: str, measure: Callable[[], float], limit: float, unit: str) -> Check:
    try:
        return Check(subject, case, measure(), limit, unit)
    except Exception as error:  # the other checks are still owed
        return Check(subject, case, None, limit, summary(error))


def _share_apart(job: Case, backend: str, device: torch.device) -> float:
    shares = []
    for got, want in zip(job(backend, device), job("torch", CPU), strict=True):
        if got.shape != want.shape:
            raise ValueError(f"a result has the shape {tuple(got.shape)}, and not {tuple(want.shape)}")
        close = (move(got, CPU).float() - want.float()).abs() <= _CLOSE
        shares.append(int((~close).sum()) / max(close.numel(), 1))
    return max(shares)


def _levels_apart(data: bytes, device: torch.device) -> float:
    file = open_image(data)
    got = None if device == CPU else gpu_decoding.decode_on_gpu([file], 3, device)[0]
    got = decode(file) if got is None else move(got, CPU)  # a loader, too, gives the CPU what the GPU refuses
    want = from_pillow(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))
    return float((got.float() - want).abs().mean())


def _images(device: torch.device) -> list[Tensor]:
    return [move(from_pillow(photo(seed, *size)), device) for seed, size in enumerate(_SIZES)]


def _preset(name: str, backend: str, device: torch.device) -> list[Tensor]:
    pipeline = Pipeline.load(name, size=_SIDE, mean=(0.0,), std=(1.0,), seed=0, backend=backend)
    return [pipeline(_images(device)) for _ in range(2)]


def _targets(backend: str, device: torch.device) -> list[Tensor]:
    ops = K.RandomResizedCrop((_SIDE, _SIDE), (0.5, 1.0)), K.RandomRotation(20.0, p=1), LensDistortion(p=0.5)
    masks = [torch.from_numpy(np.indices(size).sum(0) // 16) for size in _SIZES]
    batch: dict[str, Any] = {
        "image": _images(device),
        "mask": send(masks, device),
        "boxes": [torch.tensor([[10.0, 12, 50, 55]])] * len(_SIZES),
        "keypoints": [torch.tensor([[[30.0, 35], [40, 20]]])] * len(_SIZES),
    }
    out = Pipeline(*ops, K.RandomHorizontalFlip(), mask_fill=255, seed=0, backend=backend)(batch)
    return [out["image"], out["mask"], *out["boxes"], *out["keypoints"]]


def _views(name: str, backend: str, device: torch.device) -> list[Tensor]:
    """The mean and the spread over views of each pixel that a model would see."""
    preprocessing: dict[str, Any] = {"size": _SIDE, "resize": 56, "mean": 0, "std": 1}
    result = TTA(nn.Identity(), name, task="regression", backend=backend, **preprocessing).predict(_images(device))
    return [result.mean, result.std]
