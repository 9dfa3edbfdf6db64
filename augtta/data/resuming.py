"""Going on in mid-epoch with a loader that cannot save its own place."""

import contextlib
import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from augtta.data.sharding import draws_with_replacement, sampler_of, takes_another_sampler, with_samplers
from augtta.pipeline.stream import PrivateGenerator
from augtta.ranks import world


@dataclass(frozen=True)
class SamplerState:
    """What it takes to draw a pass's order again, and to know that it is the same."""

    rank: int
    generator: str | None
    """In hex, the state of PyTorch's generator before the sampler drew from it. None if it did not."""
    first_batch: int
    """A checksum of its indices."""


class ResumableLoader:
    """Runs passes over a loader, each from any batch. Of a DataLoader, the batches before that are never loaded."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self.indices = _ReplayingSampler(loader) if takes_another_sampler(loader) else None
        self._workers: Any = None
        """A DataLoader keeps its persistent workers in its iterator."""

    def batches(self, skip: int, shuffle: SamplerState | None) -> Iterator[Any]:
        """A pass without its first ``skip`` batches. ``shuffle`` is that of the pass which it goes on with."""
        if self.indices is None:
            return itertools.islice(self.loader, skip, None)
        self.indices.skip = skip
        self.indices.shuffle = shuffle
        name = "sampler" if self.loader.batch_sampler is None else "batch_sampler"
        own = with_samplers(self.loader, **{name: self.indices})
        own._iterator = self._workers
        batches = iter(own)
        self._workers = own._iterator
        return batches

    @property
    def shuffle(self) -> SamplerState | None:
        """That of the latest pass."""
        return None if self.indices is None else self.indices.shuffle

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workers": None}


class _ReplayingSampler:
    """Stands in for a DataLoader's batch sampler. It notes how an order comes about, or draws a noted one again."""

    def __init__(self, loader: Any) -> None:
        self._batches = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._sampler = sampler_of(loader)
        self.skip = 0
        self.shuffle: SamplerState | None = None

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        saved = self.shuffle
        rank = world()[0]
        own = getattr(self._sampler, "generator", None)
        generator = own if isinstance(own, torch.Generator) else torch.default_generator
        before = generator.get_state()
        replaying: Any = contextlib.nullcontext()
        replayed = saved is not None and saved.rank == rank and saved.generator is not None
        if saved and saved.generator and replayed:
            before = torch.frombuffer(bytearray.fromhex(saved.generator), dtype=torch.uint8)
            if generator is own:
                generator.set_state(before)
            else:
                replaying = PrivateGenerator(0, before)
        with replaying:
            batches = iter(self._batches)
            first = list(itertools.islice(batches, 1))
        drew = replayed or not torch.equal(before, generator.get_state())
        state = before.numpy().tobytes().hex() if drew else None
        self.shuffle = SamplerState(rank, state, zlib.crc32(repr(first).encode()))
        if saved is not None and not draws_with_replacement(self._sampler):
            _check_repeated(saved, self.shuffle, type(self._sampler).__name__)
        yield from itertools.islice(itertools.chain(first, batches), self.skip, None)


def _check_repeated(saved: SamplerState, now: SamplerState, sampler: str) -> None:
    if saved.rank != now.rank and now.generator:
        cause = f"it was saved on rank {saved.rank}, and each rank shuffles by itself. Save a state on each rank"
    elif saved.rank == now.rank and saved.first_batch != now.first_batch:
        cause = f"{sampler} does not give the same order again. Keep the data and the batch size, and seed it by epoch"
    else:
        return
    raise ValueError(f"The loader cannot go on in mid-epoch: {cause}; or call set_epoch to start another epoch.")
