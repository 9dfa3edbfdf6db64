"""Finding the images in a folder."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from augtta.data.decoding import EXTENSIONS

_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")
_UNREADABLE = frozenset([".heic", ".heif", ".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"])
"""Pictures that augtta cannot decode. They are listed, so that they stop a run and do not silently go missing."""
PICTURES = EXTENSIONS | _UNREADABLE
ARRAYS = frozenset([".npy"])
"""They are the images of a folder that has no pictures. Beside pictures, they are more likely labels or features."""
_SPLIT = re.compile(
    r"(seg_|images?_)?(train(ing|val)?|val(id(ation)?)?|test(ing)?|dev|eval|holdout|unlabell?ed)"
    r"[ _-]?(set|data|images|imgs|\d+)?",
    re.IGNORECASE,
)


class PackedPaths:
    """Many paths under one root, in one block of bytes."""

    def __init__(self, root: Path | str, relative: Iterable[str]) -> None:
        self._prefix = os.path.join(root, "")  # noqa: PTH118
        self._block = bytearray()
        for path in relative:
            self._block += os.fsencode(path) + b"\0"
        self._ends = np.flatnonzero(np.frombuffer(self._block, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        index = range(len(self))[index]
        start = self._ends[index - 1] + 1 if index else 0
        return self._prefix + os.fsdecode(bytes(self._block[start : self._ends[index]]))


def is_image(name: str) -> bool:
    """Whether a file's name is that of a picture or an array."""
    extension = _extension(name)
    return extension in PICTURES or extension in ARRAYS


def _extension(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _entries(folder: str | Path, extensions: Collection[str] = PICTURES) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's files of these kinds and of its folders, without hidden ones."""
    files = []
    folders = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name[0] == "." or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif _extension(entry.name) in extensions:
                files.append(entry.name)
            elif entry.is_symlink() and not entry.is_file():
                raise ValueError(
                    f"{entry.path} is a link to {Path(entry).readlink()}, which is no folder or file. "
                    "A class or some images may be missing. Mend the link or remove it."
                )
    return sorted(files), sorted(folders)


def walk(
    folder: Path, prefix: str = "", above: tuple[Path, ...] = (), extensions: Collection[str] = PICTURES
) -> Iterator[str]:
    """The files at any depth, as ``prefix`` plus their relative paths. Links are followed, but not in circles."""
    real = folder.resolve()
    if real not in above:
        files, folders = _entries(folder, extensions)
        yield from (prefix + name for name in files)
        for name in folders:
            yield from walk(folder / name, f"{prefix}{name}{os.sep}", (*above, real), extensions)


def list_images(root: Path, but: Path | None = None) -> list[str]:
    """The relative paths of a folder's images, without those in the folder ``but``."""
    above = (but.resolve(),) if but else ()
    files = list(walk(root, "", above)) or list(walk(root, "", above, ARRAYS))
    if not files:
        raise ValueError(f"{root} holds no images.")
    return files


def check_folder(root: Path) -> None:
    """Raise unless ``root`` is a folder."""
    if not root.is_dir():
        raise ValueError(
            f"{root} is a file; give the folder of images." if root.exists() else f"The folder {root} does not exist."
        )


def class_folders(root: Path) -> list[str]:
    """The names of a folder's class folders, in ImageFolder's order."""
    check_folder(root)
    return _entries(root)[1]


def read_class_folders(root: Path) -> tuple[PackedPaths, np.ndarray, list[str]]:
    """The images, each one's index into the classes, and the classes."""
    extensions = PICTURES if next(walk(root), None) else ARRAYS
    loose, classes = _entries(root, extensions)
    _refuse_splits(root, classes)
    counts = []

    def paths() -> Iterator[str]:
        for name in classes:
            found = list(walk(root / name, name + os.sep, (root.resolve(),), extensions))
            counts.append(len(found))
            yield from found

    found = PackedPaths(root, paths())
    if loose:
        where = "beside its class folders, such as" if len(found) else "but no class folders, such as"
        raise ValueError(
            f"{root} has images {where} {loose[0]}. "
            "Put each in a folder named after its class, or give a label file (--labels, labels=). "
            "For unlabelled images, pass labels=False or use augtta predict."
        )
    if not len(found):
        raise ValueError(f"{root} holds no images.")
    return found, np.repeat(np.arange(len(classes)), counts), classes


def _refuse_splits(root: Path, folders: list[str]) -> None:
    """One class may well be called ``train``, but not beside one called ``val``."""
    splits = [name for name in folders if _SPLIT.fullmatch(name)]
    alone = len(folders) == len(splits) == 1 and class_folders(root / splits[0])
    numbered_alike = len({name.rstrip("0123456789") for name in splits}) == 1  # test1, test2 and so on
    if alone or (len(splits) > 1 and not numbered_alike):
        raise ValueError(
            f"{root} holds the splits {', '.join(splits)}, not classes. Give one of them, such as {root / splits[-1]}."
        )
