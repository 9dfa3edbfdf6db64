"""The cells of a table: what they hold once their spelling is undone, and which rows they choose."""

import functools
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from augtta.documents import suggest

Where = str | Sequence[str] | Mapping[str, Any] | None
"""``"fold=0"``, ``"fold!=0"`` or ``"fold=1,2"``; a list of these, which must all hold; or ``{"fold": [1, 2]}``."""

_MOST_VALUES_SHOWN = 20


def plain_number(text: str) -> str:
    """A whole number without what a spreadsheet or NumPy added to it. Leading zeros may be part of a name."""
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0?\d", text) and float(text).is_integer():
        return str(int(float(text)))
    whole = re.fullmatch(r"\+?(-?\d+)(?:[.,]0{1,2})?", unicodedata.normalize("NFKC", text))
    return whole[1] if whole else text


@functools.lru_cache(maxsize=2**16)  # which also makes equal labels one string
def plain_label(cell: str) -> str:
    """The one spelling of a label that may be saved in several ways."""
    return plain_number(unicodedata.normalize("NFC", cell))


@functools.lru_cache(maxsize=2**16, typed=True)
def _comparable(value: Any) -> str:
    text = " ".join(plain_label(str(value).strip()).casefold().split())
    return text.lstrip("0") or "0" if text.isdecimal() else text


@dataclass(frozen=True)
class Condition:
    """That a column holds one of some values or, if ``negated``, none of them."""

    column: str
    values: frozenset[str]
    negated: bool = False

    def holds(self, cell: Any) -> bool:
        return (_comparable(cell) in self.values) != self.negated


def read_conditions(where: Where) -> list[Condition]:
    """The conditions that a row must all meet."""
    if isinstance(where, Mapping):
        listed = {name: own if isinstance(own, list | tuple | set | range) else [own] for name, own in where.items()}
        return [Condition(name, frozenset(map(_comparable, values))) for name, values in listed.items()]
    conditions = []
    for text in [where] if isinstance(where, str) else where or ():
        parts = re.fullmatch(r"([^=!<>]+)(!=|==?)([^=]*)", text) if isinstance(text, str) else None
        if not parts:
            raise ValueError(f"--where (where=) takes conditions such as fold=0, fold!=0 or fold=1,2, got {text!r}.")
        values = frozenset(_comparable(value.strip(" \"'")) for value in parts[3].split(","))
        conditions.append(Condition(parts[1].strip(), values, parts[2] == "!="))
    return conditions


def check_conditions(conditions: Sequence[Condition], cells: Sequence[Collection[Any]], rows: int, table: Any) -> None:
    """Raise for a value that no row has: mistyped after ``!=``, it would let the validation fold into training."""
    for condition, own in zip(conditions, cells, strict=True):
        present = set(map(_comparable, own))
        if absent := sorted(condition.values - present):
            advice = suggest(absent[0], sorted(present)[:_MOST_VALUES_SHOWN])
            raise ValueError(f"No row of {table} has {condition.column}={absent[0]}. {advice}")
    if conditions and not rows:
        raise ValueError(f"No row of {table} meets all conditions of --where (where=).")
