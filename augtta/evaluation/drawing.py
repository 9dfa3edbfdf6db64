"""The pictures of a report: thumbnails, with masks and boxes on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from augtta.data.samples import Decoding, read_sample
from augtta.data.sources import Source
from augtta.pixels import to_unit

THUMBNAIL, PANEL, WIDE_PANEL = 160, 320, 420
"""The long sides of pictures."""

# Okabe and Ito's colours, which people with a colour deficiency can tell apart.
FIXED, BROKEN, HIT, FALSE_ALARM, UNCHANGED = "#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#ffffff"

_OPACITY = 0.6
_NAMED_WIDTH = 24
"""A narrower box would vanish under its name."""


def sample(source: Source, index: int, side: int, decoding: Decoding) -> tuple[Image.Image, dict[str, Any]]:
    """A picture of an image, and the sample. One that has gone since it was scored is blank, and has no sample."""
    raw = decoding.units == "raw"
    try:
        found = read_sample(source, int(index), decoding if raw else None)
    except (OSError, ValueError):
        return Image.new("RGB", (side, side), "white"), {}
    pixels = found["image"]
    step = max(max(pixels.shape[1:]) // (4 * side), 1)
    shown = pixels[: 3 if len(pixels) >= 3 else 1, ::step, ::step].cpu()
    picture = to_pil_image(_stretched(shown) if raw else to_unit(shown)).convert("RGB")
    scale = side / max(picture.size)
    size = [max(round(length * scale), 1) for length in picture.size]
    return picture.resize((size[0], size[1]), Image.Resampling.BICUBIC), found


def _stretched(values: Tensor) -> Tensor:
    """Raw values have no black and white, so each band's 2nd and 98th percentile stand for those."""
    values = values.float().nan_to_num(0, 0, 0)
    low, high = values.flatten(1).quantile(values.new_tensor([0.02, 0.98]), 1)[..., None, None]
    return ((values - low) / (high - low)).nan_to_num().clamp(0, 1)


def shrunk(mask: np.ndarray, picture: Image.Image) -> np.ndarray:
    """The mask at the picture's size."""
    rows, columns = (
        ((np.arange(length) + 0.5) * side / length).astype(np.int64)
        for side, length in zip(mask.shape, picture.size[::-1], strict=True)
    )
    return mask[rows[:, None], columns]


def colours(values: np.ndarray) -> np.ndarray:
    """(...,3) levels for the values of a mask. 0 is black, and neighbouring values lie far apart in hue."""
    phases = 2 * np.pi * (values[..., None] * 0.381966 + np.array([0, 1 / 3, 2 / 3]))
    levels = (135 + 120 * np.cos(phases)) * (1 - 0.2 * (values[..., None] % 3))
    return np.where(values[..., None] > 0, levels, 0).astype(np.uint8)


def css(colour: np.ndarray) -> str:
    return f"#{colour.tobytes().hex()}"


def with_classes(picture: Image.Image, classes: np.ndarray, first: int) -> Image.Image:
    """Pixels of the class −1 stay as they are. ``first`` is the value that class 0 has in a mask."""
    tinted = Image.blend(picture, Image.fromarray(colours(classes + first)), _OPACITY)
    return Image.composite(tinted, picture, Image.fromarray(classes >= 0))


def with_changes(picture: Image.Image, fixed: np.ndarray, broken: np.ndarray) -> Image.Image:
    drawn = picture.convert("L").point(lambda level: level // 2).convert("RGB")
    for colour, flags in ((FIXED, fixed), (BROKEN, broken)):
        drawn.paste(colour, mask=Image.fromarray(flags))
    return drawn


def with_boxes(picture: Image.Image, boxes: np.ndarray, tints: np.ndarray, names: Sequence[str]) -> Image.Image:
    """What is unchanged is drawn first, thin and without its name."""
    drawn = picture.point(lambda level: level * 3 // 4)
    pen = ImageDraw.Draw(drawn)
    for row in np.argsort(tints != UNCHANGED, kind="stable"):
        left, top, right, bottom = boxes[row].tolist()
        colour = str(tints[row])
        pen.rectangle((left, top, right, bottom), outline=colour, width=1 if colour == UNCHANGED else 2)
        if colour != UNCHANGED and right - left >= _NAMED_WIDTH:
            name = names[row].encode("latin-1", "replace").decode("latin-1")  # all that Pillow's own font has
            place = max(left, 0) + 2, max(top, 0)
            pen.rectangle(pen.textbbox(place, name), fill=colour)
            pen.text(place, name, fill="black")
    return drawn
