"""Points through one stage, in PyTorch.

``rows`` is (N,COLUMNS) on the host, and ``x`` and ``y`` are (N,P) tensors: row n serves the points ``x[n]``.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from augtta.devices import from_host
from augtta.plan import stages
from augtta.plan.stages import EDGE, KIND, LEFT, RIGHT, SCALE_X, TERMS

Points = tuple[Tensor, Tensor]

_TO_INDICES = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
"""From these coordinates to Kornia's and OpenCV's, in which pixel centres are whole numbers."""

_NEWTON_STEPS = 12
_REACH = 0.25
"""How far outside the frame, as a share of its size, `push` looks for a point."""


def columns(rows: np.ndarray, like: Tensor) -> Tensor:
    """(COLUMNS,N,1): each column, ready to broadcast against points."""
    return from_host(rows.T[..., None], like.device, like.dtype)


def pull(rows: np.ndarray, x: Tensor, y: Tensor, field: Tensor | None) -> Points:
    """Where points of the stage's output lie in its input, before the edge mode."""
    u, v = x, y
    for kind in np.unique(rows[:, KIND]):
        if kind != stages.SKIP:
            chosen = from_host(np.flatnonzero(rows[:, KIND] == kind), x.device)
            moved = _KINDS[kind](columns(rows[rows[:, KIND] == kind, TERMS:], x), x[chosen], y[chosen], field)
            u, v = u.index_copy(0, chosen, moved[0]), v.index_copy(0, chosen, moved[1])
    return u, v


def push(rows: np.ndarray, u: Tensor, v: Tensor, field: Tensor | None) -> Points:
    """Where points of the stage's input lie in its output. A point that the output cannot show ends outside it."""
    matrix, curved = rows[:, KIND] == stages.MATRIX, rows[:, KIND] > stages.MATRIX
    inverse = rows.copy()
    inverse[curved, KIND] = stages.SKIP
    inverse[matrix, TERMS:] = invert_matrices(rows[matrix]).reshape(-1, 9)
    x, y = pull(inverse, u, v, None)
    if curved.any():
        chosen = torch.as_tensor(np.flatnonzero(curved))
        solved = _solve(rows[curved], u[chosen], v[chosen], field)
        x, y = x.index_copy(0, chosen, solved[0]), y.index_copy(0, chosen, solved[1])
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
    """Apply the edge mode along one axis. Returns the points and the share of each that is not fill.

    The share falls to zero over one output pixel, or at once if ``hard``.
    """
    column = columns(rows, point)
    mode, low, high, scale = column[EDGE], column[LEFT + axis], column[RIGHT + axis], column[SCALE_X + axis]
    inside = (point >= low) & (point < high) if hard else torch.minimum(point - low, high - point) / scale + 0.5
    cover = torch.where(mode == stages.FILL, inside.to(point.dtype).nan_to_num().clamp(0, 1), 1.0)
    inset = 0.5 * (mode == stages.REFLECT)
    start, length = low + inset, (high - low - 2 * inset).clamp_min(1e-3)
    bounced = start + length - ((point - start) % (2 * length) - length).abs()
    folded = torch.where((mode == stages.REFLECT) | (mode == stages.MIRROR), bounced, point)
    folded = torch.where(mode == stages.WRAP, low + (point - low) % length, folded)
    return torch.where(mode == stages.INSIDE, point, folded.nan_to_num().clamp(low + 0.5, high - 0.5)), cover


def _solve(rows: np.ndarray, u: Tensor, v: Tensor, field: Tensor | None) -> Points:
    """Newton's method from the frame's centre, with steps cut short so that it stays on the map's first sheet."""
    width, height = columns(rows, u)[RIGHT : RIGHT + 2]
    x, y = (width / 2).expand_as(u), (height / 2).expand_as(v)
    for _ in range(_NEWTON_STEPS):
        here, right, down = (pull(rows, x + dx, y + dy, field) for dx, dy in ((0, 0), (0.25, 0), (0, 0.25)))
        a, c, b, d = ((moved[axis] - here[axis]) * 4 for moved in (right, down) for axis in (0, 1))
        miss_x, miss_y, determinant = u - here[0], v - here[1], a * d - b * c
        folded = determinant < 1e-3
        step_x = torch.where(folded, miss_x, (d * miss_x - b * miss_y) / determinant)
        step_y = torch.where(folded, miss_y, (a * miss_y - c * miss_x) / determinant)
        damping = torch.maximum(step_x.abs() / width, step_y.abs() / height).div(_REACH).clamp_min(1)
        x = (x + step_x / damping).clamp(-_REACH * width, (1 + _REACH) * width)
        y = (y + step_y / damping).clamp(-_REACH * height, (1 + _REACH) * height)
    return x, y


def _matrix(m: Tensor, x: Tensor, y: Tensor, field: Tensor | None) -> Points:
    w = m[6] * x + m[7] * y + m[8]
    return (m[0] * x + m[1] * y + m[2]) / w, (m[3] * x + m[4] * y + m[5]) / w


def _lens(terms: Tensor, x: Tensor, y: Tensor, field: Tensor | None) -> Points:
    centre_x, centre_y, focal_x, focal_y, k1, k2, p1, p2, k3 = terms
    a, b = (x - centre_x) / focal_x, (y - centre_y) / focal_y
    r2 = a * a + b * b
    radial = r2 * (k1 + r2 * (k2 + r2 * k3))
    return (
        x + focal_x * (a * radial + 2 * p1 * a * b + p2 * (r2 + 2 * a * a)),
        y + focal_y * (b * radial + 2 * p2 * a * b + p1 * (r2 + 2 * b * b)),
    )


def _bulge(terms: Tensor, x: Tensor, y: Tensor, field: Tensor | None) -> Points:
    origin_x, origin_y, unit_x, unit_y, centre_x, centre_y, exponent = terms[:7]
    push_out = torch.hypot((x - origin_x) / unit_x - centre_x, (y - origin_y) / unit_y - centre_y) ** exponent
    return x + (x - origin_x) * push_out, y + (y - origin_y) * push_out


def _field(terms: Tensor, x: Tensor, y: Tensor, field: Tensor | None) -> Points:
    assert field is not None
    start, width, height = terms[0].long() * stages.SPLIT + terms[1].long(), terms[2].long(), terms[3].long()
    a, b = (
        (x - 0.5).nan_to_num().clamp_min(0).minimum(terms[2] - 1),
        (y - 0.5).nan_to_num().clamp_min(0).minimum(terms[3] - 1),
    )
    left, top = a.long(), b.long()
    right, bottom = (left + 1).minimum(width - 1), (top + 1).minimum(height - 1)

    def sample(first: Tensor) -> Tensor:
        upper, lower = (
            field[first + row * width + left].to(x.dtype).lerp(field[first + row * width + right].to(x.dtype), a - left)
            for row in (top, bottom)
        )
        return upper.lerp(lower, b - top)

    return x + terms[4] * sample(start), y + terms[5] * sample(start + width * height)


_KINDS: dict[int, Callable[[Tensor, Tensor, Tensor, Tensor | None], Points]] = {
    stages.MATRIX: _matrix,
    stages.LENS: _lens,
    stages.BULGE: _bulge,
    stages.FIELD: _field,
}
