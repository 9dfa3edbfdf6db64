"""`Objects`: the annotations of a whole data set in a few arrays, whichever format they came in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import msgspec
import numpy as np

from augtta.data import orientation
from augtta.data.decoding import ImageError, naming
from augtta.data.stamps import content_stamp

Segmentation = Literal["masks", "polygons"] | None
"""The form in which the objects' outlines are wanted."""

_FLAT_POLYGONS = ("polygon_points", "polygon_lengths", "polygon_counts")


@dataclass(frozen=True, eq=False, kw_only=True)
class Objects:
    """The objects of N samples, in M rows. Coordinates are as the files have them; `read` puts them on an image."""

    files: Sequence[str]
    """For each sample, the file that describes it."""
    spans: np.ndarray
    """(N,2): each sample's first row, and the row after its last."""
    sizes: np.ndarray
    """(N,2): the heights and widths that the files state, or zeros."""
    image_ids: Sequence[int | str] | None = None
    """COCO's id of each sample. Other formats have none."""

    boxes: np.ndarray
    """(M,4) XYXY."""
    labels: np.ndarray
    """(M,) indices into `classes`. A YOLO file's class numbers and a COCO file's category ids stay as they are."""
    crowd: np.ndarray
    areas: np.ndarray
    """(M,), with NaN where the file gives none."""
    keypoints: np.ndarray | None = None
    """(M,K,3)."""
    outlines: Sequence[Any] | None = None
    """Each row's polygons as lists of x, y, x, y, ..., or COCO's ``segmentation`` as JSON that is yet to be parsed."""
    segmentation: Segmentation = "masks"
    relative: bool = False
    """Whether coordinates are shares of the image's sides."""

    classes: Sequence[str]
    """The name of each label. A number that the files do not name stands for itself."""
    category_ids: Mapping[int, int | str]
    """For each label that the files know, their own number for it, which COCO results must have."""
    numbered: bool = False
    """Whether the files give numbers alone, so that `classes` are no names."""

    def take(self, indices: np.ndarray) -> Self:
        """The objects of some samples."""
        return replace(
            self,
            files=[self.files[index] for index in indices],
            spans=self.spans[indices],
            sizes=self.sizes[indices],
            image_ids=None if self.image_ids is None else [self.image_ids[index] for index in indices],
        )

    def stamp(self, index: int) -> bytes:
        """Bytes that change whenever a sample's objects do."""
        rows = slice(*self.spans[index].tolist())
        columns = (self.boxes, self.labels, self.crowd, self.areas, self.keypoints)
        outlines = None if self.outlines is None else self.outlines[rows]
        described = msgspec.json.encode(
            [self.sizes[index].tolist(), self.relative, self.segmentation, outlines], enc_hook=np.ndarray.tolist
        )
        return content_stamp([b"".join(column[rows].tobytes() for column in columns if column is not None) + described])

    def read(
        self, index: int, image: str, size: tuple[int, int], image_turn: int, drawn_on: orientation.DrawnOn
    ) -> dict[str, np.ndarray]:
        """A sample's objects, in the pixels of its upright image of this size."""
        rows = slice(*self.spans[index].tolist())
        height, width = self.sizes[index].tolist()
        stated = (height, width) if height and width else None
        drawn_on = "upright" if rows.start == rows.stop else drawn_on
        turn = orientation.of_targets(stated, size, image_turn, drawn_on, image)
        if turn is None:
            raise ImageError(image, f"it is {size[1]}×{size[0]}, but {self.files[index]} says {width}×{height}")
        canvas = orientation.upright_size(*size, turn)
        scale = np.array(canvas[::-1] if self.relative else (1, 1), np.float32)

        corners = orientation.turn_points(self.boxes[rows].reshape(-1, 2, 2) * scale, canvas, turn)
        boxes = np.sort(corners, 1).reshape(-1, 4)
        areas = self.areas[rows]
        targets = {
            "boxes": boxes,
            "box_labels": self.labels[rows].astype(np.int64),
            "iscrowd": self.crowd[rows].astype(np.int64),
            "area": np.where(np.isnan(areas), (boxes[:, 2:] - boxes[:, :2]).prod(1), areas),
        }
        if self.keypoints is not None:
            points = self.keypoints[rows].copy()
            points[..., :2] = orientation.turn_points(points[..., :2] * scale, canvas, turn)
            targets["keypoints"] = points
        if self.outlines is not None and self.segmentation:
            with naming(image, f"a segmentation in {self.files[index]}"):
                outlines = [self._outline(row, scale) for row in range(rows.start, rows.stop)]
                if self.segmentation == "masks":
                    targets["instance_masks"] = _draw(outlines, canvas, turn)
                else:
                    targets |= _flat_polygons(outlines, self.crowd[rows], canvas, turn)
        return targets

    def _outline(self, row: int, scale: np.ndarray) -> list[np.ndarray] | dict[str, Any]:
        """(P,2) polygons, or run lengths. An object that has only a box fills it."""
        outline = self.outlines[row]  # type: ignore[index]
        if isinstance(outline, msgspec.Raw):
            outline = msgspec.json.decode(outline) if len(outline) else None
        if isinstance(outline, dict):
            return outline
        if outline and np.ndim(outline[0]) == 0:  # some tools leave out the outer list
            outline = [outline]
        polygons = [np.array(own, np.float64).reshape(-1, 2) for own in outline or () if np.size(own) >= 6]
        return [own * scale for own in polygons or [self.boxes[row, [[0, 1], [2, 1], [2, 3], [0, 3]]]]]


def _draw(outlines: Sequence[Any], canvas: tuple[int, int], turn: int) -> np.ndarray:
    """(N,H,W) upright masks, with the pixels that COCO's own tools give."""
    from pycocotools import mask as coco

    masks = np.empty((len(outlines), *orientation.upright_size(*canvas, turn)), bool)
    for mask, outline in zip(masks, outlines, strict=True):
        if not isinstance(outline, dict):
            if max(np.abs(own).max() for own in outline) > 100 * max(canvas):  # its memory grows with the perimeter
                raise ValueError("a polygon reaches far outside the image")
            runs = coco.merge(coco.frPyObjects([own.ravel().tolist() for own in outline], *canvas))
        elif tuple(outline["size"]) != canvas:
            raise ValueError(f"its run lengths are for {outline['size'][1]}×{outline['size'][0]} pixels")
        else:
            runs = coco.frPyObjects(outline, *canvas) if isinstance(outline["counts"], list) else outline
        mask[:] = orientation.turn_array(_from_runs(runs["counts"], canvas), turn)
    return masks


def _from_runs(counts: str | bytes, canvas: tuple[int, int]) -> np.ndarray:
    """COCO's compressed run lengths as an (H,W) mask. Its own decoder leaves the pixels unset that they do not reach.

    Each number has 5 bits a letter, lowest first. From the fourth on, it is the difference to the one two before.
    """
    letters = np.frombuffer(counts.encode() if isinstance(counts, str) else counts, np.uint8).astype(np.int64) - 48
    last = np.flatnonzero(letters & 0x20 == 0)
    lengths = np.diff(last, prepend=-1)
    first = last - lengths + 1
    shifts = 5 * (np.arange(len(letters)) - np.repeat(first, lengths))
    runs = np.add.reduceat((letters & 0x1F) << shifts, first) - ((letters[last] >> 4 & 1) << 5 * lengths)
    runs[1::2] = np.cumsum(runs[1::2])
    runs[2::2] = np.cumsum(runs[2::2])
    if runs.min() < 0 or runs.sum() != canvas[0] * canvas[1]:
        raise ValueError("its run lengths do not add up to the image's pixels")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(canvas[::-1]).T


def _flat_polygons(outlines: Sequence[Any], crowd: np.ndarray, canvas: tuple[int, int], turn: int) -> dict[str, Any]:
    """All points, how many each polygon has, and how many polygons each object has. A crowd's run lengths give none."""
    if any(isinstance(outline, dict) and not is_crowd for outline, is_crowd in zip(outlines, crowd, strict=True)):
        raise ValueError('it has run lengths, which are no polygons. Pass segmentation="masks"')
    objects: list[Any] = [[] if isinstance(outline, dict) else outline for outline in outlines]
    polygons = [polygon for own in objects for polygon in own]
    points = orientation.turn_points(np.concatenate([np.empty((0, 2)), *polygons], dtype=np.float32), canvas, turn)
    lengths = np.array([len(polygon) for polygon in polygons], np.int64)
    counts = np.array([len(own) for own in objects], np.int64)
    return dict(zip(_FLAT_POLYGONS, (points, lengths, counts), strict=True))


def with_polygons(targets: Mapping[str, Any]) -> dict[str, Any]:
    """The targets with their flat polygons, if any, as the role ``polygons`` has them."""
    nested = dict(targets)
    if _FLAT_POLYGONS[0] in nested:
        points, lengths, counts = (nested.pop(name) for name in _FLAT_POLYGONS)
        polygons = (polygon.numpy() for polygon in points.clone().split(lengths.tolist()))
        nested["polygons"] = [[next(polygons) for _ in range(count)] for count in counts.tolist()]
    return nested


def spans_of(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """(N,2) spans for samples that have so many rows each, one after the other."""
    ends = np.cumsum(counts, dtype=np.int64)
    return np.stack([ends - counts, ends], 1)
