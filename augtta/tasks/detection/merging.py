"""Merging one image's boxes. They are rows of a table, and each step also says where each of its rows went."""

import numpy as np
import torch
from torchvision import ops

from augtta.jit import inline, kernel

# The columns after a row's XYXY box. Its source is a picture or a view, and a window's edge may have cut it.
SCORE, LABEL, SOURCE, CUT = range(4, 8)

_COVERED = 0.5
"""A piece belongs to a box that holds more than this share of it."""


def merge(
    found: np.ndarray, views: np.ndarray, weights: np.ndarray, method: str, iou: float
) -> tuple[np.ndarray, np.ndarray]:
    """The merged rows by falling score, and for each found row its place among them, or −1.

    ``views`` has each row's view, and ``weights`` each view's.
    """
    places = np.full(len(found), -1)
    tables = [found[:0]]
    for view in np.unique(views):
        rows = np.flatnonzero(views == view)
        table, owners = _across_windows(found[rows], iou)
        table[:, SOURCE] = view
        places[rows] = np.where(owners < 0, -1, owners + sum(map(len, tables)))
        tables.append(table)
    joined = np.concatenate(tables)
    merged, owners = suppress(joined, iou) if method == "nms" else fuse(joined, weights, iou)
    return merged, np.append(owners, -1)[places]


def _across_windows(found: np.ndarray, iou: float) -> tuple[np.ndarray, np.ndarray]:
    """One view's objects, from its whole picture and its windows."""
    pictures, sources = np.unique(found[:, SOURCE], return_inverse=True)
    if len(pictures) == 1 and not found[:, CUT].any():
        return found, np.arange(len(found))
    found[:, SOURCE] = sources
    whole = np.flatnonzero(found[:, CUT] == 0)
    owners = np.full(len(found), -1)
    merged, owners[whole] = fuse(found[whole], np.ones(len(pictures)), iou)
    merged[:, SCORE] = 0
    np.maximum.at(merged[:, SCORE], owners[whole], found[whole, SCORE])
    return merged, owners


def suppress(found: np.ndarray, iou: float) -> tuple[np.ndarray, np.ndarray]:
    """Non-maximum suppression, class by class."""
    table = torch.from_numpy(found)
    kept = ops.batched_nms(table[:, :4], table[:, SCORE], table[:, LABEL].long(), iou).numpy()
    owners = np.full(len(found), -1)
    owners[kept] = np.arange(len(kept))
    return found[kept], owners


def fuse(found: np.ndarray, weights: np.ndarray, iou: float) -> tuple[np.ndarray, np.ndarray]:
    """Weighted box fusion (Solovyev et al., 2021), with a weight for each source.

    A box joins the cluster of its class that it overlaps most, if their IoU is above ``iou``. A cluster's box is the
    mean weighted by score, and its score the weighted sum, in which a source that missed it counts 0. A cluster takes
    one box from each source, so that neighbours in a crowd stay apart and one source passes unchanged.
    """
    order = np.lexsort((found[:, SOURCE], -found[:, SCORE]))
    fused, clusters = _clustered(found[order], weights, iou)
    ranking = np.argsort(-fused[:, SCORE], kind="stable")
    owners = np.empty(len(found), np.int64)
    owners[order] = ranking.argsort()[clusters]
    return fused[ranking], owners


@inline
def _area(box: np.ndarray) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


@inline
def _shared(box: np.ndarray, other: np.ndarray) -> float:
    across = min(box[2], other[2]) - max(box[0], other[0])
    down = min(box[3], other[3]) - max(box[1], other[1])
    return max(across, 0.0) * max(down, 0.0)


@kernel
def _clustered(found: np.ndarray, weights: np.ndarray, iou: float) -> tuple[np.ndarray, np.ndarray]:
    fused = np.zeros_like(found)
    clusters = np.empty(len(found), np.int64)
    taken = np.zeros((len(found), len(weights)), np.bool_)
    count = 0
    for row, box in enumerate(found):
        source = int(box[SOURCE])
        best, closest = count, iou
        for index, other in enumerate(fused[:count]):
            if other[LABEL] == box[LABEL] and not taken[index, source]:
                shared = _shared(box, other)
                union = _area(box) + _area(other) - shared
                if shared > closest * union:
                    best, closest = index, shared / union
        count = max(count, best + 1)
        clusters[row] = best
        taken[best, source] = True
        score = box[SCORE] * weights[source]
        fused[best, SCORE] += score
        fused[best, LABEL] = box[LABEL]
        fused[best, :4] += (box[:4] - fused[best, :4]) * score / fused[best, SCORE]
    return fused[:count], clusters
