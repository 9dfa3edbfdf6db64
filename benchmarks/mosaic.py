"""Mosaic with an affine and boxes, beside Albumentations' Mosaic and Affine."""

import argparse
import functools
from collections.abc import Iterator
from typing import Any

import albumentations as A
import kornia.augmentation as K
import numpy as np
import torch

import augtta
from augtta.doctor.racing import each, race
from benchmarks import harness
from benchmarks.harness import Table
from benchmarks.peers import MEAN, STD

SIDE = 640
BOXES = 8


def recipes() -> Iterator[tuple[str, augtta.Pipeline, A.Compose]]:
    """Both scale each photo to about `SIDE`, and end with normalised floats of that size."""
    for name, side, degrees in [
        ("Mosaic, scale and shift", SIDE, 0),
        ("Mosaic, scale, shift and turn", SIDE, 10),
        ("Mosaic of twice the size, scale, shift and crop", 2 * SIDE, 0),
    ]:
        shift = 0.1 * SIDE / side
        ours = augtta.Pipeline(
            augtta.Mosaic(side, scale=SIDE / side),
            augtta.Affine(degrees, (0.5, 1.5), translate_x=shift, translate_y=shift, p=1),
            K.CenterCrop(SIDE),
            K.Normalize(MEAN, STD),
            antialias=False,
            min_visibility=0.1,
        )
        theirs = [
            A.Mosaic(target_size=(side, side), cell_shape=(SIDE, SIDE), fit_mode="contain", p=1),
            A.Affine((0.5, 1.5), (-shift, shift), rotate=(-degrees, degrees), keep_ratio=True, p=1),
            *([A.CenterCrop(SIDE, SIDE)] if side > SIDE else []),
            A.Normalize(MEAN, STD),
        ]
        yield name, ours, A.Compose(theirs, A.BboxParams("pascal_voc", min_visibility=0.1))


def rows(options: argparse.Namespace) -> Iterator[list[Any]]:
    photos = harness.photos(options.photos, 16, [480, SIDE])
    starts = np.random.default_rng(0).uniform(0, 0.4, (len(photos), BOXES, 2))
    boxes = np.float32(np.concatenate([starts, starts + 0.3], 2) * (SIDE, 480, SIDE, 480))
    labels = np.arange(BOXES, dtype=np.float32)
    samples = [
        {"image": photo.permute(1, 2, 0).numpy(), "bboxes": np.column_stack([own, labels])}
        for photo, own in zip(photos, boxes, strict=True)
    ]
    with_partners = [
        sample | {"mosaic_metadata": [samples[index - back] for back in (1, 2, 3)]}
        for index, sample in enumerate(samples)
    ]
    batch = {
        "image": [photo.to(options.device) for photo in photos],
        "boxes": list(boxes),
        "box_labels": [labels] * len(photos),
    }
    for name, ours, theirs in recipes():
        contenders = {
            "augtta": functools.partial(ours, batch),
            "Albumentations": each(lambda sample, theirs=theirs: theirs(**sample), with_partners),
        }
        own, other = race(contenders, options.seconds, options.device).values()
        yield [name, own / len(photos) * 1e6, other / len(photos) * 1e6, f"{other / own:.1f}×"]


def tables(options: argparse.Namespace) -> Iterator[Table]:
    torch.set_num_threads(1)
    yield Table(["µs an image", "augtta", "Albumentations", "Albumentations / augtta"], rows(options))
