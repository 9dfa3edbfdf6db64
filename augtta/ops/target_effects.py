"""The effects of the ops that need the targets, or several samples' pixels."""

from dataclasses import dataclass

import numpy as np

from augtta.ops.collages import Mosaic
from augtta.ops.draw import Params
from augtta.ops.effects import Move
from augtta.ops.target_crops import TargetCrop
from augtta.plan import stages


@dataclass(frozen=True)
class Look:
    """A crop, whose window is chosen once the targets have come this far."""

    op: TargetCrop
    seeds: np.ndarray
    filter: int | None

    def move(self, sizes: np.ndarray, windows: np.ndarray) -> Move:
        """The crop to (B,4) XYXY windows."""
        corner = windows[:, 1::-1]
        sides = windows[:, :1:-1] - corner
        to = sides if self.op.size is None else 0 * sizes + self.op.size
        if self.op.scales:
            return Move(stages.resize(sides, to, corner), to, self.filter)
        return Move(stages.crop(sizes, corner[:, 1], corner[:, 0]), to)


@dataclass(frozen=True)
class Tiling:
    """A mosaic. Its two moves, which scale each tile and put it in its place, get their rows with the whole batch."""

    op: Mosaic
    params: Params
    scaling: Move
    placing: Move


@dataclass(frozen=True)
class Graft:
    """Pasting of the previous sample's objects."""

    seeds: np.ndarray
    share: float


TargetEffect = Look | Tiling | Graft
