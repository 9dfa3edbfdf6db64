"""One batch's walk through a pipeline's ops: who gets each op, and how it runs."""

from collections.abc import Iterable

import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta import ops
from augtta.batch import all_equal
from augtta.ops.counterparts import DropBoxes
from augtta.ops.draw import Draw
from augtta.ops.policies import Policy
from augtta.pipeline.builder import Builder
from augtta.pipeline.library import Call, check_carries, gates_itself, name_of
from augtta.pipeline.lowering import lower
from augtta.pipeline.lowering.effects import Blend, Lowered, Mix, Move, Tint
from augtta.pipeline.plan import blaming
from augtta.pipeline.values import Values, check_unit


class Walk:
    """Draws for each op and hands the result to ``builder``.

    Args:
        fuse: False runs every op in its own library, under the draws that the fused path would use.
        learning: ops whose ranges are being learned, which only Kornia can differentiate.
        check: whether to look at the range of float images.
        clip: whether the images are the frames of one clip, which share all draws.
    """

    def __init__(
        self,
        builder: Builder,
        rng: np.random.Generator,
        antialias: bool,
        fuse: bool,
        learning: Iterable[nn.Module],
        check: bool,
        clip: bool,
    ) -> None:
        self._builder, self._rng, self._antialias, self._fuse = builder, rng, antialias, fuse
        self._learning, self._source = set(learning), builder.bundle.images if check else None
        self._clip = clip
        self._normalised = np.full(len(builder.sizes), builder.values == Values.NORMALISED)
        self.colour_op: str | None = None
        """The first op that took the source to be in [0, 1]; empty if Denormalize came before any."""
        self.uneven_since: str | None = None
        """The op after which the sizes stopped being equal."""

    def visit(self, op: nn.Module, on: np.ndarray) -> None:
        """Apply ``op``, with its probability, to the samples that are ``on``."""
        builder, name, settings = self._builder, name_of(op), op.__dict__
        same = settings.get("same_on_batch") or self._clip
        draw = Draw(self._rng, builder.sizes, builder.channels, on, same, self._antialias)
        chance = settings.get("p", 1) * settings.get("p_batch", 1)
        if chance < 1 and (not gates_itself(op) or isinstance(op, ops.MixUp | ops.CutMix)):
            on = on & (draw.unit() < chance)
            draw = Draw(draw.rng, draw.sizes, draw.channels, on, draw.same, draw.antialias)
        if isinstance(op, ops.SomeOf):
            self._choose(op, draw, on)
            return
        if isinstance(op, DropBoxes):
            builder.check_boxes(op, on)
            return
        with blaming(name):
            lowered = None if op in self._learning else lower(op, draw)
            if lowered is None:  # whether or not a sample drew it, so that a rare op fails at once
                check_carries(op, builder.bundle)
        self._admit(name, op, lowered, on)
        if lowered and any(isinstance(effect, Mix) for effect in lowered.effects):
            self._mix(name, lowered, on)
        elif lowered and self._fuse:
            for effect in lowered.effects:
                builder.add(name, effect, on)
        else:
            self._call(name, op, lowered, on)
        if isinstance(op, K.Normalize | K.Denormalize) and on.any():
            builder.values = Values.NORMALISED if isinstance(op, K.Normalize) else Values.LOOSE
            self._normalised[on] = isinstance(op, K.Normalize)
        if builder.sizes is not draw.sizes and not all_equal(builder.sizes):
            self.uneven_since = name

    def _choose(self, choice: ops.SomeOf, draw: Draw, on: np.ndarray) -> None:
        exclusive = choice.shuffle or choice.n[1] == 1  # a sample gets one op a turn at most
        outer_fill = self._builder.mask_fill
        if choice.mask_fill is not None:
            self._builder.mask_fill = choice.mask_fill
        for turn in choice.sample(draw)["turns"].transpose(1, 2, 0):
            with self._builder.alternatives() as begin:
                for child, chosen in zip(choice.ops, turn, strict=True):
                    if exclusive:
                        begin()
                    self.visit(child, on & chosen)
        self._builder.mask_fill = outer_fill

    def _admit(self, name: str, op: nn.Module, lowered: Lowered | None, on: np.ndarray) -> None:
        """Check that the values are what the op takes them for."""
        builder = self._builder
        if builder.values == Values.NORMALISED and self._normalised[on].any():
            effects = lowered.effects if lowered else ()
            if isinstance(op, K.Normalize | Policy) or any(isinstance(e, Tint) and e.needs_unit for e in effects):
                raise ValueError(
                    f"{name} needs values in [0, 1], but they are already normalised. "
                    "Normalise once, after the colour ops."
                )
        elif self.colour_op is None and isinstance(op, K.IntensityAugmentationBase2D | Policy):
            self.colour_op = "" if isinstance(op, K.Denormalize) else name
            if self.colour_op and builder.values == Values.UNCHECKED:
                if self._source is not None:
                    check_unit(self._source, name)
                builder.assume_unit()

    def _mix(self, name: str, lowered: Lowered, on: np.ndarray) -> None:
        """Labels become soft whether or not a sample was drawn, so that their shape is always the same."""
        if not self._builder.bundle.labels:
            raise ValueError(
                f'{name} mixes labels too: pass {{"image": ..., "label": ...}}, or name the labels with keys=.'
            )
        for effect in lowered.effects:
            self._builder.add(name, effect, on)

    def _call(self, name: str, op: nn.Module, lowered: Lowered | None, on: np.ndarray) -> None:
        builder = self._builder
        builder.flush()
        seed = int(self._rng.integers(2**62)) if lowered is None else 0
        call = Call(op, on, seed, builder.sizes, self._clip, builder.mask_fill)
        if builder.may_skip(on):
            return
        if lowered and not any(isinstance(effect, Blend) for effect in lowered.effects):
            branch = builder.branch()
            for effect in lowered.effects:
                if isinstance(effect, Move):
                    branch.add(name, effect, on)
            branch.flush()
            call.known = [geometry for _, part in branch.parts for geometry in part.geometries]
        call.params = lowered.params if lowered else {}
        if builder.values == Values.UNIT:
            builder.values = Values.LOOSE
        builder.run(name, call)
