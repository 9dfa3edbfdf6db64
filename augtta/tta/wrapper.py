"""`TTA`: a classifier averaged over views of each image."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from augtta.batch import ImageBatch, is_single
from augtta.data.transfer import map_tensors, send
from augtta.executors import BACKENDS, execute
from augtta.pipeline.values import check_unit
from augtta.plan import geometry
from augtta.plan.run import Run
from augtta.preprocessing import Preprocessing, normalising
from augtta.tta.cutting import Cuts
from augtta.tta.merging import ACTIVATIONS, MERGES, Merger, Prediction
from augtta.tta.views import VIEW_SETS, check_name

_FILTERS = {"nearest": geometry.NEAREST, "bilinear": geometry.LINEAR, "bicubic": geometry.CUBIC}
_CPU_PIXELS, _GPU_PIXELS = 16 * 224**2, 256 * 224**2


class TTA(nn.Module):
    """Runs ``model`` on views of each image and merges the results into probabilities.

    It takes raw images, in any form that a `Pipeline` does. The model is borrowed: it runs in ``eval()`` mode and
    without gradients, and is left as it was.

    Args:
        views: ``center``, ``hflip``, ``vflip``, ``flips``, ``d4``, ``5crop``, ``10crop`` or ``multiscale``.
        size, resize, interpolation, mean, std: the model's test transform. They default to what the model carries,
            and those that are needed and unknown are asked for.
        normalized: whether the images are already normalised. ``center``, flips and turns then take an image of the
            model's size as it is, and need no size.
        activation: ``softmax`` for logits, ``none`` for a model that returns probabilities, or ``auto`` to tell.
        merge: the mean of ``probs``, or of ``logits``.
        classes: the indices of the only classes that can occur. The others get a probability of 0.
        batch_size: the most pictures in one pass. The default is 256 of 224×224 on a GPU and 16 on a CPU, and in
            proportion for other sizes.
    """

    def __init__(
        self,
        model: nn.Module,
        views: str = "10crop",
        *,
        size: int | Sequence[int] | None = None,
        resize: int | Sequence[int] | None = None,
        interpolation: str | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        normalized: bool = False,
        activation: str = "auto",
        merge: str = "probs",
        classes: Sequence[int] | None = None,
        batch_size: int | None = None,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"model must be an nn.Module, got {type(model).__name__}. For a name, call augtta.load_model."
            )
        for name, value, known in [
            ("activation", activation, ACTIVATIONS),
            ("merge", merge, MERGES),
            ("backend", backend, BACKENDS),
        ]:
            if value not in known:
                raise ValueError(f"{name} must be one of {', '.join(known)}, got {value!r}.")
        if batch_size is not None and batch_size < 1:
            raise ValueError(f"batch_size must be 1 or more, got {batch_size}.")
        self.model, self.name, self.normalized = model, check_name(views), normalized
        self.activation, self.merge, self.batch_size, self.backend = activation, merge, batch_size, backend
        self.classes = None if classes is None else tuple(classes)
        self.preprocessing = p = Preprocessing.of(model).override(size, resize, interpolation, mean, std)
        missing = [name for name in ("size", "mean", "std") if getattr(p, name) is None and not normalized]
        if missing:
            raise ValueError(
                f"{type(model).__name__} does not say what input it expects. "
                f"Pass {', '.join(f'{name}=' for name in missing)} "
                f"(--{', --'.join(missing)}). For a model that takes [0, 1], mean is 0 and std is 1."
            )
        self._views = VIEW_SETS[views](p)
        self._gain, self._bias = ((1.0,), (0.0,)) if normalized else normalising(p.mean or (), p.std or ())
        self._checked: set[torch.device] = set()

    def forward(self, images: Any) -> Any:
        """(B,K) float32 probabilities, or (K,) for one image, on the model's device.

        If the model returns a tuple or a dict, so does this, with the other outputs averaged.
        """
        output = self._run(images)[0].output()
        return map_tensors(lambda value: value[0], output) if is_single(images) else output

    def predict(self, images: Any) -> Prediction:
        """The probabilities with their uncertainty."""
        merger, cuts = self._run(images)
        prediction = merger.prediction(send(torch.from_numpy(np.bincount(cuts.images)), merger.probs().device))
        return Prediction(*(value[0] for value in vars(prediction).values())) if is_single(images) else prediction

    @torch.no_grad()
    def _run(self, given: Any) -> tuple[Merger, Cuts]:
        tensors = [t for t in itertools.chain(self.model.parameters(), self.model.buffers()) if t.is_floating_point()]
        images = self._admit(ImageBatch.of(given))
        device, dtype = (tensors[0].device, tensors[0].dtype) if tensors else (images.device, torch.float32)
        # Only a model that was converted is known to take channels-last input.
        channels_last = any(t.ndim == 4 and not t.is_contiguous() for t in tensors)
        images, kind = send(images, device), _FILTERS[self.preprocessing.interpolation]
        cuts, merger = (
            Cuts.of(self._views, images.sizes, self.normalized),
            Merger(len(images), self.merge, self.activation, self.classes),
        )
        with _evaluating(self.model):
            for chunk in cuts.chunks(self.batch_size, _CPU_PIXELS if device.type == "cpu" else _GPU_PIXELS):
                clip = kind == geometry.CUBIC and not self.normalized
                run = Run(chunk.geometry(kind), None, self._gain, self._bias, clip, dtype, channels_last)
                pictures = execute(images.take(chunk.images), run, self.backend).tensor()
                owners, weights = send(
                    [torch.tensor(chunk.images), torch.tensor(chunk.weights, dtype=torch.float32)], device
                )
                merger.add(self.model(pictures), owners, weights)
        return merger, cuts

    def _admit(self, images: ImageBatch) -> ImageBatch:
        if self.normalized:
            if not images.dtype.is_floating_point:
                raise ValueError(f"normalized=True needs floats, but the images are {images.dtype}.")
            return images
        if images.dtype.is_floating_point and images.device not in self._checked:
            check_unit(images, "TTA")
            if images.device.type != "cpu":
                self._checked.add(images.device)  # looking again would wait for the GPU in every step
        if (images.channels, len(self._gain)) == (1, 3):
            return images.expand(3)
        if len(self._gain) not in (1, images.channels):
            raise ValueError(f"mean and std are for {len(self._gain)} channels, but the images have {images.channels}.")
        return images

    def extra_repr(self) -> str:
        return f"{self.name}, {self.preprocessing}"


@contextlib.contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    if not any(training for _, training in modes):
        yield
        return
    try:
        model.eval()
        yield
    finally:
        for module, training in modes:  # parents first, and through train(), which some modules hook
            if module.training != training:
                module.train(training)
