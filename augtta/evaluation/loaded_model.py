"""The model under test, from names and paths to a `TTA` that is known to run."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from augtta.data.loader import ImageLoader
from augtta.data.samples import Decoding
from augtta.data.sources import Source
from augtta.models.classes import Head, read_classes
from augtta.models.loading import assumed_input, assumption, build_model, head_of, stated_task
from augtta.models.preprocessing import Preprocessing, input_channels, set_preprocessing, stated_input
from augtta.models.wrappers import members_of, unwrap
from augtta.ranks import Device, resolve_device, world
from augtta.regularize.ensemble import Ensemble
from augtta.tasks import TASKS
from augtta.tta.policy import Policy
from augtta.tta.torchvision_detectors import own_transform
from augtta.tta.views import Views
from augtta.tta.wrapper import TTA

_TRIAL_SIZE = 256, 256
_FOR_BANDS = "To read all bands of the files, pass --units raw, and give --mean and --std for their own values."


@dataclass(frozen=True)
class ModelSpec:
    """A model by name."""

    model: str
    checkpoint: str | None = None
    input: dict[str, Any] = field(default_factory=dict)
    """Arguments of `set_preprocessing`."""


@dataclass(frozen=True)
class ModelRequest:
    """What to run; see ``augtta eval --help``."""

    members: Sequence[ModelSpec]
    task: str | None = None
    """None is the one that the model states, or else classification."""
    classes: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Arguments of `TTA`."""
    device: Device = None
    precision: str | None = None
    skip_bad: bool = False
    windowed: bool = False
    """Whether all settings slide windows."""


class LoadedMember:
    """One model, with the name to show for it."""

    def __init__(self, spec: ModelSpec, model: nn.Module) -> None:
        self.spec = spec
        self.model = model
        self.preprocessing = Preprocessing.of(model)
        entry = vars(model).get("weights_entry")
        checkpoint = f" with {spec.checkpoint}" if spec.checkpoint else ""
        self.name = spec.model + checkpoint + (f" (its entry {entry})" if entry else "")


class LoadedModel:
    """A model, or an ensemble, on its device.

    Attributes:
        task: as ``--task`` names it.
        outputs: how many scores it gives an image or a pixel; for a detector, its classes, or None if that is unknown.
    """

    def __init__(self, request: ModelRequest) -> None:
        self.request = request
        self.device = resolve_device(request.device)
        loaded = [build_model(spec.model, spec.checkpoint) for spec in request.members]
        self.task = request.task or stated_task(loaded[0]) or "classification"
        halved = self.device.type == "cuda" and self.task != "regression"  # whose outputs would keep three digits
        self.precision = request.precision or ("float16" if halved else "float32")
        self.spatial = TASKS[self.task].spatial
        if (stated := stated_task(loaded[0])) and TASKS[stated].spatial and not self.spatial:
            targets = "--boxes" if stated == "detection" else "--masks"
            raise ValueError(
                f"{request.members[0].model} is for {stated}, not {self.task}. To score it, give {targets}."
            )
        for spec, model in zip(request.members, loaded, strict=True):
            self._prepare(model, spec)
        self._model = loaded[0] if len(loaded) == 1 else Ensemble(loaded)
        # A function of the user's may itself return an ensemble.
        self.members = [
            LoadedMember(spec, member)
            for spec, model in zip(request.members, loaded, strict=True)
            for member, _ in members_of(model)
        ]
        self.preprocessing = self.members[0].preprocessing
        self._options: dict[str, Any] = {"optimize": True} | request.options
        self._options |= {"precision": self.precision, "task": "masks" if self.task == "segmentation" else self.task}
        self.channels = self._channels()
        self.decoding = Decoding(self.channels, "raw" if self.preprocessing.units == "raw" else "unit")
        if self.task == "binary" and self.try_out("center") != 1:
            self._options["task"] = "classification"
        self.tta = self.new_tta()
        self.outputs = self.try_out("center")
        # One score for a pixel or a binary image stands for two classes.
        classes = 2 if self.outputs == 1 and self.task in ("binary", "segmentation") else self.outputs
        self.head = read_classes(request.classes, classes) if request.classes else self._head(classes or 0)

    def _channels(self) -> int:
        """How many the files are decoded to."""
        means = [len(member.preprocessing.mean or ()) for member in self.members]
        wanted = {input_channels(member.model) or count for member, count in zip(self.members, means, strict=True)}
        if 1 in wanted and len(wanted) > 1:
            raise ValueError("Some of the members take grey images and others colour ones.")
        if self.preprocessing.units == "raw":  # the first convolution may come after a layer that makes more channels
            return max(means) if max(means) > 1 else max(*wanted, 1)
        if max(means) > 3:
            raise ValueError(f"There are {max(means)} means, but pictures have 3 channels. {_FOR_BANDS}")
        return 1 if wanted == {1} else 3

    def _prepare(self, model: nn.Module, spec: ModelSpec) -> None:
        if self.spatial and {"size", "resize"} <= spec.input.keys():
            raise ValueError("In this task nothing is cropped away: give --size or --resize, not both.")
        if self.spatial and ("resize" in spec.input or self._size_is_a_crops(model, spec)):
            for member, _ in members_of(model):
                vars(unwrap(member))["preprocessing"] = replace(Preprocessing.of(member), size=None)
        set_preprocessing(model, **spec.input).to(self.device)
        if "head_classes" in vars(model) and ":" not in spec.model.removeprefix("torchvision:"):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _size_is_a_crops(self, model: nn.Module, spec: ModelSpec) -> bool:
        """Whether the size of the training batches, which a checkpoint records, is none to resize whole images to."""
        if not vars(model).get("size_is_recorded") or "size" in {*spec.input, *stated_input(model)}:
            return False
        if self.task == "detection":
            return own_transform(model) is not None
        if not self.request.windowed:
            size = "x".join(map(str, Preprocessing.of(model).size or ()))
            raise ValueError(
                f"{spec.checkpoint} was trained on pictures of {size}. If those were crops, pass --window {size}, or "
                f"the images' short side as --resize. If they were whole images, pass --size {size}."
            )
        return True

    def _head(self, outputs: int) -> Head:
        named = [head for member in self.members if (head := head_of(member.model, outputs)).aliases]
        if any(head.names != named[0].names for head in named):
            raise ValueError("The members name their classes differently, so their outputs cannot be averaged.")
        return named[0] if named else Head(outputs)

    def new_tta(self, **changes: Any) -> TTA:
        """One more `TTA` of the model, with some options changed."""
        return TTA(self._model, "center", **self._options | changes)

    def for_export(self, policy: Policy) -> TTA:
        """A `TTA` that computes in float32. A segmenter's gives the maps, whose largest channel is the class."""
        task = "segmentation" if self.task == "segmentation" else self._options["task"]
        tta = self.new_tta(task=task, precision=None, optimize=False)
        tta.policy = policy
        return tta

    def keep_classes(self, classes: Sequence[int]) -> None:
        """Let the model choose only among these."""
        self._options["classes"] = classes
        self.tta = self.new_tta()
        self.try_out("center")

    def try_out(self, views: str | Views) -> int | None:
        """Run views on one image, which also takes compilation out of the timing. Returns `outputs`."""
        with self._blank_image() as image:
            if self.task == "classification":
                return self.tta.view_logits(image, views).logits.shape[3]
            # A blank image does not tell logits from probabilities, so it is asked only for the shape.
            task = {"detection": "detection", "segmentation": "segmentation"}.get(self.task, "regression")
            raw = self.new_tta(task=task, optimize=False, **({} if task == "detection" else {"activation": "none"}))
            raw.policy = Policy.of(views)
            result = raw.predict(image)
        if task == "detection":
            return getattr(vars(self.members[0].model).get("head_classes"), "count", None)
        return result.mean.shape[1 : -2 if self.spatial else None].numel()

    @contextlib.contextmanager
    def _blank_image(self) -> Iterator[torch.Tensor]:
        """An image to try the model on. What goes wrong with it becomes one message."""
        try:
            yield torch.zeros(1, self.channels, *self.preprocessing.size or _TRIAL_SIZE, dtype=torch.uint8)
        except (RuntimeError, AssertionError, TypeError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            notes = " ".join(getattr(error, "__notes__", ()))
            if input_channels(self.members[0].model) not in (None, self.channels):
                notes = "Give a mean and a std for each band." if self.decoding.units == "raw" else _FOR_BANDS
            raise ValueError(
                f"The model fails on an image of {self.channels} channels and {self.preprocessing}: {cause}. {notes}"
            ) from error

    def expect(self, images: int) -> None:
        """Say how many images all ranks are about to run, so that only a form that repays its set-up is made."""
        self.tta.expect(math.ceil(images / world()[1]))

    def forms(self) -> str:
        """The form in which each member has run. It is chosen on the first batches, so ask after the run."""
        return "; ".join(self.tta.forms)

    def loader(self, source: Source, shard: bool = True) -> ImageLoader:
        """The images in a shuffled order, so that those of an interrupted run are a fair sample."""
        usual = 16 if self.device.type == "cpu" and source.tensor is None else 256
        usual = usual // 8 if self.spatial else usual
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
            units=self.decoding.units,
        )

    def about(self) -> dict[str, Any]:
        """The options in force, for a report. ``model`` and the next three keys are the first member's."""
        members = [
            {
                "model": member.spec.model,
                "checkpoint": member.spec.checkpoint,
                "preprocessing": vars(member.preprocessing),
                "assumed": assumed_input(member.model),
            }
            for member in self.members
        ]
        return {
            "task": self.task,
            **members[0],
            **({"members": members} if len(members) > 1 else {}),
            "device": str(self.device),
            "precision": self.precision,
            "forms": self.tta.forms,
            "noise_samples": self.tta.noise_samples,
            "seed": self.tta.seed,
        }

    def assumptions(self) -> list[str]:
        """Sentences on what was taken for granted of the members' input."""
        return [
            f"{sentence} If it was trained with others, give --{', --'.join(assumed_input(member.model))}."
            for member in self.members
            if (sentence := assumption(member.model, member.spec.checkpoint))
        ]
