"""Checking arguments."""

import numbers
from typing import Any


def require(*rules: tuple[str, Any, Any, str]) -> None:
    """Each rule is an argument's name, its value, whether that is valid, and what it must be."""
    for name, value, valid, expected in rules:
        if not valid:
            raise ValueError(f"{name} must be {expected}, got {value!r}.")


def is_count(value: Any, most: float = float("inf")) -> bool:
    """Whether it is a whole number from 1 to ``most``."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and 1 <= int(value) <= most


def summary(error: BaseException) -> str:
    """An error of another library, short enough to stand within a sentence."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200].rstrip('.')}"
