"""An exponential moving average of a model's weights."""

import copy
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from augtta.wrappers import Wrapper, unwrap


class EMA(Wrapper):
    """A copy of ``model``, in ``module``, that follows it. Call `update` after each optimiser step.

    Parameters and BatchNorm's statistics are averaged, in float32 if the model has less; other buffers are copied.
    The copy stays in ``eval()`` mode. ``model`` may be wrapped by DDP or ``torch.compile``.

    Args:
        warmup: whether update t uses a decay of at most t / (t + 9), so that the initial weights are soon forgotten.
        device: where to keep the copy; by default with the model.
    """

    def __init__(
        self, model: nn.Module, decay: float = 0.999, warmup: bool = True, device: torch.device | str | None = None
    ) -> None:
        if not 0 <= decay < 1:
            raise ValueError(f"decay must be at least 0 and below 1, got {decay}.")
        source = unwrap(model)
        super().__init__(copy.deepcopy(source).requires_grad_(False).to(device).eval())
        self.decay, self.warmup, self.updates = decay, warmup, 0
        for tensor in (*self.module.parameters(), *self.module.buffers()):
            if tensor.is_floating_point() and tensor.itemsize < 4:
                tensor.data = tensor.data.float()
        # Owners and names, since moving a model replaces its buffers. Finding them anew would take most of an update.
        self._averaged: list[tuple[nn.Module, nn.Module, str]] = []
        self._copied: list[tuple[nn.Module, nn.Module, str]] = []
        stored = self.module.state_dict()
        for path, tensor in (*self.module.named_parameters(), *self.module.named_buffers()):
            owner, _, name = path.rpartition(".")
            smooth = isinstance(tensor, nn.Parameter) or name.startswith("running_")
            if path in stored:
                slots = (
                    self._averaged if smooth and (tensor.is_floating_point() or tensor.is_complex()) else self._copied
                )
                slots.append((self.module.get_submodule(owner), source.get_submodule(owner), name))

    @torch.no_grad()
    def update(self) -> None:
        """Move the average towards the model's present weights."""
        if torch.compiler.is_compiling():  # the decay changes in every step of the warm-up
            return torch.compiler.disable(self.update)()
        decay = min(self.decay, self.updates / (self.updates + 9)) if self.warmup else self.decay
        own, new = [], []
        for shadow, source, name in self._averaged:
            mine, theirs = getattr(shadow, name), getattr(source, name)
            if mine.dtype == theirs.dtype and mine.device == theirs.device:
                own.append(mine)
                new.append(theirs)
            else:  # one at a time, so that there is never a second float32 copy of the whole model
                mine.lerp_(theirs.to(mine), 1 - decay)
        if own:
            get_ema_multi_avg_fn(decay)(own, new, None)
        for shadow, source, name in self._copied:
            getattr(shadow, name).copy_(getattr(source, name))
        self.updates += 1

    def forward(self, x: Any, *others: Any, **named: Any) -> Any:
        """The averaged model's output. Half-precision input is widened, as the weights were."""
        half = isinstance(x, Tensor) and x.is_floating_point() and x.itemsize < 4
        return self.module(x.float() if half else x, *others, **named)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def get_extra_state(self) -> Tensor:
        """The number of updates."""
        return torch.tensor(self.updates)

    def set_extra_state(self, state: Tensor) -> None:
        self.updates = int(state)
