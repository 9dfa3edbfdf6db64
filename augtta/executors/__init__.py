"""Executors run plans. They know primitives and no ops, and all three give the same result."""

import functools
import importlib
import importlib.util
from collections.abc import Callable

import torch

from augtta.batch import ImageBatch
from augtta.plan.run import Run

_MODULES = {"triton": "cuda", "numba": "cpu", "torch": "reference"}
BACKENDS = ("auto", *_MODULES)


def execute(images: ImageBatch, run: Run, backend: str = "auto") -> ImageBatch:
    """Apply ``run`` to ``images``, giving new images on the same device."""
    if (pieces := images.pieces()) is not None:
        results: dict[int, torch.Tensor] = {}
        for rows, piece in pieces:
            results.update(zip(rows.tolist(), execute(piece, run.take(rows), backend), strict=True))
            del piece  # before the next is decoded
        return ImageBatch.gather([results[row] for row in range(len(images))])
    differentiate = torch.is_grad_enabled() and images.requires_grad
    if backend == "auto":
        backend = "torch" if differentiate or torch.compiler.is_compiling() else _fastest(images.device.type)
    elif differentiate and backend != "torch":
        raise ValueError(f'backend="{backend}" has no gradients, but the images require them. Use backend="auto".')
    return _load(backend)(images, run)


@functools.cache
def _fastest(device: str) -> str:
    if device == "cuda" and importlib.util.find_spec("triton"):
        return "triton"
    return "numba" if device == "cpu" else "torch"


@functools.cache
def _load(backend: str) -> Callable[[ImageBatch, Run], ImageBatch]:
    return importlib.import_module(f"{__name__}.{_MODULES[backend]}").execute
