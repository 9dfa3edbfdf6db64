"""Each op's spec: how it is lowered, which targets it carries, and its test-time counterpart."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import kornia.augmentation as K
from torch import nn

from augtta.ops.draw import Draw
from augtta.ops.effect_op import WarpOp
from augtta.pipeline.lowering.effects import Lowered

Lowering = Callable[[Any, Draw], Lowered | None]
Counterpart = Callable[[Any], list[nn.Module]]
Carries = Literal["still", "all", "masks", "no"]
"""Which targets can follow an op that runs in its own library. ``still`` says that it moves no pixel."""
F = TypeVar("F", bound=Lowering)


@dataclass(frozen=True)
class Spec:
    """What is known of one type of op. A subclass inherits all but the lowering, since it may mean something else."""

    lower: Lowering | None = None
    for_testing: Counterpart | None = None
    carries: Carries | None = None


SPECS: dict[type, Spec] = {}


def declare(*kinds: type, **spec: Any) -> None:
    """Set fields of these types' `Spec`."""
    SPECS.update({kind: replace(SPECS.get(kind, Spec()), **spec) for kind in kinds})


def lowering(*kinds: type, for_testing: Counterpart | None = None) -> Callable[[F], F]:
    """Declare a spec whose lowering is a function ``(op, draw) -> Lowered``.

    The function is NumPy code that runs once, on `augtta.plan.symbolic` arrays. It returns None for settings that it
    cannot fuse, and raises ValueError, with a clause such as "it needs RGB", for bad input. Without ``for_testing``,
    a Kornia op is left out at test time.
    """

    def register(function: F) -> F:
        declare(*kinds, lower=function, for_testing=for_testing)
        return function

    return register


def lower(op: nn.Module, draw: Draw) -> Lowered | None:
    """The op's effects, or None if it has to run in its own library."""
    function = SPECS.get(type(op), Spec()).lower
    return None if function is None else function(op, draw)


def inherited(op: nn.Module, field: str) -> Any:
    """A field of the op's spec, or of the nearest base class's that has it."""
    values = (getattr(SPECS[kind], field) for kind in type(op).__mro__ if kind in SPECS)
    return next(value for value in values if value is not None)


def chance(op: nn.Module) -> float:
    """The probability that a sample gets the op."""
    return getattr(op, "p", 1) * getattr(op, "p_batch", 1)


def kept(op: nn.Module) -> list[nn.Module]:
    """The counterpart of an op that draws nothing: itself, if it always applies."""
    return [op] if chance(op) >= 1 else []


def dropped(op: nn.Module) -> list[nn.Module]:
    """The counterpart of a random op."""
    return []


declare(nn.Module, for_testing=kept, carries="no")
declare(nn.Identity, K.IntensityAugmentationBase2D, carries="still")
declare(K.GeometricAugmentationBase2D, carries="all")
declare(K.RandomThinPlateSpline, K.RandomGridDistortion, K.RandomJigsaw, WarpOp, carries="masks")
declare(K.AugmentationBase2D, K.MixAugmentationBaseV2, K.ImageSequential, K.auto.PolicyAugmentBase, for_testing=dropped)
