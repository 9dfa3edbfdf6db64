"""From options to what runs: the model, and the entries of ``--tta``, such as ``10crop+adaptive`` or a policy file."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import typer

from augtta.cli.groups import DEFAULT_MODEL, TASKS, ModelOptions, ViewOptions
from augtta.cli.options import extent, floats, groups_of_numbers, one_of
from augtta.evaluation.loaded_model import ModelRequest, ModelSpec
from augtta.models.preprocessing import INTERPOLATIONS, UNITS
from augtta.tta.batching import PRECISIONS
from augtta.tta.policy import MERGES, Policy, is_policy_file
from augtta.tta.views import check_name

_WINDOW = r"window\d+(?:x\d+)?"
_AS_THEY_ARE = (
    "activation batch_size box_format compile coordinates iou min_score noise_samples optimize overlap pad_to seed"
)


def split_name(name: str) -> tuple[str, list[str]]:
    """``10crop+adaptive+logits`` as the views and the words after them."""
    views = re.sub(rf"(\+({'|'.join(['adaptive', _WINDOW, *MERGES])}))+$", "", name, flags=re.IGNORECASE)
    return views, name[len(views) :].lower().split("+")[1:]


def view_set(text: str, option: str = "--tta") -> str:
    """The name of a set of views, or the path of a policy file."""
    try:
        return text if is_policy_file(text) else check_name(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def view_sets(texts: list[str], option: str = "--tta") -> list[str]:
    """Names and policy files from each use of an option, with commas or spaces between them."""

    def is_file(part: str) -> bool:
        return os.path.isfile(split_name(part.strip())[0])  # noqa: PTH113 (Path raises for a long name)

    def words_of(text: str) -> list[str]:
        parts = [text] if is_file(text) else re.sub(r"\s*([@+:])\s*", r"\1", text).split(",")
        return [word for part in parts for word in ([part.strip()] if is_file(part) else part.split())] or [""]

    words = [word for text in texts for word in words_of(text)]
    return list(dict.fromkeys("+".join([view_set(views, option), *more]) for views, more in map(split_name, words)))


def policies(texts: list[str], options: ViewOptions, option: str = "--tta") -> dict[str, Policy]:
    """By the entries of ``--tta``, whose own words come before ``--merge`` and ``--adaptive``."""
    one_of("--merge", options.merge, MERGES)
    found = {}
    for name in view_sets(texts, option):
        views, words = split_name(name)
        merges = {word for word in words if word in MERGES}
        windows = {word.removeprefix("window") for word in words if word.startswith("window")}
        if len(merges) > 1 or len(windows) > 1:
            raise ValueError(f"{name} names more than one merge or window.")
        merge = next(iter(merges), options.merge)
        found[name] = Policy.of(views).changed(merge, "adaptive" in words or options.adaptive)
        if windows:
            found[name] = replace(found[name], window=extent(option, windows.pop()))  # type: ignore[arg-type]
    return found


def model_request(
    options: ModelOptions, policies: Iterable[Policy], task: str | None = None, **more: Any
) -> ModelRequest:
    """The checked options, with what the policies say of the input, and ``more`` arguments for `TTA`.

    ``task`` stands in for ``--task``.
    """
    policies = list(policies)
    one_of("--task", options.task, TASKS)
    if options.checkpoint and not options.model:
        problem = "a checkpoint holds only weights; name their architecture with --model."
        raise typer.BadParameter(problem, param_hint="--checkpoint")
    one_of("--precision", options.precision, PRECISIONS)
    one_of("--units", options.units, UNITS)
    for word in options.interpolation or ():
        one_of("--interpolation", word, INTERPOLATIONS)
    count = len(options.checkpoint or options.model or [DEFAULT_MODEL])
    if count > 1 and any("," in text for text in (*(options.size or ()), *(options.resize or ()))):
        problem = "repeat the option for each member, or write HEIGHTxWIDTH."
        raise typer.BadParameter(problem, param_hint="--size, --resize")

    def each(name: str) -> list[Any]:
        given = getattr(options, name) or [None]
        if len(given) not in (1, count):
            raise typer.BadParameter(f"give it once, or one for each of the {count} members.", param_hint=f"--{name}")
        read = {"size": extent, "resize": extent, "mean": floats, "std": floats}.get(name, lambda _, text: text)
        return [read(f"--{name}", text) for text in given] * (count // len(given))

    inputs = {name: each(name) for name in ("size", "resize", "interpolation", "mean", "std")}
    inputs["units"] = [options.units] * count
    saved = [dict(policy.input) for policy in policies if policy.input] or [{}]
    if any(other != saved[0] for other in saved):
        raise ValueError("The policies are for different inputs, so they cannot share one run.")
    members = [
        ModelSpec(
            model or DEFAULT_MODEL,
            checkpoint,
            saved[0] | {name: values[index] for name, values in inputs.items() if values[index]},
        )
        for index, (model, checkpoint) in enumerate(zip(each("model"), each("checkpoint"), strict=True))
    ]
    arguments = {name: getattr(options, name) for name in _AS_THEY_ARE.split()}
    arguments["window"] = extent("--window", options.window)
    if options.output is not None:
        arguments["output"] = int(options.output) if re.fullmatch(r"-?\d+", options.output) else options.output
    if options.flip_pairs is not None:
        arguments["flip_pairs"] = groups_of_numbers("--flip-pairs", options.flip_pairs, "1,2/3,4")
    return ModelRequest(
        members,
        task=options.task or task,
        classes=options.classes,
        options=arguments | more,
        device=options.device,
        precision=options.precision,
        skip_bad=options.skip_bad,
        windowed=bool(options.window or (policies and all(policy.window for policy in policies))),
    )
