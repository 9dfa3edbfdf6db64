"""Other forms of a model, which compute the same and may be faster. Each is made from a copy of it."""

import collections
import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from augtta import onnx_runtime
from augtta.regularize.borrowing import copy_model

Forward = Callable[[Tensor], Any]

# By name, since timm, torchvision and each of transformers' detectors have classes of their own.
_CONVOLUTIONS = ("Conv2d", "Conv2dSame")
_BATCH_NORMS = ("BatchNorm2d", "SyncBatchNorm", "BatchNormAct2d", "SyncBatchNormAct")
_FROZEN_EPS = 1e-5  # which transformers' frozen layers do not keep as an attribute

_MOST_ONNX_BYTES = 2**30
_ONNX_PIXELS = 224**2
"""About what one thread takes at a time, so that the activations stay in its cache."""


@dataclass(frozen=True)
class Form:
    """A way to run a model, with guesses that say whether to try it. Whether it is kept is measured."""

    name: str
    make: Callable[[nn.Module, Tensor], Forward]
    """From the model and an example of its pictures."""
    suits: Callable[[nn.Module, Tensor], bool]
    saving: float
    """The share of the time that it usually saves."""
    seconds: float
    seconds_per_module: float
    """The two parts of what it takes to make."""
    any_size: bool = False
    """Whether it also serves pictures of other sizes than the example's."""


def computing_dtype(pictures: Tensor) -> torch.dtype:
    """What convolutions of the pictures run in."""
    kind = pictures.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else pictures.dtype


def _is_batch_norm(module: nn.Module) -> bool:
    name = type(module).__name__
    return (name in _BATCH_NORMS or "FrozenBatchNorm" in name) and module.running_mean is not None


def _pairs(model: nn.Module, pictures: Tensor) -> list[tuple[Any, Any]]:
    """The convolutions whose output goes straight into a BatchNorm, as one pass shows, where each runs only once."""
    calls = collections.Counter[nn.Module]()
    latest: list[Any] = [None] * 3
    pairs = []

    def after_convolution(convolution: nn.Module, inputs: Any, output: Tensor) -> None:
        calls[convolution] += 1
        latest[:] = convolution, output, output.clone()

    def before_norm(norm: nn.Module, inputs: Any) -> None:
        calls[norm] += 1
        convolution, output, as_it_was = latest
        if inputs and inputs[0] is output and torch.equal(output, as_it_was):  # an activation may work in place
            pairs.append((convolution, norm))

    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            if type(module).__name__ in _CONVOLUTIONS:
                hooks.enter_context(module.register_forward_hook(after_convolution))
            elif _is_batch_norm(module):
                hooks.enter_context(module.register_forward_pre_hook(before_norm))
        model(pictures[:1].clone())
    return [(convolution, norm) for convolution, norm in pairs if calls[convolution] == calls[norm] == 1]


def folded_copy(model: nn.Module, pictures: Tensor) -> nn.Module:
    """A copy in which convolutions do the work of the BatchNorm layers that follow them."""
    copy = copy_model(model).eval().requires_grad_(False)
    rests: dict[nn.Module, nn.Module] = {}
    for convolution, norm in _pairs(copy, pictures):
        convolution.weight, convolution.bias = fuse_conv_bn_weights(
            convolution.weight,
            convolution.bias,
            norm.running_mean,
            norm.running_var,
            getattr(norm, "eps", _FROZEN_EPS),
            norm.weight,
            norm.bias,
        )
        rests[norm] = getattr(norm, "act", nn.Identity())  # timm's layers hold the activation too
    for parent in list(copy.modules()):
        for name, child in parent.named_children():
            if child in rests:
                setattr(parent, name, rests[child])
    return copy


def _folded(model: nn.Module, pictures: Tensor) -> Forward:
    copy = folded_copy(model, pictures)
    for module in copy.modules():
        if isinstance(module, nn.Conv2d):  # autocast would convert the weights in every pass
            module.to(computing_dtype(pictures), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return lambda given: copy(given.contiguous(memory_format=torch.channels_last))


def _compiled(model: nn.Module, pictures: Tensor) -> Forward:
    eager = _folded(model, pictures)
    compiled = torch.compile(eager)
    one_at_a_time = len(pictures) == 1

    def forward(given: Tensor) -> Any:
        if (len(given) == 1) != one_at_a_time:  # a batch of one has a graph of its own
            return eager(given)
        torch._dynamo.maybe_mark_dynamic(given, 0)
        return compiled(given)

    return forward


def _tensors(output: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]


class _TensorsOf(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pictures: Tensor) -> list[Tensor]:
        return _tensors(self.model(pictures))


class _InOnnxRuntime:
    """The graph is for one shape, so no branch on a size is lost. Threads take a few pictures each."""

    def __init__(self, model: nn.Module, pictures: Tensor) -> None:
        onnx_runtime.check_installed()
        threads = torch.get_num_threads()
        self._length = max(min(_ONNX_PIXELS // pictures.shape[2:].numel(), len(pictures) // threads), 1)
        self._workers = min(threads, len(pictures))
        example = pictures[: self._length].clone(memory_format=torch.contiguous_format)
        copy = folded_copy(model, example).to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self._leaves, self._structure = tree_flatten(copy(example.clone()))
        with onnx_runtime.quietly():
            program = torch.export.export(_TensorsOf(copy), (example,))
        graph = onnx_runtime.translate(program, optimize=False).model_proto  # the session optimises it
        self._session = onnx_runtime.open_session(graph.SerializeToString(), threads - self._workers + 1)

    def __call__(self, pictures: Tensor) -> Any:
        with ThreadPoolExecutor(self._workers) as pool:
            parts = list(pool.map(self._run, [part.numpy() for part in pictures.split(self._length)]))
        joined = (torch.from_numpy(np.concatenate(own)) for own in zip(*parts, strict=True))
        leaves = [next(joined) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        return tree_unflatten(leaves, self._structure)

    def _run(self, pictures: np.ndarray) -> list[np.ndarray]:
        count = len(pictures)
        full = pictures if count == self._length else np.resize(pictures, (self._length, *pictures.shape[1:]))
        outputs = self._session.run(None, {self._session.get_inputs()[0].name: np.ascontiguousarray(full)})
        return [output[:count] for output in outputs]


def _suits_onnx(model: nn.Module, pictures: Tensor) -> bool:
    small = sum(parameter.nbytes for parameter in model.parameters()) < _MOST_ONNX_BYTES
    return pictures.is_cpu and computing_dtype(pictures) == torch.float32 and small


def _suits_compiling(model: nn.Module, pictures: Tensor) -> bool:
    return pictures.is_cuda


def _suits_folding(model: nn.Module, pictures: Tensor) -> bool:
    return any(map(_is_batch_norm, model.modules()))


FORMS: Sequence[Form] = (
    Form("ONNX Runtime", _InOnnxRuntime, _suits_onnx, saving=0.3, seconds=2, seconds_per_module=0.008),
    Form("compiled", _compiled, _suits_compiling, saving=0.4, seconds=15, seconds_per_module=0.05),
    Form("BatchNorm folded", _folded, _suits_folding, saving=0.1, seconds=0.5, seconds_per_module=0, any_size=True),
)
"""The most promising first."""
