"""Running several policies over a data set at once."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import distributed

from augtta.batch import ImageBatch
from augtta.evaluation.loaded_model import LoadedModel
from augtta.evaluation.tasks.base import Columns, Scorer, Targets, on_host
from augtta.ranks import world
from augtta.tta.policy import Policy
from augtta.tta.views import count_views

Advance = Callable[[int], object]
"""Is told how many more of this rank's images are done."""


@dataclass(frozen=True)
class PolicyScores:
    """One policy's results, image by image."""

    tta: str
    policy: Policy
    columns: Columns
    """The scorer's, and ``index``, ``views_used``, ``cost`` and ``redone``."""
    merge: str
    seconds: float
    """The time spent waiting for images, and of the rest the share that this policy's pictures would take alone."""
    rounds: int
    """How many views, with their samples of noise, an image sees if it does not stop."""

    @property
    def adaptive(self) -> bool:
        """Whether the policy has early exit."""
        return self.policy.threshold is not None

    @property
    def stops_early(self) -> bool:
        """Whether images could stop early, so that their probabilities are not those of all views."""
        return self.adaptive and self.rounds > 1


@dataclass(frozen=True)
class RunScores:
    """All policies' results, on the same images."""

    results: Sequence[PolicyScores]
    skipped: dict[str, str]
    partial: bool
    """Whether a signal or an error ended the run."""
    failure: Exception | None = None
    """That error, which the caller raises once it has saved the results."""


@dataclass
class _RankResults:
    """What one rank has finished."""

    batches: list[list[Columns]] = field(default_factory=list)
    """For each batch, each policy's columns."""
    seconds: list[float] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    partial: bool = False
    failure: str | None = None


def score(scorer: Scorer, policies: Mapping[str, Policy], advance: Advance, subset: np.ndarray | None) -> RunScores:
    """The results of all ranks, on all images or on the ``subset`` of their indices."""
    model = scorer.model
    source = scorer.source
    loader = model.loader(source if subset is None else source.take(subset))
    done = _RankResults()
    failure = None
    start = time.perf_counter()
    waited = spent = 0.0

    def timed(raw: Iterator[Any]) -> Iterator[tuple[ImageBatch, Any]]:
        nonlocal waited
        clock = time.perf_counter()
        for batch in raw:
            waited += time.perf_counter() - clock
            yield batch.images, batch
            clock = time.perf_counter()

    try:
        with contextlib.closing(loader.raw_batches()) as raw:
            for comparison, batch in model.tta.compare(timed(raw), list(policies.values()), predict=True, copy=False):
                spent += comparison.cost
                indices = batch.indices if subset is None else subset[batch.indices]
                targets = [{role: own[row] for role, own in batch.targets.items()} for row in range(len(indices))]
                tables = [
                    _columns(scorer, policy, result, batch.images, indices, targets)
                    for policy, result in zip(policies.values(), comparison.results, strict=True)
                ]
                finite = np.all([table.pop("finite") for table in tables], 0)
                if finite.any():
                    done.batches.append([{name: column[finite] for name, column in table.items()} for table in tables])
                for name in map(source.name, indices[~finite]):
                    if not model.request.skip_bad:
                        raise ValueError(
                            f"The model's output for {name} is not finite, in float32 too. "
                            "To leave such images out, pass --skip-bad."
                        )
                    done.skipped[name] = "the model's output is not finite"
                advance(len(batch.indices))
    except (Exception, KeyboardInterrupt) as error:  # whatever it is, the images that are done are worth keeping
        done.partial = True
        failure = error if isinstance(error, Exception) else None
    done.failure = None if failure is None else str(failure)
    busy = time.perf_counter() - start - waited
    costs = [sum(batch[number]["cost"].sum() for batch in done.batches) for number in range(len(policies))]
    done.seconds = [waited + busy * float(cost) / max(spent, 1e-9) for cost in costs]
    done.skipped |= loader.skipped
    return _gathered(done, policies, model, failure)


def _columns(
    scorer: Scorer, policy: Policy, result: Any, images: ImageBatch, indices: np.ndarray, targets: Targets
) -> Columns:
    """The images that half precision could not do are redone in float32."""

    def columns_of(result: Any, rows: np.ndarray) -> Columns:
        counts = on_host({"views_used": result.views_used, "cost": result.cost})
        return counts | scorer.columns(result, indices[rows], [targets[row] for row in rows])

    columns = columns_of(result, np.arange(len(indices)))
    broken = ~columns["finite"]
    if len(rows := np.flatnonzero(broken)) and scorer.model.precision != "float32":
        exact = scorer.model.new_tta(precision="float32", compile=False, optimize=False)
        exact.policy = policy
        for name, values in columns_of(exact.predict(images.take(rows)), rows).items():
            columns[name][rows] = values
    return columns | {"index": indices, "redone": broken}


def _gathered(
    done: _RankResults, policies: Mapping[str, Policy], model: LoadedModel, failure: Exception | None
) -> RunScores:
    """All ranks' results, in the data's order. ``failure`` is this rank's."""
    ranks = [done] * world()[1]
    if len(ranks) > 1:
        distributed.all_gather_object(ranks, done)
    failure = failure or next((ValueError(rank.failure) for rank in ranks if rank.failure is not None), None)
    partial = any(rank.partial for rank in ranks)
    skipped = dict(sorted(item for rank in ranks for item in rank.skipped.items()))
    batches = [batch for rank in ranks for batch in rank.batches]
    if not batches:
        if partial:
            raise failure or KeyboardInterrupt
        name, reason = next(iter(skipped.items()))
        raise ValueError(f"All images were skipped, such as {name}: {reason}.")
    order = np.concatenate([batch[0]["index"] for batch in batches]).argsort()
    scores = [
        PolicyScores(
            tta=name,
            policy=policy,
            merge="wbf" if (model.task, policy.merge) == ("detection", "probs") else policy.merge,
            columns={
                key: np.concatenate([batch[number][key] for batch in batches])[order] for key in batches[0][number]
            },
            seconds=max(rank.seconds[number] for rank in ranks),
            rounds=(model.tta.noise_samples or 1) * sum(map(count_views, policy.views)),
        )
        for number, (name, policy) in enumerate(policies.items())
    ]
    return RunScores(scores, skipped, partial, failure)
