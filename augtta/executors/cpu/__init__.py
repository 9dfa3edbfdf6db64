"""The executor for the CPU, in Numba."""

import itertools
from collections.abc import Collection, Sequence

import numpy as np
import torch
from numba.core.errors import NumbaError

from augtta.batch import ADDRESS, BUFFER, CHANNEL_STRIDE, ROW_STRIDE, ImageBatch
from augtta.executors.cpu.chain import ELEMENTS, Link, Place, colour_room, field_of, run_chain
from augtta.executors.cpu.labels import move_labels
from augtta.executors.cpu.memory import allocate, workspace
from augtta.executors.cpu.rows import has_gaps
from augtta.executors.cpu.threads import share
from augtta.executors.cpu.writing import convert
from augtta.plan.run import FILL, Run

COMPILE_ERRORS = (NumbaError,)
CHAINS = True
"""Whether `execute` takes several runs."""

_CHUNK = 2**20
"""Bytes of output in one piece of work: few enough to stay in the cache between the kernels."""


def execute(images: ImageBatch, *runs: Run) -> ImageBatch:
    """Several runs at once, of which only the first may have layers."""
    if not images.buffers[0].is_cpu:
        raise ValueError(f'backend="numba" runs on the CPU, but the images are on {images.device}.')
    last = runs[-1]
    channels = images.channels
    sizes = last.geometry.sizes[:: last.geometry.layers]
    out = ImageBatch.empty(sizes, channels, lambda count: allocate(count, last.dtype), last.channels_last)
    if last.labels and channels in (1, 2, 4, 8) and not (images.layout[:, ROW_STRIDE:] % channels).any():
        _move_labels(images, last, out)
    else:
        _resample(_readable(images), [Link(run, channels) for run in runs], out)
    return out


def _resample(images: ImageBatch, links: Sequence[Link], out: ImageBatch) -> None:
    first, last = links[0], links[-1]
    buffer = out.buffers[0]
    table = images.table()
    large = _large(links)
    direct = last.run.dtype == torch.float32 and not (last.run.channels_last and images.channels > 1)

    def work(part: slice) -> None:
        room = max(link.addresses[part.stop] - link.addresses[part.start] for link in links) // 64 * 16 + 32
        memory, address = workspace(3 * room + colour_room(room))
        scratch = address + 4 * room, address + 8 * room, address + 12 * room
        start, end = last.addresses[part.start], last.addresses[part.stop]
        rows = table[part.start * first.layers : part.stop * first.layers]
        dtype = images.buffers[rows[0, BUFFER]].dtype
        source = Place(dtype, first.run.white(dtype), rows, 0)
        target = buffer.data_ptr() + start if direct else address
        run_chain(links, part, source, target, scratch, part.start in large)
        if not direct:
            planes = memory[: (end - start) // 4]
            flat = buffer.as_strided(planes.shape, (1,), start // 4)
            convert(planes, last.table[part], images.channels, last.run.channels_last, flat)

    share(work, _parts(images, len(out), max(link.addresses[-1] for link in links), large))


def _large(links: Sequence[Link]) -> set[int]:
    """The samples that are a piece of work each."""
    found: set[int] = set()
    for link in links:
        if link.addresses[-1] > _CHUNK // 2:
            found.update(np.flatnonzero(np.diff(link.table[:, ADDRESS]) > _CHUNK // 2).tolist())
    return found


def _move_labels(images: ImageBatch, run: Run, out: ImageBatch) -> None:
    width = images.channels
    geometry = run.geometry
    layers = geometry.layers
    fill = np.rint(run.tones(width)[:, FILL] * 255).astype(np.uint8).view(f"u{width}")
    table = images.table()
    table[:, CHANNEL_STRIDE:] //= width
    stages = geometry.stages.astype(np.float32, order="C")
    field = field_of(geometry)
    out_table = out.table()

    def work(part: slice) -> None:
        for layer in range(layers):
            rows = slice(part.start * layers + layer, part.stop * layers, layers)
            own = np.ascontiguousarray(table[rows]), np.ascontiguousarray(stages[rows]), geometry.forms[rows].copy()
            move_labels(fill, *own, field, out_table[part], layer > 0)

    share(work, _parts(images, len(out), out.buffers[0].numel()))


def _readable(images: ImageBatch) -> ImageBatch:
    """The batch, with a copy of each image that the kernels cannot read, or only slowly."""
    if images.dtype not in ELEMENTS:
        images = images.float()
    widest = max(4, images.channels)
    if not has_gaps(images.layout, widest):
        return images
    views = map(images.stored, range(len(images)))
    return ImageBatch.gather([view.contiguous() if min(view.stride()[1:]) > widest else view for view in views])


def _parts(images: ImageBatch, count: int, size: int, large: Collection[int] = ()) -> list[slice]:
    """Pieces of work for ``count`` outputs that take ``size`` bytes. Each reads images of one dtype."""
    length = max(1, _CHUNK * count // size)
    if count == 1 or (count <= length and not (images.mixed or large)):
        return [slice(0, count)]
    starts = {*range(0, count, length), *large, *(row + 1 for row in large)} - {count}
    if images.mixed:
        dtypes = [images.buffers[number].dtype for number in images.layout[:, BUFFER].tolist()]
        starts.update(row for row in range(1, count) if dtypes[row] != dtypes[row - 1])
    return [slice(*ends) for ends in itertools.pairwise([*sorted(starts), count])]
