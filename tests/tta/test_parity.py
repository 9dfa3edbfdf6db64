"""Pretrained models on real photos, against a plain Pillow and torchvision loop.

A slice runs by default. AUGTTA_FULL_PARITY=1 runs all photos, and a hundred for multiscale.
"""

import os

import pytest
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode, functional
from torchvision.transforms.functional import normalize

import augtta
from tests.tta.oracle import plain_views


@pytest.mark.parametrize(
    ("views", "slice_of", "least"), [("center", 40, 0.99), ("10crop", 12, 0.99), ("multiscale", 3, 0.98)]
)
@pytest.mark.parametrize(
    ("name", "resize", "interpolation"), [("resnet18.tv_in1k", 256, "bilinear"), ("resnet18.a1_in1k", 235, "bicubic")]
)
def test_same_class_as_a_plain_loop(data, name, resize, interpolation, views, slice_of, least):
    paths = [*sorted(data.glob("photos/*/*")), *sorted(data.glob("imagenet-val/*/*"))]
    count = (100 if views == "multiscale" else len(paths)) if os.environ.get("AUGTTA_FULL_PARITY") else slice_of
    paths = [paths[index * len(paths) // count] for index in range(count)]
    model = augtta.load_model(name).to(memory_format=torch.channels_last)
    tta, same, largest = augtta.TTA(model, views), 0, 0.0
    for path in paths:
        crops = plain_views(Image.open(path).convert("RGB"), views, 224, resize, interpolation)
        with torch.no_grad():
            want = model(normalize(crops, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))).softmax(1).mean(0)
        got = tta(augtta.read_image(path))
        same += int(got.argmax() == want.argmax())
        largest = max(largest, float((got - want).abs().max()))
    print(f"{name} {views}: {same} of {count} agree; probabilities differ by at most {largest:.3f}")
    assert same >= least * count
    assert largest < 0.1  # Pillow rounds to 8 bits twice, which a model in doubt feels; see the next test


@pytest.mark.parametrize(
    ("name", "resize", "interpolation"), [("resnet18.tv_in1k", 256, "bilinear"), ("resnet18.a1_in1k", 235, "bicubic")]
)
def test_same_probabilities_as_a_loop_that_does_not_round(data, name, resize, interpolation):
    model = augtta.load_model(name)
    for path in sorted(data.glob("photos/*/*"))[::70]:
        image = augtta.read_image(path)
        resized = functional.resize(image / 255, resize, InterpolationMode(interpolation)).clamp(0, 1)
        crops = torch.stack(
            functional.ten_crop(resized, 224) if resize == 256 else [functional.center_crop(resized, 224)]
        )
        with torch.no_grad():
            want = model(normalize(crops, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))).softmax(1).mean(0)
        torch.testing.assert_close(
            augtta.TTA(model, "10crop" if resize == 256 else "center")(image), want, atol=1e-4, rtol=0
        )
