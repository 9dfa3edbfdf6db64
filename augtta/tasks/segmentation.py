"""Any per-pixel output, as (B,K,h,w) or (B,h,w) maps: logits, depth, or a restored image."""

import collections
import functools
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from augtta.devices import move
from augtta.models.activations import log_of
from augtta.models.outputs import ModelOutput
from augtta.models.wrappers import unwrap
from augtta.tasks.spatial import SpatialJob, SpatialTask
from augtta.tta.batching import Answer
from augtta.tta.members import Member
from augtta.tta.view_table import MIRROR, RESIZED, SHAPE, SIZE, TURNS, ZOOM, region, turned

Frame = tuple[int, int]
UNLIKE_CHANNELS = "All views and members must give the same number of channels."
BELL_SIGMAS = 8
"""How many σ of its Gaussian weights a window's side spans."""
_STRIP = 2**17
_LARGER = 1.2
"""Below this factor, maps are larger than their view only through rounding or padding."""
_QUERY_KEYS = (("class_queries_logits", "masks_queries_logits"), ("logits", "pred_masks"))


class MapJob(SpatialJob):
    """Outputs are summed upright on a canvas for each scale, which is resized to the image's size once it is full.

    Flips commute with that resize, so whole views are summed at the model's own output stride. The key of a sum is the
    name of a term of the merge, or ("other", key) for another entry of the model's output.
    """

    task: "Segmentation"
    filter = "bilinear"
    uncertainty = True
    """Whether a prediction tells it."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        views = self.views
        self._frames: list[Frame] = [(height, width) for height, width in views[:, RESIZED].tolist()]
        partial = (views[:, SIZE] != views[:, RESIZED]).any(1)
        self._padded = (turned(views[:, SIZE], views[:, TURNS]) != views[:, SHAPE]).any(1)
        self._pieced = {self._frames[view] for view in np.flatnonzero(partial)}
        self._missing = collections.Counter(self._frames * len(self.images))
        self._canvases: dict[Frame, dict[tuple[Any, torch.Size], Tensor]] = collections.defaultdict(dict)
        self.sums: dict[Any, Tensor] = {}
        self._flat: set[Any] = set()  # the outputs that have no channel axis
        self._clip_axes: dict[Any, torch.Size] = {}  # for those with a map for each frame, their two axes
        self._factor = 0  # of the model's enlargement, once it is known
        size = self.images.sizes[0]
        if self.window and not self._pieced and (size > self.window).any() and (views[:, RESIZED] < size).any(1).all():
            warnings.warn(
                "The image is shrunk to fit into one window. To slide over more of its pixels, pass a larger resize=.",
                stacklevel=1,
            )
        for frame in self._pieced:
            seen = np.zeros(frame, bool)
            for row in views[(views[:, RESIZED] == frame).all(1)]:
                seen[region(row)] = True
            if not seen.all():
                raise ValueError('The crops leave some of the image unseen. Add the other corners, or crops="whole".')

    def receive(self, answer: Answer) -> None:
        self.count_cost(answer)
        if (queries := _queries(answer.output)) and self.task.output is None:  # only these rows are worth converting
            output = {key: answer.output[key][answer.rows] for key in queries}
            answer = answer._replace(output=output, total=len(answer.pictures), rows=slice(None))
        self.add_maps(answer, self.task.entries(answer.output, answer.member))

    def add_maps(self, answer: Answer, entries: ModelOutput) -> None:
        """Undo and add the outputs of one pass."""
        self.form = entries.form()
        first = self.table.rows[answer.pictures[0]]
        predict = self.predict and self.uncertainty
        given = {
            "value" if key == entries.main else ("other", key): move(value, self.images.device)
            for key, value in entries.tensors(answer.total, answer.rows).items()
            if key == entries.main or not predict
        }
        if self.task.clips:
            given = {key: self._frames_as_channels(key, value) for key, value in given.items()}
        _check_maps(given["value"], first[SHAPE].tolist())
        factor = self.enlargement(given["value"], first)
        if self._factor not in (0, factor):
            raise ValueError("All views and members must enlarge their input by the same factor.")
        self._factor = factor
        sizes = given["value"].shape[-2:], tuple(first[SHAPE].tolist())
        self._flat = {key for key, value in given.items() if value.ndim == 3 and value.shape[1:] in sizes}
        terms = {key: value[:, None] if key in self._flat else value for key, value in given.items()}
        if predict or self.merge.link != "none":  # raw maps are widened strip by strip, as they are added
            terms |= self.merge.terms(self.task.read(terms["value"], answer.member), predict)
        for view, rows, owners in self.by_view(answer.pictures):
            for key, value in terms.items():
                if value.ndim == 4:
                    paired = value.shape[1] == terms["value"].shape[1]
                    self._paste(key, self.unswap(value[rows], view) if paired else value[rows], view, owners)
                else:
                    self.add(key, value[rows].float(), view, owners)
            frame = self._frames[view]
            self._missing[frame] -= rows.stop - rows.start
            if not self._missing[frame]:
                self._finish(frame)

    def _frames_as_channels(self, key: Any, maps: Tensor) -> Tensor:
        if maps.ndim != 5:
            return maps
        if self.merge.link != "none" or self.task.flip_pairs or not self.uncertainty:
            raise ValueError(
                'A map for each frame is averaged as it is, with task="segmentation" and no activation or flip_pairs.'
            )
        self._clip_axes[key] = maps.shape[1:3]
        return maps.flatten(1, 2)

    def unswap(self, values: Tensor, view: int) -> Tensor:
        """Give left and right their places along axis 1 again, if the view is mirrored."""
        return self.task.unswapped(values) if self.views[view, MIRROR] else values

    def enlargement(self, maps: Tensor, row: np.ndarray) -> int:
        """The whole factor by which the maps are larger than their view, if they outgrow the image; or else 1."""
        factors = np.array(maps.shape[-2:]) / row[SHAPE]
        if factors[0] == factors[1] and factors[0].is_integer():
            return int(factors[0]) if factors[0] * self._shrinking(row) >= _LARGER else 1
        if factors.min() >= _LARGER and (factors.min() * row[RESIZED] >= _LARGER * self.images.sizes[0]).all():
            raise ValueError(
                f"The model maps {tuple(row[SHAPE].tolist())} to {tuple(maps.shape[-2:])}. An output may be larger "
                "than its input only by a whole factor. If the model pads its input, pass pad_to=."
            )
        return 1

    def _shrinking(self, rows: np.ndarray) -> float:
        """The most that is left of the image's sides in these views, zooms aside."""
        return min((rows[..., RESIZED] * 1000 / rows[..., ZOOM, None] / self.images.sizes[0]).max(), 1)

    def at_result_size(self, maps: Tensor) -> Tensor:
        """At the least multiple of the image's size that holds the model's detail."""
        multiple = max(math.ceil(self._factor * self._shrinking(self.views) + 1 - _LARGER), 1)
        return _resized(maps, (self.images.sizes[0] * multiple).tolist(), self.filter)

    def _region(self, view: int) -> tuple[slice, slice]:
        """Where a view lies on its canvas."""
        return region(self.views[view] * self._factor)

    def add(self, key: Any, values: Tensor, view: int, owners: slice) -> None:
        """Add a view's values that need no undoing."""
        if key not in self.sums:
            self.sums[key] = values.new_zeros(len(self.images), *values.shape[1:])
        self.sums[key][owners].add_(values, alpha=float(self.weights[view]))

    def _paste(self, key: Any, maps: Tensor, view: int, owners: slice) -> None:
        row = self.views[view]
        frame = self._frames[view]
        wide = torch.promote_types(maps.dtype, torch.float32)
        if frame in self._pieced or self._padded[view]:
            height, width = (turned(row[SIZE], row[TURNS]) * self._factor).tolist()
            maps = _resized(maps.to(wide), (row[SHAPE] * self._factor).tolist(), self.filter)[..., :height, :width]
        maps = maps.transpose(2, 3) if row[TURNS] % 2 else maps
        size = (row[RESIZED] * self._factor).tolist() if frame in self._pieced else maps.shape[2:]
        shape = torch.Size([len(self.images), maps.shape[1], *size])
        if (canvas := self._canvases[frame].get((key, shape))) is None:
            layout = torch.channels_last if maps.stride(1) == 1 else torch.contiguous_format
            canvas = torch.empty(shape, dtype=wide, device=maps.device, memory_format=layout).zero_()
            self._canvases[frame][key, shape] = canvas
        target = canvas[owners, :, *self._region(view)] if frame in self._pieced else canvas[owners]
        for rows, strip in _upright(maps, int(row[MIRROR]), int(row[TURNS])):
            if self.window and frame in self._pieced:
                target[:, :, rows].addcmul_(strip, self._blend(view)[rows], value=float(self.weights[view]))
            else:
                target[:, :, rows].add_(strip, alpha=float(self.weights[view]))

    def _blend(self, view: int) -> Tensor:
        if not self.window:
            return torch.ones((), device=self.images.device)
        return _bell(*(self.views[view, SIZE] * self._factor).tolist(), self.images.device)

    def _finish(self, frame: Frame) -> None:
        scale = self._coverage(frame) if frame in self._pieced else None
        for (key, _), canvas in self._canvases.pop(frame).items():
            self.keep(key, canvas if scale is None else canvas.mul_(scale))

    def keep(self, key: Any, canvas: Tensor) -> None:
        """Add a full canvas to the sums."""
        maps = self.at_result_size(canvas)
        if key in self.sums and self.sums[key].shape != maps.shape:
            raise ValueError(UNLIKE_CHANNELS)
        self.sums[key] = self.sums[key].add_(maps) if key in self.sums else maps

    def _coverage(self, frame: Frame) -> Tensor:
        """The factor that gives each pixel of a canvas the weight of its scale."""
        views = [view for view, other in enumerate(self._frames) if other == frame]
        covered = torch.zeros([side * self._factor for side in frame], device=self.images.device)
        for view in views:
            covered[self._region(view)].add_(self._blend(view), alpha=float(self.weights[view]))
        return covered.reciprocal_().mul_(float(self.weights[views].sum()))

    def results(self) -> list[dict[Any, Any]]:
        if not self.predict:
            others = {key[1]: self._shaped(key, maps) for key, maps in self.sums.items() if key != "value"}
            return [{self.form.main: self._shaped("value", self.merge.value(self.sums["value"]))} | others]
        fields = {name: self._shaped("value", maps) for name, maps in self.merge.finish(self.sums).items()}
        return [fields | self.counts()]

    def _shaped(self, key: Any, maps: Tensor) -> Tensor:
        if key in self._clip_axes:
            return maps.unflatten(1, self._clip_axes[key])
        return maps[:, 0] if key in self._flat else maps


class Segmentation(SpatialTask):
    options = ("pad_to", "window")
    job = MapJob

    def entries(self, output: Any, member: Member) -> ModelOutput:
        """A mask for each query, as Mask2Former gives, becomes a map for each class."""
        if self.output is not None or not (queries := _queries(output)):
            return super().entries(output, member)
        if self.activation == "sigmoid":
            raise ValueError('A model with a mask for each query has one class a pixel. Pass activation="softmax".')
        classes, masks = (output[key].float() for key in queries)
        if getattr(getattr(unwrap(member.model), "config", None), "model_type", None) == "mask2former":
            masks = functional.interpolate(masks, scale_factor=4, mode="bilinear")  # it does so before the sigmoid
        scores = torch.einsum("bqk,bqhw->bkhw", classes.softmax(2)[..., :-1], masks.sigmoid())
        return ModelOutput.of(log_of(scores) if self.activation == "softmax" else scores)

    def read(self, scores: Tensor, member: Member) -> Tensor:
        if self.activation != "softmax":
            return scores.float()
        if scores.shape[1] == 1:
            raise ValueError('A softmax over one class is always 1. Pass activation="sigmoid".')
        return self.softmax_logits(scores, member)


def _queries(output: Any) -> tuple[str, str] | None:
    """The keys of each query's class logits and mask logits, if the output has such."""
    return next((keys for keys in _QUERY_KEYS if isinstance(output, Mapping) and set(keys) <= set(output)), None)


def _check_maps(maps: Tensor, size: list[int]) -> None:
    if maps.ndim not in (3, 4):
        raise ValueError(f"In this task the model must return (B,K,h,w) maps, but it gave {tuple(maps.shape)}.")
    if not (maps.is_floating_point() or maps.dtype == torch.bool):
        raise ValueError(
            f"The model returns {maps.dtype} maps, and class numbers cannot be averaged. Return the logits."
        )
    aspect = (maps.shape[-2] / size[0]) / (maps.shape[-1] / size[1])
    if maps.ndim == 3 and not 0.75 < aspect < 1 / 0.75 and min(maps.shape[1:]) > 2:
        raise ValueError(
            f"For views of {tuple(size)} the model gave {tuple(maps.shape)}, which looks like a table and not like a "
            "picture. If it is one, return it as (B,1,h,w). If another output holds the maps, pass output=."
        )
    margin = size[0] - maps.shape[-2]
    if margin == size[1] - maps.shape[-1] and 0 < margin < min(size) / 3 and margin % 2 == 0:
        raise ValueError(
            f"The model maps {tuple(size)} to {tuple(maps.shape[-2:])}, so it seems to lose a margin, but an output is "
            "taken to cover all of its view. Have the model pad its input, or resize its output."
        )


def _resized(maps: Tensor, size: list[int], filter: str) -> Tensor:
    return maps if list(maps.shape[2:]) == size else functional.interpolate(maps, size, mode=filter)


def _upright(maps: Tensor, mirror: int, turns: int) -> Iterator[tuple[slice, Tensor]]:
    """Undo a mirror and quarter turns but for their transposition. On a CPU, in strips that fit the cache."""
    axes = [axis for axis, flipped in ((2, turns >= 2), (3, (turns in (1, 2)) != mirror)) if flipped]
    height = maps.shape[2]
    length = max(_STRIP * height // maps.numel(), 16) if maps.is_cpu else height
    for top in range(0, height, length):
        bottom = min(top + length, height)
        strip = maps[:, :, height - bottom : height - top] if 2 in axes else maps[:, :, top:bottom]
        yield slice(top, bottom), strip.flip(axes) if axes else strip


@functools.lru_cache(maxsize=4)
def _bell(height: int, width: int, device: torch.device) -> Tensor:
    """A window's weights: a Gaussian with a σ of an eighth of each side, since a model sees least at the edges."""
    reach = BELL_SIGMAS / 2
    distances = (torch.linspace(-reach, reach, side, device=device) for side in (height, width))
    down, across = (distance.square().mul(-0.5).exp() for distance in distances)
    return down[:, None] * across
