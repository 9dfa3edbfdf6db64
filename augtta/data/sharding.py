"""A DataLoader that gives each rank its own samples."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
)

from augtta.data.order import Order
from augtta.pipeline.stream import PrivateGenerator


class _Share:
    """A rank's part of a sampler: each item once if it is a fixed sequence, and else as many for every rank."""

    def __init__(self, sampler: Any, seed: int, rank: int, ranks: int) -> None:
        self._sampler, self._place, self.epoch = sampler, (rank, ranks), 0
        plain = type(sampler) is RandomSampler and not sampler.replacement and len(sampler) == len(sampler.data_source)
        self._pool = range(len(sampler)) if plain else sampler.indices if type(sampler) is SubsetRandomSampler else None
        fixed = isinstance(sampler, SequentialSampler | Sequence)
        self._order = Order(len(sampler), self._pool is not None, not fixed, seed)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return self._order.length(*self._place)

    def __iter__(self) -> Iterator[Any]:
        items = self._pool
        if items is None:
            with PrivateGenerator(int(self.epoch)):  # the same draws on all ranks, however they are seeded
                items = list(self._sampler)
        return (items[place] for place in self._order.indices(self.epoch, *self._place).tolist())


def knows_ranks(sampler: Any) -> bool:
    """Whether a sampler already gives each rank its own samples."""
    marks = ("rank", "num_replicas", "world_size", "process_index")
    return any(hasattr(sampler, mark) for mark in marks) or "distributed" in type(sampler).__name__.lower()


def share(loader: Any, seed: int, rank: int, ranks: int) -> tuple[Any, Any]:
    """The loader for this rank, and the sampler whose ``set_epoch`` it follows.

    A loader that already has a distributed sampler, or that has no indices to share, stays as it is.
    """
    batches = getattr(loader, "batch_sampler", None)
    sampler = getattr(batches, "sampler", None) or getattr(loader, "sampler", None)
    if (
        ranks == 1
        or not isinstance(loader, DataLoader)
        or isinstance(loader.dataset, IterableDataset)
        or any(map(knows_ranks, (loader, batches, sampler)))
    ):
        return loader, batches if hasattr(batches, "set_epoch") else sampler
    own = copy.copy(loader)
    if type(batches) is BatchSampler:
        part = _Share(sampler, seed, rank, ranks)
        replaced = {"sampler": part, "batch_sampler": BatchSampler(part, batches.batch_size, batches.drop_last)}
    else:
        part = _Share(sampler if batches is None else batches, seed, rank, ranks)
        replaced = {"sampler" if batches is None else "batch_sampler": part}
    vars(own).update(replaced, _iterator=None)  # DataLoader refuses these through setattr
    return own, part
