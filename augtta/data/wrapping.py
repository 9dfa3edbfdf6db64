"""`wrap`: augment what an existing loader yields, on the device."""

import copy
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from augtta.batch import ImageBatch
from augtta.data.order import check_same_seed
from augtta.data.orientation import DrawnOn, check_drawn_on
from augtta.data.resuming import ResumableLoader, SamplerState
from augtta.data.samples import Decoding, open_sample
from augtta.data.sharding import ShardedSampler, is_distributed, sampler_of, shard_loader
from augtta.data.sources.files import FileSource
from augtta.data.transfer import copied, map_leaves, record_streams, send
from augtta.data.views import Pipelines, join_views, run_views, units_of, views_of
from augtta.data.workers import Decoded, Workers, by_roles, prefetched
from augtta.models.outputs import rebuild
from augtta.pipeline.clips import Clips
from augtta.pipeline.core import Pipeline
from augtta.pipeline.roles import Keys, assign_roles, tuple_roles, with_defaults
from augtta.ranks import Device, resolve_device, world

_ENCODED = bytes | bytearray | memoryview


def wrap(
    loader: Iterable[Any],
    pipeline: Pipelines,
    device: Device = None,
    keys: Sequence[str | None] | Keys | None = None,
    shard: bool | None = None,
    drawn_on: DrawnOn = None,
) -> "Wrapped":
    """A loader whose batches are on ``device`` and augmented there.

    Args:
        loader: a DataLoader or any iterable of tuples, dicts or bare images. Images and masks may be encoded bytes.
        pipeline: a `Pipeline`, or a list of them. Each item that they change is then a list of views.
        device: None is CUDA if there is one.
        keys: each tuple item's role, or a mapping from dict keys to roles. By default a tuple is (image, label).
        shard: with several ranks, True gives each its part of a DataLoader that all of them hold and run, and False
            gives each all of its own. It must be given, but for an iterable or a distributed sampler.
        drawn_on: ``upright`` or ``stored``, for an encoded mask of a photo that EXIF turns, if its size does not tell.
    """
    check_drawn_on(drawn_on)
    return Wrapped(loader, pipeline, device, (keys,) if isinstance(keys, str) else keys, shard, drawn_on)


class _WrapperEpoch(int):
    """An epoch that the wrapper gave a sampler. By its identity, the same number from the user is told apart."""


class _EpochRelay:
    """Stands in for a sampler, and passes ``set_epoch`` on to the wrapper."""

    def __init__(self, sampler: Any, set_epoch: Callable[[int], None]) -> None:
        self._sampler = sampler
        self.set_epoch = set_epoch

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sampler)

    def __len__(self) -> int:
        return len(self._sampler)


class Wrapped:
    """See `wrap`. Each pass is a new epoch, and other attributes are the loader's."""

    def __init__(
        self,
        loader: Any,
        pipeline: Pipelines,
        device: Device,
        keys: Sequence[str | None] | Keys | None,
        shard: bool | None,
        drawn_on: DrawnOn = None,
    ) -> None:
        self._drawn_on = drawn_on
        self._device = device
        self._keys = keys
        self._shard = shard
        self._order_seed: int | None = None
        self._sampler_epoch: Any = 0  # as the wrapper last saw it
        self._batches_yielded = 0
        """The batches that the loop has had of the pass under way."""
        self._saved_sampler_state: SamplerState | None = None
        self._resuming = False
        self._left_early = False
        self._views = views_of(pipeline)
        self._pipeline = pipeline
        self.loader = loader

    @property
    def loader(self) -> Any:
        """The loader that was wrapped. Another may be assigned, and runs from the next pass."""
        return self._loader

    @loader.setter
    def loader(self, loader: Any) -> None:
        self._loader = loader
        self._rank_loaders: dict[tuple[int, int], ResumableLoader] = {}

    @property
    def pipeline(self) -> Pipelines:
        """Another may be assigned, and goes on at the same epoch and step."""
        return self._pipeline

    @pipeline.setter
    def pipeline(self, pipeline: Pipelines) -> None:
        views = views_of(pipeline)
        if units_of(views) != units_of(self._views):
            raise ValueError("The new pipeline has other units. Wrap the loader again.")
        views[0].set_epoch(*self._first.position)
        self._views = views
        self._pipeline = pipeline

    @property
    def _first(self) -> Pipeline:
        """Its position is the loop's."""
        return self._views[0]

    def _rank_loader(self) -> ResumableLoader:
        """This rank's loader. The process group may be younger than the wrapper."""
        if (place := world()) not in self._rank_loaders:
            if self._order_seed is None:
                self._order_seed = int(self._first.get_extra_state()[0])
            self._rank_loaders[place] = ResumableLoader(shard_loader(self.loader, self._shard, self._order_seed))
            if getattr(sampler_of(self._rank_loaders[place].loader), "epoch", 0) == 0:  # which is no word from the user
                self._sampler_epoch = 0
        return self._rank_loaders[place]

    def _loader_and_sampler(self) -> tuple[Any, Any]:
        loader = self._rank_loader().loader
        return loader, sampler_of(loader)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "_rank_loaders" not in vars(self):
            raise AttributeError(name)
        return getattr(self._loader_and_sampler()[0], name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or hasattr(type(self), name) or not hasattr(self.loader, name):
            super().__setattr__(name, value)
            return
        for loader in (self.loader, *(part.loader for part in self._rank_loaders.values())):
            setattr(loader, name, value)

    def __len__(self) -> int:
        return len(self._loader_and_sampler()[0])

    @property
    def batch_sampler(self) -> Any:
        """The loader's. Lightning tells the epoch only to samplers, so where none would listen, this one does."""
        loader, sampler = self._loader_and_sampler()
        own = getattr(loader, "batch_sampler", None)
        if hasattr(sampler, "epoch"):
            return own
        own = SimpleNamespace() if own is None else copy.copy(own)
        own.sampler = _EpochRelay(getattr(own, "sampler", ()), self.set_epoch)
        return own

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch, for the draws, the sampler and the data set."""
        if not (self._resuming and epoch == self._first.position[0]):
            self._first.set_epoch(int(epoch))
            self._resuming = False
            self._batches_yielded = 0
        loader, sampler = self._loader_and_sampler()
        for part in (sampler, loader, getattr(loader, "dataset", None)):
            if part is not None and hasattr(part, "set_epoch"):
                part.set_epoch(_WrapperEpoch(epoch) if part is sampler else int(epoch))
        self._sampler_epoch = getattr(sampler, "epoch", 0)

    def state_dict(self) -> dict[str, Any]:
        """Where the loop stands, counting the batches that it has been given."""
        part = self._rank_loader()
        state = {"version": 1, "pipeline": self._first.get_extra_state().tolist(), "order_seed": self._order_seed}
        if len(self._views) > 1:
            state["other_seeds"] = [int(view.get_extra_state()[0]) for view in self._views[1:]]
        if hasattr(self.loader, "state_dict"):
            return state | {"loader": part.loader.state_dict()}
        given = 0 if self._batches_yielded == _length(part.loader) else self._batches_yielded
        shuffle = self._saved_sampler_state if self._resuming else part.shuffle
        return state | {
            "given": given,
            "ranks": world()[1],
            "shuffle": asdict(shuffle) if given and shuffle else None,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from there, with the batches that the saved loop would have got."""
        other_seeds = state.get("other_seeds", [])
        if state.get("version") != 1 or "pipeline" not in state or len(other_seeds) != len(self._views) - 1:
            raise ValueError(
                f"The state is not that of a wrapped loader with {len(self._views)} pipelines, in format version 1."
            )
        seed, _, step = state["pipeline"]
        shuffle = SamplerState(**state["shuffle"]) if state.get("shuffle") else None
        if state.get("given") and state["ranks"] != world()[1]:
            raise ValueError(
                f"The state is from mid-epoch on {state['ranks']} ranks, but there are {world()[1]}. "
                "Use set_epoch to start an epoch anew."
            )
        if shuffle and isinstance(self._loader_and_sampler()[1], ShardedSampler):
            check_same_seed(shuffle.rank, state["order_seed"], self._order_seed, "Pipeline")
        for view, other_seed in zip(self._views[1:], other_seeds, strict=True):
            view.set_extra_state(torch.tensor([other_seed, 0, 0]))
        self._first.set_extra_state(torch.tensor(state["pipeline"]))
        if self._order_seed != state.get("order_seed", seed):
            self._order_seed = state.get("order_seed", seed)
            self._rank_loaders.clear()
        loader, sampler = self._loader_and_sampler()
        self._sampler_epoch = getattr(sampler, "epoch", 0)
        self._saved_sampler_state = shuffle
        self._left_early = False
        if "loader" in state:
            loader.load_state_dict(state["loader"])
            self._batches_yielded = 0
        else:  # release 0.2.0 saved only the pipeline's step
            self._batches_yielded = state.get("given", step if step < (_length(loader) or 0) else 0)
        self._resuming = "loader" in state or self._batches_yielded > 0

    def __iter__(self) -> Iterator[Any]:
        loader, sampler = self._loader_and_sampler()
        epoch, step = self._first.position
        sampler_epoch = getattr(sampler, "epoch", self._sampler_epoch)
        if sampler_epoch is not self._sampler_epoch:  # the user has called sampler.set_epoch
            self.set_epoch(sampler_epoch)
        elif not (self._left_early and is_distributed(sampler)):  # one rank's look at a batch must not put it ahead
            self.set_epoch(epoch + (step > 0 and not self._resuming))
        if not self._resuming:
            self._batches_yielded = 0
        batches = self._rank_loader().batches(
            self._batches_yielded, self._saved_sampler_state if self._resuming else None
        )
        device = resolve_device(self._device)
        try:
            first = list(itertools.islice(batches, 1))
        except (TypeError, RuntimeError) as error:
            if getattr(loader, "collate_fn", None) is default_collate and re.search(
                "collate|equal size|resizable", str(error)
            ):
                error.add_note("For PIL images or mixed sizes, give the DataLoader collate_fn=augtta.collate.")
            raise
        self._resuming = False
        self._left_early = True
        # Other iterables may fill one buffer again and again, and one that saves its position must not run ahead.
        may_run_ahead = isinstance(loader, DataLoader) and loader.num_workers > 0
        may_run_ahead = may_run_ahead or any(
            _encoded_files(item) for batch in first for item in self._items_and_roles(batch)[0].values()
        )
        with Workers(device, decoding=Decoding(units=units_of(self._views))) as workers:
            started = (self._start(batch, workers, device) for batch in itertools.chain(iter(first), batches))
            del first
            for finish in prefetched(started, int(may_run_ahead and not hasattr(loader, "state_dict"))):
                batch = finish()
                self._batches_yielded += 1
                yield batch
                del batch  # before the next is made
        self._batches_yielded = 0
        self._left_early = False

    def _start(self, batch: Any, workers: Workers, device: torch.device) -> Callable[[], Any]:
        """Set the batch's pixels on their way. Boxes and keypoints stay on the host, where they are mapped."""
        items, keys = self._items_and_roles(batch)
        arriving: dict[Any, Callable[[], Any]] = {}
        if any(map(_encoded_files, items.values())):  # the next batch will be taken before this one is done
            items = copied(items)
        roles = assign_roles(items, keys)
        for key, role in roles.items():
            value = items[key]
            if role in ("image", "image2") and (files := _encoded_files(value)):
                arriving[key] = functools.partial(
                    _all_decoded, workers.submit(np.arange(len(files)), FileSource(files))
                )
            elif role == "mask" and (files := _encoded_files(value)):
                images: Any = next((items[other] for other, own in roles.items() if own == "image"), [])
                arriving[key] = self._start_masks(files, images, workers)
            elif role in ("image", "image2", "mask", "instance_masks"):
                if role == "image" and getattr(value, "ndim", 4) < 4:
                    raise ValueError(f"A batch of images must be (B,C,H,W), but item {key!r} is {tuple(value.shape)}.")
                if role.startswith("image") and not (isinstance(value, Tensor) or Clips.of(value)):
                    value = ImageBatch.of(value)
                arriving[key] = _start_sending(value, workers, device)

        def finish() -> Any:
            given = items | record_streams({key: wait() for key, wait in arriving.items()})
            epoch, step = self._first.position
            size = getattr(self.loader, "batch_size", None)
            samples = step * size + np.arange(size) if isinstance(size, int) else None  # so the draws are ImageLoader's
            results = run_views(self._views, lambda view: view(given, keys), (epoch, step), samples, world()[0])
            self._first.set_epoch(epoch, step + 1)
            labels = [key for key, role in roles.items() if role == "label"]
            out = send(
                join_views(results, given, labels) if isinstance(self.pipeline, Sequence) else results[0], device
            )
            if isinstance(batch, Mapping):
                return out
            if len(out) > len(items):  # padding has added the mask of real pixels
                return tuple(out.values())
            return out[0] if _is_bare(batch, self.loader) else rebuild(type(batch), list(out.values()))

        return finish

    def _start_masks(self, files: list[Any], images: Any, workers: Workers) -> Callable[[], list[Tensor]]:
        """Set encoded masks decoding. Each is laid on its image, which EXIF may turn."""
        images = _encoded_files(images) or [
            torch.empty(1, 1, 1).expand(1, *size) for size in ImageBatch.of(images).sizes.tolist()
        ]
        if len(files) != len(images):
            raise ValueError(f"The batch has {len(files)} masks for {len(images)} images.")
        source = FileSource(images, masks=files, drawn_on=self._drawn_on)
        decoding = Decoding(units=units_of(self._views))
        tasks = [workers.run(open_sample, source, index, decoding) for index in range(len(files))]
        return lambda: by_roles([task.result()[1] for task in tasks])["mask"]

    def _items_and_roles(self, batch: Any) -> tuple[dict[Any, Any], Keys | None]:
        mixes = next((view.mixes for view in self._views if view.mixes), None)
        if mixes and getattr(self.loader, "batch_size", None) == 1:
            raise ValueError(f"{mixes} mixes the samples of a batch, so batch_size must be above 1.")
        bare = _is_bare(batch, self.loader)
        items = dict(batch) if isinstance(batch, Mapping) else dict(enumerate([batch] if bare else batch))
        if isinstance(self._keys, Mapping) or (self._keys is None and isinstance(batch, Mapping)):
            return items, with_defaults(items, self._keys, self._first.roles)
        if self._keys is not None and len(self._keys) > len(items):
            raise ValueError(f"keys= has {len(self._keys)} roles, but a batch has only {len(items)} items.")
        if self._keys is None:
            return items, tuple_roles(items, mixes)
        return items, dict(zip(items, self._keys or ["image"], strict=False))


def _length(loader: Any) -> int | None:
    try:
        return len(loader)
    except TypeError:
        return None


def _is_bare(batch: Any, loader: Any) -> bool:
    """Whether a batch is images alone, and not a tuple of items. DataLoader makes lists of tuples."""
    if isinstance(batch, list):
        if getattr(loader, "collate_fn", None) is default_collate and isinstance(next(iter(batch), None), Tensor):
            return False  # it stacks images, so these are (B,H,W) columns
        return all(
            isinstance(item, _ENCODED) or hasattr(item, "getbands") or getattr(item, "ndim", 0) == 3 for item in batch
        )
    return not isinstance(batch, tuple)


def _encoded_files(value: Any) -> list[Any] | None:
    """The files among bytes, or among Hugging Face's undecoded ``{"bytes": ..., "path": ...}`` in either nesting."""
    if isinstance(value, Mapping) and "bytes" in value:
        return [data or path for data, path in zip(value["bytes"], value["path"], strict=True)]
    if isinstance(value, list | tuple) and value:
        if isinstance(value[0], Mapping) and "bytes" in value[0]:
            return [item["bytes"] or item["path"] for item in value]
        if isinstance(value[0], _ENCODED):
            return list(value)
    return None


def _all_decoded(wait: Callable[[], Decoded]) -> ImageBatch | None:
    decoded = wait()
    if decoded.errors:
        raise next(iter(decoded.errors.values()))
    return decoded.images


def _start_sending(value: Any, workers: Workers, device: torch.device) -> Callable[[], Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    devices = {leaf.device.type for leaf in leaves if isinstance(leaf, Tensor | ImageBatch)}
    if device.type == "cuda" and devices == {"cpu"}:
        # The upload is over before a loader that reuses its memory is asked again.
        return workers.run(lambda: send(value, device, owned=True)).result
    return lambda: send(value, device)
