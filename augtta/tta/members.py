"""One model that `TTA` runs, with what it expects of its input."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from augtta.models.activations import Activation, noise_like
from augtta.models.preprocessing import Preprocessing
from augtta.models.wrappers import unwrap
from augtta.pipeline.plan import Output
from augtta.regularize.borrowing import evaluating, placement
from augtta.regularize.noise import Noise, always_random, noise_settings
from augtta.regularize.seeding import SeededNoise
from augtta.tta import torchvision_detectors
from augtta.tta.choosing import Chooser
from augtta.tta.cutting import Cutter
from augtta.tta.views import View, Views, views_of


@dataclass(eq=False)
class Member:
    """The model, or one of an ensemble's."""

    model: nn.Module
    share: float
    cutter: Cutter
    random: bool
    """Whether it stays random in ``eval()`` mode."""
    chooser: Chooser | None = None
    """Runs its passes, if they may take another form of the model."""
    noise: Noise | None = None
    """Known after the first sampled pass."""
    activation: Activation = field(default_factory=Activation)
    range_known: bool = False
    """Whether a multi-label model's outputs need no more looking at."""
    _compiled: Any = field(default=None, repr=False)
    _modules: list[nn.Module] = field(default_factory=list, repr=False)
    _transform: Any = field(default=None, repr=False)
    _example: Any = field(default=None, repr=False)
    """The form of the latest pictures, without their memory."""

    @property
    def preprocessing(self) -> Preprocessing:
        return self.cutter.preprocessing

    @staticmethod
    def of(
        model: nn.Module, share: float, overrides: dict[str, Any], spatial: bool, optimize: bool, **cutting: Any
    ) -> "Member":
        """Ask for what is needed and neither given nor carried by the model. ``cutting`` is for the `Cutter`."""
        p = Preprocessing.of(model)
        if spatial:
            if overrides["size"] and overrides["resize"]:
                raise ValueError("In this task nothing is cropped away: give size= or resize=, not both.")
            if "preprocessing" not in vars(unwrap(model)):  # timm's card has the sizes for classification
                p = replace(p, size=None, resize=None, squash=False)
            if overrides["resize"]:
                p = replace(p, size=None)
        p = p.override(units=overrides["units"])
        if (inner := torchvision_detectors.own_transform(model)) and p.mean is None:
            p = replace(p, mean=(0.0,) * len(inner.image_mean), std=(1.0,) * len(inner.image_mean))
        p = p.override(**overrides)
        if inner and any(inner.image_mean) and (cutting["normalized"] or any(p.mean or ())):
            raise ValueError("torchvision's detectors normalise their input themselves. Give raw images, and no mean.")
        needed = () if cutting["normalized"] else ("mean", "std") if spatial else ("size", "mean", "std")
        if missing := [name for name in needed if getattr(p, name) is None]:
            raise ValueError(
                f"{type(model).__name__} does not say what input it expects. "
                f"Pass {', '.join(f'{name}=' for name in missing)} "
                f"(--{', --'.join(missing)}). For a model that takes [0, 1], mean is 0 and std is 1."
            )
        random = always_random(model)
        chooser = Chooser() if optimize and not (random or inner) else None
        return Member(model, share, Cutter(p, **cutting), random, chooser)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": None}

    def refresh(self) -> tuple[torch.device | None, Output]:
        """Forget what was learnt of the model if a part has been replaced. Returns its device and its input's form."""
        if (modules := list(self.model.modules())) != self._modules:
            self._modules = modules
            self._transform = torchvision_detectors.own_transform(self.model)
            self.activation = Activation()
            self.range_known = False
        if self.chooser:
            self.chooser.follow(self.model)
        device, dtype = placement(self.model)
        # Only a model that was converted is known to take channels-last.
        tensors = itertools.chain(self.model.parameters(), self.model.buffers())
        return device, Output(dtype, any(tensor.ndim == 4 and not tensor.is_contiguous() for tensor in tensors))

    def probe(self) -> Any:
        """The output for noise in place of the latest pictures."""
        noise = noise_like(self._example)
        return self(noise, np.arange(len(noise)), zoom=1, seed=0, sample=False, compile=False)

    def views(self, parts: Sequence[str | Views], spatial: bool) -> list[View]:
        """A policy's views for this model. Other sizes are refused now, if it is known to take only one."""
        views = [view for part in parts for view in views_of(part, self.preprocessing, spatial)]
        model = unwrap(self.model)
        card = getattr(model, "pretrained_cfg", None)
        fixed = isinstance(card, dict) and card.get("fixed_input_size")
        strict = getattr(getattr(model, "patch_embed", None), "strict_img_size", False)
        one_size = fixed and strict and not getattr(model, "dynamic_img_size", False)
        if one_size and not spatial and any(view.size != self.preprocessing.size for view in views):
            raise ValueError(self._one_size())
        return views

    def _one_size(self) -> str:
        return (
            f"{type(unwrap(self.model)).__name__} takes one input size, {self.preprocessing.size}, so it cannot run "
            "dense, whole or @SIZE views. Use multiscale, which crops each scale to that size."
        )

    def __call__(
        self, pictures: Tensor, samples: np.ndarray, zoom: float, seed: int, sample: bool, compile: bool
    ) -> Any:
        """One pass. ``samples`` number each picture's noise, which is on if ``sample`` is true or else always."""
        if not torch.compiler.is_exporting():
            self._example = pictures.new_empty((0, *pictures.shape[1:]))
        try:
            with self._borrowed(zoom, pictures):
                if sample:
                    if self.noise is None or self.noise.settings != noise_settings(self.model):
                        self.noise = Noise.of(self.model, pictures)
                    return self.noise.sample(self.model, pictures, seed, samples)
                if self.chooser and not torch.compiler.is_exporting():
                    return self.chooser(self.model, pictures)
                with SeededNoise(seed, samples) if self.random else contextlib.nullcontext():
                    if not compile or self.random or torch.compiler.is_exporting():
                        return self.model(pictures)
                if self._compiled is None:
                    self._compiled = torch.compile(self.model)
                torch._dynamo.maybe_mark_dynamic(pictures, 0)
                return self._compiled(pictures)
        except (RuntimeError, AssertionError, ValueError) as error:
            size = self.preprocessing.size
            shape = tuple(pictures.shape[-2:])
            if size is None and isinstance(error, RuntimeError):
                error.add_note(f"The views were {shape}. If the model needs sides that 32 divides, pass pad_to=32.")
            if size in (None, shape) or self._transform or isinstance(error, torch.OutOfMemoryError):
                raise
            cause = str(error).partition("\n")[0]
            raise ValueError(
                f"The model fails on a view of {shape}: {cause}. It seems that {self._one_size()}"
            ) from error

    def _borrowed(self, zoom: float, pictures: Tensor) -> contextlib.AbstractContextManager[None]:
        if self._transform is None:
            return evaluating(self.model)
        chosen = self.preprocessing.resize or self.preprocessing.size
        size = tuple(pictures.shape[2:]) if chosen else None
        return torchvision_detectors.borrowed(self.model, self._transform, zoom, size)
