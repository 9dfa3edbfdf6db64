"""A captioned grid of what a pipeline, or a set of test views, makes of some images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.data.decoding import read_image
from augtta.data.label_files import read_text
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
    mask: Tensor | None = None
    boxes: Tensor | None = None
    box_labels: Sequence[str] = ()


def read_tile(path: Path, mask: Path | None, boxes: Path | None) -> Tile:
    """An image with its mask of labels, and its boxes in YOLO's format."""
    image = read_image(path)
    labels = None
    corners = None
    names: list[str] = []
    if mask is not None:
        with Image.open(mask) as file:
            labels = as_mask(ImageOps.exif_transpose(file)).long()
        if labels.shape != image.shape[1:]:
            raise ValueError(
                f"The mask {mask} is {tuple(labels.shape)}, but must be one channel of its image's size, "
                f"{tuple(image.shape[1:])}."
            )
    if boxes is not None:
        names, shares = _read_yolo(boxes)
        centres, halves = shares[:, :2], shares[:, 2:] / 2
        corners = torch.cat([centres - halves, centres + halves], 1) * torch.tensor(
            [image.shape[2], image.shape[1]] * 2
        )
    return Tile(path.name, image, labels, corners, names)


def _read_yolo(path: Path) -> tuple[list[str], Tensor]:
    names, rows = [], []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if cells := line.partition("#")[0].split():
            try:
                rows.append([float(cell) for cell in cells[1:]])
            except ValueError:
                rows.append([])
            if len(rows[-1]) != 4 or not all(0 <= value <= 1.001 for value in rows[-1]):
                raise ValueError(
                    f"{path}:{number}: "
                    "expected `class centre_x centre_y width height`, as shares of the image from 0 to 1."
                )
            names.append(cells[0])
    return names, torch.tensor(rows).view(-1, 4)


def sample_rows(pipeline: Pipeline, sources: Sequence[Tile], count: int) -> list[list[Tile]]:
    """For each source, itself and ``count`` draws, with the normalisation undone."""
    _check_count(len(sources) * (count + 1))
    normalize = next((op for op in pipeline.ops if isinstance(op, K.Normalize)), None)
    mean, std = (
        torch.tensor(numbers(normalize.flags[name]) if normalize else (plain,))[:, None, None]
        for name, plain in (("mean", 0), ("std", 1))
    )
    mixers = [part for op in pipeline.ops for part in op.modules() if isinstance(part, PairMix)]
    rows = [[source] for source in sources]
    for number in range(count):
        for group in [range(len(sources))] if mixers else [[index] for index in range(len(sources))]:
            batch: dict[str, Any] = {"image": [sources[index].image for index in group]}
            if pipeline.normalized:
                batch["image"] = [(to_unit(image) - mean) / std for image in batch["image"]]
            if mixers:
                batch["label"] = torch.zeros(len(group), mixers[0].num_classes or 1)
            for name in ("mask", "boxes", "box_labels") if sources[0].boxes is not None else ("mask",):
                if getattr(sources[0], name) is not None:
                    batch[name] = [getattr(sources[index], name) for index in group]
            out = pipeline(batch)
            for place, index in enumerate(group):
                targets = {name: out[name][place] for name in ("mask", "boxes", "box_labels") if name in out}
                rows[index].append(Tile(f"draw {number + 1}", out["image"][place].float() * std + mean, **targets))
    return rows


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
    if tile.mask is not None:
        labels = tile.mask.numpy()
        overlay = np.where((labels == 255)[..., None], (0.5, 0.5, 0.5, 1.0), colours(labels % 20))
        overlay[..., 3] = 0.55 * (labels != 0)
        axis.imshow(overlay, extent=extent, interpolation="nearest")
    for (left, top, right, bottom), label in zip(
        [] if tile.boxes is None else tile.boxes.tolist(), tile.box_labels, strict=True
    ):
        axis.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color="yellow", linewidth=0.8))
        axis.text(left, top, label, color="yellow", fontsize=6, va="top", parse_math=False, clip_on=True)
