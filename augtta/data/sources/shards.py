"""Many samples to a file: finding tar and Parquet shards, and choosing their rows and labels."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from augtta.data.cells import check_conditions
from augtta.data.folders import PICTURES, walk
from augtta.data.sources.columns import Columns
from augtta.data.sources.labels import with_labels
from augtta.data.sources.parquet import read_parquet
from augtta.data.sources.protocol import Source
from augtta.data.sources.tar import read_tars

_SUFFIXES = (".tar", ".parquet", ".pq")
_COMPRESSED = (".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst")
_MOST_SHARDS = 10**6


def find_shards(data: Any) -> list[str]:
    """The files that a path, a pattern, a list of those or a folder without pictures stands for, if they are shards."""
    if isinstance(data, str | os.PathLike) and (root := Path(data).expanduser()).is_dir():
        named = sorted(str(root / name) for name in os.listdir(root) if name.endswith(_SUFFIXES) and name[0] != ".")  # noqa: PTH208
        return _of_one_split(root, named) if named and not next(walk(root, extensions=PICTURES), None) else []
    patterns = data if isinstance(data, list | tuple) else [data]
    if not (patterns and all(_is_shard(pattern) for pattern in patterns)):
        return []
    return [file for pattern in patterns for file in _files(os.path.expanduser(pattern))]  # noqa: PTH111


def _is_shard(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(_SUFFIXES + _COMPRESSED)


def _of_one_split(root: Path, files: list[str]) -> list[str]:
    splits = {found[0] for file in files if (found := re.search(r"train|val|test", Path(file).name.lower()))}
    if len(splits) > 1:
        raise ValueError(f"{root} holds the shards of several splits. Choose one with a pattern, as in {root}/train*.")
    return files


def _files(pattern: str) -> list[str]:
    """A range such as ``{000..127}`` is WebDataset's way to name shards, and each of them must be there."""
    if Path(pattern).is_file():
        return [pattern]
    if braces := re.fullmatch(r"(.*?)\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}(.*)", pattern):
        before, first, last, listed, after = braces.groups()
        numbers = () if listed else range(int(first), int(last) + 1)[:_MOST_SHARDS]
        parts = listed.split(",") if listed else (str(number).zfill(len(first)) for number in numbers)
        if files := [file for part in parts for file in _files(before + part + after)]:
            return files
    if not (files := sorted(glob.glob(pattern, recursive=True))):  # noqa: PTH207 (Path.glob takes no absolute pattern)
        raise ValueError(f"No shard matches {pattern}. Shards are read from local files.")
    return files


def from_shards(files: list[str], labels: Any, columns: Columns, masks: Any, annotated: bool) -> Source:
    """``labels`` is None for the shards' own, False for none, or one for each sample. ``masks`` names a column."""
    if compressed := [file for file in files if file.lower().endswith(_COMPRESSED)]:
        raise ValueError(
            f"{compressed[0]} is compressed, so it cannot be read in any order. Unpack it to a plain .tar."
        )
    if len({file.lower().endswith(".tar") for file in files}) > 1:
        raise ValueError("The shards must be all tar files or all Parquet files.")
    if not (masks is None or isinstance(masks, str)):
        raise TypeError(f"For shards, masks= names their column or extension, got a {type(masks).__name__}.")
    headings = columns.headings if labels is None else []
    tested = [condition.column for condition in columns.conditions]
    read = read_tars if files[0].lower().endswith(".tar") else read_parquet
    source, cells, names = read(files, columns.image_column, masks, list(dict.fromkeys([*headings, *tested])))
    if not len(source):
        raise ValueError(f"{files[0]} holds no images.")

    chosen = np.ones(len(source), bool)
    for condition in columns.conditions:
        chosen &= np.array([condition.holds(cell) for cell in cells[condition.column]])
    check_conditions(columns.conditions, [set(cells[heading]) for heading in tested], int(chosen.sum()), files[0])
    if labels is not None:
        return with_labels(source, labels, columns.label_type).take(np.flatnonzero(chosen))
    source = source.take(np.flatnonzero(chosen))
    if None in headings and None not in cells:
        if annotated:
            return source
        raise ValueError(
            f"It is not certain what the labels of {files[0]} are. Name their column, extension or JSON field with "
            "--label-column (label_column=), or pass labels=False."
        )
    own, others = ({name: _rows(cells[name], flags) for name in headings} for flags in (chosen, ~chosen))
    return columns.label(source, own, others, names)


def _rows(cells: Sequence[Any], flags: np.ndarray) -> list[Any]:
    return [cells[row] for row in np.flatnonzero(flags).tolist()]
