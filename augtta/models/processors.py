"""The test transform of a Hugging Face image processor, measured on probe images.

Its settings do not tell: the same ``size`` is the crop to one processor, the resize to another, and unused by a third.
"""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from augtta.models.preprocessing import Preprocessing, Size, within_limits
from augtta.plan.sizes import with_short_side

_FILTERS = {
    Image.Resampling.NEAREST: "nearest",
    Image.Resampling.BILINEAR: "bilinear",
    Image.Resampling.BICUBIC: "bicubic",
}
_WIDE = 768, 1024
_TALL = 1280, 896
_SHAPES = np.array([(333, 517), (500, 375), (301, 443), (427, 599), (150, 470), (811, 203)])
_MULTIPLES = (1, 8, 14, 16, 32, 64)
_WAVELENGTH = 48
"""In pixels of the result, if it shows the whole probe. Filters leave so long a wave nearly as it is."""


def measure(processor: Any, channels: int, model_size: int | Size | None) -> Preprocessing:
    """Raises if the processor does anything but resize, crop the centre and normalise."""
    mean, std = _statistics(processor, channels)
    size, resize = _geometry(processor, channels, _WIDE, mean, std)
    tall_size, tall_resize = _geometry(processor, channels, _TALL, mean, std)
    if (resize, tall_resize) == (_WIDE, _TALL):  # nothing is resized
        return Preprocessing(mean=mean, std=std).override(size if size == tall_size else model_size)
    if size != tall_size:
        raise _unsupported("gives each image a size of its own")
    found = Preprocessing(size, resize, True, _filter_of(processor), mean, std)
    if resize == tall_resize:
        return found
    side = resize[0]
    long_sides = resize[1] - side * _WIDE[1] / _WIDE[0], tall_resize[0] - side * _TALL[0] / _TALL[1]
    if tall_resize[1] != side or max(map(abs, long_sides)) > 1.5:
        raise _unsupported("resizes neither the short side nor both sides to a fixed length")
    return replace(found, resize=(side, side), squash=False)


def measure_whole(processor: Any) -> Preprocessing:
    """For a segmenter or a detector. Raises if the processor does anything but resize and normalise."""
    mean, std = _statistics(processor, 3)
    size, resize = _geometry(processor, 3, _WIDE, mean, std)
    if size != resize:
        raise _unsupported("crops the image")
    plain = Preprocessing(interpolation=_filter_of(processor), mean=mean, std=std)
    sizes = np.array([_process(processor, np.zeros((*probe, 3))).shape[:2] for probe in _SHAPES])
    if (sizes == size).all():
        return replace(plain, resize=size, squash=True)
    # Its settings name the candidates, and the probes choose among them.
    side, longest = (dict(processor.size).get(name) for name in ("shortest_edge", "longest_edge"))
    resizes = [replace(plain, resize=(side, side), longest=limit) for limit in (longest, None) if side]
    for found, multiple, round_down in itertools.product([plain, *resizes], _MULTIPLES, (False, True)):
        resized = with_short_side(_SHAPES, found.resize[0]) if found.resize else _SHAPES
        errors = np.abs(within_limits(resized, found.longest, 1, multiple, round_down) - sizes).max(1)
        # At the limit, a processor's floats may fall just short of a whole number, and lose a step.
        if (errors <= np.where(resized.max(1) > (found.longest or np.inf), multiple, 1)).all():
            return replace(found, multiple=multiple, round_down=round_down)
    raise _unsupported("resizes neither the short side nor both sides to a fixed length")


def _filter_of(processor: Any) -> str:
    if (interpolation := _FILTERS.get(getattr(processor, "resample", Image.Resampling.BILINEAR))) is None:
        raise _unsupported("resizes with a filter other than nearest, bilinear and bicubic")
    return interpolation


def _process(processor: Any, pixels: np.ndarray) -> np.ndarray:
    """(H,W,C) from (H,W,C) levels."""
    levels = np.rint(pixels).astype(np.uint8)
    image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
    batch = processor(images=image, return_tensors="pt")["pixel_values"]
    if batch.ndim != 4 or batch.shape[:2] != (1, pixels.shape[2]):
        raise _unsupported(f"turns one image into a tensor of {tuple(batch.shape)}")
    return batch[0].permute(1, 2, 0).double().numpy()


def _statistics(processor: Any, channels: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    def centre_of(colour: Any) -> np.ndarray:
        result = _process(processor, np.full((*_WIDE, channels), colour))
        return result[len(result) // 2, result.shape[1] // 2]

    black, white = centre_of(0), centre_of(255)
    std = 1 / (white - black)
    mean = -black * std
    colour = np.array([200, 100, 30][:channels])
    if not np.allclose(255 * (centre_of(colour) * std + mean), colour, atol=1):
        raise _unsupported("changes the order of the channels, or their colours")
    return _rounded(mean), _rounded(std)


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    """Without float32's rounding error, and without the sign of a zero."""
    return tuple(float(f"{value:.6g}") + 0.0 for value in values)


def _geometry(
    processor: Any, channels: int, probe: Size, mean: tuple[float, ...], std: tuple[float, ...]
) -> tuple[Size, Size]:
    """The size of the result, and the size to which an image of the size ``probe`` was resized before the crop."""
    height, width, _ = _process(processor, np.zeros((*probe, channels))).shape
    resized = []
    for axis, side in enumerate((height, width)):
        cycles = side / _WAVELENGTH
        levels = 255 * _wave(np.arange(probe[axis]), probe[axis], cycles)
        pixels = np.broadcast_to(np.expand_dims(levels, 1 - axis)[..., None], (*probe, channels))
        crop = _process(processor, pixels)[..., 0] * std[0] + mean[0]
        resized.append(_resized_length(crop.mean(1 - axis), cycles))
    return (height, width), (resized[0], resized[1])


def _wave(places: np.ndarray, length: Any, cycles: float) -> np.ndarray:
    """A sine about the middle of a side. In 8 bits, a ramp would be too shallow to tell 256 pixels from 257."""
    return 0.5 + 0.5 * np.sin(2 * np.pi * cycles * ((places + 0.5) / length - 0.5))


def _resized_length(crop: np.ndarray, cycles: float) -> int:
    """The length of the wave that ``crop`` is the centre of."""
    lengths = np.arange(len(crop), 2 * max(len(crop), *_TALL))[:, None]
    margins = lengths - len(crop)
    starts = np.stack([margins // 2, (margins + 1) // 2])  # libraries round an odd margin either way
    errors = np.abs(_wave(starts + np.arange(len(crop)), lengths, cycles) - crop).mean(2).min(0)
    if errors.min() > 4 / 255:  # the nearest filter comes to 2
        raise _unsupported("pads the image, or crops it off centre")
    return int(lengths[errors.argmin(), 0])


def rounds_crop_down(processor: Any, found: Preprocessing) -> bool:
    """Whether the crop starts at half an odd margin rounded down, and not to the even pixel as torchvision's does.

    It compares with Pillow on noise, and so raises if the processor differs from ``found`` in any pixel's place.
    """
    assert found.mean is not None
    assert found.std is not None
    height, width = found.size or (64, 64)
    resized = found.resize or (height + 3, width + 3)
    if not found.squash:  # a margin of 4n + 3 tells the roundings apart
        resized = resized[0], resized[1] + (width + 3 - resized[1]) % 4
    shape = np.multiply(resized, 2 if found.resize else 1)
    noise = np.random.default_rng(0).integers(0, 256, (*shape, len(found.mean)), np.uint8)
    levels = 255 * (_process(processor, noise) * found.std + found.mean)
    resample = Image.Resampling[found.interpolation.upper()]
    planes = [Image.fromarray(plane).resize(resized[::-1], resample) for plane in noise.transpose(2, 0, 1)]
    whole = np.dstack([np.asarray(plane) for plane in planes])
    halves = np.subtract(resized, levels.shape[:2]) / 2
    for rounding in (np.floor, np.rint):
        top, left = rounding(halves).astype(int)
        crop = whole[top:, left:][: levels.shape[0], : levels.shape[1]]
        if crop.shape == levels.shape and np.abs(crop - levels).mean() < 1:
            return rounding is np.floor
    raise _unsupported("does not resize and crop as Pillow does")


class UnsupportedProcessorError(ValueError):
    """A processor does more than resize, crop the centre and normalise."""

    finding: str
    """What, as a clause."""


def _unsupported(what: str) -> UnsupportedProcessorError:
    error = UnsupportedProcessorError(
        f"its processor {what}, which augtta's views cannot do. "
        "Wrap the model in a module that does so, and name it as module:function."
    )
    error.finding = what
    return error
