"""Keeping a run's best or latest checkpoints."""

import math
import os
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from augtta.files import replacing
from augtta.ranks import world
from augtta.regularize.ensemble import Ensemble
from augtta.regularize.soups import with_weights
from augtta.wrappers import unwrap

_MARK, _VERSION = "augtta_keeper", "1"


class CheckpointKeeper:
    """Saves weights to ``folder/step-N.safetensors``, whole or not at all, and keeps the ``keep`` best.

    Without scores it keeps the latest. It deletes only files that a keeper wrote, and under ``torch.distributed``
    only rank 0 writes.

    Args:
        mode: whether the best score is the ``max`` or the ``min``.
        resume: whether to go on with checkpoints that are in the folder already. Otherwise saving among them is
            refused, since a new run would delete an earlier one's.
    """

    def __init__(self, folder: str | os.PathLike[str], keep: int = 5, mode: str = "max", resume: bool = False) -> None:
        if keep < 1 or mode not in ("max", "min"):
            raise ValueError(f'keep must be 1 or more, and mode "max" or "min", got {keep} and {mode!r}.')
        self.folder, self.keep, self.mode, self._ours = Path(folder).expanduser(), keep, mode, resume

    @property
    def paths(self) -> list[Path]:
        """The checkpoints in the folder, the best first."""
        ranks = {}
        for path in self.folder.glob("step-*.safetensors"):
            try:
                with safetensors.safe_open(path, "pt") as file:
                    notes = file.metadata() or {}
            except safetensors.SafetensorError:
                continue
            if _MARK in notes:
                score = float(notes.get("score", "nan")) * (1 if self.mode == "max" else -1)
                ranks[path] = -math.inf if math.isnan(score) else score, int(notes["step"])
        return sorted(ranks, key=ranks.__getitem__, reverse=True)

    def save(self, model: nn.Module, step: int, score: float | None = None) -> None:
        """Add the model's weights, then delete the worst checkpoints beyond ``keep``."""
        if world()[0]:
            return
        path, kept = self.folder / f"step-{step:08d}.safetensors", self.paths
        if (kept and not self._ours) or (path.exists() and path not in kept):
            raise FileExistsError(f"{self.folder} holds checkpoints already. Use a new folder, or pass resume=True.")
        state = unwrap(model).state_dict()
        if other := next((key for key, value in state.items() if not isinstance(value, Tensor)), None):
            raise ValueError(f"The state dict's {other} is not a tensor, which safetensors cannot hold.")
        notes = {_MARK: _VERSION, "step": str(step)} | ({} if score is None else {"score": repr(float(score))})
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft, draft.open("wb") as file:
            copies = {key: value.to("cpu", copy=True).contiguous() for key, value in state.items()}  # tied weights too
            file.write(safetensors.torch.save(copies, notes))
            file.flush()
            os.fsync(file.fileno())  # on the disk before an older one goes
        self._ours = True
        for worse in self.paths[self.keep :]:
            worse.unlink()

    def ensemble(self, model: nn.Module) -> Ensemble:
        """A copy of ``model`` for each checkpoint."""
        if not (paths := self.paths):
            raise ValueError(f"{self.folder} holds no checkpoints.")
        return Ensemble(with_weights(model, path) for path in paths)
