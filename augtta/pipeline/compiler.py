"""From ops to programs: who gets each op, and whether it is fused. It runs the lowerings on one symbolic sample."""

from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass, replace

import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta import ops
from augtta.ops.collages import Collage
from augtta.ops.counterparts import DropBoxes
from augtta.ops.draw import Draw
from augtta.ops.effect_op import EffectOp
from augtta.ops.effects import NewUnits
from augtta.ops.mixing import PairMix
from augtta.ops.policies import Policy
from augtta.ops.target_effects import Look, TargetEffect
from augtta.pipeline.foreign import Foreign
from augtta.pipeline.fusing import Fuser
from augtta.pipeline.library import carries, gates_itself, name_of
from augtta.pipeline.lowering import lower
from augtta.pipeline.lowering.effects import Blend, Effect, Lowered, Mix, Move, Rendering, Rescale, Tint
from augtta.pipeline.plan import Output, naming
from augtta.pipeline.program import CallTemplate, CentreCheckTemplate, Program, SearchTemplate
from augtta.pipeline.values import Range
from augtta.plan import tape
from augtta.plan.recording import Recording, Variable
from augtta.plan.symbolic import SymbolicGenerator, always, require, symbolic, unknown_sizes

Programs = Generator[Program, int]
"""After each but the last, it is sent the number of channels that the images have then."""


@dataclass(frozen=True)
class Settings:
    """All that a program depends on, but for the ops and the number of channels."""

    range: Range
    antialias: bool
    fuse: bool
    """False runs every op in its own library, under the draws that the fused path would use."""
    learning: Collection[nn.Module]
    """Ops whose ranges are being learned, which only Kornia can differentiate."""
    clip: bool
    """Whether the images are the frames of clips."""
    output: Output


def compile_program(pipeline_ops: Sequence[nn.Module], settings: Settings, channels: Sequence[int]) -> Program:
    """The program that comes next. ``channels`` are the source's, and those after each program that has run."""
    programs = _Compiler(settings, channels[0]).compile(pipeline_ops)
    program = next(programs)
    for count in channels[1:]:
        program = programs.send(count)
    return program


def _leaves_boxes(effect: Effect | TargetEffect) -> bool:
    return isinstance(effect, Rescale) or (isinstance(effect, Tint) and not effect.holes)


class _Compiler:
    def __init__(self, settings: Settings, channels: int) -> None:
        self._settings = settings
        self._recording = Recording()
        sizes = unknown_sizes(self._recording)
        self._fuser = Fuser(self._recording, sizes, channels, settings.range, settings.antialias)
        self._normalised: np.ndarray = symbolic([settings.range == Range.NORMALISED])
        self._colour_op: str | None = None
        """Empty if Denormalize came before any."""
        self._resizing_op: str | None = None
        self._mixing_op: str | None = None
        self._checked_by: nn.Module | None = None
        """The `DropBoxes` that all boxes have passed, if none has changed its size since."""
        self._columns = 2
        """How many numbers the tape is given for each sample: its sides, and the windows that were found since."""

    def compile(self, pipeline_ops: Sequence[nn.Module]) -> Programs:
        for op in pipeline_ops:
            yield from self._visit(op, symbolic([True]))
        self._fuser.finish(self._settings.output)
        yield self._finish(last=True)

    def _finish(self, last: bool, library_op: nn.Module | None = None, search: SearchTemplate | None = None) -> Program:
        sizes = self._fuser.sizes
        may_differ = last and any(isinstance(side, Variable) for side in sizes[0])
        slot = self._fuser.store(sizes) if may_differ else None
        return Program(
            tape=self._recording.finish(),
            templates=self._fuser.templates,
            last=last,
            sizes=slot,
            resizing_op=self._resizing_op,
            colour_op=self._colour_op,
            mixing_op=self._mixing_op,
            library_op=None if library_op is None else (name_of(library_op), library_op),
            search=search,
        )

    def _visit(self, op: nn.Module, on: np.ndarray) -> Programs:
        """Apply ``op``, with its probability, to the samples that are ``on``."""
        name = name_of(op)
        same = bool(vars(op).get("same_on_batch"))
        generator = SymbolicGenerator(self._recording, same)
        raw = self._fuser.range == Range.RAW
        draw = Draw(generator, self._fuser.sizes, self._fuser.channels, on, same, self._settings.antialias, raw)
        chance = vars(op).get("p", 1) * vars(op).get("p_batch", 1)
        if chance < 1 and (not gates_itself(op) or isinstance(op, PairMix | Collage)):
            draw = replace(draw, on=on & (draw.unit() < float(chance)))
        if isinstance(op, ops.SomeOf):
            yield from self._choose(op, draw)
            return
        if isinstance(op, DropBoxes):
            if self._checked_by is not op:
                self._fuser.check_boxes(op, draw.on)
                self._checked_by = op if always(draw.on) else None
            return
        self._recording.message_form = name + ": {}."
        with naming(name):
            lowered = None if op in self._settings.learning else lower(op, draw)
        self._recording.message_form = "{}"
        self._admit(name, op, lowered, draw.on)
        if lowered is None or not all(map(_leaves_boxes, lowered.effects)):
            self._checked_by = None
        mixes = lowered is not None and any(isinstance(effect, Mix) for effect in lowered.effects)
        ours = lowered is not None and any(isinstance(effect, TargetEffect) for effect in lowered.effects)
        if lowered and (self._settings.fuse or mixes or ours or isinstance(op, EffectOp)):
            for effect in lowered.effects:
                if isinstance(effect, Look):
                    yield from self._look(name, effect, draw.on)
                    continue
                self._fuser.add(name, effect, draw.on)
            if mixes:
                self._mixing_op = name
            if self._fuser.sizes is not draw.sizes:
                self._resizing_op = name
        else:
            yield from self._call(name, op, lowered, draw.on)
        if lowered and NewUnits("normalised") in [own for own in lowered.effects if isinstance(own, NewUnits)]:
            self._normalised = self._normalised | draw.on
        if isinstance(op, K.Normalize | K.Denormalize) and chance > 0 and self._fuser.range != Range.RAW:
            self._fuser.range = Range.NORMALISED if isinstance(op, K.Normalize) else Range.LOOSE
            self._normalised = np.where(draw.on, isinstance(op, K.Normalize), self._normalised)

    def _look(self, name: str, look: Look, on: np.ndarray) -> Programs:
        """End the program, but not the open run, so that the crop joins it."""
        fuser = self._fuser
        search = SearchTemplate(look.op, fuser.store(on), fuser.store(look.seeds), fuser.show_targets())
        yield self._finish(last=False, search=search)
        fuser.templates = []
        columns = range(self._columns, self._columns + 4)
        self._columns += 4
        windows = symbolic([[self._recording.variable(tape.SIDE, numbers=(column,)) for column in columns]])
        if look.op.needs_centres:
            fuser.templates.append((name, CentreCheckTemplate(fuser.store(windows), fuser.map_so_far())))
        fuser.add(name, look.move(fuser.sizes, windows), on)

    def _choose(self, choice: ops.SomeOf, draw: Draw) -> Programs:
        exclusive = choice.shuffle or choice.n[1] == 1  # a sample gets one op a turn at most
        outer_fill = self._fuser.mask_fill
        if choice.mask_fill is not None:
            self._fuser.mask_fill = choice.mask_fill
        for turn in choice.sample(draw)["turns"].transpose(1, 2, 0):
            with self._fuser.alternatives() as begin:
                for child, chosen in zip(choice.ops, turn, strict=True):
                    if exclusive:
                        begin()
                    yield from self._visit(child, draw.on & chosen)
        self._fuser.mask_fill = outer_fill

    def _admit(self, name: str, op: nn.Module, lowered: Lowered | None, on: np.ndarray) -> None:
        """Check that the values are what the op takes them for."""
        if self._fuser.range == Range.RAW:
            clamps = isinstance(op, K.IntensityAugmentationBase2D) and type(op).__module__.startswith("kornia.")
            if clamps and not (lowered and self._settings.fuse) and not isinstance(op, K.Normalize | K.Denormalize):
                raise ValueError(f'{name} runs in Kornia, which takes white to be 1, so it cannot work in units="raw".')
        elif self._fuser.range == Range.NORMALISED:
            effects = lowered.effects if lowered else ()
            if isinstance(op, K.Normalize | Policy) or any(isinstance(e, Tint) and e.needs_unit for e in effects):
                require(
                    ~(self._normalised & on),
                    f"{name} needs values in [0, 1], but they are already normalised. "
                    "Normalise once, after the colour ops.",
                )
        elif isinstance(op, ops.ToChannels):
            return
        elif self._colour_op is None and isinstance(op, K.IntensityAugmentationBase2D | Policy):
            self._colour_op = "" if isinstance(op, K.Denormalize | ops.NormalizePerImage | ops.ToUnit) else name
            if self._colour_op and self._fuser.range == Range.UNCHECKED:
                self._fuser.assume_unit()

    def _call(self, name: str, op: nn.Module, lowered: Lowered | None, on: np.ndarray) -> Programs:
        fuser = self._fuser
        if isinstance(op, Foreign):
            fuser.flush_for(op)
        else:
            fuser.flush()
        known = None
        if lowered and not any(isinstance(effect, Blend) for effect in lowered.effects):
            known = fuser.runs_of(name, [effect for effect in lowered.effects if isinstance(effect, Move)], on)
        # A lowered op takes no number for a seed, so that the later draws are those of the fused path.
        seed = np.zeros(1) if lowered else SymbolicGenerator(self._recording, False).random((1,)) * 2.0**52
        template = CallTemplate(
            op=op,
            on=fuser.store(on),
            seed=fuser.store(seed),
            source_sizes=fuser.store(fuser.sizes),
            clip=self._settings.clip,
            mask_fill=fuser.mask_fill,
            params={
                key: fuser.store_rendering(value) if isinstance(value, Rendering) else fuser.store(value)
                for key, value in (lowered.params if lowered else {}).items()
            },
            known=known,
            raw=fuser.range == Range.RAW,
        )
        fuser.templates.append((name, template))
        channels = yield self._finish(last=False, library_op=None if lowered else op)
        self._columns = 2
        keeps_unit = isinstance(op, Foreign) and op.eight_bit and op.gives_eight_bit
        fuser.start_again(unknown_sizes(self._recording), channels, keeps_unit)
        if carries(op) != "still":
            self._resizing_op = name
