"""An op's coordinate map, read off what it makes of a picture of each pixel's own coordinates."""

import functools
from collections.abc import Mapping

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from augtta.plan import stages
from augtta.plan.geometry import LINEAR, Geometry, compose

Traces = Mapping[int, Tensor]
"""What the op made of `grid`, for the rows that drew it. It has to interpolate linearly, and fill with 0."""

_NOWHERE = -1e6
_SPREAD = np.random.default_rng(0).random(1024)
"""Where in a trace a matrix is fitted."""
_FITTED_ERROR = 0.05
"""In pixels. OpenCV 4 rounds coordinates to a 32nd."""


@functools.lru_cache(4)
def grid(height: int, width: int) -> Tensor:
    """(3,H,W): each pixel's x and y, and 1. They are shares of the image, since ops may clip floats. Only to be read."""
    out = torch.ones(height, width, 3)
    out[..., 0] = (torch.arange(width) + 0.5) / width
    out[..., 1] = (torch.arange(height)[:, None] + 0.5) / height
    return out.permute(2, 0, 1)


def map_for_pixels(traces: Traces, source_sizes: np.ndarray, sizes: np.ndarray) -> Geometry:
    """The map with all its cuts and mirror images, which masks and second images follow."""
    fields = {
        row: torch.where(trace[2] > 0.5, _shifts(trace, source_sizes[row]), _NOWHERE) for row, trace in traces.items()
    }
    return _geometry({}, fields, source_sizes, sizes)


def map_for_shapes(traces: Traces, source_sizes: np.ndarray, sizes: np.ndarray) -> Geometry:
    """The map of an op that neither cuts nor mirrors at edges, continued over the fill, so that it can be inverted."""
    matrices = {}
    fields = {}
    for row, trace in traces.items():
        matrix = _fit(trace.numpy(), source_sizes[row])
        if matrix is None:
            fields[row] = _continued(trace, source_sizes[row])
        else:
            matrices[row] = matrix
    return _geometry(matrices, fields, source_sizes, sizes)


def _shifts(trace: Tensor, source_size: np.ndarray) -> Tensor:
    """(2,H,W): from each pixel of the output to the point of the source that it shows."""
    height, width = trace.shape[1:]
    x = trace[0] / trace[2] * int(source_size[1]) - (torch.arange(width) + 0.5)
    y = trace[1] / trace[2] * int(source_size[0]) - (torch.arange(height)[:, None] + 0.5)
    return torch.stack([x, y])


def _continued(trace: Tensor, source_size: np.ndarray) -> Tensor:
    """The shifts, where each pixel that fill has touched takes those of the nearest other."""
    filled = trace[2].numpy() < 0.999
    shifts = _shifts(trace, source_size)
    if filled.all():
        return torch.full_like(shifts, _NOWHERE)
    if not filled.any():
        return shifts
    down, across = ndimage.distance_transform_edt(filled, return_distances=False, return_indices=True)
    return shifts[:, down, across]


def _fit(trace: np.ndarray, source_size: np.ndarray) -> np.ndarray | None:
    """The (3,3) matrix from the output to the source, if a matrix explains the trace."""
    height, width = trace.shape[1:]
    down, across = np.divmod((_SPREAD * (height * width)).astype(np.int64), width)
    x, y, cover = trace[:, down, across].astype(np.float64)
    sources = np.stack([x, y], 1) / np.maximum(cover, 0.5)[:, None] * source_size[::-1]
    # In the source's outermost pixels, filters are cut short.
    inner = (cover > 0.9999) & ((sources > 1) & (sources < source_size[::-1] - 1)).all(1)
    if inner.sum() < 16:
        return None
    sources = sources[inner]
    outputs = np.stack([across + 0.5, down + 0.5, np.ones(len(down))], 1)[inner]

    # source · (g·x + h·y + 1) = a·x + b·y + c, for both axes, is linear in the eight terms.
    terms = np.zeros((len(outputs), 2, 8))
    terms[:, 0, :3] = terms[:, 1, 3:6] = outputs
    terms[..., 6:] = -sources[..., None] * outputs[:, None, :2]
    for unknowns in (6, 8):  # an affine map, if that will do
        solution, _, rank, _ = np.linalg.lstsq(terms.reshape(-1, 8)[:, :unknowns], sources.ravel())
        matrix = np.concatenate([solution, np.zeros(8 - unknowns), [1]]).reshape(3, 3)
        for candidate in (matrix.round(), matrix):  # so that crops, pads and flips are exact
            mapped = outputs @ candidate.T
            error = np.abs(mapped[:, :2] / mapped[:, 2:] - sources).max()
            if rank == unknowns and error < (_FITTED_ERROR if candidate is matrix else 1e-3):
                return candidate
    return None


def _geometry(
    matrices: Mapping[int, np.ndarray], fields: Mapping[int, Tensor], source_sizes: np.ndarray, sizes: np.ndarray
) -> Geometry:
    stage = np.zeros((len(sizes), stages.COLUMNS))  # the other rows skip it
    field = None
    if rows := list(matrices):
        stage[rows] = stages.projective(stages.FILL, source_sizes[rows], np.stack(list(matrices.values())))
    if rows := list(fields):
        stage[rows] = stages.place_fields(stages.displace(stages.FILL, source_sizes[rows], sizes[rows]))
        field = torch.cat([shifts.flatten() for shifts in fields.values()])
    return compose(source_sizes, [stage], sizes, LINEAR, field=field)
