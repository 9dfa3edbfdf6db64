"""``augtta predict``."""

import csv
import functools
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from augtta.cli.process import finishing
from augtta.cli.shared import ModelOptions, ViewOptions, check_outputs, grouped, joined


@grouped
def predict(
    data: Annotated[list[str], Argument(help="A folder, which is searched at any depth, or image files.")],
    *,
    out: Annotated[
        Path | None,
        Option("--out", "--predictions", metavar="FILE", help="Write the CSV here, and not to standard output."),
    ] = None,
    probs: Annotated[Path | None, Option(metavar="FILE", help="Write every class's probability as CSV.")] = None,
    like: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write --out in the layout of this sample submission: its ids, rows and header."),
    ] = None,
    top_k: Annotated[int, Option(min=1, help="How many classes to list for each image.")] = 5,
    tta: Annotated[
        list[str] | None, Option(help="A set of views or a policy file, as for eval. [default: 10crop]")
    ] = None,
    views: ViewOptions,
    model: ModelOptions,
) -> None:
    """Label images, with the likeliest classes, their confidence and the uncertainty."""
    request = model.request(names := views.names(tta or ["10crop"]), pipeline=views.pipeline)
    if len(names) > 1:
        raise typer.BadParameter("give one setting. To compare several, use augtta eval.", param_hint="--tta")
    if len(data) > 1 and (folder := next((name for name in data if Path(name).is_dir()), None)):
        raise typer.BadParameter(f"give one folder, or only files; {folder} is a folder.", param_hint="DATA")
    if like and not out:
        raise typer.BadParameter("name the file to write with --out.", param_hint="--like")
    inputs = [*data, like, model.classes, views.pipeline, *(model.checkpoint or ()), *names]
    outputs = check_outputs({"predictions": out, "probs": probs}, inputs)

    from augtta.cli import printing
    from augtta.cli.outputs import end_unless_whole, write_outputs
    from augtta.data.sources import read_source
    from augtta.evaluation.report import Report
    from augtta.evaluation.scoring import score
    from augtta.evaluation.subject import Subject
    from augtta.evaluation.submission import Submission

    with joined():
        source = read_source(data if len(data) > 1 or Path(data[0]).is_file() else data[0], labels=False, split="test")
        subject, notes = Subject(request), printing.console(stderr=True)
        settings = views.settings(subject, names)
        printing.print_subject(notes, subject)
        if not subject.head.aliases:
            notes.print("The model's classes have no names, so they are numbered. Name them with --classes.")
        submission = like and Submission(like, Path(data[0] if Path(data[0]).is_dir() else ""), source, subject.head)
        if submission:
            notes.print(f"Output   the rows of {like}, with {submission.content}")
        keep_probs = bool(probs or (submission and submission.needs_probs))
        with printing.progress("Predicting", len(source)) as advance:
            scored = score(subject, settings, source, None, top_k, keep_probs, advance)
        report = Report(
            scored, source, subject.head.names, subject.names, subject.about(), assumptions=subject.assumptions
        )
        with finishing():
            if submission:  # one with rows missing must not pass for the whole
                errors = write_outputs(
                    report, outputs, ["predictions"], predictions=functools.partial(submission.write, report)
                )
            else:
                errors = write_outputs(report, outputs)
            if out is None and not notes.quiet:
                csv.writer(sys.stdout, lineterminator="\n").writerows(report.marked(report.predictions()))
        for caveat in report.caveats():
            notes.print(caveat)
        if submission and scored.skipped:
            notes.print(f"The rows of skipped images are those of {like}, and no predictions.")
        end_unless_whole(report, errors)
        notes.print(f"Labelled {report.images} images" + (f" in {out}." if out else "."))
