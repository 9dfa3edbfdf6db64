"""Cutting pictures with a few standard operators, which any runtime of an exported program has."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from augtta.pixels import to_unit
from augtta.tta.cutting import CORNER, IMAGE, MIRROR, RESIZED, SHAPE, SIZE, TURNS, Cuts, distinct


def cut(images: Tensor, cuts: Cuts, interpolation: str) -> Tensor:
    """The pictures of (B,C,H,W) images in float32, as `Cuts.geometry` defines them."""
    rows = cuts.rows.copy()
    rows[:, IMAGE] = 0
    views, which = distinct(rows)
    mode, pieces = interpolation.replace("nearest", "nearest-exact"), []
    for size in np.unique(views[:, RESIZED], axis=0).tolist():
        frames = to_unit(images[cuts.images.min() : cuts.images.max() + 1])
        if size != list(images.shape[2:]):
            frames = functional.interpolate(frames, size, mode=mode, antialias=interpolation != "nearest")
        for view in np.flatnonzero((views[:, RESIZED] == size).all(1)):
            row = views[view]
            (top, left), (height, width), shape = (row[columns].tolist() for columns in (CORNER, SIZE, SHAPE))
            own = frames[..., top : top + height, left : left + width]
            own = own[(cuts.images[which == view] - cuts.images.min()).tolist()]
            own = (own.flip(3) if row[MIRROR] else own).rot90(int(row[TURNS]), (2, 3))
            pieces.append(functional.pad(own, (0, shape[1] - own.shape[3], 0, shape[0] - own.shape[2]), "replicate"))
    return torch.cat(pieces)[which.argsort(kind="stable").argsort().tolist()]
