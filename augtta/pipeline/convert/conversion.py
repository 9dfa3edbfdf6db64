"""What the converters share."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import kornia.augmentation as K
import numpy as np
from torch import nn

from augtta.ops import Chain, NormalizePerImage, OneOf, RandomResize, ToUnit
from augtta.ops.counterparts import ResizedCrop
from augtta.pipeline.convert import raw
from augtta.pipeline.convert.settings import Settings
from augtta.pipeline.foreign import WHITE, Foreign, Form

Made = nn.Module | list[nn.Module]
Converter = Callable[[Settings, "Conversion"], Made]


class NoCounterpartError(Exception):
    """The op runs in its own library. The message names the settings that fused ops cannot express, if any."""


def require(condition: object, setting: str) -> None:
    """Give up on converting the op, because of this setting, unless ``condition`` holds."""
    if not condition:
        raise NoCounterpartError(setting)


@dataclass
class Conversion:
    """A source pipeline as it acts on images that are ``given`` in one form; so far, while it is being made."""

    given: Form = "uint8"
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """The caller's options for the pipeline, which win over the source's settings."""
    ops: list[nn.Module] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    form: Form = "uint8"
    """The form that the source pipeline's images have at this point."""
    arrays: bool = False
    """Whether they are NumPy's, since a function of the user's has returned those."""
    as_given: bool = True
    """Whether no op of the source has chosen the pixels' type yet."""
    made_for_pil: bool = False
    """Whether the source starts with ops that come before its conversion to tensors."""
    box_filter: nn.Module | None = None
    """The op that drops boxes at the source's end, and after each op that moves them if `filters_each_op`."""
    filters_each_op: bool = False
    typed_op: str | None = None
    """The first op whose meaning depends on the form that is given."""
    refusal: str | None = None
    """Why the source seems to be meant for another form."""
    raw: bool = False
    """Whether the values are in the source's own units at this point."""
    in_branch: bool = False
    """Whether this point is inside a choice, so that only some samples pass it."""

    @property
    def unit(self) -> float:
        """What one level of the source is worth in the pipeline."""
        return 1.0 if self.raw else 1 / WHITE[self.form]

    @property
    def white(self) -> float:
        """What the source's white is worth in the pipeline."""
        return WHITE[self.form] if self.raw else 1

    @property
    def has_coordinates(self) -> bool:
        """Whether the source declares boxes or keypoints."""
        return "min_visibility" in self.options or "drop_keypoints" in self.options

    def note(self, t: Settings, text: str) -> None:
        """Record a difference from the source, for `Pipeline.explain`."""
        self.notes.append(f"{t.name} {text}.")

    def becomes(self, form: Form) -> None:
        """The source turns its images into this form."""
        self.form = form
        self.as_given = False
        self.arrays = False

    def depends_on_form(self, name: str) -> None:
        """The op ``name`` would be converted otherwise for another form."""
        if self.as_given:
            self.typed_op = self.typed_op or name

    def doubt(self, name: str, finding: str, meant: str) -> None:
        """Refuse the given form, since the op ``name`` seems to be meant for the dtype ``meant``."""
        given = "8-bit" if self.given == "pil" else self.given
        if self.overrides.get("units") == "raw" or self.given == "int16":
            return
        self.refusal = self.refusal or (
            f"{name} {finding}, but the images are {given}. Pass them as {meant}, or say what the source pipeline "
            f"runs on, as in Pipeline.convert(..., source_dtype=torch.{meant}). "
            'To take the values as they are, pass units="raw".'
        )

    def colour(self, name: str, setting: str, value: Any) -> Any:
        """One pixel value, or one for each channel, in the source's units, in the pipeline's."""
        values = np.ravel(value).astype(float)
        if values.any():
            self.depends_on_form(name)
        if self.as_given and self.form == "float" and values.max() > 1 and not self.raw:
            self.doubt(name, f"has {setting}={value}, which is whiter than white", "uint8")
        if self.as_given and self.form != "float" and ((values > 0) & (values < 1)).any():
            self.doubt(name, f"has {setting}={value}, which is meant for floats", "float32")
        shares = (values if self.raw else values / WHITE[self.form]).tolist()
        return shares[0] if len(shares) == 1 else tuple(shares)

    def filling_masks(self, op: nn.Module, fill: float) -> nn.Module:
        """The op, made to fill masks with ``fill``. The first such op sets the pipeline's ``mask_fill``."""
        if "mask_fill" in self.overrides or self.options.setdefault("mask_fill", fill) == fill:
            return op
        return Chain(op, mask_fill=fill)

    def convert(self, op: Any, converter: Converter | None, *handled: str) -> list[nn.Module]:
        """The op's counterparts, if they hold all its settings but those that the caller has ``handled``.

        Raises NoCounterpartError otherwise, and leaves no note or option behind.
        """
        if converter is None:
            raise NoCounterpartError
        settings = Settings(op)
        settings.consume(*handled)
        before = {name: copy.copy(value) for name, value in vars(self).items() if name not in ("typed_op", "refusal")}
        try:
            made = converter(settings, self)
            require(not settings.left_over(), " and ".join(settings.left_over()))
            made = self._in_units(made if isinstance(made, list) else [made], settings)
        except NoCounterpartError:
            vars(self).update(before)
            raise
        return made

    def _in_units(self, made: list[nn.Module], t: Settings) -> list[nn.Module]:
        """Check that ops mean on raw values what the source's op ``t`` means. A Normalize ends those."""
        if hasattr(t.op, "transforms"):  # a container's ops have been checked
            return made
        normalising = [op for op in made if isinstance(op, K.Normalize | NormalizePerImage)]
        if not self.raw and any(map(raw.has_raw_statistics, normalising)):
            self.typed_op = self.typed_op or t.name
            if self.given == "float" and "units" not in {*self.overrides, *self.options}:
                raise raw.RawValuesError
            require(not type(t.op).__module__.startswith("albumentations."), "its statistics")
        if not self.raw:
            return made
        require(raw.keep_meaning(made), "")
        if any(isinstance(op, K.IntensityAugmentationBase2D) for op in made):
            self.typed_op = self.typed_op or t.name
        self.raw = not (normalising and getattr(t.op, "p", 1) == 1 and not self.in_branch)
        return made if self.raw else [*made, ToUnit(clip=False)]

    def branches(self, children: Iterable[Any], convert: Callable[[Any], list[nn.Module]]) -> list[nn.Module]:
        """One op for each of a choice's children, which all start from the present form."""
        start = end = self.form, self.as_given
        was_in_branch, self.in_branch = self.in_branch, True
        converted = []
        for child in children:
            self.form, self.as_given = start
            converted.append(as_one(convert(child)))
            if (self.form, self.as_given) != start:
                end = self.form, self.as_given
        self.form, self.as_given = end
        self.in_branch = was_in_branch
        return converted

    def fall_back(self, op: Foreign, forms: Sequence[Form]) -> None:
        """Find out in which of these forms an op without a counterpart works, and what it returns."""
        self.depends_on_form(op.name)
        if op.reason:
            self.notes.append(f"{op.name} is not fused because of {op.reason}.")
        result = op.probe(forms)
        if self.as_given and WHITE[op.form] == 255 and WHITE[self.given] != 255:
            self.doubt(op.name, "takes only 8-bit images", "uint8")
        op.eight_bit = WHITE[self.form] == WHITE[op.form] == 255
        if WHITE[result] != WHITE[op.form]:
            self.becomes(result)
        elif self.form != "uint16":  # for which floats only stand in
            self.form = result
        self.arrays = getattr(op, "gives_arrays", False)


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


def resize_to_any(sides: list[int], max_size: int | None, resample: str, rounded: bool = False) -> nn.Module:
    """A resize to one of these short sides."""
    options: dict[str, Any] = {"max_size": max_size, "resample": resample, "rounded": rounded}
    if sides == list(range(min(sides), max(sides) + 1)):
        return RandomResize((min(sides), max(sides)), **options)
    return OneOf(*(RandomResize(side, **options) for side in sides))


def resized_crop(t: Settings, resample: str) -> nn.Module:
    """RandomResizedCrop, which has the same arguments and meaning in torchvision and Albumentations."""
    return ResizedCrop(tuple(t.size), tuple(t.scale), tuple(t.ratio), resample, align_corners=False)
