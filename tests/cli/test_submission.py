"""A scorer compares a submission's ids and classes letter by letter."""

import csv

import pytest

from tests.cli.conftest import OWN
from tests.images import write_image


@pytest.fixture
def submit(augtta_command, tmp_path):
    """The rows written for a sample of one image, in which green, the second class, is the brightest."""

    def run(name, value, classes, heading="label", status=0):
        write_image(tmp_path / "test" / f"{name}.jpg", channel=1)
        (tmp_path / "sample.csv").write_text(f"id;{heading}\n{name};{value}\n", encoding="utf-8")
        model = ["--model", "tests.cli.models:" + ("red_or_green" if classes.count(",") == 1 else "brightest")]
        files = ["--like", tmp_path / "sample.csv", "--out", tmp_path / "out.csv"]
        printed = augtta_command(
            "predict", tmp_path / "test", *model, *OWN[2:], f"--classes={classes}", *files, status=status
        )
        if status:
            return printed
        header, row = csv.reader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines(), delimiter=";")
        assert header == ["id", heading]
        return row

    return run


@pytest.mark.parametrize("name", ["-3xQ", "=a", "+1", "@b", "cafe\u0301", "caf\xe9", "007", "1e5"])
def test_ids_are_written_as_they_are(submit, name):
    assert submit(name, "r", "r,g,b", heading="-e\u0301") == [name, "g"]


@pytest.mark.parametrize(
    ("value", "classes", "want"),
    [
        ("-1", "1,-1", "-1"),
        ("0", "1,-1,0", "-1"),
        ("+ve", "+ve,-ve", "-ve"),
        ("0.5", "0.5,1.5,2.5", "1.5"),
        ("-1", "r,g,b", "1"),
        ("n00000001", "n00000001 red,n00000002 green,n00000003 blue", "n00000002"),
        ("red", "n00000001 red,n00000002 green,n00000003 blue", "green"),
        ("\xe9", "e\u0301,e\u0300,b", "\xe8"),
        ("unknown", "r,g,b", "g"),
        ("r", "r,=g(),b", "'=g()"),
    ],
)
def test_classes_are_written_as_they_are(submit, value, classes, want):
    assert submit("a", value, classes) == ["a", want]


@pytest.mark.parametrize(
    ("value", "classes", "heading", "want"),
    [
        ("0.5", "r,g", "label", 1),
        ("0,5", "r,g", "label", 1),
        ("5e-01", "r,g", "label", 1),
        (".5", "r,g", "R", 0),
        ("0.5", "1,0", "label", 0),
    ],
)
def test_any_fraction_asks_for_a_probability(submit, value, classes, heading, want):
    _, written = submit("a", value, classes, heading)
    assert ("," in written) == ("," in value)
    assert float(written.replace(",", ".")) == pytest.approx(want, abs=1e-3)
    assert not written.isdecimal()


def test_a_binary_sample_of_zeros_does_not_say_what_it_takes(augtta_command, tmp_path):
    write_image(tmp_path / "test" / "a.jpg", channel=1)
    files = ["--like", tmp_path / "sample.csv", "--out", tmp_path / "out.csv"]
    command = ["predict", tmp_path / "test", "--model", "tests.cli.models:red_or_green", *OWN[2:], "--task", "binary"]

    def written(value, *options):
        (tmp_path / "sample.csv").write_text(f"id,target\na,{value}\n")
        augtta_command(*command, *files, *options)
        return (tmp_path / "out.csv").read_text().split()[1].removeprefix("a,")

    assert written("0", "--submit", "probability") == written("0.5") != "1"
    assert written("0.5", "--submit", "class") == written("0", "--submit", "class") == "1"
    assert "--submit probability" in augtta_command(*command, *files, status=1)


def test_a_fraction_that_is_no_probability(submit):
    assert "neither a class nor a probability" in submit("a", "2.5", "r,g", status=1)


def test_classes_that_the_sample_spells_otherwise(submit):
    assert "spells the class 'Sea_Lion' otherwise" in submit("a", "Sea_Lion", "cat,sea lion,emu", status=1)
