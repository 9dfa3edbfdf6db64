"""Where this process stands among those of a distributed job, and which device is its own."""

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
    if index == 0 and world()[1] > 1 and not torch.cuda.memory_allocated(0):  # nobody has chosen it
        index = int(os.environ.get("LOCAL_RANK", "0")) % count
    return torch.device("cuda", index)
