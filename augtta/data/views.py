"""Running one pipeline on a loader's batch, or a list of them for several views of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from augtta.data.decoding import Units
from augtta.pipeline.core import Pipeline

Pipelines = Pipeline | Sequence[Pipeline]


def views_of(pipeline: Any) -> list[Pipeline]:
    """The pipeline as a list, once it is checked."""
    views = list(pipeline) if isinstance(pipeline, Sequence) else [pipeline]
    if not (views and all(isinstance(view, Pipeline) for view in views)):
        raise TypeError(
            f"pipeline must be an augtta.Pipeline or a list of them, got {type(pipeline).__name__}. "
            "See Pipeline.convert and Pipeline.load."
        )
    if len({view.units for view in views}) > 1:
        raise ValueError("The pipelines share one decoded batch, so they must have the same units.")
    return views


def units_of(views: Sequence[Pipeline]) -> Units:
    """The units in which the pipelines take their pixels."""
    return "raw" if views and views[0].units == "raw" else "unit"


def run_views(
    views: Sequence[Pipeline],
    call: Callable[[Pipeline], Any],
    position: tuple[int, int],
    samples: np.ndarray | None,
    rank: int,
) -> list[Any]:
    """Each view's result at this epoch and step. Each has its own draws, even if the seeds are equal.

    ``samples`` key the draws, together with ``rank``, which is 0 if no two ranks have the same ones.
    """
    epoch, step = position
    results = []
    for number, view in enumerate(views):
        view.set_epoch(epoch, step * len(views) + number)
        if samples is not None:
            view.set_samples(samples, number + len(views) * rank)
        results.append(call(view))
    return results


def join_views(results: Sequence[Mapping[Any, Any]], given: Mapping[Any, Any], labels: Sequence[Any]) -> dict[Any, Any]:
    """The items that the views changed as lists over the views, and the others once. One view's labels are no list."""
    joined = {}
    for key, first in results[0].items():
        changed = any(result[key] is not given.get(key) for result in results)
        joined[key] = (
            [result[key] for result in results] if changed and (len(results) > 1 or key not in labels) else first
        )
    return joined
