"""Antialiased resizing against Pillow, exact moves, and runs of several ops."""

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as F

import augtta
from augtta import Pipeline


def pillow(image, size, resample):
    return F.pil_to_tensor(F.to_pil_image(image.cpu()).resize(size[::-1], resample)).float()


@pytest.mark.parametrize("size", [(16, 16), (7, 45), (1, 1), (60, 9), (37, 53), (74, 91)])
def test_bilinear_is_pillows(size, backend, device):
    image = torch.randint(0, 256, (3, 37, 53), dtype=torch.uint8, device=device)
    got = Pipeline(K.Resize(size), backend=backend)(image).cpu() * 255
    assert (got - pillow(image, size, Image.BILINEAR)).abs().max() <= 1.5


@pytest.mark.parametrize("size", [(224, 224), (640, 853)])
def test_pillows_filters_on_photos(data, size):
    for path in sorted(data.glob("photos/*/*"))[::10]:
        image = augtta.read_image(path)
        linear, cubic = (Pipeline(K.Resize(size, resample=name))(image) * 255 for name in ("bilinear", "bicubic"))
        assert (linear - pillow(image, size, Image.BILINEAR)).abs().max() <= 1.5
        assert (cubic - pillow(image, size, Image.BICUBIC)).abs().mean() <= 0.5
        assert 0 <= cubic.min() <= cubic.max() <= 255


@pytest.mark.parametrize("resample", ["bilinear", "bicubic"])
def test_no_tap_lies_outside_a_crop(resample, backend, device):
    image = torch.ones(3, 40, 40, device=device)
    image[:, 10:30, 10:30] = 0
    assert Pipeline(K.CenterCrop(20), K.Resize(7, resample=resample), backend=backend)(image).abs().max() == 0


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ([], lambda x: x),
        ([K.RandomRotation((0.0, 0.0), p=1), K.Resize((21, 21), resample="bilinear")], lambda x: x),
        ([K.RandomHorizontalFlip(p=1), K.RandomVerticalFlip(p=1)], lambda x: x.flip(2, 3)),
        ([K.RandomRotation((90.0, 90.0), resample="bicubic", p=1)], lambda x: x.rot90(1, (2, 3))),
        ([K.CenterCrop((5, 19)), K.RandomRotation90((3, 3), p=1)], lambda x: x[..., 8:13, 1:20].rot90(3, (2, 3))),
    ],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_whole_pixel_moves_are_exact(ops, expected, layout, backend, device):
    images = torch.randint(0, 256, (2, 3, 21, 21), dtype=torch.uint8).contiguous(memory_format=layout)
    assert torch.equal(Pipeline(*ops, backend=backend)(images.to(device)).cpu(), expected(images / 255))


def test_geometry_takes_any_range_and_channel_count(backend, device):
    images = torch.randn(2, 12, 9, 11, device=device) * 1000
    assert torch.equal(Pipeline(K.RandomHorizontalFlip(p=1), backend=backend)(images), images.flip(3))


def smooth(count=8):
    return torch.nn.functional.interpolate(torch.rand(count, 3, 4, 5), (60, 72), mode="bicubic").clamp(0, 1)


@pytest.mark.parametrize(
    "ops",
    [
        [K.RandomCrop((30, 30)), K.RandomRotation(45.0)],
        [K.RandomResizedCrop((40, 40)), K.RandomHorizontalFlip(), K.RandomAffine(30.0, padding_mode="reflection")],
        [K.RandomRotation(30.0), K.RandomTranslate((-0.2, 0.2)), K.Resize((80, 90))],
        [
            K.Resize(50),
            K.RandomCrop((48, 48), 6, padding_mode="reflect"),
            K.RandomPerspective(0.3),
            augtta.LensDistortion(),
        ],
        [
            K.RandomElasticTransform((9, 9), (4.0, 4.0), (0.3, 0.3)),
            K.CenterCrop(50),
            K.RandomElasticTransform((9, 9), (4.0, 4.0), (0.3, 0.3)),
        ],
    ],
)
def test_a_run_resamples_once_and_shows_kornias_content(ops):
    images = smooth()
    got, plan = Pipeline(*ops, seed=1, antialias=False)(images, return_plan=True)
    error = (got - Pipeline(*ops, seed=1, backend="kornia")(images)).abs()
    assert len(plan.parts) == 1
    assert error.mean() < 0.01  # edges against the fill are sharper
    assert error.median() < 0.002


def test_what_a_crop_removed_does_not_come_back(backend, device):
    image = torch.ones(1, 3, 40, 40, device=device)
    image[..., 10:30, 10:30] = 0
    assert Pipeline(K.CenterCrop(20), K.RandomRotation((45.0, 45.0), p=1), backend=backend)(image).max() == 0


@pytest.mark.parametrize("first", [K.PadTo((40, 60)), K.RandomRotation((0.0, 0.0), p=1)])
@pytest.mark.parametrize("size", [(10, 15), (80, 120)])
def test_fill_does_not_seep_in_where_there_is_none(first, size):
    assert Pipeline(first, K.Resize(size))(torch.ones(3, 40, 60)).min() == pytest.approx(1)


def test_ops_are_not_reordered():
    ops = (
        K.ColorJitter(contrast=(0.2, 0.2)),
        K.RandomInvert(p=1),
        K.RandomRotation(40.0, p=1),
        K.Normalize(0.5, 0.2),
        K.RandomErasing(p=1),
    )
    images = smooth()
    got, plan = Pipeline(*ops, seed=0, antialias=False)(images, return_plan=True)
    assert len(plan.parts) == 2
    torch.testing.assert_close(got, Pipeline(*ops, seed=0, backend="kornia")(images), atol=1e-3, rtol=0)


def test_ops_with_different_fills_keep_their_own():
    out = Pipeline(augtta.Pad(1, fill=0.25), augtta.Pad(1, fill=0.75))(torch.zeros(1, 1, 1))
    assert out[0, 2].tolist() == [0.75, 0.25, 0, 0.25, 0.75]


@pytest.mark.parametrize("source", [(1, 1), (100, 700), (331, 331), (500, 90)])
@pytest.mark.parametrize(
    "op",
    [
        K.RandomResizedCrop((331, 97)),
        augtta.ScaleJitterCrop((331, 97)),
        K.CenterCrop((331, 97)),
        K.RandomCrop((331, 97), pad_if_needed=True),
    ],
)
def test_odd_sizes_and_small_images(op, source):
    out = Pipeline(op)(np.full((*source, 3), 255, np.uint8))
    assert out.shape == (3, 331, 97)
    assert out.max() == pytest.approx(1)
