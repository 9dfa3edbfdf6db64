"""A fine-tuned model is scored on the input that it was trained for, or the guess is stated."""

import argparse
import copy
import pickle

import kornia.augmentation as K
import numpy as np
import pytest
import timm
import torch
from torch import nn

import augtta
from augtta.models.preprocessing import Preprocessing

TIMM_DEFAULTS = {"img_size": None, "input_size": None, "crop_pct": None, "mean": None, "std": None, "interpolation": ""}
MEAN, STD = (0.1, 0.2, 0.3), (0.4, 0.5, 0.6)


@pytest.fixture
def model():
    return timm.create_model("test_resnet", num_classes=2)


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"img_size": 64},
        {"input_size": [3, 48, 64], "img_size": 32},
        {"img_size": 64, "crop_pct": 0.8, "interpolation": "bilinear", "mean": MEAN, "std": STD},
        {"std": [0.25]},
    ],
)
def test_timms_saved_arguments_give_timms_test_transform(tmp_path, model, given, caplog):
    args = TIMM_DEFAULTS | given
    torch.save({"state_dict": model.state_dict(), "args": argparse.Namespace(**args)}, tmp_path / "last.pth.tar")
    want = timm.data.resolve_data_config(args, model=model)
    got = Preprocessing.of(augtta.load_model("test_resnet", tmp_path / "last.pth.tar"))
    assert (got.size, got.interpolation) == (want["input_size"][1:], want["interpolation"])
    assert got.resize == tuple(int(side / want["crop_pct"]) for side in got.size)
    np.testing.assert_allclose(got.mean, want["mean"])
    np.testing.assert_allclose(got.std * (3 // len(got.std)), want["std"])
    assert not caplog.text


@pytest.mark.parametrize(
    ("settings", "want", "assumed"),
    [
        ({}, {"size": (160, 160)}, "size 160×160, mean"),
        (
            {"args": argparse.Namespace(val_crop_size=64, val_resize_size=80)},
            {"size": (64, 64), "resize": (80, 80)},
            ": mean",
        ),
        ({"hyper_parameters": {"image_size": 64, "mean": MEAN, "std": np.array(STD)}}, {"mean": MEAN, "std": STD}, ""),
        ({"config": {"img_size": np.int64(64), "std": 0.02}}, {"size": (64, 64), "std": (0.5,) * 3}, ": mean"),
        ({"hyper_parameters": {"input_size": 512}}, {"size": (160, 160)}, "size 160×160"),
        ({"cfg": {"mean": [124, 116, 104], "std": [58, 57, 57]}}, {"mean": (0.5,) * 3}, "mean 0.5"),
    ],
    ids=["none", "torchvision", "lightning", "std of weights", "width of a layer", "8-bit levels"],
)
def test_other_scripts_settings(tmp_path, model, settings, want, assumed, caplog):
    torch.save({"model": model.state_dict(), **settings}, tmp_path / "own.pt")
    assert want.items() <= vars(Preprocessing.of(augtta.load_model("test_resnet", tmp_path / "own.pt"))).items()
    assert assumed in caplog.text
    assert ("assumed" in caplog.text) == bool(assumed)


def normalising_net():
    model = nn.Conv2d(3, 2, 1)
    model.register_buffer("mean", torch.tensor(MEAN))
    model.register_buffer("std", torch.tensor(STD))
    return augtta.set_preprocessing(model, size=8, mean=0, std=1)


def test_a_model_that_normalises_for_itself_is_not_normalised_twice(tmp_path):
    state = normalising_net().state_dict()
    for saved in (state, {"state_dict": state, "hyper_parameters": {"mean": MEAN, "std": STD}}):
        torch.save(saved, tmp_path / "own.pt")
        loaded = augtta.load_model(f"{__name__}:normalising_net", tmp_path / "own.pt")
        assert Preprocessing.of(loaded) == Preprocessing((8, 8), mean=(0,), std=(1,))


def train(model, batches):
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    for x in batches:
        model(x).sum().backward()
        optimiser.step()


@pytest.mark.filterwarnings("error:Using `torch.compile")
@pytest.mark.parametrize(
    "wrapped", [lambda model: model, nn.Sequential, lambda model: torch.compile(model, backend="eager")]
)
def test_a_keeper_records_the_latest_training_batch(tmp_path, model, wrapped, caplog):
    ema = augtta.EMA(model)
    keeper = augtta.CheckpointKeeper(tmp_path)
    pipeline = augtta.Pipeline(K.Normalize(MEAN, STD))
    train(wrapped(model), (pipeline(torch.rand(2, 3, side, 40)) for side in (24, 32)))
    ema(torch.rand(2, 3, 56, 56))
    keeper.save(ema, 1)
    loaded = augtta.load_model("test_resnet", keeper.best)
    for tested in (loaded, keeper.ensemble(model), augtta.uniform_soup(model, keeper.paths, False)):
        got = augtta.TTA(tested).preprocessing
        assert (got.size, got.mean, got.std) == ((32, 40), MEAN, STD)
    assert "assumed" not in caplog.text


def test_a_keeper_records_raw_units_but_no_statistics_that_follow_a_window(tmp_path, model, caplog):
    keeper = augtta.CheckpointKeeper(tmp_path)
    raw = augtta.Pipeline(K.Normalize(0.0, 1.0), units="raw")
    train(model, (raw(x) for x in [torch.ones(2, 3, 32, 32, dtype=torch.int16)]))
    keeper.save(model, 1)
    assert Preprocessing.of(augtta.load_model("test_resnet", keeper.best)).units == "raw"
    windowed = augtta.Pipeline(augtta.ToUnit(0, 400), K.Normalize(MEAN, STD), units="raw")
    train(model, (windowed(x) for x in [torch.ones(2, 3, 32, 32, dtype=torch.int16)]))
    keeper.save(model, 2)
    augtta.load_model("test_resnet", keeper.best)
    assert "assumed: mean" in caplog.text


def test_a_keeper_does_not_pass_off_what_it_has_not_seen(tmp_path, model, caplog):
    keeper = augtta.CheckpointKeeper(tmp_path)
    keeper.save(model, 0)
    augtta.load_model("test_resnet", keeper.best)
    assert "assumed: size 160×160, mean" in caplog.text
    pipeline = augtta.Pipeline(K.Normalize(MEAN, STD))
    train(model, (2 * pipeline(x) for x in [torch.rand(2, 3, 32, 32)]))
    keeper.save(model, 1)
    augtta.load_model("test_resnet", keeper.best)
    assert "assumed: mean" in caplog.text


def test_a_size_that_was_set_comes_before_that_of_training(tmp_path, model):
    keeper = augtta.CheckpointKeeper(tmp_path)
    train(augtta.set_preprocessing(model, size=48), [torch.rand(2, 3, 32, 32)])
    keeper.save(model, 1)
    assert Preprocessing.of(augtta.load_model("test_resnet", keeper.best)).size == (48, 48)


def test_a_segmenter_is_not_tested_at_the_size_of_its_training_crops(tmp_path):
    model = nn.Conv2d(3, 2, 3, padding=1)
    keeper = augtta.CheckpointKeeper(tmp_path)
    train(model, [torch.rand(2, 3, 8, 8)])
    keeper.save(model, 1)
    x = torch.rand(1, 3, 20, 30)
    got = augtta.TTA(keeper.ensemble(model), "center", task="segmentation", mean=0, std=1)(x)
    assert torch.equal(got.argmax(1), model(x).argmax(1))


def test_a_keeper_can_be_copied_and_leaves_no_hook_behind(tmp_path):
    before = dict(nn.modules.module._global_forward_pre_hooks)
    copy.deepcopy(pickle.loads(pickle.dumps(augtta.CheckpointKeeper(tmp_path))))
    assert nn.modules.module._global_forward_pre_hooks.keys() <= before.keys()
