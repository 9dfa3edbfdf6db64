"""The versions, devices and limits that augtta meets, and what it chooses for them."""

import importlib.metadata
import platform
from typing import Any

import torch

from augtta.data.gpu_decoding import gpu_decoder_fault
from augtta.executors import backends
from augtta.resources import resources

_PACKAGES = (
    *("augtta", "torch", "torchvision", "kornia", "numpy", "numba", "triton"),
    *("pillow", "simplejpeg", "torchcodec", "timm", "albumentations"),
)


def describe(device: torch.device) -> dict[str, Any]:
    """All that a bug report needs to know of the machine. It names no user, host or path."""
    choice = backends.choose(device)
    return {
        "versions": _versions(),
        "system": platform.platform(),
        "devices": {name: device_name(torch.device(name)) for name in _devices()},
        "device": str(device),
        "resources": vars(resources()),
        "executor": {"name": choice.backend, "reason": choice.reason},
        "decoder": _decoder(device),
    }


def device_name(device: torch.device) -> str:
    """The hardware's own name."""
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        return f"{properties.name}, {properties.total_memory / 2**30:.0f} GiB"
    if device.type == "cpu":
        return f"{torch.cpu.get_capabilities().get('cpu_name', platform.machine())}"
    return platform.machine()


def _devices() -> list[str]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["cpu", *gpus, *(["mps"] if torch.backends.mps.is_available() else [])]


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            versions[package] = None
    return versions | {"cuda": torch.version.cuda, "rocm": torch.version.hip}


def _decoder(device: torch.device) -> dict[str, str]:
    if device.type != "cuda":
        return {"name": "simplejpeg", "reason": "it is the fastest for JPEGs on a CPU; Pillow reads other files"}
    if fault := gpu_decoder_fault(device):
        return {"name": "simplejpeg", "reason": f"TorchCodec fails on {device} ({fault})"}
    return {"name": "torchcodec and simplejpeg", "reason": "the GPU's decoder works, and shares JPEGs with the CPU"}
