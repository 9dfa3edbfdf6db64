"""Collects ops' effects into fused runs.

A run is geometry, then colour, then a gain and a bias. It ends when a sample that may have colour steps may move
again, or when an op needs another filter or fill than the run has. Ops are never reordered.

Where runs end depends on the ops and not on the draws. So a sample's result does not depend on what its batch mates
drew, and a GPU meets all of a pipeline's kernels in the first call.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from augtta.pipeline.config.limits import MAX_PIXELS, MAX_SIDE
from augtta.pipeline.lowering.colour import PLAIN
from augtta.pipeline.lowering.effects import Effect, Mix, Move, Rendering, Rescale, Tint
from augtta.pipeline.plan import Output
from augtta.pipeline.program import BlendTemplate, MapTemplate, MixTemplate, RenderingTemplate, RunTemplate
from augtta.pipeline.values import Range
from augtta.plan import geometry, stages, steps
from augtta.plan.recording import Recording
from augtta.plan.symbolic import always, outcomes, require, symbolic
from augtta.plan.tape import Slot


@dataclass
class _OpenRun:
    """The run that is being collected."""

    source_sizes: np.ndarray
    from_unit: bool
    moves: list[np.ndarray] = field(default_factory=list)
    fields: dict[int, Rendering] = field(default_factory=dict)
    filter: int | None = None
    fill: tuple[float, ...] | None = None
    mask_fill: tuple[float | None] | None = None
    """Its one entry is None for the pipeline's own fill."""
    steps: list[np.ndarray] = field(default_factory=list)
    rescale: Rescale | None = None
    coloured: bool = False
    """Whether a sample that comes to the next op may have steps."""


class Fuser:
    """Turns the effects of one symbolic sample into templates."""

    def __init__(self, recording: Recording, sizes: np.ndarray, channels: int, range: Range, antialias: bool) -> None:
        self.sizes = sizes
        self.channels = channels
        self.range = range
        self.templates: list[tuple[str, Any]] = []
        self.mask_fill: float | None = None
        """What the coming ops fill masks with, if not the pipeline's ``mask_fill``."""
        self._recording = recording
        self._antialias = antialias
        self._run = self._first_run = _OpenRun(sizes, range == Range.UNIT)
        self._mix: tuple[str, Mix] | None = None
        self._mix_is_another_samples = False

    def add(self, name: str, effect: Effect, on: np.ndarray) -> None:
        """Take one effect of the op ``name``, for the samples that are ``on``."""
        if self._mix and not (isinstance(effect, Mix) and self._mix_is_another_samples):
            self.flush()
        if isinstance(effect, Move):
            self._move(name, effect, on)
        elif isinstance(effect, Tint):
            self._recolour(name, effect, on)
        elif isinstance(effect, Rescale):
            self._settle_rescale()
            self._run.rescale = effect
        elif isinstance(effect, Mix):
            self._add_mix(name, effect, on)
        else:
            self.flush()
            chains = [self.runs_of(name, effects, on) for effects in effect.chains]
            self.templates.append((name, BlendTemplate(chains, self.store(effect.weights), self.store(on))))

    def assume_unit(self) -> None:
        """The source's floats are checked to be in [0, 1]."""
        self.range = Range.UNIT if self._run is self._first_run else Range.LOOSE
        self._run.from_unit = True

    def start_again(self, sizes: np.ndarray, channels: int) -> None:
        """Go on with what an op made in its own library."""
        self.sizes = sizes
        self.channels = channels
        self.range = Range.LOOSE if self.range == Range.UNIT else self.range
        self.templates = []
        self._run = _OpenRun(sizes, from_unit=False)

    def _move(self, name: str, move: Move, on: np.ndarray) -> None:
        fill = move.fill if stages.FILL in outcomes(move.stage[:, stages.EDGE]) else None
        if fill is not None and fill != (0.0,):
            self._check_fill(name, fill)
        mask_fill = None if fill is None else (self.mask_fill,)
        run = self._run
        clashes = _clash(run.filter, move.filter) or _clash(run.fill, fill) or _clash(run.mask_fill, mask_fill)
        if run.rescale or run.coloured or clashes:
            self.flush()
            run = self._run
        if move.field:
            run.fields[len(run.moves)] = move.field
        run.moves.append(_only_for(on, move.stage))
        run.filter = run.filter if move.filter is None else move.filter
        run.fill = run.fill or fill
        run.mask_fill = run.mask_fill or mask_fill
        if move.sizes is not None and move.sizes is not self.sizes:
            self.sizes = np.where(on[:, None], move.sizes, self.sizes)
            longest = self.sizes.max(1)
            limits = f"the limit is {MAX_SIDE:,} a side and {MAX_PIXELS:,} pixels"
            fitting = (longest <= MAX_SIDE) & (self.sizes.prod(1) <= MAX_PIXELS)
            require(fitting, f"{name} would make an image with a side of {{:,}}; {limits}.", longest)

    def _check_fill(self, name: str, fill: tuple[float, ...]) -> None:
        if len(fill) not in (1, self.channels):
            raise ValueError(f"{name} has {len(fill)} fill values, but the images have {self.channels} channels.")
        if self.range in (Range.UNIT, Range.LOOSE) and not 0 <= min(fill) <= max(fill) <= 1:
            raise ValueError(
                f"{name} has the fill {fill}, but colours are in [0, 1], for uint8 images too. Divide it by 255."
            )

    def _recolour(self, name: str, effect: Tint, on: np.ndarray) -> None:
        if effect.largest > 1 and self.range in (Range.UNIT, Range.LOOSE):
            raise ValueError(
                f"{name} has the value {effect.largest:g}, but colours are in [0, 1], for uint8 images too. "
                "Divide it by 255."
            )
        self._settle_rescale()
        rows = [_only_for(on, row) for row in effect.steps]
        if rows and effect.needs_unit and (self.range != Range.UNIT or self._overshoots()):
            rows.insert(0, _only_for(_any_of(rows), steps.linear(1)))
        self._run.steps += [row for row in rows if outcomes(row[:, steps.KIND]) != {steps.SKIP}]
        self._run.coloured = True
        if not effect.keeps_unit and self.range == Range.UNIT:
            self.range = Range.LOOSE

    def _settle_rescale(self) -> None:
        """More colour is coming, so the gain and the bias cannot stay last."""
        rescale = self._run.rescale
        if rescale and self.channels in PLAIN:
            self._run.steps.append(steps.linear(1, rescale.gain, rescale.bias, clamp=False))
            self._run.rescale = None
            self._run.coloured = True
        elif rescale:
            self.flush()

    def _add_mix(self, name: str, mix: Mix, on: np.ndarray) -> None:
        if self._mix is None:
            self.flush()
        # Under OneOf the two are one step, so that a partner is taken before it is mixed itself.
        other = self._mix[1] if self._mix else Mix(np.zeros(1), np.zeros((1, 4)), np.zeros(1), mix.rule)
        merged = Mix(
            blend=np.where(on, mix.blend, other.blend),
            box=np.where(on[:, None], mix.box, other.box),
            share=np.where(on, mix.share, other.share),
            rule=mix.rule.joined(other.rule),
        )
        self._mix = name, merged
        self._mix_is_another_samples = False

    @contextlib.contextmanager
    def alternatives(self) -> Iterator[Callable[[], None]]:
        """For ops of which no sample gets more than one. Call the function that it gives before each of them."""
        run, coloured, mix = self._run, self._run.coloured, self._mix

        def begin() -> None:
            self._run.coloured = coloured and self._run is run
            self._mix_is_another_samples = self._mix is not mix

        yield begin
        self._run.coloured = bool(self._run.steps)
        self._mix_is_another_samples = False

    def runs_of(self, name: str, effects: Sequence[Effect], on: np.ndarray) -> list[RunTemplate]:
        """What some effects would make of the images as they are now."""
        branch = Fuser(self._recording, self.sizes, self.channels, self.range, self._antialias)
        for effect in effects:
            branch.add(name, effect, on)
        branch.flush()
        return [template for _, template in branch.templates]

    def _overshoots(self) -> bool:
        filter = self._run.filter
        return filter == geometry.SHARP_CUBIC or (filter == geometry.CUBIC and not self._run.from_unit)

    def flush(self, output: Output | None = None) -> None:
        """End the open run. ``output`` is the form of the result if this is the pipeline's end."""
        run = self._run
        if self._mix:
            (name, mix), self._mix = self._mix, None
            slots = self.store(mix.blend), self.store(mix.box), self.store(mix.share)
            self.templates.append((name, MixTemplate(*slots, mix.rule)))
        elif run.moves or run.steps or run.rescale:
            drawn = _any_of(run.moves + run.steps)
            rescale = run.rescale or Rescale((1.0,), (0.0,), False)
            template = RunTemplate(
                map=self.map_so_far(),
                steps=self._store_rows(run.steps, steps.COLUMNS),
                possible_steps=frozenset(map(int, _kinds(run.steps) - {steps.SKIP})),
                gain=rescale.gain,
                bias=rescale.bias,
                clip=run.filter == geometry.CUBIC and run.from_unit,
                output=output or Output(),
                mask_fill=run.mask_fill[0] if run.mask_fill else None,
                on=None if run.rescale or output or always(drawn) else self.store(drawn),
            )
            self.templates.append(("Pipeline", template))
            if self._overshoots() and self.range == Range.UNIT:
                self.range = Range.LOOSE
        self._run = _OpenRun(self.sizes, self.range == Range.UNIT)

    def map_so_far(self) -> MapTemplate:
        """The open run's coordinate map."""
        run = self._run
        return MapTemplate(
            source_sizes=self.store(run.source_sizes),
            moves=self._store_rows(run.moves, stages.COLUMNS),
            sizes=self.store(self.sizes),
            filter=run.filter or geometry.NEAREST,
            antialias=self._antialias,
            colour=run.fill or (0.0,),
            curved=not _kinds(run.moves) <= {stages.SKIP, stages.MATRIX},
            fields={index: self.store_rendering(rendering) for index, rendering in run.fields.items()},
        )

    def store(self, array: np.ndarray) -> Slot:
        """Have the tape store an array with a row for each sample."""
        return self._recording.store(array)

    def store_rendering(self, rendering: Rendering) -> RenderingTemplate:
        """The same for a rendering's arrays."""
        rows = self._store_rows(list(rendering.steps), steps.COLUMNS)
        return RenderingTemplate(self.store(rendering.sizes), rendering.channels, rows)

    def _store_rows(self, rows: Sequence[np.ndarray], columns: int) -> Slot:
        return self._recording.store(np.array(rows, object).reshape(len(rows), 1, columns), axis=1)


def _only_for(on: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A stage or a step that the other samples skip. Both have their kind first, and 0 for SKIP."""
    gated = symbolic(rows).copy()
    gated[:, 0] = np.where(on, gated[:, 0], 0)
    return gated


def _any_of(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Flags for the samples that do not skip all of these stages or steps."""
    return (symbolic([[0, *(row[0, 0] for row in rows)]]) != 0).any(1)


def _kinds(rows: Sequence[np.ndarray]) -> frozenset[float]:
    return outcomes(symbolic([row[0, 0] for row in rows]))


def _clash(held: object, wanted: object) -> bool:
    return held is not None and wanted is not None and held != wanted
