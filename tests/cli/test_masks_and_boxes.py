"""Segmentation and detection on the command line."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pycocotools.mask import decode

import augtta
from tests.cli.conftest import rows
from tests.cli.models import pixels
from tests.cli.test_reports import Page
from tests.tta.models import Calling
from tests.tta.test_detection import blobs

RAW = ["--mean", "0,0,0", "--std", 1]
PIXELS = ["--model", "tests.cli.models:pixels", *RAW]
ONE_EYED = ["--model", "tests.cli.models:OneEyed", *RAW, "--activation", "none"]
PATCHES = ["--model", "tests.cli.models:Patches", *RAW, "--box-format", "xyxy", "--classes", "red,green,blue"]
NAMES = {7: "red", 3: "green", 9: "blue"}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Coloured squares, with masks of their channels, and boxes in COCO's file. Some have no box, or a loose one."""
    root, rng = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)
    images, annotations = [], []
    for folder in ("images/sub", "masks/sub"):
        (root / folder).mkdir(parents=True)
    for index in range(40):
        image, mask = np.zeros((48, 72, 3), np.uint8), np.full((48, 72), 255, np.uint8)
        for left in (3, 27, 51):
            channel, top, side = int(rng.integers(3)), int(rng.integers(28)), int(rng.integers(8, 18))
            image[top : top + side, left : left + side, channel] = rng.integers(160, 256)
            mask[top : top + side, left : left + side] = channel
            box = [left, top, side + int(rng.integers(4)), side]
            entry = {"image_id": 100 - index, "category_id": list(NAMES)[channel], "bbox": box, "area": side**2}
            if rng.random() < 0.9:
                annotations.append(entry | {"id": len(annotations) + 1, "iscrowd": int(rng.random() < 0.1)})
        Image.fromarray(image).save(root / "images" / "sub" / f"{index}.png")
        Image.fromarray(mask).save(root / "masks" / "sub" / f"{index}.png")
        images.append({"id": 100 - index, "file_name": f"{index}.png", "height": 48, "width": 72})
    categories = [{"id": number, "name": name} for number, name in NAMES.items()]
    file = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (root / "coco.json").write_text(json.dumps(file))
    return root


def results_of(path):
    return json.loads(path.read_text())["results"]


def test_masks_of_photos_are_scored_as_the_textbooks_do(augtta_command, data, tmp_path):
    """A 3×3 convolution that was fitted to COCO's masks, of which 0 is not labelled."""
    pairs = []
    for path in sorted((data / "coco" / "images").iterdir())[:10]:
        image = Image.open(path).convert("RGB").reduce(8)
        mask = Image.open(data / "coco" / "masks" / f"{path.stem}.png").resize(image.size, Image.NEAREST)
        for folder, picture in (("images", image), ("masks", mask)):
            (tmp_path / folder).mkdir(exist_ok=True)
            picture.save(tmp_path / folder / f"{path.stem}.png")
        pairs.append((torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255, np.array(mask).ravel()))
    truth = np.concatenate([mask for _, mask in pairs])
    x = torch.cat([torch.nn.functional.unfold(image, 3, padding=1)[0].T for image, _ in pairs])
    net = pixels(201).requires_grad_(False)
    for label in np.unique(truth):  # the nearest mean
        mean = x[truth == label].mean(0)
        net.weight[label], net.bias[label] = mean.view(3, 3, 3), -mean.square().sum() / 2
    torch.save(net.state_dict(), tmp_path / "own.pt")
    options = ["--checkpoint", tmp_path / "own.pt", "--masks", tmp_path / "masks", "--ignore", 0]
    options += ["--precision", "float32"]
    augtta_command("eval", tmp_path / "images", *PIXELS, *options, "--json", tmp_path / "out.json")
    for result, mirrored in zip(results_of(tmp_path / "out.json"), (0, 1), strict=True):
        maps = [net(image) + mirrored * net(image.flip(3)).flip(3) for image, _ in pairs]
        got, want = np.concatenate([own.argmax(1).ravel() for own in maps])[truth > 0], truth[truth > 0]
        areas = [
            (((got == k) & (want == k)).sum(), (got == k).sum() + (want == k).sum()) for k in np.union1d(got, want)
        ]
        assert result["miou"] == pytest.approx(100 * np.mean([both / (sum - both) for both, sum in areas]), rel=1e-3)
        assert result["dice"] == pytest.approx(200 * np.mean([both / sum for both, sum in areas]), rel=1e-3)
        assert result["pixel_accuracy"] == pytest.approx(100 * np.mean(got == want), rel=1e-3)
        assert result["miou"] > 1


def test_a_report_draws_the_masks_that_were_fixed(augtta_command, scenes, tmp_path):
    files = ["--json", tmp_path / "out.json", "--report", tmp_path / "out.html", "--predictions", tmp_path / "out.csv"]
    printed = augtta_command("eval", scenes / "images", "--masks", scenes / "masks", *ONE_EYED, *files)
    assert "hflip: better than center (mIoU" in printed
    red_on_the_left = sum((np.array(Image.open(path))[:, :24] == 0).any() for path in scenes.glob("masks/*/*"))
    _, hflip = results_of(tmp_path / "out.json")
    assert (hflip["fixed"], hflip["cost"]) == (red_on_the_left, 2)
    assert sum(row["pixel_accuracy"] != "100" for row in rows(tmp_path / "out.csv")[:40]) == red_on_the_left
    page = Page((tmp_path / "out.html").read_text(encoding="utf-8"))
    assert "size as given, bilinear, mean 0 0 0, std 1" in page.text
    assert [own["alt"] for tag, own in page.tags if tag == "img"][1:5] == [
        "true",
        "before",
        "after",
        "blue: fixed, orange: broken",
    ]


def test_white_is_a_binary_models_foreground(augtta_command, scenes, tmp_path):
    for path in scenes.glob("masks/*/*"):
        Image.fromarray(np.uint8(255) * (np.array(Image.open(path)) < 2)).save(tmp_path / path.name)
    command = ["eval", scenes / "images", "--masks", tmp_path, "--model", "tests.cli.models:red_pixels", *RAW]
    augtta_command(*command, "--tta", "center", "--json", tmp_path / "out.json")
    counts = np.bincount(np.concatenate([np.array(Image.open(path)).ravel() for path in scenes.glob("masks/*/*")]))
    assert results_of(tmp_path / "out.json")[0]["miou"] == pytest.approx(100 * counts[0] / counts[:2].sum())


@pytest.mark.parametrize("first", [0, 1])
def test_predicted_masks_score_as_the_truth(augtta_command, scenes, tmp_path, first):
    reducing = ["--reduce-labels"] * first
    augtta_command("predict", scenes / "images", *PIXELS, *reducing, "--masks", tmp_path / "out")
    truth, got = (np.array(Image.open(root / "sub" / "7.png")) for root in (scenes / "masks", tmp_path / "out"))
    assert np.array_equal(got[truth < 255], truth[truth < 255] + first)
    command = ["eval", scenes / "images", "--masks", tmp_path / "out", *PIXELS, "--tta", "hflip"]
    assert "hflip 100.0" in augtta_command(*command, *reducing)
    if first:
        assert "holds the value 3, but the model's classes are 0 to 2" in augtta_command(*command, status=1)


def test_masks_replace_nothing(augtta_command, scenes):
    command = ["predict", scenes / "images", *PIXELS, "--task", "segmentation"]
    assert "replace no file" in augtta_command(*command, "--out", scenes / "masks", status=1)
    assert "among the images" in augtta_command(*command, "--out", scenes / "images" / "new", status=1)
    assert "name the folder" in augtta_command(*command, status=2)


def cocos_own(scenes, path):
    truth = COCO(scenes / "coco.json")
    evaluation = COCOeval(truth, truth.loadRes(str(path)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * evaluation.stats


def test_cocos_tools_score_the_written_boxes_alike(augtta_command, scenes, tmp_path):
    command = [scenes / "images", "--boxes", scenes / "coco.json", *PATCHES]
    printed = augtta_command("eval", *command, "--json", tmp_path / "out.json", "--report", tmp_path / "out.html")
    assert "hflip: better than center (mAP" in printed
    assert "mAP large" not in printed  # there is no such object
    augtta_command("predict", *command, "--out", tmp_path / "boxes.json")
    _, hflip = results_of(tmp_path / "out.json")
    assert [hflip[key] for key in ("map", "map50", "map_small")] == pytest.approx(
        cocos_own(scenes, tmp_path / "boxes.json")[[0, 1, 3]]
    )
    assert (hflip["map_large"], hflip["merge"]) == (None, "wbf")
    page = Page((tmp_path / "out.html").read_text(encoding="utf-8"))
    assert [own["alt"] for tag, own in page.tags if tag == "img"][1:4] == ["true", "before", "after"]


def test_boxes_without_a_coco_file_go_by_their_stems(augtta_command, scenes):
    found = json.loads(augtta_command("predict", scenes / "images" / "sub" / "7.png", *PATCHES, "--task", "detection"))
    assert [own["image_id"] for own in found] == [7] * 3
    assert sorted(own["bbox"][0] for own in found) == [3, 27, 51]
    assert all(own["category_name"] == list(NAMES.values())[own["category_id"]] for own in found)


def test_numbers_alone_are_not_matched_to_a_model_with_a_background(augtta_command, scenes, tmp_path):
    (tmp_path / "a" / "b" / "boxes").mkdir(parents=True)
    (tmp_path / "a" / "b" / "boxes" / "7.txt").write_text("1 0.5 0.5 0.2 0.2\n")
    command = ["eval", scenes / "images", "--boxes", tmp_path / "a" / "b" / "boxes", *PATCHES[:-2]]
    assert "Pass --unannotated skip" in augtta_command(*command, status=1)
    command += ["--unannotated", "skip"]
    assert "matched by number" in augtta_command(*command)
    assert "only numbered" in augtta_command(*command, "--classes", "background,cat,dog", status=1)
    assert "matched by name" in augtta_command(*command, "--classes", "background,0,1")
    assert "with --box-format:" in augtta_command(*command[:-4], *command[-2:], status=1)


@pytest.mark.parametrize("task", ["segmentation", "detection"])
def test_tune_finds_the_mirror(augtta_command, scenes, tmp_path, task):
    options = (
        ["--masks", scenes / "masks", *ONE_EYED]
        if task == "segmentation"
        else ["--boxes", scenes / "coco.json", *PATCHES]
    )
    printed = augtta_command("tune", scenes / "images", *options, "--budget", 2, "--out", tmp_path / "p.yaml")
    assert "The tuned policy beats one view" in printed
    (views,) = augtta.Policy.load(tmp_path / "p.yaml").views
    assert views == "hflip" or "horizontal" in views.flips


def test_a_setting_has_windows_of_its_own_which_a_policy_keeps(augtta_command, scenes, tmp_path):
    options = ["--boxes", scenes / "coco.json", *PATCHES, "--candidates", "hflip+window48x40"]
    augtta_command("tune", scenes / "images", *options, "--budget", 9, "--out", tmp_path / "p.yaml")
    assert augtta.Policy.load(tmp_path / "p.yaml").window == (48, 40)


def test_the_masks_of_a_stopped_run_have_a_folder_of_their_own(augtta_command, scenes, tmp_path):
    model = ["--model", "tests.cli.models:BlindToBright", *RAW, "--masks", tmp_path / "out"]
    assert "is not finite" in augtta_command("predict", scenes / "images", *model, status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["out.partial"]
    augtta_command("predict", scenes / "images", *model, "--skip-bad")
    dim = {path.name for path in scenes.glob("images/*/*") if np.array(Image.open(path)).max() <= 250}
    assert {path.name for path in tmp_path.glob("out/*/*")} == dim
    assert 0 < len(dim) < 40


def test_a_mask_rcnns_results_have_its_masks(augtta_command, scenes):
    model = ["--model", f"{__name__}:blob_finder", *RAW, "--task", "detection", "--flip-pairs", "0,1"]
    found = json.loads(augtta_command("predict", scenes / "images" / "sub" / "7.png", *model))
    truth = np.array(Image.open(scenes / "masks" / "sub" / "7.png"))
    assert np.array_equal(sum((1 + own["category_id"]) * decode(own["segmentation"]) for own in found), truth + 1)
    assert all(own["keypoints"][:2] == own["bbox"][:2] for own in found)


def blob_finder():
    return Calling(blobs)


def test_a_model_says_which_task_it_is_for(augtta_command, folder, tmp_path):
    pytest.importorskip("transformers")
    from tests.models.test_spatial_models import saved, segformer

    saved(tmp_path / "hub", *segformer())
    assert "To score it, give --masks" in augtta_command("eval", folder, "--model", tmp_path / "hub", status=1)
    augtta_command("predict", folder / "emu", "--model", tmp_path / "hub", "--out", tmp_path / "out")
    mask = Image.open(tmp_path / "out" / "0.png")
    assert mask.size == Image.open(folder / "emu" / "0.jpg").size
    assert set(np.unique(mask)) <= {1, 2, 3}  # its processor reduces labels
