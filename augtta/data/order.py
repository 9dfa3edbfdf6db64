"""Which samples a rank sees, and in what order."""

from dataclasses import dataclass

import numpy as np

from augtta.ranks import world


@dataclass(frozen=True)
class Order:
    """A rank keeps the same samples in every epoch, so that its cache stays useful, and shuffles among them."""

    count: int
    shuffle: bool
    even: bool
    """Whether all ranks get as many, a short one by repeating one of its own. If not, each sample comes once."""
    seed: int = 0

    def length(self, rank: int, ranks: int) -> int:
        """How many samples the rank gets."""
        return -(-self.count // ranks) if self.even else len(range(rank, self.count, ranks))

    def indices(self, epoch: int, rank: int, ranks: int) -> np.ndarray:
        """The rank's samples for one epoch."""
        if self.even and self.count < ranks:
            raise ValueError(f"{self.count} samples cannot be shared among {ranks} ranks.")
        own = np.arange(rank, self.count, ranks)
        if self.shuffle:
            if ranks > 1:
                own = _dealing_order(self.count)[own]
            own = np.random.default_rng([self.seed, epoch, rank]).permutation(own)
        return np.resize(own, self.length(rank, ranks))


def _dealing_order(count: int) -> np.ndarray:
    """With a seed of its own, so that the shares never overlap, however the ranks are seeded."""
    return np.random.default_rng(0).permutation(count)


def shares(count: int, ranks: int) -> np.ndarray:
    """For each sample, the rank that has it in a shuffled order."""
    owners = np.empty(count, np.int64)
    owners[_dealing_order(count)] = np.arange(count) % ranks
    return owners


def check_same_seed(saved_rank: int, saved_seed: int, own_seed: int | None, owner: str) -> None:
    """Refuse to go on in mid-epoch from another rank's state, unless the ranks shuffle by one seed."""
    if saved_rank != world()[0] and saved_seed != own_seed:
        raise ValueError(
            f"The state is from mid-epoch on rank {saved_rank}, whose seed is not this rank's, so this rank's order is "
            f"unknown. Give the {owner} the same seed= on all ranks, save a state on each, or use set_epoch."
        )
