"""Finding a model's noise, and running the model with that noise on and nothing else changed."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

from augtta.devices import take_rows
from augtta.regularize.borrowing import Change, evaluating
from augtta.regularize.seeding import SeededNoise
from augtta.regularize.sources import kind_of
from augtta.switches import without_cudnn

_NAMES = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
_FUNCTIONS = {getattr(functional, name) for name in _NAMES}
_NAMES_IN_TORCH = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_OPERATORS = {getattr(torch, name + in_place) for name in _NAMES_IN_TORCH for in_place in ("", "_")}
_ATTENTION = functional.scaled_dot_product_attention, functional.multi_head_attention_forward
_RECURRENT = torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu


class _Dropping(TorchFunctionMode):
    """Turns on every call of a dropout function. ``on_idle`` hears of those that were handed a rate of 0."""

    def __init__(self, on_idle: Callable[[], object] = lambda: None) -> None:
        super().__init__()
        self._on_idle = on_idle

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None) -> Any:
        kwargs = kwargs or {}
        if func in _FUNCTIONS:  # these pass on all but the input by name
            rate = kwargs["p"]
            kwargs = kwargs | {"training": True}
        elif func in _OPERATORS:
            rate = args[1] if len(args) > 1 else kwargs["p"]
            args, kwargs = (args[0], rate, True), {}
        elif func in _ATTENTION:
            position = 4 if func is _ATTENTION[0] else 10
            if rate := args[position] if len(args) > position else kwargs.get("dropout_p"):
                with sdpa_kernel(SDPBackend.MATH):  # fused attention draws from the global generator
                    return func(*args, **kwargs)
        elif func in _RECURRENT:
            with without_cudnn:  # its dropout has a generator of its own
                return func(*args, **kwargs)
        else:
            return func(*args, **kwargs)
        if not rate:
            self._on_idle()
        return func(*args, **kwargs)


@dataclass(frozen=True)
class Noise:
    """What is known of a model's noise."""

    sources: dict[str, str]
    """The names and classes of the modules that draw."""
    changes: list[Change]
    """What turns them on."""
    axes: list[int | None]
    """For each draw in a pass, the axis that grows with the batch."""
    settings: list[Any]
    """The `noise_settings` for which all this holds."""

    @staticmethod
    def of(model: nn.Module, example: Tensor) -> "Noise":
        """Run the model on copies of the example's first row, and see which of its modules draw."""
        changes = [
            (module, name, value)
            for module in model.modules()
            if (kind := kind_of(module))
            for name, value in kind.sampling.items()
        ]
        draws, idle = _watch(model, example[[0] * 2], changes)
        # Attention that hands on a rate of 0 in eval() mode must itself be in training mode.
        if idle := {module for module in idle if kind_of(module) is None}:
            draws, _ = _watch(model, example[[0] * 2], changes + [(module, "training", True) for module in idle])
        drawing = {module for module, _ in draws}
        changes += [(module, "training", True) for module in idle & drawing]
        axes = [
            next((axis for axis, sides in enumerate(zip(two, three, strict=False)) if sides[0] != sides[1]), None)
            for (_, two), (_, three) in zip(draws, _watch(model, example[[0] * 3], changes)[0], strict=False)
        ]
        sources = {name: type(module).__name__ for name, module in model.named_modules() if module in drawing}
        return Noise(sources, changes, axes, noise_settings(model))

    def sample(self, model: nn.Module, x: Tensor, seed: int, numbers: np.ndarray) -> Any:
        """The model's output in ``eval()`` mode but for its noise. Row i gets the draw ``numbers[i]``."""

        def run(rows: Tensor, own: np.ndarray) -> Any:
            return _run(model, rows, self.changes, _Dropping(), SeededNoise(seed, own, self.axes))

        def joined(*parts: Any) -> Any:
            return take_rows(torch.cat(parts), order) if isinstance(parts[0], Tensor) else parts[0]

        if None not in self.axes:
            return run(x, numbers)
        # One draw serves the whole batch, as a mask on weights does, so each network needs a pass of its own.
        order = numbers.argsort(kind="stable").argsort()
        networks = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
        return tree_map(joined, *(run(take_rows(x, rows), numbers[rows]) for rows in networks))


def noise_settings(model: nn.Module) -> list[Any]:
    """Something that changes when a module is replaced, or a rate is."""
    return [(module, [own for own in vars(module).values() if type(own) in (int, float)]) for module in model.modules()]


def _run(model: nn.Module, x: Tensor, changes: list[Change], dropping: _Dropping, draws: SeededNoise) -> Any:
    # Under inference_mode, composite functions would reach `SeededNoise` whole. The copy keeps the model off ``x``.
    with torch.inference_mode(False), torch.no_grad(), evaluating(model, changes), dropping, draws:
        return model(x.clone())


def noise_sources(model: nn.Module, example: Tensor) -> dict[str, str]:
    """The names and classes of the modules that sampling makes random. ``example`` is a batch for ``model``."""
    return Noise.of(model, example).sources


def always_random(model: nn.Module) -> bool:
    """Whether the model has modules that stay random in ``eval()`` mode."""
    return any((kind := kind_of(module)) and not kind.sampling for module in model.modules())


def _watch(
    model: nn.Module, example: Tensor, changes: list[Change]
) -> tuple[list[tuple[nn.Module, torch.Size]], set[nn.Module]]:
    """Each draw's module and shape, and the modules that call for dropout at a rate of 0."""
    running = [model]
    drawn = []
    idle = set()

    def leave(*_: Any) -> None:
        running.pop()

    with contextlib.ExitStack() as stack:
        stack.enter_context(evaluating(model, changes))  # before the hooks, which no other thread should meet
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_pre_hook(lambda module, _: running.append(module)))
                stack.enter_context(module.register_forward_hook(leave))
        draws = SeededNoise(0, np.arange(len(example)), on_draw=lambda shape: drawn.append((running[-1], shape)))
        _run(model, example, changes, _Dropping(lambda: idle.add(running[-1])), draws)
    return drawn, idle
