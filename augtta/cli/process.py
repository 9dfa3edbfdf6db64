"""The command's process: its signals and streams, which must not cost the work that is done, and its rank."""

import contextlib
import datetime
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, TextIO

INTERRUPTED = 128 + signal.SIGINT

# What a scheduler sends at its time limit, and a terminal when it closes. Windows has only the first.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def _handling_stop_signals(handler: Any) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    # One that is ignored, as under nohup, stays so.
    numbers = [number for number in _STOP_SIGNALS if in_main_thread and signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, original in earlier.items():
            signal.signal(number, original)


@contextlib.contextmanager
def stopping_as_for_ctrl_c() -> Iterator[None]:
    """Have SIGTERM and SIGHUP end a run as Ctrl-C does, but with their own exit status."""
    received: list[int] = []

    def interrupt(number: int, _: Any) -> None:
        received.append(number)
        if len(received) == 1:  # both a scheduler and torchrun may send one
            raise KeyboardInterrupt

    try:
        with _handling_stop_signals(interrupt):
            yield
    except SystemExit as stop:
        if received and stop.code == INTERRUPTED:
            sys.exit(128 + received[0])
        raise


def finishing() -> contextlib.AbstractContextManager[None]:
    """Let nothing but Ctrl-C stop the writing of results, after which the command ends anyway."""
    return _handling_stop_signals(signal.SIG_IGN)


def escape_what_cannot_be_printed() -> None:
    """A file's name need not be UTF-8, and a terminal need not have every letter."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


class Expendable:
    """A stream for messages. If its reader goes away, as ``head`` does, the rest is dropped and the run goes on."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def process_group() -> Iterator[None]:
    """The process group that ``torchrun`` asks for, if it does."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield
        return
    from torch import distributed

    distributed.init_process_group("gloo", timeout=datetime.timedelta(days=1))  # only the results are exchanged
    try:
        yield
    finally:
        distributed.destroy_process_group()
