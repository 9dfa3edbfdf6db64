"""Pipelines that public projects use, converted, beside their own libraries."""

import argparse
import runpy
import statistics
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import albumentations as A
import kornia.augmentation as K
import numpy as np
import torch
from albumentations.core.bbox_utils import convert_bboxes_from_albumentations
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import augtta
from augtta.doctor.racing import each, race
from benchmarks import public_pipelines
from benchmarks.harness import Table, photos

_COUNT = 32
_OBJECTS = 8
Calls = tuple[Callable[[], Any], Callable[[], Any]]


def _arrays(options: argparse.Namespace, channels: int, large: bool) -> list[np.ndarray]:
    images = photos(options.photos, _COUNT, [1024, 1024] if large else [480, 640])
    bands = [channel % 3 for channel in range(channels)]
    return [image.expand(3, -1, -1)[bands].permute(1, 2, 0).contiguous().numpy() for image in images]


def _boxes(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    corners = rng.uniform(0, 0.6, (_OBJECTS, 2))
    return np.hstack([corners, corners + rng.uniform(0.1, 0.4, (_OBJECTS, 2))]) * (width, height, width, height)


def _albumentations(task: str, source: A.Compose, aug: augtta.Pipeline, images: list[np.ndarray]) -> Calls:
    rng = np.random.default_rng(0)
    samples: list[dict[str, Any]] = []
    for image in images:
        height, width, _ = image.shape
        sample: dict[str, Any] = {"image": image}
        if task == "seg":
            sample["mask"] = image[..., 0] // 32
            sample |= {key: sample[role] for key, role in source.additional_targets.items() if role in sample}
        if task == "det":
            params = source.processors["bboxes"].params
            shares = _boxes(height, width, rng) / (width, height, width, height)
            boxes = convert_bboxes_from_albumentations(shares, params.format, (height, width))
            sample |= {"bboxes": boxes.astype(np.float32), params.label_fields[0]: list(range(_OBJECTS))}
        if task == "kp":
            sample["keypoints"] = _boxes(height, width, rng)[:, :2].astype(np.float32)
        samples.append(sample)
    batch = {key: [sample[key] for sample in samples] for key in samples[0]}
    return each(lambda sample: source(**sample), samples), lambda: aug(**batch)


def _kornia(task: str, source: K.AugmentationSequential, aug: augtta.Pipeline, images: list[np.ndarray]) -> Calls:
    stacked = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous()
    batch = {"image": stacked.float() / (1 if aug.units == "raw" else 255)}
    if task == "seg":
        batch["mask"] = (stacked[:, :1] // 32).long()
    if source.data_keys is None:
        return lambda: source(dict(batch)), lambda: aug(batch)
    return lambda: source(*batch.values(), data_keys=["input", "mask"][: len(batch)]), lambda: aug(batch)


def _torchvision(task: str, source: Any, aug: augtta.Pipeline, images: list[np.ndarray]) -> Calls:
    """v2 gets tensors, on which it is faster, unless it starts from PIL images."""
    ops = [type(op).__name__ for op in getattr(source, "transforms", ())]
    from_pillow = not isinstance(source, v2.Compose) or {"ToTensor", "PILToTensor"} & {*ops}
    inputs = [Image.fromarray(image.squeeze()) if from_pillow else v2.functional.to_image(image) for image in images]
    if task == "cls":
        return each(source, inputs), lambda: aug(inputs)
    rng = np.random.default_rng(0)
    targets: list[Any] = [tv_tensors.Mask(image[..., 0] // 32) for image in images]
    if task == "det":
        size = images[0].shape[:2]
        boxes = (torch.tensor(_boxes(*size, rng)).float() for _ in images)
        typed = (tv_tensors.BoundingBoxes(own, format="XYXY", canvas_size=size) for own in boxes)
        targets = [{"boxes": own, "labels": torch.arange(_OBJECTS)} for own in typed]
    return each(lambda pair: source(*pair), list(zip(inputs, targets, strict=True))), lambda: aug(inputs, targets)


def _rows(options: argparse.Namespace, collection: Mapping[str, Any], gains: list[float]) -> Iterator[list[Any]]:
    for name, make in collection["PIPELINES"].items():
        if options.only not in name:
            continue
        source = make()
        aug = augtta.Pipeline.convert(make(), seed=0)
        images = _arrays(options, collection["CHANNELS"].get(name, 3), name in collection["LARGE"])
        library = _albumentations if isinstance(source, A.BaseCompose) else _torchvision
        library = _kornia if isinstance(source, K.AugmentationSequential) else library
        theirs, ours = library(name.partition("_")[0], source, aug, images)
        seconds = race({"theirs": theirs, "ours": ours}, options.seconds)
        gains.append(seconds["theirs"] / seconds["ours"])
        yield [f"`{name}`", *(seconds[who] / _COUNT * 1e6 for who in ("theirs", "ours")), f"{gains[-1]:.1f}×"]
    if gains:
        doubled = sum(gain >= 2 for gain in gains)
        summary = f"Median; {doubled} of {len(gains)} reach 2×, and the lowest is {min(gains):.1f}×"
        yield [summary, "", "", f"{statistics.median(gains):.1f}×"]


def tables(options: argparse.Namespace) -> Iterator[Table]:
    torch.set_num_threads(1)
    collections = [runpy.run_path(str(options.pipelines))] if options.pipelines else []
    for collection in (*collections, vars(public_pipelines)):
        yield Table(["Pipeline", "Its own library (µs)", "augtta (µs)", "Gain"], _rows(options, collection, []))
