"""Reading an op's constructor arguments back from the op, as plain data."""

import inspect
from collections.abc import Callable
from enum import Enum
from typing import Any

import kornia.augmentation as K
import numpy as np
import torch
from torch import Tensor, nn

from augtta.pipeline.lowering.reading import fixed_order

# Kornia keeps an argument in its flags, in its generator or on itself, mostly under the argument's name.
_KEPT_AS = {
    "max_size": "size",
    "bits": "bits_factor",
    "gain": "gain_factor",
    "gamma": "gamma_factor",
    "salt_vs_pepper": "salt_and_pepper",
    **{f"{colour}_shift_limit": f"{colour}_shift" for colour in "rgb"},
}
_GETTERS: dict[tuple[type, str], Callable[[Any], Any]] = {
    (K.ColorJitter, "order"): fixed_order,
    (K.ColorJiggle, "order"): fixed_order,
    (K.RandomThinPlateSpline, "scale"): lambda op: op.dist.high,
    (K.RandomAutoContrast, "clip_output"): lambda op: None,
    (K.RandomPlanckianJitter, "mode"): lambda op: _planckian_mode(op),  # noqa: PLW0108
    (K.RandomPlanckianJitter, "select_from"): lambda op: None,
    **{
        (K.RandomFisheye, name): lambda op, name=name: getattr(op._param_generator, name).flatten()
        for name in ("center_x", "center_y", "gamma")
    },
}
_UNUSED = ("keepdim", "data_keys")  # a pipeline always passes whole batches of images


def parameters(kind: type) -> dict[str, inspect.Parameter]:
    """The constructor's parameters that a file may give."""
    return {
        name: parameter
        for name, parameter in inspect.signature(kind).parameters.items()
        if name not in _UNUSED and parameter.kind != parameter.VAR_KEYWORD
    }


def arguments_of(op: nn.Module) -> dict[str, Any]:
    """The arguments that would make ``op`` again, where they are not the defaults."""
    found = {}
    for name, parameter in parameters(type(op)).items():
        if parameter.kind != parameter.VAR_POSITIONAL:
            value = plain(argument_of(op, name))
            default = plain(parameter.default)
            if value != (default.lower() if isinstance(default, str) and isinstance(value, str) else default):
                found[name] = value
    return found


def argument_of(op: Any, name: str) -> Any:
    """The value that the op keeps for one of its constructor's arguments."""
    if (type(op), name) in _GETTERS:
        return _GETTERS[type(op), name](op)
    if name == "p" and "p_batch" not in parameters(type(op)):
        return op.p * getattr(op, "p_batch", 1)
    for known_as in (name, _KEPT_AS.get(name, name)):
        if known_as in getattr(op, "flags", ()):
            return op.flags[known_as]
        for holder in (op, getattr(op, "_param_generator", None)):
            if hasattr(holder, known_as):
                return getattr(holder, known_as)
    raise ValueError(f"{type(op).__name__} cannot be saved, since it does not keep its argument {name}.")


def _planckian_mode(op: Any) -> str:
    for mode in ("blackbody", "CIED"):
        if torch.equal(K.RandomPlanckianJitter(mode).pl, op.pl.cpu()):
            return mode
    raise ValueError("RandomPlanckianJitter cannot be saved with select_from, since it does not keep that argument.")


def plain(value: Any) -> Any:
    """As numbers, words and lists."""
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, Tensor):
        return plain(value.detach().cpu().numpy()[()])
    if isinstance(value, np.generic):
        return float(str(value)) if isinstance(value, np.floating) else value.item()  # 0.485, not 0.48500001430511475
    return [plain(item) for item in value] if isinstance(value, list | tuple | np.ndarray) else value
