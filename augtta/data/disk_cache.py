"""Decoded samples in files that runs, ranks and processes share."""

import contextlib
import logging
import os
import shutil
import threading
import time
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
import xxhash

from augtta.data import segments
from augtta.data.samples import Decoding, Sample
from augtta.data.segments import MOST_SLOTS, DamagedError, Segment, Writer
from augtta.data.sources.protocol import Source
from augtta.data.stamps import stamp_of
from augtta.resources import spare_disk

FOLDER = "augtta-cache-v1"
"""Within ``cache_dir``. Each format version has a folder of its own."""

_SEGMENT_BYTES = 2**27
_REFRESH_SECONDS = 1
_LOCK_SECONDS = 10


class Key(NamedTuple):
    """Hashes of where a sample comes from and how it is decoded, and of that together with its stamp."""

    place: int
    version: int

    def on_gpu(self) -> "Key":
        """That of the same sample from the GPU's decoder, whose pixels differ a little."""
        return Key(self.place ^ 1, self.version ^ 1)


def key_of(source: Source, index: int, decoding: Decoding) -> Key | None:
    """None for a sample whose files are not there. Reading it will say so."""
    try:
        name, stamp = source.stamp(index)
    except (OSError, ValueError):
        return None
    form = (decoding.channels, decoding.units, decoding.max_side, source.mask_values, source.drawn_on)
    if source.objects is not None:
        name += f"\0{source.objects.files[index]}\0{source.objects.segmentation}"
        stamp += source.objects.stamp(index)
    place = xxhash.xxh3_64_intdigest(f"{name}\0{form}".encode(errors="surrogatepass"))
    return Key(place, xxhash.xxh3_64_intdigest(stamp, place))


class DiskCache:
    """Samples by `Key`. Whatever goes wrong with it, a sample is only decoded again.

    ``budget`` is for all that the folder holds, whoever wrote it. By default it is half of the room on the disk.
    """

    def __init__(self, cache_dir: Path, budget: int | None) -> None:
        self.folder = cache_dir / FOLDER
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)  # the images may be private
        except OSError as error:
            raise OSError(f"Cannot make the cache {self.folder}: {error.strerror}. Choose another cache_dir.") from None
        self._budget = budget
        self._lock = threading.RLock()
        self._numbers: dict[str, int] = {}
        self._segments: dict[int, Segment] = {}
        self._slots: dict[int, int] = {}
        """For each version, its segment's number and its slot there, as one integer."""
        self._idle_writers: list[Writer] = []
        self._being_written: set[str] = set()
        self._missed: dict[int, int] = {}
        """The present version of each place for which this pass found no entry."""
        self._refreshed = 0.0
        self._writable = True
        self._warned = False

    @property
    def nbytes(self) -> int:
        """The size of all segments in the folder."""
        return sum(status.st_size for status in self._list().values())

    @property
    def has_room(self) -> bool:
        """False once a write of this pass has failed."""
        return self._writable

    def __enter__(self) -> "DiskCache":
        """Start a pass."""
        self._writable = True
        self._refresh()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            while self._idle_writers:
                self._close(self._idle_writers.pop())
            if self._missed:
                self._drop_outdated()

    def load(self, key: Key) -> Sample | None:
        """The sample as views of its file, if it is there and whole."""
        if key.version not in self._slots and time.monotonic() > self._refreshed + _REFRESH_SECONDS:
            self._refresh()  # another process may have written it by now
        number, slot = divmod(self._slots.get(key.version, -1), MOST_SLOTS)
        if (segment := self._segments.get(number)) is None:
            return None
        try:
            if segment.entries[slot]["version"] == key.version:
                items = segment.read(slot)
                return Sample(items.pop("image"), items)
        except (DamagedError, IndexError):
            self._delete(number)
        except RuntimeError:  # another process has deleted it, or has given back its unused end
            self._refresh()
            return None if self._segments.get(number) is segment else self.load(key)
        return None

    def store(self, key: Key, sample: Sample) -> None:
        """Write a sample from the host, if there is room."""
        self._missed[key.place] = key.version
        if not self._writable:
            return
        record = segments.encode({"image": sample.image, **sample.targets})
        writer = None
        try:
            writer = self._writer_for(sum(map(len, record)))
            slot = writer.add(*key, record)
        except OSError as error:
            self._give_up(error.strerror or str(error))
            if writer:
                self._close(writer)
            return
        with self._lock:
            self._slots[key.version] = self._numbers[writer.segment.path.name] * MOST_SLOTS + slot
            self._idle_writers.append(writer)

    def _writer_for(self, length: int) -> Writer:
        """One that no other thread has, since writes to one file would wait for each other."""
        with self._lock:
            while self._idle_writers:
                if (writer := self._idle_writers.pop()).has_room(length):
                    return writer
                self._close(writer)
            with filelock.FileLock(self.folder / "lock", _LOCK_SECONDS):
                room = self._room()
                if room < segments.size_for(length, 1):
                    raise OSError("it has reached its budget, or the disk is nearly full")
                count = min(
                    max(min(room // 4, _SEGMENT_BYTES) // length, 1), MOST_SLOTS
                )  # a quarter leaves others some
                slots = min(2 * count - 1, MOST_SLOTS)
                writer = Writer(self.folder, segments.size_for(count * length, slots), slots)
            self._being_written.add(writer.segment.path.name)
            self._add(writer.segment)
            return writer

    def _room(self) -> int:
        held = self.nbytes
        spare = spare_disk(self.folder)
        budget = (held + shutil.disk_usage(self.folder).free) // 2 if self._budget is None else self._budget
        return min(budget - held, spare)

    def _close(self, writer: Writer) -> None:
        writer.close()
        self._being_written.discard(writer.segment.path.name)

    def _give_up(self, reason: str) -> None:
        self._writable = False
        if not self._warned:
            self._warned = True
            logging.getLogger("augtta").warning(
                "The cache %s takes no more images (%s), so the others are decoded in every epoch. "
                "For more room, raise cache_bytes, or delete that folder if it holds data that you no longer use.",
                self.folder,
                reason,
            )

    def _list(self) -> dict[str, os.stat_result]:
        found = {}
        with contextlib.suppress(OSError), os.scandir(self.folder) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):  # another process may delete it
                    if entry.name.endswith(segments.SUFFIX) and entry.is_file(follow_symlinks=False):
                        found[entry.name] = os.stat(entry)  # noqa: PTH116
        return found

    def _refresh(self) -> None:
        """Take in the segments that are new or have changed, and forget those that are gone."""
        with self._lock:
            self._refreshed = time.monotonic()
            found = self._list()
            for name in (found.keys() | self._numbers.keys()) - self._being_written:
                known = self._segments.get(self._numbers.get(name, -1))
                if name in found and known and known.stamp == stamp_of(found[name]):
                    continue
                try:
                    self._add(Segment(self.folder / name))
                except (OSError, ValueError):
                    self._segments.pop(self._numbers.get(name, -1), None)

    def _add(self, segment: Segment) -> None:
        number = self._numbers.setdefault(segment.path.name, len(self._numbers))
        self._segments[number] = segment
        slots = np.flatnonzero(segment.entries["length"])
        versions = segment.entries["version"][slots]
        self._slots.update(zip(versions.tolist(), (number * MOST_SLOTS + slots).tolist(), strict=True))

    def _drop_outdated(self) -> None:
        """Delete the segments that hold mostly older versions of samples, whose other samples are decoded again."""
        places, versions = (np.fromiter(own, np.uint64) for own in (self._missed, self._missed.values()))
        order = np.argsort(places)
        self._missed = {}
        for number, segment in list(self._segments.items()):
            entries = segment.entries
            nearest = order[np.searchsorted(places, entries["place"], sorter=order).clip(max=len(order) - 1)]
            outdated = (places[nearest] == entries["place"]) & (versions[nearest] != entries["version"])
            if 2 * entries["length"][outdated].sum() > entries["length"].sum():
                self._delete(number)

    def _delete(self, number: int) -> None:
        """Only a file with a segment's header comes here. Those who have mapped it can still read it."""
        if segment := self._segments.pop(number, None):
            with contextlib.suppress(OSError):
                segment.path.unlink()
