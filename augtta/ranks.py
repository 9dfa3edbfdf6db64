"""Where this process stands among those of a distributed job, and which device is its own."""

import functools
import os
import re

import torch
from torch import distributed

Device = torch.device | str | int | None


def world() -> tuple[int, int]:
    """The rank and the number of ranks."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def place_in_data(shard: bool | None) -> tuple[int, int]:
    """Which part of a loader's data this rank reads, and of how many parts. Only the user can know, so it asks."""
    rank, ranks = world()
    if shard is None and ranks > 1:
        raise ValueError(
            f"This loader runs in a job of {ranks} ranks, so it needs shard=. Pass shard=True if all ranks hold the "
            "same data and run the loop, and each gets its part. Pass shard=False if each rank's data is already its "
            "own, or if only one rank runs the loop."
        )
    return (rank, ranks) if shard else (0, 1)


def agrees_with_other_ranks(subject: str, value: str) -> bool:
    """Whether the first rank that spoke of ``subject`` gave this value. It waits for nobody."""
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")  # the store outlives a restart
    store = distributed.group.WORLD.get_group_store()  # type: ignore[union-attr]
    return store.compare_set(f"augtta/{attempt}/{subject}", "", value).decode() == value


def ranks_on_host() -> int:
    """How many ranks share this host. Where no launcher says, one for each GPU, or else all of them."""
    size = world()[1]
    told = re.match(r"\d+", os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE", ""))
    if told and "LOCAL_WORLD_SIZE" in os.environ:
        return min(size, int(told[0]))
    gpus = torch.cuda.device_count()
    return min(size, max(int(told[0]), gpus) if told else gpus if gpus > 1 else size)


def resolve_device(device: Device) -> torch.device:
    """None is CUDA if there is one. CUDA without an index is this rank's GPU."""
    try:
        chosen = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    except RuntimeError:
        raise ValueError(f"{device!r} is not a device; use cpu, cuda, cuda:N or mps.") from None
    if chosen.type == "cpu":
        return torch.device("cpu")
    count = getattr(getattr(torch, chosen.type, None), "device_count", lambda: 1)()
    if (chosen.index or 0) >= count:
        raise ValueError(f"There is no device {chosen}: PyTorch finds {count} of that type.")
    if chosen.type != "cuda" or chosen.index is not None:
        return chosen
    index = torch.cuda.current_device()
    if index == 0 and world()[1] > 1:
        index = _first_gpu(count)
    return torch.device("cuda", index)


@functools.cache
def _first_gpu(count: int) -> int:
    """A rank's GPU if it has not called ``set_device``. It is chosen once, since later use must not move it."""
    local = int(os.environ.get("LOCAL_RANK", "0")) % count
    only_on_zero = torch.cuda.memory_allocated(0) and not torch.cuda.memory_allocated(local)
    return 0 if only_on_zero else local
