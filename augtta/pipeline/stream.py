"""Where a pipeline's randomness comes from. The global generator is never reseeded or swapped."""

import operator
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import get_worker_info

from augtta.plan.tape import Key
from augtta.ranks import world

_COUNTING = threading.Lock()


@dataclass
class Position:
    """Where a pipeline's draws stand."""

    seed: int
    epoch: int = 0
    step: int = 0
    samples: tuple[np.ndarray, int] | None = None
    """The next batch's indices in its data set, and which view of them it is."""

    def advance(self) -> Key:
        """The key of the next batch."""
        with _COUNTING:
            step, self.step = self.step, self.step + 1
            samples, self.samples = self.samples, None
        # A worker has its own copy of the position, which starts over in each epoch; its seed does not.
        worker = get_worker_info()
        words = (self.seed, self.epoch, world()[0], step, 0 if worker is None else worker.seed % 2**62 + 1)
        if samples is None:
            return Key(words)
        indices, view = samples
        return Key(words, (self.seed, self.epoch, -1, view, 0), indices)


def as_seed(seed: int | None) -> int:
    """A seed that fits int64. None takes one from ``torch.manual_seed``."""
    return int(torch.randint(2**62, ())) if seed is None else operator.index(seed) % 2**63


_RANDOM = frozenset(
    [
        *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
        *("normal", "bernoulli", "multinomial", "poisson", "_standard_gamma", "_sample_dirichlet"),
        *("uniform_", "normal_", "random_", "bernoulli_", "exponential_", "log_normal_", "cauchy_", "geometric_"),
    ]
)


class PrivateGenerator(TorchFunctionMode):
    """Within this context, and only in this thread, PyTorch's random functions draw from ``seed``.

    On the CPU they go on from ``state``, if a generator's is given.
    """

    def __init__(self, seed: int, state: torch.Tensor | None = None) -> None:
        super().__init__()
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}
        if state is not None:
            self._generators[torch.device("cpu")] = torch.Generator().set_state(state)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", None) in _RANDOM and kwargs.get("generator") is None:
            tensors = (value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor))
            device = torch.device(kwargs.get("device") or next((t.device for t in tensors), torch.get_default_device()))
            device = torch.empty(0, device=device).device
            if device not in self._generators:
                self._generators[device] = torch.Generator(device).manual_seed(self._seed)
            kwargs = kwargs | {"generator": self._generators[device]}
        return func(*args, **kwargs)
