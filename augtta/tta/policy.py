"""`Policy`: which views run and how they merge, and the YAML file that holds one."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import yaml
from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, StrictFloat, StrictStr, field_validator

from augtta import documents
from augtta.files import replacing
from augtta.models.preprocessing import Preprocessing, as_size
from augtta.tta.early_exit import AUTO
from augtta.tta.views import MAX_VIEWS, Factors, Views, check_name, count_views
from augtta.validation import Number, Schema, Version, validate

BOX_MERGES = ("wbf", "nms")
MERGES = ("probs", "logits", "geometric", "vote", "learned", *BOX_MERGES)

_Positive = Annotated[StrictFloat, Field(ge=1e-12, le=1e12)]
_Weights = Annotated[
    Sequence[_Positive],
    BeforeValidator(lambda weights: weights.tolist() if hasattr(weights, "tolist") else weights),
    AfterValidator(tuple),
]
_InputValue = Annotated[
    Number | StrictStr | tuple[Number, ...] | None, BeforeValidator(lambda value: np.asarray(value).tolist())
]
_InputKey = Literal["size", "resize", "interpolation", "mean", "std", "units"]


class _PolicyFields(Schema):
    """The valid arguments of `Policy`."""

    views: Annotated[
        Sequence[Annotated[StrictStr, AfterValidator(check_name)] | InstanceOf[Views]], AfterValidator(tuple)
    ] = Field(min_length=1, description="a name, a Views, a list of those, or a policy file")
    weights: _Weights | None = Field(
        default=None, description="a list of numbers from 1e-12 to 1e12, one for each view"
    )
    merge: Literal[MERGES] = Field(default="probs", description=f"one of {', '.join(MERGES)}")  # type: ignore[valid-type]
    temperature: _Positive = Field(default=1.0, description="a number from 1e-12 to 1e12")
    threshold: _Positive | Annotated[StrictFloat, Field(ge=0, le=0)] | Literal["auto"] | None = Field(
        default=None, description="auto or a number from 1e-12 to 1e12"
    )
    input: dict[_InputKey, _InputValue] | None = Field(
        default=None, description="a mapping with some of size, resize, interpolation, mean, std and units"
    )
    window: Annotated[tuple[int, int], BeforeValidator(lambda window: as_size(window, "window"))] | None = Field(
        default=None, description="a side, or a height and a width"
    )

    @field_validator("views", mode="before")
    @classmethod
    def _listed(cls, views: Any) -> Any:
        return [views] if isinstance(views, str | Views | dict) else views

    @field_validator("input")
    @classmethod
    def _is_preprocessing(cls, given: Any) -> Any:
        Preprocessing().override(**given or {})
        return given or None


class _PolicyFile(_PolicyFields):
    """The top level of a policy file. Its views are read one by one, so that a mistake has its own place."""

    views: list[Any] = Field(title="`views:`", min_length=1, description="a list of one view at least")
    version: Version = 1


@dataclass(frozen=True)
class Policy:
    """Everything that `TTA.calibrate`, `TTA.fit` and ``augtta tune`` choose.

    Args:
        views: names and `Views`, run in this order.
        weights: one for each view; None is equal weights.
        merge: how the views' outputs are merged, as in `TTA`.
        temperature: what each view's logits are divided by.
        threshold: for early exit, ``auto`` to judge by the model's measured spread, or a number. None runs all views.
        input: the ``size``, ``resize``, ``interpolation``, ``mean``, ``std`` and ``units`` that tuning was given.
        window: the size of sliding windows, in place of `TTA`'s own ``window``.
    """

    views: tuple[str | Views, ...]
    weights: tuple[float, ...] | None = None
    merge: str = "probs"
    temperature: float = 1.0
    threshold: float | str | None = None
    input: Mapping[str, Any] | None = None
    window: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        vars(self).update(validate(_PolicyFields, vars(self), "a policy", "a key"))
        if (count := sum(map(count_views, self.views))) > MAX_VIEWS:
            raise ValueError(f"{count} views are more than the limit of {MAX_VIEWS}.")
        if self.weights is not None and len(self.weights) != count:
            raise ValueError(f"There are {len(self.weights)} weights for {count} views.")

    @staticmethod
    def of(views: Any) -> "Policy":
        """From whatever `TTA` takes as its ``views``."""
        if isinstance(views, Policy):
            return views
        return Policy.load(views) if is_policy_file(views) else Policy(views)

    def changed(self, merge: str | None, adaptive: bool | float | None) -> "Policy":
        """With `TTA`'s options ``merge`` and ``adaptive``, where they are not None."""
        adaptive = bool(adaptive) if isinstance(adaptive, int | np.bool_) and adaptive in (0, 1) else adaptive
        threshold = self.threshold
        if adaptive is True:
            threshold = AUTO if threshold is None else threshold
        elif adaptive is not None:
            threshold = None if adaptive is False else adaptive
        return replace(self, merge=merge or self.merge, threshold=threshold)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Policy":
        """Read the policy file at ``path``. Nothing in it is imported or evaluated."""
        root = documents.read(Path(path).expanduser())
        if "ops" in root.keys:
            raise root.error("this is a pipeline's config. To sample it, use random:N with pipeline= (--pipeline).")
        values = validate(_PolicyFile, _as_meant(root.value), "a policy", "a key", root)
        values.pop("version", None)
        views = root.children["views"]
        values["views"] = tuple(map(_read_views, views.children.values() if isinstance(views.value, list) else [views]))
        try:
            return Policy(**values)
        except ValueError as error:
            raise root.children.get("weights", views).error(str(error)) from None

    def save(self, path: str | os.PathLike[str], comment: str = "") -> None:
        """Write a policy file to ``path``, whole or not at all, with ``comment`` at its top."""
        document = {"version": 1, **vars(self), "views": [_written(part) for part in self.views]}
        text = yaml.safe_dump(
            {key: value for key, value in document.items() if value is not None},
            sort_keys=False,
            default_flow_style=None,
        )
        lines = ("".join(letter if letter.isprintable() else "?" for letter in line) for line in comment.splitlines())
        with replacing(path) as draft:
            draft.write_text("".join(f"# {line}\n" for line in lines) + text, encoding="utf-8")


def is_policy_file(views: Any) -> bool:
    """Whether ``views`` is a path, and not the name of a set."""
    return isinstance(views, os.PathLike) or (isinstance(views, str) and any(sign in views for sign in "./\\"))


def _as_meant(value: Any) -> Any:
    """Words in any case, and numbers in quotes."""
    if isinstance(value, dict):
        return {key: _as_meant(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_meant, value))
    if isinstance(value, str) and re.fullmatch(r"\d{1,9}(\.\d*)?", value := value.strip().lower()):
        return float(value) if "." in value else int(value)
    return value


def _read_views(node: documents.Node) -> str | Views:
    """One entry of a file's ``views``: a name, or the factors of a product."""
    value = _as_meant(node.value)
    if isinstance(value, dict):
        validate(Factors, value, "views", "a factor", node)
    try:
        return Views(**value) if isinstance(value, dict) else check_name(str(value))
    except ValueError as error:
        raise node.error(str(error)) from None


def _written(part: str | Views) -> Any:
    if isinstance(part, str):
        return part
    changed = {name: values for name, values in vars(part).items() if values != getattr(Views(), name)}
    return {name: values[0] if len(values) == 1 else list(values) for name, values in changed.items()} or "center"
