"""From options to the data, and to what is asked of its scores."""

from pathlib import Path
from typing import Any

import typer

from augtta.cli.groups import TASKS, LabelOptions, RowOptions
from augtta.cli.options import groups_of_numbers, one_of
from augtta.data.cells import read_conditions
from augtta.data.folders import list_images
from augtta.data.label_files import read_table
from augtta.data.sources import Source, read_source
from augtta.evaluation import metrics
from augtta.evaluation.tables import NUMBER
from augtta.evaluation.tasks.base import Scoring

_LABEL_TYPES: dict[str, Any] = {"multilabel": "multilabel", "regression": "float"}
_FLAGS = ("true", "false", "yes", "no")


def task_of(given: str | None, masks: Path | None, boxes: Path | None) -> str | None:
    """The task that the options name, or that their targets imply."""
    one_of("--task", given, TASKS)
    if masks and boxes:
        raise typer.BadParameter("give one of them.", param_hint="--masks, --boxes")
    implied = "segmentation" if masks else "detection" if boxes else None
    if given and implied and given != implied:
        raise typer.BadParameter(f"that is for {implied}, not {given}.", param_hint="--masks" if masks else "--boxes")
    return given or implied


def labelled(data: str, task: str, rows: RowOptions, labels: LabelOptions) -> Source:
    """The images with what the task is scored against."""
    if (task == "segmentation" and not labels.masks) or (task == "detection" and not rows.boxes):
        option = "--masks" if task == "segmentation" else "--boxes"
        raise typer.BadParameter(f"{task} is scored against {option}, which is missing.", param_hint="--task")
    if labels.mask_values and not labels.masks:
        raise typer.BadParameter("it goes with --masks.", param_hint="--mask-values")
    one_of("--drawn-on", labels.drawn_on, ("upright", "stored"))
    values: Any = labels.mask_values and groups_of_numbers(
        "--mask-values", labels.mask_values, "0,255 or 0,0,0/128,0,0"
    )
    options: dict[str, Any] = _selection(rows) | {
        "label_type": _LABEL_TYPES.get(task) if rows.labels else None,
        "masks": labels.masks,
        "mask_values": values[0] if values and len(values) == 1 else values,
        "drawn_on": labels.drawn_on,
    }
    try:
        return read_source(data, rows.labels, _columns(rows), **options)
    except ValueError:
        if rows.label_column or task not in _LABEL_TYPES or len(columns := _columns_of_numbers(data, rows)) < 2:
            raise
    return read_source(data, rows.labels, columns, **options)


def unlabelled(data: Any, rows: RowOptions) -> Source:
    """The images, or those of them that a table or a COCO file lists."""
    return read_source(data, rows.labels or False, _columns(rows), **_selection(rows))


def _selection(rows: RowOptions) -> dict[str, Any]:
    one_of("--unannotated", rows.unannotated, ("skip", "empty"))
    return {
        "split": "test",
        "where": rows.where,
        "boxes": rows.boxes,
        "segmentation": None,
        "unannotated": rows.unannotated,
    }


def _columns(rows: RowOptions) -> str | list[str] | None:
    names = [name.strip() for text in rows.label_column or () for name in text.split(",")]
    return names[0] if len(names) == 1 else names or None


def _columns_of_numbers(data: str, rows: RowOptions) -> list[str]:
    """The headings of a table's columns that hold numbers, but for the ids and those that choose the rows."""
    if not (rows.labels and Path(data).is_dir()):
        return []
    try:
        _, header, ids, table = read_table(rows.labels, Path(data), list_images(Path(data)))
    except ValueError as error:
        if str(error).startswith(f"{rows.labels}:"):  # it names a line, which is more use than advice on columns
            raise
        return []
    choosing = {condition.column.casefold() for condition in read_conditions(rows.where)}
    return [
        heading
        for column, heading in enumerate(header)
        if column != ids and heading and heading.casefold() not in choosing
        if any(NUMBER.fullmatch(cells[column]) or cells[column].lower() in _FLAGS for _, cells in table)
    ]


def scoring(rows: RowOptions, labels: LabelOptions, **more: Any) -> Scoring:
    """Whether the task has the metric is known only with the model."""
    try:
        metrics.choose(labels.metric, list(metrics.METRICS), "any task")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return Scoring(
        metric=labels.metric,
        only_present=labels.only_present,
        ignore=labels.ignore,
        reduce_labels=rows.reduce_labels,
        **more,
    )
