"""Checking and writing a run's files, and ending the command. Under ``torchrun``, only rank 0 has files to write."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import typer

from augtta.cli.printing import console
from augtta.cli.process import INTERRUPTED
from augtta.cli.settings import split_name
from augtta.data.folders import is_image
from augtta.evaluation.report import Report
from augtta.files import check_writable, is_stream, replacing

Writer = Callable[[Report, Path], None]


def check_outputs(paths: Mapping[str, Path | None], inputs: list[Any]) -> dict[str, Path]:
    """The outputs that were asked for, if none of them would overwrite another, an input or an image."""
    outputs = {name: path for name, path in paths.items() if path}
    taken = {Path(os.path.realpath(name)) for path in inputs if path for name in (path, split_name(str(path))[0])}
    if len({path.resolve() for path in outputs.values()} - taken) < len(outputs):
        hint = ", ".join(f"--{name}" for name in outputs)
        raise typer.BadParameter("each output needs a file of its own, which is not an input.", param_hint=hint)
    if image := next((path for path in outputs.values() if is_image(path.name)), None):
        raise typer.BadParameter(f"{image} is named like an image, which no output is.")
    if os.environ.get("RANK", "0") != "0":
        return {}
    for path in outputs.values():
        check_writable(path)
    return outputs


def check_probs(path: Path | None, task: str) -> None:
    if path and task in ("regression", "segmentation", "detection"):
        raise typer.BadParameter(f"{task} has no table of probabilities.", param_hint="--probs")


def write_outputs(report: Report, outputs: Mapping[str, Path], special: Mapping[str, Writer] = {}) -> list[Exception]:
    """Write each file whole or not at all, and return the errors of those that failed.

    Partial results replace no file. Those of a failed run never take the name that was asked for, and nor do those of
    the ``special`` writers: a submission with rows missing must not pass for the whole.
    """
    writers: dict[str, Writer] = {
        "json": Report.write_json,
        "predictions": Report.write_predictions,
        "probs": Report.write_probs,
        "report": _write_page,
        **special,
    }
    errors = []
    for name, wanted in outputs.items():
        set_aside = wanted.is_file() or report.scored.failure is not None or name in special
        path = wanted
        if report.scored.partial and set_aside and not is_stream(wanted):
            path = wanted.with_suffix(f".partial{wanted.suffix}")
        try:
            with replacing(path) as draft:
                writers[name](report, draft)
        except Exception as error:  # the other files are still owed
            errors.append(error)
        else:
            if path != wanted:
                console(stderr=True).print(f"{wanted} was not written; the partial results are in {path}.")
    return errors


def end_unless_whole(report: Report, errors: list[Exception]) -> None:
    """Raise for what stopped the run or a file, if anything did."""
    if report.scored.failure is not None:
        errors = [*errors, report.scored.failure]
    for error in errors[:-1]:
        console(stderr=True).print(f"Error: {error}")
    if errors:
        raise errors[-1]
    if report.scored.partial:
        raise typer.Exit(INTERRUPTED)


def _write_page(report: Report, path: Path) -> None:
    from augtta.evaluation.page import write_page  # matplotlib is slow to import

    write_page(report, path)
