"""Ops that state their effects once, for a pipeline and for Kornia's own containers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from kornia.augmentation import AugmentationBase2D, IntensityAugmentationBase2D
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.executors import execute
from augtta.ops.draw import Draw, Params
from augtta.ops.effects import Channels, Effect, Move, Resample, Tint
from augtta.ops.geometry import EDGES, Fill, filter_for, sampling_flags
from augtta.plan import geometry, stages, steps
from augtta.plan.run import Run


class EffectOp(AugmentationBase2D):
    """An op whose only parameter is a seed. Outside a pipeline, it draws from that and runs its effects one by one."""

    def effects(self, draw: Draw) -> Sequence[Effect] | None:
        """What it does. This is NumPy code that may not branch on a draw or a size.

        None says that the primitives cannot do it for this many channels, and that `unfused` does.
        """
        raise NotImplementedError

    def unfused(self, images: Tensor, draw: Draw) -> Tensor:
        """What it does, in PyTorch."""
        raise NotImplementedError

    def generate_parameters(self, batch_shape: Sequence[int]) -> Params:
        return {"seed": torch.randint(2**23, ()).expand(batch_shape[0])}

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        return self._run(input, params, is_mask=False)

    def _run(self, pixels: Tensor, params: Params, is_mask: bool) -> Tensor:
        images = ImageBatch.stack(pixels)
        rng = np.random.default_rng(int(params["seed"][0]))
        draw = Draw(rng, images.sizes, images.channels, np.ones(len(images), bool), self.same_on_batch)
        if (effects := self.effects(draw)) is None:
            return self.unfused(pixels, draw)
        if moves := [effect for effect in effects if isinstance(effect, Move)]:
            images = _moved(images, moves, is_mask)
        for effect in effects:
            if isinstance(effect, Resample):
                images = _moved(images, [effect.move], is_mask)
            elif isinstance(effect, Tint):
                unmoved = geometry.compose(images.sizes, [], images.sizes)
                images = execute(images, Run(unmoved, steps.schedule(effect.steps)))
            elif isinstance(effect, Channels):
                images = images.expand(effect.count)
        if not images.uniform:
            raise ValueError(
                f"{type(self).__name__} drew different sizes. Outside a Pipeline it needs same_on_batch=True."
            )
        return images.tensor().to(pixels.dtype)


def _moved(images: ImageBatch, moves: Sequence[Move], is_mask: bool) -> ImageBatch:
    field = None
    for move in moves:
        if move.field:
            stages.place_fields(move.stage, 0, move.field.lengths)
            field = move.field.flat(images.device)
    sizes = images.sizes if moves[-1].sizes is None else moves[-1].sizes.astype(np.int64)
    filter = max(move.filter or geometry.NEAREST for move in moves)
    maps = geometry.compose(images.sizes, [move.stage for move in moves], sizes, filter, False, moves[0].fill, field)
    return execute(images, Run(replace(maps, filter=geometry.NEAREST, fill=(0.0,)) if is_mask else maps))


class ColourOp(EffectOp, IntensityAugmentationBase2D):
    """One that leaves pixels in their places."""


class WarpOp(EffectOp):
    """One that moves them. In Kornia's containers it carries masks, and in a pipeline all targets."""

    def __init__(
        self,
        p: float,
        same_on_batch: bool,
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        self.flags = sampling_flags(resample, padding_mode, fill)

    @property
    def edge(self) -> int:
        """The edge mode of its stages."""
        return EDGES[self.flags["padding_mode"]]

    def move(self, draw: Draw, stage: np.ndarray, sizes: np.ndarray | None = None, field: Any = None) -> Move:
        """A stage, with the op's filter and fill."""
        fill = tuple(np.ravel(self.flags["fill"]).tolist())
        return Move(stage, sizes, filter_for(self.flags["resample"], draw.antialias), fill, field)

    def apply_transform_mask(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        return self._run(input, params, is_mask=True)

    def apply_non_transform_mask(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        return input
