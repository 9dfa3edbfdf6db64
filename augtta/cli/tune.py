"""``augtta tune``."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from augtta.cli.options import one_of
from augtta.cli.process import finishing
from augtta.cli.shared import LabelOptions, ModelOptions, check_outputs, grouped, joined, view_sets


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
    adaptive: Annotated[bool, Option(help="Whether the policy may use early exit.")] = True,
    metric: Annotated[
        str, Option(help="What must improve beyond chance: top-1, or log-loss (no early exit).")
    ] = "top-1",
    model: ModelOptions,
    labelling: LabelOptions,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write the summary for the held-out images.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write a page of HTML on them.")] = None,
) -> None:
    """Choose views, weights, temperature and early exit for a budget, and judge them on held-out images."""
    if not 1 <= budget < math.inf:
        raise typer.BadParameter(f"expected 1 or more passes, got {budget}.", param_hint="--budget")
    if out.suffix.lower() not in (".yaml", ".yml"):
        raise typer.BadParameter("a policy's name ends in .yaml.", param_hint="--out")
    one_of("--metric", metric, ("top-1", "log-loss"))
    request = model.request(names := view_sets(candidates, "--candidates") if candidates else [])
    inputs = [labelling.labels, model.classes, *(model.checkpoint or ()), *names]
    outputs = check_outputs({"out": out, "json": json, "report": report}, inputs)

    from augtta.cli import printing
    from augtta.cli.outputs import end_unless_whole, write_outputs
    from augtta.data.sources import read_source
    from augtta.evaluation import tuning
    from augtta.evaluation.evaluating import Evaluation
    from augtta.evaluation.subject import Subject

    with joined():
        source = read_source(data, labelling.labels, label_column=labelling.label_column, split="test")
        evaluation = Evaluation(source, Subject(request), labelling.only_present)
        printing.print_setup(evaluation, data)
        with printing.progress("Tuning", len(source)) as advance:
            policy, held_out = tuning.tune(evaluation, budget, names, adaptive, metric, advance)
        printing.print_results(held_out)
        given = [member.input for member in request.members]
        if all(own == given[0] for own in given):
            policy = dataclasses.replace(policy, input=given[0])
        else:
            printing.console().print(
                "The members' sizes or normalisations differ; give those options again with the policy."
            )
        comment = f"For {'; '.join(evaluation.subject.names)}, at a budget of {budget:g} passes.\n{held_out.verdict}"
        with finishing():
            errors = write_outputs(held_out, outputs, out=lambda path: policy.save(path, comment))
        end_unless_whole(held_out, errors)
        printing.console().print(f"Wrote {out}; use it with --tta {out}.")
