"""Parquet files with a column of encoded images, as Hugging Face's data sets have them."""

import json
import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from augtta.data.decoding import ImageError
from augtta.data.label_files import LABEL_HEADINGS
from augtta.data.sources.protocol import Source
from augtta.data.stamps import file_stamp
from augtta.resources import memory_share, spare_disk

SPOOL_IN_MEMORY = memory_share(16, 2**30)

_IMAGE_HEADINGS = ("image", "img", "jpg", "png")
_ROWS_AT_ONCE = 64


class _Spool:
    """The encoded files of the row groups that have been read, in memory at first and then in a temporary file.

    Parquet can only be read a row group at a time, so without this a shuffled epoch would read each many times over.
    """

    def __init__(self, shards: Sequence[str], columns: Sequence[str]) -> None:
        self.shards = shards
        self.columns = columns
        self.stamps = [file_stamp(shard) for shard in shards]
        self._open()

    def _open(self) -> None:
        self._process = os.getpid()
        self._file = tempfile.SpooledTemporaryFile(SPOOL_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._group_locks: dict[tuple[int, int], threading.Lock] = {}
        self._spans: dict[tuple[int, int], np.ndarray] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"shards": self.shards, "columns": self.columns, "stamps": self.stamps, "_process": None}

    def read(self, shard: int, group: int, row: int) -> list[bytes]:
        """The row's file in each of the columns."""
        if self._process != os.getpid():  # a fork would share the file's position
            self._open()
        with self._group_locks.setdefault((shard, group), threading.Lock()):
            if (shard, group) not in self._spans:
                self._spans[shard, group] = self._unpack(shard, group)
        files = []
        with self._lock:
            for start, length in self._spans[shard, group][row].tolist():
                self._file.seek(start)
                files.append(self._file.read(length))
        return files

    def _unpack(self, shard: int, group: int) -> np.ndarray:
        """(rows, columns, 2) starts and lengths."""
        path = self.shards[shard]
        if file_stamp(path).split()[:2] != self.stamps[shard].split()[:2]:
            raise OSError(f"{path} has changed since its rows were listed. Make the loader anew.")
        spans = []
        with _open(path, buffer_size=2**20, pre_buffer=False) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, [group], list(self.columns), use_threads=False):
                cells = zip(*(batch.column(name).to_pylist() for name in self.columns), strict=True)
                files = [_contents(cell) for row in cells for cell in row]
                with self._lock:
                    end = self._file.seek(0, os.SEEK_END)
                    if end > SPOOL_IN_MEMORY and spare_disk(tempfile.gettempdir()) < sum(map(len, files)):
                        raise OSError(
                            f"{tempfile.gettempdir()} has no room for the images of {path}, which are copied there "
                            "to be read in any order. Set TMPDIR to a folder on a larger disk."
                        )
                    for data in files:
                        spans.append((self._file.tell(), self._file.write(data)))
        return np.array(spans, np.int64).reshape(-1, len(self.columns), 2)


def _contents(cell: Any) -> bytes:
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""


@dataclass(frozen=True, eq=False, kw_only=True)
class ParquetSource(Source):
    """Each of its `images` is a shard's number, a row group, a row in that, and a row in the shard."""

    spool: _Spool

    def read(self, index: int) -> dict[str, Any]:
        files = self.spool.read(*self.images[index, :3].tolist())
        if not all(files):
            raise ImageError(self.name(index), "its cell holds no bytes. For a table of paths, pass that column")
        return dict(zip(("image", "mask"), files, strict=False))

    def name(self, index: int) -> str:
        shard, _, _, row = self.images[index].tolist()
        return f"{self.spool.shards[shard]}/{row}"

    def stamp(self, index: int) -> tuple[str, bytes]:
        place = f"{os.path.abspath(self.name(index))}\0{self.spool.columns}"  # noqa: PTH100
        return place, self.spool.stamps[self.images[index, 0]]


def read_parquet(
    shards: list[str], image_column: str | None, mask_column: str | None, headings: Sequence[str | None]
) -> tuple[Source, dict[str | None, list[Any]], dict[str | None, list[str]]]:
    """The rows, their cells under these headings, and the class names that Hugging Face has noted for some of those.

    The heading None is left out if no label is evident. No image is read.
    """
    with _open(shards[0]) as file:
        schema = file.schema_arrow
    image_column = image_column or _image_column(schema, mask_column, shards[0])
    spool = _Spool(shards, [image_column, mask_column] if mask_column else [image_column])
    evident = [name for name in schema.names if name.lower().replace("_", "") in (*LABEL_HEADINGS, "cls")]
    columns = {heading: heading or evident[0] for heading in headings if heading or len(evident) == 1}
    cells: dict[str | None, list[Any]] = {heading: [] for heading in columns}
    rows = []
    for number, shard in enumerate(shards):
        with _open(shard) as file:
            _check_columns(file.schema_arrow, spool.columns, list(columns.values()), shard)
            if _class_names(file.schema_arrow) != _class_names(schema):
                raise ValueError(f"{shard} names its classes otherwise than {shards[0]}.")
            counts = np.array(
                [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)], np.int64
            )
            table = file.read(list(dict.fromkeys(columns.values())), use_threads=False)
        in_shard = np.arange(counts.sum())
        in_group = in_shard - np.repeat(np.cumsum(counts) - counts, counts)
        groups = np.repeat(np.arange(len(counts)), counts)
        rows.append(np.stack([np.full_like(groups, number), groups, in_group, in_shard], 1))
        for heading, name in columns.items():
            cells[heading] += table.column(name).to_pylist()
    images = np.concatenate(rows)
    names = _class_names(schema)
    source = ParquetSource(images, masks=images if mask_column else None, spool=spool)
    return source, cells, {heading: names[name] for heading, name in columns.items() if name in names}


def _open(path: str, **options: Any) -> Any:
    import pyarrow
    import pyarrow.parquet

    try:
        return pyarrow.parquet.ParquetFile(Path(path).absolute(), **options)  # a str could be taken for a URL
    except pyarrow.ArrowInvalid as error:
        raise ValueError(f"{path} is cut short, or is no Parquet file: {error}") from None


def _holds_files(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)


def _image_column(schema: Any, mask_column: str | None, path: str) -> str:
    found = [field.name for field in schema if _holds_files(field.type) and field.name != mask_column]
    if not found:
        raise ValueError(
            f"{path} has no column of encoded images among {', '.join(schema.names)}. "
            "For a table of paths, read it with pandas, and pass its columns."
        )
    evident = found if len(found) == 1 else [name for name in found if name.lower() in _IMAGE_HEADINGS]
    if len(evident) != 1:
        raise ValueError(f"{path} has the images {' and '.join(found)}. Name the one to read as image_column=.")
    return evident[0]


def _check_columns(schema: Any, of_files: Sequence[str], of_cells: Sequence[str], path: str) -> None:
    for name in (*of_files, *of_cells):
        if name not in schema.names:
            raise ValueError(f"{path} has no column {name!r}; its columns are {', '.join(schema.names)}.")
        if _holds_files(schema.field(name).type) != (name in of_files):
            held = "no encoded images" if name in of_files else "files. If they are masks, name it as masks="
            raise ValueError(f"The column {name!r} of {path} holds {held}.")


def _class_names(schema: Any) -> dict[str, list[str]]:
    """By column, for those that Hugging Face describes as a class or a list of classes."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    described = {name: own.get("feature", own) for name, own in features.items() if isinstance(own, dict)}
    return {
        name: own["names"]
        for name, own in described.items()
        if isinstance(own, dict) and own.get("_type") == "ClassLabel"
    }
