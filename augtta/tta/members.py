"""One model that `TTA` runs, with what it expects of its input."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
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
from augtta.regularize.draws import Draws
from augtta.regularize.noise import Noise, always_random, noise_settings
from augtta.tta import torchvision_detectors
from augtta.tta.pictures import Cutter
from augtta.tta.views import View


@dataclass(eq=False)
class Member:
    """The model, or one of an ensemble's."""

    model: nn.Module
    share: float
    cutter: Cutter
    random: bool
    """Whether it stays random in ``eval()`` mode."""
    noise: Noise | None = None
    """Known after the first sampled pass."""
    activation: Activation = field(default_factory=Activation)
    range_known: bool = False
    """Whether a multi-label model's outputs need no more looking at."""
    _compiled: Any = field(default=None, repr=False)
    _modules: list[nn.Module] = field(default_factory=list, repr=False)
    _transform: Any = field(default=None, repr=False)
    _example: Tensor | None = field(default=None, repr=False)
    """The form of the latest pictures, without their memory."""

    @property
    def preprocessing(self) -> Preprocessing:
        return self.cutter.preprocessing

    @staticmethod
    def of(model: nn.Module, share: float, overrides: dict[str, Any], spatial: bool, **cutting: Any) -> "Member":
        """Ask for what is needed and neither given nor carried by the model. ``cutting`` is for the `Cutter`."""
        p = Preprocessing.of(model)
        if spatial:
            if overrides["size"] and overrides["resize"]:
                raise ValueError("In this task nothing is cropped away: give size= or resize=, not both.")
            if "preprocessing" not in vars(unwrap(model)):  # timm's card has the sizes for classification
                p = replace(p, size=None, resize=None, squash=False)
            if overrides["resize"]:
                p = replace(p, size=None)
        if (own := torchvision_detectors.own_transform(model)) and p.mean is None:
            p = replace(p, mean=(0.0,) * len(own.image_mean), std=(1.0,) * len(own.image_mean))
        p = p.override(**overrides)
        if own and any(own.image_mean) and (cutting["normalized"] or any(p.mean or ())):
            raise ValueError("torchvision's detectors normalise their input themselves. Give raw images, and no mean.")
        needed = () if cutting["normalized"] else ("mean", "std") if spatial else ("size", "mean", "std")
        if missing := [name for name in needed if getattr(p, name) is None]:
            raise ValueError(
                f"{type(model).__name__} does not say what input it expects. "
                f"Pass {', '.join(f'{name}=' for name in missing)} "
                f"(--{', --'.join(missing)}). For a model that takes [0, 1], mean is 0 and std is 1."
            )
        return Member(model, share, Cutter(p, **cutting), always_random(model))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": None}

    def refresh(self) -> None:
        """Forget what was learnt of the model if a part of it has been replaced."""
        if (modules := list(self.model.modules())) != self._modules:
            self._modules = modules
            self._transform = torchvision_detectors.own_transform(self.model)
            self.activation = Activation()
            self.range_known = False

    def probe(self) -> Any:
        """The output for noise in place of the latest pictures."""
        assert self._example is not None
        noise = noise_like(self._example)
        return self(noise, 1, 0, np.arange(len(noise)), sample=False, compile=False)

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

    def input_form(self) -> tuple[torch.device | None, Output]:
        """The device, and the form of the input. Only a model that was converted is known to take channels-last."""
        tensors = itertools.chain(self.model.parameters(), self.model.buffers())
        device, dtype = placement(self.model)
        return device, Output(dtype, any(t.ndim == 4 and not t.is_contiguous() for t in tensors))

    def __call__(
        self, pictures: Tensor, zoom: float, seed: int, numbers: np.ndarray, sample: bool, compile: bool
    ) -> Any:
        """One pass. ``numbers`` are the pictures' draws, for noise that is sampled or always on."""
        if not torch.compiler.is_exporting():
            self._example = pictures.new_empty((0, *pictures.shape[1:]))
        try:
            with self._borrowed(zoom, pictures):
                if sample:
                    if self.noise is None or self.noise.settings != noise_settings(self.model):
                        self.noise = Noise.of(self.model, pictures)
                    return self.noise.sample(self.model, pictures, seed, numbers)
                with Draws(seed, numbers) if self.random else contextlib.nullcontext():
                    if not compile or self.random or torch.compiler.is_exporting():
                        return self.model(pictures)
                if self._compiled is None:
                    self._compiled = torch.compile(self.model)
                torch._dynamo.maybe_mark_dynamic(pictures, 0)
                return self._compiled(pictures)
        except (RuntimeError, AssertionError, ValueError) as error:
            size, shape = self.preprocessing.size, tuple(pictures.shape[2:])
            if size is None and isinstance(error, RuntimeError):
                error.add_note(f"The views were {shape}. If the model needs sides that 32 divides, pass pad_to=32.")
            if size in (None, shape) or self._transform or isinstance(error, torch.OutOfMemoryError):
                raise
            cause = str(error).partition("\n")[0]
            raise ValueError(
                f"The model fails on a view of {shape}: {cause}. It seems that {self._one_size()}"
            ) from error

    @contextlib.contextmanager
    def _borrowed(self, zoom: float, pictures: Tensor) -> Iterator[None]:
        if self._transform is None:
            with evaluating(self.model):
                yield
            return
        chosen = self.preprocessing.resize or self.preprocessing.size
        changes = torchvision_detectors.sizing(self._transform, zoom, tuple(pictures.shape[2:]) if chosen else None)
        with evaluating(self.model, changes), torchvision_detectors.checking_scores(self.model):
            yield
