"""PyTorch's process-wide switches, held for a while and then put back."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import torch


class Switch:
    """A context in which a setting holds. The first thread to enter makes it, and the last to leave undoes it."""

    def __init__(self, make: Callable[[contextlib.ExitStack], None]) -> None:
        self._make = make
        self._undo = contextlib.ExitStack()
        self._lock = threading.Lock()
        self._holders = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._make(self._undo)
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._undo.close()


def _turn_cudnn_off(undo: contextlib.ExitStack) -> None:
    undo.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
    torch.backends.cudnn.enabled = False


def _keep_all_bits(undo: contextlib.ExitStack) -> None:
    """PyTorch has an older and a newer set of switches for this, and refuses to read the older if they disagree."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operators = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    for operator in operators:
        undo.callback(_set_precision, operator, operator.fp32_precision)
    with contextlib.suppress(RuntimeError):
        if (matmul := torch.get_float32_matmul_precision()) != "highest":
            undo.callback(torch.set_float32_matmul_precision, matmul)
            torch.set_float32_matmul_precision("highest")
    with contextlib.suppress(RuntimeError):
        if cudnn.allow_tf32:
            undo.callback(setattr, cudnn, "allow_tf32", True)
            cudnn.allow_tf32 = False
    for operator in operators:
        if operator.fp32_precision != "none":
            _set_precision(operator, "ieee")


def _set_precision(operator: Any, precision: str) -> None:
    if operator.fp32_precision != precision:
        operator.fp32_precision = precision


without_cudnn = Switch(_turn_cudnn_off)
full_float32 = Switch(_keep_all_bits)
"""Products and convolutions of float32 are computed in it, and not in TF32 or bfloat16."""
