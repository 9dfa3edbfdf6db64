"""``augtta eval``."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from augtta.cli.options import extent, floats, one_of
from augtta.files import check_writable, replacing

if TYPE_CHECKING:
    from rich.console import Console

    from augtta.evaluation.evaluating import Evaluation
    from augtta.evaluation.report import Report

DEFAULT_MODEL = "resnet18.tv_in1k"


def join_lists(arguments: list[str]) -> list[str]:
    """Make one argument of ``--mean 0.5 0.5 0.5``, which is how timm's scripts take it."""
    joined: list[str] = []
    for argument in arguments:
        if joined[-2:-1] in (["--mean"], ["--std"]) and re.fullmatch(r"\d*\.\d+[,\])]?|[01][,\])]?", argument):
            joined[-1] += f" {argument}"
        else:
            joined.append(argument)
    return joined


def evaluate(
    data: Annotated[
        str | None, Argument(help="A folder of class folders, a folder with --labels, or a name such as cifar10.")
    ] = None,
    model: Annotated[
        str | None, Option(help=f"A timm or torchvision name, a hub id, or module:function. [default: {DEFAULT_MODEL}]")
    ] = None,
    checkpoint: Annotated[list[str] | None, Option(metavar="FILE", help="Your own weights for --model.")] = None,
    tta: Annotated[
        str, Option(help="Sets of views to compare: center, hflip, vflip, flips, d4, 5crop, 10crop, multiscale.")
    ] = "center,10crop",
    merge: Annotated[str, Option(help="Take the mean of the views' probs, or of their logits.")] = "probs",
    size: Annotated[str | None, Option(metavar="N", help="The model's input: a side, or HEIGHTxWIDTH.")] = None,
    resize: Annotated[
        str | None, Option(metavar="N", help="The short side before the centre crop, or an exact HEIGHTxWIDTH.")
    ] = None,
    mean: Annotated[str | None, Option(metavar="R,G,B", help="For pixels in [0, 1].")] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="For pixels in [0, 1].")] = None,
    interpolation: Annotated[str | None, Option(help="bilinear, bicubic or nearest.")] = None,
    classes: Annotated[
        str | None,
        Option(metavar="FILE_OR_FOLDER", help="The model's classes in order: its training folder, or a list of names."),
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="A table of image names and labels, for a flat folder.")
    ] = None,
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="The column of labels, if the table has several.")
    ] = None,
    only_present: Annotated[
        bool, Option("--only-present", help="Let the model choose only among the classes that the data has.")
    ] = False,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Leave out files that cannot be read, and list them.")] = False,
    device: Annotated[str | None, Option(help="cpu, cuda, cuda:N or mps. [default: CUDA if there is one]")] = None,
    precision: Annotated[
        str | None, Option(help="float16 or float32. [default: float16 on CUDA, else float32]")
    ] = None,
    batch_size: Annotated[int | None, Option(min=1, help="The most views in one pass through the model.")] = None,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the summary.")] = None,
    predictions: Annotated[Path | None, Option(metavar="FILE", help="Write each image's prediction as CSV.")] = None,
    probs: Annotated[Path | None, Option(metavar="FILE", help="Write every class's probability as CSV.")] = None,
) -> None:
    """Measure a classifier's accuracy with and without test-time augmentation."""
    if checkpoint and (model is None or len(checkpoint) > 1):
        problem = (
            "give one checkpoint."
            if model
            else "a checkpoint holds only weights; name their architecture with --model."
        )
        raise typer.BadParameter(problem, param_hint="--checkpoint")
    if data is None and labels:
        raise typer.BadParameter("give the folder of images as DATA too.", param_hint="--labels")
    outputs = {name: path for name, path in (("json", json), ("predictions", predictions), ("probs", probs)) if path}
    inputs = {Path(path).resolve() for path in (labels, *(checkpoint or ()), classes and classes[:255]) if path}
    if len({path.resolve() for path in outputs.values()} - inputs) < len(outputs):
        raise typer.BadParameter(
            "each output needs a file of its own, which is not an input.", param_hint="--json, --predictions, --probs"
        )
    overrides: dict[str, Any] = {
        "size": extent("--size", size),
        "resize": extent("--resize", resize),
        "mean": floats("--mean", mean),
        "std": floats("--std", std),
    }
    one_of("--precision", precision, ("float16", "float32"))

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from augtta.data.folders import is_image
    from augtta.data.sources import open_source
    from augtta.evaluation.demo import demo_source
    from augtta.evaluation.evaluating import Evaluation, Request
    from augtta.preprocessing import INTERPOLATIONS
    from augtta.tta.merging import MERGES
    from augtta.tta.views import VIEW_SETS

    names = list(dict.fromkeys(tta.lower().replace(",", " ").split())) or [""]
    for name in names:
        one_of("--tta", name, VIEW_SETS)
    one_of("--merge", merge, MERGES)
    one_of("--interpolation", interpolation, INTERPOLATIONS)
    weights, overrides = checkpoint[0] if checkpoint else None, overrides | {"interpolation": interpolation}
    request = Request(
        model or DEFAULT_MODEL,
        names,
        weights,
        classes,
        only_present,
        overrides,
        merge,
        device,
        precision,
        batch_size,
        skip_bad,
    )

    if image := next((path for path in outputs.values() if is_image(path.name)), None):
        raise typer.BadParameter(f"{image} is named like an image; the outputs are JSON and CSV.")

    with _joined() as (rank, ranks), contextlib.ExitStack() as stack:
        outputs = outputs if rank == 0 else {}
        for path in outputs.values():
            check_writable(path)
        console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=rank > 0)
        source = demo_source() if data is None else open_source(data, labels, label_column=label_column, split="test")
        evaluation = Evaluation(source, request)
        _print_setup(console, evaluation, data)
        bar = Console(stderr=True)
        with Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            console=bar,
            transient=True,
            disable=rank > 0 or not bar.is_terminal,
        ) as progress:
            task = progress.add_task("Evaluating", total=len(source))
            report = evaluation.run(probs is not None, lambda count: progress.advance(task, count * ranks))
        _print_results(console, report)
        for name, path in outputs.items():  # all take their places together, or none does
            getattr(report, f"write_{name}")(stack.enter_context(replacing(path)))
    if data is None:
        console.print(
            "These few photos only show that it works. For your own, run: "
            "augtta eval FOLDER --model NAME --tta center,10crop"
        )


@contextlib.contextmanager
def _joined() -> Iterator[tuple[int, int]]:
    """The rank and the number of ranks, with the process group that ``torchrun`` asks for."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield 0, 1
        return
    import datetime

    from torch import distributed

    distributed.init_process_group("gloo", timeout=datetime.timedelta(days=1))  # only the results are exchanged
    try:
        yield distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()


def _print_setup(console: "Console", evaluation: "Evaluation", data: str | None) -> None:
    request, source, count = evaluation.request, evaluation.source, len(evaluation.present)
    weights = f" with {request.checkpoint}" if request.checkpoint else ""
    entry = f" (its entry {evaluation.weights_entry})" if evaluation.weights_entry else ""
    among = "those only" if request.only_present else f"all {evaluation.head.count} of the model's"
    unlisted = f"; {source.unlisted} more have no row in the label file" if source.unlisted else ""
    console.print(f"Model    {request.model}{weights}{entry}, on {evaluation.device} in {evaluation.precision}")
    console.print(f"Input    {evaluation.preprocessing}")
    console.print(
        f"Data     {len(source)} images, {data or 'sample photos from scikit-image (model-labelled)'}{unlisted}"
    )
    console.print(f"Classes  {count}, matched {evaluation.matched}, scored among {among}")


def _print_results(console: "Console", report: "Report") -> None:
    from rich import box
    from rich.table import Column, Table

    figures = {
        "top-1": "{top1:.1f}",
        "top-5": "{top5:.1f}",
        "log loss": "{log_loss:.3f}",
        "views": "{views_per_image:.3g}",
        "images/s": "{images_per_second:,.1f}",
    }
    table = Table("TTA", *(Column(heading, justify="right") for heading in figures), box=box.SIMPLE_HEAD)
    summaries = [scores.summary() for scores in report.results]
    for summary in summaries:
        table.add_row(str(summary["tta"]), *(form.format(**summary) for form in figures.values()))
    console.print(table)
    for summary in summaries:
        if summary["redone_in_float32"]:
            console.print(
                f"{summary['tta']}: "
                f"{summary['redone_in_float32']} images overflowed float16 and were redone in float32."
            )
    if report.skipped:
        console.print(f"Skipped {len(report.skipped)} unreadable files; the figures are for the other {report.images}.")
