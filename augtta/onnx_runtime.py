"""From an exported program to ONNX Runtime, which is an extra and is imported only here."""

import contextlib
import importlib.util
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
_OPSET = 18
_ERRORS_ONLY = 3


def check_installed() -> None:
    """Raise unless all is there that writing and running ONNX takes."""
    if not all(map(importlib.util.find_spec, _PACKAGES)):
        raise ValueError("ONNX needs an extra: pip install 'augtta[onnx]'.")


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Without the exporters' remarks on their own workings, which a user can do nothing about."""
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as undo:
        for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


def translate(program: torch.export.ExportedProgram, **options: Any) -> Any:
    """The program as an ``ONNXProgram``. ``options`` are those of ``torch.onnx.export``."""
    with quietly():
        return torch.onnx.export(program, dynamo=True, opset_version=_OPSET, verbose=False, **options)


def open_session(model: bytes | Path, threads: int) -> Any:
    """A session on the CPU, whose idle threads leave the cores to others."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _ERRORS_ONLY
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
