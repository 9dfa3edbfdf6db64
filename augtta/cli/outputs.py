"""Writing a run's files, and ending the command. Under ``torchrun``, only rank 0 has files to write."""

import functools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import typer

from augtta.cli.printing import console
from augtta.cli.process import INTERRUPTED
from augtta.evaluation.report import Report
from augtta.files import is_stream, replacing

Writer = Callable[[Path], None]


def write_outputs(
    report: Report, outputs: Mapping[str, Path], whole_only: Collection[str] = (), **own: Writer
) -> list[Exception]:
    """Write each file whole or not at all, and return the errors of those that failed.

    Partial results replace no file. Those of a failed run, and the outputs ``whole_only``, never take the name that
    was asked for.
    """
    writers: dict[str, Writer] = {
        "json": report.write_json,
        "predictions": report.write_predictions,
        "probs": report.write_probs,
        "report": functools.partial(_write_page, report),
        **own,
    }
    errors = []
    for name, wanted in outputs.items():
        set_aside = wanted.is_file() or report.scored.failure is not None or name in whole_only
        path = wanted
        if report.scored.partial and set_aside and not is_stream(wanted):
            path = wanted.with_suffix(f".partial{wanted.suffix}")
        try:
            with replacing(path) as draft:
                writers[name](draft)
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
