"""The executor for the CPU, in Numba."""

import numpy as np
import torch
from numba.core.errors import NumbaError

from augtta.batch import OFFSET, PIXEL_STRIDE, ImageBatch
from augtta.devices import CPU, move
from augtta.executors.cpu.colour import recolour
from augtta.executors.cpu.memory import allocate
from augtta.executors.cpu.separable import resample_separable
from augtta.executors.cpu.threads import share
from augtta.executors.cpu.warp import resample_warped
from augtta.executors.cpu.writing import convert
from augtta.pixels import FULL_SCALE
from augtta.plan.geometry import WARPED
from augtta.plan.run import BIAS, GAIN, Run

COMPILE_ERRORS = (NumbaError,)

_CHUNK = 2**18
"""Output values in one piece of work: few enough to stay in the cache between the kernels."""

_NO_FIELD = np.zeros(1, np.float32)
_ELEMENTS = {torch.uint8: np.zeros(1, np.uint8), torch.float32: np.zeros(1, np.float32)}
"""Kernels take the type of the pixels from one of these, and their addresses from the table."""


def execute(images: ImageBatch, run: Run) -> ImageBatch:
    if images.device.type != "cpu":
        raise ValueError(f'backend="numba" runs on the CPU, but the images are on {images.device}.')
    if images.dtype != torch.uint8:
        images = images.float()
    widest = max(4, images.channels)
    if images.layout[:, PIXEL_STRIDE].max() > widest:  # kernels read the gaps within a row too
        images = ImageBatch.gather([image.contiguous() if image.stride(2) > widest else image for image in images])
    geometry, colour, channels = run.geometry, run.colour, images.channels
    out = ImageBatch.empty(geometry.sizes, channels, lambda count: allocate(count, run.dtype), run.channels_last)

    table, pixels = images.table(), _ELEMENTS[images.dtype]
    white = FULL_SCALE.get(images.dtype, 1.0)
    stages = geometry.stages.astype(np.float32, order="C")
    field = _NO_FIELD if geometry.field is None else move(geometry.field, CPU).numpy()
    tones = first_tones = run.tones(channels)
    if colour:
        first_tones = tones.copy()
        first_tones[:, GAIN], first_tones[:, BIAS] = 1, 0
    warped = geometry.forms == WARPED
    resamplers = [resample_warped] * bool(warped.any()) + [resample_separable] * (not warped.all())
    flat = out.buffers[0].as_strided((out.buffers[0].numel(),), (1,))
    direct = flat.numpy() if run.dtype == torch.float32 and not run.channels_last else None

    def work(part: slice) -> None:
        planes, places = direct, out.layout[part]
        if planes is None:
            start, places = places[0, OFFSET], places.copy()
            places[:, OFFSET] -= start
            planes = np.empty(geometry.sizes[part].prod(1).sum() * channels, np.float32)
        for resample in resamplers:
            resample(
                pixels,
                table[part],
                white,
                stages[part],
                geometry.forms[part],
                geometry.filter,
                field,
                run.clip,
                first_tones,
                planes,
                places,
            )
        if colour:
            recolour(planes, places, colour.steps[part], colour.cuts[part], tones)
        if direct is None:
            convert(planes, places, channels, run.channels_last, flat[start : start + len(planes)])

    length = max(1, _CHUNK * len(images) // len(flat))
    share(work, [slice(start, start + length) for start in range(0, len(images), length)])
    return out
