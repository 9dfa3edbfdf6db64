"""Folds, and labels that are more than one class."""

import numpy as np
import pandas
import pyarrow
import pytest
import torch

from augtta import ImageLoader
from tests.data.loops import make, write
from tests.images import write_image

TABLE = """id;fold;breed;age;tags;wet;old
a;0;pug;1,5;red big;1;0
b;1.0;collie;12;;0;1
c;2;akita;0,25;big;True;False
gone;test;;;;;
"""
FILES = ["a.jpg", "b.jpg", "c.jpg"]


@pytest.fixture
def table(tmp_path):
    for name in FILES:
        write_image(tmp_path / "images" / name)

    def read(text=TABLE, where="fold!=test", **options):
        return make(tmp_path / "images", labels=write(tmp_path / "t.csv", text), where=where, shuffle=False, **options)

    return read


@pytest.mark.parametrize(
    ("where", "labels"),
    [
        ("fold=0", [2]),
        ("Fold == 1, 2", [1, 0]),
        (["fold!=0", "fold!=test", "wet=0"], [1]),
        ({"fold": [0, 2]}, [2, 0]),
    ],
)
def test_folds_share_one_numbering(table, where, labels):
    source = table(where=where, label_column="breed").dataset
    assert (source.classes, source.labels.tolist(), source.unlisted) == (["akita", "collie", "pug"], labels, 0)


def test_the_chosen_rows_may_come_late(table):
    text = "id,split,label\n" + "".join(f"other{row},train,x\n" for row in range(450)) + "c,test,y"
    source = table(text, "split=test").dataset
    assert (source.classes, source.labels.tolist(), source.unlisted) == (["x", "y"], [1], 2)


def test_the_column_of_folds_is_not_the_label(table):
    assert table("id,fold,breed\na,0,x\nb,1,y", "fold=1").dataset.labels.tolist() == [1]


@pytest.mark.parametrize(
    ("options", "labels", "classes"),
    [
        ({"label_column": "age"}, [1.5, 12, 0.25], []),
        ({"label_column": "old", "label_type": "float"}, [0, 1, 0], []),
        ({"label_column": ["wet", "old"]}, [[1, 0], [0, 1], [1, 0]], ["wet", "old"]),
        ({"label_column": "tags", "label_type": "multilabel"}, [[1, 1], [0, 0], [1, 0]], ["big", "red"]),
        (
            {"label_column": "tags", "label_type": "multilabel", "classes": ["red", "shy", "big"]},
            [[1, 0, 1], [0, 0, 0], [0, 0, 1]],
            ["red", "shy", "big"],
        ),
    ],
)
def test_floats_and_several_labels_from_a_file(table, options, labels, classes):
    loader = table(**options)
    ((_, found),) = loader
    assert (found.tolist(), found.dtype, loader.classes) == (labels, torch.float32, classes)


def test_no_named_target_is_numbered_unlike_the_training_file(table, tmp_path):
    write(tmp_path / "train.csv", TABLE + "d;0;beagle;1;;0;0")
    with pytest.raises(ValueError, match=r"kind: .*'collie' here and 'beagle' there"):
        table(label_column={"years": "age", "kind": "breed"})


def test_named_targets(table):
    loader = table(label_column={"kind": "breed", "years": "age"}, classes={"kind": ["pug", "collie", "akita"]})
    listed = make(loader.dataset.images[:], labels={"kind": ["0", "1", "2"], "years": [1.5, 12, 0.25]}, shuffle=False)
    for ((_, labels),) in (loader, listed):
        assert {name: own.tolist() for name, own in labels.items()} == {"kind": [0, 1, 2], "years": [1.5, 12, 0.25]}
    assert loader.classes == {"kind": ["pug", "collie", "akita"], "years": []}


@pytest.mark.parametrize(
    "cells",
    [
        ["sea lion|cat", "", "cat"],
        ["sea lion, cat", None, "cat"],
        ["['sea lion', 'cat']", "[]", "['cat']"],
        [["sea lion", "cat"], [], ["cat"]],
        [{1, 0}, set(), {0}],
        [[1, 0], [], [0]],
        pyarrow.array([["sea lion", "cat"], [], ["cat"]]),
        np.array([[1, 1], [0, 0], [1, 0]]),
        pandas.DataFrame({"cat": [1, 0, 1], "sea lion": [True, False, False]}, index=[5, 3, 9]),
    ],
)
def test_several_labels_from_memory(cells):
    assert ImageLoader(FILES, labels=cells, label_type="multilabel").dataset.labels.tolist() == [[1, 1], [0, 0], [1, 0]]


@pytest.mark.parametrize("kind", [np.array, pyarrow.array, lambda values: pyarrow.chunked_array([values]), tuple])
def test_any_sequence_is_read_by_position(kind):
    source = ImageLoader(kind(FILES), labels=kind(["y", "x", "y"])).dataset
    assert (source.images, source.labels.tolist()) == (FILES, [1, 0, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "fold!=O,test"}, "No row of .* has fold=o"),
        ({"where": "fold>0"}, "conditions such as"),
        ({"where": "split=0"}, "no column 'split'"),
        ({"where": ["fold=0", "wet=0"]}, "meets all conditions"),
        ({"text": "id;breed\na;1.200,5\nb;7,5", "where": None}, "numbers, except for some such as '1.200,5'"),
        ({"text": "id,breed,x\na,,1", "where": None, "label_type": "multilabel"}, "No image has a label"),
        ({"where": None}, "csv:5: 'gone' is not among"),
        ({"label_type": "float"}, "'pug', which is no number"),
        ({"label_column": ["age", "breed"]}, "For named targets"),
        ({"label_column": "age", "label_type": "class"}, "fractions"),
        ({"text": 'id,breed\na,"1,234"\nb,7', "where": None}, "decimals or thousands"),
        ({"text": "id,breed\na,0.5\nb,NA", "where": None, "label_type": "float"}, r"b\.jpg has no label"),
    ],
)
def test_tables_that_cannot_be_trusted(table, options, message):
    with pytest.raises(ValueError, match=message):
        table(**{"label_column": "breed"} | options)


def test_a_table_may_only_choose_the_masked_images(table, tmp_path):
    masks = write_image(tmp_path / "masks" / "b.png").parent
    source = table("id,fold,note\na,0,x\nb,1,y", "fold=1", masks=masks).dataset
    assert (source.labels, source.masks) == (None, [str(masks / "b.png")])
