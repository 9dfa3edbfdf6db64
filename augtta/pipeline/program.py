"""A compiled pipeline. Drawing runs its tape and puts the numbers into templates, which gives the parts of a plan."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from augtta.batch import all_equal
from augtta.devices import CPU
from augtta.ops.counterparts import DropBoxes
from augtta.ops.effects import Holes, Mix, Numbers, Rendering
from augtta.ops.mixing import MixRule
from augtta.ops.target_crops import TargetCrop
from augtta.pipeline.collages import LayersTemplate
from augtta.pipeline.library import Call
from augtta.pipeline.looking import BoxCheck, CentreTest, Search, SizeTest
from augtta.pipeline.plan import Blended, Fused, Mixed, Output, Part
from augtta.plan import geometry, stages, steps
from augtta.plan.run import Run
from augtta.plan.steps import Colour
from augtta.plan.tape import Key, Slot, Tape, Values


class Template(Protocol):
    """A part of a plan, with slots in the place of what is drawn."""

    def fill(self, values: Values, device: torch.device) -> Part | None:
        """The part for one batch, or None if there is nothing to do."""


def _whole(values: Values, slot: Slot) -> np.ndarray:
    return values.read(slot).astype(np.int64)


def _idle(values: Values, on: Slot | None, device: torch.device) -> bool:
    """Whether work that no sample drew can be left out. A GPU would compile its kernels at a later step."""
    return on is not None and device.type != "cuda" and not values.read(on).any()


@dataclass(frozen=True)
class RenderingTemplate:
    sizes: Slot
    channels: int
    steps: Slot

    def fill(self, values: Values) -> Rendering:
        return Rendering(_whole(values, self.sizes), self.channels, values.read(self.steps))


@dataclass(frozen=True)
class NumbersTemplate:
    values: Slot

    def fill(self, values: Values) -> Numbers:
        return Numbers(values.read(self.values))


@dataclass(frozen=True)
class HolesTemplate:
    flags: RenderingTemplate
    mask_fill: float | None
    hide: bool

    def fill(self, values: Values) -> Holes:
        return Holes(self.flags.fill(values), self.mask_fill, self.hide)


@dataclass(frozen=True)
class Fixed:
    """A part in which nothing is drawn."""

    part: Part

    def fill(self, values: Values, device: torch.device) -> Part:
        return self.part


@dataclass(frozen=True)
class MapTemplate:
    """A coordinate map."""

    source_sizes: Slot
    moves: Slot
    sizes: Slot
    filter: int
    antialias: bool
    colour: tuple[float, ...]
    """Outside the frames that are filled."""
    curved: bool
    fields: Mapping[int, RenderingTemplate | NumbersTemplate]
    """By the index of the move that reads them."""
    layers: LayersTemplate | None = None

    def fill(self, values: Values, device: torch.device) -> geometry.Geometry:
        moves = values.read(self.moves)
        renderings = []
        start = 0
        for index, template in self.fields.items():
            renderings.append(template.fill(values))
            lengths = renderings[-1].lengths
            stages.place_fields(moves[index], start, lengths)
            start += int(lengths.sum())
        field = _render(renderings, device) if renderings else None
        source_sizes = _whole(values, self.source_sizes)
        sizes = _whole(values, self.sizes)
        if self.layers:
            sources, source_sizes, moves = self.layers.fill(values, source_sizes, moves)
            sizes = sizes.repeat(sources.shape[1], 0)
        composed = geometry.compose(source_sizes, moves, sizes, self.filter, self.antialias, self.colour, field)
        if self.layers:
            composed = replace(composed, sources=sources)
        if not self.curved:
            return composed
        return replace(composed, curved=True, remake_field=functools.cache(lambda: _render(renderings, CPU)))


def _render(renderings: Sequence[Rendering | Numbers], device: torch.device) -> Tensor:
    return torch.cat([rendering.flat(device) for rendering in renderings])


@dataclass(frozen=True)
class RunTemplate:
    """A fused run."""

    map: MapTemplate
    steps: Slot
    possible_steps: frozenset[int]
    gain: tuple[float, ...]
    bias: tuple[float, ...]
    clip: bool
    raw: bool
    moves_targets: bool
    holes: Sequence[HolesTemplate]
    output: Output
    ops: tuple[str, ...]
    mask_fill: float | None
    on: Slot | None
    """The samples that drew any of it. None if it runs in any case."""

    def fill(self, values: Values, device: torch.device) -> Fused | None:
        if _idle(values, self.on, device):
            return None
        moved = self.map.fill(values, device)
        colour = steps.schedule(values.read(self.steps)) if self.steps.size else None
        holes = [template.fill(values) for template in self.holes]
        moves = [moved] if self.moves_targets else []
        return Fused(self.run(moved, colour), moves, self.mask_fill, holes, self.ops)

    def run(self, moved: geometry.Geometry, colour: Colour | None) -> Run:
        """The run for one batch's maps and steps."""
        form = self.output.dtype, self.output.channels_last
        return Run(moved, colour, self.gain, self.bias, self.clip, *form, self.possible_steps, self.raw)


@dataclass(frozen=True)
class BoxCheckTemplate:
    op: DropBoxes
    on: Slot
    map: MapTemplate

    def fill(self, values: Values, device: torch.device) -> BoxCheck:
        return BoxCheck(SizeTest(self.op, values.read(self.on) != 0), self.map.fill(values, CPU))


@dataclass(frozen=True)
class CentreCheckTemplate:
    windows: Slot
    map: MapTemplate

    def fill(self, values: Values, device: torch.device) -> BoxCheck:
        return BoxCheck(CentreTest(values.read(self.windows)), self.map.fill(values, CPU))


@dataclass(frozen=True)
class SearchTemplate:
    op: TargetCrop
    on: Slot
    seeds: Slot
    map: MapTemplate

    def fill(self, values: Values, device: torch.device) -> Search:
        so_far = self.map.fill(values, device if self.op.looks_at == "mask" else CPU)
        return Search(self.op, values.read(self.on) != 0, _whole(values, self.seeds), so_far, self.map.moves.size > 0)


@dataclass(frozen=True)
class MixTemplate:
    blend: Slot
    box: Slot
    share: Slot
    sizes: Slot
    rule: MixRule

    def fill(self, values: Values, device: torch.device) -> Mixed:
        mix = Mix(values.read(self.blend), _whole(values, self.box), values.read(self.share), self.rule)
        return Mixed(mix, _whole(values, self.sizes))


@dataclass(frozen=True)
class BlendTemplate:
    chains: Sequence[Sequence[RunTemplate]]
    weights: Slot
    on: Slot

    def fill(self, values: Values, device: torch.device) -> Blended | None:
        if _idle(values, self.on, device):
            return None
        return Blended([_filled(chain, values, device) for chain in self.chains], values.read(self.weights))


def _filled(runs: Sequence[RunTemplate], values: Values, device: torch.device) -> list[Fused]:
    return [part for run in runs if (part := run.fill(values, device))]


@dataclass(frozen=True)
class CallTemplate:
    """An op that runs in its own library; see `Call`."""

    op: nn.Module
    on: Slot
    seed: Slot
    source_sizes: Slot
    clip: bool
    mask_fill: float | None
    params: Mapping[str, Slot | RenderingTemplate]
    known: Sequence[RunTemplate] | None
    raw: bool

    def fill(self, values: Values, device: torch.device) -> Call | None:
        if _idle(values, self.on, device):
            return None
        known = None
        if self.known is not None:
            known = [own for part in _filled(self.known, values, device) for own in part.geometries]
        return Call(
            op=self.op,
            on=values.read(self.on) != 0,
            seed=_whole(values, self.seed),
            source_sizes=_whole(values, self.source_sizes),
            clip=self.clip,
            mask_fill=self.mask_fill,
            params={
                name: values.read(own) if isinstance(own, Slot) else own.fill(values)
                for name, own in self.params.items()
            },
            known=known,
            raw=self.raw,
        )


@dataclass(frozen=True)
class Program:
    """All ops of a pipeline, or those up to and with the next that runs in its own library.

    The sizes after such an op are not known until it has run, so another program goes on from there. A program also
    ends at a crop that looks at the targets. The next one gets its windows as further columns of the sizes.
    """

    tape: Tape
    templates: Sequence[tuple[str, Template]]
    """Each with the name of its op."""
    last: bool
    sizes: Slot | None
    """The result's, if this is the last program and they may differ within a batch."""
    resizing_op: str | None
    """The last op that changes sizes."""
    colour_op: str | None
    """The first op of the pipeline that takes the source to be in [0, 1], if it has come by now."""
    mixing_op: str | None
    library_op: tuple[str, nn.Module] | None
    """The op at the end, if it has no lowering."""
    search: SearchTemplate | None = None

    def draw(
        self, sizes: np.ndarray, key: Key, device: torch.device, ragged: bool = False
    ) -> tuple[list[tuple[str, Part]], Search | None]:
        """The parts of a plan for images of these sizes, and what has to be found next. It needs no pixels.

        With ``ragged``, the results may differ in size.
        """
        values = self.tape.run(sizes, key)
        if self.sizes and not ragged and not all_equal(values.read(self.sizes)):
            self._refuse(_whole(values, self.sizes))
        parts = [(name, part) for name, template in self.templates if (part := template.fill(values, device))]
        return parts, self.search.fill(values, device) if self.search else None

    def _refuse(self, sizes: np.ndarray) -> None:
        cause = f"{self.resizing_op} leaves" if self.resizing_op else "No op evens out"
        some = ", ".join(f"{height}×{width}" for height, width in np.unique(sizes, axis=0)[:3])
        raise ValueError(
            f"{cause} images of different sizes ({some}), which cannot form a batch. "
            'End with a crop, a pad or a resize to one size, or pass batching="list" or "pad".'
        )
