"""The files of the disk cache, in format version 1.

A segment has a header, a table of entries, and then records. One writer makes it, and only ever adds to it: first a
record, and then its entry. The entry has a checksum of the record, so nothing that a kill or a power cut left half
written is ever used.
"""

import contextlib
import os
import struct
import uuid
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
import torch
import xxhash
from torch import Tensor

from augtta.data.stamps import stamp_of

SUFFIX = ".segment"
MOST_SLOTS = 4096
ENTRY = np.dtype([(field, "<u8") for field in ("place", "version", "start", "length", "checksum")])
"""``place`` and ``version`` are a sample's key. A slot of zeros has no entry."""

_MAGIC = b"augtta cache 1\n\0"
_HEADER = struct.Struct("<16sQ")  # the magic, and the number of slots for entries
_LENGTH = struct.Struct("<I")
_ALIGNMENT = 64
_DTYPES = tuple(map(np.dtype, ("?", "u1", "i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", "<f2", "<f4", "<f8")))
_PAGE = 4096
_PACKED_ROLE = "instance_masks"  # of which there are many, with one bit a pixel

Record = list[bytes | np.ndarray]
"""The parts of a record, in the order in which they are written."""


def encode(sample: Mapping[str, Tensor]) -> Record:
    """A description of the arrays, and then each as it lies in memory, so that kernels can read it in place."""
    described = []
    parts: Record = []
    start = 0
    for role, tensor in sample.items():
        array = tensor.numpy()
        width = array.shape[-1] if role == _PACKED_ROLE and array.dtype == bool else 0
        array = np.packbits(array, -1) if width else array
        axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
        array = np.require(array.transpose(axes), requirements="C")
        described.append((role, _DTYPES.index(array.dtype), array.shape, np.argsort(axes).tolist(), start, width))
        parts += array.reshape(-1).view(np.uint8), bytes(-array.nbytes % _ALIGNMENT)
        start += _aligned(array.nbytes)
    description = msgspec.msgpack.encode(described)
    head = _LENGTH.pack(len(description)) + description
    return [head.ljust(_aligned(len(head)), b"\0"), *parts]


def _decode(record: np.ndarray) -> dict[str, Tensor]:
    end = _LENGTH.size + _LENGTH.unpack_from(record.data)[0]
    sample = {}
    for role, dtype, shape, axes, start, width in msgspec.msgpack.decode(record.data[_LENGTH.size : end]):
        array = np.ndarray(shape, _DTYPES[dtype], record, _aligned(end) + start).transpose(axes)
        sample[role] = torch.from_numpy(np.unpackbits(array, -1, width).view(bool) if width else array)
    return sample


def _aligned(length: int) -> int:
    return length + -length % _ALIGNMENT


def size_for(length: int, slots: int) -> int:
    """The bytes of a segment with so many slots, and records of this length in all."""
    return _aligned(_HEADER.size + slots * ENTRY.itemsize) + length


class DamagedError(Exception):
    """A segment is not as it was written."""


class Segment:
    """A segment as it was when it was opened. It raises `ValueError` for a file that is none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            magic, slots = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
            if magic != _MAGIC or slots > MOST_SLOTS:
                raise ValueError(f"{path} is no segment.")
            length = slots * ENTRY.itemsize
            self.entries = np.frombuffer(bytearray(file.read(length).ljust(length, b"\0")), ENTRY)
        self.stamp = stamp_of(status)
        self._size = status.st_size
        self._verified = np.zeros(slots, bool)
        self._bytes: np.ndarray | None = None

    def read(self, slot: int) -> dict[str, Tensor]:
        """A sample, as views of the file. Its pages are read on this thread, and not on the one that resamples."""
        if self._bytes is None:  # a private map, so that no write reaches the file, which holds no descriptor open
            self._bytes = torch.from_file(str(self.path), False, self._size, dtype=torch.uint8).numpy()
        _, version, start, length, checksum = self.entries[slot].item()
        record = self._bytes[start : start + length]
        if self._verified[slot]:
            record[::_PAGE].tobytes()
        elif xxhash.xxh3_64_intdigest(record.data, version) != checksum:
            raise DamagedError
        self._verified[slot] = True
        return _decode(record)


class Writer:
    """Makes a new segment, whose whole size counts against the budget until it is closed.

    It writes through the file and not through a map, where a full disk would kill the process.
    """

    def __init__(self, folder: Path, size: int, slots: int) -> None:
        path = folder / f"{uuid.uuid4().hex}{SUFFIX}"
        self._file = path.open("xb")
        self._process = os.getpid()
        self._size = size
        self._slot = 0
        self._end = size_for(0, slots)
        try:
            self._file.write(_HEADER.pack(_MAGIC, slots))
            self._file.truncate(size)
            self.segment = Segment(path)
        except OSError:
            self.close()
            path.unlink()
            raise

    def has_room(self, length: int) -> bool:
        return self._slot < len(self.segment.entries) and self._end + length <= self._size

    def add(self, place: int, version: int, record: Record) -> int:
        """Write a record, and return its slot."""
        digest = xxhash.xxh3_64(seed=version)
        self._file.seek(self._end)
        for part in record:
            digest.update(part)  # type: ignore[arg-type]
            self._file.write(part)  # type: ignore[arg-type]
        slot = self._slot
        length = sum(map(len, record))
        self.segment.entries[slot] = place, version, self._end, length, digest.intdigest()
        self._end += length
        self._slot += 1
        self._file.seek(_HEADER.size + slot * ENTRY.itemsize)
        self._file.write(self.segment.entries[slot].tobytes())
        self._file.flush()
        return slot

    def close(self) -> None:
        """Give back the room that was not used. A forked process leaves its parent's file alone."""
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(OSError):
            if os.getpid() == self._process:
                os.truncate(self._file.name, self._end)
