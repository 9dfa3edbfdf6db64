"""Cutting pictures from the source pixels, and passing them through a model."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.data.transfer import send
from augtta.executors import execute
from augtta.pipeline.core import Pipeline
from augtta.pipeline.values import check_unit
from augtta.plan import geometry
from augtta.plan.run import Run
from augtta.tta import exporting
from augtta.tta.cutting import DRAW, MAX_PIXELS, MEMBER, SAMPLE, SHAPE, ZOOM, Cuts, distinct
from augtta.tta.members import Member

PRECISIONS = ("float32", "float16", "bfloat16")
_FILTERS = {"nearest": geometry.NEAREST, "bilinear": geometry.LINEAR, "bicubic": geometry.CUBIC}
_CPU_PIXELS, _GPU_PIXELS = 16 * 224**2, 256 * 224**2
_DRAWS = 16
"""A pipeline makes this many draws in a call, whichever are needed, so that each is the same for every image."""


class Group(NamedTuple):
    """What the pictures of one pass have in common."""

    member: int
    zoom: int
    height: int
    width: int
    drawn: int


def groups(cuts: Cuts, which: np.ndarray) -> Iterator[tuple[Group, np.ndarray]]:
    """The pictures ``which``, sorted into those that can share a pass."""
    rows = cuts.rows[which]
    keys, places = distinct(np.column_stack([rows[:, MEMBER], rows[:, ZOOM], rows[:, SHAPE], rows[:, DRAW] >= 0]))
    for index, key in enumerate(keys.tolist()):
        if (group := Group(*key)).height * group.width > MAX_PIXELS:
            raise ValueError(
                f"A view of {group.height}×{group.width} is above the limit of {MAX_PIXELS:,} pixels. "
                "Use crops, or for per-pixel outputs window=."
            )
        yield group, which[places == index]


@dataclass(eq=False)
class Passes:
    """How pictures are made and run; see `TTA` for the options."""

    members: Sequence[Member]
    normalized: bool
    backend: str
    batch_size: int | None
    precision: str | None
    compile: bool
    sample: bool
    seed: int
    pipeline: Pipeline | str | os.PathLike[str]
    _fitting_pixels: int | None = None
    """Known once memory has run out."""
    _checked: set[torch.device] = field(default_factory=set)
    _pipelines: dict[int, Pipeline] = field(default_factory=dict)

    def admit(self, given: Any, device: torch.device | None) -> ImageBatch:
        """The images, checked and on their way to the device."""
        images = ImageBatch.of(given)
        if self.normalized:
            if not images.dtype.is_floating_point:
                raise ValueError(f"normalized=True needs floats, but the images are {images.dtype}.")
        elif (
            images.dtype.is_floating_point and images.device not in self._checked and not torch.compiler.is_exporting()
        ):
            check_unit(images, "TTA")
            if images.device.type != "cpu":
                self._checked.add(images.device)  # looking again would wait for the GPU in every step
        for member in self.members:
            if (wanted := len(member.tones[0])) not in (1, images.channels) and (images.channels, wanted) != (1, 3):
                raise ValueError(f"mean and std are for {wanted} channels, but the images have {images.channels}.")
        return send(images, device or images.device)

    def limit(self, pixels: int, device: torch.device) -> int:
        """How many pictures of this many pixels go in a pass."""
        most = self.batch_size or (_CPU_PIXELS if device.type == "cpu" else _GPU_PIXELS) // pixels
        return max(min(most, self._fitting_pixels // pixels) if self._fitting_pixels else most, 1)

    def shrink(self, pixels: int) -> None:
        """Take note that a pass over this many pixels ran out of memory."""
        self._fitting_pixels = pixels // 2

    @contextlib.contextmanager
    def precise(self, device: torch.device) -> Iterator[None]:
        """Compute in the chosen precision, or in the caller's if there is none."""
        with contextlib.ExitStack() as stack:
            if self.precision == "float32":
                stack.enter_context(torch.autocast(device.type, enabled=False))
                if device.type == "cuda":  # TF32 has only float16's precision
                    stack.enter_context(torch.backends.cudnn.flags(enabled=True, allow_tf32=False))
            elif self.precision:
                stack.enter_context(torch.autocast(device.type, getattr(torch, self.precision)))
            yield

    def run(
        self, group: Group, parts: Sequence[tuple[ImageBatch, Cuts]], form: tuple[Any, torch.dtype, bool]
    ) -> tuple[Any, int]:
        """The model's output for the parts' pictures, in turn, and its length. ``form`` is the member's input form."""
        member, (device, dtype, channels_last) = self.members[group.member], form
        cut = self._exported if torch.compiler.is_exporting() else self._drawn if group.drawn else self._cut
        pieces = [cut(group.member, images, cuts, dtype, channels_last) for images, cuts in parts]
        pictures = (pieces[0] if len(pieces) == 1 else torch.cat(pieces)).to(device)
        numbers = np.concatenate([cuts.rows[:, SAMPLE] for _, cuts in parts])
        if self.compile and len(numbers) == 1:  # a batch of one would get a graph of its own
            pictures, numbers = torch.cat([pictures, pictures]), numbers.repeat(2)
        with self.precise(pictures.device):
            output = member(pictures, group.zoom / 1000, self.seed, numbers, self.sample, self.compile)
        if self.sample and all(own.noise and not own.noise.sources for own in self.members):
            raise ValueError(
                "noise_samples (--noise-samples) needs a model with noise, but this one drew no random number: it has "
                "no dropout, stochastic depth or the like at a rate above 0. See set_dropout, SampledBatchNorm and "
                "register_noise."
            )
        return output, len(pictures)

    def _cut(self, index: int, images: ImageBatch, cuts: Cuts, dtype: torch.dtype, channels_last: bool) -> Tensor:
        member = self.members[index]
        kind = _FILTERS[member.preprocessing.interpolation]
        run = Run(cuts.geometry(kind), None, *member.tones, self._clips(member), dtype, channels_last)
        return execute(_for(member, images.take(cuts.images)), run, self.backend).tensor()

    def _clips(self, member: Member) -> bool:
        return member.preprocessing.interpolation == "bicubic" and not self.normalized

    def _exported(self, index: int, images: ImageBatch, cuts: Cuts, dtype: torch.dtype, channels_last: bool) -> Tensor:
        member = self.members[index]
        pictures = exporting.cut(images.tensor(), cuts, member.preprocessing.interpolation)
        return _laid_out(
            _normalised(member, pictures.clamp(0, 1) if self._clips(member) else pictures), dtype, channels_last
        )

    def _drawn(self, index: int, images: ImageBatch, cuts: Cuts, dtype: torch.dtype, channels_last: bool) -> Tensor:
        pipeline, (blocks, places) = self._pipeline(index), np.divmod(cuts.rows[:, DRAW], _DRAWS)
        calls, which = distinct(np.column_stack([cuts.images, blocks]))
        pieces = [
            pipeline.draw(_for(self.members[index], images.take(np.full(_DRAWS, image))), (self.seed, block))[
                places[which == call]
            ]
            for call, (image, block) in enumerate(calls.tolist())
        ]
        if len({piece.shape[1:] for piece in pieces}) > 1:
            raise ValueError("The pipeline for random:N must end with a crop or a resize to one size.")
        pictures = torch.cat(pieces)[which.argsort(kind="stable").argsort()]
        return _laid_out(
            pictures if pipeline.normalizes else _normalised(self.members[index], pictures), dtype, channels_last
        )

    def _pipeline(self, index: int) -> Pipeline:
        if isinstance(self.pipeline, Pipeline):
            if len({(own.preprocessing.size, own.tones) for own in self.members}) > 1:
                raise ValueError(
                    "The members differ in their input. Name the pipeline by preset or path, so that it adapts."
                )
            return self.pipeline
        if index not in self._pipelines:
            p = self.members[index].preprocessing
            self._pipelines[index] = Pipeline.load(
                self.pipeline,
                size=p.size,
                mean=p.mean,
                std=p.std,
                seed=0,
                normalized=self.normalized,
                backend=self.backend,
            )
        return self._pipelines[index]


def _for(member: Member, images: ImageBatch) -> ImageBatch:
    return images.expand(3) if (images.channels, len(member.tones[0])) == (1, 3) else images


def _normalised(member: Member, pictures: Tensor) -> Tensor:
    gain, bias = (torch.tensor(values, device=pictures.device)[:, None, None] for values in member.tones)
    return torch.addcmul(bias, pictures, gain)


def _laid_out(pictures: Tensor, dtype: torch.dtype, channels_last: bool) -> Tensor:
    return pictures.to(dtype).contiguous(
        memory_format=torch.channels_last if channels_last else torch.contiguous_format
    )
