"""Executors run plans. They know primitives and no ops, and all three give the same result."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np
import torch

from augtta.batch import ImageBatch
from augtta.executors import backends
from augtta.pixels import refuse_signed
from augtta.plan.run import Run

BACKENDS = ("auto", *backends.MODULES)


def execute(images: ImageBatch, run: Run, backend: str = "auto") -> ImageBatch:
    """Apply ``run`` to ``images``, giving new images on the same device."""
    return execute_all(images, [run], backend)


def execute_all(images: ImageBatch, runs: Sequence[Run], backend: str = "auto") -> ImageBatch:
    """Apply runs in turn. Only the first may have layers."""
    if not runs[0].raw:
        refuse_signed(images.dtype)
    if (sources := runs[0].geometry.sources) is not None:
        images = _for_layers(images, sources)
    elif (pieces := images.pieces()) is not None:
        results: dict[int, torch.Tensor] = {}
        for rows, piece in pieces:
            done = execute_all(piece, [run.take(rows) for run in runs], backend)
            results.update(zip(rows.tolist(), done, strict=True))
            del piece  # before the next is decoded
        return ImageBatch.gather([results[row] for row in range(len(images))])
    differentiate = torch.is_grad_enabled() and images.requires_grad
    if backend == "torch" or (backend == "auto" and (differentiate or torch.compiler.is_compiling())):
        return _in_turn(backends.load("torch"), images, runs)
    if differentiate:
        raise ValueError(f'backend="{backend}" has no gradients, but the images require them. Use backend="auto".')
    if backend != "auto":
        return _in_turn(backends.insist(backend, images.device), images, runs)
    while True:
        executor = backends.load(backends.choose(images.device).backend)
        try:
            return _in_turn(executor, images, runs)
        except executor.COMPILE_ERRORS as error:
            backends.give_up(images.device, error)


def _for_layers(images: ImageBatch, sources: np.ndarray) -> ImageBatch:
    """The image that each layer reads. They are all in memory, and of one dtype."""
    if images.pieces() is not None:
        images = ImageBatch.gather(list(images))
    return (images.float() if images.mixed else images).take(sources.ravel())


def _in_turn(executor: ModuleType, images: ImageBatch, runs: Sequence[Run]) -> ImageBatch:
    if getattr(executor, "CHAINS", False):
        return executor.execute(images, *runs)
    for run in runs:
        images = executor.execute(images, run)
    return images
