import json

import pytest

import augtta
from tests.cli.conftest import INPUT, OWN
from tests.cli.models import Corner
from tests.images import run_python

CORNER = ["--model", "tests.cli.models:Corner", *INPUT]


@pytest.mark.parametrize("options", [[], ["--no-adaptive"], ["--candidates", "d4", "--metric", "log-loss"]])
def test_a_policy_within_the_budget_that_loads(augtta_command, patchy, tmp_path, options):
    out, summary = tmp_path / "policy.yaml", tmp_path / "out.json"
    printed = augtta_command("tune", patchy, *CORNER, "--budget", 4, "--out", out, "--json", summary, *options)
    assert "beats one view (" in printed
    held_out = json.loads(summary.read_text())
    center, _, tuned, _ = held_out["results"]
    assert held_out["images"] == 150
    assert tuned["top1"] > center["top1"] + 10
    assert tuned["cost"] <= (4 if options else 4.4)  # with early exit, the budget is a mean on other images
    policy = augtta.Policy.load(out)
    assert (policy.threshold is None) == bool(options)
    assert len(policy.weights) == len(policy.views) > 1

    augtta_command("eval", patchy, *CORNER[:2], "--tta", out, "--json", summary)
    tta = augtta.TTA(Corner(), str(out))  # the policy holds the input options that tune was given
    right = sum(int((probs.argmax(1) == y).sum()) for probs, y in tta.stream(augtta.ImageLoader(patchy, device="cpu")))
    assert json.loads(summary.read_text())["results"][0]["top1"] == pytest.approx(right / 3)


def test_one_view_is_kept_where_nothing_beats_it(augtta_command, patchy, tmp_path):
    printed = augtta_command("tune", patchy, *OWN, "--budget", 8, "--candidates", "d4", "--out", tmp_path / "p.yaml")
    assert "Nothing beats one view" in printed
    assert augtta.Policy.load(tmp_path / "p.yaml").views == ("center",)


def test_each_candidate_runs_once(augtta_command, patchy, tmp_path, monkeypatch):
    counts, forward = [], Corner.forward
    monkeypatch.setattr(Corner, "forward", lambda self, x: (counts.append(len(x)), forward(self, x))[1])
    augtta_command("tune", patchy, *CORNER, "--budget", 1, "--candidates", "d4", "--out", tmp_path / "p.yaml")
    assert 150 * 8 < sum(counts) <= 150 * 8 + 150 * 2 + 3  # the fit, the held-out images, and trying the model


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [([], 1, "at least 40 images"), (["--budget", "nan"], 2, "1 or more"), (["--out", "policy"], 2, ".yaml")],
)
def test_one_clear_message(augtta_command, folder, tmp_path, options, status, message):
    assert message in augtta_command(
        "tune", folder, *OWN, "--budget", 4, "--out", tmp_path / "p.yaml", *options, status=status
    )


def test_two_ranks_choose_the_policy_of_one(augtta_command, patchy, tmp_path):
    command = ["tune", patchy, *CORNER, "--device", "cpu", "--budget", 3, "--candidates", "d4", "--out"]
    augtta_command(*command, tmp_path / "one.yaml")
    assert run_python("-m", "augtta", *command, tmp_path / "two.yaml", ranks=2).count("Wrote") == 1
    assert (tmp_path / "one.yaml").read_text() == (tmp_path / "two.yaml").read_text()
