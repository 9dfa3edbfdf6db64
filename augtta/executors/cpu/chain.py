"""Runs one after the other, for a few images at a time, which so stay in the cache.

A run that moves none of those images works in place, or not at all.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from augtta.batch import ADDRESS, CHANNEL_STRIDE, COLUMNS, HEIGHT, PIXEL_STRIDE, ROW_STRIDE, WIDTH
from augtta.devices import CPU, move
from augtta.executors.cpu.bilinear import fill_images, resample_bilinear
from augtta.executors.cpu.colour import recolouring
from augtta.executors.cpu.inputs import SUMMARY, TILE_ROOM
from augtta.executors.cpu.separable import resample_separable
from augtta.executors.cpu.warp import resample_warped
from augtta.jit import kernel
from augtta.plan import steps
from augtta.plan.geometry import SAME, WARPED, Geometry
from augtta.plan.run import Run, tones
from augtta.primitives.colour import STEPS

ELEMENTS = {
    dtype: torch.zeros(1, dtype=dtype, device=CPU).numpy()
    for dtype in (torch.uint8, torch.uint16, torch.int16, torch.float32)
}
"""Kernels take the type of the pixels from one of these, and their addresses from a table."""
NO_FIELD = np.zeros(1, np.float32)


class Place(NamedTuple):
    """Where some images are."""

    dtype: torch.dtype
    white: float
    table: np.ndarray
    base: int
    """From where the table's addresses count."""


def field_of(geometry: Geometry) -> np.ndarray:
    """What a kernel gets for the maps' field."""
    return NO_FIELD if geometry.field is None else move(geometry.field, CPU).numpy()


def resample(forms: list[int], overlays: bool, *arguments: Any) -> None:
    """Call the kernels that these forms need, with the arguments of `resample_separable`."""
    if max(forms) > WARPED:
        resample_separable(*arguments)
    if WARPED in forms and resample_bilinear(*arguments, overlays):
        resample_warped(*arguments, overlays)


def recolour(usual: bool, *arguments: Any) -> None:
    """Call the kernel for the usual steps, or for all."""
    recolouring(len(STEPS), usual)(*arguments)


def colour_room(values: int) -> int:
    """How many floats colour steps need beside so many values."""
    return 3 * SUMMARY + max(values + 32, 3 * TILE_ROOM)


class Link:
    """A run, in the form in which the kernels read it."""

    def __init__(self, run: Run, channels: int) -> None:
        geometry = run.geometry
        self.run = run
        self.layers = geometry.layers
        self.table = planar_table(geometry.sizes[:: self.layers].copy(), channels)
        """For its results, end to end from address 0. One more row gives their end."""
        self.addresses: list[int] = self.table[:, ADDRESS].tolist()
        self._stages = geometry.stages.astype(np.float32, order="C")
        self._forms = geometry.forms if self.layers == 1 else np.full_like(geometry.forms, WARPED)
        self._form_list = self._forms.tolist()
        self._field = field_of(geometry)
        self._tones = run.tones(channels)
        self._scales = run.gain != (1.0,) or run.bias != (0.0,)
        self._step_counts = run.colour.cuts[:, -1].tolist() if run.colour else []
        self._unscaled = tones(channels, geometry.fill) if run.colour else self._tones

    def moves(self, part: slice) -> bool:
        """Whether it moves a pixel of these samples."""
        return min(self._form_list[part]) < SAME

    def changes_values(self, part: slice) -> bool:
        """Whether it has steps for these samples, or a gain or a bias."""
        return self._scales or any(self._step_counts[part])

    def resample(self, part: slice, source: Place, out: int, spare: int, alone: bool) -> Place:
        """The whole run, for images that then start at the address ``out``. See `run_chain` for ``alone``."""
        coloured = any(self._step_counts[part]) if alone else bool(self._step_counts)
        own_tones = self._unscaled if coloured else self._tones
        table = self.table[part]
        target = Place(torch.float32, 1.0, table, out - self.addresses[part.start])
        overlays = self.layers > 1
        rows = slice(part.start * self.layers, part.stop * self.layers)
        if overlays:
            fill_images(own_tones, target.base, table)
            table = table.repeat(self.layers, 0)
        pixels = ELEMENTS[source.dtype], source.table, source.base, source.white
        maps = self._stages[rows], self._forms[rows], self.run.geometry.filter, self._field
        resample(self._form_list[rows], overlays, *pixels, *maps, self.run.clip, own_tones, target.base, table)
        if coloured:
            self.recolour(part, target, spare)
        return target

    def recolour(self, part: slice, images: Place, spare: int) -> None:
        """The steps, the gain and the bias, in place."""
        if colour := self.run.colour:
            rows, cuts = colour.steps[part], colour.cuts[part]
        else:
            rows = np.empty((len(images.table), 0, steps.COLUMNS), np.float32)
            cuts = np.zeros((len(images.table), 2), np.int64)
        recolour(self.run.usual, images.base, images.table, rows, cuts, self._tones, spare)


def run_chain(links: Sequence[Link], part: slice, source: Place, out: int, scratch: Sequence[int], alone: bool) -> None:
    """Take the samples ``part`` through all links, to the address ``out``.

    ``scratch`` has the addresses of room for two results on the way, and for what colour steps need.

    Leaving out an idle first link or idle steps changes the rounding. So that is done only for an image that is
    ``alone`` in its part whatever the batch, and no result depends on how a batch is divided.
    """
    if len(links) == 1:
        links[0].resample(part, source, out, scratch[2], alone)
        return
    busy = [link for link in links if link.moves(part) or link.changes_values(part)]
    if not (busy and (alone or busy[0] is links[0])):
        busy.insert(0, links[0])
    moving = [busy[0], *(link for link in busy[1:] if link.moves(part))]
    for link in busy:
        if link in moving:
            target = out if link is moving[-1] else scratch[moving.index(link) % 2]
            source = link.resample(part, source, target, scratch[2], alone)
        else:
            link.recolour(part, source, scratch[2])


@kernel
def planar_table(sizes: np.ndarray, channels: int) -> np.ndarray:
    table = np.zeros((len(sizes) + 1, COLUMNS), np.int64)
    for sample in range(len(sizes)):
        height, width = sizes[sample, 0], sizes[sample, 1]
        table[sample, HEIGHT] = height
        table[sample, WIDTH] = table[sample, ROW_STRIDE] = width
        table[sample, CHANNEL_STRIDE] = height * width
        table[sample, PIXEL_STRIDE] = 1
        table[sample + 1, ADDRESS] = table[sample, ADDRESS] + 4 * channels * height * width
    return table
