"""Writing files so that a failure leaves the old one, or none."""

import contextlib
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or something that this process has open, such as ``/dev/stdout``."""
    return _descriptor(path) is not None or (path.exists() and not path.is_file())


def _descriptor(path: Path) -> int | None:
    """The open descriptor that a path stands for. The shell may have pointed it at a file that holds more."""
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now if writing ``path`` would fail later."""
    target = Path(path)
    if target.is_dir():
        raise OSError(f"Cannot write {path}: it is a folder.")
    if is_stream(target):
        return
    folder = target.resolve().parent
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OSError(f"Cannot write {path}: its folder does not exist or is read-only.")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(f"Cannot write {path}: it is read-only.")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of ``path`` if the block ends without an error.

    A file keeps its permissions. A stream is added to.
    """
    check_writable(path)
    target = Path(path)
    try:
        with _appending(target) if is_stream(target) else _renaming(target.resolve()) as draft:
            yield draft
    except OSError as error:
        if not error.strerror:
            raise
        raise OSError(f"Cannot write {path}: {error.strerror}.") from None


@contextlib.contextmanager
def _renaming(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        if target.exists():
            draft.touch(0o600)  # the old file may be private
        yield draft
        if target.exists():
            _copy_permissions(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # any member may keep the group, and only root the owner
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
    with contextlib.suppress(PermissionError):  # some file systems have no modes
        shutil.copymode(old, new)


@contextlib.contextmanager
def _appending(target: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, target.name)
        yield draft
        descriptor = _descriptor(target)
        if descriptor in (1, 2):
            (sys.stdout if descriptor == 1 else sys.stderr).flush()
        # Opening /dev/stdout anew would give a position of its own, and later output would overwrite this.
        stream = target.open("wb") if descriptor is None else os.fdopen(os.dup(descriptor), "wb")
        with stream, draft.open("rb") as source:
            shutil.copyfileobj(source, stream)
