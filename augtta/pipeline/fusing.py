"""Collects ops' effects into fused runs.

A run is geometry, then colour, then a gain and a bias. It ends when a sample that may have colour steps may move
again, or when an op needs a filter or a fill that the run cannot take. Ops are never reordered.

Where runs end depends on the ops and not on the draws. So a sample's result does not depend on what its batch mates
drew, and a GPU meets all of a pipeline's kernels in the first call.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from augtta.ops.counterparts import DropBoxes
from augtta.ops.effects import Channels, Effect, Holes, Mix, Move, NewUnits, Numbers, Rendering, Resample, Rescale, Tint
from augtta.ops.target_effects import Graft, Tiling
from augtta.pipeline.collages import GraftTemplate, LayersTemplate
from augtta.pipeline.config.limits import MAX_PIXELS, MAX_SIDE
from augtta.pipeline.foreign import Foreign
from augtta.pipeline.lowering.colour import PLAIN
from augtta.pipeline.plan import Output, Rechannelled
from augtta.pipeline.program import (
    BlendTemplate,
    BoxCheckTemplate,
    Fixed,
    HolesTemplate,
    MapTemplate,
    MixTemplate,
    NumbersTemplate,
    RenderingTemplate,
    RunTemplate,
)
from augtta.pipeline.values import Range
from augtta.plan import geometry, stages, steps
from augtta.plan.recording import Recording
from augtta.plan.symbolic import always, outcomes, require, symbolic
from augtta.plan.tape import Slot

_SMOOTH = {geometry.LINEAR, geometry.CUBIC, geometry.OWN_FILTER}
"""The filters that can share a run."""


@dataclass(frozen=True)
class _OpenMosaic:
    """What `LayersTemplate` holds. It is stored with each map, since a run may outlast a tape."""

    tiling: Tiling
    index: int
    on: np.ndarray
    sizes: np.ndarray


@dataclass
class _OpenRun:
    """The run that is being collected."""

    source_sizes: np.ndarray
    range: Range
    """The source's."""
    moves: list[np.ndarray] = field(default_factory=list)
    fields: dict[int, Rendering | Numbers] = field(default_factory=dict)
    filters: set[int] = field(default_factory=set)
    fill: tuple[float, ...] | None = None
    mask_fill: tuple[float | None] | None = None
    """Its one entry is None for the pipeline's own fill."""
    steps: list[np.ndarray] = field(default_factory=list)
    rescale: Rescale | None = None
    mosaic: _OpenMosaic | None = None
    coloured: bool = False
    """Whether a sample that comes to the next op may have steps."""
    holes: list[Holes] = field(default_factory=list)
    later_checks: list[tuple[DropBoxes, np.ndarray]] = field(default_factory=list)
    """Those that follow its holes, which the boxes meet only once the run is over."""
    alone: bool = False
    """Whether it is a `Resample`."""
    ops: list[str] = field(default_factory=list)
    """The names of those that are in it."""
    output: Output = field(default_factory=Output)
    """The form of its result, unless that is the pipeline's."""

    @property
    def filter(self) -> int:
        return geometry.OWN_FILTER if len(self.filters) > 1 else max(self.filters, default=geometry.NEAREST)

    @property
    def clips(self) -> bool:
        """Whether what the cubic filter overshoots is cut off, as in Pillow."""
        return geometry.CUBIC in self.filters and self.range == Range.UNIT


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
        self._run = self._first_run = _OpenRun(sizes, range)
        self._mix: tuple[str, Mix] | None = None
        self._mix_is_another_samples = False

    def add(self, name: str, effect: Effect | Tiling | Graft, on: np.ndarray) -> None:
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
            self._run.ops.append(name)
        elif isinstance(effect, Resample):
            self.flush()
            self._move(name, effect.move, on)
            self._run.alone = True
            self.flush()
        elif isinstance(effect, NewUnits):
            self.range = Range.LOOSE if effect.units == "unit" else self.normalised_range()
        elif isinstance(effect, Channels):
            if not always(on):
                raise ValueError(f"{name} changes the number of channels, so it must apply to all samples.")
            self.flush()
            self.channels = effect.count
            self.templates.append((name, Fixed(Rechannelled(effect.count))))
        elif isinstance(effect, Mix):
            self._add_mix(name, effect, on)
        elif isinstance(effect, Tiling):
            self._tile(name, effect, on)
        elif isinstance(effect, Graft):
            self._flush_as_floats()
            template = GraftTemplate(self.store(on), self.store(effect.seeds), effect.share, self.store(self.sizes))
            self.templates.append((name, template))
        else:
            self._flush_as_floats()
            chains = [self.runs_of(name, effects, on) for effects in effect.chains]
            self.templates.append((name, BlendTemplate(chains, self.store(effect.weights), self.store(on))))

    def check_boxes(self, op: DropBoxes, on: np.ndarray) -> None:
        """Have the boxes of the samples that are ``on`` tested at this point. No run ends for it."""
        if self._run.holes:
            self._run.later_checks.append((op, on))
        else:
            template = BoxCheckTemplate(op, self.store(on), self.map_so_far())
            self.templates.append(("DropBoxes", template))

    def show_targets(self) -> MapTemplate:
        """The map that is all that the targets have yet to follow."""
        if self._run.holes:
            self.flush()
        return self.map_so_far()

    def normalised_range(self) -> Range:
        """What normalising makes of the range. Raw values stay free of clamps."""
        return Range.RAW if self.range == Range.RAW else Range.NORMALISED

    def assume_unit(self) -> None:
        """The source's floats are checked to be in [0, 1]."""
        self.range = Range.UNIT if self._run is self._first_run else Range.LOOSE
        self._run.range = Range.UNIT

    def start_again(self, sizes: np.ndarray, channels: int, keeps_unit: bool) -> None:
        """Go on with what an op made in its own library."""
        self.sizes = sizes
        self.channels = channels
        self.range = Range.LOOSE if self.range == Range.UNIT and not keeps_unit else self.range
        self.templates = []
        self._run = _OpenRun(sizes, self.range)

    def _move(self, name: str, move: Move, on: np.ndarray) -> None:
        fill = move.fill if stages.FILL in outcomes(move.stage[:, stages.EDGE]) else None
        if fill is not None and fill != (0.0,):
            self._check_fill(name, fill)
        mask_fill = None if fill is None else (self.mask_fill,)
        run = self._run
        filters = run.filters | {move.filter} - {None}
        clashes = (len(filters) > 1 and not filters <= _SMOOTH) or _clash(run.mask_fill, mask_fill)
        own_fill = fill
        if run.rescale:  # it commutes with a map whose fill is scaled back, unless it is clipped
            clashes |= 0 in run.rescale.gain or move.filter == geometry.CUBIC
            own_fill = _unscaled(fill, run.rescale) if fill and not clashes else None
        if run.coloured or clashes or _clash(run.fill, own_fill):
            self.flush()
            run = self._run
        else:
            fill = own_fill
        if move.field:
            run.fields[len(run.moves)] = move.field
        run.ops.append(name)
        run.moves.append(_only_for(on, move.stage))
        if move.filter is not None:
            run.filters.add(move.filter)
        if move.filter in (geometry.LINEAR, geometry.CUBIC):
            run.moves[-1][:, stages.FILTER] = move.filter
        run.fill = run.fill or fill
        run.mask_fill = run.mask_fill or mask_fill
        if move.sizes is not None and move.sizes is not self.sizes:
            self.sizes = np.where(on[:, None], move.sizes, self.sizes)
            longest = self.sizes.max(1)
            limits = f"the limit is {MAX_SIDE:,} a side and {MAX_PIXELS:,} pixels"
            fitting = (longest <= MAX_SIDE) & (self.sizes.prod(1) <= MAX_PIXELS)
            require(fitting, f"{name} would make an image with a side of {{:,}}; {limits}.", longest)

    def _tile(self, name: str, tiling: Tiling, on: np.ndarray) -> None:
        if self._run.mosaic:
            self.flush()
        sizes = self.sizes
        self._move(name, tiling.scaling, on)
        self._run.mosaic = _OpenMosaic(tiling, len(self._run.moves) - 1, on, sizes)
        self._move(name, tiling.placing, on)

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
        if self.range == Range.RAW:
            _unclamp(name, effect, rows)
        elif rows and effect.needs_unit and effect.clamps_input and (self.range != Range.UNIT or self._overshoots()):
            rows.insert(0, _only_for(_any_of(rows), steps.linear(1)))
        self._run.ops.append(name)
        self._run.steps += [row for row in rows if outcomes(row[:, steps.KIND]) != {steps.SKIP}]
        self._run.coloured = True
        if effect.holes:
            self._run.holes.append(effect.holes)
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
            self._flush_as_floats()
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
        return bool(self._run.filters & {geometry.CUBIC, geometry.SHARP_CUBIC}) and not self._run.clips

    def _flush_as_floats(self, output: Output | None = None) -> None:
        """What follows would scale raw integers, unless a run has made floats of them."""
        if self._run.range == Range.RAW and not self._mix:
            self._run.rescale = self._run.rescale or Rescale((1.0,), (0.0,), False)
        self.flush(output)

    def finish(self, output: Output) -> None:
        """End the pipeline. ``output`` is the form of its result."""
        self._flush_as_floats(output)

    def flush_for(self, op: Foreign) -> None:
        """End the open run with pixels as an op of another library takes them."""
        rounded = op.eight_bit and self.range in (Range.UNIT, Range.LOOSE) and not self._run.rescale
        self._run.output = Output(torch.uint8 if rounded else torch.float32, op.interleaved)
        self.flush()

    def flush(self, output: Output | None = None) -> None:
        """End the open run."""
        run = self._run
        if self._mix:
            (name, mix), self._mix = self._mix, None
            slots = self.store(mix.blend), self.store(mix.box), self.store(mix.share), self.store(self.sizes)
            self.templates.append((name, MixTemplate(*slots, mix.rule)))
        elif run.moves or run.steps or run.rescale:
            drawn = _any_of(run.moves + run.steps)
            rescale = run.rescale or Rescale((1.0,), (0.0,), False)
            rounded = run.output.dtype == torch.uint8
            if rounded:
                rescale = Rescale((255.0,), (0.5,), False)
                if self.range != Range.UNIT or self._overshoots():
                    run.steps.append(steps.linear(1))  # or the bytes would wrap around
            template = RunTemplate(
                map=self.map_so_far(),
                steps=self._store_rows(run.steps, steps.COLUMNS),
                possible_steps=frozenset(map(int, _kinds(run.steps) - {steps.SKIP})),
                gain=rescale.gain,
                bias=rescale.bias,
                clip=run.clips,
                raw=run.range == Range.RAW,
                moves_targets=bool(run.moves) and not run.alone,
                holes=[HolesTemplate(self.store_rendering(own.flags), own.mask_fill, own.hide) for own in run.holes],
                output=output or run.output,
                ops=tuple(dict.fromkeys(run.ops)),
                mask_fill=run.mask_fill[0] if run.mask_fill else None,
                on=None if run.rescale or output or always(drawn) else self.store(drawn),
            )
            self.templates.append(("Pipeline", template))
            if self._overshoots() and self.range == Range.UNIT and not rounded:
                self.range = Range.LOOSE
        self._run = _OpenRun(self.sizes, self.range)
        for op, on in run.later_checks:
            self.check_boxes(op, on)

    def map_so_far(self) -> MapTemplate:
        """The open run's coordinate map. A mix that is waiting comes before it."""
        if self._mix:
            self.flush()
        run = self._run
        return MapTemplate(
            source_sizes=self.store(run.source_sizes),
            moves=self._store_rows(run.moves, stages.COLUMNS),
            sizes=self.store(self.sizes),
            filter=run.filter,
            antialias=self._antialias and not run.alone,
            colour=run.fill or (0.0,),
            curved=not _kinds(run.moves) <= {stages.SKIP, stages.MATRIX},
            fields={index: self._store_block(block) for index, block in run.fields.items()},
            layers=self._store_mosaic(run.mosaic) if run.mosaic else None,
        )

    def store(self, array: np.ndarray) -> Slot:
        """Have the tape store an array with a row for each sample."""
        return self._recording.store(array)

    def store_rendering(self, rendering: Rendering) -> RenderingTemplate:
        """The same for a rendering's arrays."""
        rows = self._store_rows(list(rendering.steps), steps.COLUMNS)
        return RenderingTemplate(self.store(rendering.sizes), rendering.channels, rows)

    def _store_block(self, block: Rendering | Numbers) -> RenderingTemplate | NumbersTemplate:
        return NumbersTemplate(self.store(block.values)) if isinstance(block, Numbers) else self.store_rendering(block)

    def _store_mosaic(self, mosaic: _OpenMosaic) -> LayersTemplate:
        params = {name: self.store(value) for name, value in mosaic.tiling.params.items()}
        return LayersTemplate(mosaic.tiling.op, mosaic.index, self.store(mosaic.on), self.store(mosaic.sizes), params)

    def _store_rows(self, rows: Sequence[np.ndarray], columns: int) -> Slot:
        return self._recording.store(np.array(rows, object).reshape(len(rows), 1, columns), axis=1)


def _unscaled(fill: tuple[float, ...], rescale: Rescale) -> tuple[float, ...]:
    return tuple((np.subtract(fill, rescale.bias) / rescale.gain).tolist())


def _unclamp(name: str, effect: Tint, rows: Sequence[np.ndarray]) -> None:
    """Make steps fit for raw values, in place."""
    if effect.needs_white or not _kinds(rows) <= steps.UNIT_FREE | {steps.SKIP}:
        raise ValueError(
            f'{name} takes white to be 1, so it cannot work in units="raw". '
            "Put augtta.ToUnit(low, high) ahead of it, or leave it out."
        )
    for row in rows:
        row[:, steps.CLAMP] = 0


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
