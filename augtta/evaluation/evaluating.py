"""One evaluation, from names and paths to a report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from augtta.data.loader import ImageLoader
from augtta.data.sources import Source
from augtta.evaluation.classes import match_classes, read_classes
from augtta.evaluation.models import head_of, load_model
from augtta.evaluation.report import Report
from augtta.evaluation.scoring import score
from augtta.preprocessing import input_channels
from augtta.ranks import Device, resolve_device
from augtta.tta.wrapper import TTA


@dataclass(frozen=True)
class Request:
    """What to evaluate; see ``augtta eval --help``."""

    model: str
    tta: Sequence[str]
    checkpoint: str | None = None
    classes: str | None = None
    only_present: bool = False
    overrides: dict[str, Any] = field(default_factory=dict)
    """Arguments of `Preprocessing.override`."""
    merge: str = "probs"
    device: Device = None
    precision: str | None = None
    batch_size: int | None = None
    skip_bad: bool = False


class Evaluation:
    """A model and a data set that have been checked against each other."""

    def __init__(self, source: Source, request: Request) -> None:
        if source.labels is None or not source.classes:
            raise ValueError("The data has no labels.")
        if source.labels.min() < 0:
            raise ValueError(
                f"{source.name(int(source.labels.argmin()))} has a negative label. "
                "Leave out the rows of unlabelled images."
            )
        self.source, self.request, self.device = source, request, resolve_device(request.device)
        self.precision = request.precision or ("float16" if self.device.type == "cuda" else "float32")
        model = load_model(request.model, request.checkpoint).to(self.device)
        if "head_classes" in vars(model) and ":" not in request.model.removeprefix("torchvision:"):
            model.to(memory_format=torch.channels_last)
        self.weights_entry: str | None = vars(model).get("weights_entry")

        probe = TTA(model, "center", **request.overrides)
        self.preprocessing = probe.preprocessing
        self.channels = 1 if (input_channels(model) or len(self.preprocessing.mean or ())) == 1 else 3
        outputs = self._count_outputs(probe)
        self.head = read_classes(request.classes, outputs) if request.classes else head_of(model, outputs)
        found, self.matched = match_classes(source.classes, source.labels.unique().tolist(), self.head, source.numbered)
        self.labels = torch.tensor([found.get(index, -1) for index in range(len(source.classes))])[source.labels]
        self.present = sorted(set(found.values()))
        self.class_names = self.head.names
        if not self.head.aliases:
            for index, output in found.items():
                self.class_names[output] = source.classes[index]
        options = {
            "merge": request.merge,
            "batch_size": request.batch_size,
            "classes": self.present if request.only_present else None,
        }
        self.settings = [TTA(model, name, **request.overrides, **options) for name in request.tta]  # type: ignore[arg-type]

    def _count_outputs(self, probe: TTA) -> int:
        """Try the model on one image, which also takes compilation out of the timing."""
        assert self.preprocessing.size is not None
        try:
            return len(probe.predict(torch.zeros(self.channels, *self.preprocessing.size, dtype=torch.uint8)).probs)
        except (RuntimeError, AssertionError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(
                f"The model fails on an image of {self.channels} channels and {self.preprocessing}: {cause}"
            ) from error

    def run(self, keep_probs: bool = False, advance: Callable[[int], object] = lambda count: None) -> Report:
        """Score all settings. ``advance`` is told how many more of this rank's images are done."""
        loader = ImageLoader(
            self.source,
            batch_size=16 if self.device.type == "cpu" else 256,
            device=self.device,
            on_error="skip" if self.request.skip_bad else "raise",
            channels=self.channels,
        )
        results, skipped = score(self.settings, loader, self.labels, self.precision == "float16", keep_probs, advance)
        about = {
            "model": self.request.model,
            "checkpoint": self.request.checkpoint,
            "preprocessing": vars(self.preprocessing),
            "merge": self.request.merge,
            "device": str(self.device),
            "precision": self.precision,
            "classes_scored": len(self.present) if self.request.only_present else self.head.count,
        }
        return Report(results, skipped, self.source, self.class_names, about)
