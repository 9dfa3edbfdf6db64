"""The ops that a config file can name."""

from typing import TypeVar

import kornia.augmentation as K
from torch import nn

from augtta import ops
from augtta.ops import counterparts, timm, torchvision
from augtta.ops.crops import ResizeRule

T = TypeVar("T", bound=type[nn.Module])

OPS: dict[str, type[nn.Module]] = {
    name: kind
    for name, kind in vars(K).items()
    if isinstance(kind, type)
    and issubclass(kind, K.AugmentationBase2D | K.MixAugmentationBaseV2)
    and not any(word in name for word in ("Base", "3D", "Dissolving"))  # the last would download and run a model
}
OPS |= {name: getattr(ops, name) for name in ops.__all__}
OPS |= {name: getattr(counterparts, name) for name in counterparts.__all__}
OPS |= {name: getattr(module, name) for module in (timm, torchvision) for name in module.__all__}
OPS[ResizeRule.__name__] = ResizeRule


def register_op(kind: T) -> T:
    """A class decorator that lets config files name the op ``kind``.

    To be saved, the op must keep each constructor argument in an attribute or a flag of the same name.
    """
    if OPS.setdefault(kind.__name__, kind).__module__ != kind.__module__:
        raise ValueError(f"The name {kind.__name__} is taken by {OPS[kind.__name__].__module__}.")
    OPS[kind.__name__] = kind
    return kind
