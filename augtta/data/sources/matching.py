"""Finding each image's file of targets by its stem."""

import functools
import itertools
import operator
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from augtta.data.sources.protocol import Source


def match_stems(source: Source, files: Sequence[str], place: Path, ending: re.Pattern[str] | None = None) -> np.ndarray:
    """For each image, the index of its file, or −1."""
    found = np.full(len(source), -1)
    if not files:
        return found
    finder = _Finder(files, ending)
    best = [finder.best(_Name.of(source.name(image))) for image in range(len(source))]
    # Once folders agree for some images, a file in a folder that does not is another image's.
    by_folders = any(fit.folders for fit, _ in best)
    claims: dict[int, _Fit] = {}
    for fit, indices in best:
        for index in indices:
            claims[index] = max(fit, claims.get(index, fit))
    owners: dict[int, int] = {}
    for image, (fit, indices) in enumerate(best):
        astray = by_folders and not fit.folders
        own = [index for index in indices if claims[index] == fit and not (astray and finder.names[index].folders)]
        if len(own) > 1:
            raise ValueError(f"{source.name(image)} fits both {files[own[0]]} and {files[own[1]]} of {place}.")
        if own:
            rival = owners.setdefault(own[0], image)
            if rival != image and source.name(rival) != source.name(image):
                raise ValueError(f"{files[own[0]]} of {place} fits both {source.name(rival)} and {source.name(image)}.")
            found[image] = own[0]
    return found


class _Name(NamedTuple):
    """A path in parts. Its folders run from the nearest up."""

    folders: tuple[str, ...]
    stem: str
    name: str

    @staticmethod
    def of(path: str) -> "_Name":
        folder, _, name = unicodedata.normalize("NFC", path.replace("\\", "/")).rpartition("/")
        return _Name(_upwards(folder), name.rpartition(".")[0] or name, name)


@functools.lru_cache(2**12)
def _upwards(folder: str) -> tuple[str, ...]:
    return tuple(part for part in reversed(folder.split("/")) if part not in ("", "."))


class _Fit(NamedTuple):
    """How well a file suits an image whose stem it has, but for case. A greater one is better."""

    folders: int = 0
    """How many of their nearest folders agree."""
    same_stem: bool = False
    same_name: bool = False


class _Finder:
    """Finds files by stem. One that has the ``ending`` counts without it too."""

    def __init__(self, files: Sequence[str], ending: re.Pattern[str] | None) -> None:
        self.names = [_Name.of(file) for file in files]
        self._by_stem: dict[str, list[int]] = {}
        self._by_path: dict[tuple[str, tuple[str, ...]], list[int]] = {}
        for index, name in enumerate(self.names):
            stem = name.stem.casefold()
            for key in {stem, ending.sub("", stem) if ending else stem}:
                self._by_stem.setdefault(key, []).append(index)
                if name.folders:
                    self._by_path.setdefault((key, name.folders), []).append(index)

    def best(self, image: _Name) -> tuple[_Fit, list[int]]:
        """The files that suit an image best."""
        stem = image.stem.casefold()
        indices = self._by_stem.get(stem, [])
        if len(indices) > 1:  # the frames of many videos have one name, so try the whole path first
            paths = ((stem, image.folders[:depth]) for depth in range(len(image.folders), 0, -1))
            indices = next((self._by_path[path] for path in paths if path in self._by_path), indices)
        fits = [self._fit(image, self.names[index]) for index in indices]
        best = max(fits, default=_Fit())
        return best, [index for index, fit in zip(indices, fits, strict=True) if fit == best]

    @staticmethod
    def _fit(image: _Name, file: _Name) -> _Fit:
        agreeing = itertools.takewhile(bool, map(operator.eq, image.folders, file.folders))
        return _Fit(sum(agreeing), image.stem == file.stem, image.name == file.name)
