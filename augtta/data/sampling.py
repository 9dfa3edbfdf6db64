"""The batches of an `ImageLoader`'s epoch: in order, shuffled, balanced, or as a sampler has them."""

import itertools
import operator
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from augtta.checks import is_count, require
from augtta.data.order import Order, shares
from augtta.data.sharding import in_fixed_order, is_distributed, seeded_draw
from augtta.ranks import agrees_with_other_ranks, place_in_data

_COMPARISON_IDS = itertools.count()
_ORDERLESS = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)
"""Samplers for which it does not matter which samples are neighbours."""


@dataclass(frozen=True)
class Epoch:
    """A rank's batches.

    They hold turns: a sample's index, plus the number of samples for each time that it has come before in the epoch.
    Draws are keyed by these, so a sample that comes twice is augmented in two ways.
    """

    batches: list[np.ndarray]
    checksum: int = 0
    """Of what the sampler gave, by which a resumed loop knows that it has the same."""


class Sampling:
    """See `ImageLoader` for the arguments."""

    def __init__(
        self,
        order: Order,
        batch_size: int,
        drop_last: bool,
        shard: bool | None,
        sampler: Any = None,
        repeats: int = 1,
        labels: Any = None,
    ) -> None:
        self._balanced = isinstance(sampler, str) and sampler == "balanced"
        reusable = isinstance(sampler, Iterable) and not isinstance(sampler, str | Iterator)
        require(
            ("sampler", sampler, sampler is None or self._balanced or reusable, '"balanced", a Sampler or a list'),
            ("repeats", repeats, is_count(repeats), "1 or more"),
        )
        if reusable and order.shuffle:
            raise ValueError("The sampler decides the order, so leave out shuffle=True.")
        if repeats > 1 and not order.shuffle and (sampler is None or in_fixed_order(sampler)):
            raise ValueError("repeats= leaves out other images in each epoch, so it needs shuffle=True or a sampler.")
        if self._balanced and not (isinstance(labels, Tensor) and labels.ndim == 1 and not labels.is_floating_point()):
            raise ValueError(
                'sampler="balanced" needs one class for each image. Pass label_type="class" if floats such as 1.0 are '
                "classes, or else a WeightedRandomSampler."
            )
        self.order = order
        self.sampler = sampler
        self.repeats = repeats
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.is_distributed = is_distributed(sampler) or is_distributed(getattr(sampler, "sampler", None))
        """Whether the sampler gives each rank its own part."""
        self.shard = False if self.is_distributed else shard
        self._labels = labels
        self._comparison_id = next(_COMPARISON_IDS) if self.shard and sampler is not None else None
        self._states_loaded = 0
        self._drawn: tuple[Any, Epoch] | None = None

    def reseed(self, seed: int) -> None:
        """Take the seed of a loaded state."""
        self._states_loaded += 1
        self.order = replace(self.order, seed=seed)

    def steps(self, epoch: int) -> int:
        """How many batches this rank gets."""
        if self.sampler is not None:
            return len(self.epoch(epoch).batches)
        length = self.order.length(*place_in_data(self.shard))
        return length // self.batch_size if self.drop_last else -(-length // self.batch_size)

    def epoch(self, epoch: int) -> Epoch:
        """A sampler is asked once for each epoch, so that its order does not depend on who asks for a length."""
        place = place_in_data(self.shard)
        if self.sampler is None:
            return Epoch(self._batched(self.order.indices(epoch, *place)))
        case = (epoch, place, self.order.seed, self.batch_size, self.drop_last)
        if self._drawn is None or self._drawn[0] != case:
            self._drawn = case, self._sampled(epoch, *place)
        return self._drawn[1]

    def _batched(self, turns: np.ndarray) -> list[np.ndarray]:
        if self.repeats > 1:  # as many as before, and a sample's copies side by side, so that one decode serves them
            earlier, indices = np.divmod(turns, self.order.count)
            copies = indices[:, None] + (earlier[:, None] * self.repeats + np.arange(self.repeats)) * self.order.count
            turns = copies.ravel()[: len(turns)]
        end = len(turns) - len(turns) % self.batch_size * self.drop_last
        return [turns[start : start + self.batch_size] for start in range(0, end, self.batch_size)]

    def _sampled(self, epoch: int, rank: int, ranks: int) -> Epoch:
        indices, lengths = (self._balanced_draw(epoch), None) if self._balanced else self._draw(epoch)
        checksum = zlib.crc32(indices.tobytes())
        subject = f"loader {self._comparison_id}, loaded {self._states_loaded} times, epoch {epoch}"
        if ranks > 1 and not agrees_with_other_ranks(subject, str(checksum)):
            raise ValueError(
                "With shard=True, the sampler must draw alike on all ranks, but it does not. Give the ImageLoader, and "
                "any generator of the sampler's own, the same seed on all ranks; or pass shard=False."
            )
        if lengths is not None:
            if self.repeats > 1:
                raise ValueError("The sampler gives whole batches, so it takes no repeats=.")
            batches = np.split(self._turns(indices), np.cumsum(lengths)[:-1])
            own = replace(self.order, count=len(batches), shuffle=False).indices(epoch, rank, ranks)
            return Epoch([batches[number] for number in own], checksum)
        if self.order.even:
            indices = np.resize(indices, -(-len(indices) // ranks) * ranks)
        if self._balanced or type(self.sampler) in _ORDERLESS:
            takers = _mostly_owners(shares(self.order.count, ranks)[indices], ranks)
        else:
            takers = _by_batches(len(indices), self.batch_size, ranks)
        return Epoch(self._batched(self._turns(indices)[takers == rank]), checksum)

    def _turns(self, indices: np.ndarray) -> np.ndarray:
        return indices + self.order.count * _times_before(indices)

    def _draw(self, epoch: int) -> tuple[np.ndarray, list[int] | None]:
        """The sampler's indices, and for a batch sampler the length of each batch."""
        for sampler in (self.sampler, getattr(self.sampler, "sampler", None)):
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)  # type: ignore[union-attr]
                break
        items = seeded_draw(self.sampler, self.order.seed, epoch)
        if not items:
            raise ValueError("The sampler gives no samples.")
        lengths = [len(batch) for batch in items] if np.ndim(items[0]) else None
        flat = list(itertools.chain(*items)) if lengths else items
        if isinstance(flat[0], bool | np.bool_):
            raise TypeError("The sampler gives True and False, where indices were expected. Use np.flatnonzero.")
        indices = np.fromiter(map(operator.index, flat), np.int64)
        if len(outside := indices[(indices < 0) | (indices >= self.order.count)]):
            raise ValueError(f"The sampler gives the index {outside[0]}, but there are {self.order.count} images.")
        return indices, lengths

    def _balanced_draw(self, epoch: int) -> np.ndarray:
        """As many samples of each class. None comes again before all of its class have come."""
        random = np.random.default_rng([self.order.seed, epoch])
        labels = self._labels.numpy()
        shuffled = random.permutation(len(labels))
        by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
        _, starts, counts = np.unique(labels[by_class], return_index=True, return_counts=True)
        classes = random.permutation(np.resize(random.permutation(len(counts)), len(labels)))
        return by_class[starts[classes] + _times_before(classes) % counts[classes]]


def _times_before(values: np.ndarray) -> np.ndarray:
    """For each value, how often it has come earlier."""
    order = np.argsort(values, kind="stable")
    times = np.empty(len(values), np.int64)
    times[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return times


def _mostly_owners(owners: np.ndarray, ranks: int) -> np.ndarray:
    """Equal parts, in which a sample goes to the rank that has it in its cache unless that rank's part is full."""
    parts = np.bincount(np.arange(len(owners)) % ranks, minlength=ranks)
    surplus = _times_before(owners) >= parts[owners]
    takers = owners.copy()
    takers[surplus] = np.repeat(np.arange(ranks), parts - np.bincount(owners[~surplus], minlength=ranks))
    return takers


def _by_batches(count: int, batch_size: int, ranks: int) -> np.ndarray:
    """Equal parts, in which neighbours stay together, since a sampler may have grouped them."""
    places = np.arange(count)
    whole_rounds = count - count % (batch_size * ranks)
    return np.where(places < whole_rounds, places // batch_size, places) % ranks
