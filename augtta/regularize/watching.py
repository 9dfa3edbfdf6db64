"""The input that models train on, seen without changing the models."""

import warnings
import weakref
from typing import Any

import kornia.augmentation as K
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from augtta.models.preprocessing import input_channels
from augtta.models.wrappers import unwrap
from augtta.ops import ToUnit
from augtta.pipeline.core import Pipeline
from augtta.pipeline.lowering.reading import numbers

Input = dict[str, Any]
"""A ``size``, and a ``mean`` and ``std`` if those are known."""


class InputWatcher:
    """Looks at the first call of a model after each optimiser step, until it is closed.

    A hook on the model would go into its copies and pickles. PyTorch's global hooks slow every layer, so they are
    removed at the first layer with weights.
    """

    def __init__(self) -> None:
        # It warns that hooks fire once more for the compiled wrapper, which these expect.
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global hooks")
        self._seen: weakref.WeakKeyDictionary[nn.Module, tuple[int, Input]] = weakref.WeakKeyDictionary()
        """For each module that took a training batch, that batch's channels and the rest of what is known of it."""
        self._augmented: tuple[weakref.ref[Tensor], Pipeline] | None = None
        """The latest batch from a pipeline."""
        self._call_hooks: list[RemovableHandle] = []
        self._step_hook = register_optimizer_step_post_hook(self._watch)
        self._watch()

    def input_of(self, model: nn.Module) -> Input:
        """That of the latest training batch of this model, or of the one that it is a copy of. Empty if unknown."""
        model = unwrap(model)
        originals = [model] if model in self._seen else [own for own in self._seen if _alike(own, model)]
        found = [self._seen[own] for own in originals]
        if not found or any(own != found[0] for own in found):
            return {}
        channels, seen = found[0]
        return seen if channels == input_channels(model) else {}

    def close(self) -> None:
        """Remove the hooks."""
        self._step_hook.remove()
        self._rest()

    def _watch(self, *_: Any) -> None:
        if not torch.compiler.is_compiling() and not self._call_hooks:
            self._call_hooks = [
                register_module_forward_pre_hook(self._before),
                register_module_forward_hook(self._after),
            ]

    def _rest(self) -> None:
        for hook in self._call_hooks:
            hook.remove()
        self._call_hooks = []
        self._augmented = None

    def _after(self, module: nn.Module, _: Any, output: Any) -> None:
        if not torch.compiler.is_compiling() and isinstance(module, Pipeline):
            images = output.get("image") if isinstance(output, dict) else output
            if isinstance(images, Tensor):
                self._augmented = weakref.ref(images), module

    def _before(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling() or next(module.parameters(), None) is None:
            return
        model = unwrap(module)
        images = next(iter(inputs), None)
        if model.training and torch.is_grad_enabled() and isinstance(images, Tensor) and images.ndim == 4:
            self._seen[model] = images.shape[1], {"size": tuple(images.shape[2:]), **self._statistics(images)}
        if hasattr(module, "_orig_mod") or next(module.children(), None) is None:
            self._rest()

    def _statistics(self, images: Tensor) -> Input:
        """Those by which a pipeline normalised this very tensor."""
        augmented = self._augmented
        if augmented is None or augmented[0]() is not images:
            return {}
        pipeline = augmented[1]
        match [op for op in pipeline.ops if isinstance(op, K.Normalize | K.Denormalize | ToUnit)]:
            case [K.Normalize() as op] | [K.Normalize() as op, ToUnit(low=0, high=1, clip=False)]:
                statistics = {name: _decimals(numbers(op.flags[name])) for name in ("mean", "std")}
                return statistics | {"units": pipeline.units}
        return {}


def _decimals(values: tuple[float, ...]) -> tuple[float, ...]:
    """As they were written, before Kornia made them float32."""
    return tuple(float(f"{value:.6g}") for value in values)


def _alike(model: nn.Module, other: nn.Module) -> bool:
    """Whether one could be the other's average, or another copy of it."""
    return type(model) is type(other) and model.state_dict().keys() == other.state_dict().keys()
