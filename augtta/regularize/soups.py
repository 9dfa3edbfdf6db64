"""One model from the mean of several checkpoints' weights (Wortsman et al., 2022)."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from augtta.models.checkpoints.descriptions import ScriptDescription, adopt_input
from augtta.models.checkpoints.weights import (
    CheckpointFile,
    Weights,
    check_shapes,
    find_weights,
    match_names,
    read_checkpoint,
)
from augtta.models.wrappers import unwrap
from augtta.regularize.batchnorm import batchnorms, recalibrate_batchnorm
from augtta.regularize.borrowing import copy_model

Checkpoint = str | os.PathLike[str] | Mapping[str, Tensor] | nn.Module
Loader = Iterable[Any] | Literal[False] | None


def _open(checkpoint: Checkpoint, model: nn.Module) -> CheckpointFile:
    """The checkpoint, with its weights named as the model's are."""
    if isinstance(checkpoint, nn.Module):
        checkpoint = checkpoint.state_dict()
    if isinstance(checkpoint, Mapping):
        weights, entry = find_weights(checkpoint, "A checkpoint")
        file = CheckpointFile(weights, entry, ScriptDescription.of(checkpoint, entry))
    else:
        file = read_checkpoint(checkpoint)
    try:
        weights, _ = match_names(file.weights, model.state_dict())
        return replace(file, weights=check_shapes(weights, model.state_dict()))
    except ValueError as error:
        name = "A checkpoint" if isinstance(checkpoint, Mapping) else checkpoint
        raise ValueError(f"{name} does not fit {type(model).__name__}: {error}.") from None


def with_weights(model: nn.Module, checkpoint: Checkpoint) -> nn.Module:
    """A copy of ``model`` in ``eval()`` mode, with the checkpoint's weights and the input that it records."""
    twin = copy_model(model).eval()
    file = _open(checkpoint, twin)
    twin.load_state_dict(file.weights)
    adopt_input(twin, file.description)
    return twin


def _mix(mean: Weights, new: Weights, share: float) -> Weights:
    """A running mean, in float32 or better. Entries that are equal, infinite ones too, stay as they are."""

    def one(old: Tensor, value: Tensor) -> Tensor:
        if not (old.is_floating_point() or old.is_complex()):
            return old
        old = old.to(torch.promote_types(old.dtype, torch.float32))
        value = value.to(old)
        return torch.where(old == value, old, old.lerp(value, share))

    return {key: one(old, new.get(key, old)) for key, old in mean.items()}


def _serve(model: nn.Module, weights: Weights, loader: Loader, batches: int | None) -> nn.Module:
    soup = with_weights(model, weights)
    if loader is not None and loader is not False:
        recalibrate_batchnorm(soup, loader, batches)
    return soup


def _share_memory(checkpoints: Sequence[Checkpoint]) -> bool:
    states = [own.state_dict() if isinstance(own, nn.Module) else own for own in checkpoints]
    if not all(isinstance(state, Mapping) for state in states):
        return False
    found = [find_weights(state, "A checkpoint")[0] for state in states]
    return len({tuple(value.data_ptr() for value in weights.values()) for weights in found}) == 1


def _check(model: nn.Module, checkpoints: Sequence[Checkpoint], loader: Loader) -> nn.Module:
    if not isinstance(checkpoints, list | tuple | nn.ModuleList) or not checkpoints:
        raise ValueError("A soup needs a list of one or more checkpoints.")
    if len(checkpoints) > 1 and _share_memory(checkpoints):
        raise ValueError(
            "The checkpoints are all the same tensors, since state_dict() does not copy. "
            "Keep copy.deepcopy(model.state_dict()) of each, or use a CheckpointKeeper."
        )
    if loader is None and batchnorms(model):
        raise ValueError(
            "Averaged weights need new BatchNorm statistics. Pass a loader of training batches, or loader=False to "
            "average the statistics too."
        )
    return unwrap(model)


def uniform_soup(
    model: nn.Module, checkpoints: Sequence[Checkpoint], loader: Loader = None, batches: int | None = 200
) -> nn.Module:
    """A copy of ``model`` with the mean weights of ``checkpoints``: files, state dicts or models.

    They must come from one run, or from one pretrained start. BatchNorm is recalibrated on ``batches`` of ``loader``.
    """
    model = _check(model, checkpoints, loader)
    first = with_weights(model, checkpoints[0])
    mean = _open(checkpoints[0], model).weights
    for count, checkpoint in enumerate(checkpoints[1:], 2):
        mean = _mix(mean, _open(checkpoint, model).weights, 1 / count)
    return _serve(first, mean, loader, batches)


@torch.no_grad()
def greedy_soup(
    model: nn.Module,
    checkpoints: Sequence[Checkpoint],
    score: Callable[[nn.Module], float],
    loader: Loader = None,
    batches: int | None = 200,
) -> nn.Module:
    """As `uniform_soup`, but from the best checkpoint down, keeping only those that do not lower ``score``.

    ``score`` rates a model on validation data; higher is better. ``model``, ``checkpoints``, ``loader`` and ``batches``
    are as there.
    """
    model = _check(model, checkpoints, loader)
    scores = torch.tensor([float(score(with_weights(model, own))) for own in checkpoints], dtype=torch.float64)
    first, *others = scores.nan_to_num(-torch.inf).argsort(descending=True, stable=True).tolist()
    soup = with_weights(model, checkpoints[first])
    mean = _open(checkpoints[first], model).weights
    count = 1
    best = float(scores[first])
    for index in others:
        trial = _mix(mean, _open(checkpoints[index], model).weights, 1 / (count + 1))
        candidate = _serve(soup, trial, loader, batches)
        if (rating := float(score(candidate))) >= best:
            soup = candidate
            mean = trial
            count += 1
            best = rating
    return soup
