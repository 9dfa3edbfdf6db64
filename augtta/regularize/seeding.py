"""Seeded noise inside a model, with a generator for each row of the batch and none that is global."""

import contextvars
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from augtta.devices import from_host

aten = torch.ops.aten

ACTIVE: contextvars.ContextVar["SeededNoise | None"] = contextvars.ContextVar("draws", default=None)


class SeededNoise(TorchDispatchMode):
    """Within this context, row i of the batch gets the noise that ``seed`` and ``numbers[i]`` stand for.

    So a number names one sampled network, whatever else is in the batch. It works below PyTorch's composite
    functions, where all kinds of dropout come down to a few random operators.

    ``axes`` says for each draw in turn which axis is the batch's, if any is; the default is the first. Windows or
    heads may be folded into that axis.
    """

    def __init__(
        self,
        seed: int,
        numbers: np.ndarray,
        axes: Iterable[int | None] = (),
        on_draw: Callable[[torch.Size], object] = lambda shape: None,
    ) -> None:
        super().__init__()
        distinct, self._networks = np.unique(numbers, return_inverse=True)
        # The CPU's generator takes only the low 32 bits of a seed.
        start = int(np.random.SeedSequence(seed).generate_state(1)[0])
        self._seeds = ((start + distinct * 0x9E3779B1) % 2**32).tolist()
        self._axes = iter(axes)
        self._on_draw = on_draw
        self._devices: dict[torch.device, tuple[list[torch.Generator], Tensor]] = {}
        self._tokens: list[contextvars.Token] = []

    def __enter__(self) -> Self:
        self._tokens.append(ACTIVE.set(self))
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        ACTIVE.reset(self._tokens.pop())
        super().__exit__(*error)

    def _on(self, device: torch.device) -> tuple[list[torch.Generator], Tensor]:
        if device not in self._devices:
            generators = [torch.Generator(device).manual_seed(seed) for seed in self._seeds]
            self._devices[device] = generators, from_host(self._networks, device)
        return self._devices[device]

    def _axis(self, shape: torch.Size) -> int | None:
        self._on_draw(shape)
        axis = next(self._axes, 0)
        return axis if axis is not None and axis < len(shape) and shape[axis] % len(self._networks) == 0 else None

    def groups(self, x: Tensor) -> tuple[int, list[tuple[np.ndarray, torch.Generator]]]:
        """The batch's axis in ``x``, and the rows along it that share a network, each with its generator."""
        axis = self._axis(x.shape)
        generators = self._on(x.device)[0]
        which = np.zeros(len(x)) if axis is None else self._networks.repeat(x.shape[axis] // len(self._networks))
        return axis or 0, [(np.flatnonzero(which == own), generators[own]) for own in range(int(which.max()) + 1)]

    def fill(self, out: Tensor, draw: Callable[[Tensor, torch.Generator], object]) -> Tensor:
        """Fill ``out`` with noise. ``draw`` fills one row's float32 share of it."""
        axis = self._axis(out.shape)
        generators, which = self._on(out.device)
        rows = out.movedim(axis, 0) if axis else out
        batched = axis is not None
        shape = (len(generators), rows.numel() // len(which)) if batched else (1, rows.numel())
        noise = torch.empty(shape, dtype=torch.float32, device=out.device)
        for own, generator in zip(noise, generators, strict=False):
            draw(own, generator)
        rows.copy_((noise.to(out.dtype).index_select(0, which) if batched else noise).view(rows.shape))
        return out

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags or kwargs.get("generator") is not None:
            return func(*args, **kwargs)
        kwargs.pop("generator", None)
        if func in _ROW_BY_ROW:
            return _ROW_BY_ROW[func](self, *args, **kwargs)
        seeded = func if _takes_generator(func) else _WITH_GENERATOR.get(func)
        if seeded is None:
            return func(*args, **kwargs)
        device = next((value.device for value in args if isinstance(value, Tensor)), kwargs.get("device", "cpu"))
        self._axis(torch.Size())
        return seeded(*args, **kwargs, generator=self._on(torch.device(device))[0][0])


def _takes_generator(func: Any) -> bool:
    return any(argument.name == "generator" for argument in func._schema.arguments)


def _uniform(draws: SeededNoise, out: Tensor, low: float = 0, high: float = 1) -> Tensor:
    return draws.fill(out, lambda row, generator: row.uniform_(low, high, generator=generator))


def _normal(draws: SeededNoise, out: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    return draws.fill(out, lambda row, generator: row.normal_(mean, std, generator=generator))


def _bernoulli(draws: SeededNoise, out: Tensor, p: float | Tensor = 0.5) -> Tensor:
    if isinstance(p, Tensor):
        return out.copy_(_uniform(draws, torch.empty_like(out, dtype=torch.float32)) < p)
    return draws.fill(out, lambda row, generator: row.bernoulli_(p, generator=generator))


def _dropout(draws: SeededNoise, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return aten.native_dropout(x, p, train)
    kept = _bernoulli(draws, torch.empty_like(x, dtype=torch.bool), 1 - p)
    return (x * kept).mul_(1 / (1 - p) if p < 1 else 0), kept


def _rrelu(
    draws: SeededNoise, x: Tensor, noise: Tensor, low: float = 1 / 8, high: float = 1 / 3, on: bool = False
) -> Tensor:
    return torch.where(x > 0, x, x * (_uniform(draws, torch.empty_like(x), low, high) if on else (low + high) / 2))


_ROW_BY_ROW: dict[Any, Callable[..., Any]] = {
    aten.uniform_.default: _uniform,
    aten.normal_.default: _normal,
    aten.bernoulli_.float: _bernoulli,
    aten.bernoulli_.Tensor: _bernoulli,
    aten.bernoulli.p: lambda draws, x, p: _bernoulli(draws, torch.empty_like(x), p),
    aten.bernoulli.default: lambda draws, p: _bernoulli(draws, torch.empty_like(p), p),
    aten.rand.default: lambda draws, size, **form: _uniform(draws, torch.empty(size, **form)),
    aten.randn.default: lambda draws, size, **form: _normal(draws, torch.empty(size, **form)),
    aten.rand_like.default: lambda draws, x, **form: _uniform(draws, torch.empty_like(x, **form)),
    aten.randn_like.default: lambda draws, x, **form: _normal(draws, torch.empty_like(x, **form)),
    aten.native_dropout.default: _dropout,
    aten.rrelu_with_noise.default: _rrelu,
    aten.rrelu_with_noise_.default: lambda draws, x, *rest: x.copy_(_rrelu(draws, x, *rest)),
}
_WITH_GENERATOR = {
    aten.randperm.default: aten.randperm.generator,
    aten.randint.default: aten.randint.generator,
    aten.randint.low: aten.randint.low_generator,
}
