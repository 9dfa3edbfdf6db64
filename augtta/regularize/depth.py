"""The linear survival schedule of stochastic depth (Huang et al., 2016)."""

import re

from torch import nn
from torchvision.ops import StochasticDepth


def set_stochastic_depth(model: nn.Module, final_survival: float = 0.5) -> list[float]:
    """Let block l of L survive with probability 1 − (l / L)·(1 − final_survival). Returns those probabilities.

    A block is a module with a skip connection that holds torchvision's ``StochasticDepth``, or a ``drop_path`` of
    timm's or transformers', even one that was built with a rate of 0. Blocks count in the order of ``modules()``.

    ``model`` is changed in place. ``final_survival`` is the last block's probability, and 1 turns the noise off.
    """
    if not 0 < final_survival <= 1:
        raise ValueError(f"final_survival must be above 0 and at most 1, got {final_survival}.")
    blocks = [block for module in model.modules() for block in _blocks(module)]
    if not blocks:
        raise ValueError(
            f"{type(model).__name__} has no stochastic depth. Put a torchvision.ops.StochasticDepth at the end of "
            "each residual branch, or use the model's counterpart in timm."
        )
    rates = [(1 - final_survival) * number / len(blocks) for number in range(1, len(blocks) + 1)]
    for (block, names), rate in zip(blocks, rates, strict=True):
        for name in names:
            layer = getattr(block, name)
            if layer is None or isinstance(layer, nn.Identity):
                setattr(block, name, StochasticDepth(rate, "row").train(block.training))
            else:
                setattr(layer, "p" if isinstance(layer, StochasticDepth) else "drop_prob", rate)
    return [1 - rate for rate in rates]


def _blocks(module: nn.Module) -> list[tuple[nn.Module, list[str]]]:
    if not getattr(module, "has_skip", getattr(module, "use_res_connect", True)):  # it has nothing to fall back on
        return []
    names = [
        name
        for name, layer in (vars(module) | dict(module.named_children())).items()
        if isinstance(layer, StochasticDepth)
        or (isinstance(layer, nn.Module) and "DropPath" in type(layer).__name__)
        or (re.fullmatch(r"drop_path\d*", name) and (layer is None or isinstance(layer, nn.Identity)))
    ]
    if isinstance(module, nn.Sequential | nn.ModuleList):  # there, each layer stands for a block of its own
        return [(module, [name]) for name in names]
    return [(module, names)] if names else []
