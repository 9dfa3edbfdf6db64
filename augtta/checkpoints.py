"""Weights from the files that training scripts save. No code in them runs."""

import argparse
import json
import os
import pathlib
import pickle
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from augtta.preprocessing import Preprocessing

Weights = dict[str, Tensor]

# Averaged weights come first, as in timm.
_CONTAINERS = ("state_dict_ema", "model_ema", "ema", "ema_state_dict", "state_dict", "model_state_dict", "model", "net")
# What scripts save alongside: their settings, and scores as NumPy's numbers.
_HARMLESS = [argparse.Namespace, pathlib.PosixPath, pathlib.PurePosixPath, np.dtype, np.float64(0).__reduce__()[0]]
_HARMLESS += [np.dtypes.Float64DType, np.dtypes.Float32DType, np.dtypes.Int64DType]


def read_weights(path: str | os.PathLike[str]) -> tuple[Weights, str | None]:
    """The state dict without DDP's and ``torch.compile``'s prefixes, and the entry of the file that held it."""
    if not Path(path).is_file():
        inside = sorted(
            own.name for own in Path(path).glob("*") if own.suffix in (".safetensors", ".pt", ".pth", ".ckpt")
        )
        raise ValueError(
            f"The checkpoint {path} is not a file." + f" Name one in it: {', '.join(inside[-5:])}." * bool(inside)
        )
    try:
        if Path(path).suffix.lower() == ".safetensors":
            saved: Any = safetensors.torch.load_file(path)
        else:
            with torch.serialization.safe_globals(_HARMLESS):  # type: ignore[arg-type]
                saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        needed = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        cause = f"loading it would run code ({needed[1]})" if needed else "it is broken, or not a checkpoint"
        raise ValueError(
            f"Cannot load {path}: {cause}. Save model.state_dict() with torch.save or as safetensors."
        ) from None
    return find_weights(saved, path)


def find_weights(saved: Any, path: object) -> tuple[Weights, str | None]:
    """The same for what a checkpoint held."""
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


def match_names(weights: Weights, wanted: Mapping[str, Any]) -> Weights:
    """The model's weights from under whatever prefix a wrapper gave them. Raises unless they are all there."""
    needed = [key for key in wanted if not key.endswith("num_batches_tracked")]
    prefixes = {key.removesuffix(needed[0]) for key in weights if needed and f".{key}".endswith(f".{needed[0]}")} or {
        ""
    }
    absent = {prefix: [key for key in needed if prefix + key not in weights] for prefix in sorted(prefixes, key=len)}
    complete = [prefix for prefix in absent if not absent[prefix]]
    if len(complete) > 1:
        raise ValueError(
            f"it holds the model more than once, under {' and '.join(map(repr, complete))}; save one of them alone"
        )
    prefix = min(absent, key=lambda prefix: len(absent[prefix]))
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
    return own


def check_shapes(weights: Weights, wanted: Mapping[str, Any]) -> Weights:
    """Raise unless the weights have the shapes of the model's."""
    for key, value in wanted.items():
        if key in weights and weights[key].shape != value.shape:
            raise ValueError(f"its {key} is {tuple(weights[key].shape)}, but the model's is {tuple(value.shape)}")
    return weights


def describe(preprocessing: Any, classes: Sequence[str] | None) -> dict[str, str]:
    """The metadata by which a safetensors file tells the model's test transform and its classes."""
    known = vars(preprocessing) if isinstance(preprocessing, Preprocessing) else None
    return {"augtta_model": json.dumps({"preprocessing": known, "classes": classes})}


def read_description(path: str | os.PathLike[str]) -> tuple[Preprocessing | None, list[str] | None]:
    """What `describe` saved in a checkpoint that can be read, if anything."""
    if Path(path).suffix.lower() != ".safetensors":
        return None, None
    with safetensors.safe_open(path, "pt") as file:
        text = (file.metadata() or {}).get("augtta_model", "{}")
    try:
        saved = json.loads(text)
        known: dict[str, Any] = {
            key: tuple(own) if isinstance(own, list) else own for key, own in (saved.get("preprocessing") or {}).items()
        }
        return Preprocessing(**known).override() if known else None, list(map(str, saved.get("classes") or ())) or None
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} has a broken description of its model ({error}).") from None
