"""A DataLoader that gives each rank its own part of the samples."""

import copy
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from augtta.data.order import Order
from augtta.pipeline.stream import PrivateGenerator
from augtta.ranks import agrees_with_other_ranks, place_in_data, world

_COMPARISON_IDS = itertools.count()
"""Samplers whose draws are compared get the same number on all ranks, since all ranks use them."""


class ShardedSampler:
    """A rank's part of a sampler: each item once if it is a fixed sequence, and else as many for every rank."""

    def __init__(self, sampler: Any, seed: int, rank: int, ranks: int) -> None:
        self.epoch = 0
        self.replacement = draws_with_replacement(sampler)
        self._sampler = sampler
        self._place = (rank, ranks)
        self._shuffled = _shuffled_items(sampler)
        self._in_fixed_order = in_fixed_order(sampler)
        self._seed = seed
        self._compares_draws = not (self._in_fixed_order or self.replacement or self._shuffled is not None)
        self._comparison_id = next(_COMPARISON_IDS) if self._compares_draws else None
        self._draws = itertools.count()

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)

    def _order(self) -> Order:
        seed = _with_own_seed(self._seed, self._sampler)
        return Order(len(self._sampler), self._shuffled is not None, not self._in_fixed_order, seed)

    def __len__(self) -> int:
        return self._order().length(*self._place)

    def __iter__(self) -> Iterator[Any]:
        if self._shuffled is not None:  # a rank's items are fixed, so the ranks need not shuffle alike
            items = self._shuffled
        elif self._compares_draws:
            items = self._common_draw()
        else:
            items = list(self._sampler)
        for place in self._order().indices(self.epoch, *self._place).tolist():
            yield items[place]

    def _common_draw(self) -> list[Any]:
        """The sampler's items under one seed. Parts of different draws would overlap, so the ranks compare them."""
        sampler = self._sampler
        items = seeded_draw(sampler, self._seed, self.epoch)
        digest = hashlib.sha256(repr(items).encode()).hexdigest()
        if not agrees_with_other_ranks(f"sampler {self._comparison_id}, draw {next(self._draws)}", digest):
            raise ValueError(
                f"With shard=True, {type(sampler).__name__} must draw alike on all ranks, but it does not. Give the "
                "Pipeline, and any generator of the sampler's own, the same seed on all ranks; or pass shard=False."
            )
        return items


def seeded_draw(sampler: Any, seed: int, epoch: int) -> list[Any]:
    """The sampler's items, with all that it draws from PyTorch's generators decided by the seed and the epoch."""
    seed = int(np.random.SeedSequence([_with_own_seed(seed, sampler), epoch]).generate_state(1)[0])
    with PrivateGenerator(seed):
        return list(_reseeded(sampler, seed))


def _with_own_seed(seed: int, sampler: Any) -> int:
    generator = getattr(sampler, "generator", None)
    return seed ^ generator.initial_seed() if isinstance(generator, torch.Generator) else seed


def _reseeded(sampler: Any, seed: int) -> Any:
    """A copy with a new generator, if it or the sampler within it has one."""
    if isinstance(getattr(sampler, "generator", None), torch.Generator):
        sampler = copy.copy(sampler)
        sampler.generator = torch.Generator().manual_seed(seed)
    elif type(sampler) is BatchSampler:
        sampler = BatchSampler(_reseeded(sampler.sampler, seed), sampler.batch_size, sampler.drop_last)
    return sampler


def in_fixed_order(sampler: Any) -> bool:
    """Whether it is known to yield the same in every epoch."""
    if type(sampler) is BatchSampler:
        return in_fixed_order(sampler.sampler)
    listed = isinstance(sampler, Sequence | np.ndarray | torch.Tensor) and not isinstance(sampler, str)
    return listed or type(sampler) is SequentialSampler


def _shuffled_items(sampler: Any) -> Sequence[Any] | None:
    """What a sampler yields once each in a random order, if it is known to do just that."""
    if type(sampler) is SubsetRandomSampler:
        return sampler.indices
    if type(sampler) is RandomSampler and not sampler.replacement and len(sampler) == len(sampler.data_source):
        return range(len(sampler))
    return None


def draws_with_replacement(sampler: Any) -> bool:
    """Whether each index is an independent draw, so that no rank and no step depends on another."""
    return type(sampler) in (RandomSampler, WeightedRandomSampler, ShardedSampler) and sampler.replacement


def is_distributed(sampler: Any) -> bool:
    """Whether a sampler says, as DistributedSampler does, that it serves one of several ranks."""
    return hasattr(sampler, "num_replicas")


def sampler_of(loader: Any) -> Any:
    """The sampler that a loader's order comes from, and whose ``set_epoch`` it follows."""
    batches = getattr(loader, "batch_sampler", None)
    if hasattr(batches, "set_epoch"):
        return batches
    return getattr(batches, "sampler", getattr(loader, "sampler", None))


def has_indices(loader: Any) -> bool:
    """Whether a loader is a DataLoader over a data set that is read by index."""
    return isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)


def takes_another_sampler(loader: Any) -> bool:
    """Whether `with_samplers` has an effect. A subclass with a loop of its own may have taken its indices already."""
    return has_indices(loader) and type(loader).__iter__ is DataLoader.__iter__


def with_samplers(loader: DataLoader, **samplers: Any) -> DataLoader:
    """A copy with another ``sampler`` or ``batch_sampler``, which DataLoader refuses through setattr."""
    own = copy.copy(loader)
    vars(own).update(samplers, _iterator=None)
    return own


def shard_loader(loader: Any, shard: bool | None, seed: int) -> Any:
    """The loader for this rank; see `wrap` for ``shard``."""
    batches = getattr(loader, "batch_sampler", None)
    if world()[1] == 1 or shard is False or is_distributed(batches) or is_distributed(sampler_of(loader)):
        return loader
    if shard is None and not has_indices(loader):
        return loader
    place = place_in_data(shard)
    if not takes_another_sampler(loader):
        raise ValueError(
            f"shard=True divides the indices of a plain DataLoader, and this {type(loader).__name__} has none to "
            "divide. Have its sampler or its data set give each rank its own samples, and pass shard=False."
        )
    if batches is None:
        return with_samplers(loader, sampler=ShardedSampler(loader.sampler, seed, *place))
    if type(batches) is not BatchSampler:
        return with_samplers(loader, batch_sampler=ShardedSampler(batches, seed, *place))
    part = ShardedSampler(batches.sampler, seed, *place)
    return with_samplers(loader, sampler=part, batch_sampler=BatchSampler(part, batches.batch_size, batches.drop_last))
