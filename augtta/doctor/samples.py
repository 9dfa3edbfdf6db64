"""Made-up photos, so that the doctor needs no data."""

import io
from typing import Any

import numpy as np
from PIL import Image


def photo(seed: int, height: int, width: int) -> Image.Image:
    """Patches of colour under finer detail. At 375×500 its JPEG is about as large as one of ImageNet's."""
    generator = np.random.default_rng(seed)
    patches = Image.fromarray(generator.integers(0, 256, (6, 8, 3), np.uint8))
    detail = Image.fromarray(generator.integers(0, 256, (height // 2, width // 2), np.uint8)).convert("RGB")
    layers = (layer.resize((width, height), Image.Resampling.BICUBIC) for layer in (patches, detail))
    return Image.blend(next(layers), next(layers), 0.25)


def as_jpeg(image: Image.Image, **options: Any) -> bytes:
    """The file's contents. ``options`` are Pillow's."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=90, **options)
    return buffer.getvalue()
