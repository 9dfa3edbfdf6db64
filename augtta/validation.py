"""Checking named values against a pydantic model, with one plain sentence for the first mistake.

A field's ``description`` completes "x must be ...", and its ``title`` completes "... needs". Only a ``Literal`` of
words may go without a description, and gets the nearest word as a suggestion. A validator's own ValueError is passed
on as it is.
"""

from typing import Annotated, Any, get_args

from pydantic import BaseModel, Field, StrictBool, StrictInt, ValidationError

from augtta.documents import Node, suggest

Version = Annotated[int, Field(ge=1, le=1, title="`version: 1`", description="1 (a newer file needs a newer augtta)")]
Number = StrictInt | Annotated[float, Field(strict=True, allow_inf_nan=False)]
Flag = Annotated[StrictBool, Field(description="true or false")]


class Schema(BaseModel, extra="forbid", defer_build=True):
    """The keys that a mapping may have, and their types."""


def validate(
    schema: type[Schema],
    values: Any,
    owner: str,
    key_kind: str,
    node: Node | None = None,
    owner_node: Node | None = None,
) -> dict[str, Any]:
    """The values that were given, as the schema converts them. Raises ValueError for the first mistake.

    Args:
        owner: what messages call the mapping, such as "a policy".
        key_kind: what they call one of its keys, such as "an argument".
        node: where the mapping stands in a file, if it does. Messages then start with the mistake's place.
        owner_node: where a missing key is reported, if not at the mapping.
    """
    try:
        model = schema.model_validate({} if values is None else values)
        return {name: value for name, value in model if name in model.model_fields_set}
    except ValidationError as error:
        mistakes = error.errors()

    fields = {field.alias or name: field for name, field in schema.model_fields.items()}
    first = mistakes[0]
    if not first["loc"]:
        message = f"expected `name: value` pairs here, each naming {key_kind} of {owner}."
        culprit = node
    elif unknown := [key for key in values or () if key not in fields]:  # which may be a missing key, misspelt
        message = f"{unknown[0]!r} is not {key_kind} of {owner}. {suggest(str(unknown[0]), fields)}"
        culprit = node and node.keys[unknown[0]]
    elif missing := [name for name, field in fields.items() if field.is_required() and name not in (values or ())]:
        message = f"{owner} needs {' and '.join(fields[name].title or name for name in missing)}."
        culprit = owner_node or node
    else:
        name = str(first["loc"][0])
        message = _bad_value(name, values[name], fields[name], first)
        culprit = node and node.children[name]
    raise culprit.error(message) if culprit else ValueError(message)


def _bad_value(name: str, given: Any, field: Any, mistake: Any) -> str:
    if mistake["type"] == "value_error":
        return str(mistake["ctx"]["error"])
    if field.description is None:
        return f"{given!r} is not a {name}. {suggest(str(given), get_args(field.annotation))}"
    return f"{name} must be {field.description}, got {given!r}."
