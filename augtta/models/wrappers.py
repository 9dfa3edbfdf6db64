"""Modules that only stand around models."""

from torch import nn


class Wrapper(nn.Module):
    """A module that takes the same input as the model in ``module``."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def inner(self) -> nn.Module:
        """The model, for `unwrap`."""
        return self.module


class Combination(nn.Module):
    """A module whose result is a weighted mean over ``members``."""

    members: nn.ModuleList
    weights: tuple[float, ...]


def members_of(model: nn.Module) -> list[tuple[nn.Module, float]]:
    """An ensemble's models with their shares, or else the model itself."""
    inner = getattr(model, "_orig_mod", model)
    return list(zip(inner.members, inner.weights, strict=True)) if isinstance(inner, Combination) else [(model, 1.0)]


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside DDP, ``torch.compile``, weight averages and augtta's own wrappers."""
    while True:
        averaged = type(model).__name__.startswith(("AveragedModel", "ModelEmaV"))  # torch's and timm's
        if hasattr(model, "_orig_mod"):
            model = model.get_submodule("_orig_mod")
        elif isinstance(model, Wrapper):
            model = model.inner()
        elif averaged or isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.get_submodule("module")
        else:
            return model
