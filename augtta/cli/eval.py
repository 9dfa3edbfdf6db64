"""``augtta eval``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from augtta.cli.groups import LabelOptions, ModelOptions, ViewOptions, grouped
from augtta.cli.process import finishing, process_group


@grouped
def evaluate(
    data: Annotated[
        str | None, Argument(help="A folder of class folders, a folder with --labels, or a name such as cifar10.")
    ] = None,
    *,
    tta: Annotated[
        list[str] | None,
        Option(
            help="Settings to compare with the first: center, hflip, vflip, flips, d4, 5crop, 10crop, multiscale, "
            "dense, random:N or a policy file. NAME@288 sets the input size; NAME+adaptive and NAME+logits set those "
            "options for one setting. It may repeat. [default: center,10crop]"
        ),
    ] = None,
    views: ViewOptions,
    model: ModelOptions,
    labelling: LabelOptions,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the summary.")] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Write a page of HTML with charts and examples.")
    ] = None,
    predictions: Annotated[Path | None, Option(metavar="FILE", help="Write each image's prediction as CSV.")] = None,
    probs: Annotated[Path | None, Option(metavar="FILE", help="Write every class's probability as CSV.")] = None,
) -> None:
    """Measure a classifier's accuracy with and without test-time augmentation."""
    if data is None and labelling.labels:
        raise typer.BadParameter("give the folder of images as DATA too.", param_hint="--labels")

    from augtta.cli import outputs, printing, settings
    from augtta.data.sources import read_source
    from augtta.evaluation.demo import demo_source
    from augtta.evaluation.evaluating import Evaluation

    policies = settings.policies(tta or ["center", "10crop"], views)
    request = settings.model_request(model, policies.values(), pipeline=views.pipeline)
    files = outputs.check_outputs(
        {"json": json, "report": report, "predictions": predictions, "probs": probs},
        [labelling.labels, model.classes, views.pipeline, *(model.checkpoint or ()), *policies],
    )
    with process_group():
        if data is None:
            source = demo_source()
        else:
            source = read_source(data, labelling.labels, label_column=labelling.label_column, split="test")
        evaluation = Evaluation(source, request, labelling.only_present)
        printing.print_setup(evaluation, data or "sample photos from scikit-image (model-labelled)")
        with printing.progress("Evaluating", len(source)) as advance:
            results = evaluation.run(policies, advance, keep_probs=probs is not None)
        with finishing():
            printing.print_results(results)
            errors = outputs.write_outputs(results, files)
        outputs.end_unless_whole(results, errors)
        if data is None:
            printing.console().print(
                "These few photos only show that it works. For your own, run: "
                "augtta eval FOLDER --model NAME --tta center,center@288,10crop"
            )
