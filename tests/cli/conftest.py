import csv
import signal

import numpy as np
import pytest
from PIL import Image

from augtta.cli import main
from tests.images import write_folder, write_image

INPUT = ["--size", "28", "--resize", "32", "--mean", "0", "0", "0", "--std", "1,1,1"]
OWN = ["--model", "tests.cli.models:brightest", *INPUT]


@pytest.fixture(autouse=True)
def _hearing_ctrl_c():
    """A shell's background job, as CI may be, starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def folder(tmp_path):
    root = write_folder(tmp_path / "val", {"=cat": 4, "dog [b]": 3, "emu": 2})
    write_image(root / "emu" / "wrong.jpg", channel=0)
    return root


def rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def augtta_command(capsys):
    """Run the command; check its status; return what it printed."""

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed
        return " ".join((printed.err if status in (1, 2) else printed.out).split())

    return run


@pytest.fixture(scope="session")
def patchy(tmp_path_factory):
    """Images whose class shows in their mean colour, and only roughly in any one patch."""
    root, rng = tmp_path_factory.mktemp("patchy"), np.random.default_rng(0)
    for index in range(300):
        pixels = rng.integers(0, 200, (5, 5, 3), np.uint8)
        pixels[..., index % 3] += 50
        folder = root / ["<b>&\"'$x$", "=b", "c"][index % 3]
        folder.mkdir(exist_ok=True)
        Image.fromarray(pixels).resize((40, 40), Image.NEAREST).save(folder / f"<img src=x onerror=f({index})>.png")
    return root
