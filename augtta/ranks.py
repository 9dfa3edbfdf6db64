"""Where this process stands among those of a distributed job, and which device is its own."""

import os

import torch
from torch import distributed

Device = torch.device | str | int | None


def world() -> tuple[int, int]:
    """The rank and the number of ranks."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def ranks_on_host() -> int:
    """How many ranks share this host. Lightning does not say, but runs one for each GPU."""
    size = world()[1]
    return min(size, int(os.environ.get("LOCAL_WORLD_SIZE", torch.cuda.device_count() or size)))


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
    local = int(os.environ.get("LOCAL_RANK", "0")) % count if world()[1] > 1 else 0
    return torch.device("cuda", torch.cuda.current_device() or local)
