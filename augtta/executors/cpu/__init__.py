"""The executor for the CPU, in Numba."""

import itertools

import numpy as np
import torch
from numba.core.errors import NumbaError

from augtta.batch import BUFFER, OFFSET, ImageBatch
from augtta.devices import CPU, move
from augtta.executors.cpu.colour import recolouring
from augtta.executors.cpu.memory import allocate
from augtta.executors.cpu.rows import has_gaps
from augtta.executors.cpu.separable import resample_separable
from augtta.executors.cpu.threads import share
from augtta.executors.cpu.warp import resample_warped
from augtta.executors.cpu.writing import convert
from augtta.pixels import FULL_SCALE
from augtta.plan.geometry import WARPED
from augtta.plan.run import Run, tones
from augtta.primitives.colour import STEPS

COMPILE_ERRORS = (NumbaError,)

_CHUNK = 2**18
"""Output values in one piece of work: few enough to stay in the cache between the kernels."""

_NO_FIELD = np.zeros(1, np.float32)
_ELEMENTS = {dtype: torch.zeros(1, dtype=dtype, device=CPU).numpy() for dtype in (*FULL_SCALE, torch.float32)}
"""Kernels take the type of the pixels from one of these, and their addresses from the table."""


def execute(images: ImageBatch, run: Run) -> ImageBatch:
    if not images.buffers[0].is_cpu:
        raise ValueError(f'backend="numba" runs on the CPU, but the images are on {images.device}.')
    images = _readable(images)
    geometry = run.geometry
    channels = images.channels
    out = ImageBatch.empty(geometry.sizes, channels, lambda count: allocate(count, run.dtype), run.channels_last)
    buffer = out.buffers[0]
    table = images.table()
    stages = geometry.stages.astype(np.float32, order="C")
    field = _NO_FIELD if geometry.field is None else move(geometry.field, CPU).numpy()
    last_tones = run.tones(channels)
    first_tones = tones(channels, geometry.fill) if run.colour else last_tones
    direct = run.dtype == torch.float32 and not run.channels_last

    def work(part: slice) -> None:
        places = out.layout[part]
        if direct:
            address = buffer.data_ptr()
        else:
            start = places[0, OFFSET]
            places = places.copy()
            places[:, OFFSET] -= start
            planes = np.empty(geometry.sizes[part].prod(1).sum() * channels, np.float32)
            address = planes.ctypes.data
        dtype = images.buffers[table[part.start, BUFFER]].dtype
        forms = geometry.forms[part]
        for resample in {resample_warped if form == WARPED else resample_separable for form in set(forms.tolist())}:
            resample(
                _ELEMENTS[dtype],
                table[part],
                FULL_SCALE.get(dtype, 1.0),
                stages[part],
                forms,
                geometry.filter,
                field,
                run.clip,
                first_tones,
                address,
                places,
            )
        if run.colour:
            recolouring(len(STEPS))(address, places, run.colour.steps[part], run.colour.cuts[part], last_tones)
        if not direct:
            convert(planes, places, channels, run.channels_last, buffer.as_strided(planes.shape, (1,), start))

    share(work, _parts(images, max(1, _CHUNK * len(table) // buffer.numel())))
    return out


def _readable(images: ImageBatch) -> ImageBatch:
    """The batch, with a copy of each image that the kernels cannot read, or only slowly."""
    if images.dtype not in _ELEMENTS:
        images = images.float()
    widest = max(4, images.channels)
    if not has_gaps(images.layout, widest):
        return images
    views = map(images.stored, range(len(images)))
    return ImageBatch.gather([view.contiguous() if min(view.stride()[1:]) > widest else view for view in views])


def _parts(images: ImageBatch, length: int) -> list[slice]:
    """Pieces of work, each of at most ``length`` images of one dtype."""
    count = len(images.layout)
    if count <= length and not images.mixed:
        return [slice(0, count)]
    starts = set(range(0, count, length))
    if images.mixed:
        dtypes = [images.buffers[number].dtype for number in images.layout[:, BUFFER].tolist()]
        starts.update(row for row in range(1, count) if dtypes[row] != dtypes[row - 1])
    return [slice(*ends) for ends in itertools.pairwise([*sorted(starts), count])]
