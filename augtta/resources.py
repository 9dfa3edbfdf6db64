"""How much memory, disk and how many cores this process may really use, in a container or a Slurm job too."""

import functools
import math
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

_ROOT = Path("/")
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.high", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
"""In cgroup v2 and v1: a limit, the use, and the entry of ``memory.stat`` for use that the kernel can take back."""


@dataclass(frozen=True)
class Resources:
    """The tightest of the host's figures and those of the cgroups that the process is in."""

    cores: int
    memory: int
    """The most bytes that can be in use."""
    free_memory: int
    """The bytes that can still be taken."""


def resources() -> Resources:
    """What this process may use now."""
    host = psutil.virtual_memory()
    memory = host.total
    free_memory = host.available
    for folder in _cgroups("memory"):
        for limit_file, use_file, reclaimable in _MEMORY_FILES:
            for limit in _numbers(folder / limit_file):
                used = sum(_numbers(folder / use_file)) - _statistics(folder / "memory.stat").get(reclaimable, 0)
                memory = min(memory, limit)
                free_memory = min(free_memory, max(limit - used, 0))

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        in_v2 = _numbers(folder / "cpu.max")
        in_v1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for quota, period in (pair for pair in (in_v2, in_v1) if len(pair) == 2):
            cores = min(cores, math.ceil(quota / period))
    return Resources(cores, memory, free_memory)


@functools.cache
def resources_at_start() -> Resources:
    """The same as first seen, for choices that are made in every step."""
    return resources()


def memory_share(divisor: int, most: int) -> int:
    """``most`` bytes, or a part of the memory limit if that is less."""
    return min(most, resources_at_start().memory // divisor)


def spare_disk(folder: str | Path) -> int:
    """The bytes that may be written there, so that others keep 2 GiB, or a twentieth of a small disk."""
    usage = shutil.disk_usage(folder)
    return usage.free - min(2**31, usage.total // 20)


def cache_home() -> Path:
    """Where downloaded data sets go, and decoded images unless a ``cache_dir`` is given."""
    return Path(os.environ.get("AUGTTA_DATA") or Path.home() / ".cache" / "augtta")


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of the process's cgroups and of their ancestors, whose limits hold too.

    A container may see its own group at the mount's root, under a name that still has the host's path.
    """
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = _ROOT / "sys/fs/cgroup" / (controller if controllers else "")
            group = PurePosixPath(name.lstrip("/"))
            yield from (mount / own for own in (group, *group.parents))


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except OSError:  # each version of cgroups has only its own files, and other systems have none
        return ""


def _numbers(path: Path) -> list[int]:
    """Without ``max`` and −1, which stand for no limit."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _statistics(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, _text(path).splitlines())}
