"""Running settings over a data set."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, distributed

from augtta.batch import ImageBatch
from augtta.data.loader import ImageLoader
from augtta.ranks import world
from augtta.tta.merging import Prediction
from augtta.tta.wrapper import TTA

_SMALLEST = 1e-30


@dataclass
class Scores:
    """One setting's results, image by image."""

    tta: str
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    """``index``, ``label``, ``prediction``, ``confidence``, ``rank`` and ``likelihood`` of the label, ``views``,
    ``redone``, and ``probs`` if they were kept."""
    seconds: float = 0.0
    """The setting's own time, and the time spent waiting for images."""

    def summary(self) -> dict[str, str | float]:
        """The figures of the table and of ``--json``, with accuracies in per cent."""
        c = self.columns
        return {
            "tta": self.tta,
            "top1": 100 * float(np.mean(c["prediction"] == c["label"])),
            "top5": 100 * float(np.mean(c["rank"] < 5)),
            "log_loss": float(-np.log(c["likelihood"].astype(float).clip(_SMALLEST)).mean()),
            "views_per_image": float(c["views"].mean()),
            "images_per_second": len(c["index"]) / self.seconds,
            "redone_in_float32": int(c["redone"].sum()),
        }


def score(
    settings: Sequence[TTA],
    loader: ImageLoader,
    labels: Tensor,
    half: bool,
    keep_probs: bool,
    advance: Callable[[int], object],
) -> tuple[list[Scores], dict[str, str]]:
    """Each setting's results on all ranks' images, and the files that were skipped.

    ``labels`` are the model's output indices for the loader's images. With ``half``, the model runs in float16.
    """
    parts: list[list[dict[str, np.ndarray]]] = [[] for _ in settings]
    seconds, clock = np.zeros(len(settings)), time.perf_counter()
    with contextlib.closing(loader.raw_batches()) as batches:
        for batch in batches:
            seconds += time.perf_counter() - clock
            for number, tta in enumerate(settings):
                clock = time.perf_counter()
                probs, views, redone = _predict(tta, batch.images, half)
                if not (finite := probs.isfinite().all(1)).all():
                    name = loader.dataset.name(batch.indices[int(finite.byte().argmin())])
                    raise ValueError(f"The model's output for {name} is not finite, in float32 too.")
                columns = (
                    _columns(probs, labels[batch.indices])
                    | {"views": views, "redone": redone}
                    | ({"probs": probs} if keep_probs else {})
                )
                parts[number].append(
                    {"index": batch.indices} | {name: column.numpy() for name, column in columns.items()}
                )
                seconds[number] += time.perf_counter() - clock
            advance(len(batch.indices))
            clock = time.perf_counter()

    ranks: list[tuple] = [(parts, seconds, loader.skipped)] * world()[1]
    if len(ranks) > 1:
        distributed.all_gather_object(ranks, ranks[0])
    results = []
    for number, tta in enumerate(settings):
        if not (pieces := [piece for own, _, _ in ranks for piece in own[number]]):
            raise ValueError("None of the images can be read.")
        order = np.concatenate([piece["index"] for piece in pieces]).argsort()
        joined = {name: np.concatenate([piece[name] for piece in pieces])[order] for name in pieces[0]}
        results.append(Scores(tta.name, joined, max(own[number] for _, own, _ in ranks)))
    return results, dict(sorted(item for _, _, skipped in ranks for item in skipped.items()))


def _predict(tta: TTA, images: ImageBatch, half: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Probabilities and passes on the host, and flags for the images that float16 could not do."""
    if half:
        with torch.autocast(images.device.type, torch.float16):
            prediction = tta.predict(images)
    else:
        prediction = _in_float32(tta, images)
    probs = prediction.probs.cpu()
    redone = ~probs.isfinite().all(1) & half
    if redone.any():
        probs[redone] = _in_float32(tta, images.take(np.flatnonzero(redone))).probs.cpu()
    return probs, prediction.views_used.cpu(), redone


def _in_float32(tta: TTA, images: ImageBatch) -> Prediction:
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 has only float16's precision
        return tta.predict(images)


def _columns(probs: Tensor, labels: Tensor) -> dict[str, Tensor]:
    confidence, prediction = probs.max(1)
    likelihood = probs.gather(1, labels[:, None])
    # A tie goes to the lower index, as in the prediction, so that probabilities of 0 do not all count as top-5.
    before = (probs > likelihood) | ((probs == likelihood) & (torch.arange(probs.shape[1]) < labels[:, None]))
    return {
        "label": labels,
        "prediction": prediction,
        "confidence": confidence,
        "rank": before.sum(1),
        "likelihood": likelihood[:, 0],
    }
