"""Merging one image's boxes. They are rows of a table, and each step also says where each of its rows went."""

import numpy as np
import torch
from torchvision import ops

from augtta.jit import inline, kernel

# The columns after a row's XYXY box. Its source is a picture or a view, and a window's edge may have cut it.
SCORE, LABEL, SOURCE, CUT = range(4, 8)

_DOUBT = 0.5
"""The factor on the score of a piece that no other picture confirms."""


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
    """One view's objects, from its whole picture and its windows.

    An object keeps its best score, since the pictures that miss a small one could not have seen it.
    """
    pictures, sources = np.unique(found[:, SOURCE], return_inverse=True)
    if len(pictures) == 1 and not found[:, CUT].any():
        return found, np.arange(len(found))
    found[:, SOURCE] = sources
    owners = np.empty(len(found), np.int64)
    uncut = np.flatnonzero(found[:, CUT] == 0)
    objects, owners[uncut] = fuse(found[uncut], np.ones(len(pictures)), iou)
    objects[:, SCORE] = 0
    np.maximum.at(objects[:, SCORE], owners[uncut], found[uncut, SCORE])
    cut = np.flatnonzero(found[:, CUT])
    cut = cut[np.argsort(-found[cut, SCORE], kind="stable")]
    joined, places = _joined(found[cut], objects)
    owners[cut] = np.where(places < 0, -1, places + len(objects))
    return np.concatenate([objects, joined]), owners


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


@inline
def _in_line(box: np.ndarray, other: np.ndarray) -> bool:
    """Whether they overlap, and span much the same along one axis, as the two sides of a cut do."""
    for axis in range(2):
        common = min(box[axis + 2], other[axis + 2]) - max(box[axis], other[axis])
        if 2 * common > max(box[axis + 2], other[axis + 2]) - min(box[axis], other[axis]):
            return _shared(box, other) > 0
    return False


@inline
def _is_part(piece: np.ndarray, objects: np.ndarray) -> bool:
    for other in objects:
        alike = other[LABEL] == piece[LABEL] and other[SCORE] >= _DOUBT * piece[SCORE]
        if alike and 2 * _shared(piece, other) > _area(piece):
            return True
    return False


@kernel
def _joined(pieces: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Boxes that a window's edge has cut, by falling score. Parts of ``objects`` go, and the others are joined."""
    joined = np.empty_like(pieces)
    owners = np.full(len(pieces), -1)
    count = 0
    for row, piece in enumerate(pieces):
        if _is_part(piece, objects):
            continue
        owner = count
        for earlier in range(row):
            other = pieces[earlier]
            apart = owners[earlier] >= 0 and other[LABEL] == piece[LABEL] and other[SOURCE] != piece[SOURCE]
            if apart and piece[SCORE] >= _DOUBT * other[SCORE] and _in_line(piece, other):
                owner = owners[earlier]
                break
        owners[row] = owner
        if owner == count:
            joined[owner] = piece
            joined[owner, SCORE] *= _DOUBT
            count += 1
        else:
            joined[owner, :2] = np.minimum(joined[owner, :2], piece[:2])
            joined[owner, 2:4] = np.maximum(joined[owner, 2:4], piece[2:4])
            joined[owner, SCORE] = max(joined[owner, SCORE], piece[SCORE])
    return joined[:count], owners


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
