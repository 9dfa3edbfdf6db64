import json
import math
import shutil

import pytest
import timm
import torch

from tests.cli.conftest import INPUT, OWN, rows
from tests.cli.models import brightest
from tests.images import run_python, write_image


def test_table_and_files(augtta_command, folder, tmp_path):
    files = {name: tmp_path / name for name in ("json", "predictions", "probs")}
    printed = augtta_command(
        "eval",
        folder,
        *OWN,
        "--tta",
        "center,10crop",
        *(part for name, path in files.items() for part in (f"--{name}", path)),
    )
    assert "size 28×28, resize 32, bilinear, mean 0 0 0, std 1 1 1" in printed
    assert "10crop 90.0 59.6–98.2" in printed
    assert "top-5" not in printed  # of three classes
    assert "Form the model as it is" in printed
    summary, predictions, probs = (
        json.loads(files["json"].read_text()),
        rows(files["predictions"]),
        rows(files["probs"]),
    )
    assert (summary["version"], summary["images"]) == (1, 10)
    assert [(r["tta"], r["top1"], r["top5"], r["views_per_image"]) for r in summary["results"]] == [
        ("center", 90, 100, 1),
        ("10crop", 90, 100, 10),
    ]
    wrong = {
        "path": str(folder / "emu" / "wrong.jpg"),
        "tta": "10crop",
        "label": "2",
        "label_name": "emu",
        "prediction": "0",
        "prediction_name": "'=cat",
    }
    assert wrong.items() <= predictions[-1].items()
    assert list(probs[0]) == ["path", "tta", "0 =cat", "1 dog [b]", "2 emu"]
    likelihoods = [
        float(list(row.values())[2 + int(truth["label"])]) for row, truth in zip(probs, predictions, strict=True)
    ]
    assert summary["results"][0]["log_loss"] == pytest.approx(-sum(map(math.log, likelihoods[:10])) / 10, rel=1e-4)


def test_the_demo(augtta_command):
    printed = augtta_command("eval", "--tta", "10crop")
    assert all(part in printed for part in ("resnet18.tv_in1k", "model-labelled", "10crop", "augtta eval FOLDER"))


def test_a_few_of_imagenets_classes_by_id_name_or_number(augtta_command, data, tmp_path):
    for style in (("n01514668", "n02123597", "n07768694"), ("cock", "Siamese_cat", "pomegranate"), ("7", "284", "957")):
        for wnid, name in zip(("n01514668", "n02123597", "n07768694"), style, strict=True):
            (tmp_path / style[0]).mkdir(exist_ok=True)
            (tmp_path / style[0] / name).symlink_to(data / "imagenet-val" / wnid)
        augtta_command(
            "eval", tmp_path / style[0], "--tta", "center", "--only-present", "--predictions", tmp_path / "out.csv"
        )
        assert {(row["label"], row["prediction"]) for row in rows(tmp_path / "out.csv")} == {
            ("7", "7"),
            ("284", "284"),
            ("957", "957"),
        }


def test_a_fine_tuned_checkpoint_on_a_subset_of_its_classes(augtta_command, folder, tmp_path):
    model = timm.create_model("test_resnet", num_classes=3)
    model.fc.bias.data = torch.tensor([0.0, 0.0, 99.0])
    torch.save(model.state_dict(), tmp_path / "own.pt")
    shutil.copytree(folder / "emu", tmp_path / "few" / "emu")
    command = [
        "eval",
        tmp_path / "few",
        "--model",
        "test_resnet",
        "--checkpoint",
        tmp_path / "own.pt",
        "--tta",
        "hflip",
    ]
    assert "--classes" in augtta_command(*command, status=1)
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbf=cat\r\ndog [b]\r\nemu \r\n\r\n")
    for classes in (folder, tmp_path / "names.txt", "=cat,dog [b],emu"):
        assert "hflip 100.0" in augtta_command(*command, "--classes", classes)


def test_a_flat_folder_with_labels(augtta_command, tmp_path):
    for index in range(3):
        write_image(tmp_path / "flat" / f"{index:03}.jpg", channel=index)
    assert "--labels" in augtta_command("eval", tmp_path / "flat", *OWN, status=1)
    (tmp_path / "labels.txt").write_text("002.jpg 2\n000.jpg 0\n")
    printed = augtta_command("eval", tmp_path / "flat", *OWN, "--labels", tmp_path / "labels.txt")
    assert "center 100.0" in printed
    assert "1 more have no row" in printed


def test_overflow_in_float16_is_redone(augtta_command, folder):
    printed = augtta_command(
        "eval", folder, *INPUT, "--model", "tests.cli.models:overflowing", "--precision", "float16", "--tta", "center"
    )
    assert "center 90.0" in printed
    assert "5 images overflowed float16" in printed


def test_an_unreadable_image(augtta_command, folder, tmp_path):
    (folder / "emu" / "zz.jpg").write_text("<html>")
    (tmp_path / "out.json").write_text("earlier")
    command = ["eval", folder, *OWN, "--json", tmp_path / "out.json", "--predictions", tmp_path / "out.csv"]
    assert "zz.jpg" in augtta_command(*command, status=1)
    assert sorted(path.name for path in tmp_path.iterdir() if "partial" not in path.name) == ["out.json", "val"]
    assert (tmp_path / "out.json").read_text() == "earlier"
    assert "Skipped 1" in augtta_command(*command, "--skip-bad")
    summary = json.loads((tmp_path / "out.json").read_text())
    assert (summary["images"], summary["skipped"][0]["path"]) == (10, str(folder / "emu" / "zz.jpg"))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--model", "resnet81"], 1, "Did you mean resnet"),
        (["--model", "resnet18.nosuchtag"], 1, "nosuchtag"),
        (["--model", "nosuchmodule:net"], 1, "No module named"),
        (["--model", "tests.cli.models:brightest"], 1, "--size, --mean, --std"),
        ([], 1, "match none of the model's 1000"),
        ([*OWN, "--classes", "a,b"], 1, "names 2 classes"),
        ([*OWN, "--classes", "missing.txt"], 1, "missing.txt: No such file"),
        ([*OWN, "--checkpoint", "missing.pt"], 1, "missing.pt"),
        ([*OWN, "--json", "missing/out.json"], 1, "Cannot write"),
        ([*OWN, "--device", "cuda:9"], 1, "no device"),
        ([*OWN[:6], "--mean", "123,116,103", "--std", "1"], 1, "by 255"),
        (["--tta", "center,10corp"], 2, "Did you mean 10crop"),
        (["--checkpoint", "own.pt"], 2, "--model"),
        (["--predictions", "emu/0.jpg"], 2, "named like an image"),
        (["--model", "a", "--model", "b", "--checkpoint", "c"], 2, "one for each"),
        (["--tta", "center@big"], 2, "center@288"),
        ([*OWN, "--tta", "missing.yaml"], 1, "missing.yaml: No such file"),
        ([*OWN, "--merge", "learned"], 1, "augtta tune"),
        ([*OWN, "--noise-samples", "4"], 1, "drew no random number"),
        (["--labels", "a.csv", "--labels", "b.csv"], 2, "more than once"),
        (["--merge", "vote", "--merge", "logits"], 2, "more than once"),
        (["--size", "big"], 2, "--size"),
        (["--json", "a", "--probs", "a"], 2, "a file of its own"),
        (["--labels", "a.csv", "--predictions", "a.csv"], 2, "not an input"),
    ],
)
def test_one_clear_message(augtta_command, folder, arguments, status, message):
    assert message in augtta_command("eval", folder, *arguments, status=status)


def test_a_missing_folder(augtta_command):
    assert augtta_command("eval", "nowhere", status=1) == "Error: The folder nowhere does not exist."


def test_two_ranks_give_the_result_of_one(augtta_command, folder, tmp_path):
    (folder / "emu" / "zz.jpg").touch()
    torch.save(brightest().state_dict(), tmp_path / "own.pt")
    command = [
        "eval",
        folder,
        *OWN,
        "--device",
        "cpu",
        "--skip-bad",
        "--checkpoint",
        tmp_path / "own.pt",
        "--predictions",
    ]
    augtta_command(*command, tmp_path / "one.csv")
    printed = run_python("-m", "augtta", *command, tmp_path / "two.csv", ranks=2)
    assert printed.count("Skipped 1") == 1
    for one, two in zip(rows(tmp_path / "one.csv"), rows(tmp_path / "two.csv"), strict=True):
        assert float(one.pop("confidence")) == pytest.approx(float(two.pop("confidence")), abs=1e-5)
        assert one == two


def test_help_does_not_import_torch():
    assert "False" in run_python("-c", "import sys, augtta.cli; print('torch' in sys.modules)")


def test_a_policy_is_not_written_over(augtta_command, folder, tmp_path):
    (policy := tmp_path / "p.yaml").write_text("views: hflip")
    assert "not an input" in augtta_command("eval", folder, "--tta", f"{policy}+adaptive", "--json", policy, status=2)


def test_tta_may_repeat(augtta_command, folder, tmp_path):
    augtta_command("eval", folder, *OWN, "--tta", "center", "--tta", "hflip,d4", "--json", tmp_path / "out.json")
    assert [own["tta"] for own in json.loads((tmp_path / "out.json").read_text())["results"]] == [
        "center",
        "hflip",
        "d4",
    ]
    assert "one setting" in augtta_command("predict", folder, "--tta", "center", "--tta", "d4", status=2)


def test_advice_names_only_what_the_command_line_has(augtta_command, folder):
    printed = augtta_command("eval", folder, "--model", "tests.cli.models:one_logit", *INPUT, status=1)
    assert "--task binary" in printed
    assert "task=" not in printed


def test_the_classes_are_shown(augtta_command, folder):
    assert "3 (=cat, dog [b], emu), matched in sorted order" in augtta_command("eval", folder, *OWN)


def test_an_assumed_input_is_stated_in_every_report(augtta_command, folder, tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=3).state_dict(), tmp_path / "own.pt")
    command = ["eval", folder, "--model", "test_resnet", "--checkpoint", tmp_path / "own.pt", "--tta", "center"]
    printed = augtta_command(
        *command, "--mean", 0.5, "--json", tmp_path / "out.json", "--report", tmp_path / "out.html"
    )
    for text in (printed, (tmp_path / "out.html").read_text(encoding="utf-8")):
        assert "assumed: size 160×160, std 0.5 0.5 0.5" in text
    assert json.loads((tmp_path / "out.json").read_text())["assumed"] == ["size", "std"]
    assert "assumed:" not in augtta_command(*command, *INPUT)


def test_a_missing_label_does_not_renumber_a_models_classes(augtta_command, tmp_path):
    for index in range(3):
        write_image(tmp_path / "flat" / f"{index}.jpg", channel=index)
    (tmp_path / "labels.csv").write_text("0.jpg,NA\n1.jpg,1\n2.jpg,2\n")
    printed = augtta_command("eval", tmp_path / "flat", *OWN, "--labels", tmp_path / "labels.csv", status=1)
    assert "'NA' marks a missing value" in printed
