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

from augtta.ranks import world

_COUNTING = threading.Lock()


@dataclass
class Stream:
    """A generator for each step, keyed by seed, epoch, rank and step."""

    seed: int
    epoch: int = 0
    step: int = 0

    def advance(self) -> np.random.Generator:
        """The generator for the next batch."""
        with _COUNTING:
            step, self.step = self.step, self.step + 1
        # A worker has its own copy of the stream, which starts over in each epoch; its seed does not.
        worker = get_worker_info()
        key = [self.seed, self.epoch, world()[0], step, 0 if worker is None else worker.seed + 1]
        return np.random.Generator(np.random.PCG64(np.array(key, np.uint64).view(np.uint32)))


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
