"""`TTA`: a model averaged over views of each image, over its own noise, and over an ensemble."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from augtta.batch import is_single
from augtta.checks import is_count, require
from augtta.data.loader import ImageLoader
from augtta.executors import BACKENDS
from augtta.models.preprocessing import as_size
from augtta.models.wrappers import members_of, unwrap
from augtta.pipeline.core import Pipeline
from augtta.pipeline.stream import as_seed
from augtta.regularize.borrowing import fingerprint
from augtta.tasks import TASKS
from augtta.tta import early_exit
from augtta.tta.batching import PRECISIONS, Runner
from augtta.tta.choosing import PLAIN, Workload
from augtta.tta.exporting import in_graph
from augtta.tta.members import Member
from augtta.tta.policy import Policy, is_policy_file
from augtta.tta.schedule import Schedule
from augtta.tta.streaming import Batch, batches_of, images_or_batches, run_batches, run_jobs
from augtta.tta.view_logits import MAX_VALUES, ViewLogits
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
        units: ``raw`` takes the values unscaled, as a `Pipeline` does, with ``mean`` and ``std`` in the data's own
            units. The default is what the model carries, or else ``unit``.
        normalized: whether the images are already normalised. ``center``, flips and turns then take an image of the
            model's size as it is, and need no size.
        task: ``classification``, ``multilabel``, ``regression``, ``embedding``, or a spatial one: ``segmentation``
            for any per-pixel output, ``masks`` for each pixel's class, ``heatmaps``, ``keypoints`` or ``detection``.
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
        coordinates: whether a model gives keypoints or boxes in ``pixels``, or ``relative`` to the view's sides.
        box_format: for a detector that returns one tensor: ``xyxy``, ``xywh`` or ``cxcywh`` for rows of a box, a score
            and a label, or ``yolov5`` or ``yolov8`` for those models' raw outputs.
        clips: for a model of clips, the axes that it takes: ``CTHW`` or ``TCHW``. Give it clips as (T,C,H,W).
        iou, min_score: the overlap above which boxes are one object, and the score below which they are dropped.
        batch_size: the most pictures in one pass. The default is 256 of 224×224 on a GPU and 16 on a CPU, and in
            proportion for other sizes, up to 256 on a CPU. It shrinks if the GPU's memory runs out.
        precision: ``float16`` or ``bfloat16`` for autocast, or ``float32``. None follows the caller.
        compile: whether to run the model through ``torch.compile``, with one graph for all batch sizes.
        optimize: whether to run a copy of the model in the fastest form that gives the same result, once there is
            enough work to repay making it. See `expect` and `forms`.
        backend: ``triton``, ``numba`` or ``torch`` force the executor that cuts the views.
    """

    _schedule: Schedule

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
        units: str | None = None,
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
        box_format: str | None = None,
        clips: str | None = None,
        iou: float = 0.55,
        min_score: float = 0.01,
        batch_size: int | None = None,
        precision: str | torch.dtype | None = None,
        compile: bool = False,
        optimize: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"model must be an nn.Module, got {type(model).__name__}. For a name, call augtta.load_model; for "
                "several models, augtta.Ensemble."
            )
        precision = None if precision is None else str(precision).removeprefix("torch.")
        valid_samples = noise_samples is None or is_count(noise_samples, MAX_SAMPLES)
        require(
            ("backend", backend, backend in BACKENDS, f"one of {', '.join(BACKENDS)}"),
            ("precision", precision, precision in (None, *PRECISIONS), f"one of {', '.join(PRECISIONS)}"),
            ("batch_size", batch_size, batch_size is None or is_count(batch_size), "a whole number, 1 or more"),
            ("noise_samples", noise_samples, valid_samples, f"a whole number from 1 to {MAX_SAMPLES:,}"),
            ("task", task, task in TASKS, f"one of {', '.join(TASKS)}"),
        )
        self.model = model
        self.noise_samples = noise_samples
        self.seed = as_seed(seed)
        self._task = TASKS[task](
            activation=activation,
            output=output,
            merge=merge,
            classes=None if classes is None else _class_indices(classes),
            window=None if window is None else as_size(window, "window"),
            overlap=overlap,
            pad_to=pad_to,
            flip_pairs=flip_pairs,
            coordinates=coordinates,
            box_format=box_format,
            clips=clips,
            iou=iou,
            min_score=min_score,
        )
        views = self._task.default_views if views is None else views
        self._title = f"{views if isinstance(views, str) or is_policy_file(views) else 'custom'}, {task}"
        policy = self._task.policy_of(views, adaptive)
        given = {"size": size, "resize": resize, "interpolation": interpolation, "mean": mean, "std": std}
        given["units"] = units
        saved = policy.input or {}
        self._make_member = functools.partial(
            Member.of,
            overrides={name: saved.get(name) if value is None else value for name, value in given.items()},
            spatial=self._task.spatial,
            optimize=optimize and not compile and noise_samples is None and clips is None,
            normalized=normalized,
            backend=backend,
            seed=self.seed,
            pipeline=pipeline,
        )
        self._runner = Runner(
            members=[],
            normalized=normalized,
            batch_size=batch_size,
            precision=precision,
            compile=compile,
            sample=noise_samples is not None,
            seed=self.seed,
        )
        self._weights_seen: list[Any] = []
        self._adopt(policy)

    def _adopt(self, policy: Policy) -> None:
        """Work everything out for ``self.model``, unless that has been done: it may have been replaced since."""
        models = members_of(self.model)
        if models == [(member.model, member.share) for member in self._runner.members]:
            return
        members = [self._make_member(model, share) for model, share in models]
        for member in members:
            self._task.check_model(unwrap(member.model))
        if len({member.cutter.raw for member in members}) > 1:
            raise ValueError("The members share their images, so they must have the same units.")
        inputs = {(member.preprocessing.size, member.cutter.gain, member.cutter.bias) for member in members}
        if len(inputs) > 1 and isinstance(members[0].cutter.pipeline, Pipeline):
            raise ValueError(
                "The members differ in their input. Name the pipeline by preset or path, so that it adapts."
            )
        self._runner = replace(self._runner, members=members)
        self.preprocessing = members[0].preprocessing
        self.policy = policy

    @property
    def policy(self) -> Policy:
        """The views, weights, merge, temperature and exit threshold in force. It can be saved, and replaced."""
        return self._schedule.policy

    @policy.setter
    def policy(self, policy: Policy) -> None:
        self._schedule = self._schedule_of(policy)

    def _schedule_of(self, policy: Policy) -> Schedule:
        """A policy, checked against the task and worked out for the model."""
        self._task.merge_of(policy)
        return Schedule.of(policy, self._runner.members, self._task.spatial, self.noise_samples)

    @property
    def noise_sources(self) -> dict[str, str]:
        """The names and classes of the modules that sampling has made random; empty before the first call."""
        members = self._runner.members
        return {
            f"members.{index}.{name}".rstrip(".") if len(members) > 1 else name: kind
            for index, member in enumerate(members)
            for name, kind in (member.noise.sources if member.noise else {}).items()
        }

    @property
    def forms(self) -> list[str]:
        """For each member, in words: the form in which it runs, and what ``optimize`` has tried."""
        usual = "compiled" if self._runner.compile and not self._schedule.noisy else PLAIN
        return [str(member.chooser or usual) for member in self._runner.members]

    def expect(self, images: int) -> None:
        """Say how many ``images`` are to come, so that ``optimize`` can act at the start of a long run."""
        require(("images", images, images == 0 or is_count(images, 2**63), "a whole number"))
        self._adopt(self.policy)
        for member in self._runner.members:
            if member.chooser:
                member.chooser.follow(member.model)
                member.chooser.workload = Workload(images)

    def forward(self, images: Any) -> Any:
        """The merged output for ``images``, in float32, on the model's device: for a classifier, (B,K) probabilities.

        One image gives a result without the batch axis. Maps have each image's own size, in a list if those differ.
        If the model returns a tuple or a dict, so does this, with the other outputs averaged.
        """
        if torch.compiler.is_dynamo_compiling():  # the plans are NumPy's; compile=True compiles the model
            return torch.compiler.disable(self.forward)(images)
        if torch.compiler.is_exporting():
            self._adopt(self.policy)
            with torch.no_grad():
                return in_graph(images, self._schedule, self._task, self._runner)
        return self._call(images, predict=False)

    def predict(self, images: Any) -> Any:
        """As a call on ``images``, but with the uncertainty and the cost.

        Probabilities come as a `Prediction`, other numbers as an `Estimate`, and masks and boxes as an `Outcome`.
        """
        return self._call(images, predict=True)

    @torch.no_grad()
    def stream(self, batches: Iterable[Any], predict: bool = False) -> Iterator[Any]:
        """The result for each of the ``batches`` in turn, with the model's batches kept full across them.

        A batch that comes with more, as ``(images, labels)`` does, gives ``(result, labels)``. With ``predict``, the
        results are those of `predict`.
        """
        self._check_units(batches)
        for comparison, rest in self._run(batches_of(batches, clips=self._task.clips), [self.policy], predict):
            yield comparison.results[0] if rest is None else (comparison.results[0], *rest)

    @torch.no_grad()
    def compare(
        self, batches: Iterable[Any], policies: Sequence[Any], predict: bool = False, copy: bool = True
    ) -> Iterator[Any]:
        """As `stream`, but each of the ``batches`` gives a `Comparison` with a result for each of the ``policies``.

        A policy is whatever ``views`` can be, and has its own merge and early exit. A view that several have runs once.
        With ``predict``, the results are those of `predict`. ``copy=False`` promises that the source never writes to a
        batch again.
        """
        require(("policies", policies, isinstance(policies, list | tuple) and policies, "a list of one or more"))
        self._check_units(batches)
        for comparison, rest in self._run(batches_of(batches, copy, self._task.clips), policies, predict):
            yield comparison if rest is None else (comparison, *rest)

    def _check_units(self, source: Any) -> None:
        """Raise for a loader that would scale the values that the model takes as they are."""
        if isinstance(source, ImageLoader) and source.scales_files and self._runner.members[0].cutter.raw:
            raise ValueError('The model takes raw values, but the loader scales files to 8 bits. Give it units="raw".')

    def _run(self, batches: Iterable[Batch], policies: Sequence[Any], predict: bool) -> Iterator[Any]:
        """Each run has schedules of its own, so early exit measures anew."""
        self._adopt(self.policy)
        schedules = [self._schedule_of(Policy.of(policy)) for policy in policies]
        self._runner.early_exit = all(schedule.policy.threshold is not None for schedule in schedules)
        return run_batches(batches, schedules, self._task, self._runner, predict)

    def view_logits(self, images: Any, views: Any = None, copy: bool = True) -> ViewLogits:
        """A classifier's logits under every one of its views, or of ``views``, for ``images`` or a loader of them.

        The result is a `ViewLogits`. ``copy`` is as in `compare`.
        """
        self._check_units(images)
        parts = []
        held = 0
        for part in self._logits_in_parts(images_or_batches(images, copy, self._task.clips), views or self.policy):
            parts.append(part)
            held += part.logits.numel()
            if held > MAX_VALUES:
                raise ValueError(f"A fit holds at most {MAX_VALUES:,} logits. A few thousand images are enough.")
        if not parts:
            raise ValueError("There are no images. Give some, or else a loader that yields them.")
        return replace(
            parts[0],
            logits=torch.cat([part.logits for part in parts]),
            costs=torch.cat([part.costs for part in parts]),
            extras=[extra for part in parts for extra in part.extras],
        )

    @torch.no_grad()
    def _logits_in_parts(self, batches: Iterable[Batch], views: Any) -> Iterator[ViewLogits]:
        """For a few images at a time, so that they need not all be held."""
        if "adaptive" not in self._task.options:
            raise ValueError("calibrate, fit and view_logits are for classification.")
        self._adopt(self.policy)
        schedule = self._schedule_of(Policy.of(views).changed("probs", adaptive=False))
        self._runner.early_exit = False
        for job, (rest, last) in run_jobs(batches, [schedule], self._task, self._runner, predict=False):
            extras = rest[:1] if rest and last else ()
            yield ViewLogits(job.logits(), job.costs(), schedule.order, schedule.weights.sum(0), extras)

    def calibrate(
        self, images: Any, disagreement: float = early_exit.DISAGREEMENT, confidence: float = early_exit.CONFIDENCE
    ) -> float:
        """Turn early exit on, with a threshold from unlabelled ``images`` or a loader of them, and return it.

        With probability ``confidence`` over the choice of these images, at most a share ``disagreement`` of new images
        from the same source get another class than all views would give them. The defaults take 598 images or more.
        It holds for the policy as it is, so calibrate last.
        """
        early_exit.images_needed(disagreement, confidence)
        self._check_units(images)
        parts = self._logits_in_parts(images_or_batches(images, clips=self._task.clips), self.policy)
        criticals = torch.cat([torch.empty(0), *(part.critical_thresholds(self.policy) for part in parts)])
        threshold = early_exit.safe_threshold(criticals, disagreement, confidence)
        self.policy = replace(self.policy, threshold=threshold)
        return threshold

    def fit(self, images: Any, labels: Any = None) -> Self:
        """Learn the views' weights and a temperature, from ``images`` and their ``labels`` or from a loader of both."""
        found = self.view_logits(images)
        if (labels is None) != bool(found.extras):
            raise ValueError("fit takes images and their labels, or else a loader that yields (images, labels).")
        truth = torch.cat(list(map(_labels_of, found.extras))) if labels is None else torch.as_tensor(labels)
        self.policy = found.fit(self.policy, truth)
        return self

    @torch.no_grad()
    def _call(self, images: Any, predict: bool) -> Any:
        if isinstance(images, ImageLoader | DataLoader):
            raise TypeError("For a loader, call tta.stream(loader), which yields each batch's result.")
        if torch.jit.is_tracing():
            raise RuntimeError(
                "TTA cannot be traced, since a trace would keep the example's views as constants. "
                "Use torch.export.export, or torch.onnx.export with dynamo=True."
            )
        self._adopt(self.policy)
        # Calls share what early exit has measured, until the model's weights change.
        if self.policy.threshold == early_exit.AUTO and (seen := fingerprint(self.model)) != self._weights_seen:
            self._weights_seen = seen
            self._schedule = replace(self._schedule, spread=early_exit.Spread())
        self._runner.early_exit = self.policy.threshold is not None
        runs = run_batches([(images, None)], [self._schedule], self._task, self._runner, predict, is_single(images))
        ((comparison, _),) = runs
        return comparison.results[0]

    def extra_repr(self) -> str:
        return f"{self._title}, {self.preprocessing}"


def _labels_of(item: Any) -> Tensor:
    """The labels in what follows a batch's images."""
    labels = item.get("label", item.get("labels")) if isinstance(item, Mapping) else item
    if labels is None:
        raise ValueError('The batches have no "label".')
    return torch.as_tensor(labels).cpu()


def _class_indices(classes: Any) -> tuple[int, ...]:
    values = classes.tolist() if hasattr(classes, "tolist") else list(classes)
    valid = all((value == 0 and value is not False) or is_count(value) for value in values)
    require(("classes", classes, valid, "indices"))
    return tuple(map(int, values))
