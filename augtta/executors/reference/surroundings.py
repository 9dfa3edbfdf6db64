"""What the rarer colour steps need of (B,G,H,W) planes. Their (B,N) terms are on the host."""

import numpy as np
import torch
from torch import Tensor

from augtta.devices import CPU, from_host
from augtta.plan import stages
from augtta.primitives import jpeg, shapes
from augtta.primitives.edges import EDGES
from augtta.primitives.maths import Table
from augtta.primitives.neighbourhoods import limited_count, nearest_level


def deviation(planes: Tensor) -> Tensor:
    """(B,G,1,1), without NaN."""
    offsets = planes - planes.nanmean((2, 3), keepdim=True)
    return offsets.square().nanmean((2, 3), keepdim=True).sqrt()


def _padded(planes: Tensor, before: int, sizes: tuple[int, int], edge: float) -> Tensor:
    """(G,H,W) planes at these sizes, with ``before`` rows and columns ahead of them."""
    for axis, size in enumerate(sizes, 1):
        centres = torch.arange(size, device=planes.device) + (0.5 - before)
        high = centres.new_full((), planes.shape[axis])
        inputs = {"point": centres, "cover": torch.ones_like(centres), "low": 0 * high, "high": high}
        places, shown = EDGES[int(edge)](inputs | {"scale": 1.0, "hard": True})
        planes = torch.where((shown if axis == 2 else shown[:, None]) > 0, planes.index_select(axis, places.long()), 0)
    return planes


def _windows(planes: Tensor, terms: np.ndarray) -> Tensor:
    """(G,H,W,K,K): each pixel's neighbours."""
    radius = int(terms[0])
    _, height, width = planes.shape
    padded = _padded(planes, radius, (height + 2 * radius, width + 2 * radius), terms[1])
    return padded.unfold(1, 2 * radius + 1, 1).unfold(2, 2 * radius + 1, 1)


def convolved(planes: Tensor, terms: np.ndarray) -> Tensor:
    results = []
    for image, own in zip(planes, terms, strict=True):
        offsets = torch.arange(-own[0], own[0] + 1, dtype=torch.float32, device=CPU)
        y, x = torch.meshgrid(offsets, offsets, indexing="ij")
        numbers = torch.tensor(own, device=CPU)
        weights = shapes.SHAPES[own[2]]({"x": x, "y": y, "radius": numbers[0]}, numbers[3:].unbind())
        used = (weights.abs() > 1e-9).nonzero().tolist()
        weights = weights if own[2] == shapes.explicit.number else weights / weights.sum()
        windows = _windows(image, own)
        parts = (windows[..., row, column] * weights[row, column].item() for row, column in used)
        results.append(sum(parts, torch.zeros_like(image)))
    return torch.stack(results)


def median(planes: Tensor, terms: np.ndarray) -> Tensor:
    return torch.stack([_windows(*own).flatten(3).median(3).values for own in zip(planes, terms, strict=True)])


def tile_tables(planes: Tensor, terms: np.ndarray) -> Table:
    tables = []
    for image, own in zip(planes, terms, strict=True):
        width, height, columns, rows, ceiling = own[:5].astype(int).tolist()
        padded = _padded(image, 0, (rows * height, columns * width), stages.REFLECT)
        levels = nearest_level(padded).long().unfold(1, height, height).unfold(2, width, width).flatten(3)
        counts = image.new_zeros((*levels.shape[:3], 256)).scatter_add(3, levels, image.new_ones(levels.shape))
        excess = (counts - ceiling).clamp_min(0).sum(3, keepdim=True)
        counts = limited_count(counts, torch.arange(256.0, device=image.device), ceiling, excess)
        tables.append(counts.cumsum(3).flatten() / (width * height))
    lengths = np.repeat([len(table) // planes.shape[1] for table in tables], planes.shape[1])
    starts = from_host(np.cumsum(lengths) - lengths, planes.device)
    return Table(torch.cat(tables), starts.view(*planes.shape[:2], 1, 1))


def compressed(planes: Tensor, channel: int, terms: np.ndarray) -> Tensor:
    forward, forward_turned, base, backward, backward_turned = from_host(jpeg.MATRICES[min(channel, 1)], planes.device)
    height, width = planes.shape[2:]
    whole_height, whole_width = (-(-side // jpeg.BLOCK) * jpeg.BLOCK for side in (height, width))
    padded = _padded(planes.flatten(0, 1), 0, (whole_height, whole_width), stages.BORDER).unflatten(0, planes.shape[:2])
    blocks = jpeg.whole_level(padded).unfold(2, jpeg.BLOCK, jpeg.BLOCK).unfold(3, jpeg.BLOCK, jpeg.BLOCK)
    scale = from_host(terms[:, 0], planes.device).view(-1, 1, 1, 1, 1, 1)
    blocks = backward @ jpeg.quantise(forward @ blocks @ forward_turned, base, scale) @ backward_turned
    return blocks.transpose(3, 4).reshape(padded.shape)[..., :height, :width]
