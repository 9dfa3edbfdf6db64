"""``augtta tune``."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from augtta.cli.groups import LabelOptions, ModelOptions, RowOptions, ViewOptions, grouped
from augtta.cli.process import finishing, process_group


@grouped
def tune(
    data: Annotated[str, Argument(help="Labelled images that the model was not trained on, as for eval.")],
    *,
    budget: Annotated[float, Option(metavar="PASSES", help="The mean cost an image, in passes at the model's size.")],
    out: Annotated[Path, Option(metavar="FILE", help="The policy to write.")],
    candidates: Annotated[
        list[str] | None,
        Option(help="Sets of views or policy files to choose from. [default: crops, scales, flips and larger sizes]"),
    ] = None,
    adaptive: Annotated[bool, Option(help="Whether the policy may use early exit, which is for top-1.")] = True,
    model: ModelOptions,
    rows: RowOptions,
    labelling: LabelOptions,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the summary for the held-out images.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write a page of HTML on them.")] = None,
) -> None:
    """Choose the views that score best within a budget, and judge them on held-out images."""
    if not 1 <= budget < math.inf:
        raise typer.BadParameter(f"expected 1 or more passes, got {budget}.", param_hint="--budget")
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise typer.BadParameter("a policy's name ends in .yaml.", param_hint="--out")

    from augtta.cli import outputs, printing, settings
    from augtta.cli.data import labelled, scoring, task_of
    from augtta.evaluation import tuning
    from augtta.evaluation.evaluating import Evaluation

    task = task_of(model.task, labelling.masks, rows.boxes) or "classification"
    offered = settings.policies(candidates or [], ViewOptions(), "--candidates")
    request = settings.model_request(model, offered.values(), task)
    inputs = [rows.labels, rows.boxes, model.classes, *(model.checkpoint or ()), *offered]
    files = outputs.check_outputs({"out": out, "json": json, "report": report}, inputs)
    with process_group():
        source = labelled(data, task, rows, labelling)
        evaluation = Evaluation(source, request, scoring(rows, labelling, keep_masks=report is not None))
        printing.print_setup(evaluation, data)
        with printing.progress("Tuning", len(source)) as advance:
            policy, held_out = tuning.tune(evaluation, budget, offered, adaptive, advance)
        policy = dataclasses.replace(policy, window=policy.window or request.options["window"])
        printing.print_results(held_out)
        given = [member.input for member in request.members]
        if all(other == given[0] for other in given):
            policy = dataclasses.replace(policy, input=given[0])
        else:
            printing.console().print(
                "The members' sizes or normalisations differ; give those options again with the policy."
            )
        models = "; ".join(member.name for member in evaluation.model.members)
        comment = f"For {models}, at a budget of {budget:g} passes.\n{held_out.verdict}"
        with finishing():
            errors = outputs.write_outputs(held_out, files, {"out": lambda _, path: policy.save(path, comment)})
        outputs.end_unless_whole(held_out, errors)
        printing.console().print(f"Wrote {out}; use it with --tta {out}.")
