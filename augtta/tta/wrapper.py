"""`TTA`: a model averaged over views of each image, over its own noise, and over an ensemble."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from augtta.batch import is_single
from augtta.checks import is_count, require
from augtta.data.loader import ImageLoader
from augtta.executors import BACKENDS
from augtta.models.outputs import Outputs
from augtta.models.preprocessing import as_size
from augtta.models.wrappers import members_of, unwrap
from augtta.pipeline.core import Pipeline
from augtta.pipeline.stream import as_seed
from augtta.regularize.borrowing import fingerprint
from augtta.tta import fitting, stopping
from augtta.tta.batches import batches_of, images_or_batches, labels_of
from augtta.tta.members import Member
from augtta.tta.merging import Estimate, Prediction
from augtta.tta.passes import PRECISIONS, Passes
from augtta.tta.policy import Policy, is_policy_file
from augtta.tta.setting import Setting
from augtta.tta.streaming import Stream
from augtta.tta.tasks import SPATIAL, Task
from augtta.tta.views import Views

MAX_SAMPLES = 100_000


class TTA(nn.Module):
    """Runs ``model`` on views of each image, undoes the views, and merges the results.

    It takes raw images, in any form that a `Pipeline` does. The model is borrowed: it runs in ``eval()`` mode and
    without gradients, and is left as it was.

    Args:
        model: any module, or an `Ensemble`.
        views: a name such as ``hflip``, ``10crop``, ``center@288`` or ``random:8``; a `Views`; a list of those; or a
            `Policy` or its file. The default is ``10crop``, and in spatial tasks ``hflip``.
        size, resize, interpolation, mean, std: the model's test transform. They default to what the model carries,
            and those that are needed and unknown are asked for. Spatial tasks default to the image's own size.
        normalized: whether the images are already normalised. ``center``, flips and turns then take an image of the
            model's size as it is, and need no size.
        task: ``classification``, ``multilabel``, ``regression``, ``embedding``, or a spatial one: ``segmentation``
            for any per-pixel output, ``heatmaps``, ``keypoints`` or ``detection``.
        activation: ``softmax`` or ``sigmoid`` for logits, ``none`` to take the outputs as they are, or ``auto``.
        output: the index or key of the entry that the task is about, if the model returns a tuple or a dict.
        merge: the mean of ``probs`` or ``logits``, their ``geometric`` mean, a ``vote``, or weights that `fit` has
            ``learned``. For detection, ``wbf`` or ``nms``.
        classes: the indices of the only classes that can occur. The others get a probability of 0.
        adaptive: whether an image stops once more views are unlikely to change its class, judged by how far they
            moved the model's first 32 images. A number is a fixed threshold, as `calibrate` finds one.
        noise_samples: how often each view runs with the model's dropout and other noise on.
        seed: of that noise and of ``random:N``; None takes one from ``torch.manual_seed``.
        pipeline: what ``random:N`` draws from: a `Pipeline`, or a preset or config, which is adapted to the model.
        window, overlap: the size of sliding windows, and the least share by which neighbours overlap.
        pad_to: in spatial tasks, pad each view at its bottom and right to a multiple of this.
        flip_pairs: (left, right) indices of keypoints or channels, which a mirror swaps.
        coordinates: whether a model gives keypoints in ``pixels``, or ``relative`` to the view's sides.
        iou, min_score: the overlap above which boxes are one object, and the score below which they are dropped.
        batch_size: the most pictures in one pass. The default is 256 of 224×224 on a GPU and 16 on a CPU, and in
            proportion for other sizes, up to 512 on a CPU. It shrinks if the GPU's memory runs out.
        precision: ``float16`` or ``bfloat16`` for autocast, or ``float32``. None follows the caller.
        compile: whether to run the model through ``torch.compile``, with one graph for all batch sizes.
    """

    setting: Setting

    def __init__(
        self,
        model: nn.Module,
        views: str | os.PathLike[str] | Views | Sequence[str | Views] | Policy | None = None,
        *,
        size: int | Sequence[int] | None = None,
        resize: int | Sequence[int] | None = None,
        interpolation: str | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        normalized: bool = False,
        task: str = "classification",
        activation: str = "auto",
        output: int | str | None = None,
        merge: str | None = None,
        classes: Sequence[int] | None = None,
        adaptive: bool | float | None = None,
        noise_samples: int | None = None,
        seed: int | None = 0,
        pipeline: Pipeline | str | os.PathLike[str] = "resnet",
        window: int | Sequence[int] | None = None,
        overlap: float = 0.25,
        pad_to: int = 1,
        flip_pairs: Sequence[Sequence[int]] | None = None,
        coordinates: str | None = None,
        iou: float = 0.55,
        min_score: float = 0.01,
        batch_size: int | None = None,
        precision: str | torch.dtype | None = None,
        compile: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"model must be an nn.Module, got {type(model).__name__}. For a name, call augtta.load_model; for "
                "several models, augtta.Ensemble."
            )
        precision = None if precision is None else str(precision).removeprefix("torch.")
        fusion, merge = (merge or "wbf", None) if task == "detection" else ("wbf", merge)
        require(
            ("backend", backend, backend in BACKENDS, f"one of {', '.join(BACKENDS)}"),
            ("precision", precision, precision in (None, *PRECISIONS), f"one of {', '.join(PRECISIONS)}"),
            ("merge", fusion, fusion in ("wbf", "nms"), "wbf or nms in this task"),
            ("batch_size", batch_size, batch_size is None or is_count(batch_size), "a whole number, 1 or more"),
            (
                "noise_samples",
                noise_samples,
                noise_samples is None or is_count(noise_samples, MAX_SAMPLES),
                f"a whole number from 1 to {MAX_SAMPLES:,}",
            ),
        )
        self.model, self.noise_samples = model, noise_samples
        views = ("hflip" if task in SPATIAL else "10crop") if views is None else views
        self.name = str(views) if isinstance(views, str) or is_policy_file(views) else "custom"
        self.task = Task(
            task,
            activation,
            None if classes is None else _class_indices(classes),
            None if window is None else as_size(window, "window"),
            overlap,
            pad_to,
            flip_pairs,
            coordinates,
            fusion,
            iou,
            min_score,
            output,
        )
        policy = Policy.of(views).changed(merge, adaptive)
        given = {"size": size, "resize": resize, "interpolation": interpolation, "mean": mean, "std": std}
        overrides = {name: (policy.input or {}).get(name) if own is None else own for name, own in given.items()}
        cutting: dict[str, Any] = {
            "normalized": normalized,
            "backend": backend,
            "seed": (seed := as_seed(seed)),
            "pipeline": pipeline,
        }
        self._member: Callable[..., Member] = functools.partial(
            Member.of, overrides=overrides, spatial=self.task.spatial, **cutting
        )
        self.passes = Passes([], normalized, batch_size, precision, compile, noise_samples is not None, seed)
        self._weights_seen: list[Any] = []
        self._adopt(policy)

    def _adopt(self, policy: Policy) -> None:
        """Work everything out for ``self.model``, unless that has been done: it may have been replaced since."""
        models = members_of(self.model)
        if models != [(own.model, own.share) for own in self.passes.members]:
            members = [self._member(*own) for own in models]
            for member in members:
                self.task.check_model(unwrap(member.model))
            differ = len({(own.preprocessing.size, own.cutter.gain, own.cutter.bias) for own in members}) > 1
            if differ and isinstance(members[0].cutter.pipeline, Pipeline):
                raise ValueError(
                    "The members differ in their input. Name the pipeline by preset or path, so that it adapts."
                )
            self.passes, self.preprocessing = replace(self.passes, members=members), members[0].preprocessing
            self.policy = policy

    def _setting_for_call(self) -> Setting:
        """Calls share what early exit has measured, until the model's weights change."""
        self._adopt(self.policy)
        if self.policy.threshold == stopping.AUTO and (seen := fingerprint(self.model)) != self._weights_seen:
            self._weights_seen = seen
            self.setting = replace(self.setting, spread=stopping.Spread())
        return self.setting

    @property
    def policy(self) -> Policy:
        """The views, weights, merge, temperature and exit threshold in force. It can be saved."""
        return self.setting.policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        self.setting = self.setting_for(policy)

    def setting_for(self, policy: Policy) -> Setting:
        """A policy, checked against the task and worked out for the model."""
        self.task.merge(policy)
        return Setting.of(policy, self.passes.members, self.task.spatial, self.noise_samples)

    def start(self, settings: Sequence[Setting], uncertain: bool = True) -> Stream:
        """A run of settings that share the views which they have in common."""
        if any(own.policy.merge == "learned" and own.policy.weights is None for own in settings):
            raise ValueError('merge="learned" has no weights yet. Call fit(images, labels), or run augtta tune.')
        return Stream(self.passes, self.task, settings, uncertain)

    @property
    def noise_sources(self) -> dict[str, str]:
        """The names and classes of the modules that sampling has made random; empty before the first call."""
        members = self.passes.members
        return {
            f"members.{index}.{name}".rstrip(".") if len(members) > 1 else name: kind
            for index, member in enumerate(members)
            for name, kind in (member.noise.sources if member.noise else {}).items()
        }

    def forward(self, images: Any) -> Any:
        """The merged output in float32, on the model's device: for a classifier, (B,K) probabilities.

        One image gives a result without the batch axis. Maps have each image's own size, in a list if those differ.
        If the model returns a tuple or a dict, so does this, with the other outputs averaged.
        """
        if torch.compiler.is_exporting():
            self._check_export(images)
        elif torch.compiler.is_compiling():  # the plans are NumPy's; compile=True compiles the model
            return torch.compiler.disable(self.forward)(images)
        values, form = self._one(images, uncertain=False)
        return form.rebuild(values)

    def predict(self, images: Any) -> Any:
        """A `Prediction` with the probabilities and their uncertainty, or for other outputs an `Estimate`."""
        return as_prediction(self._one(images, uncertain=True)[0])

    def stream(self, batches: Iterable[Any], predict: bool = False) -> Iterator[Any]:
        """The result for each batch in turn, with the model's batches kept full across them.

        A batch that comes with more, as ``(images, labels)`` does, gives ``(result, labels)``.
        """
        self._adopt(self.policy)
        setting = replace(self.setting, spread=stopping.Spread())
        for (values,), form, rest in self.start([setting], predict).results(batches_of(batches)):
            result = as_prediction(values) if predict else form.rebuild(values)
            yield result if rest is None else (result, *rest)

    def calibrate(
        self, images: Any, disagreement: float = stopping.DISAGREEMENT, confidence: float = stopping.CONFIDENCE
    ) -> float:
        """Turn early exit on, with a threshold set from unlabelled images or a loader of them. Returns the threshold.

        With probability ``confidence`` over the choice of these images, at most a share ``disagreement`` of new images
        from the same source get another class than all views would give them. The defaults take 598 images or more.
        It holds for the policy as it is, so calibrate last.
        """
        stopping.images_needed(disagreement, confidence)
        merge = self.task.merge(replace(self.policy, threshold=0))
        found = [
            stopping.critical(*stopping.trace(logits, self.setting.weights, merge)).cpu()
            for logits, _ in self._logits(images)
        ]
        threshold = stopping.safe_threshold(torch.cat([torch.empty(0), *found]), disagreement, confidence)
        self.policy = replace(self.policy, threshold=threshold)
        return threshold

    def fit(self, images: Any, labels: Any = None) -> Self:
        """Learn the views' weights and a temperature, from images and their labels or from a loader of both."""
        tables, found, held = [], [], 0
        for logits, rest in self._logits(images):
            tables.append(logits)
            found += [labels_of(rest)] if rest else []
            if (held := held + logits.numel()) > fitting.MAX_VALUES:
                raise ValueError(
                    f"A fit holds at most {fitting.MAX_VALUES:,} logits. A few thousand images are enough."
                )
        if not tables or (labels is None) != bool(found):
            raise ValueError("fit takes images and their labels, or else a loader that yields (images, labels).")
        truth = torch.cat(found) if labels is None else torch.as_tensor(labels)
        self.policy = fitting.fit(
            self.policy, torch.cat(tables), truth, self.setting.order, self.setting.weights.sum(0)
        )
        return self

    def _logits(self, images: Any) -> Iterator[tuple[Tensor, Any]]:
        """For some images at a time, the (B,S,M,K) logits of all steps; and once a batch, its other items."""
        if self.task.name != "classification":
            raise ValueError("Calibrating and fitting are for classification.")
        self._adopt(self.policy)
        exact = replace(self.setting, policy=self.policy.changed("probs", adaptive=False))
        for job, rest, last in self.start([exact]).jobs(images_or_batches(images)):
            if not (logits := job.logits()).isfinite().all():
                raise ValueError("The model's outputs are not all finite.")
            yield logits, rest if last else None

    def _check_export(self, images: Any) -> None:
        random = self.setting.noisy or any(view.draw >= 0 for view in self.setting.views[0])
        if random or self.policy.threshold is not None or self.task.name == "detection" or self.task.coordinates:
            raise ValueError("Early exit, noise, random views, boxes and coordinates cannot be exported.")
        if not (isinstance(images, Tensor) and images.ndim == 4 and all(type(side) is int for side in images.shape)):
            raise ValueError("Export takes a (B,C,H,W) tensor of a fixed shape.")

    def _one(self, images: Any, uncertain: bool) -> tuple[dict[Any, Any], Outputs]:
        if isinstance(images, ImageLoader | DataLoader):
            raise TypeError("For a loader, call tta.stream(loader), which yields each batch's result.")
        if torch.jit.is_tracing():
            raise RuntimeError(
                "TTA cannot be traced, since a trace would keep the example's views as constants. "
                "Use torch.export.export, or torch.onnx.export with dynamo=True."
            )
        values, form = self.start([self._setting_for_call()], uncertain).one(images)
        return {key: value[0] for key, value in values.items()} if is_single(images) else values, form

    def extra_repr(self) -> str:
        return f"{self.name}, {self.task.name}, {self.preprocessing}"


def as_prediction(values: Mapping[str, Any]) -> Prediction | Estimate:
    """The fields of a result, as the class that has them."""
    return Prediction(**values) if "probs" in values else Estimate(**values)


def _class_indices(classes: Any) -> tuple[int, ...]:
    values = classes.tolist() if hasattr(classes, "tolist") else list(classes)
    require(("classes", classes, all((own == 0 and own is not False) or is_count(own) for own in values), "indices"))
    return tuple(map(int, values))
