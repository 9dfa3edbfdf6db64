"""A class for each pixel."""

import contextlib
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from augtta.data.masks import decode_mask
from augtta.data.sources import Source
from augtta.devices import CPU, move
from augtta.evaluation import drawing
from augtta.evaluation.loaded_model import LoadedModel
from augtta.evaluation.tasks.base import (
    Card,
    Columns,
    Scorer,
    Scoring,
    Targets,
    listing,
    mean_of_defined,
    number,
    on_host,
    ragged,
)
from augtta.tta.merging import Outcome

_USUALLY_IGNORED = 255
_WHITE_MASKS = 16
"""So many masks of only 0 and 255, before any with a 1, show that 255 is a binary model's foreground."""
_LEGEND = 8


class MaskScorer(Scorer):
    """Figures come from the pixels of all images together, as means over the classes that occur or are predicted.

    A model with one output is scored on its foreground alone. ``counts`` has each class's true positives, false
    positives and false negatives, and ``mask`` the prediction as a PNG file.
    """

    offered = ("miou", "dice", "pixel_accuracy")
    default_views = "hflip"
    meaning = "An image has improved if more of its pixels are right."
    class_metric = "miou"

    def __init__(self, source: Source, model: LoadedModel, asked: Scoring) -> None:
        stated = vars(model.members[0].model).get("reduces_labels", False)
        self._first = int(stated if asked.reduce_labels is None else asked.reduce_labels)
        """The value of the first class in a mask."""
        usual = [_USUALLY_IGNORED] * (self._first + model.head.count <= _USUALLY_IGNORED)
        self._ignored = sorted({*range(self._first), *usual, *([] if asked.ignore is None else [asked.ignore])})
        super().__init__(source, model, asked)

    def match(self) -> None:
        if self.source.masks is None:
            raise ValueError("Segmentation needs the folder of true masks. Give it with --masks.")
        if len(self.names) == 2 and self.source.mask_values is None and self.asked.ignore is None and self._is_white():
            self.source = replace(self.source, mask_values=[0, 255])
        way = f"the masks' values {self._first} to {self._first + len(self.names) - 1}"
        ignored = self._ignored
        if values := self.source.mask_values:
            way = f"the masks' values {listing(map(str, values))}"
            ignored = [value for value in ignored if value not in values]
        named = f" ({listing(self.names)})" if self.model.head.aliases else ""
        ignoring = f"; {' and '.join(map(str, ignored))} ignored" if ignored else ""
        foreground = "; scored on the foreground" if self.model.outputs == 1 else ""
        self.matching = "Classes", f"{len(self.names)}{named}, {way}{ignoring}{foreground}"

    def _is_white(self) -> bool:
        white = 0
        for index in np.random.default_rng(0).permutation(len(self.source)).tolist():
            with contextlib.suppress(OSError, ValueError):  # the run names it
                values = set(np.unique(decode_mask(self.source.read(index)["mask"])[0]).tolist())
                if values - {0, 255}:
                    return False
                white += 255 in values
            if white == _WHITE_MASKS:
                break
        return white > 0

    def columns(self, result: Outcome, indices: np.ndarray, targets: Targets) -> Columns:
        masks = [move(mask, CPU).clamp_min(0) for mask in result.value]
        columns = on_host({"finite": result.finite})
        if self.asked.labelled:
            truths = (self._truth(own["mask"], index) for own, index in zip(targets, indices, strict=True))
            columns["counts"] = np.stack([self._counts(*own) for own in zip(masks, truths, indices, strict=True)])
        if self.asked.keep_masks:
            columns["mask"] = ragged([self._png(mask.numpy()) for mask in masks])
        return columns

    def _truth(self, mask: Tensor, index: int) -> Tensor:
        """Each pixel's output, or −1 where it is ignored."""
        name = self.source.mask_name(index)
        mask = move(mask, CPU)
        if mask.ndim != 2 or (mask.is_floating_point() and (mask % 1).any()):
            raise ValueError(
                f"{name} must have one class number for each pixel, but is {mask.dtype} {tuple(mask.shape)}."
            )
        mask = mask.long()
        ignored = torch.from_numpy(np.isin(mask.numpy(), self._ignored))
        classes = mask - self._first
        if (unknown := ~ignored & ((classes < 0) | (classes >= len(self.names)))).any():
            raise ValueError(
                f"{name} holds the value {int(mask[unknown][0])}, but the model's classes are {self._first} to "
                f"{self._first + len(self.names) - 1}. List each class's value with --mask-values, or leave one "
                "value out with --ignore."
            )
        return classes.masked_fill_(ignored, -1)

    def _counts(self, mask: Tensor, truth: Tensor, index: int) -> np.ndarray:
        from torchmetrics.functional.classification import multiclass_stat_scores

        if mask.shape != truth.shape:
            raise ValueError(
                f"The model's mask of {self.source.name(index)} is {tuple(mask.shape)}, but the true one is "
                f"{tuple(truth.shape)}."
            )
        counts = multiclass_stat_scores(
            mask[None], truth[None], len(self.names), average=None, ignore_index=-1, validate_args=False
        )
        return counts[:, [0, 1, 3]].numpy()

    def _png(self, classes: np.ndarray) -> bytes:
        """With a palette, so that it holds class numbers and shows colours."""
        small = self._first + len(self.names) <= 256
        image = Image.fromarray((classes + self._first).astype(np.uint8 if small else np.uint16))
        if small:
            image.putpalette(drawing.colours(np.arange(256)).tobytes())
        image.save(file := io.BytesIO(), "PNG", compress_level=3)
        return file.getvalue()

    def _overlaps(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each class's IoU and Dice coefficient."""
        hits, extra, missed = counts.astype(float).T
        if self.model.outputs == 1:
            hits[0] = math.nan
        with np.errstate(invalid="ignore"):
            return 100 * hits / (hits + extra + missed), 200 * hits / (2 * hits + extra + missed)

    def measure(self, columns: Columns, keys: Sequence[str]) -> dict[str, float]:
        counts = columns["counts"].sum(0)
        iou, dice = self._overlaps(counts)
        pixels = counts[:, [0, 2]].sum()
        accuracy = 100 * float(counts[:, 0].sum() / pixels) if pixels else math.nan
        return {"miou": mean_of_defined(iou), "dice": mean_of_defined(dice), "pixel_accuracy": accuracy}

    def by_class(self, columns: Columns) -> np.ndarray:
        return self._overlaps(columns["counts"].sum(0))[0]

    def gains(self, after: Columns, before: Columns) -> np.ndarray:
        return _right_shares(after) - _right_shares(before)

    def cards(self, after: Columns, before: Columns, rows: Sequence[int]) -> Iterator[Card]:
        shares = [_right_shares(own) for own in (before, after)]
        for row in rows:
            index = after["index"][row]
            picture, sample = drawing.sample(self.source, index, drawing.PANEL, self.model.decoding)
            captions = [f"{100 * own[row]:.1f}% of pixels right" for own in shares]
            if not sample:
                yield Card([], captions[0], captions[1])
                continue
            masks = [np.array(Image.open(io.BytesIO(own["mask"][row])), np.int64) for own in (before, after)]
            full = self._truth(sample["mask"], index).numpy(), *(mask - self._first for mask in masks)
            truth, old, new = (drawing.shrunk(mask, picture) for mask in full)
            pictures = [
                (caption, drawing.with_classes(picture, mask, self._first))
                for caption, mask in (("true", truth), ("before", old), ("after", new))
            ]
            changes = drawing.with_changes(picture, (new == truth) & (old != truth), (old == truth) & (new != truth))
            classes, areas = np.unique([truth, old, new], return_counts=True)
            largest = [output for output in classes[np.argsort(-areas)].tolist() if output >= 0][:_LEGEND]
            legend = [(drawing.css(drawing.colours(np.array(own + self._first))), self.name(own)) for own in largest]
            yield Card([*pictures, ("blue: fixed, orange: broken", changes)], captions[0], captions[1], legend)

    def table(self, columns: Columns) -> Iterator[list[Any]]:
        """Each image's own figures."""
        yield [*self.offered, "views_used"]
        for counts, views in zip(columns["counts"], columns["views_used"], strict=True):
            yield [*map(number, self.measure({"counts": counts[None]}, self.offered).values()), views]


def _right_shares(columns: Columns) -> np.ndarray:
    counts = columns["counts"].sum(1)
    return counts[:, 0] / (counts[:, 0] + counts[:, 2]).clip(1)
