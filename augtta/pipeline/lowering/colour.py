"""Lowerings for ops that treat each pixel alone."""

from typing import Any

import kornia.augmentation as K
import numpy as np

from augtta import ops
from augtta.models.preprocessing import normalising
from augtta.ops.draw import Draw
from augtta.ops.tones import dropping_channels
from augtta.pipeline.lowering.effects import Lowered, Rendering, Rescale, Tint
from augtta.pipeline.lowering.reading import (
    bounds,
    fixed_order,
    generator,
    numbers,
    uniform,
    whole,
)
from augtta.pipeline.lowering.registry import kept, lowering
from augtta.plan import steps
from augtta.plan.symbolic import always, pick

PLAIN = (1, 3)
"""The channel counts at which a step's r, g and b are the whole pixel."""


@lowering(K.Normalize, K.Denormalize, for_testing=kept)
def _normalise(op: K.Normalize | K.Denormalize, draw: Draw) -> Lowered | None:
    mean, std = numbers(op.flags["mean"]), numbers(op.flags["std"])
    if not {len(mean), len(std)} <= {1, draw.channels}:
        raise ValueError(
            f"it has {len(mean)} means and {len(std)} deviations, but the images have {draw.channels} channels"
        )
    if not always(draw.on):
        return None
    return Lowered(
        Rescale(std, mean, False) if isinstance(op, K.Denormalize) else Rescale(*normalising(mean, std, draw.raw), True)
    )


@lowering(K.ColorJitter, K.ColorJiggle)
def _jitter(op: K.ColorJitter | K.ColorJiggle, draw: Draw) -> Lowered | None:
    names, count = ("brightness", "contrast", "saturation", "hue"), draw.count
    used = [bounds(op, name) != (neutral, neutral) for name, neutral in zip(names, (1, 1, 1, 0), strict=True)]
    if any(used[1:]) and draw.channels not in PLAIN:
        return None
    if draw.channels == 1:  # grey has no saturation or hue to change
        used[2:] = False, False
    brightness, contrast, saturation, hue = factors = [uniform(op, name, draw) for name in names]
    if isinstance(op, K.ColorJitter):
        parts = [
            steps.linear(count, brightness[:, None]),
            steps.step(steps.CONTRAST, count, contrast),
            steps.saturate(saturation),
        ]
    else:
        parts = [
            steps.linear(count, 1, brightness[:, None] - 1),
            steps.linear(count, contrast[:, None]),
            steps.step(steps.CHROMA, count, saturation),
        ]
    parts.append(steps.step(steps.HUE, count, hue))
    parts = [part if needed else steps.step(steps.SKIP, count) for part, needed in zip(parts, used, strict=True)]
    fixed = fixed_order(op)
    order = draw.order(4) if fixed is None else np.full((count, len(fixed)), fixed, np.int64)
    rows = [pick(parts, turn[:, None]) for turn in order.T]
    params = {f"{name}_factor": factor for name, factor in zip(names, factors, strict=True)}
    return Lowered(Tint(rows), order=order, **params)


@lowering(K.RandomBrightness)
def _brightness(op: K.RandomBrightness, draw: Draw) -> Lowered:
    factor, clip = uniform(op, "brightness_factor", draw), op.clip_output
    return Lowered(Tint([steps.linear(draw.count, 1, factor[:, None] - 1, clip)], clip, clip), brightness_factor=factor)


@lowering(K.RandomContrast)
def _contrast(op: K.RandomContrast, draw: Draw) -> Lowered:
    factor, clip = uniform(op, "contrast_factor", draw), op.clip_output
    return Lowered(Tint([steps.linear(draw.count, factor[:, None], 0, clip)], clip, clip), contrast_factor=factor)


@lowering(K.RandomSaturation)
def _saturation(op: K.RandomSaturation, draw: Draw) -> Lowered | None:
    factor = uniform(op, "saturation_factor", draw)
    return (
        Lowered(Tint([steps.step(steps.CHROMA, draw.count, factor)]), saturation_factor=factor)
        if draw.channels in PLAIN
        else None
    )


@lowering(K.RandomHue)
def _hue(op: K.RandomHue, draw: Draw) -> Lowered | None:
    turns = uniform(op, "hue_factor", draw)
    return (
        Lowered(Tint([steps.step(steps.HUE, draw.count, turns)]), hue_factor=turns) if draw.channels in PLAIN else None
    )


@lowering(ops.HSVShift)
def _hsv_shift(op: ops.HSVShift, draw: Draw) -> Lowered | None:
    params = op.sample(draw)
    hue, saturation, value = params["shift"].T
    rows = [steps.step(steps.HUE, draw.count, hue), steps.step(steps.CHROMA, draw.count, 1, saturation, value)]
    tint = Tint(rows, largest=max(map(abs, (*op.saturation, *op.value))))
    return Lowered(tint, **params) if draw.channels in PLAIN else None


@lowering(K.RandomGamma)
def _gamma(op: K.RandomGamma, draw: Draw) -> Lowered:
    gamma, gain = uniform(op, "gamma_factor", draw), uniform(op, "gain_factor", draw)
    return Lowered(Tint([steps.step(steps.GAMMA, draw.count, gamma, gain)]), gamma_factor=gamma, gain_factor=gain)


@lowering(K.RandomGrayscale, for_testing=kept)
def _grey(op: K.RandomGrayscale, draw: Draw) -> Lowered | None:
    custom = op.rgb_weights is not None
    if draw.channels not in ((3,) if custom else PLAIN):
        return None
    weights = numbers(op.rgb_weights) if custom else steps.GREY
    return Lowered(
        Tint([steps.mix(draw.count, np.array(weights), clamp=False)], needs_unit=False, keeps_unit=not custom)
    )


@lowering(K.RandomInvert, for_testing=kept)
def _invert(op: K.RandomInvert, draw: Draw) -> Lowered | None:
    top = numbers(op.flags["max_val"])
    if len(top) != 1:
        return None
    return Lowered(Tint([steps.linear(draw.count, -1, top, clamp=False)], False, top == (1,), largest=top[0]))


@lowering(K.RandomSolarize)
def _solarize(op: K.RandomSolarize, draw: Draw) -> Lowered:
    thresholds, additions = uniform(op, "thresholds", draw), uniform(op, "additions", draw)
    rows = [steps.linear(draw.count, 1, additions[:, None]), steps.solarize(thresholds)]
    return Lowered(Tint(rows), thresholds=thresholds, additions=additions)


@lowering(K.RandomPosterize)
def _posterize(op: K.RandomPosterize, draw: Draw) -> Lowered:
    bits = whole(op, "bit", draw)
    return Lowered(Tint([steps.posterize(bits)]), bits_factor=bits)


@lowering(K.RandomRGBShift)
def _rgb_shift(op: K.RandomRGBShift, draw: Draw) -> Lowered | None:
    shifts = {name: uniform(op, name, draw) for name in ("r_shift", "g_shift", "b_shift")}
    if draw.channels != 3:
        return None
    largest = max(abs(end) for name in shifts for end in bounds(op, name) or (0,))
    return Lowered(Tint([steps.linear(draw.count, 1, np.stack([*shifts.values()], 1))], largest=largest), **shifts)


@lowering(ops.PCALighting)
def _lighting(op: ops.PCALighting, draw: Draw) -> Lowered:
    params = op.sample(draw)
    return Lowered(
        Tint([steps.linear(draw.count, 1, params["shift"], False)], False, False, needs_white=True), **params
    )


@lowering(K.RandomChannelShuffle)
def _shuffle(op: K.RandomChannelShuffle, draw: Draw) -> Lowered | None:
    if draw.channels != 3:
        return None
    order = draw.order(3)
    return Lowered(
        Tint([steps.mix(draw.count, order[..., None] == np.arange(3), clamp=False)], needs_unit=False), channels=order
    )


@lowering(K.RandomGaussianNoise, ops.GaussianNoise)
def _noise(op: Any, draw: Draw) -> Lowered:
    clamp = isinstance(op, ops.GaussianNoise)
    shared = clamp and not op.per_channel
    mean, std = op.sample(draw).values() if clamp else (numbers(generator(op).mean)[0], numbers(generator(op).std)[0])
    noise = steps.step(steps.NOISE, draw.count, mean, std, *draw.seeds(), 0, shared, clamp=False)
    rows = [noise, steps.linear(draw.count)] if clamp else [noise]
    tint = Tint(rows, False, clamp, largest=op.std[1] if clamp else std)
    return Lowered(tint, gaussian_noise=Rendering(draw.sizes, draw.channels, noise[None]))


@lowering(K.RandomErasing)
def _erasing(op: K.RandomErasing, draw: Draw) -> Lowered:
    (low, high), area = numbers(op.ratio), draw.uniform(numbers(op.scale)) * draw.sizes[:, 0] * draw.sizes[:, 1]
    # Kornia draws tall and wide boxes equally often.
    middle, place = 1 if low < 1 < high else (low + high) / 2, 2 * draw.unit() - 1
    aspect = middle + place * np.where(place < 0, middle - low, high - middle)
    box = np.rint(np.sqrt(np.stack([area * aspect, area / aspect], 1))).clip(1, draw.sizes).astype(np.int64)
    (heights, widths), (ys, xs) = box.T, draw.whole(0, draw.sizes - box, 2).T
    row = steps.step(steps.ERASE, draw.count, xs, ys, xs + widths, ys + heights, *[op.value] * 3, clamp=False)
    return Lowered(Tint([row], needs_unit=False, largest=op.value), xs=xs, ys=ys, widths=widths, heights=heights)


@lowering(K.RandomChannelDropout)
def _channel_dropout(op: K.RandomChannelDropout, draw: Draw) -> Lowered | None:
    if not op.num_drop_channels <= draw.channels <= 24:
        return None
    places = draw.order(draw.channels)
    dropped = [((places == turn) * np.arange(draw.channels)).sum(1) for turn in range(op.num_drop_channels)]
    tint = dropping_channels(draw, places, op.num_drop_channels, float(op.get_buffer("fill_value")))
    return Lowered(tint, channel_idx=np.stack(dropped, 1))
