"""Collects ops' effects into fused runs, and runs each when it is complete.

A run is geometry, then colour, then a gain and a bias. It ends when a sample that may have colour steps may move
again, or when an op needs another filter or fill than the run has. Ops are never reordered.

Where runs end depends on the ops and not on the draws. So a sample's result does not depend on what its batch mates
drew, and a GPU meets all of a pipeline's kernels in the first call.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from augtta.devices import CPU
from augtta.ops.counterparts import DropBoxes
from augtta.pipeline.config.limits import MAX_PIXELS, MAX_SIDE
from augtta.pipeline.lowering.colour import PLAIN
from augtta.pipeline.lowering.effects import Blend, Effect, Mix, Move, Rescale, Tint
from augtta.pipeline.plan import Blended, BoxCheck, Fused, Mixed, Output, Part, blaming
from augtta.pipeline.targets import Bundle
from augtta.pipeline.values import Values
from augtta.plan import geometry, stages, steps
from augtta.plan.run import Run


@dataclass
class _Pending:
    """The run that is being collected."""

    source_sizes: np.ndarray
    from_unit: bool = False
    moves: list[np.ndarray] = field(default_factory=list)
    fields: list[Tensor] = field(default_factory=list)
    field_makers: list[Callable[[torch.device], Tensor]] = field(default_factory=list)
    filter: int | None = None
    fill: tuple[float, ...] | None = None
    mask_fill: tuple[float | None] | None = None
    """Its one entry is None for the pipeline's own fill."""
    steps: list[np.ndarray] = field(default_factory=list)
    rescale: Rescale | None = None
    drawn: bool = False
    """Whether any sample drew one of its moves or steps."""
    coloured: bool = False
    """Whether a sample that comes to the next op may have steps."""
    curved: bool = False
    possible_steps: frozenset[int] = frozenset()


class Builder:
    """Builds one batch's parts and takes ``bundle`` through them; with no images in it, it only builds."""

    def __init__(
        self,
        bundle: Bundle,
        sizes: np.ndarray,
        channels: int,
        device: torch.device,
        values: Values,
        antialias: bool,
        backend: str,
    ) -> None:
        self.bundle, self.sizes, self.channels, self.values = bundle, sizes, channels, values
        self.parts: list[tuple[str, Part]] = []
        self._device, self._antialias, self._backend = device, antialias, backend
        self._run = _Pending(sizes, values == Values.UNIT)
        self._mix: tuple[str, Mix] | None = None
        self._ran = False
        self.mask_fill: float | None = None
        """What the coming ops fill masks with, if not the pipeline's ``mask_fill``."""

    def assume_unit(self) -> None:
        """The source's floats have been found to be in [0, 1]."""
        self.values, self._run.from_unit = (Values.LOOSE if self._ran else Values.UNIT), True

    def add(self, name: str, effect: Effect, on: np.ndarray) -> None:
        """Take one effect of the op ``name``, for the samples that are ``on``."""
        if self._mix and not isinstance(effect, Mix):
            self.flush()
        if isinstance(effect, Move):
            self._move(name, effect, on)
        elif isinstance(effect, Tint):
            self._tint(name, effect, on)
        elif isinstance(effect, Rescale):
            self._settle_rescale()
            self._run.rescale = effect
        elif isinstance(effect, Mix):
            self._add_mix(name, effect, on)
        else:
            self._blend(name, effect, on)

    def _move(self, name: str, move: Move, on: np.ndarray) -> None:
        run, rows = self._run, move.stage
        curved = bool(rows[0, stages.KIND] > stages.MATRIX)
        rows[:, stages.KIND] *= on
        moving = rows[:, stages.KIND] != stages.SKIP
        fill = move.fill if stages.FILL in rows[:, stages.EDGE] else None
        if fill is not None and fill != (0.0,):
            self._check_fill(name, fill)
        mask_fill = None if fill is None else (self.mask_fill,)
        clashes = _clash(run.filter, move.filter) or _clash(run.fill, fill) or _clash(run.mask_fill, mask_fill)
        if run.rescale or run.coloured or clashes:
            self.flush()
            run = self._run
        if move.field:
            stages.shift_fields(rows, sum(map(len, run.fields)))
            run.fields.append(move.field(self._device))
            run.field_makers.append(move.field)
        run.moves.append(rows)
        run.curved |= curved
        run.drawn |= bool(moving.any())
        run.filter, run.fill = run.filter if move.filter is None else move.filter, run.fill or fill
        run.mask_fill = run.mask_fill or mask_fill
        if move.sizes is not None:
            self.sizes = move.sizes if moving.all() else np.where(moving[:, None], move.sizes, self.sizes)
            if self.sizes.max() > 2**14 and (self.sizes.max() > MAX_SIDE or self.sizes.prod(1).max() > MAX_PIXELS):
                raise ValueError(
                    f"{name} would make an image with a side of {self.sizes.max():,}; "
                    f"the limit is {MAX_SIDE:,} a side and {MAX_PIXELS:,} pixels."
                )

    def _check_fill(self, name: str, fill: tuple[float, ...]) -> None:
        if len(fill) not in (1, self.channels):
            raise ValueError(f"{name} has {len(fill)} fill values, but the images have {self.channels} channels.")
        if self.values in (Values.UNIT, Values.LOOSE) and not 0 <= min(fill) <= max(fill) <= 1:
            raise ValueError(
                f"{name} has the fill {fill}, but colours are in [0, 1], for uint8 images too. Divide it by 255."
            )

    def _tint(self, name: str, tint: Tint, on: np.ndarray) -> None:
        if tint.largest > 1 and self.values in (Values.UNIT, Values.LOOSE):
            raise ValueError(
                f"{name} has the value {tint.largest:g}, but colours are in [0, 1], for uint8 images too. "
                "Divide it by 255."
            )
        self._settle_rescale()
        rows = list(tint.steps)
        if tint.needs_unit and (self.values != Values.UNIT or self._overshoots()):
            rows.insert(0, steps.linear(len(on)))
            rows[0][:, steps.KIND] *= np.any([row[:, steps.KIND] for row in tint.steps], 0)
        if self._device.type == "cuda":
            self._run.possible_steps |= tint.kinds or {int(row[0, steps.KIND]) for row in tint.steps} | {steps.MATRIX}
        if not on.all():
            for row in rows:
                row[:, steps.KIND] *= on
        self._run.steps += rows
        self._run.coloured = True
        self._run.drawn |= bool(on.any())
        if not tint.keeps_unit and self.values == Values.UNIT:
            self.values = Values.LOOSE

    def _settle_rescale(self) -> None:
        """More colour is coming, so the gain and the bias cannot stay last."""
        if rescale := self._run.rescale:
            if self.channels in PLAIN:
                self._run.steps.append(steps.linear(len(self.sizes), rescale.gain, rescale.bias, clamp=False))
                self._run.rescale = None
                self._run.coloured = self._run.drawn = True
            else:
                self.flush()

    def _add_mix(self, name: str, mix: Mix, on: np.ndarray) -> None:
        mix = replace(mix, blend=mix.blend * on, box=mix.box * on[:, None], share=mix.share * on)
        if self._mix and not (self._mix[1].share * mix.share).any():  # as under OneOf: partners stay unmixed
            other = self._mix[1]
            box = np.where(mix.share[:, None] > 0, mix.box, other.box)
            mix = Mix(mix.blend + other.blend, box, mix.share + other.share, mix.num_classes or other.num_classes)
        else:
            self.flush()
        self._mix = name, mix

    def _blend(self, name: str, blend: Blend, on: np.ndarray) -> None:
        self.flush()
        if self.may_skip(on):
            return
        chains = []
        for effects in blend.chains:
            branch = self.branch()
            for effect in effects:
                branch.add(name, effect, on)
            branch.flush()
            chains.append([part for _, part in branch.parts])
        self.run(name, Blended(chains, blend.weights))

    def check_boxes(self, op: DropBoxes, on: np.ndarray) -> None:
        """Drop boxes by the sizes that they have at this point."""
        part = BoxCheck(op, on, self._compose(self._run))
        part.apply(self.bundle, self._backend)
        self.parts.append((type(op).__name__, part))

    def may_skip(self, on: np.ndarray) -> bool:
        """Whether work for the samples that are ``on`` can be left out. A GPU would compile it at a later step."""
        return self._device.type != "cuda" and not on.any()

    @contextlib.contextmanager
    def alternatives(self) -> Iterator[Callable[[], None]]:
        """For ops of which no sample gets more than one. Call the function that it gives before each of them."""
        run, before = self._run, self._run.coloured

        def begin() -> None:
            self._run.coloured = before and self._run is run

        yield begin
        self._run.coloured = bool(self._run.steps)

    def branch(self) -> "Builder":
        """A builder that starts where this one stands and runs nothing."""
        return Builder(
            Bundle(None), self.sizes, self.channels, self._device, self.values, self._antialias, self._backend
        )

    def _overshoots(self) -> bool:
        return self._run.filter == geometry.SHARP_CUBIC or (
            self._run.filter == geometry.CUBIC and not self._run.from_unit
        )

    def flush(self, output: Output | None = None) -> None:
        """Run what has been collected. ``output`` is the form of the result if this is the pipeline's end."""
        run, form = self._run, output or Output()
        if self._mix:
            (name, mix), self._mix = self._mix, None
            self.run(name, Mixed(mix))
        elif run.moves or run.steps or run.rescale or (output and not self._ran):
            if not (run.rescale or output) and self.may_skip(np.array(run.drawn)):
                self._run = _Pending(self.sizes, self.values == Values.UNIT)
                return
            moved = self._compose(run)
            gain, bias = (run.rescale.gain, run.rescale.bias) if run.rescale else ((1.0,), (0.0,))
            clip = run.filter == geometry.CUBIC and run.from_unit
            if self._overshoots() and self.values == Values.UNIT:
                self.values = Values.LOOSE
            fused = Run(
                moved, steps.schedule(run.steps), gain, bias, clip, form.dtype, form.channels_last, run.possible_steps
            )
            self.run("Pipeline", Fused(fused, [moved] if run.moves else [], *run.mask_fill or ()))

    def _compose(self, run: _Pending) -> geometry.Geometry:
        kind = run.filter or geometry.NEAREST
        buffer = torch.cat(run.fields) if len(run.fields) > 1 else next(iter(run.fields), None)
        moved = geometry.compose(
            run.source_sizes, run.moves, self.sizes, kind, self._antialias, run.fill or (0.0,), buffer
        )
        if not run.curved:
            return moved
        remake = functools.cache(lambda: torch.cat([make(CPU) for make in run.field_makers]))
        return replace(moved, curved=True, remake_field=remake)

    def run(self, name: str, part: Part) -> None:
        """Append a part and take the bundle through it. Nothing may be pending."""
        with blaming(name):
            part.apply(self.bundle, self._backend)
        self.parts.append((name, part))
        self._ran = True
        if self.bundle.images is not None:
            self.sizes, self.channels = self.bundle.images.sizes, self.bundle.images.channels
        self._run = _Pending(self.sizes, self.values == Values.UNIT)


def _clash(held: object, wanted: object) -> bool:
    return held is not None and wanted is not None and held != wanted
