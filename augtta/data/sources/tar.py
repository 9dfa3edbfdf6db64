"""WebDataset's tar shards, in which the members of a sample share the part of their name before its first dot."""

import array
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import msgspec
import numpy as np

from augtta.data.cells import plain_label
from augtta.data.decoding import ImageError
from augtta.data.folders import PackedPaths, is_image
from augtta.data.label_files import LABEL_HEADINGS
from augtta.data.sources.protocol import Source
from augtta.data.stamps import file_stamp, stamp_of

_BLOCK = 512
_LONGEST_TEXT = 2**24
_LABELS = ("cls", "cls2", *LABEL_HEADINGS)
_PAX_FIELD = re.compile(rb"\d+ (path|size)=(.*)\n")

Span = tuple[int, int]
"""Where a member's data start in its shard, and their length."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TarSource(Source):
    """Each of its `images` is a shard's number, a `Span` and a number among `members`. Its `masks` are spans."""

    shards: Sequence[str]
    stamps: Sequence[bytes]
    members: PackedPaths

    def read(self, index: int) -> dict[str, Any]:
        shard, start, length, _ = self.images[index].tolist()
        spans = {"image": (start, length)} | ({} if self.masks is None else {"mask": self.masks[index].tolist()})
        try:
            with open(self.shards[shard], "rb", buffering=0) as file:  # noqa: PTH123
                sample = {role: _read(file, span) for role, span in spans.items()}
                unchanged = stamp_of(os.fstat(file.fileno())).split()[:2] == self.stamps[shard].split()[:2]
        except OSError as error:
            raise ImageError(self.name(index), error.strerror or str(error)) from error
        if not unchanged:
            raise OSError(f"{self.shards[shard]} has changed since its samples were listed. Make the loader anew.")
        return sample

    def name(self, index: int) -> str:
        shard, _, _, member = self.images[index].tolist()
        return f"{self.shards[shard]}/{self.members[member]}"

    def stamp(self, index: int) -> tuple[str, bytes]:
        shard, start, _, _ = self.images[index].tolist()
        mask = None if self.masks is None else self.masks[index].tolist()
        return f"{os.path.abspath(self.shards[shard])}\0{start}\0{mask}", self.stamps[shard]  # noqa: PTH100


def read_tars(
    shards: list[str], image_column: str | None, mask_column: str | None, headings: Sequence[str | None]
) -> tuple[Source, dict[str | None, list[Any]], dict[str | None, list[str]]]:
    """The samples, their cells under these headings, and no class names, which shards do not hold.

    A heading is a member's extension or a field of the sample's JSON. None is left out if no label is evident.
    """
    stamps = [file_stamp(shard) for shard in shards]
    images = array.array("q")
    masks = array.array("q")
    names: list[str] = []
    cells: dict[str | None, list[Any]] = {heading: [] for heading in headings}
    mask_column = mask_column and mask_column.lstrip(".").lower()
    for number, shard in enumerate(shards):
        with open(shard, "rb") as file:  # noqa: PTH123
            for key, members in _samples(file, shard).items():
                extension = _image_extension(members, image_column, mask_column, f"{shard}/{key}")
                if extension is None:
                    continue
                if mask_column and mask_column not in members:
                    raise ValueError(f"{shard}/{key} has no mask {mask_column}. Its members are {', '.join(members)}.")
                images.extend((number, *members[extension], len(names)))
                masks.extend(members[mask_column] if mask_column else ())
                names.append(f"{key}.{extension}")
                for heading, column in cells.items():
                    column.append(_cell(file, members, heading, f"{shard}/{key}"))
    for heading in [heading for heading, column in cells.items() if names and all(cell is None for cell in column)]:
        if heading is not None:
            raise ValueError(f"No sample of {shards[0]} has a member or a JSON field called {heading!r}.")
        del cells[heading]
    source = TarSource(
        np.array(images).reshape(-1, 4),
        masks=np.array(masks).reshape(-1, 2) if mask_column else None,
        shards=shards,
        stamps=stamps,
        members=PackedPaths("", names),
    )
    return source, cells, {}


def _image_extension(members: dict[str, Span], wanted: str | None, mask: str | None, sample: str) -> str | None:
    """None for a member that is no sample, such as a README."""
    found = [own for own in members if own != mask and is_image(f".{own}")]
    if wanted and found:
        if (wanted := wanted.lstrip(".").lower()) not in members:
            raise ValueError(f"{sample} has no image {wanted}. Its members are {', '.join(members)}.")
        return wanted
    found = [own for own in found if not own.endswith("npy")] or found
    if len(found) > 1:
        raise ValueError(
            f"{sample} has the images {' and '.join(found)}. "
            "Name the one to read as image_column=, or its mask as masks=."
        )
    if not found and (mask in members or "cls" in members):
        raise ValueError(f"{sample} has no image. Its members are {', '.join(members)}.")
    return found[0] if found else None


def _cell(file: BinaryIO, members: dict[str, Span], heading: str | None, sample: str) -> Any:
    """A label or another small value, or None if the sample has none. Nothing is unpickled."""
    names = _LABELS if heading is None else (heading,)
    try:
        for name in names:
            if (span := members.get(name.lower())) and span[1] <= _LONGEST_TEXT:
                data = _read(file, span)
                return (
                    msgspec.json.decode(data)
                    if name.endswith("json")
                    else plain_label(data.decode("utf-8-sig").strip())
                )
        fields = msgspec.json.decode(_read(file, members["json"])) if "json" in members else None
    except (UnicodeDecodeError, msgspec.DecodeError) as error:
        raise ValueError(f"{sample} has a label that is not UTF-8 text or JSON: {error}.") from None
    return next((fields[name] for name in names if name in fields), None) if isinstance(fields, dict) else None


def _read(file: BinaryIO, span: Sequence[int]) -> bytes:
    file.seek(span[0])
    return file.read(span[1])


def _samples(file: BinaryIO, shard: str) -> dict[str, dict[str, Span]]:
    """By key, and then by extension. The members of a sample need not be neighbours."""
    samples: dict[str, dict[str, Span]] = {}
    for path, span in _members(file, shard):
        folder, slash, name = path.removeprefix("./").rpartition("/")
        stem, _, extension = name.partition(".")
        if stem and extension and "__MACOSX" not in folder:
            members = samples.setdefault(folder + slash + stem, {})
            if members.setdefault(extension.lower(), span) != span:
                raise ValueError(f"{shard} holds {path} twice, so it is not certain what belongs together.")
    return samples


def _members(file: BinaryIO, shard: str) -> Iterator[tuple[str, Span]]:
    """The files in an archive of any of the three usual formats. `tarfile` takes ten times as long to list them."""
    size = os.fstat(file.fileno()).st_size
    start = 0
    extended: dict[bytes, bytes] = {}
    spans: dict[bytes, Span] = {}
    while True:
        header = _read(file, (start, _BLOCK))
        start += _BLOCK
        if len(header) < _BLOCK:
            raise ValueError(f"{shard} is cut short, or is no tar file.")
        if header[257:262] != b"ustar":
            if any(header):
                raise ValueError(f"{shard} is no plain tar file, or is damaged at byte {start - _BLOCK}.")
            return
        kind = header[156:157]
        try:
            length = int(extended.get(b"size") or int(header[124:136].strip(b"\0 ") or b"0", 8))
        except ValueError:
            length = -1
        if not 0 <= length <= size - start:
            raise ValueError(f"{shard} is cut short, or is damaged at byte {start - _BLOCK}.")
        if kind == b"x":  # pax, about the next member
            extended |= dict(_PAX_FIELD.findall(file.read(min(length, _LONGEST_TEXT))))
        elif kind in (b"L", b"K"):  # GNU's long name, or the long name of a link's target
            extended[b"path" if kind == b"L" else b"linkpath"] = file.read(min(length, _LONGEST_TEXT)).rstrip(b"\0")
        else:
            prefix = header[345:500].partition(b"\0")[0] if header[262] == 0 else b""
            path = extended.get(b"path") or (prefix and prefix + b"/") + header[:100].partition(b"\0")[0]
            if kind in (b"0", b"\0", b"7", b"1"):  # the last is a hard link, which tar makes of a file that it has had
                target = extended.get(b"linkpath") or header[157:257].partition(b"\0")[0] if kind == b"1" else None
                spans[path] = spans.get(target, (start, 0)) if target else (start, length)
                yield os.fsdecode(path), spans[path]
            elif kind == b"2" and is_image(os.fsdecode(path)):
                raise ValueError(
                    f"{shard} holds {os.fsdecode(path)} as a link, without its pixels. Pack it with tar -h."
                )
            extended = {}
        start += length + -length % _BLOCK
