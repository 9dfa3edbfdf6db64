"""The model under test, from names and paths to a `TTA` that is known to run."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from augtta.data.loader import ImageLoader
from augtta.data.sources import Source
from augtta.evaluation.classes import Head, read_classes
from augtta.evaluation.models import assumed_input, assumption, build_model, head_of
from augtta.preprocessing import input_channels, set_preprocessing
from augtta.ranks import Device, resolve_device
from augtta.regularize.ensemble import Ensemble
from augtta.tta.policy import MERGES, Policy
from augtta.tta.setting import Setting
from augtta.tta.wrapper import TTA
from augtta.wrappers import members_of


@dataclass(frozen=True)
class Spec:
    """A model by name."""

    model: str
    checkpoint: str | None = None
    input: dict[str, Any] = field(default_factory=dict)
    """Arguments of `set_preprocessing`."""


@dataclass(frozen=True)
class Request:
    """What to run; see ``augtta eval --help``."""

    members: Sequence[Spec]
    classes: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Arguments of `TTA`."""
    device: Device = None
    precision: str | None = None
    skip_bad: bool = False


def split_name(name: str) -> tuple[str, list[str]]:
    """``10crop+adaptive+logits`` as the views and the words after them."""
    views = re.sub(rf"(\+({'|'.join(['adaptive', *MERGES])}))+$", "", name, flags=re.IGNORECASE)
    return views, name[len(views) :].lower().split("+")[1:]


def policies_input(names: Sequence[str]) -> dict[str, Any]:
    """What the policy files among the entries of ``--tta`` say of the model's input."""
    found = [own for name in names if (own := Policy.of(split_name(name)[0]).input)]
    if any(own != found[0] for own in found):
        raise ValueError("The policies are for different inputs, so they cannot share one run.")
    return dict(found[0]) if found else {}


@contextlib.contextmanager
def _classifiers_only() -> Iterator[None]:
    """Replace `TTA`'s advice to choose a task or an activation, for which the command line has no option."""
    try:
        yield
    except ValueError as error:
        sentences = re.split(r"(?<=\.) ", str(error))
        cause = [sentence for sentence in sentences if not re.search(r"\b(task|activation)=", sentence)]
        if cause == sentences:
            raise
        advice = (
            "The command line takes classifiers that give one score to each of two or more classes. Have a function "
            "(--model module:function) return such a model, with (0, logit) for a single logit, or else use "
            "augtta.TTA in Python."
        )
        raise ValueError(" ".join([*cause, advice])) from error


class Subject:
    """A classifier, or an ensemble of them, on its device."""

    def __init__(self, request: Request) -> None:
        self.request, self.device = request, resolve_device(request.device)
        self.precision = request.precision or ("float16" if self.device.type == "cuda" else "float32")
        loaded = [self._load(spec) for spec in request.members]
        # A function of the user's may itself return an ensemble.
        self._specs = [spec for spec, own in zip(request.members, loaded, strict=True) for _ in members_of(own)]
        model = loaded[0] if len(loaded) == 1 else Ensemble(loaded)
        models = [member for member, _ in members_of(model)]
        self.names = [
            spec.model + f" with {spec.checkpoint}" * bool(spec.checkpoint) + f" (its entry {entry})" * bool(entry)
            for spec, member in zip(self._specs, models, strict=True)
            for entry in [vars(member).get("weights_entry")]
        ]
        self.assumed = [assumed_input(member) for member in models]
        self.assumptions = [
            f"{sentence} If it was trained with others, give --{', --'.join(assumed)}."
            for spec, member, assumed in zip(self._specs, models, self.assumed, strict=True)
            if (sentence := assumption(member, spec.checkpoint))
        ]
        """Sentences on what was taken for granted of the members' input."""
        with _classifiers_only():
            self.tta = TTA(model, "center", precision=self.precision, **request.options)
        self.preprocessings = [member.preprocessing for member in self.tta.passes.members]
        wanted = {input_channels(own) or len(p.mean or ()) for own, p in zip(models, self.preprocessings, strict=True)}
        if 1 in wanted and len(wanted) > 1:
            raise ValueError("Some of the members take grey images and others colour ones.")
        self.channels = 1 if wanted == {1} else 3
        outputs = self.try_out(self.tta.setting)
        self.head = read_classes(request.classes, outputs) if request.classes else self._head(models, outputs)

    def _load(self, spec: Spec) -> nn.Module:
        model = set_preprocessing(build_model(spec.model, spec.checkpoint), **spec.input).to(self.device)
        if "head_classes" in vars(model) and ":" not in spec.model.removeprefix("torchvision:"):
            model.to(memory_format=torch.channels_last)
        return model

    def _head(self, models: Sequence[nn.Module], outputs: int) -> Head:
        named = [head for model in models if (head := head_of(model, outputs)).aliases]
        if any(head.names != named[0].names for head in named):
            raise ValueError("The members name their classes differently, so their outputs cannot be averaged.")
        return named[0] if named else Head(outputs)

    def try_out(self, setting: Setting) -> int:
        """Run a setting on one image, which also takes compilation out of the timing. Returns the number of classes."""
        p = self.preprocessings[0]
        assert p.size is not None
        image = torch.zeros(1, self.channels, *p.size, dtype=torch.uint8)
        try:
            with _classifiers_only():
                return self.tta.start([setting]).one(image)[0]["probs"].shape[1]
        except (RuntimeError, AssertionError, TypeError) as error:
            cause = str(error).partition("\n")[0]
            notes = " ".join(getattr(error, "__notes__", ()))
            raise ValueError(
                f"The model fails on an image of {self.channels} channels and {p}: {cause} {notes}"
            ) from error

    def setting(self, name: str, merge: str | None = None, adaptive: bool | None = None) -> Setting:
        """From an entry of ``--tta``, whose own words come before ``merge`` and ``adaptive``."""
        views, words = split_name(name)
        if len(merges := {word for word in words if word in MERGES}) > 1:
            raise ValueError(f"{name} names more than one merge.")
        merge = next(iter(merges), merge)
        return self.tta.setting_for(Policy.of(views).changed(merge, "adaptive" in words or adaptive))

    def loader(self, source: Source, shard: bool = True) -> ImageLoader:
        """The images in a shuffled order, so that those of an interrupted run are a fair sample."""
        usual = 16 if self.device.type == "cpu" and source.tensor is None else 256
        asked = self.request.options.get("batch_size") or usual
        return ImageLoader(
            source,
            batch_size=min(usual, max(asked, 16)),  # a run that stops keeps whole batches only
            shuffle=True,
            seed=0,
            even=False,
            shard=shard,
            device=self.device,
            on_error="skip" if self.request.skip_bad else "raise",
            channels=self.channels,
        )

    def about(self) -> dict[str, Any]:
        """The settings in force, for a report. ``model`` and the next three keys are the first member's."""
        members = [
            {"model": own.model, "checkpoint": own.checkpoint, "preprocessing": vars(p), "assumed": assumed}
            for own, p, assumed in zip(self._specs, self.preprocessings, self.assumed, strict=True)
        ]
        return {
            **members[0],
            **({"members": members} if len(members) > 1 else {}),
            "device": str(self.device),
            "precision": self.precision,
            "noise_samples": self.tta.noise_samples,
            "seed": self.tta.passes.seed,
        }
