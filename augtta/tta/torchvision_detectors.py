"""What torchvision's detectors do inside, where TTA cannot see it: they resize their input, and drop NaN scores."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from augtta.models.preprocessing import Preprocessing
from augtta.regularize.borrowing import Change, evaluating

NOT_FINITE = 'The detector\'s outputs are not all finite. Check its weights, or try precision="float32".'


def own_transform(model: nn.Module) -> GeneralizedRCNNTransform | None:
    """The module with which such a detector resizes and normalises; None for all other models."""
    return next((module for module in model.modules() if isinstance(module, GeneralizedRCNNTransform)), None)


def resizes_itself(model: nn.Module, p: Preprocessing) -> bool:
    """Whether it is such a detector, and its user has left the size to it."""
    return not (p.size or p.resize) and own_transform(model) is not None


def describe_input(model: nn.Module, p: Preprocessing) -> str:
    """Any model's test transform in words, with what such a detector does itself."""
    if (inner := own_transform(model)) is None:
        return str(p)
    p = replace(p, mean=tuple(inner.image_mean), std=tuple(inner.image_std))
    if resizes_itself(model, p) and inner.fixed_size:
        p = replace(p, size=tuple(inner.fixed_size[::-1]))
    elif resizes_itself(model, p):
        p = replace(p, resize=(inner.min_size[-1],) * 2, longest=inner.max_size)
    return f"{p}, by the model itself"


def _sizing(transform: GeneralizedRCNNTransform, zoom: float, size: tuple[int, ...] | None) -> Iterator[Change]:
    """Changes under which the detector keeps a view's scale, or else its ``size`` if the user chose that."""
    if zoom == 1 and size is None:
        return
    if transform.fixed_size is not None:
        raise ValueError(
            f"This detector resizes all input to {transform.fixed_size}, so scales, size= and resize= have no effect. "
            "Use hflip."
        )
    yield transform, "min_size", (min(size) if size else round(transform.min_size[-1] * zoom),)
    yield transform, "max_size", max(size) if size else round(transform.max_size * zoom)


@contextlib.contextmanager
def borrowed(
    model: nn.Module, transform: GeneralizedRCNNTransform, zoom: float, size: tuple[int, ...] | None
) -> Iterator[None]:
    """The detector sized for a view. It raises where a head gives NaN, which it would take for no objects."""

    def check(module: nn.Module, inputs: Any, output: Any) -> None:
        if any(value.isnan().any() for value in tree_leaves(output) if isinstance(value, Tensor)):
            raise ValueError(NOT_FINITE)

    with evaluating(model, _sizing(transform, zoom, size)), contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            if name.rpartition(".")[2] in ("head", "box_predictor") and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(check))
        yield
