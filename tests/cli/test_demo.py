import re

import pytest
import timm
import torch
from PIL import Image
from torchvision import transforms
from torchvision.models import ResNet18_Weights

from augtta.evaluation.demo import demo_paths


def test_the_demo_shows_what_a_torchvision_loop_finds(augtta_command, tmp_path):
    printed = augtta_command("demo", "--out", tmp_path / "views.png")

    model = timm.create_model("resnet18.tv_in1k", pretrained=True).eval()
    normalise = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    ten_crops = transforms.Compose([transforms.Resize(256), transforms.ToTensor(), normalise, transforms.TenCrop(224)])
    cat = demo_paths()[0]
    with Image.open(cat) as photo, torch.no_grad():
        probs = model(torch.stack(ten_crops(photo))).softmax(1)
    shown = re.search(rf"{cat.name} (\d+)% (.+?) (\d+)% (.+?) coffee", printed).groups()
    for percent, name, expected in zip(shown[::2], shown[1::2], (probs[4], probs.mean(0)), strict=True):
        assert name == ResNet18_Weights.DEFAULT.meta["categories"][expected.argmax()]
        assert int(percent) == pytest.approx(100 * expected.max().item(), abs=2)

    assert printed.count("%") == 2 * len(demo_paths())
    with Image.open(tmp_path / "views.png") as picture:
        assert picture.width > 2 * picture.height  # four rows of eleven


def test_the_demo_refuses_a_file_that_is_no_picture(augtta_command, tmp_path):
    assert "--out" in augtta_command("demo", "--out", tmp_path / "notes.txt", status=2)
