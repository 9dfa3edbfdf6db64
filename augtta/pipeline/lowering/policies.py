"""Lowerings for the augmentation policies and for mixing."""

import numpy as np

from augtta import ops
from augtta.ops import timm
from augtta.ops.draw import Draw, Params
from augtta.ops.mixing import PairMix
from augtta.ops.policies import DARK, WARPS, Chains, Edit, Policy, blur_kernel, edit_stages
from augtta.pipeline.lowering.colour import PLAIN
from augtta.pipeline.lowering.effects import Blend, Lowered, Mix, Move, Tint
from augtta.pipeline.lowering.reading import filter_of, numbers
from augtta.pipeline.lowering.registry import lowering
from augtta.plan import geometry, stages, steps


def _edits(op: Policy, draw: Draw, params: Params) -> list[Move | Tint]:
    """One stage and one step for each turn, of which a sample skips at least one. A blur takes a second step."""
    possible = op.possible_edits
    effects: list[Move | Tint] = []
    for turn, (edit, amount) in enumerate(zip(params["edits"].T, params["amounts"].T, strict=True)):
        if possible & WARPS:
            bicubic = params["bicubic"][:, turn] if "bicubic" in params else None
            effects += _warps(op, draw, edit_stages(draw.sizes, edit, amount), bicubic)
        if possible - WARPS:
            effects.append(Tint(_steps(possible, edit, amount)))
    return effects


def _warps(op: Policy, draw: Draw, stage: np.ndarray, bicubic: np.ndarray | None) -> list[Move]:
    fill = numbers(op.flags["fill"])
    if bicubic is None:
        return [Move(stage, None, filter_of(op, draw), fill)]
    moves = []
    for flag, filter in enumerate([geometry.LINEAR, geometry.CUBIC if draw.antialias else geometry.SHARP_CUBIC]):
        own = stage.copy()
        own[:, stages.KIND] = np.where(bicubic == flag, stage[:, stages.KIND], stages.SKIP)
        moves.append(Move(own, None, filter, fill))
    return moves


def _steps(possible: frozenset[Edit], edit: np.ndarray, amount: np.ndarray) -> list[np.ndarray]:
    count = len(edit)
    blur = (*blur_kernel(amount), stages.BORDER)
    choices = {  # the longest rows come last, which keeps the tape short
        Edit.EQUALIZE: steps.step(steps.EQUALIZE, count, clamp=False),
        Edit.AUTOCONTRAST: steps.step(steps.STRETCH, count, 1, clamp=False),
        Edit.POSTERIZE: steps.posterize(amount.clip(0, 8)),
        Edit.SOLARIZE: steps.solarize(amount),
        Edit.CONTRAST: steps.step(steps.CONTRAST, count, 1 + amount),
        Edit.SHARPNESS: steps.step(steps.SHARPEN, count, 1 + amount),
        Edit.SOLARIZE_ADD: steps.step(steps.SOLARIZE_ADD, count, DARK, amount),
        Edit.BLUR: steps.step(steps.BLUR_Y, count, *blur, clamp=False),
        Edit.BRIGHTNESS: steps.linear(count, 1 + amount[:, None]),
        Edit.INVERT: steps.linear(count, -1, 1),
        Edit.COLOR: steps.saturate(1 + amount),
    }
    row = steps.step(steps.SKIP, count, clamp=False)
    for choice, chosen in choices.items():
        if choice in possible:
            row = np.where(edit[:, None] == choice, chosen, row)
    if Edit.BLUR not in possible:
        return [row]
    return [row, steps.step(np.where(edit == Edit.BLUR, steps.BLUR_X, steps.SKIP), count, *blur, clamp=False)]


@lowering(ops.RandAugment, ops.TrivialAugment, ops.AutoAugment, ops.AugMix)
@lowering(timm.TimmRandAugment, timm.TimmAutoAugment, timm.TimmAugMix)
def _policy(op: Policy, draw: Draw) -> Lowered:
    if draw.channels not in PLAIN:
        raise ValueError(f"it needs grey or RGB images, got {draw.channels} channels")
    params = op.sample(draw)
    if isinstance(op, Chains):
        return Lowered(Blend([_edits(op, draw, chain) for chain in op.split(params)], params["weights"]), **params)
    return Lowered(*_edits(op, draw, params), **params)


@lowering(ops.MixUp, ops.CutMix, timm.TimmMixup)
def _mix(op: PairMix, draw: Draw) -> Lowered:
    return Lowered(Mix(**op.sample(draw), rule=op.rule))
