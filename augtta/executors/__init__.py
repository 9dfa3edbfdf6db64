"""Executors run plans. They know primitives and no ops, and all three give the same result."""

import torch

from augtta.batch import ImageBatch
from augtta.executors import backends
from augtta.plan.run import Run

BACKENDS = ("auto", *backends.MODULES)


def execute(images: ImageBatch, run: Run, backend: str = "auto") -> ImageBatch:
    """Apply ``run`` to ``images``, giving new images on the same device."""
    if (pieces := images.pieces()) is not None:
        results: dict[int, torch.Tensor] = {}
        for rows, piece in pieces:
            results.update(zip(rows.tolist(), execute(piece, run.take(rows), backend), strict=True))
            del piece  # before the next is decoded
        return ImageBatch.gather([results[row] for row in range(len(images))])
    differentiate = torch.is_grad_enabled() and images.requires_grad
    if backend == "torch" or (backend == "auto" and (differentiate or torch.compiler.is_compiling())):
        return backends.load("torch").execute(images, run)
    if differentiate:
        raise ValueError(f'backend="{backend}" has no gradients, but the images require them. Use backend="auto".')
    if backend != "auto":
        return backends.insist(backend, images.device).execute(images, run)
    executor = backends.load(backends.choose(images.device).backend)
    try:
        return executor.execute(images, run)
    except executor.COMPILE_ERRORS as error:
        backends.give_up(images.device, error)
        return execute(images, run)
