"""What the targets share that have any number of rows for each image."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.devices import CPU, from_host, move, take_rows
from augtta.pipeline.targets.bundle import Paste, as_given, in_pieces
from augtta.plan.geometry import Geometry
from augtta.plan.shapes import members

Hidden = Sequence[np.ndarray | None]
"""For each picture, (H,W) flags for the pixels that something covers, or None."""


class Rows:
    """The rows of all images, end to end. Ops that mix samples repeat rows, and hand them to other images."""

    _fills_its_paste = True
    """Whether all of a row comes along when its object's pixels are pasted."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.counts = list(counts)
        """How many rows were given for each image."""
        self.owners = np.repeat(np.arange(len(counts)), counts)
        """The image to which each row belongs now, in rising order."""
        self.origins = np.arange(len(self.owners))
        """Each row's place among those that were given."""
        self.mixed = False

    def take(self, rows: np.ndarray) -> None:
        """Go on with these rows, which may repeat."""
        self.owners = self.owners[rows]
        self.origins = self.origins[rows]
        self._take(rows)

    def _take(self, rows: np.ndarray) -> None:
        raise NotImplementedError

    def cover(self, hidden: Hidden, pictures: np.ndarray) -> None:
        """Cover each row with the flags of its entry in ``pictures``."""
        raise NotImplementedError

    def _overlay(self, sources: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
        """Give each image the rows of its (B,L) ``sources``, in which -1 stands for none. Returns each row's layer.

        ``chosen`` has flags for the only rows that other layers than the first may take.
        """
        depth = sources.shape[1]
        counts = np.append(np.bincount(self.owners, minlength=len(self.counts)), 0)
        rows = members(counts, sources.ravel())
        layers = np.repeat(np.arange(sources.size), counts[sources.ravel()])
        if chosen is not None:
            allowed = chosen[rows] | (layers % depth == 0)
            rows = rows[allowed]
            layers = layers[allowed]
        self.take(rows)
        self.owners = layers // depth
        self.mixed = True
        return layers

    def _enter(self, geometry: Geometry) -> np.ndarray:
        """For each row, the row of the geometry that it follows."""
        return self.owners if geometry.sources is None else self._overlay(geometry.sources)

    def blend(self, partners: np.ndarray, weights: np.ndarray) -> None:
        own = np.where(weights < 1, np.arange(len(partners)), -1)
        self._overlay(np.stack([own, np.where(weights > 0, partners, -1)], 1))

    def paste(self, paste: Paste, chosen: np.ndarray | None = None) -> None:
        """``chosen`` has flags for the rows whose own pixels are pasted, if it is objects that are."""
        layers = self._overlay(np.stack([np.arange(len(paste.partners)), paste.partners], 1), chosen)
        whole = chosen is not None and self._fills_its_paste
        hidden: list[np.ndarray | None] = []
        for flags, partner in zip(paste.flags, paste.partners, strict=True):
            hidden += [None, None] if partner < 0 else [flags, None if whole else ~flags]
        self.cover(hidden, layers)

    def present_counts(self) -> list[int]:
        """How many rows each image has now."""
        return np.bincount(self.owners, minlength=len(self.counts)).tolist()

    def select(self, given: Any) -> list[Any]:
        """Of labels that were given with the rows, for each image those of its present rows."""
        counts = self.present_counts()
        if self.mixed:
            return in_pieces(_pick(_joined(given), self.origins), counts)
        places = self.origins - (np.cumsum(self.counts) - self.counts)[self.owners]
        return [
            labels if len(labels) == len(kept) else _pick(labels, kept)
            for labels, kept in zip(given, in_pieces(places, counts), strict=True)
        ]


def _joined(given: Any) -> Any:
    parts = [part for part in given if len(part)] or list(given)[:1]
    if all(isinstance(part, Tensor) for part in parts):
        return torch.cat(parts)
    return np.concatenate(parts) if all(isinstance(part, np.ndarray) for part in parts) else [*itertools.chain(*parts)]


def _pick(labels: Any, rows: np.ndarray) -> Any:
    if isinstance(labels, Tensor):
        return as_given(take_rows(labels, rows), labels)
    return labels[rows] if isinstance(labels, np.ndarray) else [labels[row] for row in rows.tolist()]


class Coordinates:
    """Arrays of numbers as a caller gave them, on the host."""

    def __init__(self, given: Sequence[Any]) -> None:
        try:
            self.arrays = [on_host(item) for item in given]
            numeric = all(array.dtype.kind in "fiub" for array in self.arrays)
        except (TypeError, ValueError):
            numeric = False
        if not numeric:
            raise ValueError("coordinates must be rows of numbers; labels go in an item of their own")
        canvases = [getattr(item, "canvas_size", None) for item in given]
        self.sizes = None if None in canvases else np.array(canvases)
        self._device = next((item.device for item in given if isinstance(item, Tensor)), CPU)
        precise = self.arrays and all(array.dtype == np.float64 for array in self.arrays)
        self._dtype = torch.float64 if precise else torch.float32

    def joined(self, width: int) -> np.ndarray:
        """All numbers, in rows of this width."""
        return np.concatenate([np.empty((0, width)), *(array.reshape(-1, width) for array in self.arrays)])

    def tensor(self, numbers: np.ndarray) -> Tensor:
        """Results on the given device, in float64 if that was given and in float32 otherwise."""
        return from_host(numbers, self._device, self._dtype)


def on_host(numbers: Any) -> np.ndarray:
    """A tensor, an array or nested lists as an array."""
    if not isinstance(numbers, Tensor):
        return np.asarray(numbers)
    plain = move(numbers.as_subclass(Tensor).detach(), CPU)
    return (plain.float() if plain.dtype == torch.bfloat16 else plain).numpy()


def check_pixels(coordinates: np.ndarray, advice: str = "") -> None:
    """Raise for coordinates that seem to be shares of the image."""
    if coordinates.size > 2 and coordinates.max() <= 1 and coordinates.min() >= 0 and (coordinates % 1).any():
        raise ValueError(
            f"all of them lie within the first pixel; give them in pixels, not as shares of the image{advice}"
        )
