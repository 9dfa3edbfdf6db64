"""Writing files so that a failure leaves the old one, or none."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now if writing ``path`` would fail later."""
    target = Path(path)
    if target.is_dir():
        raise OSError(f"Cannot write {path}: it is a folder.")
    folder = target.resolve().parent
    if (target.is_file() or not target.exists()) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise OSError(f"Cannot write {path}: its folder does not exist or is read-only.")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of ``path`` if the block ends without an error."""
    check_writable(path)
    target = Path(path)
    if target.exists() and not target.is_file():
        yield target  # a pipe or a device, such as /dev/stdout
        return
    target = target.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield draft
        draft.replace(target)
    except OSError as error:
        if not error.strerror:
            raise
        raise OSError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)
