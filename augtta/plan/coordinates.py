"""Points through one stage, in PyTorch.

``rows`` is (N,COLUMNS) on the host, and ``x`` and ``y`` are (N,P) tensors: row n serves the points ``x[n]``.
"""

import numpy as np
import torch
from torch import Tensor

from augtta.devices import from_host
from augtta.plan import stages
from augtta.plan.stages import EDGE, KIND, LEFT, RIGHT, SCALE_X, TERMS
from augtta.primitives.edges import EDGES
from augtta.primitives.maps import MAPS
from augtta.primitives.maths import Table

Points = tuple[Tensor, Tensor]

_TO_INDICES = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
"""From these coordinates to Kornia's and OpenCV's, in which pixel centres are whole numbers."""

_NEWTON_STEPS = 16
_CLOSE = 1e-3
_REACH = 0.25
"""How far outside the frame, as a share of its size, `push` looks for a point."""


def columns(rows: np.ndarray, like: Tensor) -> Tensor:
    """(COLUMNS,N,1): each column, ready to broadcast against points."""
    return from_host(rows.T[..., None], like.device, like.dtype)


def pull(rows: np.ndarray, x: Tensor, y: Tensor, field: Tensor | None) -> Points:
    """Where points of the stage's output lie in its input, before the edge mode."""
    table = None if field is None else Table(field)
    counts = np.where(rows[:, KIND] > stages.FIELD, rows[:, TERMS + 2], 0)  # the host has to know a loop's length
    for kind, count in sorted(set(zip(rows[:, KIND].tolist(), counts.tolist(), strict=True))):
        if kind != stages.SKIP:
            own = np.flatnonzero((rows[:, KIND] == kind) & (counts == count))
            chosen = from_host(own, x.device)
            terms: list = [*columns(rows[own, TERMS:], x)]
            terms[2] = int(count) or terms[2]
            u, v = MAPS[kind]({"x": x[chosen], "y": y[chosen], "field": table}, terms)
            x = x.index_copy(0, chosen, u)
            y = y.index_copy(0, chosen, v)
    return x, y


def push(rows: np.ndarray, u: Tensor, v: Tensor, field: Tensor | None) -> Points:
    """Where points of the stage's input lie in its output. A point that the output cannot show ends outside it."""
    matrix = rows[:, KIND] == stages.MATRIX
    curved = rows[:, KIND] > stages.MATRIX
    inverse = rows.copy()
    inverse[curved, KIND] = stages.SKIP
    inverse[matrix, TERMS:] = invert_matrices(rows[matrix]).reshape(-1, 9)
    x, y = pull(inverse, u, v, None)
    if curved.any():
        chosen = torch.as_tensor(np.flatnonzero(curved))
        solved = _solve(rows[curved], u[chosen], v[chosen], field)
        x = x.index_copy(0, chosen, solved[0])
        y = y.index_copy(0, chosen, solved[1])
    return x, y


def invert_matrices(rows: np.ndarray) -> np.ndarray:
    """(N,3,3) inverses of MATRIX rows."""
    # A corner-aligned resize from or to one pixel has a step of zero; a tiny one stands in for it.
    matrices = rows[:, TERMS:].reshape(-1, 3, 3)
    return np.linalg.inv(matrices + 1e-9 * np.eye(3) * (np.linalg.det(matrices) == 0)[:, None, None])


def index_matrices(rows: np.ndarray) -> np.ndarray:
    """MATRIX rows as Kornia's (N,3,3) matrices, which lead from the input to the output."""
    return _TO_INDICES @ invert_matrices(rows) @ np.linalg.inv(_TO_INDICES)


def confine(rows: np.ndarray, axis: int, point: Tensor, hard: bool) -> Points:
    """Apply the edge mode along one axis. Returns the points and the share of each that is not fill."""
    column = columns(rows, point)
    cover = torch.ones_like(point)
    inputs = {"point": point, "cover": cover, "hard": hard}
    inputs |= {"low": column[LEFT + axis], "high": column[RIGHT + axis], "scale": column[SCALE_X + axis]}
    for mode in np.unique(rows[:, EDGE]).tolist():
        if mode != stages.INSIDE:
            confined, share = EDGES[mode](inputs)
            point = torch.where(column[EDGE] == mode, confined, point)
            cover = torch.where(column[EDGE] == mode, share, cover)
    return point, cover


def _solve(rows: np.ndarray, u: Tensor, v: Tensor, field: Tensor | None) -> Points:
    """Newton's method from the frame's centre, with steps cut short so that it stays on the map's first sheet.

    A step that overshoots by much, or into a place where the map is flat, is halved.
    """
    sides = columns(rows, u)[RIGHT : RIGHT + 2]
    goal = torch.stack([u, v])
    point = last = (sides / 2).expand_as(goal)
    last_miss = torch.zeros_like(goal)
    for _ in range(_NEWTON_STEPS):
        x, y = point
        pulled = pull(rows, torch.cat([x, x + 0.25, x], 1), torch.cat([y, y, y + 0.25], 1), field)
        here, right, down = torch.stack(pulled).chunk(3, 2)
        miss = goal - here
        a, c = (right - here) * 4
        b, d = (down - here) * 4
        determinant = a * d - b * c
        folded = determinant < 1e-3
        step = torch.where(
            folded, miss, torch.stack([d * miss[0] - b * miss[1], a * miss[1] - c * miss[0]]) / determinant
        )
        step = step / (step.abs() / sides).amax(0).div(_REACH).clamp_min(1)
        reversed_and_large = (miss * last_miss).sum(0) < -0.5 * last_miss.square().sum(0)
        overshot = reversed_and_large | (folded & (miss * last_miss < -_CLOSE).any(0))
        following = torch.where(
            overshot, (last + point) / 2, (point + step).clamp(-_REACH * sides, (1 + _REACH) * sides)
        )
        last = torch.where(overshot, last, point)
        last_miss = torch.where(overshot, last_miss, miss)
        settled = (following - point).abs().max() < _CLOSE
        point = following
        if settled:
            break
    return point[0], point[1]
