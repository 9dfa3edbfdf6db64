"""YOLO's text files: a line for each object, with its class and its box, polygon or keypoints."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from augtta.data.label_files import read_text
from augtta.data.objects.table import Objects, Segmentation, spans_of

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_LARGEST_LABEL = 10**6
_FARTHEST = 1.5
"""A box may hang over the edge, but a number above this counts pixels."""


def read_yolo(folder: Path, files: Sequence[str], segmentation: Segmentation) -> Objects:
    """The objects of these files. An empty name stands for an image without any."""
    names, points_shape = _description(folder)
    lines = [_lines(file) if file else [] for file in files]
    spans = spans_of([len(own) for own in lines])
    rows = [row for own in lines for row in own]
    lengths = np.array([len(row) for row in rows], np.int64)

    def refuse(wrong: Any, reason: str) -> None:
        if wrong.any():
            file = files[np.searchsorted(spans[:, 1], wrong.argmax(), "right")]
            shown = " ".join(f"{number:g}" for number in rows[wrong.argmax()][:8])
            raise ValueError(f"{file} has a line that starts {shown}, {reason}.")

    if points_shape:
        refuse(lengths != 5 + points_shape[0] * points_shape[1], f"which does not fit kpt_shape {points_shape}")
    else:
        refuse(
            (lengths < 5) | (lengths % 2 == 0),
            "which is neither a class and a box nor a class and a polygon. Keypoints need a data.yaml with kpt_shape",
        )
    table = np.array([row[:5] for row in rows], np.float64).reshape(-1, 5)
    labels = table[:, 0]
    refuse((labels < 0) | (labels % 1 != 0) | (labels >= _LARGEST_LABEL), "whose class is no index")
    refuse(labels >= len(names or range(_LARGEST_LABEL)), f"but only {len(names)} classes are named")
    boxes = np.hstack([table[:, 1:3] - table[:, 3:] / 2, table[:, 1:3] + table[:, 3:] / 2])
    outlined = (lengths > 5) & (not points_shape)
    if outlined.any() and len(set(lengths.tolist())) == 1 and _points_lie_in_boxes(np.array(rows)):
        refuse(outlined, "which may be a box and its keypoints. Give their kpt_shape in a data.yaml beside the folder")
    for row in np.flatnonzero(outlined).tolist():
        corners = np.reshape(rows[row][1:], (-1, 2))
        boxes[row] = *corners.min(0), *corners.max(0)
    refuse(~(np.abs(boxes) <= _FARTHEST).all(1), "which are not shares of the image's sides, as YOLO has them")
    refuse((boxes[:, 2:] < boxes[:, :2]).any(1), "whose width or height is negative")

    count = len(names) or int(labels.max(initial=-1)) + 1
    wanted = segmentation and outlined.any()
    return Objects(
        files=files,
        spans=spans,
        sizes=np.zeros((len(files), 2), np.int64),
        boxes=boxes.astype(np.float32),
        labels=labels.astype(np.int64),
        crowd=np.zeros(len(rows), bool),
        areas=np.full(len(rows), np.nan, np.float32),
        keypoints=_keypoints(rows, points_shape) if points_shape else None,
        outlines=[[row[1:]] if len(row) > 5 else [] for row in rows] if wanted else None,
        segmentation=segmentation,
        relative=True,
        classes=names or [str(label) for label in range(count)],
        category_ids={label: label for label in range(count)},
        numbered=not names,
    )


def _lines(file: str) -> list[np.ndarray]:
    rows = []
    for number, line in enumerate(read_text(Path(file)).splitlines(), 1):
        if cells := line.partition("#")[0].split():
            try:
                rows.append(np.array(cells, np.float64))
            except ValueError:
                raise ValueError(
                    f"{file}:{number}: expected a class's number, then x, y, width and height, with spaces between "
                    f"them and decimal points, got {line[:80]!r}."
                ) from None
    return rows


def _points_lie_in_boxes(rows: np.ndarray) -> bool:
    """Whether nearly all later pairs of numbers lie in the box that the first four would be. A polygon's do not."""
    points = rows[:, 5:].reshape(len(rows), -1, 2)
    inside = (np.abs(points - rows[:, None, 1:3]) <= 0.55 * rows[:, None, 3:5]).all(2) | (points % 1 == 0).any(2)
    return rows.shape[1] != 9 and inside.mean() > 0.95  # 9 numbers are a turned box


def _keypoints(rows: list[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    points = np.array([row[5:] for row in rows], np.float32).reshape(len(rows), *shape)
    if shape[1] == 3:
        return points
    return np.concatenate([points, 2 * (points > 0).any(2, keepdims=True)], 2, dtype=np.float32)


def _description(folder: Path) -> tuple[list[str], list[int] | None]:
    """The class names and ``kpt_shape``, from the nearest file that has them, in the folder or up to two above."""
    folder = folder.absolute()
    for place in (folder, *list(folder.parents)[:2]):
        described = {path: own for path in sorted(place.glob("*.y*ml")) if (own := _read_yaml(path))}
        described = {path: own for path, own in described.items() if path.stem in ("data", "dataset")} or described
        if len({repr(own) for own in described.values()}) == 1:
            return next(iter(described.values()))
        for path in (place / name for name in _NAME_FILES):
            if path.is_file():
                return [line.strip() for line in read_text(path).strip().splitlines()], None
    return [], None


def _read_yaml(path: Path) -> tuple[list[str], list[int] | None] | None:
    try:
        content: Any = yaml.load(read_text(path), yaml.BaseLoader)  # which leaves a class called no as it is
    except (OSError, ValueError, yaml.YAMLError):
        if path.stem in ("data", "dataset"):
            raise ValueError(f"{path}, which names the classes, is not YAML in UTF-8.") from None
        return None
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, dict) and all(key.isdecimal() and int(key) < _LARGEST_LABEL for key in names):
        names = [names.get(str(label), str(label)) for label in range(max(map(int, names), default=-1) + 1)]
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        return None
    shape = content.get("kpt_shape")
    if shape is not None and not (len(shape) == 2 and str(shape[0]).isdecimal() and shape[1] in ("2", "3")):
        raise ValueError(f"{path}: kpt_shape must be the number of points and 2 or 3, as in [17, 3].")
    return names, shape and [int(length) for length in shape]
