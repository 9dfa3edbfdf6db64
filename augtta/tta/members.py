"""One model that `TTA` runs, with what it expects of its input."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from augtta.preprocessing import Preprocessing, normalising
from augtta.regularize.borrowing import Change, evaluating, placement
from augtta.regularize.draws import Draws
from augtta.regularize.noise import Noise, always_random
from augtta.tta.views import View
from augtta.wrappers import unwrap


@dataclass(eq=False)
class Member:
    """The model, or one of an ensemble's."""

    model: nn.Module
    share: float
    preprocessing: Preprocessing
    tones: tuple[tuple[float, ...], tuple[float, ...]]
    """The gain and the bias that normalise."""
    random: bool
    """Whether it stays random in ``eval()`` mode."""
    noise: Noise | None = None
    """Known after the first sampled pass."""
    _compiled: Any = field(default=None, repr=False)

    @staticmethod
    def of(model: nn.Module, share: float, overrides: dict[str, Any], normalized: bool, spatial: bool) -> "Member":
        """Ask for what is needed and neither given nor carried by the model."""
        p = Preprocessing.of(model)
        if spatial:
            if overrides["size"] and overrides["resize"]:
                raise ValueError("In this task nothing is cropped away: give size= or resize=, not both.")
            if "preprocessing" not in vars(unwrap(model)):  # timm's card has the sizes for classification
                p = replace(p, size=None, resize=None, squash=False)
            if overrides["resize"]:
                p = replace(p, size=None)
            if _own_transform(model) and p.mean is None:
                p = replace(p, mean=(0.0,) * 3, std=(1.0,) * 3)
        p = p.override(**overrides)
        needed = () if normalized else ("mean", "std") if spatial else ("size", "mean", "std")
        if missing := [name for name in needed if getattr(p, name) is None]:
            raise ValueError(
                f"{type(model).__name__} does not say what input it expects. "
                f"Pass {', '.join(f'{name}=' for name in missing)} "
                f"(--{', --'.join(missing)}). For a model that takes [0, 1], mean is 0 and std is 1."
            )
        tones = ((1.0,), (0.0,)) if normalized else normalising(p.mean or (), p.std or ())
        return Member(model, share, p, tones, always_random(model))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": None}

    def check_sizes(self, views: Sequence[View]) -> None:
        """Refuse views of other sizes now, if the model is known to take only one."""
        model = unwrap(self.model)
        card = getattr(model, "pretrained_cfg", None)
        fixed = (
            isinstance(card, dict) and card.get("fixed_input_size") and not getattr(model, "dynamic_img_size", False)
        )
        strict = getattr(getattr(model, "patch_embed", None), "strict_img_size", False)
        if fixed and strict and any(view.size != self.preprocessing.size for view in views):
            raise ValueError(self._one_size())

    def _one_size(self) -> str:
        return (
            f"{type(unwrap(self.model)).__name__} takes one input size, {self.preprocessing.size}, so it cannot run "
            "dense, whole or @SIZE views. Use multiscale, which crops each scale to that size."
        )

    def input_form(self) -> tuple[torch.device | None, torch.dtype, bool]:
        """The device, the dtype, and whether the model was converted to channels-last, and so is known to take it."""
        tensors = itertools.chain(self.model.parameters(), self.model.buffers())
        return *placement(self.model), any(t.ndim == 4 and not t.is_contiguous() for t in tensors)

    def find_noise(self, pictures: Tensor) -> Noise:
        """The model's noise, looked for once."""
        if self.noise is None:
            self.noise = Noise.of(self.model, pictures[:2])
        return self.noise

    def __call__(
        self, pictures: Tensor, zoom: float, seed: int, numbers: np.ndarray, sample: bool, compile: bool
    ) -> Any:
        """One pass. ``numbers`` are the pictures' draws, for noise that is sampled or always on."""
        try:
            with evaluating(self.model, self._zooming(zoom)):
                if sample:
                    return self.find_noise(pictures).sample(self.model, pictures, seed, numbers)
                with Draws(seed, numbers) if self.random else contextlib.nullcontext():
                    if not compile or self.random or torch.compiler.is_exporting():
                        return self.model(pictures)
                if self._compiled is None:
                    self._compiled = torch.compile(self.model)
                torch._dynamo.maybe_mark_dynamic(pictures, 0)
                return self._compiled(pictures)
        except (RuntimeError, AssertionError, ValueError) as error:
            size, shape = self.preprocessing.size, tuple(pictures.shape[2:])
            if size in (None, shape) or isinstance(error, torch.OutOfMemoryError):
                raise
            cause = str(error).partition("\n")[0]
            raise ValueError(
                f"The model fails on a view of {shape}: {cause}. It seems that {self._one_size()}"
            ) from error

    def _zooming(self, zoom: float) -> list[Change]:
        """torchvision's detectors resize their input, which would undo a view's scale."""
        if zoom == 1 or (own := _own_transform(self.model)) is None:
            return []
        if own.fixed_size is not None:
            raise ValueError(
                f"This detector resizes all input to {own.fixed_size}, so scales have no effect. Use hflip."
            )
        return [(own, "min_size", (round(own.min_size[-1] * zoom),)), (own, "max_size", round(own.max_size * zoom))]


def _own_transform(model: nn.Module) -> GeneralizedRCNNTransform | None:
    return next((module for module in model.modules() if isinstance(module, GeneralizedRCNNTransform)), None)
