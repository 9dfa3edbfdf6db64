"""What a config file may hold: the pipeline's settings, and each op's arguments."""

import functools
import inspect
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, BeforeValidator, Field, StrictInt, StrictStr, create_model, field_validator

from augtta.flip_pairs import check_pairs
from augtta.pipeline.config.arguments import parameters
from augtta.pipeline.options import BATCHINGS, BOX_FORMATS, UNITS, Convention
from augtta.pipeline.roles import ROLES
from augtta.validation import Flag, Number, Schema, Version

_Dtype = Annotated[
    Literal["float32", "float16", "bfloat16", "float64"], AfterValidator(lambda name: getattr(torch, name))
]
_MaskDtype = Annotated[
    Literal["bool", "uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"],
    AfterValidator(lambda name: getattr(torch, name)),
]
_OP_LIST = "a list, with `- ` in front of each op"


class PipelineFile(Schema):
    """The top level of a config. The defaults are those of `Pipeline`, and are left out of a saved file."""

    version: Version
    ops: list[Any] = Field(title="a list `ops:`", description=_OP_LIST)
    roles: dict[Any, Literal[ROLES]] = Field(  # type: ignore[valid-type]
        default={}, description=f"a mapping from the keys of a batch to roles, which are {', '.join(ROLES)}"
    )
    antialias: Flag = True
    normalized: Flag = False
    dtype: _Dtype = "float32"
    channels_last: Flag = False
    mask_fill: Number | tuple[Number, ...] = Field(default=0, description="a number")
    min_visibility: Number = Field(default=0.0, ge=0, le=1, description="a share from 0 to 1")
    flip_pairs: tuple[tuple[Number, Number], ...] = Field(default=(), description="a list of [left, right] indices")
    drop_keypoints: Flag = False
    mask_dtype: _MaskDtype | None = Field(default=None, description="a dtype, such as int64")
    box_format: Literal[BOX_FORMATS] = Field(  # type: ignore[valid-type]
        default="xyxy", description=f"one of {', '.join(BOX_FORMATS)} (COCO's is xywh, and VOC's xyxy)"
    )
    batching: Literal[BATCHINGS] = "stack"  # type: ignore[valid-type]
    pad_multiple: StrictInt = Field(default=1, ge=1, description="a whole number")
    convention: Convention | None = Field(default=None, description="what Pipeline.convert wrote")
    units: Literal[UNITS] = "unit"  # type: ignore[valid-type]

    @field_validator("flip_pairs")
    @classmethod
    def _are_distinct(cls, pairs: Any) -> Any:
        check_pairs(pairs)
        return pairs


@functools.cache
def arguments_schema(kind: type) -> type[Schema]:
    """The schema of an op's arguments. It only checks them, and the op gets them as they were written."""
    fields: dict[str, Any] = {}
    for name, parameter in parameters(kind).items():
        annotation, description = _expected(parameter)
        default = ... if parameter.default is parameter.empty else None
        fields[f"argument_{name}"] = (  # the bare name might be one of pydantic's, such as copy
            annotation | None if parameter.default is None else annotation,
            Field(default, alias=name, description=description),
        )
    return create_model(kind.__name__, __base__=Schema, **fields)


def _expected(parameter: inspect.Parameter) -> tuple[Any, str]:
    """An argument's type, and the same in words.

    Kornia checks ranges and lengths itself, and takes more forms than its annotations say, but it reads a word as true.
    """
    hint = str(parameter.annotation)
    if parameter.kind == parameter.VAR_POSITIONAL:
        return list, _OP_LIST
    if isinstance(parameter.default, bool):
        return Flag, "true or false"
    if isinstance(parameter.default, str):
        return StrictStr, "a word"
    if parameter.name in ("p", "p_batch"):
        return Annotated[Number, Field(ge=0, le=1)], "a probability from 0 to 1"
    if parameter.annotation is parameter.empty or "str" in hint or "bool" in hint:
        return Annotated[list[float | str | None], BeforeValidator(_flattened)], "a number, a word or a [list]"
    return Annotated[list[Number], BeforeValidator(_flattened)], "a number or a [list] of numbers"


def _flattened(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flattened(item)] if isinstance(value, list) else [value]
