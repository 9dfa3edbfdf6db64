"""What the converters share."""

import copy
from dataclasses import dataclass, field
from typing import Any

import kornia.augmentation as K
from torch import nn

from augtta.ops import Chain, OneOf, RandomResize
from augtta.pipeline.foreign import Form


class NoCounterpartError(Exception):
    """The op has a setting that Kornia's ops cannot express, so it runs in its own library."""


def require(condition: object) -> None:
    """Give up on converting the op unless ``condition`` holds."""
    if not condition:
        raise NoCounterpartError


@dataclass
class Conversion:
    """The result so far."""

    ops: list[nn.Module] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    form: Form = "uint8"
    """The form that the source pipeline's images have at this point."""

    def note(self, op: Any, text: str) -> None:
        """Record a difference from the source, for `Pipeline.explain`."""
        self.notes.append(f"{type(op).__name__} {text}.")

    def set_mask_fill(self, op: Any, fill: float) -> None:
        """A pipeline has one fill for masks: the first that is not 0."""
        if fill and self.options.setdefault("mask_fill", fill) != fill:
            self.note(op, f"fills masks with {self.options['mask_fill']}, not {fill}, as all ops of a pipeline do")


def with_chance(ops: list[nn.Module], p: float) -> list[nn.Module]:
    """Ops that always apply, made to apply together with probability ``p`` for each sample."""
    if p == 1 or not ops:
        return ops
    if len(ops) == 1 and hasattr(ops[0], "p") and not getattr(ops[0], "same_on_batch", False):
        rarer = copy.copy(ops[0])  # it may be the caller's own
        vars(rarer)["p"] *= p
        return [rarer]
    return [Chain(*ops, p=p)]


def as_one(ops: list[nn.Module]) -> nn.Module:
    """Several ops, or none, as one."""
    return ops[0] if len(ops) == 1 else Chain(*ops)


def resize_to_any(sides: list[int], max_size: int | None, resample: str) -> nn.Module:
    """A resize to one of these short sides."""
    if sides == list(range(min(sides), max(sides) + 1)):
        return RandomResize((min(sides), max(sides)), max_size=max_size, resample=resample)
    return OneOf(*(RandomResize(side, max_size=max_size, resample=resample) for side in sides))


def resized_crop(t: Any, c: Conversion, resample: str) -> nn.Module:
    """RandomResizedCrop, which has the same arguments and meaning in torchvision and Albumentations."""
    c.note(t, "places its fallback crop, for very long images, at random and not in the centre")
    return K.RandomResizedCrop(tuple(t.size), tuple(t.scale), tuple(t.ratio), resample, align_corners=False)
