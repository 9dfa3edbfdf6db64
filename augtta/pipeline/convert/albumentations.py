"""Albumentations' transforms as Kornia modules."""

import os
from typing import Any

import kornia.augmentation as K
from torch import nn

from augtta import documents, ops
from augtta.pipeline.convert.conversion import (
    Conversion,
    Converter,
    NoCounterpartError,
    require,
    with_chance,
)
from augtta.pipeline.convert.fallback_albumentations import fall_back
from augtta.pipeline.convert.settings import Settings
from augtta.pipeline.convert.targets import read_targets
from augtta.pipeline.foreign import WHITE

try:
    import albumentations as A

    from augtta.pipeline.convert import albumentations_colour, albumentations_geometry
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Converting from Albumentations needs that package: install augtta's extra `albumentations`."
    ) from error


def read(path: str | os.PathLike[str]) -> Any:
    """The pipeline in a file that ``A.save`` wrote."""
    saved = documents.read(path).value  # JSON is YAML
    try:
        return A.from_dict(saved)  # looks names up in a registry
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"{path} is not a pipeline that Albumentations can load ({type(error).__name__}: {error})."
        ) from None


def convert_albumentations(source: Any, c: Conversion) -> None:
    """Fill ``c`` from a Compose or a single transform."""
    c.form = "uint8" if c.given == "pil" else c.given
    c.options.setdefault("antialias", False)
    if isinstance(source, A.Compose):
        read_targets(source, c)
        c.options["seed"] = source.seed
    c.ops = _convert(source, c, source.p)
    if c.box_filter:
        c.ops.append(c.box_filter)


def _name(t: Any) -> str:
    """The class's name if it is Albumentations' own; a subclass may mean something else."""
    return type(t).__name__ if type(t).__module__.startswith("albumentations.") else ""


def _convert(t: Any, c: Conversion, p: float) -> list[nn.Module]:
    try:
        made = c.convert(t, _CONVERTERS.get(_name(t)), "p")
    except NoCounterpartError as error:
        made = [fall_back(t, c, str(error))]
    made = with_chance(made, 1 if isinstance(t, A.OneOrOther) else p)
    moves = isinstance(t, A.DualTransform) and c.filters_each_op
    return [*made, c.box_filter] if c.box_filter and moves else made


def _in_order(t: Settings, c: Conversion) -> list[nn.Module]:
    return [op for child in t.transforms for op in _convert(child, c, child.p)]


def _compose(t: Settings, c: Conversion) -> list[nn.Module]:
    t.consume("bbox_params", "keypoint_params", "additional_targets", "seed")  # the outermost one's apply
    t.consume("mask_interpolation")  # which it has handed to its ops
    t.consume("is_check_shapes", "strict")  # a pipeline always checks
    if t.save_applied_params:
        c.note(t, "does not list what it applied; return_plan=True gives the draws")
    return _in_order(t, c)


def _one_of(t: Settings, c: Conversion) -> nn.Module:
    return ops.OneOf(*c.branches(t.transforms, lambda child: _convert(child, c, 1)), weights=t.transforms_ps)


def _some_of(t: Settings, c: Conversion) -> nn.Module:
    require(not t.replace, "replace")
    children = c.branches(t.transforms, lambda child: _convert(child, c, child.p))
    return ops.SomeOf(*children, n=t.n, shuffle=t.name == "RandomOrder")


def _to_tensor(t: Settings, c: Conversion) -> list[nn.Module]:
    t.consume("transpose_mask")
    c.note(t, "is built in: a pipeline gives (C,H,W) floats, with white at 1, and (H,W) or (C,H,W) masks")
    return []


def _to_float(t: Settings, c: Conversion) -> list[nn.Module]:
    if t.max_value is not None:
        c.depends_on_form(t.name)
    if c.form != "float" and (c.raw or t.max_value not in (None, WHITE[c.form])):
        white = t.max_value or WHITE[c.form]
        scaling = K.Normalize(0.0, white * c.unit)
        c.becomes("float")
        return [scaling] if c.raw else [scaling, ops.ToUnit(clip=False)]
    if c.form != "float":
        c.becomes("float")
    c.note(t, "is built in: a pipeline gives (C,H,W) floats, with white at 1")
    return []


def _one_or_other(t: Settings, c: Conversion) -> nn.Module:
    t.consume("first", "second")
    children = t.transforms[0], t.transforms[-1]  # it never runs those between
    return ops.OneOf(*c.branches(children, lambda child: _convert(child, c, 1)), weights=(t.p, 1 - t.p))


def _replay_compose(t: Settings, c: Conversion) -> list[nn.Module]:
    t.consume("save_key")
    c.note(t, "returns no replay; return_plan=True gives the draws")
    return _compose(t, c)


_CONVERTERS: dict[str, Converter] = {
    **albumentations_colour.CONVERTERS,
    **albumentations_geometry.CONVERTERS,
    **dict.fromkeys(["SomeOf", "RandomOrder"], _some_of),
    "Compose": _compose,
    "ReplayCompose": _replay_compose,
    "Sequential": _in_order,
    "OneOf": _one_of,
    "OneOrOther": _one_or_other,
    "NoOp": lambda t, c: [],
    "ToTensorV2": _to_tensor,
    "ToFloat": _to_float,
}
