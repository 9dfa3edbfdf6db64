"""Data as people have it."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision import datasets

from augtta import ImageLoader
from augtta.data.label_files import LabelFile
from augtta.data.sources import open_source
from tests.images import write_folder, write_image


def listing(source):
    return {source.name(index).rpartition("/")[2]: source.classes[label] for index, label in enumerate(source.labels)}


def test_class_folders_are_read_as_imagefolder_reads_them(tmp_path):
    root = write_folder(tmp_path / "train", {"10": 2, "2": 5, "b": 1})
    write_image(root / "b" / "deeper" / "X.JPEG")
    (root / "linked").symlink_to(write_image(tmp_path / "elsewhere" / "y.Png").parent)
    theirs = datasets.ImageFolder(root)
    for litter in (
        ".DS_Store",
        "b/._x.jpg",
        "b/Thumbs.db",
        "b/notes.txt",
        ".ipynb_checkpoints/a.jpg",
        "b/.ipynb_checkpoints/a.jpg",
        "__MACOSX/b/a.jpg",
    ):
        (root / litter).parent.mkdir(exist_ok=True, parents=True)
        (root / litter).write_text("litter")
    (root / "b" / "circle").symlink_to(root)
    loader = ImageLoader(root)
    assert (loader.classes, loader.class_to_idx) == (theirs.classes, theirs.class_to_idx)
    assert list(zip(loader.dataset.images, loader.dataset.labels.tolist(), strict=True)) == theirs.samples


def test_classes_number_a_subset(tmp_path, folder):
    subset = write_folder(tmp_path, {"emu": 1, "dog": 1})
    for classes in (folder, ["cat", "dog", "emu"], {"dog": 1, "emu": 2}):
        assert ImageLoader(subset, classes=classes).dataset.labels.tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"'emu'.*Did you mean emus"):
        ImageLoader(subset, classes=["dog", "emus"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "holds no images"),
        (["a.jpg"], "label file"),
        (["a.jpg", "cat/b.jpg"], "beside its class folders"),
        (["train/cat/a.jpg", "val/cat/a.jpg"], "splits"),
        (["train/cat/a.jpg", "val/cat/a.jpg", "test/a.jpg", "extra/a.jpg"], "splits test, train, val,"),
        (["Training/cat/a.jpg", "val2017/cat/a.jpg", "masks/a.jpg"], "splits"),
        (["train/cat/a.jpg", "train/dog/a.jpg"], "splits"),
    ],
)
def test_folders_that_are_not_class_folders(tmp_path, files, message):
    for name in files:
        write_image(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        open_source(tmp_path)


@pytest.fixture
def flat(tmp_path):
    for name in ("001.jpg", "002.JPEG", "my photo.png", "unlisted.jpg"):
        write_image(tmp_path / "flat" / name)

    def read(text, **options):
        (tmp_path / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return open_source(tmp_path / "flat", tmp_path / "labels.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "image,label\n001.jpg,cat\n002.JPEG,sea lion\nmy photo.png,cat\n",
        "001.jpg cat\n002.JPEG   sea lion\nmy photo.png cat",
        "001.jpg\tcat\n002.JPEG\tsea lion\nmy photo.png\tcat\n",
        "\ufeffMy labels, 2024;\r\n;\r\nid;breed\r\n001;cat\r\n;\r\n002 ; sea lion\r\nmy photo;cat\r\n;\r\n",
        'sep=,\n"label","file",\n"cat","/data/flat/001.jpg",\n"sea lion","flat\\002.jpeg",\n"cat","my photo.png",\n',
        ",id,width,Label\n0,1,640,cat\n1,2,480,sea lion\n2,my photo,640,cat\n",
        "image,label\r001.jpg,cat\r001.jpg,cat\rimage,label\r002.JPEG,sea lion\rmy photo.png,cat",
    ],
)
def test_label_files_as_people_save_them(flat, text):
    source = flat(text)
    assert listing(source) == {"001.jpg": "cat", "002.JPEG": "sea lion", "my photo.png": "cat"}
    assert source.unlisted == 1


@pytest.mark.parametrize(
    "text",
    [
        "001.jpg 10\n002.JPEG 2",
        "id,label\n1,10.0\n2,2.0",
        "label;id\n10,0;1\n2;2",
        "001 \uff11\uff10\n002 2",
        "001 1.0e+01\n002 2.000e+00",
    ],
)
def test_numbers_are_labels_as_they_stand(flat, text):
    assert flat(text).labels.tolist() == [10, 2]


def test_kaggles_imagenet_solution_and_a_chosen_column(flat):
    assert listing(flat("ImageId,PredictionString\n001,n01 1 2 3 4 n01 5 6 7 8 \n")) == {"001.jpg": "n01"}
    assert listing(flat("id,genus,species\n001,a,b\n", label_column="Species")) == {"001.jpg": "b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,label\n003.jpg,cat\n001.jpg,cat\n", r"csv:2: '003.jpg' is not among"),
        ("id,label\n003,cat\n001,cat\n", r"csv:2: '003' is not among"),
        ("id,label\ngone,cat\n001,cat\n", r"csv:2: 'gone' is not among"),
        ("train/001.jpg,cat\n", "own folder"),
        ("gone,7\n001,3\n", r"csv:1: 'gone' is not among"),
        ("001.jpg,cat\n001.jpg,dog\n", "csv:2: .*both cat and dog"),
        ("001.jpg,cat\n002.JPEG,\n", "csv:2: .*no label"),
        ("id,genus,species\n001,a,b\n", "--label-column"),
        ("id,label\n001,cat\n002,lion, sea\n", "csv:3: the row has more cells"),
        ('id,label\n001,"cat\n002,dog\nmy photo,cat\n', "csv:2: a quote opens here"),
        ('id,label,note\n001,cat,"old\n002,dog,new"\nmy photo,cat,\n', "csv:2: a quote opens here"),
        ('id,label\n001,cat\n002,"dog\ngone,cat\n', "csv:3: a quote opens here"),
        ("001,2\n002,10\nmy photo,NA", "'NA' marks a missing value"),
        ("001,cat\n002,dog\nmy photo,#N/A", "'#N/A' marks a missing value"),
        ("001,2\n002,10\nmy photo,unsure", "indices, except for some such as 'unsure'"),
        ("001,2\n002,10\nmy photo,03", "indices, except for some such as '03'"),
        ("id,mask\n001,masks/a.png\n002,masks/b.png", "labels are files"),
        ("490\n361\n", "has no row with one of the folder's images"),
        ("001.jpg,caf\xe9".encode("cp1252"), "not UTF-8"),
        ("001.jpg,cat".encode("utf-16"), "not UTF-8"),
    ],
)
def test_label_files_that_cannot_be_trusted(flat, text, message):
    with pytest.raises(ValueError, match=message):
        flat(text)


def test_two_spellings_of_a_label_do_not_become_two_classes(flat, tmp_path):
    flat("001,cat\n002,Cat.")
    with pytest.raises(ValueError, match=r"'Cat\.' and 'cat'"):
        ImageLoader(tmp_path / "flat", labels=tmp_path / "labels.csv")
    loader = ImageLoader(tmp_path / "flat", labels=tmp_path / "labels.csv", classes=["cat", "Cat."])
    assert loader.dataset.labels.tolist() == [0, 1]


def test_a_data_set_by_name(data, tmp_path, monkeypatch):
    (tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for file in (data / "mnist").glob("*.gz"):
        (tmp_path / "MNIST" / "raw" / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    monkeypatch.setenv("AUGTTA_DATA", str(tmp_path))
    loader = ImageLoader("mnist:test", batch_size=5, device="cpu")
    images, labels = next(iter(loader))
    assert (len(loader.dataset), images.tensor().shape, labels.tolist()) == (10000, (5, 1, 28, 28), [7, 2, 1, 0, 4])
    assert len(ImageLoader("mnist").dataset) == 60000


@pytest.mark.parametrize(
    ("name", "kind", "shape"), [("cifar10", "CIFAR10", (2, 5, 6, 3)), ("svhn", "SVHN", (2, 3, 5, 6))]
)
def test_named_data_sets_keep_their_axes(monkeypatch, name, kind, shape):
    def stand_in(self, root, download, train=None, split=None):
        self.data, self.targets, self.labels, self.classes = (
            np.zeros(shape, np.uint8),
            [1, 0],
            np.array([1, 0]),
            ["a", "b"],
        )

    monkeypatch.setattr(getattr(datasets, kind), "__init__", stand_in)
    source = open_source(name)
    assert (source.images.shape, source.labels.tolist(), source.classes) == (
        torch.Size((2, 3, 5, 6)),
        [1, 0],
        ["a", "b"],
    )


@pytest.mark.parametrize("text", [",id,label\n0,2,0\n1,1,1\n", "label,id\n0,2\n1,1\n", "2 0\n1 1\n"])
def test_numbered_files_are_not_confused_with_labels_or_row_numbers(tmp_path, text):
    for index in range(3):
        write_image(tmp_path / "flat" / f"{index}.png")
    (tmp_path / "labels.csv").write_text(text)
    assert listing(open_source(tmp_path / "flat", tmp_path / "labels.csv")) == {"2.png": "0", "1.png": "1"}


@pytest.mark.parametrize("text", ["001,001\n002,002", "001,1\n002,2"])
def test_classes_named_by_numbers_match_by_name(flat, text):
    assert flat(text, classes=["001", "002", "003"]).labels.tolist() == [0, 1]


def test_minus_one_does_not_renumber_the_classes(flat):
    assert flat("001,10\n002,-1").labels.tolist() == [10, -1]
    assert open_source((["a.jpg", "b.jpg"], [10, -1])).labels.tolist() == [10, -1]


def test_namesakes_and_a_long_table(tmp_path):
    files = [f"{folder}/{number}.jpg" for folder in "ab" for number in range(150)]
    table = tmp_path / "labels.csv"
    table.write_text(text := "".join(f"{file},{file[0]}\n" for file in files))
    assert LabelFile(table, tmp_path, files).labels == {index: (file[0],) for index, file in enumerate(files)}
    for row, message in [("7.jpg,a", "fits several images"), ("a/7.jpg,lion,sea", "csv:301: the row has more cells")]:
        table.write_text(text + row)
        with pytest.raises(ValueError, match=message):
            LabelFile(table, tmp_path, files)


def test_a_note_may_have_several_lines(flat):
    source = flat('id,label,note\n001,cat,"blurred,\nand dark"\n002,dog,\n')
    assert listing(source) == {"001.jpg": "cat", "002.JPEG": "dog"}


def test_odd_labels_are_classes_once_they_are_named(flat):
    assert flat("001,NA\n002,EU", classes=["NA", "EU"]).labels.tolist() == [0, 1]
    assert flat("001,0.5\n002,2", classes=["0", "0.5", "1", "2"]).labels.tolist() == [1, 3]


@pytest.mark.parametrize("labels", [["7", "A", "B"], ["09", "10", "11"], ["crack", "none", "scratch"]])
def test_names_that_only_resemble_numbers_or_gaps(labels):
    assert open_source(["a.jpg", "b.jpg", "c.jpg"], labels).labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["masks/a.png", "masks/b.png"], "labels are files"),
        ([Path("a.npy"), Path("b.npy")], "labels are files"),
        ([1, None], "b.jpg has no label"),
        (["cat", float("nan")], "b.jpg has no label"),
        (np.array([np.nan, 1]), "a.jpg has no label"),
        ([1, "NA"], "missing value"),
        ("ab", "goes with a folder"),
    ],
)
def test_listed_labels_that_are_no_classes(labels, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ImageLoader(["a.jpg", "b.jpg"], labels=labels)


@pytest.mark.parametrize(
    ("values", "dtype", "want"),
    [
        ([5, 7, 6], None, [6, 7]),
        ([5, 7, 6], "Int64", [6, 7]),
        ([0.5, 1.5, 2.5], None, [2.5, 1.5]),
        (["a", "c", "b"], None, [0, 1]),
        (["a", "c", "b"], "category", [1, 2]),  # as in a fold that has "a"
    ],
)
def test_a_data_frames_columns_are_read_by_position(values, dtype, want):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"path": ["0.jpg", "1.jpg", "2.jpg"], "label": pandas.Series(values, dtype=dtype)})
    fold = frame.iloc[[2, 1]]
    source = open_source(fold.path, fold.label)
    assert (source.images, source.labels.tolist()) == (["2.jpg", "1.jpg"], want)
    with pytest.raises(ValueError, match=r"1\.jpg has no label"):
        open_source(fold.path, fold.label.where(fold.path != "1.jpg"))


def test_the_loader_says_how_many_images_have_no_row(flat, tmp_path, caplog):
    (tmp_path / "labels.csv").write_text("001,cat")
    ImageLoader(tmp_path / "flat", labels=tmp_path / "labels.csv")
    assert "Left out 3 of the 4 images" in caplog.text


@pytest.mark.parametrize(("train", "val"), [("train", "val"), ("seg_Training", "test"), ("train/x", "val/x")])
def test_a_folder_is_not_numbered_unlike_the_training_folder_beside_it(tmp_path, train, val):
    train = write_folder(tmp_path / train, {"cat": 1, "dog": 1, "emu": 1})
    val = write_folder(tmp_path / val, {"cat": 1, "emu": 1})
    with pytest.raises(ValueError, match=r"class 1 would be 'emu' here and 'dog' there.*classes="):
        ImageLoader(val)
    assert ImageLoader(val, classes=train).dataset.labels.tolist() == [0, 2]
    assert ImageLoader(train).dataset.labels.tolist() == [0, 1, 2]


@pytest.mark.parametrize("classes", [["cat", "dog"], ["bus", "test tube", "train"]])
def test_folders_that_do_not_contradict_the_training_folder(tmp_path, classes):
    write_folder(tmp_path / "train", {"cat": 1, "dog": 1, "emu": 1})
    assert ImageLoader(write_folder(tmp_path / "val", dict.fromkeys(classes, 1))).classes == classes


def test_a_label_file_is_not_numbered_unlike_the_training_file_beside_it(flat, tmp_path):
    (tmp_path / "train.csv").write_text("id,label\n7,cat\n8,dog\n9,emu\n")
    with pytest.raises(ValueError, match="class 1 would be 'emu' here and 'dog' there"):
        flat("id,label\n001,cat\n002,emu")
    assert flat("id,label\n001,dog\n002,cat").labels.tolist() == [1, 0]


@pytest.mark.parametrize("link", ["dog", "cat/more"])
def test_a_dangling_link_does_not_drop_a_class_or_images(tmp_path, link):
    root = write_folder(tmp_path / "train", {"cat": 1, "emu": 1})
    (root / link).symlink_to(tmp_path / "unmounted")
    with pytest.raises(ValueError, match=f"{link} is a link to .*unmounted"):
        ImageLoader(root)
