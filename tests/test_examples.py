"""Each example, for a few steps, on classes that colour alone tells apart."""

import re

import pytest
import torch

import augtta
from tests.images import run_python, write_folder

SMALL = ["--model", "test_resnet", "--batch-size", 4]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("images"), {"cat": 8, "dog": 7, "emu": 8})


def test_train_resnet(folder, tmp_path):
    options = ["--epochs", 10, "--batch-size", 8, "--size", 32, "--workers", 1, "--out", tmp_path / "net.pt"]
    assert (
        float(re.search(r"10crop: top-1 (\S+)", run_python("examples/train_resnet.py", folder, folder, *options))[1])
        > 90
    )
    assert augtta.load_model("torchvision:resnet18", tmp_path / "net.pt").fc.out_features == 3


def test_ddp(folder):
    assert "on 23 images" in run_python("examples/train_ddp.py", folder, folder, *SMALL, "--epochs", 2, ranks=2)


def test_hugging_face_datasets(folder, tmp_path, monkeypatch):
    pytest.importorskip("datasets")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    losses = re.findall(r"loss (\S+)", run_python("examples/train_hf_datasets.py", folder, *SMALL, "--epochs", 8))
    assert float(losses[-1]) < float(losses[0])


def test_lightning_resumes_on_two_processes_with_the_same_batches(folder, tmp_path):
    pytest.importorskip("lightning")

    def train(out, *options):
        run_python(
            "examples/train_lightning.py",
            folder,
            *SMALL,
            "--epochs",
            3,
            "--devices",
            2,
            "--save-every",
            2,
            "--out",
            tmp_path / out,
            *options,
        )
        return augtta.load_model("test_resnet", tmp_path / out / "final.ckpt").state_dict()

    whole = train("whole")
    for step in (4, 6):  # within the second of three epochs, and at its end
        torch.testing.assert_close(train(f"from{step}", "--resume", tmp_path / "whole" / f"step={step}.ckpt"), whole)
