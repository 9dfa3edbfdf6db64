"""A pipeline that draws nothing, as standard operators. They come from its program, so no op is defined again."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import kornia.augmentation as K
import numpy as np
from torch import Tensor

from augtta.executors.reference.colour import recolour
from augtta.graphs.resampling import Sampling, is_aligned, per_channel, resample
from augtta.graphs.sizes import Sizes
from augtta.pipeline.foreign import Foreign
from augtta.pipeline.program import BoxCheckTemplate, CallTemplate, Program, RunTemplate
from augtta.pixels import to_unit
from augtta.plan import geometry, stages
from augtta.plan.tape import Key, Slot

_RANDOM = "A Pipeline cannot be exported while it is random. Export pipeline.for_testing()."
_TRIAL_DRAWS = 4096
_TRIAL_SIZES = np.array([[1500, 2000], [2047, 1283]])


def in_graph(images: Any, program_for: Callable[[tuple[int, ...]], Program], rgb: bool) -> Tensor:
    """The images after all ops, in float32.

    ``program_for`` takes the source's channels and those after each program so far. ``rgb`` makes grey images RGB.
    """
    if not (isinstance(images, Tensor) and images.ndim == 4):
        raise ValueError("An exported Pipeline takes one (B,C,H,W) tensor of images, and no targets.")
    images = to_unit(images.expand(-1, 3, -1, -1) if rgb and images.shape[1] == 1 else images)
    channels: tuple[int, ...] = ()
    while True:
        channels += (int(images.shape[1]),)
        with ThreadPoolExecutor(1) as outside:  # in this thread, the tracer would fake the tensors that ops hold
            program = outside.submit(program_for, channels).result()
        _check_fixed(program)
        sizes = Sizes(images)
        read = sizes.replay(program.tape)
        for name, template in program.templates:
            if isinstance(template, RunTemplate):
                images = _run(images, sizes, read, template)
            elif isinstance(template, CallTemplate):
                images = _call(images, name, template)
        if program.last:
            return images


def _slots(program: Program) -> Iterator[Slot]:
    """Those that decide the pixels."""
    if program.search:
        raise ValueError(_RANDOM)
    for _, template in program.templates:
        if isinstance(template, RunTemplate) and not template.map.layers:
            yield from (template.map.moves, template.map.sizes, template.steps)
        elif isinstance(template, CallTemplate):
            yield template.on
        elif not isinstance(template, BoxCheckTemplate):
            raise ValueError(_RANDOM)


def _check_fixed(program: Program) -> None:
    """A test pipeline may still draw, from ranges of one value. So see whether the draws change anything."""
    slots = list(_slots(program))
    plans = set()
    for draw in range(_TRIAL_DRAWS):
        values = program.tape.run(_TRIAL_SIZES, Key((draw, 0, 0, 0, 0)))
        plans.add(b"".join(values.read(slot).tobytes() for slot in slots))
        if len(plans) > 1:
            raise ValueError(_RANDOM)


def _run(images: Tensor, sizes: Sizes, read: Callable[[Slot], np.ndarray], run: RunTemplate) -> Tensor:
    if moves := list(read(run.map.moves)):
        if not all(map(is_aligned, moves)):
            raise ValueError("Of the ops that move pixels, only resizes, crops, pads and flips can be exported.")
        source, to = (read(slot) for slot in (run.map.source_sizes, run.map.sizes))
        sampling = Sampling(_filter(run, moves), run.map.antialias, run.map.colour)
        images = resample(images, sizes, source, moves, [sizes.whole(side) for side in to[0]], sampling)
    if run.clip:
        images = images.clamp(0, 1)
    if run.steps.size:
        images = _recoloured(images, np.asarray(read(run.steps)).astype(np.float32).transpose(1, 0, 2))
    return images * per_channel(run.gain, images) + per_channel(run.bias, images)


def _filter(run: RunTemplate, moves: list[np.ndarray]) -> int:
    if run.map.filter != geometry.OWN_FILTER:
        return run.map.filter
    return max(geometry.LINEAR, *(int(move[0, stages.FILTER]) for move in moves))


def _recoloured(images: Tensor, steps: np.ndarray) -> Tensor:
    """Steps take channels three at a time, so all images can pass as the channels of one."""
    channels = images.shape[1]
    if channels not in (1, 3):
        raise ValueError(f"Colour ops can be exported for grey and RGB images, but these have {channels} channels.")
    planes = recolour(images.expand(-1, 3, -1, -1).flatten(0, 1)[None], steps)
    return planes[0].unflatten(0, (images.shape[0], 3))[:, :channels]


def _call(images: Tensor, name: str, call: CallTemplate) -> Tensor:
    """A module of the user's own is exported as any other."""
    if isinstance(call.op, Foreign | K.AugmentationBase2D | K.MixAugmentationBaseV2 | K.ImageSequential):
        raise ValueError(f"{name} cannot be exported, since it runs in its own library. See pipeline.explain().")
    return call.op(images)
