"""Weighted box fusion (Solovyev et al., 2021)."""

import numpy as np

from augtta.jit import kernel


@kernel
def fuse(found: np.ndarray, weights: np.ndarray, threshold: float) -> np.ndarray:
    """Rows of a box, a score and a label, from rows that also name their view and are sorted by falling score.

    A box joins the cluster of its class that it overlaps most, if their IoU is above ``threshold``. A cluster's box is
    the mean weighted by score, and its score the mean over all views, in which a view that missed it counts 0. A
    cluster takes one box from each view, so that neighbours in a crowd stay apart and one view passes unchanged.
    """
    fused, taken, count = np.zeros((len(found), 6)), np.zeros((len(found), len(weights)), np.bool_), 0
    for box in found:
        view, best, closest = int(box[6]), count, threshold
        for index in range(count):
            other = fused[index]
            if other[5] == box[5] and not taken[index, view]:
                across, down = (
                    min(box[2], other[2]) - max(box[0], other[0]),
                    min(box[3], other[3]) - max(box[1], other[1]),
                )
                shared = max(across, 0.0) * max(down, 0.0)
                areas = (box[2] - box[0]) * (box[3] - box[1]) + (other[2] - other[0]) * (other[3] - other[1])
                if shared > closest * (areas - shared):
                    best, closest = index, shared / (areas - shared)
        count, score = max(count, best + 1), box[4] * weights[view]
        fused[best, 4], fused[best, 5], taken[best, view] = fused[best, 4] + score, box[5], True
        for side in range(4):
            fused[best, side] += (box[side] - fused[best, side]) * score / fused[best, 4]
    return fused[:count]
