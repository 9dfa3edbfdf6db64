"""Lowerings for the augmentation policies and for mixing."""

import numpy as np

from augtta import ops
from augtta.ops.draw import Draw
from augtta.ops.mixing import PairMix
from augtta.ops.policies import Edit, Policy, edit_stages
from augtta.pipeline.lowering.colour import PLAIN
from augtta.pipeline.lowering.effects import Blend, Lowered, Mix, Move, Tint
from augtta.pipeline.lowering.reading import filter_of, numbers
from augtta.pipeline.lowering.registry import lowering
from augtta.plan import steps
from augtta.plan.symbolic import pick


def _edits(op: Policy, draw: Draw, edits: np.ndarray, amounts: np.ndarray) -> list[Move | Tint]:
    """One stage and one step for each turn; each sample skips at least one of the two."""
    effects: list[Move | Tint] = []
    for edit, amount in zip(edits.T, amounts.T, strict=True):
        choices = {
            Edit.POSTERIZE: steps.posterize(amount.clip(0, 8)),
            Edit.SOLARIZE: steps.solarize(amount),
            Edit.AUTOCONTRAST: steps.step(steps.STRETCH, draw.count, 1, clamp=False),
            Edit.EQUALIZE: steps.step(steps.EQUALIZE, draw.count, clamp=False),
            Edit.BRIGHTNESS: steps.linear(draw.count, 1 + amount[:, None]),
            Edit.COLOR: steps.saturate(1 + amount),
            Edit.CONTRAST: steps.step(steps.CONTRAST, draw.count, 1 + amount),
            Edit.SHARPNESS: steps.step(steps.SHARPEN, draw.count, 1 + amount),
        }
        row = pick([choices.get(name, steps.step(steps.SKIP, draw.count)) for name in Edit], edit[:, None])
        effects += (
            Move(edit_stages(draw.sizes, edit, amount), None, filter_of(op, draw), numbers(op.flags["fill"])),
            Tint([row]),
        )
    return effects


@lowering(ops.RandAugment, ops.TrivialAugment, ops.AugMix)
def _policy(op: Policy, draw: Draw) -> Lowered:
    if draw.channels not in PLAIN:
        raise ValueError(f"it needs grey or RGB images, got {draw.channels} channels")
    params = op.sample(draw)
    edits, amounts = params["edits"], params["amounts"]
    if isinstance(op, ops.AugMix):
        chains = [_edits(op, draw, edits[:, index], amounts[:, index]) for index in range(op.width)]
        return Lowered(Blend(chains, params["weights"]), **params)
    return Lowered(*_edits(op, draw, edits, amounts), **params)


@lowering(ops.MixUp, ops.CutMix)
def _mix(op: PairMix, draw: Draw) -> Lowered:
    return Lowered(Mix(**op.sample(draw), num_classes=op.num_classes))
