"""What Albumentations' Compose says of its targets."""

from typing import Any

from albumentations.augmentations.dropout.transforms import BaseDropout

from augtta.ops.counterparts import DropBoxes
from augtta.pipeline.convert.conversion import Conversion
from augtta.pipeline.convert.settings import Settings


def read_targets(compose: Any, c: Conversion) -> None:
    """Take over what a Compose says of its targets."""
    renamed = {"images": "image", "masks": "instance_masks", "bboxes": "boxes"}
    c.roles = {key: renamed.get(kind, kind) for key, kind in compose.additional_targets.items()}
    for name, reader in (("bboxes", _read_boxes), ("keypoints", _read_keypoints)):
        if processor := compose.processors.get(name):
            params = Settings(processor.params)
            reader(params, c)
            if lost := params.left_over():
                raise ValueError(f"{params.name} has {' and '.join(lost)}, which a pipeline cannot do. Leave that out.")
    if "bboxes" in compose.processors or c.options.get("drop_keypoints"):
        _refuse_holes(compose)


def _refuse_holes(t: Any) -> None:
    if isinstance(t, BaseDropout):
        raise ValueError(
            f"{type(t).__name__} drops or shrinks the boxes and keypoints under its holes, which a pipeline cannot do. "
            "Keep it in the data set. Or, to leave them as they are, convert a Compose without bbox_params and with "
            "remove_invisible=False, and pass min_visibility= and drop_keypoints= to convert."
        )
    for child in getattr(t, "transforms", ()):
        _refuse_holes(child)


def _read_boxes(t: Settings, c: Conversion) -> None:
    if t.format != "pascal_voc":
        raise ValueError(
            f"The Compose takes {t.format} boxes, but a pipeline takes XYXY pixels. "
            "Convert them, and set format='pascal_voc'."
        )
    c.options["min_visibility"] = t.min_visibility
    c.roles |= dict.fromkeys(t.label_fields or (), "box_labels")
    if any(limits := (t.min_width, t.min_height, t.min_area, t.max_accept_ratio)):
        c.box_filter = DropBoxes(*limits)
    c.filters_each_op = t.check_each_transform
    t.consume("clip", "filter_invalid_bboxes")  # boxes are always clipped, and invalid ones are an error
    c.note(t, 'becomes the item "boxes". min_visibility is the share of a box that all ops together leave in view')


def _read_keypoints(t: Settings, c: Conversion) -> None:
    if t.format != "xy":
        raise ValueError(
            f"The Compose takes {t.format} keypoints, but a pipeline takes xy. Convert them, and set format='xy'."
        )
    c.options["drop_keypoints"] = t.remove_invisible
    c.roles |= dict.fromkeys(t.label_fields or (), "keypoint_labels")
    t.consume("angle_in_degrees", "check_each_transform")  # xy has no angle, and a point that was cut off stays so
    c.note(t, 'becomes the item "keypoints", with pixel centres at halves')
