"""Kornia's containers, opened so that their ops can fuse."""

import copy
from typing import Any

import kornia.augmentation as K
from kornia.constants import DataKey, Resample
from torch import nn

from augtta.ops import SomeOf
from augtta.pipeline.convert.conversion import as_one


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
