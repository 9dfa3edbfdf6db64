import html.parser
import json
import math
import re

import pytest
import torch

from augtta.tasks.vectors import VectorJob
from tests.cli.conftest import INPUT, OWN, rows
from tests.cli.models import Corner, brightest
from tests.images import write_image

CORNER = ["--model", "tests.cli.models:Corner", *INPUT]


def test_the_figures_are_those_of_the_textbooks(augtta_command, patchy, tmp_path):
    torchmetrics = pytest.importorskip("torchmetrics")
    files = ["--json", tmp_path / "out.json", "--predictions", tmp_path / "out.csv", "--probs", tmp_path / "probs.csv"]
    printed = augtta_command("eval", patchy, *CORNER, "--tta", "center,d4, d4 + adaptive,center@42", *files)
    first, second, early, larger = json.loads((tmp_path / "out.json").read_text())["results"]
    labels = torch.tensor([int(row["label"]) for row in rows(tmp_path / "out.csv")[:300]])
    probs = torch.tensor([list(map(float, list(row.values())[2:])) for row in rows(tmp_path / "probs.csv")]).view(
        4, 300, 3
    )
    before, after = probs[:2].argmax(2) == labels
    fixed, broken = int((after & ~before).sum()), int((before & ~after).sum())
    assert (second["fixed"], second["broken"], first["fixed"]) == (fixed, broken, 0)
    tail = sum(math.comb(fixed + broken, count) for count in range(broken + 1)) / 2 ** (fixed + broken)
    assert second["p_value"] == pytest.approx(2 * tail)
    error = torchmetrics.functional.calibration_error(probs[1], labels, "multiclass", num_classes=3)
    assert second["calibration_error"] == pytest.approx(100 * float(error), abs=1e-3)
    for end in second["top1_interval"]:  # Wilson's ends lie 1.96 of their own standard errors away
        assert abs(end - second["top1"]) == pytest.approx(1.96 * math.sqrt(end * (100 - end) / 300), rel=1e-3)
    assert (second["cost"], larger["cost"]) == (8, 2.25)
    assert early["cost"] < 8
    assert early["same_class_as_all_views"] == pytest.approx(
        100 * (probs[1].argmax(1) == probs[2].argmax(1)).float().mean()
    )
    assert "d4: better than center" in printed
    assert "center+logits: no clear difference" in augtta_command(
        "eval", patchy, *CORNER, "--tta", "center,center+logits"
    )


def test_settings_share_their_views(augtta_command, folder, monkeypatch):
    counts, forward = [], Corner.forward
    monkeypatch.setattr(Corner, "forward", lambda self, x: (counts.append(len(x)), forward(self, x))[1])
    augtta_command("eval", folder, *CORNER, "--tta", "center,5crop,10crop,10crop+logits,10crop+adaptive")
    assert sum(counts) == 1 + 10 * 10


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data)


def test_the_page_is_self_contained_and_names_stay_text(augtta_command, patchy, tmp_path):
    policy = tmp_path / "<script>$a^$ b.yaml"
    policy.write_text("views: d4")
    augtta_command("eval", patchy, *CORNER, "--tta", f"center,{policy}", "--report", tmp_path / "out.html")
    page = Page((tmp_path / "out.html").read_text(encoding="utf-8"))
    assert {"<b>&\"'$x$", str(policy)} <= set(page.text)
    assert not any(tag in ("script", "link") or "onerror" in attributes for tag, attributes in page.tags)
    kinds = [attributes["src"].partition(";")[0] for tag, attributes in page.tags if tag == "img"]
    assert kinds[:2] == ["data:image/svg+xml"] * 2
    assert set(kinds[2:]) == {"data:image/jpeg"}


def test_ctrl_c_reports_on_a_fair_sample_and_replaces_nothing(augtta_command, patchy, tmp_path):
    (tmp_path / "out.csv").write_text("whole")
    files = ["--json", tmp_path / "out.json", "--predictions", tmp_path / "out.csv", "--report", tmp_path / "out.html"]
    command = ["eval", patchy, "--model", "tests.cli.models:Interrupted", *INPUT, "--batch-size", 16, "--tta", "center"]
    assert "PARTIAL" in augtta_command(*command, *files, status=130)
    summary, done = json.loads((tmp_path / "out.json").read_text()), rows(tmp_path / "out.partial.csv")
    assert summary["partial"]
    assert 0 < summary["images"] == len(done) < 300
    assert {(row["label"], row["partial"]) for row in done} == {("0", "true"), ("1", "true"), ("2", "true")}
    assert (tmp_path / "out.csv").read_text() == "whole"
    assert "PARTIAL" in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_an_ensemble_shows_its_members(augtta_command, folder, tmp_path):
    swapped = brightest()
    swapped[2].weight.data = swapped[2].weight.data[[0, 2, 1]]
    files = []
    for number, model in enumerate([brightest(), brightest(), swapped]):
        torch.save(model.state_dict(), tmp_path / f"{number}.pt")
        files += ["--checkpoint", tmp_path / f"{number}.pt"]
    printed = augtta_command("eval", folder, *OWN, *files, "--tta", "hflip", "--json", tmp_path / "out.json")
    (result,) = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [(own["top1"], own["disagreement"]) for own in result["members"]] == [(90, 25), (90, 25), (40, 50)]
    assert (result["top1"], result["cost"]) == (90, 6)
    assert "2.pt: top-1 40.0" in printed


def test_noise_samples_repeat(augtta_command, folder, tmp_path):
    command = [
        "eval",
        folder,
        "--model",
        "tests.cli.models:noisy",
        *INPUT,
        "--noise-samples",
        7,
        "--tta",
        "center,random:2",
    ]
    assert "7 samples of 1 × Dropout" in augtta_command(*command, "--predictions", tmp_path / "a.csv")
    augtta_command(*command, "--predictions", tmp_path / "b.csv")
    first = rows(tmp_path / "a.csv")
    assert first == rows(tmp_path / "b.csv")
    assert [row["views_used"] for row in first] == ["7"] * 10 + ["14"] * 10


def test_predict(augtta_command, folder, tmp_path):
    augtta_command("predict", folder, *OWN, "--classes", folder, "--top-k", 2, "--out", tmp_path / "out.csv")
    found = rows(tmp_path / "out.csv")
    assert [row["prediction_name"] for row in found] == ["'=cat"] * 4 + ["dog [b]"] * 3 + ["emu"] * 2 + ["'=cat"]
    assert list(found[0])[-4:] == ["views_used", "prediction_2", "prediction_2_name", "confidence_2"]
    assert all(float(row["confidence"]) > float(row["confidence_2"]) for row in found)
    assert all(0 <= float(row["mutual_information"]) <= float(row["entropy"]) for row in found)
    printed = augtta_command("predict", folder / "emu" / "0.jpg", *OWN)
    assert printed.startswith("path,tta,prediction,")
    assert "0.jpg,10crop,2,2," in printed
    assert "one setting" in augtta_command("predict", folder, "--tta", "center,d4", status=2)


@pytest.mark.parametrize(
    ("sample", "classes", "want"),
    [
        ("id,label\n10,r\n2,r\n7,b\n", "r,g,b", "id,label\n10,g\n2,b\n7,b\n"),
        ("\ufeffy;file\r\n0;2.jpg\r\n0;10.jpg\r\n", "r,g,b", "y;file\n2;2.jpg\n1;10.jpg\n"),
        ("id,label\n2,5\n", "7,8,9", "id,label\n2,9\n"),
        ("id,B,G,R\n10,0.3,0.3,0.3\n", "r,g,b", r"id,B,G,R\n10,[\d.]+e-0\d,0.999\d+,[\d.]+e-0\d\n"),
        ("id,label\n2,r\n3,r\n", "r,g,b", "3: '3' is not among"),
        ("id,label\n2,0.5\n", "r,g,b", "has 3 classes"),
        ("id,label\n,-\n2,0\n", "r,g,b", "3: the row above is no header"),
        ("id,r,x\n2,0,0\n", "r,g,b", "none of the model's classes"),
    ],
)
def test_a_submission_follows_its_sample(augtta_command, tmp_path, sample, classes, want):
    for number in (2, 10):
        write_image(tmp_path / "test" / f"{number}.jpg", channel=number % 3)
    (tmp_path / "test" / "7.jpg").touch()
    (tmp_path / "sample.csv").write_bytes(sample.encode())
    command = [
        "predict",
        tmp_path / "test",
        *OWN,
        "--classes",
        classes,
        "--skip-bad",
        "--like",
        tmp_path / "sample.csv",
    ]
    if "\n" in want or want.startswith("id"):
        augtta_command(*command, "--out", tmp_path / "out.csv")
        assert re.fullmatch(want, (tmp_path / "out.csv").read_text())
    else:
        assert want in augtta_command(*command, "--out", tmp_path / "out.csv", status=1)


def test_each_member_gets_its_own_size(augtta_command, folder):
    two = [
        "eval",
        folder,
        *["--model", "tests.cli.models:brightest"] * 2,
        "--resize",
        40,
        "--mean",
        "0,0,0",
        "--std",
        1,
    ]
    assert re.search("size 32×32.*size 24×24", augtta_command(*two, "--size", 32, "--size", 24))
    assert "one for each of the 2" in augtta_command(*two, *["--size", 32] * 3, status=2)
    assert "repeat the option" in augtta_command(*two, "--size", "32,24", status=2)


def test_a_function_may_return_an_ensemble(augtta_command, folder, tmp_path):
    augtta_command("eval", folder, "--model", "tests.cli.models:pair", *INPUT, "--json", tmp_path / "out.json")
    summary = json.loads((tmp_path / "out.json").read_text())
    assert [own["top1"] for own in summary["results"][0]["members"]] == [90, 90]


def test_early_exit_has_no_log_loss_or_calibration_error(augtta_command, folder, tmp_path):
    files = ["--json", tmp_path / "out.json", "--report", tmp_path / "out.html"]
    printed = augtta_command("eval", folder, *OWN, "--tta", "center,10crop", "--adaptive", *files)
    one_view, early = json.loads((tmp_path / "out.json").read_text())["results"]
    assert (early["log_loss"], early["calibration_error"]) == (None, None)
    assert one_view["log_loss"] > 0
    assert re.search(r"10crop\+adaptive 90.0 \S+ – – ", printed)
    assert Page((tmp_path / "out.html").read_text(encoding="utf-8")).text.count("–") == 2


def test_an_unknown_uncertainty_is_an_empty_cell(augtta_command, folder, tmp_path, monkeypatch):
    results = VectorJob.results

    def without_uncertainty(self):
        unknown = ("entropy", "mutual_information")
        return [own | {name: own[name] * torch.nan for name in unknown} for own in results(self)]

    monkeypatch.setattr(VectorJob, "results", without_uncertainty)
    augtta_command("predict", folder, *OWN, "--out", tmp_path / "out.csv")
    cells = [(row["entropy"], row["mutual_information"], row["views_used"]) for row in rows(tmp_path / "out.csv")]
    assert cells == [("", "", "10")] * 10
