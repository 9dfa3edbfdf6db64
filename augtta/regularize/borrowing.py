"""Using or copying someone's model, and leaving it as it was."""

import contextlib
import copy
import itertools
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from augtta.models.wrappers import unwrap

Change = tuple[Any, str, Any]
"""An object, one of its attributes, and a value for it."""

_LOCKS: weakref.WeakKeyDictionary[nn.Module, threading.RLock] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def evaluating(model: nn.Module, changes: Iterable[Change] = ()) -> Iterator[None]:
    """``eval()`` mode, then the changes. Threads take turns, so that none meets another's changes."""
    with _LOCKS.setdefault(unwrap(model), threading.RLock()), contextlib.ExitStack() as undo:
        modes = [(module, module.training) for module in model.modules()]
        if any(training for _, training in modes):
            undo.callback(_restore, modes)
            model.eval()
        for module, _ in modes:
            if hasattr(type(module), "calculate_qparams"):
                _stop_observing(module, undo)
        for owner, name, value in changes:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def _stop_observing(module: nn.Module, undo: contextlib.ExitStack) -> None:
    """Quantisation's observers learn from what passes in ``eval()`` mode too."""
    if isinstance(enabled := getattr(module, "observer_enabled", None), torch.Tensor):
        undo.callback(setattr, module, "observer_enabled", enabled)
        module.observer_enabled = torch.zeros_like(enabled)
    elif not hasattr(module, "fake_quant_enabled") and "forward" not in vars(module):
        undo.callback(delattr, module, "forward")
        vars(module)["forward"] = lambda x: x


def _restore(modes: list[tuple[nn.Module, bool]]) -> None:
    for module, training in modes:  # parents first, and through train(), which some modules hook
        if module.training != training:
            module.train(training)


def placement(model: nn.Module) -> tuple[torch.device | None, torch.dtype]:
    """The device and dtype of the model's first floats; no device if it has none."""
    first = next((t for t in itertools.chain(model.parameters(), model.buffers()) if t.is_floating_point()), None)
    return (None, torch.float32) if first is None else (first.device, first.dtype)


def fingerprint(model: nn.Module) -> list[Any]:
    """Something that changes when a model is trained or loaded. It waits for the device."""
    parameters = list(model.parameters())
    versions = [(id(own), 0 if own.is_inference() else own._version) for own in (*parameters, *model.buffers())]
    # A write through .data counts no version, so the head's values are looked at too.
    return [versions, [repr(float(own.detach().float().norm())) for own in parameters[-2:]]]


def copy_model(model: nn.Module) -> nn.Module:
    """A deep copy of the model inside any wrappers.

    ``weight_norm``, ``spectral_norm`` and pruning keep a computed weight on the layer, which ``deepcopy`` refuses.
    """
    model = unwrap(model)
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed)
