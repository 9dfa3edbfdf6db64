"""DropConnect (Wan et al., 2013)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from augtta.devices import take_rows
from augtta.regularize.seeding import ACTIVE
from augtta.regularize.sources import register_noise


class DropConnect(nn.Module):
    """A linear or convolutional ``layer`` that drops each weight with probability ``p`` in training.

    The kept weights are scaled by 1 / (1 − p), so in ``eval()`` mode the plain layer is the mean over all masks. The
    bias is never dropped. It takes the layer's place and its parameters, so a state dict keeps its keys.

    Args:
        masks: how many masks the rows of a training batch share. The paper has one for each row, which is None;
            each costs a pass over the weights.
        sampling: what `TTA` draws. ``mask`` is a mask for each sample. ``gaussian``, for linear layers, draws each
            output from the normal distribution with the mean and variance that it has over all masks.
    """

    def __init__(self, layer: nn.Module, p: float = 0.5, masks: int | None = 8, sampling: str = "mask") -> None:
        super().__init__()
        if not isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
            raise TypeError(f"DropConnect takes an nn.Linear or an nn.Conv layer, got {type(layer).__name__}.")
        if isinstance(layer, nn.modules.linear.NonDynamicallyQuantizableLinear):
            raise TypeError(
                "MultiheadAttention reads this layer's weight and never calls it, so none would be dropped."
            )
        if not 0 <= p < 1 or (masks is not None and masks < 1):
            raise ValueError(f"p must be at least 0 and below 1, and masks 1 or more, got {p} and {masks}.")
        if sampling != "mask" and not (sampling == "gaussian" and isinstance(layer, nn.Linear)):
            raise ValueError(f'sampling must be "mask", or for a linear layer "gaussian", got {sampling!r}.')
        self.p = p
        self.masks = masks
        self.sampling = sampling
        self.weight, self.bias = layer.weight, layer.bias
        vars(self)["layer"] = layer  # no child, so that the weights keep their names

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:  # such as in_features
            if name.startswith("_") or "layer" not in vars(self):
                raise
            return getattr(self.layer, name)

    def _with(self, weight: Tensor, x: Tensor) -> Tensor:
        values: dict[str, Any] = {"weight": weight, "bias": self.bias}
        return torch.func.functional_call(self.layer, values, x)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and len(x)):
            return self._with(self.weight, x)
        if x.ndim < self.weight.ndim:
            return self(x[None])[0]
        draws = None if torch.compiler.is_compiling() else ACTIVE.get()
        if draws is None:
            return torch.cat([self._masked(part) for part in x.chunk(self.masks or len(x))])
        if self.sampling == "gaussian":
            mean = self._with(self.weight, x)
            variance = functional.linear(x.square(), self.weight.square()) * (self.p / (1 - self.p))
            return mean + variance.sqrt() * torch.randn_like(mean)
        axis, groups = draws.groups(x)
        outputs = torch.cat([self._masked(take_rows(x, rows, axis), generator) for rows, generator in groups], axis)
        return take_rows(outputs, np.concatenate([rows for rows, _ in groups]).argsort(), axis)

    def _masked(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        weight = self.weight
        mask = weight.new_empty(weight.shape).bernoulli_(1 - self.p, generator=generator).div_(1 - self.p)
        return self._with(weight * mask, x)

    def extra_repr(self) -> str:
        return f"{self.layer}, p={self.p}, masks={self.masks}, sampling={self.sampling}"


register_noise(DropConnect, "p")
