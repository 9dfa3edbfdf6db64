"""Tar and Parquet shards give the batches of the folder that they were made from."""

import io
import itertools
import json
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest

from augtta import ImageLoader
from augtta.data.sources import parquet
from tests.data.loops import assert_same, encoded, epochs, make, samples


def write_tar(path, members, format=tarfile.PAX_FORMAT):
    with tarfile.open(path, "w", format=format) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            info.mtime = 1.5
            archive.addfile(info, io.BytesIO(content))
    return path


@pytest.fixture(scope="module")
def rows(folder):
    source = ImageLoader(folder).dataset
    return [(Path(path), label) for path, label in zip(source.images[:], source.labels.tolist(), strict=True)]


@pytest.fixture(scope="module")
def shards(tmp_path_factory, rows):
    root = tmp_path_factory.mktemp("shards")
    for number, format in enumerate([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT]):
        own = rows[8 * number : 8 * number + 8]
        keys = [f"./{'long.' * 24}/é{path.parent.name}/{path.stem}" for path, _ in own]
        members = [("README.md", b"text"), ("._0.jpg", b"litter")]
        members += [(key + path.suffix, path.read_bytes()) for key, (path, _) in zip(keys, own, strict=True)]
        for key, (path, label) in reversed(list(zip(keys, own, strict=True))):
            fields = {"animal": path.parent.name, "fold": int(path.stem) % 2}
            members += [(f"{key}.cls", b"%d\n" % label), (f"{key}.json", json.dumps(fields).encode())]
        write_tar(root / f"train-{number:03}.tar", members, format)
        columns = {
            "image": [{"bytes": path.read_bytes(), "path": path.name} for path, _ in own],
            "label": [label for _, label in own],
            "animal": [path.parent.name for path, _ in own],
            "fold": [int(path.stem) % 2 for path, _ in own],
        }
        described = {"info": {"features": {"label": {"names": ["cat", "dog", "emu"], "_type": "ClassLabel"}}}}
        table = pyarrow.table(columns, metadata={"huggingface": json.dumps(described)})
        pyarrow.parquet.write_table(table, root / f"train-{number:03}.parquet", row_group_size=3)
    return root


@pytest.mark.parametrize("pattern", ["train-*.tar", "train-{000..002}.tar", "train-*.parquet"])
def test_shards_give_the_folders_batches_and_resume(folder, shards, pattern, tmp_path, decodes):
    want = epochs(make(folder), 2)
    first = make(str(shards / pattern), cache="disk", cache_dir=tmp_path)
    seen = list(itertools.islice(itertools.chain(first, first), 7))
    second = pickle.loads(pickle.dumps(make(shards / pattern, seed=5, cache="disk", cache_dir=tmp_path)))
    second.load_state_dict(first.state_dict())
    decodes.clear()
    assert_same(seen + list(second), want)
    assert not decodes


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
def test_columns_and_folds_of_shards(shards, rows, suffix):
    source = ImageLoader(sorted(shards.glob(f"*.{suffix}")), label_column="animal", where="fold=1").dataset
    want = [(path.read_bytes(), path.parent.name) for path, _ in rows if int(path.stem) % 2]
    assert [(source.read(index)["image"], source.classes[own]) for index, own in enumerate(source.labels)] == want


def test_parquet_has_its_class_names_and_reads_each_row_group_once(shards, monkeypatch):
    monkeypatch.setattr(parquet, "SPOOL_IN_MEMORY", 5000)
    loader = make(shards / "*.parquet")
    opened, original = [], parquet._open
    monkeypatch.setattr(parquet, "_open", lambda *given, **options: opened.append(1) or original(*given, **options))
    epochs(loader, 2)
    assert (loader.classes, len(opened)) == (["cat", "dog", "emu"], 9)
    monkeypatch.setattr(parquet, "spare_disk", lambda _: 0)
    with pytest.raises(OSError, match="TMPDIR"):
        list(make(shards / "*.parquet"))


def test_masks_in_shards(tmp_path):
    mask = np.arange(12, dtype=np.uint8).reshape(3, 4)
    write_tar(tmp_path / "s.tar", [("a.jpg", encoded(mask, "JPEG")), ("a.seg.png", encoded(mask))])
    pandas.DataFrame({"photo": [encoded(mask, "JPEG")], "seg.png": [encoded(mask)]}).to_parquet(tmp_path / "s.parquet")
    for name in ("s.tar", "s.parquet"):
        assert np.array_equal(samples(tmp_path / name, masks="seg.png")[0]["mask"], mask)
        with pytest.raises(ValueError, match="image_column="):
            ImageLoader(tmp_path / name, labels=False)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("train-000.tar", lambda data: data[:5000], "cut short"),
        ("train-000.tar", lambda data: data[:1024], "cut short"),
        ("train-000.tar", lambda data: b"<html>" * 100, "no plain tar file"),
        ("train-000.parquet", lambda data: data[:5000], "cut short"),
    ],
)
def test_a_broken_shard_is_named(shards, tmp_path, name, spoil, message):
    (tmp_path / name).write_bytes(spoil((shards / name).read_bytes()))
    with pytest.raises(ValueError, match=f"{name} is {message}"):
        ImageLoader(tmp_path)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        (["a.jpg", "a.cls", "b.jpg"], r"s\.tar/b\.jpg has no label"),
        (["a.jpg", "a.txt"], "label_column="),
        (["a.jpg", "a.cls", "b.cls"], "s.tar/b has no image"),
        (["a.jpg", "a.cls", "a.jpg"], "twice"),
    ],
)
def test_shards_that_cannot_be_trusted(tmp_path, members, message):
    with pytest.raises(ValueError, match=message):
        ImageLoader(write_tar(tmp_path / "s.tar", [(name, b"1") for name in members]))


def test_a_missing_or_replaced_shard_is_noticed(shards, tmp_path):
    with pytest.raises(ValueError, match=r"No shard matches .*003\.tar"):
        ImageLoader(shards / "train-{000..003}.tar")
    for suffix in ("tar", "parquet"):
        loader = make(shutil.copy(shards / f"train-000.{suffix}", tmp_path))
        shutil.copy(shards / f"train-001.{suffix}", tmp_path / f"train-000.{suffix}")
        with pytest.raises(OSError, match="has changed"):
            list(loader)
