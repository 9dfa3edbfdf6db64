"""What the commands print. Under ``torchrun``, only rank 0 does."""

import collections
import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table

from augtta.cli.process import Expendable
from augtta.evaluation.evaluating import Evaluation
from augtta.evaluation.loaded_model import LoadedModel
from augtta.evaluation.report import Report, input_of
from augtta.evaluation.scoring import Advance
from augtta.ranks import world


def console(stderr: bool = False) -> Console:
    """Names pass through it as they are."""
    stream: Any = Expendable(sys.stderr if stderr else sys.stdout)
    return Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=world()[0] > 0)


def print_model(out: Console, model: LoadedModel) -> None:
    for member in model.members:
        task = "" if model.task == "classification" else f" for {model.task}"
        out.print(f"Model    {member.name}{task}, on {model.device} in {model.precision}")
        out.print(f"Input    {input_of(member)}")
    if kinds := collections.Counter(model.tta.noise_sources.values()):
        found = ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
        out.print(f"Noise    {model.tta.noise_samples} samples of {found}")


def print_setup(evaluation: Evaluation, data: str) -> None:
    out = console()
    source = evaluation.source
    lacking = "no row in the label file" if source.masks is None and source.objects is None else "no annotation"
    unlisted = f"; {source.unlisted} more have {lacking}" if source.unlisted else ""
    print_model(out, evaluation.model)
    out.print(f"Data     {len(source)} images, {data}{unlisted}")
    out.print("{:8} {}".format(*evaluation.scorer.matching))


def print_forms(out: Console, model: LoadedModel) -> None:
    """After the run, since they are chosen during it."""
    out.print(f"Form     {model.forms()}")


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Advance]:
    """A bar on a terminal."""
    rank, ranks = world()
    bar = console(stderr=True)
    bar.soft_wrap = False
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=bar, transient=True, disable=rank > 0 or not bar.is_terminal) as shown:
        task = shown.add_task(title, total=total)
        yield lambda count: shown.advance(task, count * ranks)


def print_results(report: Report) -> None:
    out = console()
    print_forms(out, report.scorer.model)
    (first, *headings), *rows = report.table()
    columns = (Column(heading, justify="right") for heading in headings)
    table = Table(first, *columns, box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    for row in rows:
        table.add_row(*row)
    out.width = 400  # in a narrow terminal, Rich would cut the figures short
    out.print(table)
    for sentence in (*report.findings(), *report.caveats()):
        out.print(sentence)
