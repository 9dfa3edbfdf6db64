"""Pascal VOC's XML files."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from xml.etree import ElementTree

import numpy as np

from augtta.data.objects.table import Objects, spans_of

_Object = tuple[str, list[float], bool]
"""A class name, an XYXY box, and whether it is marked as difficult."""


def read_voc(files: Sequence[str], others: Iterable[str] = ()) -> Objects:
    """The objects of these files. An empty name stands for an image without any.

    The classes are numbered in text order, with those of the ``others``, so that all splits of a folder agree.
    """
    parsed = [_parse(file) if file else ((0, 0), []) for file in files]
    rows = [row for _, own in parsed for row in own]
    classes = sorted({name for name, _, _ in rows} | set(class_names(others)))
    labels = {name: label for label, name in enumerate(classes)}
    return Objects(
        files=files,
        spans=spans_of([len(own) for _, own in parsed]),
        sizes=np.array([size for size, _ in parsed], np.int64),
        boxes=np.array([box for _, box, _ in rows], np.float32).reshape(-1, 4),
        labels=np.array([labels[name] for name, _, _ in rows], np.int64),
        crowd=np.array([difficult for _, _, difficult in rows], bool),
        areas=np.full(len(rows), np.nan, np.float32),
        classes=classes,
        category_ids={label: label for label in range(len(classes))},
    )


def class_names(files: Iterable[str]) -> list[str]:
    """The sorted classes of these files."""
    return sorted({name for file in files for name, _, _ in _parse(file)[1]})


def _parse(file: str) -> tuple[tuple[float, float], list[_Object]]:
    """The height and the width, or zeros, and the objects."""
    try:
        root = ElementTree.parse(file).getroot()
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
        height, width = (float(root.findtext(f"size/{side}", "").strip() or 0) for side in ("height", "width"))
        return (height, width), [_object(element) for element in root.findall("object")]
    except (ElementTree.ParseError, ValueError) as error:
        raise ValueError(f"{file} is not a Pascal VOC file: {error}.") from None


def _object(element: ElementTree.Element) -> _Object:
    name = unicodedata.normalize("NFC", element.findtext("name", "").strip())
    corners = [element.findtext(f"bndbox/{corner}", "").strip() for corner in ("xmin", "ymin", "xmax", "ymax")]
    if not (name and all(corners)):
        raise ValueError("an object lacks its name, or one of xmin, ymin, xmax and ymax")
    left, top, right, bottom = map(float, corners)
    if not (left <= right and top <= bottom and math.isfinite(right - left + bottom - top)):
        raise ValueError(f"the box {', '.join(corners)} of a {name} ends before it starts")
    # VOC counts pixels from 1, and a box includes its last one.
    box = [max(left - 1, 0), max(top - 1, 0), max(right, 0), max(bottom, 0)]
    return name, box, element.findtext("difficult", "").strip().lower() in ("1", "true")
