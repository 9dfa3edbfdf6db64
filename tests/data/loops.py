"""What the loader's tests share."""

import io

import numpy as np
import torch
from PIL import Image

from augtta import ImageLoader, Pipeline
from augtta.data.samples import read_sample


def heavy(seed=0):
    return Pipeline.load("heavy", size=16, seed=seed)


def make(data, pipeline=None, **options):
    return ImageLoader(data, pipeline or heavy(), **{"batch_size": 5, "shuffle": True, "seed": 0} | options)


def epochs(loader, count=3):
    return [batch for _ in range(count) for batch in loader]


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def samples(data, **options):
    source = ImageLoader(data, **options).dataset
    return [read_sample(source, index) for index in range(len(source))]


def encoded(pixels, format="PNG", orientation=None, **options):
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(np.asarray(pixels))
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
