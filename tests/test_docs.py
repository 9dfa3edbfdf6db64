"""The Python and the configs in the docs run as they stand."""

import re

import pytest
import torch

import augtta
from tests.images import ROOT, write_folder, write_image

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    write_folder(tmp_path / "train", {"cat": 2, "dog": 2})
    write_image(tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "docs"}
    exec("\n".join(blocks(page, "python")), names)
    assert "augtta" in names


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
