"""Several samples in one result: the layers of a mosaic, and targets under blending and pasting."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.ops.collages import TILES, Mosaic
from augtta.pipeline.targets import Bundle, Paste
from augtta.pipeline.targets.rasters import pasted
from augtta.pipeline.targets.rows import Rows
from augtta.plan import stages
from augtta.plan.geometry import Geometry
from augtta.plan.tape import Slot, Values

NO_INVERSE = "it mixes samples, so a prediction cannot be mapped back to one of them"
_FAR = 2**18
"""How far outside the mosaic an unused layer lies."""


@dataclass(frozen=True)
class LayersTemplate:
    """A mosaic within a run's moves."""

    op: Mosaic
    index: int
    """That of the first of its two moves."""
    on: Slot
    sizes: Slot
    """The samples', when they come to it."""
    params: Mapping[str, Slot]

    def fill(
        self, values: Values, source_sizes: np.ndarray, moves: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (B,TILES) sources, with -1 for none, then the run's source sizes and moves with a row for each."""
        on = values.read(self.on) != 0
        sizes = values.read(self.sizes)
        layout = self.op.layout({name: values.read(slot) for name, slot in self.params.items()}, sizes)
        sources = np.where(on[:, None] | (np.arange(TILES) == 0), layout.sources, -1)
        read = sources.ravel()
        unused = read < 0
        scaled = np.where(unused[:, None], 1, layout.sizes.reshape(-1, 2))
        top, left = np.where(unused[:, None], _FAR, layout.corners.reshape(-1, 2)).T
        own = [stages.resize(sizes[read], scaled), stages.crop(scaled, -left, -top, stages.FILL)]
        layered = np.concatenate([moves[: self.index, read], own, moves[self.index + 2 :].repeat(TILES, 1)])
        layered[self.index, :, stages.FILTER] = moves[self.index, 0, stages.FILTER]
        layered[: self.index + 1, unused, stages.KIND] = stages.SKIP
        layered[self.index : self.index + 2, np.flatnonzero(~on) * TILES, stages.KIND] = stages.SKIP
        return sources, np.where(unused[:, None], 1, source_sizes[read]), layered


def mix_targets(bundle: Bundle, partners: np.ndarray, blends: np.ndarray, boxes: np.ndarray, size: np.ndarray) -> None:
    """Take the targets through MixUp's (B,) ``blends`` and CutMix's (B,4) ``boxes``, in images of one size."""
    if blends.any():
        for target in bundle.targets.values():
            target.blend(partners, blends)
    cut = (boxes[:, 2:] > boxes[:, :2]).all(1)
    if cut.any():
        flags = np.zeros((len(boxes), *size), bool)
        for own, (left, top, right, bottom) in zip(flags, boxes.tolist(), strict=True):
            own[top:bottom, left:right] = True
        for target in bundle.targets.values():
            target.paste(Paste(np.where(cut, partners, -1), flags))


@dataclass(eq=False)
class Grafted:
    """`CopyPaste`. It chooses among the objects that it first meets, and a replay pastes the same pixels."""

    on: np.ndarray
    seeds: np.ndarray
    share: float
    sizes: np.ndarray
    _choice: tuple[Paste, np.ndarray] | None = field(default=None, init=False)

    @property
    def geometries(self) -> list[Geometry]:
        raise ValueError(NO_INVERSE)

    def apply(self, bundle: Bundle, backend: str) -> None:
        if bundle.labels:
            raise ValueError(
                'it mixes samples, so it cannot keep a "label" for each; those of objects are "box_labels"'
            )
        self._choice = paste, chosen = self._choice or self._choose(bundle)
        objects: list[Rows] = bundle.objects.targets if bundle.objects else []
        if objects and len(objects[0].owners) != len(chosen):
            raise ValueError("a replay needs the same objects as the call that drew the plan")
        if bundle.images is not None:
            bundle.images = ImageBatch.stack(pasted(bundle.images.float().tensor(), paste))
        for target in bundle.targets.values():
            if isinstance(target, Rows) and target in objects:
                target.paste(paste, chosen)
            else:
                target.paste(paste)

    def _choose(self, bundle: Bundle) -> tuple[Paste, np.ndarray]:
        objects = bundle.objects
        if objects is None or not (objects.masks or objects.polygons):
            raise ValueError('it needs the shapes of objects, but the batch has no "instance_masks" or "polygons"')
        if (self.sizes != self.sizes[0]).any():
            raise ValueError("it needs images of one size; resize, crop or pad them first")
        count = len(self.on)
        partners = np.where(self.on & (count > 1), np.roll(np.arange(count), 1), -1)
        owners = objects.targets[0].owners
        chosen = np.zeros(len(owners), bool)
        for index in np.flatnonzero(partners >= 0).tolist():
            offered = owners == partners[index]
            chosen[offered] = np.random.default_rng(self.seeds[index]).random(offered.sum()) < self.share
        chosen &= objects.kept() & objects.have_shapes()
        return Paste(partners, np.roll(objects.silhouettes(np.flatnonzero(chosen), self.sizes), 1, 0)), chosen


@dataclass(frozen=True)
class GraftTemplate:
    on: Slot
    seeds: Slot
    share: float
    sizes: Slot

    def fill(self, values: Values, device: torch.device) -> Grafted:
        seeds, sizes = (values.read(slot).astype(np.int64) for slot in (self.seeds, self.sizes))
        return Grafted(values.read(self.on) != 0, seeds, self.share, sizes)
