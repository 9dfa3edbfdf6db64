"""Keeping a run's best or latest checkpoints."""

import contextlib
import math
import operator
import os
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from augtta.files import replacing
from augtta.models.checkpoints.descriptions import ESSENTIALS, KeeperDescription
from augtta.models.preprocessing import Preprocessing, stated_input
from augtta.models.wrappers import unwrap
from augtta.ranks import world
from augtta.regularize.ensemble import Ensemble
from augtta.regularize.soups import with_weights
from augtta.regularize.watching import InputWatcher

_MARK = "augtta_keeper"
_VERSION = "1"


class CheckpointKeeper:
    """Saves weights to ``folder/step-N.safetensors``, whole or not at all, and keeps the ``keep`` best.

    Without scores it keeps the latest. It deletes only files that a keeper wrote, and under ``torch.distributed``
    only rank 0 writes.

    Args:
        mode: whether the best score is the ``max`` or the ``min``.
        resume: whether to go on with checkpoints that are in the folder already. Otherwise saving among them is
            refused, since a new run would delete an earlier one's.
        classes: the class names in index order. They are saved for `load_model` and the command line, with the
            model's test transform: what `set_preprocessing` gave it, or else the size of its latest training batch
            and the statistics of the `Pipeline` that made that batch.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        keep: int = 5,
        mode: str = "max",
        resume: bool = False,
        classes: Sequence[str] | None = None,
    ) -> None:
        if keep < 1 or mode not in ("max", "min"):
            raise ValueError(f'keep must be 1 or more, and mode "max" or "min", got {keep} and {mode!r}.')
        self.folder = Path(folder).expanduser()
        self.keep = keep
        self.mode = mode
        self._ours = resume
        self._classes = None if classes is None else list(map(str, classes))
        self._start_watching()

    def _start_watching(self) -> None:
        self._watcher = InputWatcher()
        weakref.finalize(self, self._watcher.close)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_watcher"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_watching()

    @property
    def paths(self) -> list[Path]:
        """The checkpoints in the folder, the best first."""
        notes = self._notes()
        return sorted(notes, key=lambda path: _rank(notes[path]), reverse=True)

    @property
    def best(self) -> Path:
        """The first of `paths`."""
        if not (paths := self.paths):
            raise ValueError(f"{self.folder} holds no checkpoints.")
        return paths[0]

    def _notes(self) -> dict[Path, dict[str, str]]:
        found = {}
        for path in self.folder.glob("step-*.safetensors"):
            with contextlib.suppress(safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
                found[path] = file.metadata() or {}
        return {path: notes for path, notes in found.items() if _MARK in notes}

    def save(self, model: nn.Module, step: int, score: float | None = None) -> None:
        """Add the weights of ``model`` under the number ``step``, then delete the worst checkpoints beyond ``keep``.

        ``score`` rates them, as an accuracy on validation data does.
        """
        if world()[0]:
            return
        step = operator.index(step)
        order = "latest" if score is None else self.mode
        notes = {
            _MARK: _VERSION,
            "step": str(step),
            "order": order,
            "score": repr(0.0 if score is None else float(score)),
        }
        path = self.folder / f"step-{step:08d}.safetensors"
        kept = self._notes()
        if (kept and not self._ours) or (path.exists() and path not in kept):
            raise FileExistsError(f"{self.folder} holds checkpoints already. Use a new folder, or pass resume=True.")
        if others := {own["order"] for own in kept.values()} - {order}:
            raise ValueError(
                f"{self.folder} keeps the {others.pop()} checkpoints, and this one is ranked by {order}. Use the same "
                "mode, and a score with every save or with none; or else another folder."
            )
        if path in kept and _rank(kept[path]) > _rank(notes):
            return
        state = unwrap(model).state_dict()
        if other := next((key for key, value in state.items() if not isinstance(value, Tensor)), None):
            raise ValueError(f"The state dict's {other} is not a tensor, which safetensors cannot hold.")
        notes |= self._describe(model).metadata()
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as file:
            copies = {key: value.to("cpu", copy=True).contiguous() for key, value in state.items()}  # tied weights too
            file.write(safetensors.torch.save(copies, notes))
            file.flush()
            os.fsync(file.fileno())  # on the disk before an older one goes
        self._ours = True
        for worse in self.paths[self.keep :]:
            worse.unlink()

    def _describe(self, model: nn.Module) -> KeeperDescription:
        stated = stated_input(model)
        seen = {name: value for name, value in self._watcher.input_of(model).items() if name not in stated}
        carried = Preprocessing.of(model)
        preprocessing = replace(carried, **seen) if "resize" in stated else carried.override(**seen)
        assumed = [name for name in ESSENTIALS if name not in stated and name not in seen]
        return KeeperDescription(preprocessing, self._classes, assumed)

    def ensemble(self, model: nn.Module) -> Ensemble:
        """A copy of ``model`` for each checkpoint, with the input that the checkpoint records."""
        return Ensemble(with_weights(model, path) for path in self.paths or [self.best])


def _rank(notes: dict[str, str]) -> tuple[float, int]:
    score = float(notes["score"]) * (-1 if notes["order"] == "min" else 1)
    return -math.inf if math.isnan(score) else score, int(notes["step"])
