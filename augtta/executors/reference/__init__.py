"""The executor in plain PyTorch: the readable definition, which also serves autograd and any device."""

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.devices import from_host
from augtta.executors.reference.colour import recolour
from augtta.executors.reference.resample import resample
from augtta.plan.run import BIAS, GAIN, Run

COMPILE_ERRORS = ()


def execute(images: ImageBatch, run: Run) -> ImageBatch:
    tones = from_host(run.tones(images.channels), images.device)[..., None, None]
    layers = run.geometry.layers
    layout = torch.channels_last if run.channels_last else torch.contiguous_format
    sizes, groups = np.unique(run.geometry.sizes[::layers], axis=0, return_inverse=True)
    results: dict[int, torch.Tensor] = {}
    for group in range(len(sizes)):
        rows = np.flatnonzero(groups == group)
        with torch.autocast(images.device.type, enabled=False):
            maps = (rows[:, None] * layers + np.arange(layers)).ravel()
            pixels = resample(images if len(sizes) == 1 else images.take(maps), run, maps)
            if run.colour:
                pixels = recolour(pixels, run.colour.steps[rows])
            pixels = (pixels * tones[:, GAIN] + tones[:, BIAS]).to(run.dtype).contiguous(memory_format=layout)
        if len(sizes) == 1:
            return ImageBatch.stack(pixels)
        results.update(zip(rows, pixels, strict=True))
    return ImageBatch.gather([results[row] for row in range(len(groups))])
