"""Running several settings over a data set at once."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed

from augtta.data.loader import RawBatch
from augtta.data.sources import Source
from augtta.evaluation.subject import Subject
from augtta.ranks import world
from augtta.tta.policy import Policy
from augtta.tta.setting import Setting
from augtta.tta.streaming import Stream

Advance = Callable[[int], object]
"""Is told how many more of this rank's images are done."""
Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Scores:
    """One setting's results, image by image."""

    tta: str
    policy: Policy
    columns: Columns
    """``index``; ``top`` classes with their ``top_probs``; ``entropy``, ``mutual_information``, ``views_used``,
    ``cost`` and ``redone``; with labels, ``label`` with its ``rank`` and ``likelihood``; for an ensemble,
    ``members``' classes; and ``probs`` if they were kept."""
    seconds: float
    """The time spent waiting for images, and of the rest the share that this setting's pictures would take alone."""
    steps: int
    """How many views, with their samples of noise, an image sees if it does not stop."""

    @property
    def adaptive(self) -> bool:
        """Whether the policy has early exit."""
        return self.policy.threshold is not None

    @property
    def stops_early(self) -> bool:
        """Whether images could stop early, so that their probabilities are not those of all views."""
        return self.adaptive and self.steps > 1

    @property
    def right(self) -> np.ndarray:
        """For each image, whether its class was found."""
        return self.columns["top"][:, 0] == self.columns["label"]


@dataclass(frozen=True)
class Scored:
    """All settings' results, on the same images."""

    results: Sequence[Scores]
    skipped: dict[str, str]
    partial: bool
    """Whether a signal or an error ended the run."""
    failure: Exception | None = None
    """That error, which the caller raises once it has saved the results."""


@dataclass
class _RankResults:
    """What one rank has finished."""

    batches: list[list[Columns]] = field(default_factory=list)
    """For each batch, each setting's columns."""
    seconds: list[float] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    partial: bool = False
    failure: str | None = None


def score(
    subject: Subject,
    settings: Mapping[str, Setting],
    source: Source,
    labels: Tensor | None,
    top: int,
    keep_probs: bool,
    advance: Advance,
) -> Scored:
    """The results on all ranks' images. ``labels`` are the model's output indices."""
    loader, stream = subject.loader(source), subject.tta.start(list(settings.values()))
    done = _RankResults()
    failure = None
    start = time.perf_counter()
    waited = 0.0

    def timed(raw: Iterator[RawBatch]) -> Iterator[tuple[Any, RawBatch]]:
        nonlocal waited
        clock = time.perf_counter()
        for batch in raw:
            waited += time.perf_counter() - clock
            yield batch.images, batch
            clock = time.perf_counter()

    try:
        with contextlib.closing(loader.raw_batches()) as raw:
            for results, _, batch in stream.results(timed(raw)):
                own = None if labels is None else labels[batch.indices]
                redone = [_redone(subject, *pair, batch) for pair in zip(settings.values(), results, strict=True)]
                finite = torch.stack([_finite(fields) for fields in redone]).all(0).cpu().numpy()
                tables = [{"index": batch.indices} | _columns(fields, own, top, keep_probs) for fields in redone]
                if finite.any():
                    done.batches.append([_rows(table, finite) for table in tables])
                for name in map(source.name, batch.indices[~finite]):
                    if not subject.request.skip_bad:
                        raise ValueError(
                            f"The model's output for {name} is not finite, in float32 too. "
                            "To leave such images out, pass --skip-bad."
                        )
                    done.skipped[name] = "the model's output is not finite"
                advance(len(batch.indices))
    except KeyboardInterrupt:
        done.partial = True
    except Exception as error:  # whatever it is, the images that are done are worth keeping
        failure = error
        done.partial = True
        done.failure = str(error)
    busy = time.perf_counter() - start - waited
    costs = [sum(batch[number]["cost"].sum() for batch in done.batches) for number in range(len(settings))]
    done.seconds = [waited + busy * float(cost) / max(stream.spent, 1e-9) for cost in costs]
    done.skipped |= loader.skipped
    return _gathered(done, settings, failure)


def _gathered(done: _RankResults, settings: Mapping[str, Setting], failure: Exception | None) -> Scored:
    """All ranks' results, in the data's order. ``failure`` is this rank's."""
    ranks = [done] * world()[1]
    if len(ranks) > 1:
        distributed.all_gather_object(ranks, done)
    failure = failure or next((ValueError(own.failure) for own in ranks if own.failure is not None), None)
    partial = any(own.partial for own in ranks)
    skipped = dict(sorted(item for own in ranks for item in own.skipped.items()))
    if not (batches := [batch for own in ranks for batch in own.batches]):
        if partial:
            raise failure or KeyboardInterrupt
        name, reason = next(iter(skipped.items()))
        raise ValueError(f"All images were skipped, such as {name}: {reason}.")
    order, scores = np.concatenate([batch[0]["index"] for batch in batches]).argsort(), []
    for number, (name, setting) in enumerate(settings.items()):
        keys = batches[0][number]
        columns = {key: np.concatenate([batch[number][key] for batch in batches])[order] for key in keys}
        seconds = max(own.seconds[number] for own in ranks)
        scores.append(Scores(name, setting.policy, columns, seconds, len(setting.weights)))
    return Scored(scores, skipped, partial, failure)


def _rows(table: Columns, which: np.ndarray) -> Columns:
    return {name: column[which] for name, column in table.items()}


def _finite(fields: dict[str, Tensor]) -> Tensor:
    return fields["probs"].isfinite().all(1)


def _redone(subject: Subject, setting: Setting, fields: dict[str, Tensor], batch: RawBatch) -> dict[str, Tensor]:
    """A prediction's fields, with the images that half precision could not do redone in float32."""
    broken = ~_finite(fields)
    if len(rows := np.flatnonzero(broken.cpu())) and subject.precision != "float32":
        stream = Stream(
            replace(subject.tta.passes, precision="float32", compile=False), subject.tta.task, [setting], True
        )
        for name, values in stream.one(batch.images.take(rows))[0].items():
            fields[name][rows] = values
    return fields | {"redone": broken}


def _columns(fields: dict[str, Tensor], labels: Tensor | None, top: int, keep_probs: bool) -> Columns:
    probs = fields["probs"] if keep_probs else fields.pop("probs")
    # A tie goes to the lower index, here and in the rank, so that probabilities of 0 do not all count as top-5.
    best = probs.max(1, keepdim=True) if top == 1 else probs.sort(dim=1, descending=True, stable=True)
    fields |= {"top_probs": best.values[:, :top].clone(), "top": best.indices[:, :top].clone()}
    if "member_probs" in fields:
        fields["members"] = fields.pop("member_probs").argmax(2)
    if labels is not None:
        column = labels.to(probs.device)[:, None]
        likelihood, lower = probs.gather(1, column), torch.arange(probs.shape[1], device=probs.device) < column
        before = (probs > likelihood) | ((probs == likelihood) & lower)
        fields |= {"label": labels, "rank": before.sum(1), "likelihood": likelihood[:, 0]}
    return {name: column.cpu().numpy() for name, column in fields.items()}
