import kornia.augmentation as K
import numpy as np
import pytest
import torch
from PIL import Image

import augtta
from augtta.evaluation.preview import read_tile, sample_rows
from tests.images import write_image


@pytest.fixture
def files(tmp_path):
    Image.fromarray(np.eye(40, 50, dtype=np.uint8)).save(tmp_path / "mask.png")
    (tmp_path / "boxes.txt").write_text("3 0.5 0.25 0.2 0.5\r\n\r\n")
    return write_image(tmp_path / "$a$.jpg"), tmp_path / "mask.png", tmp_path / "boxes.txt"


def test_samples_show_the_pixels_before_normalisation_with_their_targets(files):
    flip = augtta.Pipeline.load("cifar").ops[1:]
    flip[0].p = 1
    ((source, tile),) = sample_rows(augtta.Pipeline(*flip), [read_tile(*files)], 1)
    torch.testing.assert_close(tile.image, source.image.flip(2) / 255)
    assert tile.targets["boxes"].round().tolist() == [[20, 0, 30, 20]]
    assert (tile.targets["box_labels"], tile.targets["mask"][0, -1]) == (["3"], 1)


def test_polygons_rotated_boxes_and_keypoints_are_read_and_drawn(augtta_command, files, tmp_path):
    def draw(line, *options):
        files[2].write_text(line)
        augtta_command("preview", "yolo", files[0], "--boxes", files[2], "--size", 48, "--samples", 1, *options, *out)
        flip = augtta.Pipeline(K.RandomHorizontalFlip(p=1), box_format="xyxyxyxy" if options else "xyxy")
        return sample_rows(flip, [read_tile(files[0], None, files[2], bool(options))], 1)[0][1].targets

    out = "--out", tmp_path / "grid.png"
    square = "3 0.2 0.5 0.4 0.25 0.6 0.5 0.4 0.75"
    assert draw(square)["polygons"][0][0].round().tolist() == [[40, 20], [30, 10], [20, 20], [30, 30]]
    assert sorted(draw(square, "--rotated")["boxes"][0, ::2].round().tolist()) == [20, 30, 30, 40]
    (tmp_path / "data.yaml").write_text("names: [cat]\nkpt_shape: [1, 3]")
    targets = draw("0 0.5 0.5 0.4 0.4 0.4 0.5 2")
    assert (targets["keypoints"].round().tolist(), targets["box_labels"]) == ([[[30, 20, 2]]], ["cat"])


@pytest.mark.parametrize(
    ("options", "tiles"),
    [
        (["creative", "--samples", 3], (4, 1)),
        (["--tta", "10crop"], (11, 1)),
        (["cifar", "--tta", "multiscale"], (11, 5)),
    ],
)
def test_a_grid_is_written(augtta_command, files, tmp_path, options, tiles):
    augtta_command(
        "preview", *options, files[0], "--mask", files[1], "--boxes", files[2], "--out", tmp_path / "grid.png"
    )
    with Image.open(tmp_path / "grid.png") as grid:
        assert (round(grid.width / 160), grid.height // 185) == tiles


def test_bad_requests(augtta_command, files, tmp_path):
    out = ["--out", tmp_path / "grid.png"]
    assert "Did you mean heavy" in augtta_command("preview", "heavey", files[0], *out, status=1)
    assert "preset or a config" in augtta_command("preview", files[0], *out, status=2)
    assert "one of the inputs" in augtta_command("preview", "heavy", files[0], "--out", files[0], status=2)
    files[2].write_text("3 25 10 10 20")
    assert "not shares of the image" in augtta_command(
        "preview", "heavy", files[0], "--boxes", files[2], *out, status=1
    )
    assert not (tmp_path / "grid.png").exists()
