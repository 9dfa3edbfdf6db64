"""The coordinate map that undoes another."""

from dataclasses import replace

import numpy as np
import torch

from augtta.plan import stages
from augtta.plan.coordinates import invert_matrices, push
from augtta.plan.geometry import LINEAR, Geometry, compose
from augtta.plan.stages import BOTTOM, KIND, LEFT, RIGHT, SCALE_X, SCALE_Y, TERMS


def invert(geometry: Geometry, source_sizes: np.ndarray, sizes: np.ndarray) -> Geometry:
    """The map from pictures of ``geometry``'s output, drawn at any ``sizes``, back to its source.

    What the output did not show becomes fill, with a hard edge.
    """
    moves = [stages.resize(sizes, geometry.sizes)]
    fields: list[torch.Tensor] = []
    frames = stages.crop(geometry.sizes, 0, 0)[:, LEFT : BOTTOM + 1]
    for rows in geometry.stages.transpose(1, 0, 2)[::-1]:
        used, curved = rows[:, KIND] != stages.SKIP, rows[:, KIND] > stages.MATRIX
        move = stages.crop(source_sizes, 0, 0, stages.FILL)
        move[used & ~curved, TERMS:] = invert_matrices(rows[used & ~curved]).reshape(-1, 9)
        if curved.any():
            extents = rows[curved][:, [BOTTOM, RIGHT]].astype(np.int64)
            start = sum(field.numel() for field in fields)
            move[curved] = stages.place_fields(stages.displace(stages.FILL, extents, extents), start)
            fields += [
                _tabulate(row, h, w, geometry) for row, (h, w) in zip(rows[curved], extents.tolist(), strict=True)
            ]
        move[:, LEFT : BOTTOM + 1] = frames
        move[~used, KIND] = stages.SKIP
        frames = np.where(used[:, None], rows[:, LEFT : BOTTOM + 1], frames)
        moves.append(move)
    window = stages.crop(source_sizes, 0, 0, stages.FILL)
    window[:, LEFT : BOTTOM + 1] = frames
    inverse = compose(sizes, [*moves, window], source_sizes, LINEAR, field=torch.cat(fields) if fields else None)
    inverse.stages[:, 1:, SCALE_X : SCALE_Y + 1] = 1e-6
    return replace(inverse, curved=geometry.curved)


def _tabulate(row: np.ndarray, height: int, width: int, geometry: Geometry) -> torch.Tensor:
    """A curved stage has no closed inverse, so it is solved for each pixel."""
    y, x = (torch.cartesian_prod(torch.arange(height), torch.arange(width)).T[:, None] + 0.5).float()
    u, v = push(row[None], x, y, geometry.field_on_host())
    return torch.cat([u - x, v - y]).flatten()
