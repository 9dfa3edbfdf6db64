"""Whatever happens to the disk cache costs time, and never a pixel."""

import multiprocessing
import os
import resource
import shutil
import signal
import stat
from types import SimpleNamespace

import pytest
import torch

from augtta import ImageLoader
from augtta.data import deferred, disk_cache, segments, workers
from tests.data.loops import assert_same, encoded, epochs, make, write
from tests.images import write_image

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def cached(folder, tmp_path):
    def loader(data=folder, **options):
        return make(data, **{"cache": "disk", "cache_dir": tmp_path / "cache", "device": "cpu"} | options)

    return loader


@pytest.fixture(scope="module")
def want(folder):
    return epochs(make(folder, device="cpu"), 2)


def files(tmp_path):
    return sorted((tmp_path / "cache" / disk_cache.FOLDER).glob("*.segment"))


def in_processes(*jobs):
    """Their exit codes."""

    def run(job):
        torch.set_num_threads(1)  # a fork has none of the threads of PyTorch's team
        job()

    processes = [multiprocessing.get_context("fork").Process(target=run, args=[job], daemon=True) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    return [process.exitcode for process in processes]


def test_a_later_run_decodes_nothing_and_reads_in_place(cached, want, decodes, tmp_path):
    assert_same(epochs(cached(), 2), want)
    assert_same(epochs(cached(threads=3), 2), want)
    assert len(decodes) == 23
    image = next(cached().raw_batches()).images[0]
    before = image.clone()
    for path in files(tmp_path):
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
    assert before.any()
    assert not image.any()
    assert stat.S_IMODE(files(tmp_path)[0].parent.stat().st_mode) == 0o700


def test_other_settings_do_not_get_these_pixels(cached, folder):
    list(cached())
    for options in ({"max_side": 30}, {"channels": 1}):
        assert_same(list(cached(**options)), list(make(folder, device="cpu", **options)))


def test_changed_files_are_decoded_again(cached, tmp_path, decodes):
    paths = [write(tmp_path / f"{index}.bmp", encoded(torch.full((9, 9), index).byte(), "BMP")) for index in range(3)]
    masks = [write(tmp_path / "masks" / f"{index}.png", encoded(torch.ones(9, 9).byte())) for index in range(3)]
    boxes = [write(tmp_path / "boxes" / f"{index}.txt", "0 0.5 0.5 0.5 0.5") for index in range(3)]
    options = {"masks": masks, "boxes": boxes[0].parent, "device": "cpu"}
    loader = cached(paths, **options)
    list(loader)
    status = paths[0].stat()
    write(paths[0], encoded(torch.full((9, 9), 99).byte(), "BMP"))
    os.utime(paths[0], ns=(status.st_atime_ns, status.st_mtime_ns))  # as cp -p does
    write(masks[1], encoded(torch.zeros(9, 9).byte()))
    second_epoch = list(loader)
    assert len(decodes) == 5
    assert_same(second_epoch, epochs(make(paths, **options), 2)[1:])
    write(boxes[2], "1 0.5 0.5 0.9 0.9")
    assert_same(list(cached(paths, **options)), list(make(paths, **options)))


def test_outdated_segments_go_and_nothing_else_does(cached, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    list(cached(copy))
    old = files(tmp_path)
    theirs = [write(old[0].parent / name, "mine") for name in ("notes.txt", "0" * 32 + ".segment", "../a.segment")]
    for path in copy.glob("*/*"):
        write_image(path, 1000)
    assert_same(list(cached(copy)), list(make(copy, device="cpu")))
    assert not any(path.exists() for path in old)
    assert [path.read_text() for path in theirs] == ["mine"] * 3


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:100],
        lambda data: data[:-2000] + bytes(2000),
        lambda data: data[:24] + data[24:][::-1],
        lambda data: data[:40] + bytes([data[40] ^ 64]) + data[41:],
        lambda data: data.replace(b"cache 1", b"cache 2"),
        lambda data: b"",
    ],
    ids=["half", "stump", "zeros", "garbage", "entry", "version", "empty"],
)
def test_damaged_segments_are_not_believed(cached, want, tmp_path, decodes, spoil):
    loader = cached(threads=1)
    first = list(loader)
    for path in files(tmp_path):
        path.write_bytes(spoil(path.read_bytes()))
    assert_same(first + list(loader), want)
    list(cached())
    decodes.clear()
    assert_same(epochs(cached(), 2), want)
    assert not decodes


@pytest.mark.parametrize("writes", [0, 9])
def test_a_killed_writer_leaves_what_it_had_finished(cached, want, decodes, writes):
    def killed():
        add, calls = segments.Writer.add, iter(range(99))

        def parts(writer, record):
            yield from record[:1]
            writer._file.write(record[1][:999])
            writer._file.flush()
            os.kill(os.getpid(), signal.SIGKILL)

        segments.Writer.add = lambda self, place, version, record: add(
            self, place, version, record if next(calls) < writes else parts(self, record)
        )
        list(cached(threads=1))

    assert in_processes(killed) == [-signal.SIGKILL]
    assert_same(epochs(cached(), 2), want)
    assert len(decodes) == 23 - writes


def test_two_writers_at_once_keep_to_one_budget(cached, want, decodes, tmp_path):
    def writer():
        assert_same(epochs(cached(cache_bytes=100_000), 2), want)

    assert in_processes(writer, writer) == [0, 0]
    assert 80_000 < sum(path.stat().st_size for path in files(tmp_path)) <= 100_000
    assert_same(list(cached(cache_bytes=0)), want[:5])
    assert len(decodes) < 23


def test_a_disk_that_fills_in_mid_write(cached, want, decodes):
    def filling():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        got = []
        for batch in cached(threads=1, prefetch=0):
            got.append(batch)
            full = segments.size_for(50_000, segments.MOST_SLOTS)  # a write across this ends short, and then fails
            resource.setrlimit(resource.RLIMIT_FSIZE, (full, full))
        assert_same(got, want[:5])

    assert in_processes(filling) == [0]
    assert_same(epochs(cached(), 2), want)
    assert 0 < len(decodes) <= 18


def test_a_nearly_full_disk_is_left_its_room(cached, want, monkeypatch, caplog):
    loader = cached(cache_bytes=10**9)
    usage = lambda _: SimpleNamespace(total=10**7, free=560_000 - loader.cached_bytes)  # noqa: E731
    monkeypatch.setattr(shutil, "disk_usage", usage)
    assert_same(epochs(loader, 2), want)
    assert 40_000 < loader.cached_bytes <= 60_000
    assert caplog.text.count("takes no more images") == 1


def test_images_too_large_for_a_batch_are_decoded_once_too(cached, want, monkeypatch, decodes):
    monkeypatch.setattr(workers, "BATCH_BYTES", 1)
    monkeypatch.setattr(deferred, "PIECE_BYTES", 20_000)
    assert_same(epochs(cached(), 2), want)
    assert len(decodes) == 23


def test_the_gpus_pixels_are_kept_apart_from_the_cpus(cached, folder, cuda):
    for options in ({"gpu_share": 0}, {"gpu_share": 1}, {}):
        assert_same(epochs(cached(device=cuda, **options), 2), epochs(make(folder, device=cuda, **options), 2))


def test_the_cache_may_not_become_a_class(folder):
    with pytest.raises(ValueError, match="count as a class"):
        ImageLoader(folder, cache="disk", cache_dir=folder / "cache")
