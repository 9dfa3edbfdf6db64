"""Finding a model's weights in a checkpoint."""

import os
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from augtta.models.checkpoints.descriptions import Description, KeeperDescription, ScriptDescription
from augtta.models.checkpoints.unpickling import unpickle

Weights = dict[str, Tensor]

# Averaged weights come first, as in timm.
_CONTAINERS = ("state_dict_ema", "model_ema", "ema", "ema_state_dict", "state_dict", "model_state_dict", "model", "net")
_UPDATE_COUNTS = ("_extra_state", "n_averaged")  # of augtta's EMA, and of torch's AveragedModel


@dataclass(frozen=True)
class CheckpointFile:
    """What a file holds."""

    weights: Weights
    """Without ``torch.compile``'s prefixes."""
    entry: str | None
    """The entry of the file that held them."""
    description: Description


def read_checkpoint(path: str | os.PathLike[str]) -> CheckpointFile:
    """Read a safetensors file, or one that ``torch.save`` wrote."""
    if not Path(path).is_file():
        inside = sorted(
            own.name for own in Path(path).glob("*") if own.suffix in (".safetensors", ".pt", ".pth", ".ckpt")
        )
        raise ValueError(
            f"The checkpoint {path} is not a file." + f" Name one in it: {', '.join(inside[-5:])}." * bool(inside)
        )
    metadata: dict[str, str] | None = None
    try:
        if Path(path).suffix.lower() == ".safetensors":
            saved: Any = safetensors.torch.load_file(path)
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata()
        else:
            saved = unpickle(path)
    except Exception as error:
        needed = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        cause = f"loading it would run code ({needed[1]})" if needed else "it is broken, or not a checkpoint"
        raise ValueError(
            f"Cannot load {path}: {cause}. Save model.state_dict() with torch.save or as safetensors."
        ) from None
    weights, entry = find_weights(saved, path)
    description = KeeperDescription.of(metadata, path) if metadata else ScriptDescription.of(saved, entry)
    return CheckpointFile(weights, entry, description)


def find_weights(saved: Any, path: object) -> tuple[Weights, str | None]:
    """The state dict among what a checkpoint holds, and the entry that it is under."""
    entry = next(
        (key for key in _CONTAINERS if isinstance(saved, Mapping) and isinstance(saved.get(key), Mapping)), None
    )
    state = saved if entry is None else saved[entry]
    weights = (
        {key: value for key, value in state.items() if isinstance(value, Tensor)} if isinstance(state, Mapping) else {}
    )
    if not weights:
        raise ValueError(f"{path} holds no state dict, neither itself nor under one of {', '.join(_CONTAINERS)}.")
    return {str(key).replace("_orig_mod.", ""): value for key, value in weights.items()}, entry


def match_names(weights: Weights, wanted: Mapping[str, Any]) -> tuple[Weights, str | None]:
    """The model's weights from under whatever prefix a wrapper gave them. Raises unless they are all there.

    Where the model is there more than once, the prefix that was chosen comes with them.
    """
    needed = [key for key in wanted if not key.endswith("num_batches_tracked")]
    prefixes = {key.removesuffix(needed[0]) for key in weights if needed and f".{key}".endswith(f".{needed[0]}")}
    absent = {
        prefix: [key for key in needed if prefix + key not in weights] for prefix in sorted(prefixes or {""}, key=len)
    }
    complete = [prefix for prefix in absent if not absent[prefix]]
    prefix = _choose_copy(weights, complete) if len(complete) > 1 else min(absent, key=lambda own: len(absent[own]))
    other_copies = {other + key for other in complete if other != prefix for key in wanted}
    weights = {key: value for key, value in weights.items() if key not in other_copies}
    own = {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
    # Beside the model, a Lightning module may keep a loss's class weights or a pipeline's state, but no layers.
    extra = [key for key in own if key not in wanted] + [
        key for key, value in weights.items() if not key.startswith(prefix) and value.squeeze().ndim > 1
    ]
    problems = []
    if lacking := absent[prefix]:
        problems.append(f"it lacks {len(lacking)} weights, such as {lacking[0]}")
    if extra:
        problems.append(f"the model has no place for {len(extra)} weights, such as {extra[0]}")
    if problems:
        raise ValueError(", and ".join(problems))
    return own, prefix.rstrip(".") if other_copies else None


def _choose_copy(weights: Weights, prefixes: list[str]) -> str:
    """Of a model and its running average, the average, unless it was never updated."""
    averages = [prefix for prefix in prefixes if _updates(weights, prefix) is not None or _named_ema(prefix)]
    if len(prefixes) != 2 or len(averages) != 1:
        raise ValueError(
            f"it holds the model more than once, under {' and '.join(map(repr, prefixes))}; save one of them alone"
        )
    (average,) = averages
    (trained,) = set(prefixes) - {average}
    return trained if _updates(weights, average) == 0 else average


def _updates(weights: Weights, prefix: str) -> int | None:
    counts = (weights.get(prefix.removesuffix("module.") + name) for name in _UPDATE_COUNTS)
    return next((int(count) for count in counts if count is not None and count.numel() == 1), None)


def _named_ema(prefix: str) -> bool:
    return "ema" in re.split(r"[._]", prefix.lower())


def check_shapes(weights: Weights, wanted: Mapping[str, Any]) -> Weights:
    """Raise unless the weights have the shapes of the model's."""
    for key, value in wanted.items():
        if key in weights and weights[key].shape != value.shape:
            raise ValueError(f"its {key} is {tuple(weights[key].shape)}, but the model's is {tuple(value.shape)}")
    return weights
