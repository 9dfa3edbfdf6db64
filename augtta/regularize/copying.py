"""Copies of a model."""

import copy

from torch import Tensor, nn

from augtta.models.wrappers import unwrap


def copy_model(model: nn.Module) -> nn.Module:
    """A deep copy of the model inside any wrappers.

    ``weight_norm``, ``spectral_norm`` and pruning keep a computed weight on the layer, which ``deepcopy`` refuses.
    """
    model = unwrap(model)
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed)
