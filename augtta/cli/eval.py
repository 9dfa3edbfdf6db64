"""``augtta eval``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from augtta.cli.groups import LabelOptions, ModelOptions, RowOptions, ViewOptions, grouped
from augtta.cli.process import finishing, process_group


@grouped
def evaluate(
    data: Annotated[
        str | None,
        Argument(
            help="A folder of class folders, a folder with --labels, --masks or --boxes, or a name such as cifar10."
        ),
    ] = None,
    *,
    tta: Annotated[
        list[str] | None,
        Option(
            help="Settings to compare with the first: center, hflip, vflip, flips, d4, 5crop, 10crop, multiscale, "
            "dense, random:N or a policy file. NAME@288 sets the input size; NAME+adaptive, NAME+logits and "
            "NAME+window512 set those options for one setting. It may repeat. "
            "[default: center,10crop; for masks and boxes, center,hflip]"
        ),
    ] = None,
    views: ViewOptions,
    model: ModelOptions,
    rows: RowOptions,
    labelling: LabelOptions,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the summary.")] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page of HTML with charts and examples.")
    ] = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="Write each image's prediction as CSV, or boxes as COCO's results.")
    ] = None,
    probs: Annotated[Path | None, Option(metavar="FILE", help="Write every class's probability as CSV.")] = None,
) -> None:
    """Measure a model with and without test-time augmentation."""
    if data is None and (rows.labels or rows.boxes or labelling.masks):
        raise typer.BadParameter("give the folder of images as DATA too.", param_hint="--labels, --masks or --boxes")

    from augtta.cli import outputs, printing, settings
    from augtta.cli.data import labelled, scoring, task_of
    from augtta.evaluation.demo import demo_source
    from augtta.evaluation.evaluating import Evaluation
    from augtta.evaluation.tasks import SCORERS

    task = task_of(model.task, labelling.masks, rows.boxes) or "classification"
    policies = settings.policies(tta or ["center", SCORERS[task].default_views], views)
    request = settings.model_request(model, policies.values(), task, pipeline=views.pipeline)
    outputs.check_probs(probs, task)
    files = outputs.check_outputs(
        {"json": json, "report": report, "predictions": predictions, "probs": probs},
        [rows.labels, rows.boxes, model.classes, views.pipeline, *(model.checkpoint or ()), *policies],
    )
    with process_group():
        source = demo_source() if data is None else labelled(data, task, rows, labelling)
        asked = scoring(rows, labelling, keep_outputs=probs is not None, keep_masks=report is not None)
        evaluation = Evaluation(source, request, asked)
        printing.print_setup(evaluation, data or "sample photos from scikit-image (model-labelled)")
        with printing.progress("Evaluating", len(source)) as advance:
            results = evaluation.run(policies, advance)
        with finishing():
            printing.print_results(results)
            errors = outputs.write_outputs(results, files)
        outputs.end_unless_whole(results, errors)
        if data is None:
            printing.console().print(
                "These few photos only show that it works. For your own, run: "
                "augtta eval FOLDER --model NAME --tta center,center@288,10crop"
            )
