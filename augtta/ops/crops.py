"""Crops at given places or margins."""

from collections.abc import Sequence

import numpy as np

from augtta.models.preprocessing import as_size
from augtta.ops.draw import Draw, Range, as_range
from augtta.ops.effect_op import WarpOp
from augtta.ops.effects import Move
from augtta.ops.geometry import Fill
from augtta.plan import geometry, stages
from augtta.plan.symbolic import require


class Crop(WarpOp):
    """Keep a fixed box, which must lie within the image.

    It starts at the pixel (``left``, ``top``), and ``right`` and ``bottom`` are the first that are not part of it.
    """

    def __init__(self, left: int, top: int, right: int, bottom: int, p: float = 1.0) -> None:
        super().__init__(p, True)
        if not (0 <= left < right and 0 <= top < bottom):
            raise ValueError(f"The box needs 0 <= left < right and 0 <= top < bottom, got {left, top, right, bottom}.")
        self.left, self.top, self.right, self.bottom = left, top, right, bottom

    def effects(self, draw: Draw) -> list[Move]:
        fits = (draw.sizes >= (self.bottom, self.right)).all(1)
        require(~draw.on | fits, "its box reaches outside a {}×{} image; pad or resize first", *draw.sizes.T)
        sizes = draw.each((self.bottom - self.top, self.right - self.left))
        return [Move(stages.crop(draw.sizes, self.left, self.top), sizes)]


class CropAndPad(WarpOp):
    """Move each side of the frame outwards by a drawn amount, or inwards by a negative one.

    Args:
        amount: a range for all sides, or one each for the top, the right, the bottom and the left.
        in_pixels: whether amounts are whole pixels, and not shares of the image's side.
        independent: whether each side has its own draw.
        keep_size: whether the result is resized to the size of the input.
    """

    def __init__(
        self,
        amount: Range | Sequence[Range] = 0.1,
        in_pixels: bool = False,
        independent: bool = True,
        keep_size: bool = True,
        resample: str = "bilinear",
        padding_mode: str = "constant",
        fill: Fill = 0.0,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p, same_on_batch, resample, padding_mode, fill)
        sides: Sequence = amount if isinstance(amount, Sequence) and len(amount) == 4 else [amount] * 4
        self.amount = tuple(as_range("amount", side) for side in sides)
        self.in_pixels = in_pixels
        self.independent = independent
        self.keep_size = keep_size

    def effects(self, draw: Draw) -> list[Move]:
        low, high = np.transpose(self.amount)
        units = draw.unit(4 if self.independent else 1)
        if self.in_pixels:
            amounts = np.floor(low + units * (high + 1 - low))
        else:
            amounts = np.trunc((low + units * (high - low)) * np.hstack([draw.sizes, draw.sizes]))
        before, after = amounts[:, [0, 3]], amounts[:, [2, 1]]
        start = np.minimum(np.maximum(-before, 0), draw.sizes - 1)
        cropped = np.maximum(draw.sizes + np.minimum(after, 0) - start, 1)
        margin = np.maximum(before, 0)
        padded = (cropped + margin + np.maximum(after, 0)).astype(np.int64)
        edge = np.where((padded > cropped).any(1), self.edge, stages.INSIDE)
        pad = stages.crop(cropped, -margin[:, 1], -margin[:, 0], edge)
        fill = self.move(draw, pad).fill
        moves = [Move(stages.crop(draw.sizes, start[:, 1], start[:, 0]), fill=fill), Move(pad, padded, None, fill)]
        if self.keep_size:
            moves.append(self.move(draw, stages.resize(padded, draw.sizes), 1 * draw.sizes))
        return moves


class SizedCrop(WarpOp):
    """Crop a box at a random place, and resize it to ``size``.

    Its ``height`` is drawn in whole pixels, and ``ratio`` is its width over its height. Neither exceeds the image's.
    """

    def __init__(
        self,
        size: int | tuple[int, int],
        height: int | tuple[int, int],
        ratio: float = 1.0,
        resample: str = "bilinear",
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p, same_on_batch, resample)
        self.size = as_size(size)
        self.height = as_range("height", as_size(height, "height"))
        self.ratio = ratio

    def effects(self, draw: Draw) -> list[Move]:
        box = np.floor(draw.whole(*self.height, 1) * (1, self.ratio)).clip(1, draw.sizes)
        to = draw.each(self.size)
        return [self.move(draw, stages.resize(box, to, draw.whole(0, draw.sizes - box, 2)), to)]


class ResizeRule(WarpOp):
    """Make the resize just before it one of OpenCV's.

    ``area`` turns a bilinear one into INTER_AREA where it shrinks. ``floor`` turns one to the nearest pixel into
    INTER_NEAREST, which reads half an output pixel further up and left.
    """

    def __init__(self, rule: str) -> None:
        super().__init__(1.0, True)
        if rule not in ("area", "floor"):
            raise ValueError(f"rule must be area or floor, got {rule!r}.")
        self.rule = rule

    def effects(self, draw: Draw) -> list[Move]:
        if self.rule == "floor":
            return [Move(stages.aligned(stages.INSIDE, draw.sizes, 1, -0.5, 1, -0.5), None, geometry.NEAREST)]
        stage = stages.crop(draw.sizes, 0, 0)
        stage[:, stages.FILTER] = geometry.AREA
        return [Move(stage, None, geometry.OWN_FILTER)]
