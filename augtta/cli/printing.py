"""What the commands print and write. Under ``torchrun``, only rank 0 does."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import typer
from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table

from augtta.evaluation.evaluating import Evaluation
from augtta.evaluation.report import TABLE, Report
from augtta.evaluation.scoring import Advance
from augtta.evaluation.subject import Subject
from augtta.files import replacing
from augtta.ranks import world

INTERRUPTED = 130


def console(stderr: bool = False) -> Console:
    """Names pass through it as they are."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=world()[0] > 0)


def print_subject(out: Console, subject: Subject) -> None:
    for name, preprocessing in zip(subject.names, subject.preprocessings, strict=True):
        out.print(f"Model    {name}, on {subject.device} in {subject.precision}")
        out.print(f"Input    {preprocessing}")
    if kinds := collections.Counter(subject.tta.noise_sources.values()):
        found = ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
        out.print(f"Noise    {subject.tta.noise_samples} samples of {found}")


def print_setup(evaluation: Evaluation, data: str) -> None:
    out, source, outputs = console(), evaluation.source, evaluation.subject.head.count
    among = "those only" if evaluation.classes_scored < outputs else f"all {outputs} of the model's"
    unlisted = f"; {source.unlisted} more have no row in the label file" if source.unlisted else ""
    print_subject(out, evaluation.subject)
    out.print(f"Data     {len(source)} images, {data}{unlisted}")
    out.print(f"Classes  {len(evaluation.present)}, matched {evaluation.matched}, scored among {among}")


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Advance]:
    """A bar on a terminal."""
    bar, (rank, ranks) = Console(stderr=True), world()
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=bar, transient=True, disable=rank > 0 or not bar.is_terminal) as shown:
        task = shown.add_task(title, total=total)
        yield lambda count: shown.advance(task, count * ranks)


def print_results(report: Report) -> None:
    out = console()
    table = Table(
        "TTA", *(Column(heading, justify="right") for heading in TABLE), box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1)
    )
    for row in report.rows():
        table.add_row(*row)
    out.width = 400  # in a narrow terminal, Rich would cut the figures short
    out.print(table)
    for sentence in (*report.findings(), *report.caveats()):
        out.print(sentence)


def write_outputs(report: Report, outputs: Mapping[str, Path], **own: Callable[[Path], None]) -> None:
    """All files take their places together, or none does. Partial results replace no file, and end the command."""
    writers: dict[str, Callable[[Path], None]] = {
        "json": report.write_json,
        "predictions": report.write_predictions,
        "probs": report.write_probs,
        "report": functools.partial(_write_page, report),
        **own,
    }
    with contextlib.ExitStack() as stack:
        for name, wanted in outputs.items():
            path = wanted
            if report.scored.partial and path.is_file():
                path = path.with_suffix(f".partial{path.suffix}")
                console(stderr=True).print(f"{wanted} stays as it was; the partial results are in {path}.")
            writers[name](stack.enter_context(replacing(path)))
    if report.scored.partial:
        raise typer.Exit(INTERRUPTED)


def _write_page(report: Report, path: Path) -> None:
    from augtta.evaluation.page import write_page  # matplotlib is slow to import

    write_page(report, path)
