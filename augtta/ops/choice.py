"""Ops that choose among other ops, for each sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from kornia.augmentation import AugmentationBase2D
from torch import Tensor, nn

from augtta.ops.draw import Draw, Params, Sampled, as_range
from augtta.plan.symbolic import ranks


class SomeOf(Sampled, AugmentationBase2D):
    """Apply ``n`` of the ``ops`` to each sample, chosen without replacement.

    A chosen op still applies with its own ``p``, which is 0.5 for many Kornia ops.

    Args:
        n: how many, or a range with both ends included.
        weights: each op's relative chance.
        shuffle: whether the chosen ops run in a random order, and not the order given.
    """

    mask_fill: float | None = None

    def __init__(
        self,
        *ops: nn.Module,
        n: int | tuple[int, int] = 1,
        weights: Sequence[float] | None = None,
        shuffle: bool = False,
        same_on_batch: bool = False,
        p: float = 1.0,
    ) -> None:
        super().__init__(p=p, same_on_batch=same_on_batch)
        if not all(isinstance(op, nn.Module) for op in ops):
            raise TypeError(
                f"{type(self).__name__} takes ops as separate arguments, as in {type(self).__name__}(*ops)."
            )
        self.ops, self.shuffle = nn.ModuleList(ops), shuffle
        for op in self.modules() if same_on_batch else ():  # as Kornia's containers do
            if isinstance(op, AugmentationBase2D):
                op.same_on_batch = True
        self.n = tuple(int(end) for end in as_range("n", n, symmetric=False))
        self.weights = (1.0,) * len(ops) if weights is None else tuple(weights)
        if len(self.weights) != len(ops) or min(self.weights, default=0) < 0:
            raise ValueError(f"weights must be {len(ops)} numbers that are not negative, got {weights!r}.")
        if not 0 <= self.n[0] <= self.n[1] <= np.count_nonzero(self.weights):
            raise ValueError(
                f"n must be between 0 and the {np.count_nonzero(self.weights)} ops that can be chosen, got {n!r}."
            )

    def sample(self, draw: Draw) -> Params:
        """``turns`` is (B,T,N): whether a sample gets op n in turn t."""
        if self.n[0] == len(self.ops) and not self.shuffle:
            return {"turns": np.ones((draw.count, 1, len(self.ops)), bool)}
        # Sorting exponential waiting times samples by weight without replacement.
        places = ranks(-np.log1p(-draw.unit(len(self.ops))) / np.maximum(self.weights, 1e-300))[:, None]
        chosen = places < draw.whole(self.n[0], self.n[1], 1, 1)
        return {"turns": chosen & (places == np.arange(self.n[1])[:, None]) if self.shuffle else chosen}

    def generate_parameters(self, batch_shape: Sequence[int]) -> Params:
        params = super().generate_parameters(batch_shape)
        for index, op in enumerate(self.ops):
            drawn = op.forward_parameters(batch_shape)  # type: ignore[operator]
            params |= {f"{index}.{name}": value for name, value in drawn.items()}
        return params

    def apply_transform(
        self, input: Tensor, params: Params, flags: dict[str, Any], transform: Tensor | None = None
    ) -> Tensor:
        for turn in params["turns"].to(input.device).unbind(1):
            for index, op in enumerate(self.ops):
                own = {name.partition(".")[2]: value for name, value in params.items() if name.startswith(f"{index}.")}
                input = self._blend_by_prob(op(input, params=own), input, turn[:, index])
        return input


class OneOf(SomeOf):
    """Apply one of the ``ops`` to each sample, with ``weights`` as their relative chances. See `SomeOf`."""

    def __init__(
        self, *ops: nn.Module, weights: Sequence[float] | None = None, same_on_batch: bool = False, p: float = 1.0
    ) -> None:
        super().__init__(*ops, weights=weights, same_on_batch=same_on_batch, p=p)


class Chain(SomeOf):
    """Apply all of the ``ops``, in order, with probability ``p``.

    ``mask_fill`` is the label with which these ops fill masks, in place of the pipeline's.
    """

    def __init__(
        self, *ops: nn.Module, mask_fill: float | None = None, same_on_batch: bool = False, p: float = 1.0
    ) -> None:
        super().__init__(*ops, n=len(ops), same_on_batch=same_on_batch, p=p)
        self.mask_fill = mask_fill
