"""The Python and the configs in the docs run as they stand."""

import re
from pathlib import Path

import pytest
import torch

import augtta
from augtta.cli import main
from tests.images import ROOT, write_folder, write_image

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page != TUTORIAL], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path, monkeypatch):
    write_folder(tmp_path / "train", {"cat": 2, "dog": 2})
    write_image(tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "docs"}
    exec("\n".join(blocks(page, "python")), names)
    assert "augtta" in names


def test_the_tutorial_runs_from_photos_to_a_served_file(tmp_path, monkeypatch):
    """With a tiny model, and without its published weights."""
    pytest.importorskip("onnxruntime")
    for split, count, name in (("train", 3, "001.jpg"), ("val", 19, "201.jpg"), ("test", 2, "301.jpg")):
        write_folder(tmp_path / split, {"cat": count, "dog": count})
        for channel, kind in enumerate(("cat", "dog")):
            write_image(tmp_path / split / kind / name, channel=channel)
    monkeypatch.chdir(tmp_path)
    text = re.sub(r"resnet18[.\w]*", "test_resnet", TUTORIAL.read_text(encoding="utf-8"))
    text = text.replace("pretrained=True", "pretrained=False").replace("size=128", "size=32")

    names = {"__name__": "docs"}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.S | re.M):
        if language == "python":
            exec(code, names)
            continue
        words = [str(next(Path().glob(word))) if "*" in word else word for word in code.split()]
        with pytest.raises(SystemExit, match=r"^0$"):
            main(words[1:])

    model = augtta.load_model("test_resnet", names["keeper"].best)
    expected = augtta.TTA(model, "policy.yaml")([augtta.read_image("test/cat/301.jpg")])
    assert names["classes"] == ["cat", "dog"]
    assert names["probs"] == pytest.approx(expected.numpy(), abs=1e-3)


def test_the_config_example_loads(tmp_path):
    (tmp_path / "example.yaml").write_text(blocks(ROOT / "docs" / "formats.md", "yaml")[0])
    assert len(augtta.Pipeline.load(tmp_path / "example.yaml").ops) == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_policy_example_loads(tmp_path):
    (tmp_path / "example.yaml").write_text(blocks(ROOT / "docs" / "formats.md", "yaml")[1])
    tta = augtta.TTA(torch.nn.Identity(), tmp_path / "example.yaml", size=224, resize=256, mean=0, std=1)
    assert tta._schedule.weights.sum(1).tolist() == pytest.approx([1 / 3] + [1 / 6] * 4)
