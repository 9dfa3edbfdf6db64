"""``augtta predict``."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from augtta.cli.groups import ModelOptions, RowOptions, ViewOptions, grouped
from augtta.cli.options import one_of
from augtta.cli.process import finishing, process_group


@grouped
def predict(
    data: Annotated[list[str], Argument(help="A folder, which is searched at any depth, or image files.")],
    *,
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "--predictions",
            metavar="PATH",
            help="Write the CSV or COCO's results here, and not to standard output; or the folder for masks.",
        ),
    ] = None,
    masks: Annotated[
        Path | None, Option(metavar="FOLDER", help="The same as --task segmentation --out FOLDER.")
    ] = None,
    probs: Annotated[Path | None, Option(metavar="FILE", help="Write every class's probability as CSV.")] = None,
    like: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write --out in the layout of this sample submission: its ids, rows and header."),
    ] = None,
    submit: Annotated[
        str | None,
        Option(help="What the one column of --like gets: probability or class. [default: what the sample shows]"),
    ] = None,
    top_k: Annotated[int, Option(min=1, help="How many classes to list for each image.")] = 5,
    tta: Annotated[
        list[str] | None,
        Option(help="A set of views or a policy file, as for eval. [default: 10crop; for masks and boxes, hflip]"),
    ] = None,
    views: ViewOptions,
    model: ModelOptions,
    rows: RowOptions,
) -> None:
    """Predict classes with their uncertainty, labels, numbers, masks or boxes."""
    from augtta.cli import outputs, printing, settings
    from augtta.cli.data import task_of, unlabelled
    from augtta.evaluation.evaluating import Evaluation
    from augtta.evaluation.mask_folder import MaskFolder
    from augtta.evaluation.submission import CONTENTS, Submission
    from augtta.evaluation.tasks.base import Scoring

    policies = settings.policies(tta or [], views)
    task = task_of(model.task, masks, rows.boxes)
    request = settings.model_request(model, policies.values(), task, pipeline=views.pipeline)
    if len(policies) > 1:
        raise typer.BadParameter("give one setting. To compare several, use augtta eval.", param_hint="--tta")
    if len(data) > 1 and (folder := next((name for name in data if Path(name).is_dir()), None)):
        raise typer.BadParameter(f"give one folder, or only files; {folder} is a folder.", param_hint="DATA")
    if like and not out:
        raise typer.BadParameter("name the file to write with --out.", param_hint="--like")
    one_of("--submit", submit, CONTENTS)
    if submit and not like:
        raise typer.BadParameter("it goes with --like.", param_hint="--submit")
    if masks and out:
        raise typer.BadParameter("each names the folder to write, so give one.", param_hint="--masks, --out")
    out = out or masks
    root = Path(data[0]) if Path(data[0]).is_dir() else None
    is_file = Path(data[0]).is_file() and Path(data[0]).suffix.lower() not in (".tar", ".parquet")
    inputs = [*data, like, rows.labels, rows.boxes, model.classes, views.pipeline, *(model.checkpoint or ()), *policies]
    with process_group():
        source = unlabelled(data if len(data) > 1 or is_file else data[0], rows)
        asked = Scoring(labelled=False, top=top_k, keep_masks=True, reduce_labels=rows.reduce_labels)
        evaluation = Evaluation(source, request, asked)
        loaded, scorer = evaluation.model, evaluation.scorer
        policies = policies or settings.policies([scorer.default_views], views)
        outputs.check_probs(probs, loaded.task)
        if like and loaded.spatial:
            raise typer.BadParameter(
                "it is for tables. For a COCO file's ids, give it as --boxes.", param_hint="--like"
            )
        if loaded.task == "segmentation" and not out:
            raise typer.BadParameter("name the folder for the masks.", param_hint="--out")
        mask_folder = MaskFolder(out, root, source) if out and loaded.task == "segmentation" else None
        files = outputs.check_outputs({"predictions": None if mask_folder else out, "probs": probs}, inputs)
        notes = printing.console(stderr=True)
        printing.print_model(notes, loaded)
        if not (loaded.head.aliases or source.objects or loaded.task in ("regression", "segmentation")):
            notes.print("The model's classes have no names, so they are numbered. Name them with --classes.")
        submission = like and Submission(like, root or Path(), source, loaded.head, loaded.task, submit)
        if submission:
            notes.print(f"Output   the rows of {like}, with {submission.content}")
        keep_outputs = bool(probs or (submission and submission.needs_outputs))
        scorer.asked = dataclasses.replace(asked, keep_outputs=keep_outputs)
        with printing.progress("Predicting", len(source)) as advance:
            report = evaluation.run(policies, advance)
        with finishing():
            errors = outputs.write_outputs(report, files, {"predictions": submission.write} if submission else {})
            if mask_folder and not notes.quiet and (written := mask_folder.write(report)) != out:
                notes.print(f"{out} was not written; the partial results are in {written}.")
            if out is None and not notes.quiet:
                scorer.write(report.columns, sys.stdout, report.scored.partial)
        printing.print_forms(notes, loaded)
        for caveat in report.caveats():
            notes.print(caveat)
        if submission and report.scored.skipped:
            notes.print(f"The rows of skipped images are those of {like}, and no predictions.")
        outputs.end_unless_whole(report, errors)
        notes.print(f"Labelled {report.images} images" + (f" in {out}." if out else "."))
