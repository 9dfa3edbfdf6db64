"""The commands on tiles with many bands."""

import json

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from augtta.data.samples import Decoding
from augtta.data.sources import read_source
from augtta.evaluation import drawing
from tests.cli.models import last_bands


@pytest.fixture
def tiles(tmp_path):
    """8-bit and 16-bit files in turn. Returns their values and their masks."""
    rng = np.random.default_rng(0)
    values = rng.integers(0, 250, (4, 12, 20, 5)) * np.array([1, 4, 1, 4])[:, None, None, None]
    masks = values[..., 2:].argmax(3).astype(np.uint8)
    for folder in ("tiles", "masks"):
        (tmp_path / folder).mkdir()
    for index, dtype in enumerate([np.uint8, np.uint16] * 2):
        path = tmp_path / "tiles" / f"{index}.tif"
        tifffile.imwrite(path, values[index].astype(dtype), photometric="minisblack", planarconfig="contig")
        Image.fromarray(masks[index]).save(tmp_path / "masks" / f"{index}.png")
    return values, masks


def test_miou(augtta_command, tiles, tmp_path):
    values, masks = tiles
    command = ["eval", tmp_path / "tiles", "--masks", tmp_path / "masks", "--model", "tests.cli.models:last_bands"]
    assert "--units raw" in augtta_command(*command, "--mean", "0", "--std", "1", status=1)
    mean = np.array([0, 0, 100, 150.25, 50.5])  # so that no scores tie
    raw = ["--units", "raw", "--mean", ",".join(map(str, mean)), "--std", "100"]
    augtta_command(*command, *raw, "--tta", "hflip", "--json", tmp_path / "out.json")
    found = (values - mean)[..., 2:].argmax(3)
    ious = [((found == own) & (masks == own)).sum() / ((found == own) | (masks == own)).sum() for own in range(3)]
    assert json.loads((tmp_path / "out.json").read_text())["results"][0]["miou"] == pytest.approx(100 * np.mean(ious))


def test_a_report_shows_the_first_bands(tiles, tmp_path):
    picture, _ = drawing.sample(read_source(tmp_path / "tiles", False), 1, 20, Decoding(5, "raw"))
    assert np.corrcoef(np.ravel(picture), tiles[0][1, ..., :3].ravel())[0, 1] > 0.99


def test_tiles_are_not_shrunk_to_the_size_of_the_training_crops(augtta_command, tiles, tmp_path):
    torch.save({"state_dict": last_bands().state_dict(), "img_size": 4}, tmp_path / "best.pt")
    model = ["--model", "tests.cli.models:last_bands", "--checkpoint", tmp_path / "best.pt"]
    raw = ["--units", "raw", "--mean", "0,0,0,0.25,0.5", "--std", "100"]
    command = ["predict", tmp_path / "tiles", *model, *raw, "--masks", tmp_path / "out"]
    assert "If those were crops, pass --window 4x4" in augtta_command(*command, status=1)
    augtta_command(*command, "--window", "4")
    assert np.array_equal(Image.open(tmp_path / "out" / "1.png"), tiles[1][1])
