"""The masks and keypoints of detected objects: from a view to its image, and their means over views.

``to_image`` is a view's affine map, as (3,2) rows: its origin in the image, and its steps along x and along y.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

MOST_MASK_VALUES = 2**31


class Patch(NamedTuple):
    """The part of an image's mask that is not 0. ``place`` and ``seen`` are (2,2) corners, as x and y."""

    values: Tensor
    place: np.ndarray
    seen: np.ndarray
    """What its picture shows of the image."""


def patches(masks: Tensor, shape: np.ndarray, to_image: np.ndarray, seen: np.ndarray) -> list[Patch]:
    """From (N,1,h,w) or (N,h,w) probabilities that cover a view of this ``shape``."""
    masks = masks.reshape(len(masks), *masks.shape[-2:])
    steps = to_image[1:] * (shape / masks.shape[1:])[::-1, None]  # for one of the masks' pixels
    return [_patch(mask, to_image[0], steps, np.rint(seen).astype(np.int64)) for mask in masks]


def _patch(mask: Tensor, origin: np.ndarray, steps: np.ndarray, seen: np.ndarray) -> Patch:
    across, down = (np.flatnonzero(mask.any(axis)) for axis in (0, 1))
    if not len(across):
        return Patch(mask[:0, :0].clone(), seen[[0, 0]], seen)
    corners = np.array([[across[0] - 0.5, down[0] - 0.5], [across[-1] + 1.5, down[-1] + 1.5]]) @ steps + origin
    place = np.rint(np.sort(corners, 0)).astype(np.int64).clip(*seen)
    centres = np.stack(np.meshgrid(*map(np.arange, *place)), 2) + 0.5
    grid = torch.from_numpy((centres - origin) @ np.linalg.inv(steps) / mask.shape[::-1] * 2 - 1).float()
    values = functional.grid_sample(mask[None, None], grid[None], padding_mode="border", align_corners=False)
    return Patch(values[0, 0], place, seen)


def _part(canvas: Tensor, corners: np.ndarray) -> Tensor:
    (left, top), (right, bottom) = corners.tolist()
    return canvas[top:bottom, left:right]


def mean_masks(found: Sequence[Patch], owners: np.ndarray, shares: np.ndarray, count: int, size: np.ndarray) -> Tensor:
    """(count,1,H,W): for each merged object, the mean of the patches that it owns, weighted by ``shares``.

    At each pixel, only the pictures that show it count.
    """
    if count * size.prod() > MOST_MASK_VALUES:
        raise ValueError(
            f"The masks of {count:,} objects in an image of {size[0]}×{size[1]} are above the limit of "
            f"{MOST_MASK_VALUES:,} values. Raise min_score=."
        )
    masks = torch.zeros(count, 1, *size.tolist(), device="cpu")
    for owner, mask in enumerate(masks[:, 0]):
        rows = np.flatnonzero(owners == owner).tolist()
        corners = np.concatenate([found[row].place for row in rows])
        bounds = np.stack([corners.min(0), corners.max(0)])
        weights = torch.zeros_like(_part(mask, bounds))
        for row in rows:
            _part(mask, found[row].place).add_(found[row].values, alpha=float(shares[row]))
            _part(weights, found[row].seen.clip(*bounds) - bounds[0]).add_(float(shares[row]))
        _part(mask, bounds).div_(weights.clamp_min(1e-30))
    return masks


def points(keypoints: Tensor, scores: Tensor | None, to_image: np.ndarray) -> np.ndarray:
    """(N,K,4): x and y in the image, visibility and score, of which the last two are 1 unless they are given."""
    found = np.ones((*keypoints.shape[:2], 4))
    found[..., : keypoints.shape[2]] = keypoints.numpy()
    found[..., :2] = found[..., :2] @ to_image[1:] + to_image[0]
    if scores is not None:
        found[..., 3] = scores.numpy()
    return found


def mean_points(found: np.ndarray, owners: np.ndarray, shares: np.ndarray, count: int) -> dict[str, Tensor]:
    """The same mean for `points`. Those that are NaN are left out, and an object with no others has only zeros."""
    used = (owners >= 0) & ~np.isnan(found).any((1, 2))
    totals = np.bincount(owners[used], shares[used], count)
    means = np.zeros((count, *found.shape[1:]))
    np.add.at(means, owners[used], found[used] * (shares[used] / totals[owners[used]])[:, None, None])
    table = torch.from_numpy(means).float()
    return {"keypoints": table[..., :3], "keypoints_scores": table[..., 3]}
