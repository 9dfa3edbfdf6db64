"""Views of values in their data's own units."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import augtta
from augtta.models.checkpoints.descriptions import KeeperDescription
from augtta.models.preprocessing import Preprocessing
from tests.images import write_folder

RAW = {"units": "raw", "mean": 100, "std": 50}


def scans(dtype):
    low, high = {torch.uint8: (0, 256), torch.uint16: (0, 40_000)}.get(dtype, (-1000, 3000))
    return torch.randint(low, high, (2, 5, 24, 24), generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int16, torch.float32])
@pytest.mark.parametrize("window", [None, 16])
def test_values_are_not_scaled(dtype, window):
    images = scans(dtype)
    maps = augtta.TTA(nn.Identity(), "d4", task="segmentation", window=window, **RAW)(images)
    torch.testing.assert_close(maps, (images.float() - 100) / 50, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("views", ["center", "flips"])
def test_shrunk_values_are_neither_scaled_nor_clipped(views):
    images = scans(torch.int16)
    options = {"size": 12, "resize": 12, "interpolation": "bicubic"}
    found = augtta.TTA(nn.AdaptiveMaxPool2d(1), views, task="regression", **options, **RAW)(images)
    shrunk = functional.interpolate(images.float(), 12, mode="bicubic", antialias=True)
    torch.testing.assert_close(found, (shrunk.amax((2, 3), keepdim=True) - 100) / 50, atol=1e-2, rtol=0)


def test_random_views():
    flat = torch.full((1, 5, 24, 24), 1100).to(torch.uint16)
    found = augtta.TTA(nn.Identity(), "random:2", task="regression", size=8, **RAW)(flat)
    torch.testing.assert_close(found, torch.full_like(found, 20))


def test_an_exported_graph():
    images = scans(torch.int16)
    program = torch.export.export(augtta.TTA(nn.Identity(), "center", task="segmentation", **RAW), (images,))
    torch.testing.assert_close(program.module()(images), (images.float() - 100) / 50)


def test_policies_and_checkpoints_keep_the_units(tmp_path):
    augtta.Policy("center", input=RAW).save(tmp_path / "policy.yaml")
    saved = augtta.TTA(nn.Identity(), tmp_path / "policy.yaml", task="segmentation").preprocessing
    description = KeeperDescription.of(KeeperDescription(saved).metadata(), "file")
    assert description.applied_to(Preprocessing((8, 8), (9, 9))) == Preprocessing((8, 8), (9, 9)).override(**RAW)


def test_what_would_mix_up_the_units_is_refused(tmp_path):
    tta = augtta.TTA(nn.Identity(), task="segmentation", **RAW)
    with pytest.raises(ValueError, match="scales files to 8 bits"):
        next(tta.stream(augtta.ImageLoader(write_folder(tmp_path, {"a": 1}))))
    with pytest.raises(ValueError, match="one dtype"):
        tta([scans(torch.uint8)[0], scans(torch.uint16)[0]])
    for_photos = augtta.set_preprocessing(nn.Identity(), mean=0.5, std=0.5)
    with pytest.raises(ValueError, match="Pass mean=, std="):
        augtta.TTA(for_photos, task="segmentation", units="raw")
    with pytest.raises(ValueError, match="same units"):
        augtta.TTA(augtta.Ensemble([for_photos, augtta.set_preprocessing(nn.Identity(), **RAW)]), task="segmentation")
