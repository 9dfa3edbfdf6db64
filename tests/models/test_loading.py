import argparse
import os
import pathlib
import random
import zipfile

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision

import augtta
from augtta.evaluation.demo import demo_source
from augtta.models.loading import head_of
from augtta.models.preprocessing import Preprocessing


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


@pytest.fixture(scope="module")
def state():
    return timm.create_model("test_resnet", num_classes=7).state_dict()


@pytest.mark.parametrize(
    "saved",
    [
        lambda s: s,
        lambda s: prefixed("module.", s),
        lambda s: prefixed("module._orig_mod.", s),
        lambda s: {
            "epoch": 3,
            "state_dict": {k: v * 0 for k, v in s.items()},
            "state_dict_ema": s,
            "args": argparse.Namespace(lr=1),
        },
        lambda s: {
            "state_dict": prefixed("net._orig_mod.", s) | {"loss.weight": torch.ones(7)},
            "pytorch-lightning_version": "2",
        },
        lambda s: {"model": {}, "ema": s, "optimizer": {}, "best": np.float64(0.9)},
    ],
    ids=["plain", "ddp", "compiled", "timm", "lightning", "own script"],
)
def test_checkpoints_as_scripts_save_them(tmp_path, state, saved):
    torch.save(saved(state), tmp_path / "own.pth.tar")
    torch.testing.assert_close(augtta.load_model("test_resnet", tmp_path / "own.pth.tar").state_dict(), state)


def test_safetensors_and_a_grey_model(tmp_path):
    state = timm.create_model("test_resnet", num_classes=4, in_chans=1).state_dict()
    safetensors.torch.save_file(state, tmp_path / "own.safetensors")
    torch.testing.assert_close(augtta.load_model("test_resnet", tmp_path / "own.safetensors").state_dict(), state)


def test_a_torchvision_model_carries_its_transform(tmp_path):
    torch.save(torchvision.models.squeezenet1_1(num_classes=5).state_dict(), tmp_path / "own.pt")
    tta = augtta.TTA(augtta.load_model("squeezenet1_1", tmp_path / "own.pt"), "center")
    assert str(tta.preprocessing) == "size 224×224, resize 256, bilinear, mean 0.485 0.456 0.406, std 0.229 0.224 0.225"
    assert tta(torch.rand(3, 50, 50)).shape == (5,)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda s: {k: v for k, v in s.items() if k != "bn1.bias"}, "lacks 1 weights, such as bn1.bias"),
        (lambda s: s | {"extra": torch.ones(1)}, "no place for 1 weights"),
        (lambda s: prefixed("backbone.", s) | {"head.weight": torch.ones(2, 7)}, "head.weight"),
        (lambda s: prefixed("student.", s) | prefixed("teacher.", s), "more than once"),
        (lambda s: s | {"bn1.bias": torch.ones(2, 2)}, "bn1.bias is"),
        (lambda s: torch.nn.Linear(1, 1), "would run code"),
        (lambda s: [1, 2], "holds no state dict"),
    ],
)
def test_loading_is_strict(tmp_path, state, saved, message):
    torch.save(saved(state), tmp_path / "own.pt")
    with pytest.raises(ValueError, match=message):
        augtta.load_model("test_resnet", tmp_path / "own.pt")


def test_a_checkpoint_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"state_dict": Maker()}, tmp_path / "own.pt")
    with pytest.raises(ValueError, match="Cannot load"):
        augtta.load_model("test_resnet", tmp_path / "own.pt")
    assert not (tmp_path / "made").exists()


def test_a_hugging_face_model_gets_its_processors_transform():
    transformers = pytest.importorskip("transformers")
    model, image = augtta.load_model("microsoft/resnet-50"), augtta.read_image(demo_source().images[1])
    with torch.no_grad():
        want = model(
            **transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")(image, return_tensors="pt")
        ).logits.softmax(1)[0]
    got = augtta.TTA(model, "center")(image)
    torch.testing.assert_close(got, want, atol=0.02, rtol=0)
    assert head_of(model, 1000).names[got.argmax()] == "espresso"


def test_a_keepers_checkpoint_knows_its_input_and_classes(tmp_path):
    model = timm.create_model("vit_tiny_patch16_224", num_classes=2, img_size=48)
    keeper = augtta.CheckpointKeeper(tmp_path, classes=["b", "a"])
    keeper.save(augtta.EMA(augtta.set_preprocessing(model, resize=(50, 60), mean=0.1)), 1)
    loaded = augtta.load_model("vit_tiny_patch16_224", keeper.best)
    assert Preprocessing.of(loaded) == Preprocessing.of(model)
    assert head_of(loaded, 2).names == ["b", "a"]
    with pytest.raises(ValueError, match="Name one in it: step-00000001"):
        augtta.load_model("vit_tiny_patch16_224", tmp_path)


def test_a_function_that_must_be_told_its_classes(tmp_path):
    (tmp_path / "needy.py").write_text("import torch\ndef build(num_classes): return torch.nn.Linear(3, num_classes)")
    torch.save(torch.nn.Linear(3, 7).state_dict(), tmp_path / "own.pt")
    assert augtta.load_model(f"{tmp_path / 'needy.py'}:build", tmp_path / "own.pt").out_features == 7


@pytest.mark.parametrize("numpy_major", [1, 2])
def test_numpys_values_beside_the_weights(tmp_path, state, numpy_major):
    extras = {
        "confusion": np.eye(3, dtype=np.uint16),
        "scores": [np.float32(0.5), np.float16(1), np.int32(2), np.bool_(True), np.str_("a")],
        "names": [np.array(["a", "b"]), np.array(["a", None]), np.zeros(0)],
        "generators": (np.random.get_state(), np.random.default_rng().bit_generator.state, random.getstate()),
        "folder": pathlib.PureWindowsPath("C:/run"),
    }
    torch.save({"model": state, **extras}, tmp_path / "new.pt")
    with zipfile.ZipFile(tmp_path / "new.pt") as new, zipfile.ZipFile(tmp_path / "own.pt", "w") as own:
        for name in new.namelist():
            own.writestr(
                name, new.read(name).replace(b"numpy._core", b"numpy.core" if numpy_major == 1 else b"numpy._core")
            )
    torch.testing.assert_close(augtta.load_model("test_resnet", tmp_path / "own.pt").state_dict(), state)


@pytest.mark.parametrize("average", [augtta.EMA, torch.optim.swa_utils.AveragedModel])
@pytest.mark.parametrize("updated", [False, True])
def test_a_module_that_holds_a_model_and_its_average(tmp_path, average, updated):
    module = torch.nn.Module()
    module.net = timm.create_model("test_resnet", num_classes=2)
    module.shadow = average(module.net)
    module.net.fc.bias.data.fill_(1)
    if updated:
        (module.shadow.update if average is augtta.EMA else module.shadow.update_parameters)(module.net)
    module.net.fc.bias.data.fill_(2)
    torch.save({"state_dict": module.state_dict()}, tmp_path / "own.ckpt")
    assert augtta.load_model("test_resnet", tmp_path / "own.ckpt").fc.bias.tolist() == [1 if updated else 2] * 2


def test_advice_for_weights_that_do_not_fit(tmp_path):
    renamed = {key.replace("fc.", "fc.1."): value for key, value in timm.create_model("resnet18").state_dict().items()}
    torch.save(renamed, tmp_path / "renamed.pt")
    with pytest.raises(ValueError, match=r"fc\.1\.weight.*renamed head.*module:function") as caught:
        augtta.load_model("resnet18", tmp_path / "renamed.pt")
    assert "torchvision" not in str(caught.value)
    torch.save(torchvision.models.efficientnet_b0().state_dict(), tmp_path / "theirs.pt")
    with pytest.raises(ValueError, match="name it torchvision:efficientnet_b0"):
        augtta.load_model("efficientnet_b0", tmp_path / "theirs.pt")
