"""BatchNorm's statistics: measured anew, or sampled from training batches."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from augtta.models.wrappers import Wrapper, unwrap
from augtta.regularize.borrowing import copy_model, evaluating, placement
from augtta.regularize.sources import register_noise


def batchnorms(model: nn.Module) -> list[Any]:
    """The layers that keep running statistics."""
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm) and layer.track_running_stats]


def _inputs(model: nn.Module, loader: Iterable[Any], batches: int | None) -> Iterator[Any]:
    device, dtype = placement(model)
    seen = 0
    labels: list[int] = []
    for batch in itertools.islice(loader, batches):
        labels += _class_labels(batch)
        x = batch[0] if isinstance(batch, list | tuple) else batch
        x = x.get("image", x.get("pixel_values")) if isinstance(x, Mapping) else x
        listed = isinstance(x, list | tuple)  # as torchvision's detectors take their images
        if not all(isinstance(own, Tensor) and own.is_floating_point() for own in (x if listed else [x])):
            raise ValueError(
                "The loader must yield what the model takes: normalised float batches. Give it a pipeline."
            )
        if len(x) > 1:  # one row has no variance
            seen += 1
            yield [own.to(device, dtype) for own in x] if listed else x.to(device, dtype)
    if not seen:
        raise ValueError("The loader gave no batch of two or more. If it is an iterator, it may be used up.")
    if seen > 1 and _sorted_by_class(labels):
        raise ValueError(
            "The loader's batches are sorted by class, so their statistics are not those of training. "
            "Give it shuffle=True."
        )


def _class_labels(batch: Any) -> list[int]:
    labels = batch[1] if isinstance(batch, list | tuple) and len(batch) > 1 else None
    labels = batch.get("label", batch.get("labels")) if isinstance(batch, Mapping) else labels
    if isinstance(labels, Tensor) and labels.ndim == 1 and not labels.is_floating_point():
        return labels.tolist()
    return []


def _sorted_by_class(labels: list[int]) -> bool:
    """By chance, two classes of ten images each are in order once in 184,756 shuffles."""
    large_classes = sum(count >= 10 for count in collections.Counter(labels).values())
    return large_classes > 1 and labels == sorted(labels)


def _measure(model: nn.Module, x: Any, momentum: float) -> None:
    """Move the running statistics towards the batch's, with dropout off as it is in testing."""
    values = {"training": True, "momentum": momentum}
    with torch.no_grad(), evaluating(model, [(layer, *pair) for layer in batchnorms(model) for pair in values.items()]):
        model(x)


def recalibrate_batchnorm(model: nn.Module, loader: Iterable[Any], batches: int | None = None) -> None:
    """Replace BatchNorm's running statistics by the mean of those of shuffled batches, weighted by their sizes.

    Unlike ``torch.optim.swa_utils.update_bn``, it leaves dropout off, and changes nothing if it fails. ``model`` is
    changed in place. ``loader`` yields its training batches, and ``batches`` limits how many are read.
    """
    model = unwrap(model)
    buffers = [buffer for layer in batchnorms(model) for buffer in layer.buffers()]
    if not buffers:
        return
    saved = [buffer.clone() for buffer in buffers]
    seen = 0
    try:
        for x in _inputs(model, loader, batches):
            seen += len(x)
            _measure(model, x, len(x) / seen)
        if not all(buffer.isfinite().all() for buffer in buffers):
            raise ValueError("The statistics are not finite; look for NaN in the batches.")
    except BaseException:
        for buffer, value in zip(buffers, saved, strict=True):
            buffer.copy_(value)
        raise


class SampledBatchNorm(Wrapper):
    """A ``model`` for which `TTA` can sample BatchNorm's noise (Teye et al., 2018).

    It records the statistics of ``batches`` training batches from ``loader``. Each sample uses those of one batch, in
    all layers. Otherwise it is the model itself, whose own statistics never change.
    """

    means: Tensor
    variances: Tensor

    def __init__(self, model: nn.Module, loader: Iterable[Any], batches: int = 64) -> None:
        super().__init__(model)
        twin = copy_model(model)
        if not (layers := batchnorms(twin)):
            raise ValueError(f"{type(model).__name__} has no BatchNorm with running statistics.")
        means, variances = [], []
        for x in _inputs(twin, loader, batches):
            _measure(twin, x, 1)
            means.append(torch.cat([layer.running_mean for layer in layers]))
            variances.append(torch.cat([layer.running_var for layer in layers]))
        self.register_buffer("means", torch.stack(means))
        self.register_buffer("variances", torch.stack(variances))
        self.sampling = False

    def forward(self, x: Tensor) -> Any:
        if not self.sampling:
            return self.module(x)
        chosen = (torch.rand(len(x), device=x.device) * len(self.means)).long().clamp_max(len(self.means) - 1)
        layers = batchnorms(self.module)
        means, variances = (
            values[chosen].split([layer.num_features for layer in layers], 1) for values in (self.means, self.variances)
        )
        with _RowStatistics({id(own.running_mean): pair for own, *pair in zip(layers, means, variances, strict=True)}):
            return self.module(x)


register_noise(SampledBatchNorm, sampling={"sampling": True})


class _RowStatistics(TorchFunctionMode):
    """Normalises each row with a (B,C) mean and variance of its own, found by the layer's running mean."""

    def __init__(self, statistics: dict[int, list[Tensor]]) -> None:
        super().__init__()
        self._statistics = statistics

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None) -> Any:
        kwargs = kwargs or {}
        if func is not functional.batch_norm or id(args[1]) not in self._statistics:
            return func(*args, **kwargs)
        x = args[0]
        mean, variance = self._statistics[id(args[1])]
        gain = (variance + kwargs["eps"]).rsqrt() * (1 if kwargs["weight"] is None else kwargs["weight"])
        bias = (0 if kwargs["bias"] is None else kwargs["bias"]) - mean * gain
        gain, bias = (t.repeat_interleave(len(x) // len(t), 0)[(..., *[None] * (x.ndim - 2))] for t in (gain, bias))
        return torch.addcmul(bias, x, gain).to(x.dtype)
