"""Each example, for a few steps, on classes that colour alone tells apart."""

import gzip
import re
import shutil

import numpy as np
import pytest
import torch

import augtta
from tests.images import ROOT, run_python, write_folder, write_image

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
            gpus=2,
        )
        return augtta.load_model("test_resnet", tmp_path / out / "final.ckpt").state_dict()

    whole = train("whole")
    for step in (4, 6):  # within the second of three epochs, and at its end
        torch.testing.assert_close(train(f"from{step}", "--resume", tmp_path / "whole" / f"step={step}.ckpt"), whole)


def test_detect_coco(data, tmp_path):
    pytest.importorskip("pycocotools")
    for folder, suffix in (("images", "jpg"), ("boxes", "txt")):
        (tmp_path / folder).mkdir()
        shutil.copy(data / "coco" / folder / f"000000000285.{suffix}", tmp_path / folder)
    found = re.findall(r"mAP (\S+),", run_python("examples/detect_coco.py", tmp_path, "--resize", 256))
    assert len(found) == 4
    assert min(map(float, found)) > 50


def test_train_detector(data, tmp_path):
    for folder in ("images", "boxes"):
        (tmp_path / folder).mkdir()
        for path in sorted((data / "coco" / folder).iterdir())[:4]:
            shutil.copy(path, tmp_path / folder)
    printed = run_python("examples/train_detector.py", tmp_path, "--size", 64, "--epochs", 8, "--batch-size", 4)
    losses = list(map(float, re.findall(r"loss (\S+)", printed)))
    assert np.mean(losses[-2:]) < 0.9 * np.mean(losses[:2])


def test_cifar_ablation(tmp_path):
    for split in ("train", "test"):
        for index in range(30):
            write_image(tmp_path / split / str(index % 3) / f"{index}.png", index, (32, 32), index % 3)
    found = re.findall(r"(\S+)%", run_python("examples/cifar_ablation.py", tmp_path, "--epochs", 25, "--members", 2))
    assert len(found) == 6
    assert float(found[-1]) > 90


@pytest.mark.parametrize(("row", "options"), [("maxout", ["--validate"]), ("augmented", ["--plot", "plot.png"])])
def test_mnist_dropout(tmp_path, row, options):
    labels = np.arange(30, dtype=np.uint8) % 3
    bars = (np.arange(28 * 28) // 262 == labels[:, None]).astype(np.uint8) * 255
    for start, count in (("train", 30), ("t10k", 6)):
        (tmp_path / f"{start}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + bars[:count].tobytes()))
        (tmp_path / f"{start}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels[:count].tobytes()))
    printed = run_python(ROOT / "examples/mnist_dropout.py", row, "--data", ".", "--epochs", 20, *options, cwd=tmp_path)
    assert set(re.findall(r"(\S+)%", printed)) == {"0.00"}
    assert (tmp_path / "plot.png").exists() == ("--plot" in options)
