"""Kornia's containers, opened so that their ops can fuse."""

import copy
from typing import Any

import kornia.augmentation as K
import numpy as np
from kornia.constants import DataKey, Resample
from torch import nn

from augtta.ops import CLAHE, JPEG, SomeOf
from augtta.pipeline.convert.conversion import Conversion, as_one
from augtta.pipeline.convert.raw import ending_at_normalize
from augtta.pipeline.lowering.reading import bounds
from augtta.primitives.neighbourhoods import MAX_TILES


def convert_kornia(source: Any, c: Conversion) -> None:
    """Fill ``c`` from a container or a single op."""
    c.ops = [_with_counterparts(op, c) for op in unpack(source)]
    if raw_ops := ending_at_normalize(c.ops):
        c.ops = raw_ops
        c.options["units"] = "raw"


def _with_counterparts(op: Any, c: Conversion) -> nn.Module:
    """The op, or one that is fused and nearly the same."""
    if isinstance(op, SomeOf):  # a copy already
        op.ops = nn.ModuleList(_with_counterparts(child, c) for child in op.ops)
    if c.overrides.get("backend") == "kornia" or any(op.parameters()):
        return op
    if (
        type(op) is K.RandomClahe
        and not op.flags["slow_and_differentiable"]
        and np.prod(op.flags["grid_size"]) <= MAX_TILES
    ):
        c.notes.append("RandomClahe pads its tiles and spreads what it clips as OpenCV does.")
        low, high = op.clip_limit
        return CLAHE((low, high), tuple(op.flags["grid_size"]), True, op.same_on_batch, op.p)
    if type(op) is K.RandomJPEG:
        c.notes.append("RandomJPEG rounds as libjpeg does, at whole qualities, and so has no gradient.")
        low, high = bounds(op, "jpeg_quality") or (50, 50)
        return JPEG((max(round(low), 1), max(round(high), 1)), False, op.same_on_batch, op.p)
    return op


def unpack(op: Any) -> list[nn.Module]:
    """The ops that ``op`` stands for."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(op).__mro__}
    if libraries & {"torchvision", "albumentations"}:
        raise TypeError(
            f"{type(op).__name__} is not a Kornia module. Put it in a Compose, and call Pipeline.convert on that."
        )
    if not isinstance(op, nn.Module):
        raise TypeError(
            f"A pipeline takes modules as separate arguments, as in Pipeline(*ops), got {op!r}. "
            "For a preset, call Pipeline.load."
        )
    if isinstance(op, SomeOf):
        op = copy.copy(op)
        op._modules = {**op._modules, "ops": nn.ModuleList(as_one(unpack(child)) for child in op.ops)}
    if type(op) not in (K.AugmentationSequential, K.ImageSequential, nn.Sequential):
        return [op]
    if lost := [f"{key.name}: {args}" for key, args in getattr(op, "extra_args", {}).items() if _matter(key, args)]:
        raise ValueError(
            f"{type(op).__name__} has extra_args for {' and '.join(lost)}, which a pipeline cannot follow. Give "
            'resample and align_corners to the ops themselves. Masks take the nearest pixel; give the role "image2" '
            "to a map that is to be interpolated."
        )
    children = [unpack(child) for child in op]
    if not (counts := getattr(op, "random_apply", False)):
        return [part for child in children for part in child]
    weights = op.random_apply_weights.tolist()
    most = counts[1] - 1  # type: ignore[index]
    if most > sum(weight > 0 for weight in weights):
        return [op]  # it draws with replacement
    same = bool(op.same_on_batch)
    return [SomeOf(*map(as_one, children), n=(counts[0], most), weights=weights, shuffle=True, same_on_batch=same)]  # type: ignore[index]


def _matter(key: DataKey, extra_args: dict[str, Any]) -> bool:
    """Whether a container's ``extra_args`` for one kind of data ask for other than what a pipeline does anyway."""
    if key is not DataKey.MASK:
        return key is DataKey.INPUT and bool(extra_args)
    changes_filter = extra_args.get("resample", Resample.NEAREST) is not Resample.NEAREST
    return changes_filter or not extra_args.keys() <= {"resample", "align_corners"}
