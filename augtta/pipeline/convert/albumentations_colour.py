"""Albumentations' transforms of pixel values as Kornia modules."""

from typing import Any

import cv2
import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta import ops
from augtta.ops.counterparts import AutoContrast
from augtta.pipeline.convert.conversion import Conversion, Converter, require
from augtta.pipeline.convert.settings import Settings
from augtta.pipeline.foreign import WHITE
from augtta.primitives.neighbourhoods import MAX_TILES

_FILTERS = {cv2.INTER_NEAREST: "nearest", cv2.INTER_LINEAR: "bilinear", cv2.INTER_CUBIC: "bicubic"}
_NOISES = {"random": "uniform", "random_uniform": "uniform_colour"}
_EPSILON = 1e-4
_LARGEST_SCORE = 20
"""Both as in its normalisation of single images."""


def _clipping(converter: Converter) -> Converter:
    """For an op that Albumentations limits to the range from black to white, also where the values are raw."""

    def convert(t: Settings, c: Conversion) -> list[nn.Module]:
        made = converter(t, c)
        require(not (c.raw and c.form == "int16"), "")
        return [*(made if isinstance(made, list) else [made]), *[ops.Clip(0, c.white)] * c.raw]

    return convert


def _of_white(c: Conversion, shares: Any) -> tuple[float, float]:
    low, high = shares
    return low * c.white, high * c.white


def _normalise(t: Settings, c: Conversion) -> list[nn.Module]:
    c.depends_on_form(t.name)
    if t.normalization != "standard":
        return _normalise_each(t, c)
    mean, std = (np.ravel(values) * t.max_pixel_value * c.unit for values in (t.mean, t.std))
    in_shares = np.max(t.mean) <= 1 and np.max(t.std) <= 2
    meant = {1: "float32", 255: "uint8", 65535: "uint16"}.get(t.max_pixel_value)
    if c.as_given and meant and in_shares and t.max_pixel_value != WHITE[c.form]:
        c.doubt(t.name, f"has max_pixel_value={t.max_pixel_value:g}", meant)
    elif c.as_given and WHITE[c.form] == 255 and (t.max_pixel_value > 255 or np.max(t.mean) > 255):
        c.doubt(t.name, "has numbers above 255", "uint16")
    elif c.as_given and c.form == "float" and 1 < mean.min() <= mean.max() <= 255:
        c.doubt(t.name, f"has a mean of up to {mean.max():g}", "uint8")
    require(std.min() > 0, "std")
    c.becomes("float")
    return [K.Normalize(tuple(mean.tolist()), tuple(std.tolist()))]


def _normalise_each(t: Settings, c: Conversion) -> list[nn.Module]:
    t.consume("mean", "std", "max_pixel_value")
    by_range = t.normalization.startswith("min_max")
    op = ops.NormalizePerImage("range" if by_range else "moments", "per_channel" in t.normalization, _EPSILON * c.unit)
    c.becomes("float")
    return [op] if by_range else [op, ops.Clip(-_LARGEST_SCORE, _LARGEST_SCORE)]


def _brightness_contrast(t: Settings, c: Conversion) -> nn.Module:
    require(max(map(abs, t.brightness_limit)) <= 1, "brightness_limit")
    gain = 1 + t.contrast_limit[0], 1 + t.contrast_limit[1]
    shift = _of_white(c, t.brightness_limit) if t.brightness_by_max else tuple(t.brightness_limit)
    return ops.BrightnessContrast(gain, shift, not t.brightness_by_max, p=1)


def _posterize(t: Settings, c: Conversion) -> nn.Module:
    require(isinstance(t.num_bits, tuple), "num_bits")
    return K.RandomPosterize(t.num_bits, p=1)


def _rgb_shift(t: Settings, c: Conversion) -> nn.Module:
    t.consume("r_shift_limit", "g_shift_limit", "b_shift_limit")
    red, green, blue = ((low, high) for low, high in t.noise_params["ranges"])
    return K.RandomRGBShift(red, green, blue, p=1)


def _hsv(t: Settings, c: Conversion) -> nn.Module:
    limits = zip((t.hue_shift_limit, t.sat_shift_limit, t.val_shift_limit), (180, 255, 255), strict=True)
    hue, saturation, value = ((low / unit, high / unit) for (low, high), unit in limits)
    return ops.HSVShift(hue, saturation, value, p=1)


def _grey(t: Settings, c: Conversion) -> list[nn.Module]:
    require(t.method == "weighted_average", "method")
    require(t.num_output_channels == 3 or (t.num_output_channels == 1 and t.p == 1), "num_output_channels")
    return [K.RandomGrayscale(p=1), *[ops.ToChannels(1)] * (t.num_output_channels == 1)]


def _to_rgb(t: Settings, c: Conversion) -> nn.Module:
    require(t.p == 1 and t.num_output_channels == 3, "p or num_output_channels")
    return ops.ToChannels(3)


def _auto_contrast(t: Settings, c: Conversion) -> nn.Module:
    require(t.method == "pil", "method")
    return AutoContrast(p=1)


def _clahe(t: Settings, c: Conversion) -> nn.Module:
    require(np.prod(t.tile_grid_size) <= MAX_TILES, "tile_grid_size")
    c.note(t, "does not round CIELAB's colours to 8 bits")
    return ops.CLAHE(tuple(t.clip_limit), tuple(t.tile_grid_size)[::-1], p=1)


def _odd_sizes(t: Settings) -> tuple[int, int]:
    low, high = (max(3, side | 1) for side in t.blur_limit)
    return low, max(low, high)


def _median(t: Settings, c: Conversion) -> nn.Module:
    require(_odd_sizes(t)[1] <= 9, "blur_limit")  # OpenCV's time does not grow with the window
    require(not c.raw, "")
    return ops.MedianBlur(_odd_sizes(t), p=1)


def _motion(t: Settings, c: Conversion) -> nn.Module:
    return ops.MotionBlur(_odd_sizes(t), tuple(t.angle_range), tuple(t.direction_range), t.allow_shifted, p=1)


def _defocus(t: Settings, c: Conversion) -> nn.Module:
    if t.radius[1] >= 8:
        c.note(t, "does not cut off the soft rim of a disc whose radius is 8 or more")
    return ops.Defocus(tuple(t.radius), tuple(t.alias_blur), p=1)


def _advanced_blur(t: Settings, c: Conversion) -> nn.Module:
    require(0.75 <= min(t.noise_limit) <= max(t.noise_limit) <= 1.25, "noise_limit")
    c.note(t, "leaves out the slight noise on its kernel")
    sigmas = tuple(t.sigma_x_limit), tuple(t.sigma_y_limit)
    return ops.AnisotropicBlur(_odd_sizes(t), *sigmas, tuple(t.rotate_limit), tuple(t.beta_limit), p=1)


def _sharpen(t: Settings, c: Conversion) -> nn.Module:
    t.consume("lightness", "kernel_size", "sigma")  # each method reads its own
    if t.method == "kernel":
        return ops.Sharpen(tuple(t.alpha), tuple(t.lightness), p=1)
    require(c.form == "float", "method")  # on integers, its difference wraps around
    return ops.UnsharpMask(t.kernel_size, t.sigma, tuple(t.alpha), 0.0, p=1)


def _unsharp_mask(t: Settings, c: Conversion) -> nn.Module:
    require(not c.raw, "")
    require(t.threshold <= 10, "threshold")  # a higher one all but stops the source, and only damps the counterpart
    c.note(t, "sets in by each pixel's own contrast, and not by the share of its neighbours above the threshold")
    threshold = min(2 * t.threshold / 255, 1)  # at the source's threshold, about a quarter of the neighbours pass it
    return ops.UnsharpMask(_odd_sizes(t), tuple(t.sigma_limit), tuple(t.alpha), threshold, p=1)


def _compression(t: Settings, c: Conversion) -> nn.Module:
    require(t.compression_type == "jpeg", "compression_type")
    c.note(t, "rounds less often than libjpeg, and takes grey or RGB images")
    return ops.JPEG(tuple(t.quality_range), bgr=True, p=1)


def _downscale(t: Settings, c: Conversion) -> nn.Module:
    down = (_FILTERS | {cv2.INTER_AREA: "area"}).get(t.interpolation_pair["downscale"])
    up = _FILTERS.get(t.interpolation_pair["upscale"])
    require(down and up, "interpolation_pair")
    op = ops.Downscale(tuple(t.scale_range), str(down), str(up), p=1)
    return ops.Chain(op, ops.Clip(0, 1)) if "bicubic" in (down, up) else op


def _gauss_noise(t: Settings, c: Conversion) -> nn.Module:
    return ops.GaussianNoise(_of_white(c, t.std_range), _of_white(c, t.mean_range), p=1, per_channel=t.per_channel)


def _multiplicative_noise(t: Settings, c: Conversion) -> nn.Module:
    each = (("image", "channel"), ("pixel", "value"))[t.elementwise][t.per_channel]
    return ops.MultiplicativeNoise(tuple(t.multiplier), each, p=1)


def _iso_noise(t: Settings, c: Conversion) -> nn.Module:
    require(max(t.intensity) <= 0.5, "intensity")  # the difference in the note grows with its square
    t.consume("color_shift")
    c.note(t, "leaves out its shift of the hue, which is below one degree, and measures contrast on the channels")
    return ops.ISONoise(tuple(t.intensity), p=1)


def _pixel_dropout(t: Settings, c: Conversion) -> nn.Module:
    require(isinstance(t.drop_value, int | float), "drop_value")
    fill = c.colour(t.name, "drop_value", t.drop_value)
    return ops.PixelDropout(t.dropout_prob, fill, "value" if t.per_channel else "pixel", p=1)


def _salt_and_pepper(t: Settings, c: Conversion) -> nn.Module:
    c.note(t, "draws for each pixel, so their number varies a little")
    return ops.SaltAndPepper(tuple(t.amount), tuple(t.salt_vs_pepper), p=1)


def _holes(t: Settings, c: Conversion) -> dict[str, Any]:
    """The arguments that all ops with holes have."""
    require(not isinstance(t.fill, str) or (t.fill in _NOISES and not c.raw), "fill")
    require(np.ndim(t.fill_mask) == 0, "fill_mask")
    fill = _NOISES[t.fill] if isinstance(t.fill, str) else c.colour(t.name, "fill", t.fill)
    return {"fill": fill, "mask_fill": t.fill_mask, "hides_targets": c.has_coordinates, "p": 1}


def _coarse_dropout(t: Settings, c: Conversion) -> nn.Module:
    heights = tuple(t.hole_height_range)
    widths = tuple(t.hole_width_range)
    require((heights[1] >= 1) == (widths[1] >= 1), "hole_width_range")  # the heights decide the unit of both
    return ops.Cutout(tuple(t.num_holes_range), heights, widths, **_holes(t, c))


def _grid_dropout(t: Settings, c: Conversion) -> nn.Module:
    require(not isinstance(t.fill, str), "fill")
    c.note(t, "spreads the cells that are a pixel larger evenly, and not at random")
    grid = t.holes_number_xy and tuple(t.holes_number_xy)  # which it reads as rows and columns
    cell = t.unit_size_range and (t.unit_size_range[0], max(t.unit_size_range[0], t.unit_size_range[1] - 1))
    shift = tuple(t.shift_xy)
    return ops.GridDropout(t.ratio, grid, cell, None if t.random_offset else shift, **_holes(t, c))


CONVERTERS: dict[str, Converter] = {
    "Normalize": _normalise,
    "RandomBrightnessContrast": _clipping(_brightness_contrast),
    "ColorJitter": lambda t, c: K.ColorJitter(t.brightness, t.contrast, t.saturation, t.hue),
    "HueSaturationValue": _hsv,
    "RandomGamma": lambda t, c: K.RandomGamma((t.gamma_limit[0] / 100, t.gamma_limit[1] / 100)),
    "RandomToneCurve": lambda t, c: ops.ToneCurve(t.scale, t.per_channel, p=1),
    "RGBShift": _rgb_shift,
    "ToGray": _grey,
    "ToRGB": _to_rgb,
    "ToSepia": lambda t, c: ops.ColourMatrix(tuple(map(tuple, t.sepia_transformation_matrix.tolist()))),
    "InvertImg": lambda t, c: K.RandomInvert(p=1),
    "Solarize": lambda t, c: K.RandomSolarize(tuple(t.threshold_range), (0.0, 0.0), p=1),
    "Posterize": _posterize,
    "AutoContrast": _auto_contrast,
    "CLAHE": _clahe,
    "ChannelShuffle": lambda t, c: K.RandomChannelShuffle(p=1),
    "ChannelDropout": lambda t, c: ops.ChannelDropout(
        tuple(t.channel_drop_range), c.colour(t.name, "fill", t.fill), p=1
    ),
    "Blur": lambda t, c: ops.BoxBlur(_odd_sizes(t), p=1),
    "GaussianBlur": _clipping(lambda t, c: ops.GaussianBlur(tuple(t.sigma_limit), tuple(t.blur_limit), p=1)),
    "MedianBlur": _median,
    "MotionBlur": _clipping(_motion),
    "Defocus": _clipping(_defocus),
    "AdvancedBlur": _clipping(_advanced_blur),
    "Sharpen": _clipping(_sharpen),
    "Emboss": _clipping(lambda t, c: ops.Emboss(tuple(t.alpha), tuple(t.strength), p=1)),
    "UnsharpMask": _unsharp_mask,
    "ImageCompression": _compression,
    "Downscale": _downscale,
    "GaussNoise": _clipping(_gauss_noise),
    "MultiplicativeNoise": _clipping(_multiplicative_noise),
    "ISONoise": _iso_noise,
    "PixelDropout": _pixel_dropout,
    "SaltAndPepper": _salt_and_pepper,
    "CoarseDropout": _coarse_dropout,
    "GridDropout": _grid_dropout,
}
