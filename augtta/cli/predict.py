"""``augtta predict``."""

import csv
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from augtta.cli.groups import ModelOptions, ViewOptions, grouped
from augtta.cli.process import finishing, process_group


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
    from augtta.cli import outputs, printing, settings
    from augtta.data.sources import read_source
    from augtta.evaluation.loaded_model import LoadedModel
    from augtta.evaluation.report import Report
    from augtta.evaluation.scoring import score
    from augtta.evaluation.submission import Submission

    policies = settings.policies(tta or ["10crop"], views)
    request = settings.model_request(model, policies.values(), pipeline=views.pipeline)
    if len(policies) > 1:
        raise typer.BadParameter("give one setting. To compare several, use augtta eval.", param_hint="--tta")
    if len(data) > 1 and (folder := next((name for name in data if Path(name).is_dir()), None)):
        raise typer.BadParameter(f"give one folder, or only files; {folder} is a folder.", param_hint="DATA")
    if like and not out:
        raise typer.BadParameter("name the file to write with --out.", param_hint="--like")
    inputs = [*data, like, model.classes, views.pipeline, *(model.checkpoint or ()), *policies]
    files = outputs.check_outputs({"predictions": out, "probs": probs}, inputs)
    with process_group():
        source = read_source(data if len(data) > 1 or Path(data[0]).is_file() else data[0], labels=False, split="test")
        loaded = LoadedModel(request)
        notes = printing.console(stderr=True)
        printing.print_model(notes, loaded)
        if not loaded.head.aliases:
            notes.print("The model's classes have no names, so they are numbered. Name them with --classes.")
        submission = like and Submission(like, Path(data[0] if Path(data[0]).is_dir() else ""), source, loaded.head)
        if submission:
            notes.print(f"Output   the rows of {like}, with {submission.content}")
        keep_probs = bool(probs or (submission and submission.needs_probs))
        with printing.progress("Predicting", len(source)) as advance:
            scored = score(loaded, policies, source, advance, top=top_k, keep_probs=keep_probs)
        report = Report(scored, source, loaded, loaded.head.names, loaded.about())
        with finishing():
            writers = {"predictions": submission.write} if submission else {}
            errors = outputs.write_outputs(report, files, writers)
            if out is None and not notes.quiet:
                csv.writer(sys.stdout, lineterminator="\n").writerows(report.marked(report.predictions()))
        for caveat in report.caveats():
            notes.print(caveat)
        if submission and scored.skipped:
            notes.print(f"The rows of skipped images are those of {like}, and no predictions.")
        outputs.end_unless_whole(report, errors)
        notes.print(f"Labelled {report.images} images" + (f" in {out}." if out else "."))
