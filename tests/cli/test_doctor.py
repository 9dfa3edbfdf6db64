import dataclasses
import json

import pytest
import torch

from augtta.data import jpeg
from augtta.doctor import agreement, timings
from augtta.executors import cpu


def test_a_sound_machine(augtta_command, tmp_path, monkeypatch):
    monkeypatch.setattr(timings, "SECONDS", 0)
    monkeypatch.setattr(timings, "_ROUNDS", 1)
    printed = augtta_command("doctor", "--device", "cpu", "--json", tmp_path / "doctor.json")
    report = json.loads((tmp_path / "doctor.json").read_text())
    assert "Executor numba on cpu" in printed
    assert f"All {len(report['checks'])} checks passed" in printed
    assert {"preset heavy", "masks, boxes and keypoints", "views 10crop"} < {own["case"] for own in report["checks"]}
    assert {own["work"]: sorted(own["rates"]) for own in report["timings"]} == {
        "standard": ["Kornia", "augtta", "torchvision"],
        "heavy": ["Kornia", "augtta", "torchvision"],
        "loading": ["augtta", "torchvision"],
        "ten crops": ["augtta", "torchvision"],
    }
    assert str(tmp_path) not in json.dumps(report)


def test_a_sound_gpu(cuda):
    device = torch.device("cuda", 0)
    checks = [*agreement.check_executors(device), *agreement.check_decoders(device)]
    assert [check for check in checks if not check.passed] == []
    assert {"triton on cuda:0", "torch on cuda:0"} < {check.subject for check in checks}


def brighter(monkeypatch):
    real = cpu.execute
    monkeypatch.setattr(cpu, "execute", lambda images, run: real(images, dataclasses.replace(run, bias=(0.004,))))


def crashing(monkeypatch):
    monkeypatch.setattr(cpu, "execute", lambda images, run: 1 / 0)


def blue_for_red(monkeypatch):
    real = jpeg.decode
    monkeypatch.setattr(jpeg, "decode", lambda data, channels: real(data, channels)[..., ::-1])


@pytest.mark.parametrize(("fault", "subject"), [(brighter, "numba"), (crashing, "numba"), (blue_for_red, "simplejpeg")])
def test_a_mismatch_exits_with_1_and_is_written(augtta_command, tmp_path, monkeypatch, fault, subject):
    monkeypatch.setattr(timings, "time_all", lambda device: [])
    fault(monkeypatch)
    assert "checks failed" in augtta_command("doctor", "--device", "cpu", "--json", tmp_path / "d.json", status=1)
    checks = json.loads((tmp_path / "d.json").read_text())["checks"]
    assert {own["subject"] for own in checks if not own["passed"]} == {f"{subject} on cpu"}


def test_bad_usage_is_refused_at_once(augtta_command, tmp_path):
    assert "not a device" in augtta_command("doctor", "--device", "gpu", status=2)
    assert "Cannot write" in augtta_command("doctor", "--json", tmp_path / "missing" / "d.json", status=1)
