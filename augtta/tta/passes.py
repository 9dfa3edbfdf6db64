"""Passing pictures through a model: how many at a time, and in what precision."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.data.transfer import send
from augtta.devices import move
from augtta.pipeline.plan import Output
from augtta.pipeline.values import check_unit
from augtta.switches import full_float32
from augtta.tta.cutting import DRAW, MAX_PIXELS, MEMBER, SAMPLE, SHAPE, ZOOM, Cuts, distinct
from augtta.tta.members import Member

PRECISIONS = ("float32", "float16", "bfloat16")
_CPU_PIXELS, _GPU_PIXELS = 16 * 224**2, 256 * 224**2
_CPU_PICTURES = 512
"""A model of tiny images is wide for its pixels, so more than this leave the cache."""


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
    """How pictures are run; see `TTA` for the options."""

    members: Sequence[Member]
    normalized: bool
    batch_size: int | None
    precision: str | None
    compile: bool
    sample: bool
    seed: int
    _fitting_pixels: int | None = None
    """Known once memory has run out."""
    _checked: set[torch.device] = field(default_factory=set)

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
        return send(images, device or images.device)

    def limit(self, pixels: int, device: torch.device) -> int:
        """How many pictures of this many pixels go in a pass."""
        usual = min(_CPU_PIXELS // pixels, _CPU_PICTURES) if device.type == "cpu" else _GPU_PIXELS // pixels
        most = self.batch_size or usual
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
                stack.enter_context(full_float32)  # TF32, the default for convolutions, has only float16's precision
            elif self.precision:
                stack.enter_context(torch.autocast(device.type, getattr(torch, self.precision)))
            yield

    def run(
        self, group: Group, parts: Sequence[tuple[ImageBatch, Cuts]], form: tuple[torch.device | None, Output]
    ) -> tuple[Any, int]:
        """The model's output for the parts' pictures, in turn, and its length. ``form`` is the member's input form."""
        member, (device, layout) = self.members[group.member], form
        pieces = [member.cutter(images, cuts, layout) for images, cuts in parts]
        pictures = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
        pictures = move(pictures, device or pictures.device)
        numbers = np.concatenate([cuts.rows[:, SAMPLE] for _, cuts in parts])
        if self.compile and len(numbers) == 1:  # a batch of one would get a graph of its own
            pictures, numbers = torch.cat([pictures, pictures]), numbers.repeat(2)
        try:
            with self.precise(pictures.device):
                output = member(pictures, group.zoom / 1000, self.seed, numbers, self.sample, self.compile)
        except Exception as error:
            if len(self.members) > 1:
                error.add_note(
                    f"That was member {group.member + 1} of {len(self.members)}, with {member.preprocessing}."
                )
            raise
        if self.sample and all(own.noise and not own.noise.sources for own in self.members):
            raise ValueError(
                "noise_samples (--noise-samples) needs a model with noise, but this one drew no random number: it has "
                "no dropout, stochastic depth or the like at a rate above 0. See set_dropout, SampledBatchNorm and "
                "register_noise."
            )
        return output, len(pictures)
