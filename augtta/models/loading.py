"""Models by name."""

import contextlib
import importlib
import inspect
import json
import logging
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torchvision
from huggingface_hub import hf_hub_download
from torch import nn

from augtta.checks import summary
from augtta.documents import suggest
from augtta.models.checkpoints.descriptions import ScriptDescription
from augtta.models.checkpoints.weights import Weights, check_shapes, match_names, read_checkpoint
from augtta.models.classes import Head, imagenet_head, published_head
from augtta.models.preprocessing import Preprocessing, stated_input

_log = logging.getLogger("augtta")

Factory = Callable[..., nn.Module]
"""Takes ``pretrained``, and ``num_classes``, ``in_chans`` and ``img_size`` where those are not the usual."""


def load_model(name: str, checkpoint: str | os.PathLike[str] | None = None) -> nn.Module:
    """A model in ``eval()`` mode, carrying its test transform for `TTA`.

    Args:
        name: a timm name, ``torchvision:NAME`` or ``torchvision:NAME.WEIGHTS``, a Hugging Face hub id, or
            ``module:function`` for a function of your own that returns the model.
        checkpoint: weights in place of the published ones. The head's size is read from them, and the test transform
            and the classes from the file if it has them. A size or statistics that it lacks are assumed to be the
            published model's, which is logged.
    """
    model = build_model(name, checkpoint)
    if sentence := assumption(model, checkpoint):
        _log.warning("%s If it was trained with others, give them with augtta.set_preprocessing.", sentence)
    return model


def build_model(name: str, checkpoint: str | os.PathLike[str] | None) -> nn.Module:
    """As `load_model`, for a caller that reports the `assumption` itself."""
    factory = _factory(name)
    if checkpoint is None:
        return _make(name, factory, pretrained=True).eval()
    file = read_checkpoint(checkpoint)
    model = _make(name, factory, pretrained=False)
    description = file.description
    if stated_input(model) and isinstance(description, ScriptDescription):  # the user's function knows better
        description = ScriptDescription()
    try:
        weights, prefix = match_names(_for_testing(file.weights, model), model.state_dict())
        changes = _infer_shape(weights, model)
        size = description.applied_to(Preprocessing.of(model)).size
        if size != Preprocessing.of(model).size and getattr(model, "pretrained_cfg", {}).get("fixed_input_size"):
            changes["img_size"] = size
        if changes:
            model = _make(name, factory, pretrained=False, **changes)
        model.load_state_dict(check_shapes(weights, model.state_dict()))
    except ValueError as error:
        raise ValueError(f"{checkpoint} does not fit {name}: {error}. {_advice(name, file.weights)}") from None
    classes = description.classes
    vars(model).update(
        head_classes=Head.named(classes, exact=True) if classes else _unnamed_head(model),
        size_is_recorded=description.applied_to(Preprocessing.of(model)).size != Preprocessing.of(model).size,
        weights_entry=".".join(part for part in (file.entry, prefix) if part),
        assumed_input=[own for own in description.assumed if not (own == "size" and "img_size" in changes)],
    )
    if (preprocessing := description.applied_to(Preprocessing.of(model))) != Preprocessing.of(model):
        vars(model)["preprocessing"] = preprocessing
    return model.eval()


def _for_testing(weights: Weights, model: nn.Module) -> Weights:
    """Without the auxiliary head that torchvision's segmenters may be trained with, if the model has none."""
    if getattr(model, "aux_classifier", True) is not None:
        return weights
    return {key: value for key, value in weights.items() if "aux_classifier." not in key}


def _unnamed_head(model: nn.Module) -> Head | None:
    """Other weights may be for other classes. Only a detector's count is needed, since its outputs do not show it."""
    head = vars(model).get("head_classes")
    return Head(head.count) if head and stated_task(model) == "detection" else None


def stated_task(model: nn.Module) -> str | None:
    """The task of a model from `load_model`, if its library says that it is no classifier."""
    return vars(model).get("stated_task")


def assumed_input(model: nn.Module) -> list[str]:
    """The parts of the test transform that neither the model's checkpoint nor its user has given."""
    carried = Preprocessing.of(model)
    unsaid = vars(model).get("assumed_input", ())
    return [name for name in unsaid if name not in stated_input(model) and getattr(carried, name)]


def assumption(model: nn.Module, checkpoint: object) -> str | None:
    """A sentence on `assumed_input`, if there is any."""
    if not (names := assumed_input(model)):
        return None
    values = ", ".join(Preprocessing.of(model).describe(name) for name in names)
    return f"{checkpoint} does not record all of its model's input, so the published values are assumed: {values}."


def _advice(name: str, weights: Weights) -> str:
    """What to try for weights that do not fit the model ``name``."""
    if name in torchvision.models.list_models(torchvision.models) and timm.is_model(name):
        with contextlib.suppress(ValueError):
            match_names(weights, _torchvision(name)(pretrained=False).state_dict())
            return f"Its layers are those of torchvision's model, so name it torchvision:{name}."
    return (
        "If training changed the model, as with a new or renamed head, write a function that builds it so, "
        "and name that as module:function."
    )


def head_of(model: nn.Module, outputs: int) -> Head:
    """What is known of the classes of a model from `load_model`."""
    head = vars(model).get("head_classes")
    return head if head is not None and head.count == outputs else Head(outputs)


def _make(name: str, factory: Factory, **options: Any) -> nn.Module:
    try:
        model = factory(**options)
    except Exception as error:  # hubs, networks and users' own code fail in many ways
        raise ValueError(f"Cannot load the model {name}: {summary(error)}") from error
    if not isinstance(model, nn.Module):
        raise ValueError(f"{name} must return an nn.Module, but returned {type(model).__name__}.")
    return model


def _infer_shape(weights: Weights, model: nn.Module) -> dict[str, Any]:
    """The arguments of a `Factory` with which the model would fit the weights, as far as their shapes tell."""
    shapes = [(weights[key].shape, value.shape) for key, value in model.named_parameters()]
    changed = [(saved, built) for saved, built in shapes if saved != built]
    classes = [saved[0] for saved, built in changed if saved and saved[1:] == built[1:]]
    found = {"num_classes": classes[-1]} if classes else {}
    if classes and stated_task(model) in ("detection", "segmentation"):
        # The first layer that changed has an output for each class and perhaps one more, or several for each.
        count = vars(model)["head_classes"].count
        wanted, usual = (shape[0] for shape in changed[0])
        found["num_classes"] = wanted - (usual - count) if usual - count in (0, 1) else wanted * count // usual
    for saved, built in changed[:1]:
        if len(built) == len(saved) == 4 and built[1] == 3 and saved[0] == built[0]:
            found["in_chans"] = saved[1]
    embedding: Any = getattr(model, "patch_embed", None)
    grid = getattr(embedding, "grid_size", None)
    places = getattr(model, "pos_embed", None)
    if grid and isinstance(places, nn.Parameter) and places.ndim == 3 and weights["pos_embed"].shape != places.shape:
        patches = weights["pos_embed"].numel() // places.shape[2] - places.shape[1] + math.prod(grid)
        found["img_size"] = math.isqrt(max(patches, 1)) * embedding.patch_size[0]
    return found


def _factory(name: str) -> Factory:
    library, _, rest = name.partition(":")
    if library == "torchvision":
        return _torchvision(rest)
    if library in ("hf-hub", "hf_hub", "timm") and rest:
        return _factory(rest)
    if rest:
        return _users_function(*name.rsplit(":", 1))
    if name.startswith("timm/") and timm.is_model(name.removeprefix("timm/")):
        return _timm(name.removeprefix("timm/"))
    if "/" in name:
        return _hub(name)
    if timm.is_model(name):
        return _timm(name)
    if name.partition(".")[0] in _torchvision_tasks():
        return _torchvision(name)
    known = [*timm.list_models(), *timm.list_pretrained(), *_torchvision_tasks()]
    raise ValueError(
        f"{name!r} is not a model of timm or torchvision, a hub id or module:function. {suggest(name, known)}"
    )


def _timm(name: str) -> Factory:
    def make(pretrained: bool, **shape: int) -> nn.Module:
        model = timm.create_model(name, pretrained, **shape)  # type: ignore[arg-type]
        card: Any = model.pretrained_cfg
        subset = timm.data.infer_imagenet_subset(model)
        names = card.get("label_names")
        vars(model)["head_classes"] = published_head(names) if names else imagenet_head(subset) if subset else None
        return model

    return make


def _torchvision(name: str) -> Factory:
    architecture, _, tag = name.partition(".")
    if architecture not in (known := _torchvision_tasks()):
        raise ValueError(f"torchvision has no model {architecture!r}. {suggest(architecture, known)}")
    task = known[architecture]
    choices = torchvision.models.get_model_weights(architecture).__members__
    if (weights := choices.get(tag.upper() or "DEFAULT")) is None:
        raise ValueError(f"torchvision's {architecture} has no weights {tag!r}. {suggest(tag, choices)}")

    def make_spatial(pretrained: bool, **shape: int) -> nn.Module:
        model: nn.Module = torchvision.models.get_model(
            architecture, weights=weights if pretrained else None, weights_backbone=None, **shape
        )
        t = weights.transforms()
        preprocessing = Preprocessing()  # a detector has its own inside
        if task == "segmentation":
            preprocessing = preprocessing.override(None, t.resize_size[0], t.interpolation.value, t.mean, t.std)
        names = weights.meta["categories"]
        head = Head.named(names) if shape.get("num_classes", len(names)) == len(names) else Head(shape["num_classes"])
        vars(model).update(preprocessing=preprocessing, head_classes=head, stated_task=task)
        return model

    def make(pretrained: bool, **shape: int) -> nn.Module:
        # Their builders turn this on only together with the published weights, which fine-tuning starts from.
        extra = (
            {"transform_input": True, "init_weights": False}
            if architecture in ("inception_v3", "googlenet") and not pretrained
            else {}
        )
        model: nn.Module = torchvision.models.get_model(
            architecture, weights=weights if pretrained else None, **shape, **extra
        )
        t = weights.transforms()
        preprocessing = Preprocessing().override(t.crop_size[0], t.resize_size[0], t.interpolation.value, t.mean, t.std)
        vars(model).update(preprocessing=preprocessing, head_classes=imagenet_head())
        return model

    return make_spatial if task else make


def _torchvision_tasks() -> dict[str, str | None]:
    """Its models by name, each with its task unless it is a classifier."""
    models = torchvision.models
    modules = {None: models, "segmentation": models.segmentation, "detection": models.detection}
    return {name: task for task, module in modules.items() for name in models.list_models(module)}


def _users_function(module: str, function: str) -> Factory:
    def make(pretrained: bool, **shape: int) -> nn.Module:
        file = Path(module) if module.endswith(".py") else None
        folder = str(file.parent.resolve() if file else Path.cwd())
        if folder not in sys.path:
            sys.path.insert(0, folder)
        build = getattr(importlib.import_module(file.stem if file else module), function)
        known = inspect.signature(build).parameters
        if not pretrained and "num_classes" in known and known["num_classes"].default is inspect.Parameter.empty:
            shape.setdefault("num_classes", 1000)  # for a first look, which finds the checkpoint's
        return build(**{name: value for name, value in shape.items() if name in known})

    return make


def _hub(name: str) -> Factory:
    def make(pretrained: bool, **shape: int) -> nn.Module:
        local = Path(name).is_dir()
        config = json.loads(
            Path(Path(name, "config.json") if local else hf_hub_download(name, "config.json")).read_bytes()
        )
        if "pretrained_cfg" in config or "architecture" in config:
            return _timm(f"{'local-dir' if local else 'hf-hub'}:{name}")(pretrained, **shape)
        from augtta.models.hugging_face import load_transformers

        return load_transformers(name, pretrained, shape.get("num_classes"))

    return make
