"""The registry of modules that own noise, and their rates."""

import fnmatch
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import nn
from torchvision import ops

from augtta.documents import suggest
from augtta.models.wrappers import unwrap

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class NoiseKind:
    """How a class of modules makes noise."""

    rate: str | None = None
    """The attribute that `set_dropout` changes."""
    sampling: Mapping[str, Any] = field(default_factory=lambda: {"training": True})
    """The attributes that turn the noise on. If there are none, it is always on."""


_KINDS: dict[type, NoiseKind] = {}
# timm and transformers each have classes of their own for stochastic depth and DropBlock, all with this attribute.
_PATH_RATE = "drop_prob"
# Where timm, torchvision and transformers keep the rates that they hand to functions.
_FUNCTIONAL_RATES = ["drop_rate", "dropout", "dropout_p", "dropout_prob", "attention_dropout", "activation_dropout"]
_FUNCTIONAL_RATES += ["attn_drop", "attn_drop_p"]


def register_noise(cls: type[M], rate: str | None = None, sampling: Mapping[str, Any] | None = None) -> type[M]:
    """Tell `TTA` that modules of the class ``cls`` own noise. It also serves as a class decorator.

    Args:
        rate: the attribute that holds a rate for `set_dropout` to change.
        sampling: the attributes that turn the noise on, in the module itself and not in its children. The default is
            ``{"training": True}``; ``{}`` says that the module is random in ``eval()`` mode too.
    """
    _KINDS[cls] = NoiseKind(rate) if sampling is None else NoiseKind(rate, dict(sampling))
    return cls


for _cls in (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout):
    register_noise(_cls, "p")
register_noise(ops.DropBlock2d, "p")
register_noise(nn.MultiheadAttention, "dropout")
register_noise(nn.RNNBase, "dropout")
register_noise(nn.RReLU)
register_noise(ops.StochasticDepth, sampling={"training": True, "mode": "row"})  # a row is a sample
register_noise(nn.FractionalMaxPool2d, sampling={})
register_noise(nn.FractionalMaxPool3d, sampling={})


def kind_of(module: nn.Module) -> NoiseKind | None:
    """The registry's entry for the module, if it owns noise."""
    for cls in type(module).__mro__:
        if cls in _KINDS:
            return _KINDS[cls]
    if _PATH_RATE in vars(module):
        return NoiseKind(_PATH_RATE if "DropBlock" in type(module).__name__ else None)
    return None


def _rates(model: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    for name, module in unwrap(model).named_modules():
        if (kind := kind_of(module)) is None:
            for rate in _FUNCTIONAL_RATES:
                if type(vars(module).get(rate)) in (int, float):
                    yield f"{name}.{rate}".lstrip("."), module, rate
        elif kind.rate:
            yield name, module, kind.rate


def set_dropout(model: nn.Module, rates: float | Mapping[str, float]) -> dict[str, float]:
    """Change the dropout ``rates`` of ``model``, and return the earlier ones in a form that this function takes.

    A number is for all of the model's dropout, attention's and DropConnect's included. A mapping goes from modules'
    names, which may hold ``*``, to their rates. Stochastic depth has `set_stochastic_depth`.
    """
    found = {name: (module, attribute) for name, module, attribute in _rates(model)}
    if not found:
        raise ValueError(f"{type(model).__name__} has no dropout. Name a layer of your own with register_noise.")
    new: dict[str, float] = {}
    for pattern, rate in rates.items() if isinstance(rates, Mapping) else [("*", rates)]:
        if not 0 <= rate < 1:
            raise ValueError(f"A dropout rate must be at least 0 and below 1, got {rate}.")
        if not (names := fnmatch.filter(found, pattern)):
            raise ValueError(f"The model has no dropout named {pattern!r}. {suggest(pattern, found)}")
        new |= dict.fromkeys(names, float(rate))
    earlier = {name: getattr(*found[name]) for name in new}
    for name, rate in new.items():
        setattr(*found[name], rate)
    return earlier
