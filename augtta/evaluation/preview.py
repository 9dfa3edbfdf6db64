"""A captioned grid of what a pipeline, or a set of test views, makes of some images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from PIL import Image, ImageOps
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.data.decoding import read_image
from augtta.data.objects.table import with_polygons
from augtta.data.objects.yolo import read_yolo
from augtta.data.orientation import UPRIGHT
from augtta.executors import execute
from augtta.models.preprocessing import Preprocessing
from augtta.ops.mixing import PairMix
from augtta.pipeline.core import Pipeline
from augtta.pipeline.lowering.reading import numbers
from augtta.pipeline.targets import as_mask
from augtta.pixels import to_unit
from augtta.plan.geometry import LINEAR
from augtta.plan.run import Run
from augtta.tta.policy import Policy
from augtta.tta.view_table import ViewTable, picture_rows
from augtta.tta.views import Anchor, View, views_of

MAX_TILES = 600
_COLUMNS = 11


@dataclass(frozen=True)
class Tile:
    """One picture of the grid."""

    caption: str
    image: Tensor
    targets: Mapping[str, Any] = field(default_factory=dict)
    """By role. Boxes are XYXY, or XYXYXYXY if they are rotated."""


def read_tile(path: Path, mask: Path | None, boxes: Path | None, rotated: bool = False) -> Tile:
    """An image with its mask of labels, and its objects in YOLO's format.

    With ``rotated``, each polygon is the four corners of a box.
    """
    image = read_image(path)
    size = image.shape[1], image.shape[2]
    targets: dict[str, Any] = {}
    if mask is not None:
        with Image.open(mask) as file:
            targets["mask"] = as_mask(ImageOps.exif_transpose(file)).long()
        if (shape := tuple(targets["mask"].shape)) != size:
            raise ValueError(f"The mask {mask} is {shape}, but must be one channel of its image's size, {size}.")
    if boxes is not None:
        objects = read_yolo(boxes.parent, [str(boxes)], "polygons")
        rows = objects.read(0, str(path), size, UPRIGHT, "upright")
        found = with_polygons({role: torch.from_numpy(item) for role, item in rows.items()})
        targets |= {role: found[role] for role in ("boxes", "polygons", "keypoints") if role in found}
        targets["box_labels"] = [objects.classes[label] for label in rows["box_labels"]]
        if rotated:
            corners = [parts[0].ravel() for parts in targets.pop("polygons", ())]
            if [len(own) for own in corners] != [8] * len(targets["boxes"]):
                raise ValueError(f"{boxes} must have a class and four corners in each line, to hold rotated boxes.")
            targets["boxes"] = torch.tensor(np.array(corners)).view(-1, 8)
    return Tile(path.name, image, targets)


def sample_rows(pipeline: Pipeline, sources: Sequence[Tile], count: int) -> list[list[Tile]]:
    """For each source, itself and ``count`` draws, with the normalisation undone."""
    _check_count(len(sources) * (count + 1))
    normalize = next((op for op in pipeline.ops if isinstance(op, K.Normalize)), None)
    mean, std = (
        torch.tensor(numbers(normalize.flags[name]) if normalize else (plain,))[:, None, None]
        for name, plain in (("mean", 0), ("std", 1))
    )
    rows = [[source] for source in sources]
    for number in range(count):
        for group in [rows] if pipeline.mixes else [[row] for row in rows]:
            batch = _batch([row[0] for row in group], pipeline)
            if pipeline.normalized:
                batch["image"] = [(to_unit(image) - mean) / std for image in batch["image"]]
            out = pipeline(batch)
            for place, row in enumerate(group):
                targets = {role: out[role][place] for role in batch.keys() - {"image", "label"}}
                row.append(Tile(f"draw {number + 1}", out["image"][place].float() * std + mean, targets))
    return rows


def _batch(tiles: Sequence[Tile], pipeline: Pipeline) -> dict[str, Any]:
    """The tiles' images and targets. Where one's file has no polygons, its objects have empty ones."""
    batch: dict[str, Any] = {"image": [tile.image for tile in tiles]}
    for role in {role for tile in tiles for role in tile.targets}:
        batch[role] = [tile.targets.get(role, [[]] * len(tile.targets.get("boxes", ()))) for tile in tiles]
    mixers = [part for op in pipeline.ops for part in op.modules() if isinstance(part, PairMix)]
    if mixers and len(batch) == 1:
        batch["label"] = torch.zeros(len(tiles), mixers[0].num_classes or 1, dtype=torch.bool)
    return batch


def view_rows(policy: Policy, preprocessing: Preprocessing, sources: Sequence[Tile]) -> list[list[Tile]]:
    """For each source, itself and its test views."""
    views = [view for part in policy.views for view in views_of(part, preprocessing, spatial=False)]
    rows = []
    if any(view.draw >= 0 for view in views):
        raise ValueError("random:N is a pipeline's draws. To see those, give the pipeline in place of --tta.")
    _check_count(len(sources) * (len(views) + 1))
    for source in sources:
        images = ImageBatch.of(source.image)
        table = ViewTable(picture_rows(views, images.sizes, normalized=False)[0], images.sizes)
        pictures = execute(images.take(table.images), Run(table.geometry(LINEAR)))
        rows.append([source, *(Tile(_describe(view), picture) for view, picture in zip(views, pictures, strict=True))])
    return rows


def _check_count(tiles: int) -> None:
    if tiles > MAX_TILES:
        raise ValueError(f"That would be {tiles} pictures, and the limit is {MAX_TILES}. Give fewer images or samples.")


def _describe(view: View) -> str:
    down, across = view.anchors
    corner = f"{'top' if down == Anchor.START else 'bottom'} {'left' if across == Anchor.START else 'right'}"
    words = [
        "whole" if view.size is None else "centre" if down == Anchor.CENTRE else corner,
        f"at {min(view.resize)}" if view.resize else "",
    ]
    return " ".join(words) + "\nmirrored" * view.mirror + f"\nturned {90 * view.turns}°" * bool(view.turns)


def draw_grid(rows: Sequence[Sequence[Tile]], title: str, path: Path) -> None:
    """Write the grid in the format that the path's extension names."""
    lines = []
    for source, *others in rows:
        for start in range(0, len(others), _COLUMNS - 1):
            lines.append([None if start else source, *others[start : start + _COLUMNS - 1]])
    width = max(map(len, lines))
    figure = Figure(figsize=(1.6 * width, 1.85 * len(lines) + 0.35), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for line, axes in zip(lines, figure.subplots(len(lines), width, squeeze=False), strict=True):
        for tile, axis in zip([*line, *[None] * width], axes, strict=False):
            axis.set_axis_off()
            if tile is not None:
                _draw(tile, axis)
    figure.savefig(path, dpi=100)


def _draw(tile: Tile, axis: Any) -> None:
    _, height, width = tile.image.shape
    extent = (0, width, height, 0)
    colours = colormaps["tab20"]
    axis.imshow(to_unit(tile.image).clamp(0, 1).expand(3, -1, -1).permute(1, 2, 0).numpy(), extent=extent)
    axis.set_title(
        tile.caption if len(tile.caption) <= 22 or "\n" in tile.caption else f"…{tile.caption[-21:]}",
        fontsize=8,
        parse_math=False,
    )
    if "mask" in tile.targets:
        labels = tile.targets["mask"].numpy()
        overlay = np.where((labels == 255)[..., None], (0.5, 0.5, 0.5, 1.0), colours(labels % 20))
        overlay[..., 3] = 0.55 * (labels != 0)
        axis.imshow(overlay, extent=extent, interpolation="nearest")
    for number, parts in enumerate(tile.targets.get("polygons", ())):
        for part in parts:
            axis.add_patch(Polygon(np.asarray(part), facecolor=colours(2 * number % 20), alpha=0.55, linewidth=0))
    for box, label in zip(tile.targets.get("boxes", ()), tile.targets.get("box_labels", ()), strict=True):
        corners = box.view(4, 2) if len(box) == 8 else box[[0, 1, 2, 1, 2, 3, 0, 3]].view(4, 2)
        axis.add_patch(Polygon(corners.numpy(), fill=False, color="yellow", linewidth=0.8))
        axis.text(*corners[0].tolist(), label, color="yellow", fontsize=6, va="top", parse_math=False, clip_on=True)
    for points in tile.targets.get("keypoints", ()):
        shown = np.flatnonzero(points[:, 2].numpy())
        axis.scatter(*points[shown, :2].T, s=12, c=colours(shown % 20), edgecolors="white", linewidths=0.5, zorder=3)
    axis.set(xlim=(0, width), ylim=(height, 0))
