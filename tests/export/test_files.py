import json

import numpy as np
import pytest
import torch
from torch import nn

import augtta
from augtta import TTA, Pipeline, Policy
from augtta.evaluation.demo import demo_source
from tests.cli.conftest import OWN, augtta_command  # noqa: F401
from tests.cli.models import brightest
from tests.images import run_python, write_image
from tests.tta.models import RAW, noise

ALONE = """
import json, sys
sys.modules.update(dict.fromkeys(["augtta", "torch", "torchvision", "onnx", "PIL", "numba"]))  # none can be imported
import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
batches = np.load(sys.argv[2]).values()
print(json.dumps([classes[best] for batch in batches for best in session.run(None, {"images": batch})[0].argmax(1)]))
"""


def test_ten_crops_of_resnet_run_with_only_onnx_runtime_and_numpy(augtta_command, tmp_path):  # noqa: F811
    printed = augtta_command("export", "--model", "resnet18.tv_in1k", "--tta", "10crop", "--out", tmp_path / "m.onnx")
    assert "output, as (batch, 1000)" in printed
    assert "Checked in ONNX Runtime" in printed
    photos = {image.shape: image for image in map(augtta.read_image, demo_source().images)}
    batches = [image[None] for image in photos.values()][:3]
    batches[0] = torch.cat([batches[0], batches[0].flip(2)])
    np.savez(tmp_path / "photos.npz", *(batch.numpy() for batch in batches))
    got = json.loads(run_python("-c", ALONE, tmp_path / "m.onnx", tmp_path / "photos.npz"))
    model = augtta.load_model("resnet18.tv_in1k")
    best = TTA(model, "10crop")([image for batch in batches for image in batch]).argmax(1)
    assert len(batches) == 3
    assert got == [model.head_classes.names[index] for index in best]
    assert len(set(got)) >= 3
    assert b"augtta/tta" not in (tmp_path / "m.onnx").read_bytes()


def test_a_tuned_policy_as_a_program(augtta_command, tmp_path):  # noqa: F811
    policy = Policy(("center", "vflip"), (3, 1, 2), "learned", temperature=9.0, threshold=0.5)
    policy.save(tmp_path / "policy.yaml")
    write_image(tmp_path / "photos" / "one.png")
    options = "--tta", tmp_path / "policy.yaml", "--check", tmp_path / "photos"
    printed = augtta_command("export", *OWN, *options, "--out", tmp_path / "m.pt2")
    assert "every image gets all 3 views" in printed
    assert "on 5 batches" in printed
    images = noise(5, 3, 31, 77)
    wanted = TTA(brightest(), policy, adaptive=False, size=28, resize=32, **RAW)(images)
    torch.testing.assert_close(torch.export.load(tmp_path / "m.pt2").module()(images), wanted)
    assert b"augtta/tta" not in (tmp_path / "m.pt2").read_bytes()


class WithMeans(nn.Module):
    def forward(self, maps):
        return {"out": maps, "mean": maps.mean((2, 3))}


def test_maps_have_each_photos_size(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 2, 3, 2, 1), WithMeans())
    written = augtta.export(TTA(model, "hflip", task="segmentation", pad_to=16, **RAW), tmp_path / "m.onnx")
    assert written.outputs == {"out": ("batch", "2", "height", "width"), "mean": ("batch", "2")}
    assert written.error < 1e-4


def test_a_test_pipeline_inside_a_model():
    model = nn.Sequential(Pipeline.load("standard", size=16).for_testing(), nn.Conv2d(3, 1, 1))
    any_shape = {0: torch.export.Dim("batch"), 2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    program = torch.export.export(model, (noise(2, 3, 20, 30),), dynamic_shapes=(any_shape,)).module()
    for images in (noise(1, 3, 55, 21), noise(3, 3, 12, 12)):
        torch.testing.assert_close(program(images), model(images), atol=1e-5, rtol=0)


class Unfaithful(nn.Module):
    def forward(self, images):
        return images.float().mean((2, 3)) + torch.compiler.is_exporting()


class Branching(nn.Module):
    def forward(self, images):
        return images.float().mean((2, 3)) * (2 if images.shape[2] > images.shape[3] else 1)


class Looking(nn.Module):
    def forward(self, images):
        return images.float() if images.max() > 3 else images.float() * 2


@pytest.mark.parametrize(
    ("module", "message"),
    [(Unfaithful, "differs from the eager result"), (Branching, "branch on the size"), (Looking, "cannot follow")],
)
def test_a_file_that_would_be_wrong_is_not_written(module, message, tmp_path):
    (tmp_path / "m.pt2").write_text("earlier")
    with pytest.raises(ValueError, match=message):
        augtta.export(module(), tmp_path / "m.pt2")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_bad_usage(augtta_command, tmp_path, monkeypatch):  # noqa: F811
    out = "--out", tmp_path / "m.onnx"
    assert ".onnx or .pt2" in augtta_command("export", "--out", tmp_path / "m.pth", status=2)
    assert "one setting" in augtta_command("export", "--tta", "center,hflip", *out, status=2)
    assert "more than once" in augtta_command("export", "--tta", "center", "--tta", "hflip", *out, status=2)
    assert "does not exist" in augtta_command("export", "--out", tmp_path / "no" / "m.onnx", status=1)
    assert "random views" in augtta_command("export", *OWN, "--tta", "random:2", *out, status=1)
    assert "no images" in augtta_command("export", *OWN, "--check", tmp_path, *out, status=1)
    monkeypatch.setattr("augtta.onnx_runtime._PACKAGES", ["a_package_that_is_missing"])
    assert "augtta[onnx]" in augtta_command("export", *out, status=1)
    assert not list(tmp_path.iterdir())
