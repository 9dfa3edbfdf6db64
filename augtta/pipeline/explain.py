"""A description of how a pipeline's ops run."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from torch import nn

from augtta.ops import SomeOf
from augtta.ops.counterparts import DropBoxes
from augtta.ops.draw import Draw
from augtta.ops.effects import Blend, Channels, Mix, Move, NewUnits, Resample, Rescale, Tint
from augtta.ops.target_effects import Graft, Look, Tiling
from augtta.pipeline.foreign import Foreign
from augtta.pipeline.library import carries, library_of, name_of
from augtta.pipeline.lowering import lower

_CARRIES = {"still": "", "all": "", "masks": "; carries masks, but no boxes or keypoints", "no": "; carries no targets"}
_KINDS = {Move: "geometry", Tint: "colour", Rescale: "normalisation", Mix: "mixing", Blend: "geometry and colour"}
_KINDS |= {Resample: "resampling", NewUnits: "normalisation", Channels: "channels"}
_KINDS |= {Look: "geometry", Tiling: "geometry", Graft: "mixing"}


def explain(
    ops: Sequence[nn.Module],
    channels: int,
    antialias: bool,
    fuse: bool,
    learning: Collection[nn.Module],
    notes: Sequence[str],
) -> str:
    """One line an op, then the notes."""

    def how(op: nn.Module) -> str:
        if isinstance(op, DropBoxes):
            return "fused: boxes"
        if isinstance(op, Foreign):
            return f"image by image in {library_of(op)}{_CARRIES[carries(op)]}"
        for count in (channels, 1, 3):  # a pipeline for grey images refuses RGB ones, and the other way round
            try:
                lowered = lower(
                    op,
                    Draw(
                        np.random.default_rng(0),
                        np.full((1, 2), 2**15),
                        count,
                        np.ones(1, bool),
                        False,
                        antialias,
                        True,
                    ),
                )
            except ValueError:
                continue
            if lowered and fuse and op not in learning:
                kinds = dict.fromkeys(_KINDS[type(effect)] for effect in lowered.effects)
                return f"fused: {' and '.join(kinds) or 'nothing to do'}"
            break
        kornia = any(kind.__module__.startswith("kornia") for kind in type(op).__mro__)
        return ("runs in Kornia" if kornia else "runs as a module") + _CARRIES[carries(op)]

    def lines(ops: Sequence[nn.Module], indent: str) -> Iterator[tuple[str, str]]:
        for op in ops:
            yield indent + name_of(op), "chosen for each sample" if isinstance(op, SomeOf) else how(op)
            if isinstance(op, SomeOf):
                yield from lines(list(op.ops), indent + "  ")

    rows = list(lines(ops, ""))
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join([*(f"{name:{width}}  {text}" for name, text in rows), *(f"Note: {note}" for note in notes)])
