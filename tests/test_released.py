"""What users stored with an earlier release opens, with all of its content."""

import csv
import json
import pickle
import shutil
from pathlib import Path

import kornia.augmentation as K
import pytest
import torch

import augtta
from augtta.cli import main
from augtta.models.loading import head_of
from augtta.models.preprocessing import Preprocessing
from tests.released import setups

FILES = Path(__file__).parent / "released" / "0.2.0"
OUTPUTS = json.loads((FILES / "outputs.json").read_text())


def test_a_config_has_all_of_its_ops_and_settings():
    built = augtta.Pipeline(
        K.RandomResizedCrop((24, 32), scale=(0.3, 1.0)),
        K.RandomHorizontalFlip(p=0.25),
        augtta.OneOf(augtta.LensDistortion(k1=0.4, p=1), K.RandomGaussianBlur(9, (0.5, 2.0), p=1), p=0.75),
        K.Normalize((0.1, 0.2, 0.3), (0.4, 0.5, 0.6)),
        seed=0,
        antialias=False,
        dtype=torch.float16,
        channels_last=True,
        backend="torch",
        mask_fill=255,
        min_visibility=0.25,
        flip_pairs=[(0, 1)],
    )
    loaded = augtta.Pipeline.load(FILES / "pipeline.yaml", seed=0, backend="torch")
    batch = {
        "image": setups.images().repeat(4, 1, 1, 1),
        "mask": torch.ones(48, 32, 40, dtype=torch.uint8),
        "boxes": [torch.tensor([[0.0, 0, 14, 14], [20, 10, 40, 32]])] * 48,
        "keypoints": torch.tensor([[15.0, 15], [25, 15]]).repeat(48, 1, 1),
    }
    torch.testing.assert_close(loaded(batch), built(batch), check_stride=True, atol=0, rtol=0)


@pytest.mark.parametrize(("name", "third"), [("creative", "SomeOf"), ("randaugment", "RandAugment")])
def test_a_saved_preset(name, third):
    pipeline = augtta.Pipeline.load(FILES / f"{name}.yaml", backend="torch")
    names = [type(op).__name__ for op in pipeline.ops]
    assert names == ["RandomResizedCrop", "RandomHorizontalFlip", third, "Normalize"]
    assert pipeline(setups.images()[:2]).shape == (2, 3, 224, 224)


@pytest.mark.parametrize("name", ["all-views", "early-exit"])
def test_a_policy_gives_the_same_probabilities_from_the_same_views(name):
    result = augtta.TTA(setups.Brightest(), FILES / f"{name}.yaml").predict(setups.images())
    assert result.views_used.tolist() == OUTPUTS[name]["views_used"]
    torch.testing.assert_close(result.probs, torch.tensor(OUTPUTS[name]["probs"]), atol=1e-4, rtol=0)


def test_a_loader_goes_on_in_mid_epoch():
    loader = setups.loader(seed=0)
    loader.load_state_dict(torch.load(FILES / "loader.pt"))
    rest = list(loader)
    assert [labels.tolist() for _, labels in rest] == OUTPUTS["loader"]
    unbroken = setups.loader(seed=5)
    unbroken.set_epoch(2)
    torch.testing.assert_close(rest, list(unbroken)[1:])


def test_a_wrapped_loader_goes_on_with_the_next_epoch():
    loader = setups.wrapped(seed=0)
    loader.load_state_dict(torch.load(FILES / "wrap.pt"))
    unbroken = setups.wrapped(seed=7)
    epochs = [list(unbroken) for _ in range(3)]
    torch.testing.assert_close(list(loader), epochs[2])


def test_a_pipeline_goes_on_with_the_next_draw():
    pipeline = setups.pipeline(seed=0)
    pipeline.load_state_dict(torch.load(FILES / "pipeline.pt"))
    unbroken = setups.pipeline(seed=9)
    unbroken.set_epoch(3)
    draws = [unbroken(setups.images()) for _ in range(3)]
    assert torch.equal(pipeline(setups.images()), draws[2])


def test_an_ema_has_its_weights_and_its_count():
    """From 0, it followed weights of 4, 8 and 16 with a decay of a half."""
    ema = augtta.EMA(setups.net())
    ema.load_state_dict(torch.load(FILES / "ema.pt"))
    assert ema.updates == 3
    for model in (ema.module, augtta.load_model("tests.released.setups:net", FILES / "ema.pt")):
        assert floats_of(model) == {16 / 2 + 8 / 4 + 4 / 8}


def floats_of(model):
    return {value for own in model.state_dict().values() if own.is_floating_point() for value in own.view(-1).tolist()}


def test_a_keepers_checkpoints_have_their_weights_input_and_classes(tmp_path):
    keeper = augtta.CheckpointKeeper(shutil.copytree(FILES / "described", tmp_path / "run"), 2, "min", resume=True)
    model = augtta.load_model("tests.released.setups:net", keeper.best)
    assert floats_of(model) == {1}
    assert head_of(model, 2).names == ["dog", "cat"]
    assert Preprocessing.of(model) == Preprocessing(
        (24, 32), (30, 40), True, "bicubic", (0.1, 0.2, 0.3), (0.4, 0.5, 0.6)
    )
    assert [floats_of(member) for member in keeper.ensemble(setups.net()).members] == [{1}, {2}]
    keeper.save(model, 3, score=0.3)
    assert [path.stem for path in keeper.paths] == ["step-00000001", "step-00000003"]


def test_a_keepers_checkpoint_without_a_description():
    model = augtta.load_model("tests.released.setups:net", augtta.CheckpointKeeper(FILES / "bare").best)
    assert (floats_of(model), Preprocessing.of(model)) == ({1}, Preprocessing())


def assert_holds(new, old):
    """A later release may add keys and columns."""
    if isinstance(old, dict):
        for key in old.keys() - {"images_per_second", "model"}:
            assert_holds(new[key], old[key])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == (pytest.approx(old, rel=1e-3, abs=1e-5) if isinstance(old, float) else old)


def read_result(path):
    def cell(text):
        try:
            return float(text)
        except ValueError:
            return text.replace("\\", "/")

    text = path.read_text(encoding="utf-8")
    if path.suffix == ".json":
        return json.loads(text)
    return [{key: cell(value) for key, value in row.items()} for row in csv.DictReader(text.splitlines())]


def test_result_files_keep_their_keys_columns_and_meaning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    setups.write_folder(Path("val"))
    files = ["--json", "results.json", "--predictions", "predictions.csv", "--probs", "probs.csv"]
    with pytest.raises(SystemExit, match="0"):
        main(["eval", "val", *setups.OPTIONS, "--tta", "center,hflip", *files])
    for name in files[1::2]:
        assert_holds(read_result(tmp_path / name), read_result(FILES / name))


@pytest.mark.parametrize("name", ["augtta.preprocessing\nPreprocessing", "augtta.evaluation.classes\nHead"])
def test_a_model_that_was_pickled_whole_finds_what_it_carries(name):
    assert pickle.loads(f"c{name}\n.".encode()).__module__.startswith("augtta.models")
