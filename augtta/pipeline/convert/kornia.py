"""Kornia's containers, opened so that their ops can fuse."""

import copy
from typing import Any

import kornia.augmentation as K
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
    children = [unpack(child) for child in op]
    if not (counts := getattr(op, "random_apply", False)):
        return [part for child in children for part in child]
    weights = op.random_apply_weights.tolist()
    most = counts[1] - 1  # type: ignore[index]
    if most > sum(weight > 0 for weight in weights):
        return [op]  # it draws with replacement
    same = bool(op.same_on_batch)
    return [SomeOf(*map(as_one, children), n=(counts[0], most), weights=weights, shuffle=True, same_on_batch=same)]  # type: ignore[index]
