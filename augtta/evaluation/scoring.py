"""Running several settings over a data set at once."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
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
    """Whether Ctrl-C ended the run."""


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
    batches: list[list[Columns]] = []
    start, waited, partial = time.perf_counter(), 0.0, False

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
                finite = (
                    _finite(subject, *pair, batch, source) for pair in zip(settings.values(), results, strict=True)
                )
                batches.append([{"index": batch.indices} | _columns(fields, own, top, keep_probs) for fields in finite])
                advance(len(batch.indices))
    except KeyboardInterrupt:
        partial = True
    busy = time.perf_counter() - start - waited
    costs = [sum(batch[number]["cost"].sum() for batch in batches) for number in range(len(settings))]
    seconds = [waited + busy * float(cost) / max(stream.spent, 1e-9) for cost in costs]

    ranks: list[tuple] = [(batches, seconds, loader.skipped, partial)] * world()[1]
    if len(ranks) > 1:
        distributed.all_gather_object(ranks, ranks[0])
    batches, partial = [batch for own in ranks for batch in own[0]], any(own[3] for own in ranks)
    if not batches:
        raise KeyboardInterrupt if partial else ValueError("None of the images can be read.")
    order, scores = np.concatenate([batch[0]["index"] for batch in batches]).argsort(), []
    for number, (name, setting) in enumerate(settings.items()):
        columns = {key: np.concatenate([batch[number][key] for batch in batches])[order] for key in batches[0][0]}
        scores.append(Scores(name, setting.policy, columns, max(own[1][number] for own in ranks)))
    return Scored(scores, dict(sorted(item for own in ranks for item in own[2].items())), partial)


def _finite(subject: Subject, setting: Setting, fields: dict[str, Tensor], batch: RawBatch, source: Source) -> dict:
    """A prediction's fields, with the images that half precision could not do redone in float32."""
    broken = ~fields["probs"].isfinite().all(1)
    if len(rows := np.flatnonzero(broken.cpu())) and subject.precision != "float32":
        stream = Stream(
            replace(subject.tta.passes, precision="float32", compile=False), subject.tta.task, [setting], True
        )
        for name, values in stream.one(batch.images.take(rows))[0].items():
            fields[name][rows] = values
    if len(rows) and not (finite := fields["probs"].isfinite().all(1)).all():
        name = source.name(batch.indices[int(finite.byte().argmin())])
        raise ValueError(f"The model's output for {name} is not finite, in float32 too.")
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
