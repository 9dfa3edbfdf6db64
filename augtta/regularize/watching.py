"""The size of the images that models train on, seen without changing the models."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.hooks import RemovableHandle

from augtta.preprocessing import Size, input_channels
from augtta.wrappers import unwrap


class SizeWatcher:
    """Looks at the first call of a model after each optimiser step, until it is closed.

    A hook on the model would go into its copies and pickles. PyTorch's global hook slows every layer, so it is
    removed as soon as it has seen a model, before that model's layers run.
    """

    def __init__(self) -> None:
        self._sizes: dict[tuple[type, int], Size] = {}
        self._call_hook: RemovableHandle | None = None
        self._step_hook = register_optimizer_step_post_hook(self._watch)
        self._watch()

    def size_of(self, model: nn.Module) -> Size | None:
        """The height and width of the latest training batch of this model, or of the one that it is a copy of."""
        return self._sizes.get(_architecture(unwrap(model)))

    def close(self) -> None:
        """Remove the hooks."""
        self._step_hook.remove()
        self._rest()

    def _watch(self, *_: Any) -> None:
        if not torch.compiler.is_compiling() and self._call_hook is None:
            self._call_hook = register_module_forward_pre_hook(self._look)

    def _rest(self) -> None:
        hook, self._call_hook = self._call_hook, None
        if hook is not None:
            hook.remove()

    def _look(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling() or next(module.parameters(), None) is None:
            return
        self._rest()
        model, images = unwrap(module), next(iter(inputs), None)
        training = model.training and torch.is_grad_enabled()
        if training and isinstance(images, Tensor) and images.ndim == 4 and images.shape[1] == input_channels(model):
            self._sizes[_architecture(model)] = images.shape[2], images.shape[3]


def _architecture(model: nn.Module) -> tuple[type, int]:
    """What a model has in common with its average and its other copies."""
    return type(model), sum(1 for _ in model.modules())
