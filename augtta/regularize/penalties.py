"""Penalties and limits on a model's weights."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.nn.utils.parametrize import ParametrizationList
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from augtta.models.wrappers import unwrap

Penalised = nn.Module | Iterable[Tensor]
"""A model, for its weights without biases and norm layers, or just the given parameters."""

_SPARED = re.compile("bias|token|pos_emb|position")
_KNOWN_STEP_SIZES = (optim.SGD, optim.Adam, optim.NAdam, optim.Adamax, optim.RMSprop, optim.Adagrad)


def _chosen(weights: Penalised) -> Iterator[tuple[nn.Module | None, str, Tensor]]:
    if not isinstance(weights, nn.Module):
        yield from ((None, "weight", weight) for weight in ([weights] if isinstance(weights, Tensor) else weights))
        return
    model = unwrap(weights)
    seen = set()
    spared: Any = getattr(model, "no_weight_decay", tuple)()  # timm's own list
    for path, module in model.named_modules():
        for name, weight in module.named_parameters(recurse=False):
            ordinary = weight.ndim > 1 and not _SPARED.search(name) and "Norm" not in type(module).__name__
            listed = f"{path}.{name}".lstrip(".") in spared
            if ordinary and weight.requires_grad and id(weight) not in seen and not listed:
                seen.add(id(weight))
                yield module, name, weight


def _check(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < math.inf:
            raise ValueError(f"{name} must be a finite number, 0 or more, got {value}.")


def penalty(weights: Penalised, l1: float = 0.0, l2: float = 0.0) -> Tensor:
    """The loss term l1·Σ|w| + l2/2·Σw², in float32 or better. With both it is the elastic net.

    ``weights`` is a model, for its weights without biases and norm layers, or just some parameters. ``l1`` and ``l2``
    are the strengths. Under plain SGD, ``l2`` equals ``weight_decay``.
    """
    _check(l1=l1, l2=l2)
    chosen = [weight.to(torch.promote_types(weight.dtype, torch.float32)) for _, _, weight in _chosen(weights)]
    if not chosen:
        raise ValueError("There are no trainable weights to penalise.")
    terms = [l1 * w.abs().sum() for w in chosen if l1] + [l2 / 2 * w.square().sum() for w in chosen if l2]
    return torch.stack([term.to(chosen[0].device) for term in terms]).sum() if terms else chosen[0].new_zeros(())


def _trained(optimizer: Optimizer, weights: Penalised) -> list[tuple[nn.Module | None, str, Tensor]]:
    known = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
    if not (found := [entry for entry in _chosen(weights) if id(entry[2]) in known]):
        raise ValueError("The optimiser trains none of these weights.")
    return found


def proximal_l1(optimizer: Optimizer, weights: Penalised, strength: float) -> RemovableHandle:
    """After each step of ``optimizer``, shrink the weights towards zero and stop there.

    This L1 penalty gives exact zeros. ``strength`` is its factor, and ``weights`` is as in `penalty`.

    The shrinkage follows momentum and each weight's own step size, so the minimum is that of ``loss + strength·Σ|w|``.
    Those are known for SGD, Adam, AdamW, NAdam, Adamax, RMSprop and Adagrad.
    """
    _check(strength=strength)
    if not isinstance(optimizer, _KNOWN_STEP_SIZES):
        raise ValueError(
            "proximal_l1 needs the optimiser's step size, and knows that of torch's "
            f"{', '.join(kind.__name__ for kind in _KNOWN_STEP_SIZES)} and AdamW, not {type(optimizer).__name__}. "
            "Add augtta.penalty(model, l1=...) to the loss instead."
        )
    chosen = {id(weight) for _, _, weight in _trained(optimizer, weights)}

    @torch.no_grad()
    def shrink(optimizer: Optimizer, *_: Any) -> None:
        overflow = getattr(optimizer, "found_inf", None)  # GradScaler leaves it to a fused optimiser to skip the step
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if id(weight) in chosen and weight.grad is not None:
                    reach = strength * _step_size(optimizer, group, optimizer.state.get(weight, {}))
                    if overflow is not None:
                        reach = torch.where(overflow.to(weight.device) > 0, 0.0, reach)
                    weight.sub_(weight.clamp(-reach, reach))

    return optimizer.register_step_post_hook(shrink)


def _step_size(optimizer: Optimizer, group: dict[str, Any], state: dict[str, Any]) -> Any:
    """How far a steady gradient of 1 moves a weight in a step."""
    size = group["lr"]
    if isinstance(optimizer, optim.Adam | optim.NAdam):  # AdamW too
        moment = state.get("max_exp_avg_sq", state["exp_avg_sq"]) / (1 - group["betas"][1] ** state["step"])
        return size / (moment.sqrt() + group["eps"])
    if isinstance(optimizer, optim.Adamax):
        return size / state["exp_inf"]
    if isinstance(optimizer, optim.Adagrad):
        return size / (1 + (state["step"] - 1) * group["lr_decay"]) / (state["sum"].sqrt() + group["eps"])
    if isinstance(optimizer, optim.RMSprop):
        moment = state["square_avg"] - (state["grad_avg"].square() if group["centered"] else 0)
        return size / (1 - group["momentum"]) / (moment.sqrt() + group["eps"])
    if group["momentum"]:
        return size * (1 - group["dampening"]) / (1 - group["momentum"])
    return size


def max_norm(optimizer: Optimizer, weights: Penalised, limit: float) -> RemovableHandle:
    """Now and after each step, scale each unit's incoming weights down to a Euclidean norm of at most ``limit``.

    The steps are those of ``optimizer``, and ``weights`` is as in `penalty`.
    """
    if not limit > 0:
        raise ValueError(f"limit must be above 0, got {limit}.")
    trained = _trained(optimizer, weights)
    if any(isinstance(module, ParametrizationList) for module, _, _ in trained):
        raise ValueError(
            "max_norm cannot limit a weight that a parametrisation such as weight_norm computes. "
            "Pass the other layers' weights in place of the model."
        )
    chosen = [
        (weight, module.groups if getattr(module, "transposed", False) else 0)  # type: ignore[union-attr]
        for module, name, weight in trained
        if "weight" in name and not isinstance(module, nn.Embedding)
    ]
    if not chosen:
        raise ValueError("The model has no layer's `weight` to limit. Pass the parameters, with a row for each unit.")

    @torch.no_grad()
    def project(*_: Any) -> None:
        for weight, groups in chosen:
            # A transposed convolution's weights are (in, out / groups, ...).
            units = weight.unflatten(0, (groups, -1)) if groups else torch.atleast_2d(weight)
            axes = [axis for axis in range(1, units.ndim) if not (groups and axis == 2)]
            wide = torch.promote_types(weight.dtype, torch.float32)
            norms = torch.linalg.vector_norm(units, dim=axes, keepdim=True, dtype=wide)
            target = limit * (1 - torch.finfo(weight.dtype).eps)  # rounding must not carry it back over
            units.mul_(torch.where(norms > limit, target / norms, 1))

    project()
    return optimizer.register_step_post_hook(project)
