"""What sources say of their targets, and their transforms that look at those."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from augtta import ops
from augtta.ops.counterparts import DropBoxes
from augtta.pipeline.convert.conversion import Conversion, Converter, require
from augtta.pipeline.convert.settings import Settings
from augtta.pipeline.foreign import Foreign
from augtta.pipeline.library import carries, name_of
from augtta.pipeline.options import Convention, TargetOptions
from augtta.pipeline.roles import Keys

_BOX_FORMATS = {"pascal_voc": "xyxy", "coco": "xywh", "yolo": "yolo", "albumentations": "albumentations"}
_ROLES = {"images": "image", "masks": "instance_masks", "bboxes": "boxes"}


def usual_convention(source: Any) -> Convention | None:
    """How the source is called, if its conversion says no more."""
    if isinstance(source, list | tuple) and source:
        return usual_convention(source[0])
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "albumentations" in libraries or isinstance(source, str | os.PathLike):
        return Convention("albumentations")
    return None if "kornia" in libraries else Convention("torchvision")


def _declare(c: Conversion, library: Any, **settings: Any) -> None:
    c.options["convention"] = replace(c.options.get("convention") or Convention(library), **settings)


def read_targets(compose: Any, c: Conversion) -> None:
    """Take over what Albumentations' Compose says of its targets."""
    c.roles = {key: _ROLES.get(kind, kind) for key, kind in compose.additional_targets.items()}
    for name, reader in (("bboxes", _read_boxes), ("keypoints", _read_keypoints)):
        if processor := compose.processors.get(name):
            params = Settings(processor.params)
            reader(params, c)
            if lost := params.left_over():
                raise ValueError(f"{params.name} has {' and '.join(lost)}, which a pipeline cannot do. Leave that out.")


def _read_boxes(t: Settings, c: Conversion) -> None:
    c.options["box_format"] = _BOX_FORMATS[t.format]
    c.options["min_visibility"] = t.min_visibility
    c.roles |= dict.fromkeys(t.label_fields or (), "box_labels")
    if any(limits := (t.min_width, t.min_height, t.min_area, t.max_accept_ratio)):
        c.box_filter = DropBoxes(*limits)
    c.filters_each_op = t.check_each_transform
    t.consume("clip")  # boxes are always clipped
    _declare(c, "albumentations", boxes=True, drop_invalid_boxes=t.filter_invalid_bboxes)
    c.note(t, "draws boxes tight around what stays in view. min_visibility is the share that all ops together leave")


def _read_keypoints(t: Settings, c: Conversion) -> None:
    c.options["drop_keypoints"] = t.remove_invisible
    c.roles |= dict.fromkeys(t.label_fields or (), "keypoint_labels")
    t.consume("check_each_transform")  # a point that was cut off stays so
    _declare(c, "albumentations", keypoint_format=t.format, angle_in_degrees=t.angle_in_degrees)
    c.note(t, "keeps points on their pixels in a resize, where Albumentations scales their indices")
    if "a" in t.format:
        c.note(t, "keeps angles anticlockwise, where Albumentations' quarter turns and transposes reverse them")


def check_declared(leaves: Iterable[nn.Module], options: TargetOptions, roles: Keys) -> None:
    """Raise if an op cannot carry the targets that the source declares."""
    convention = options.convention or Convention("torchvision")
    masks = "masks" if {"mask", "instance_masks"} & set(roles.values()) else None
    declared = "boxes" if convention.boxes else "keypoints" if convention.keypoint_format else masks
    if declared is None:
        return
    lacking = ("no",) if declared == "masks" else ("no", "masks")
    for op in leaves:
        cause = f", since it is not fused because of {op.reason}" if isinstance(op, Foreign) and op.reason else ""
        if isinstance(op, ops.AugMix) or (isinstance(op, Foreign) and carries(op) in lacking):
            raise ValueError(
                f"The source has {declared}, but {name_of(op)} cannot carry them{cause}. "
                "Keep that op in the data set, ahead of the pipeline."
            )
        if isinstance(op, Foreign) and _makes_holes(op.transform) and (convention.boxes or options.drop_keypoints):
            raise ValueError(
                f"{op.name} drops or shrinks the boxes and keypoints under its holes, which a pipeline cannot do for "
                f"it{cause}. Keep that op in the data set, ahead of the pipeline."
            )


def _makes_holes(t: Any) -> bool:
    bases = {kind.__name__ for kind in type(t).__mro__}
    return "BaseDropout" in bases or any(map(_makes_holes, getattr(t, "transforms", ())))


def _iou_crop(t: Settings, c: Conversion) -> nn.Module:
    t.consume("sampler_options")
    require(np.isfinite(t.max_aspect_ratio) and t.max_scale <= 1, "max_scale or max_aspect_ratio")
    _declare(c, "torchvision", boxes=True)
    return ops.IoUCrop((t.min_scale, t.max_scale), (t.min_aspect_ratio, t.max_aspect_ratio), t.options, t.trials)


def _sanitise(t: Settings, c: Conversion) -> nn.Module:
    if t.labels_getter != "default":
        c.note(t, 'does not call labels_getter: the items with the role "box_labels" are dropped with their boxes')
    _declare(c, "torchvision", boxes=True)
    return DropBoxes(t.min_size, t.min_size, t.min_area)


def _change_box_format(t: Settings, c: Conversion) -> list[nn.Module]:
    _declare(c, "torchvision", boxes=True, typed_box_format=getattr(t.format, "value", t.format).lower())
    return []


def _to_plain_tensors(t: Settings, c: Conversion) -> list[nn.Module]:
    _declare(c, "torchvision", plain_tensors=True)
    return []


def _refuse_for_keypoints(t: Settings, c: Conversion) -> nn.Module:
    raise ValueError(
        f"{t.name} has no counterpart. Leave it out: a point that leaves the picture gets a visibility of 0, and "
        "convert(..., drop_keypoints=True) drops points that are given as (K,2)."
    )


TORCHVISION: dict[str, Converter] = {
    **dict.fromkeys(["SanitizeKeyPoints", "ClampKeyPoints"], _refuse_for_keypoints),
    "RandomIoUCrop": _iou_crop,
    "SanitizeBoundingBoxes": _sanitise,
    "ConvertBoundingBoxFormat": _change_box_format,
    "ToPureTensor": _to_plain_tensors,
}
"""Converters for torchvision's transforms."""
