"""The job for outputs that have no place in the image: classes, labels, numbers and embeddings."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from augtta.batch import ImageBatch
from augtta.devices import from_host, move, take_rows
from augtta.models.outputs import Outputs
from augtta.tta.cutting import MEMBER, SHAPE, Cuts, distinct
from augtta.tta.passes import Passes
from augtta.tta.setting import Setting
from augtta.tta.stopping import AUTO, Progress
from augtta.tta.tasks import Task

_FREE_ON_GPU = 16
"""A GPU takes about as long for this many pictures as for one, so a few images look some views ahead."""


class Vectors:
    """Keeps each picture's output, so that several settings share the pictures that they have in common."""

    def __init__(self, images: ImageBatch, settings: Sequence[Setting], task: Task, passes: Passes) -> None:
        self.images, self._settings, self._task = images, settings, task
        self._members = passes.members
        tables = [setting.rows(images.sizes, passes.normalized) for setting in settings]
        rows, places = distinct(np.concatenate([table.reshape(-1, table.shape[-1]) for table in tables]))
        ends = np.cumsum([table[..., 0].size for table in tables])
        self.cuts = Cuts(rows, images.sizes)
        self._slots: list[np.ndarray] = [
            own.reshape(t.shape[:3]) for own, t in zip(np.split(places, ends), tables, strict=False)
        ]
        """For each setting, the (B,S,M) pictures of its steps."""
        self._steps = [np.full(len(images), slots.shape[1]) for slots in self._slots]
        units = np.array([np.prod(member.preprocessing.size or (0,)) for member in passes.members])[rows[:, MEMBER]]
        self._costs = np.where(units, rows[:, SHAPE].prod(1) / units.clip(1), 1)
        self._stored: dict[Any, Tensor] = {}
        self.form: Outputs | None = None
        self.spent = 0.0
        """The cost of the pictures that ran."""

    @property
    def bytes_an_image(self) -> int:
        return sum(value.nbytes for value in self._stored.values()) // len(self.images)

    def wanted(self) -> Iterator[np.ndarray]:
        for wishes in itertools.zip_longest(*map(self._rounds, range(len(self._settings)))):
            yield np.concatenate([wish.ravel() for wish in wishes if wish is not None])

    def _rounds(self, number: int) -> Iterator[np.ndarray]:
        setting, slots = self._settings[number], self._slots[number]
        threshold, steps = setting.policy.threshold, slots.shape[1]
        active = np.arange(len(self.images))
        if threshold is None or steps == 1:
            yield slots
            return
        while threshold == AUTO and setting.spread.missing:
            measured, active = np.split(active, [setting.spread.missing])
            yield slots[measured]
            setting.spread.measure(take_rows(self._scores, slots[measured]))
            if not len(active):
                return
        rule = setting.spread if isinstance(threshold, str) else threshold
        progress = Progress(setting.weights, self._task.merge(setting.policy), rule, self.images.device)
        ahead = 1 if self.images.device.type == "cpu" else max(_FREE_ON_GPU // slots[:, 0].size, 1)
        for step in range(steps - 1):
            yield slots[active, step - step % ahead :][:, :ahead]
            stops = progress.add(step, take_rows(self._scores, slots[active, step])).cpu().numpy()
            self._steps[number][active[stops]] = step + 1
            active = active[~stops]
            if not len(active):
                return
            progress.keep(np.flatnonzero(~stops))
        yield slots[active]

    def receive(self, which: np.ndarray, output: Any, total: int, rows: slice) -> None:
        member = self._members[self.cuts.rows[which[0], MEMBER]]
        outputs, index = self._task.outputs(output, member), self._sent(which)
        self.form, self.spent = outputs.form(), self.spent + self._costs[which].sum()
        for key, given in outputs.tensors(total, rows).items():
            value = self._task.read(given, member) if key == outputs.main else given.float()
            name = "main" if key == outputs.main else ("other", key)
            if name not in self._stored:
                self._stored[name] = value.new_empty((len(self.cuts), *value.shape[1:]), device=self.images.device)
            if self._stored[name].shape[1:] != value.shape[1:]:
                raise ValueError(
                    f"Outputs of the shapes {tuple(self._stored[name].shape[1:])} and {tuple(value.shape[1:])} cannot "
                    "be merged. All views and members must give the same outputs."
                )
            self._stored[name][index] = move(value, self.images.device)

    @property
    def _scores(self) -> Tensor:
        return self._stored["main"]

    def _sent(self, array: np.ndarray, wide: bool = False) -> Tensor:
        narrow = array.dtype.kind == "f" and not wide
        return from_host(array, self.images.device, torch.float32 if narrow else None)

    def logits(self) -> Tensor:
        """(B,S,M,K) for the first setting, which must have run all of its steps."""
        return self._scores[self._sent(self._slots[0])]

    def costs(self) -> np.ndarray:
        """(B,S) what each of the first setting's steps costs by itself."""
        return self._costs[self._slots[0]].sum(2)

    def results(self, uncertain: bool) -> list[dict[Any, Any]]:
        """For each setting, the merged outputs by key, or if ``uncertain`` the fields of a prediction."""
        return [self._result(number, uncertain) for number in range(len(self._settings))]

    def _result(self, number: int, uncertain: bool) -> dict[Any, Any]:
        setting, slots, count = self._settings[number], self._slots[number], len(self.images)
        weights = setting.weights * (np.arange(slots.shape[1]) < self._steps[number][:, None])[..., None]
        weights = np.bincount(slots.ravel(), (weights / weights.sum((1, 2), keepdims=True)).ravel())
        used = np.flatnonzero(weights)
        index, owners, shares = self._sent(used), self.cuts.images[used], weights[used]
        merge = self._task.merge(setting.policy)
        terms = merge.terms(self._scores[index], uncertain)
        if not uncertain:
            assert self.form is not None
            others = {name[1]: value[index] for name, value in self._stored.items() if name != "main"}
            means = self._sums({self.form.main: terms["value"]} | others, owners, shares, count)
            return means | {self.form.main: merge.value(means[self.form.main])}
        fields = merge.finish(self._sums(terms, owners, shares, count))
        fields["views_used"] = self._sent(np.bincount(owners))
        fields["cost"] = self._sent(np.bincount(owners, self._costs[used]))
        if setting.policy.threshold is not None:
            unused = np.setdiff1d(slots, used)
            stopped = self._sent(np.bincount(self.cuts.images[unused], minlength=count) > 0)
            fields |= {name: fields[name].masked_fill(stopped, torch.nan) for name in ("entropy", "mutual_information")}
            fields["stopped"] = stopped
        if (members := slots.shape[2]) > 1 and "probs" in fields:
            member = self.cuts.rows[used, MEMBER]
            own = self._sums(
                {0: terms["value"]}, owners * members + member, shares / setting.weights.sum(0)[member], count * members
            )
            fields["member_probs"] = merge.value(own[0]).unflatten(0, (count, members))
        return fields

    def _sums(self, terms: dict[Any, Tensor], owners: np.ndarray, weights: np.ndarray, count: int) -> dict[Any, Tensor]:
        index, sums = self._sent(owners), {}
        for key, value in terms.items():
            scale = self._sent(weights, value.dtype == torch.float64).view(-1, *[1] * (value.ndim - 1))
            total = value.new_zeros(count, *value.shape[1:])
            # index_add_ sums in no fixed order on CUDA, and index_put_ on several CPU threads.
            sums[key] = (
                total.index_add_(0, index, value * scale)
                if value.is_cpu
                else total.index_put_((index,), value * scale, True)
            )
        return sums
