"""An exponential moving average of a model's weights."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from augtta.models.wrappers import Wrapper, unwrap
from augtta.regularize.borrowing import copy_model


class EMA(Wrapper):
    """A copy of ``model``, in ``module``, that follows it. Call `update` after each optimiser step.

    Parameters and BatchNorm's statistics are averaged, in float32 if the model has less; other buffers are copied.
    The copy stays in ``eval()`` mode. ``model`` may be wrapped by DDP or ``torch.compile``.

    Args:
        decay: the share of the average that each update keeps.
        warmup: whether update t uses a decay of at most t / (t + 9), so that the initial weights are soon forgotten.
        device: where to keep the copy; by default with the model.
    """

    def __init__(
        self, model: nn.Module, decay: float = 0.999, warmup: bool = True, device: torch.device | str | None = None
    ) -> None:
        if not 0 <= decay < 1:
            raise ValueError(f"decay must be at least 0 and below 1, got {decay}.")
        source = unwrap(model)
        super().__init__(copy_model(source).requires_grad_(False).to(device).eval())
        self.decay = decay
        self.warmup = warmup
        self.updates = 0
        for tensor in (*self.module.parameters(), *self.module.buffers()):
            if tensor.is_floating_point() and tensor.itemsize < 4:
                tensor.data = tensor.data.float()
        self._source = [source]  # in a list, so that it is no child
        self._preprocessing = vars(source).get("preprocessing")
        # Owners and names, since moving a model replaces its buffers. A state dict takes longer than a GPU's update.
        self._slots: list[tuple[str, nn.Module, str, bool]] = []
        stored = self.module.state_dict()
        for path, tensor in (*self.module.named_parameters(), *self.module.named_buffers()):
            owner, _, name = path.rpartition(".")
            averaged = isinstance(tensor, nn.Parameter) or name.startswith("running_")
            if path in stored:
                averaged &= tensor.is_floating_point() or tensor.is_complex()
                self._slots.append((owner, self.module.get_submodule(owner), name, averaged))

    def inner(self) -> nn.Module:
        self._follow_preprocessing()
        return self.module

    def _follow_preprocessing(self) -> None:
        """Take over what `set_preprocessing` has given the model since the copy was made."""
        source = vars(self._source[0])
        if source.get("preprocessing") != self._preprocessing:
            self._preprocessing = source.get("preprocessing")
            vars(self.module).update(
                {name: source[name] for name in ("preprocessing", "stated_input") if name in source}
            )

    @torch.no_grad()
    def update(self, model: nn.Module | None = None) -> None:
        """Move the average towards the present weights of ``model``, by default the one that it was made from."""
        if torch.compiler.is_compiling():  # the decay changes in every step of the warm-up
            return torch.compiler.disable(self.update)(model)
        decay = min(self.decay, self.updates / (self.updates + 9)) if self.warmup else self.decay
        sources = dict((self._source[0] if model is None else unwrap(model)).named_modules())
        averages = []
        latest = []
        for owner, shadow, name, averaged in self._slots:
            mine = getattr(shadow, name)
            theirs = getattr(sources.get(owner), name, None)
            if theirs is None or mine.shape != theirs.shape:
                raise ValueError(f"The model's {owner}.{name} has changed its shape or is gone. Make a new EMA.")
            if not averaged:
                mine.copy_(theirs)
            elif mine.dtype == theirs.dtype and mine.device == theirs.device:
                averages.append(mine)
                latest.append(theirs)
            else:  # one at a time, so that there is never a second float32 copy of the whole model
                mine.lerp_(theirs.to(mine), 1 - decay)
        if averages:
            get_ema_multi_avg_fn(decay)(averages, latest, None)
        self._follow_preprocessing()
        self.updates += 1

    def forward(self, x: Any, *others: Any, **named: Any) -> Any:
        """The averaged model's output for ``x``, with any ``others`` and ``named`` arguments.

        Half-precision input is widened, as the weights were.
        """
        half = isinstance(x, Tensor) and x.is_floating_point() and x.itemsize < 4
        return self.module(x.float() if half else x, *others, **named)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def get_extra_state(self) -> Tensor:
        """The number of updates."""
        return torch.tensor(self.updates)

    def set_extra_state(self, state: Tensor) -> None:
        self.updates = int(state)
