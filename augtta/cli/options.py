"""Checks of options that the commands share."""

import contextlib
import math
import re
from collections.abc import Collection, Iterator
from typing import Any

import typer
from typer.core import TyperCommand

from augtta.documents import suggest

_ARGUMENTS = (
    "activation box_format classes coordinates drawn_on flip_pairs mask_values merge min_score output pad_to resize "
    "task unannotated units window"
)
_VALUE = r"""["'](\w+)["'](?: or "(\w+)")?|\[(0, 255)\]|(\d+)(?=\.$)|(?=[.,:;]| [^(])"""
_ADVICE = re.compile(rf"(?<= )({'|'.join(_ARGUMENTS.split())})=(?:{_VALUE})")


class OnceOnly(TyperCommand):
    """A command that refuses a second value for an option where a user could mean both, and get only the last."""

    _SINGLE = (
        "tta",
        "labels",
        "classes",
        "merge",
        "pipeline",
        "noise_samples",
        "task",
        "metric",
        "masks",
        "boxes",
        "window",
    )

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option in given:
            if option.name in self._SINGLE and not option.multiple and given.count(option) > 1:
                problem = "it takes one value, and was given more than once."
                raise typer.BadParameter(problem, ctx, param_hint=option.opts[0])
        return super().parse_args(ctx, args)


@contextlib.contextmanager
def advising_options() -> Iterator[None]:
    """Where the library advises an argument, such as ``task="binary"``, name its option."""

    def option(found: re.Match[str]) -> str:
        values = " or ".join(value.replace(" ", "") for value in found.groups()[1:] if value)
        return f"--{found[1].replace('_', '-')} {values}".rstrip()

    try:
        yield
    except ValueError as error:
        raise ValueError(_ADVICE.sub(option, str(error))) from error


def one_of(option: str, value: str | None, known: Collection[str]) -> None:
    """Refuse a word that is not among ``known``."""
    if value is not None and value not in known:
        raise typer.BadParameter(f"{value!r} is not known. {suggest(value, known, listing=True)}", param_hint=option)


def floats(option: str, text: str | None) -> tuple[float, ...] | None:
    """Numbers with commas or spaces between them, and perhaps brackets around."""
    if text is None:
        return None
    try:
        values = tuple(map(float, text.strip("[]() ").replace(",", " ").split()))
    except ValueError:
        values = ()
    if not values or not all(map(math.isfinite, values)):
        raise typer.BadParameter(f"expected numbers such as 0.485,0.456,0.406, got {text!r}.", param_hint=option)
    return values


def groups_of_numbers(option: str, text: str, example: str) -> list[list[int]]:
    """Whole numbers with commas between, in groups with slashes or semicolons between."""
    groups = [group.strip("[]() ").replace(",", " ").split() for group in re.split(r"[/;]", text)]
    if not all(re.fullmatch(r"-?\d{1,9}", word) for group in groups for word in group):
        raise typer.BadParameter(f"expected whole numbers, as in {example}; got {text!r}.", param_hint=option)
    return [list(map(int, group)) for group in groups if group]


def extent(option: str, text: str | None) -> int | tuple[int, int] | None:
    """``224`` or ``224x320``."""
    if text is None:
        return None
    if not (found := re.fullmatch(r"([1-9]\d{0,3})(?:[x×, ]+([1-9]\d{0,3}))?", text.strip())):
        raise typer.BadParameter(
            f"expected a side such as 224, or HEIGHTxWIDTH, each below 10000, got {text!r}.", param_hint=option
        )
    return (int(found[1]), int(found[2])) if found[2] else int(found[1])


def join_lists(arguments: list[str]) -> list[str]:
    """Make one argument of ``--mean 0.5 0.5 0.5``, which is how timm's scripts take it."""
    joined: list[str] = []
    for argument in arguments:
        if joined[-2:-1] in (["--mean"], ["--std"]) and re.fullmatch(r"\d*\.\d+[,\])]?|[01][,\])]?", argument):
            joined[-1] += f" {argument}"
        else:
            joined.append(argument)
    return joined
