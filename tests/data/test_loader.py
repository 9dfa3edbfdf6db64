import gc
import itertools
import os
import pickle
import shutil
import signal
import threading
import zipfile
from pathlib import Path

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import augtta
from augtta import ImageLoader, Pipeline
from augtta.data import deferred, workers
from augtta.data.cache import Cache
from augtta.data.decoding import ImageError
from augtta.data.samples import Sample
from augtta.data.sources import FileSource, Source
from tests.data.loops import assert_same, epochs, heavy, make
from tests.images import write_image

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CACHES = [{"cache": "ram"}, {"cache": "ram", "cache_bytes": 60_000}, {"cache": "ram", "cache_bytes": 0}]
CACHES += [{"cache": "gpu"}, {"cache": "gpu", "cache_bytes": 60_000}] * (DEVICE == "cuda")


def test_an_epoch_has_each_image_once_and_the_next_differs(folder):
    loader = make(folder, Pipeline(K.Resize((4, 4))))
    first, second = (torch.cat([images for images, _ in loader]) for _ in range(2))
    assert len(loader) == 5
    assert len(first.unique(dim=0)) == 23
    assert_same(first.unique(dim=0), second.unique(dim=0))
    assert not torch.equal(first, second)
    assert all(torch.equal(images.mean((2, 3)).argmax(1), labels) for images, labels in loader)
    assert [len(labels) for _, labels in make(folder, drop_last=True)] == [5] * 4


@pytest.mark.parametrize("options", [{"threads": 1, "prefetch": 0}, {"threads": 7, "prefetch": 9}, *CACHES], ids=str)
def test_batches_do_not_depend_on_threads_or_the_cache(folder, options):
    loader = make(folder, **options)
    assert_same(epochs(loader), epochs(make(folder)))
    assert loader.cached_bytes <= options.get("cache_bytes", 2**24)


def test_staging_cached_images_for_a_transfer():
    images, cache = (
        [torch.full((3, 4, 5), 7).byte(), torch.arange(54).byte().view(6, 3, 3).permute(2, 0, 1)],
        Cache(2, torch.device("cpu"), 999),
    )
    for index, image in enumerate(images):
        cache.put(index, Sample(image, {}))
    staged = augtta.ImageBatch.join([cache.stage(np.array(indices), False) for indices in ([1, 0], [1])])
    assert_same(list(staged), [images[1], images[0], images[1]])


@pytest.mark.parametrize("options", [{}, *CACHES[:2]], ids=str)
def test_batches_reach_another_device(folder, options):
    want = epochs(ImageLoader(folder, batch_size=5, device="cpu"), 2)
    for (images, labels), (same, _) in zip(
        epochs(ImageLoader(folder, batch_size=5, device="meta", **options), 2), want, strict=True
    ):
        assert (images.device.type, labels.device.type, images.sizes.tolist()) == ("meta", "meta", same.sizes.tolist())


def test_what_is_cached_is_not_decoded_again(folder, decodes):
    epochs(make(folder, cache="ram", device="cpu"))
    assert len(decodes) == 23
    epochs(make(folder, cache="ram", cache_bytes=80_000, device="cpu"))
    assert 23 + 23 < len(decodes) <= 23 + 23 + 2 * 13


@pytest.mark.parametrize("workers", [0, 2])
def test_wrap_gives_the_same_batches(folder, workers):
    plain = DataLoader(ImageFolder(folder, loader=augtta.read_image), 5, collate_fn=augtta.collate, num_workers=workers)
    assert_same(epochs(augtta.wrap(plain, heavy())), epochs(make(folder, shuffle=False, gpu_share=0)))


@pytest.mark.parametrize("stop", [0, 2, 5, 7])
@pytest.mark.parametrize("set_epoch", [False, True])
def test_resuming_gives_the_same_batches(folder, stop, set_epoch):
    want, first = epochs(make(folder)), make(folder)
    seen = list(itertools.islice(itertools.chain(first, first), stop))
    state = pickle.loads(pickle.dumps(first.state_dict()))
    second = make(folder, heavy(seed=9), seed=9, cache="ram")
    second.load_state_dict(state)
    for epoch in range(state["epoch"], 3):
        if set_epoch:
            second.sampler.set_epoch(epoch)
        seen += second
    assert_same(seen, want)


def test_a_state_from_another_batch_size_is_refused(folder):
    loader = make(folder)
    next(iter(loader))
    with pytest.raises(ValueError, match="mid-epoch"):
        make(folder, batch_size=4).load_state_dict(loader.state_dict())


def test_images_in_memory():
    arrays, labels = np.random.default_rng(0).integers(0, 256, (12, 8, 9, 3), np.uint8), np.arange(12)
    tensors = torch.from_numpy(arrays).permute(0, 3, 1, 2)
    assert_same(epochs(make((arrays, labels))), epochs(make(tensors, labels=labels.tolist())))
    for images, indices in make((arrays[..., 0], labels), Pipeline()):
        assert_same(images.cpu(), tensors[indices.cpu(), :1] / 255)
    assert next(iter(make(tensors))).shape == (5, 3, 16, 16)


def test_several_views_from_one_decode(folder, decodes):
    batches = list(make(folder, [heavy(), heavy()], device="cpu"))
    assert len(decodes) == 23
    assert all(not torch.equal(first, second) and len(labels) == len(first) for (first, second), labels in batches)


def test_mixing_gets_the_labels(folder):
    _, labels = next(iter(make(folder, Pipeline(K.Resize((8, 8)), augtta.MixUp(num_classes=3)))))
    assert labels.shape == (5, 3)


@pytest.fixture
def spoiled(folder, tmp_path):
    root = shutil.copytree(folder, tmp_path / "copy")
    (root / "cat" / "1.jpg").write_bytes((root / "cat" / "1.jpg").read_bytes()[:-60])
    (root / "dog" / "2.jpg").write_bytes(b"")
    (root / "emu" / "9.jpg").symlink_to("gone")
    return root


def test_a_broken_file_stops_the_run_with_its_path(spoiled):
    with pytest.raises(ImageError, match=r"cat/1\.jpg"):
        list(make(spoiled, shuffle=False, gpu_share=1))


@pytest.mark.parametrize("cache", [None, "ram"])
def test_skipping_lists_the_files_and_keeps_labels_in_line(spoiled, cache, caplog):
    loader = make(spoiled, Pipeline(K.Resize((4, 4))), on_error="skip", cache=cache)
    images, labels = map(torch.cat, zip(*epochs(loader, 2), strict=True))
    assert len(labels) == 2 * 21
    assert torch.equal(images.mean((2, 3)).argmax(1), labels)
    assert sorted(loader.skipped) == [str(spoiled / name) for name in ("cat/1.jpg", "dog/2.jpg", "emu/9.jpg")]
    assert len(caplog.records) == 3


def test_training_keeps_its_step_count_when_a_whole_batch_is_broken(spoiled):
    assert [len(list(make(spoiled, batch_size=1, shuffle=shuffle, on_error="skip"))) for shuffle in (True, False)] == [
        24,
        21,
    ]


def decoding_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("augtta-decode")]


@pytest.mark.parametrize("how", ["break", "exception", "interrupt", "broken file"])
def test_leaving_a_loop_leaves_no_thread(folder, spoiled, how):
    def loop():
        for _ in make(spoiled if how == "broken file" else folder, batch_size=1, shuffle=False, prefetch=9):
            assert decoding_threads()
            if how == "break":
                break
            if how == "exception":
                raise KeyError
            if how == "interrupt":
                signal.raise_signal(signal.SIGINT)

    try:
        loop()
    except (KeyError, KeyboardInterrupt, ImageError):
        assert how != "break"
    assert not decoding_threads()


def test_memory_stays_flat_over_many_epochs(folder, decodes):
    loader, alive, objects = make(folder, prefetch=1, device="cpu"), [], []
    for epoch in range(40):
        alive += [sum(image() is not None for image in decodes) for _ in loader]
        decodes[:] = [image for image in decodes if image() is not None]
        if epoch in (9, 39):
            gc.collect()
            objects.append(sum(type(item) in (torch.Tensor, augtta.ImageBatch) for item in gc.get_objects()))
    assert max(alive) <= 3 * 5
    assert objects[1] <= objects[0]


@pytest.mark.parametrize("options", [{}, {"on_error": "skip"}, *CACHES[:2]], ids=str)
@pytest.mark.parametrize(
    "first",
    [K.RandomHorizontalFlip(), K.RandomBoxBlur(), torch.nn.AvgPool2d(3, 1, 1)],
    ids=["one run", "two runs", "unfused"],
)
def test_images_too_large_for_a_batch_give_the_same_batches(folder, monkeypatch, options, first):
    def run(**options):
        return epochs(make(folder, Pipeline(first, *heavy().ops, seed=0), batch_size=23, gpu_share=0, **options), 2)

    want = run()
    monkeypatch.setattr(workers, "BATCH_BYTES", 23 * 3 * 2300)  # about half are put off
    monkeypatch.setattr(deferred, "PIECE_BYTES", 20_000)
    assert_same(run(**options), want)


def test_images_too_large_for_a_batch_are_never_all_in_memory(folder, monkeypatch, decodes):
    monkeypatch.setattr(workers, "BATCH_BYTES", 1)
    monkeypatch.setattr(deferred, "PIECE_BYTES", 20_000)
    decode, alive = workers.decode_image, []
    monkeypatch.setattr(
        workers, "decode_image", lambda *a: alive.append(sum(image() is not None for image in decodes)) or decode(*a)
    )
    list(make(folder, batch_size=23, device="cpu"))
    assert len(alive) == 23
    assert max(alive) <= 4


def test_decoding_on_the_gpu_changes_no_tensor_of_a_training_model(folder, cuda):
    paths = sorted(folder.rglob("*.jpg")) * 100
    want = [images.cpu() for images in make(paths, batch_size=64, device=cuda, prefetch=0)]
    model, stream, got = (
        torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).to(cuda),
        torch.cuda.Stream(),
        [],
    )
    optimiser, wrong = torch.optim.SGD(model.parameters(), 1e-4), torch.zeros((), device=cuda)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for images in make(paths, batch_size=64, device=cuda):
            canaries = [torch.full((size,), 7, dtype=torch.uint8, device=cuda) for size in range(6000, 8000, 50)]
            model(torch.ones(1024, 2048, device=cuda)).mean().backward()  # keeps the reads below waiting in the queue
            optimiser.step()
            wrong += sum((canary != 7).sum() for canary in canaries)
            got.append(images)
            del canaries
    stream.synchronize()
    assert wrong == 0
    assert_same([images.cpu() for images in got], want)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 99, "drop_last": True}, "leaves no batch"),
        ({"cache": "tape"}, "cache must be"),
        ({"cache": "gpu", "device": "cpu"}, "needs a GPU"),
        ({"device": "gpu"}, "not a device"),
    ],
)
def test_bad_options(folder, options, message):
    with pytest.raises(ValueError, match=message):
        list(make(folder, **options))


def test_writing_to_a_batch_does_not_change_the_cache(folder):
    loader = ImageLoader(folder, cache="ram", batch_size=23)
    for _ in range(2):
        ((images, _),) = loader
        assert images[0].any()
        images[0].zero_()


def test_a_look_at_one_batch_does_not_disturb_a_running_loop(folder):
    loader = make(folder)
    seen = [(batch, next(iter(loader)))[0] for batch in loader]
    assert_same(seen, list(make(folder)))


def test_paths_stay_in_line_when_files_are_skipped(tmp_path):
    files = [str(write_image(tmp_path / f"{index}.png", channel=index)) for index in (0, 2)]
    (tmp_path / "1.png").touch()
    loader = augtta.ImageLoader(tmp_path, labels=False, paths=True, on_error="skip", device="cpu")
    ((images, paths),) = loader
    assert paths == files == loader.dataset.images[::2]
    assert [int(image.float().mean((1, 2)).argmax()) for image in images] == [0, 2]


def test_an_assigned_pipeline_runs_and_the_cache_stays(folder):
    loader = augtta.ImageLoader(folder, augtta.Pipeline.load("standard", size=8), 32, device="cpu", cache="ram")
    assert next(iter(loader))[0].shape[2:] == (8, 8)
    held = loader.cached_bytes
    loader.pipeline = [augtta.Pipeline.load("standard", size=size) for size in (12, 16)]
    assert [view.shape[2:] for view in next(iter(loader))[0]] == [(12, 12), (16, 16)]
    assert loader.cached_bytes == held
    with pytest.raises(TypeError, match="must be an augtta"):
        loader.pipeline = "standard"
    with pytest.raises(AttributeError):
        loader.dataset = None


def test_a_read_only_memory_map_is_not_copied(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 9, 3), np.uint8)
    np.save(tmp_path / "images.npy", pixels)
    mapped = np.load(tmp_path / "images.npy", mmap_mode="r")
    loader = augtta.ImageLoader(mapped, batch_size=6, device="cpu")
    assert (
        loader.dataset.images.data_ptr() == augtta.ImageBatch.of(mapped[0]).buffers[0].data_ptr() == mapped.ctypes.data
    )
    (batch,) = loader
    assert np.array_equal(batch.tensor().permute(0, 2, 3, 1), pixels)
    batch.tensor().zero_()  # what a caller gets is its own


def test_decoding_threads_leave_other_accelerators_to_the_loop(folder, monkeypatch):
    threads, send = set(), workers.send

    def watched(value, device):
        threads.add(threading.current_thread())
        return send(value, device)

    monkeypatch.setattr(workers, "send", watched)
    paths = sorted(folder.rglob("*.jpg"))
    with workers.Workers(torch.device("meta")) as pool:
        images = pool.submit(np.arange(len(paths)), FileSource(paths))().images
    assert (images.device.type, len(images), threads) == ("meta", len(paths), {threading.current_thread()})


class Zipped(Source):
    """Its images are the members of an archive, as zipfile.Path."""

    def read(self, index):
        return {"image": self.images[index].read_bytes()}


class Arrays(Source):
    def read(self, index):
        return {"image": augtta.read_image(self.images[index]).permute(1, 2, 0).numpy()}


@pytest.mark.parametrize("cache", [None, "ram"])
def test_a_source_needs_only_read(folder, tmp_path, cache):
    files = ImageLoader(folder).dataset
    archive = zipfile.Path(shutil.make_archive(tmp_path / "images", "zip", folder))
    members = [archive / os.path.relpath(path, folder) for path in files.images]
    some = np.arange(0, len(files), 2)
    want = epochs(make(files.take(some), gpu_share=0), 2)
    for source in (Zipped(members, files.labels), Arrays(files.images, files.labels)):
        assert_same(epochs(make(source.take(some), cache=cache, gpu_share=0), 2), want)


def test_each_source_reads_a_sample_by_role(folder):
    files = ImageLoader(folder).dataset
    assert files.read(1) == {"image": Path(files.name(1)).read_bytes()}
    pixels = torch.rand(3, 3, 4, 4)
    assert_same(ImageLoader(pixels).dataset.take(np.array([2, 0])).read(0), {"image": pixels[2]})
    with pytest.raises(ImageError, match=r"gone\.jpg: No such file"):
        ImageLoader([folder / "gone.jpg"]).dataset.read(0)
