"""The formats of boxes. A box is its four corners, clockwise from the top left, as (N,4,2) pixels.

The angle of a rotated box is torchvision's: in degrees, anticlockwise.
"""

import numpy as np

UPRIGHT = ("xyxy", "xywh", "cxcywh", "yolo", "albumentations")
COLUMNS = dict.fromkeys(UPRIGHT, 4) | {"xywhr": 5, "cxcywhr": 5, "xyxyxyxy": 8}
"""How many numbers a box has in each format."""
IN_SHARES = {"yolo": "cxcywh", "albumentations": "xyxy"}
"""The formats that count in shares of the image's sides, and those in pixels that they follow."""

_CORNERS = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])


def to_corners(boxes: np.ndarray, format: str, sizes: np.ndarray) -> np.ndarray:
    """The corners of boxes, whose images have the (N,2) ``sizes``."""
    if format in IN_SHARES:
        return to_corners(boxes * sizes[:, [1, 0, 1, 0]], IN_SHARES[format], sizes)
    if format == "xyxy":
        return boxes[:, _CORNERS]
    if format == "xyxyxyxy":
        return boxes.reshape(-1, 4, 2)
    offsets = boxes[:, None, 2:4] * (_CORNERS // 2 - 0.5 * format.startswith("c"))
    if format not in UPRIGHT:
        radians = np.radians(boxes[:, 4])
        offsets = offsets @ axes(np.stack([np.cos(radians), -np.sin(radians)], 1))
    return boxes[:, None, :2] + offsets


def from_corners(corners: np.ndarray, format: str, sizes: np.ndarray) -> np.ndarray:
    """Rectangles in a format. They must be upright for a format that is."""
    if format in IN_SHARES:
        return from_corners(corners, IN_SHARES[format], sizes) / sizes[:, [1, 0, 1, 0]]
    if format == "xyxyxyxy":
        return corners.reshape(-1, 8)
    first, second, third, _ = corners.transpose(1, 0, 2)
    if format == "xyxy":
        return np.hstack([first, third])
    anchor = (first + third) / 2 if format.startswith("c") else first
    if format in UPRIGHT:
        return np.hstack([anchor, third - first])
    across, down = (second - first).T, (third - second).T
    return np.column_stack([anchor, np.hypot(*across), np.hypot(*down), np.degrees(np.arctan2(-across[1], across[0]))])


def axes(directions: np.ndarray) -> np.ndarray:
    """(N,2,2): each of the unit vectors along the top sides of boxes, and the one down their left sides."""
    return np.stack([directions, directions[:, ::-1] * (-1, 1)], 1)
