"""Finished work is kept, and the files around it are not harmed."""

import errno
import json
import os
import signal
import stat
import sys

import pytest

from augtta.evaluation.report import Report
from tests.cli.conftest import INPUT, OWN, rows
from tests.cli.models import Interrupted
from tests.images import write_image

posix = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals, modes and file names")
INTERRUPTED = ["--model", "tests.cli.models:Interrupted", *INPUT, "--batch-size", 16, "--tta", "center"]


@posix
def test_a_redirected_stream_is_added_to(augtta_command, folder, tmp_path):
    log = tmp_path / "job.log"
    log.write_text("before\n")
    with log.open("a") as stream:
        augtta_command("eval", folder, *OWN, "--json", f"/dev/fd/{stream.fileno()}")
        stream.write("after")
    text = log.read_text()
    assert (text[:7], json.loads(text[7:-5])["images"], text[-5:]) == ("before\n", 10, "after")


@posix
def test_standard_output_is_added_to(augtta_command, folder, tmp_path):
    log = tmp_path / "job.log"
    own = os.dup(1)
    with log.open("wb", buffering=0) as stream:
        stream.write(b"before\n")
        os.dup2(stream.fileno(), 1)
        try:
            augtta_command("eval", folder, *OWN, "--json", "/dev/stdout")
        finally:
            os.dup2(own, 1)
            os.close(own)
    assert log.read_text().startswith('before\n{\n  "version": 1')


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_mode_and_a_link_its_target(augtta_command, folder, tmp_path, mode):
    target = tmp_path / "target.json"
    target.touch()
    target.chmod(mode)
    (tmp_path / "link.json").symlink_to(target)
    augtta_command("eval", folder, *OWN, "--json", tmp_path / "link.json")
    assert (stat.S_IMODE(target.stat().st_mode), json.loads(target.read_text())["images"]) == (mode, 10)


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_schedulers_signal_keeps_the_finished_images(augtta_command, patchy, tmp_path, monkeypatch, name):
    number = getattr(signal, name)
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip(f"{name} is ignored, as under nohup")
    monkeypatch.setattr(Interrupted, "signal", number)
    augtta_command("eval", patchy, *INTERRUPTED, "--json", tmp_path / "out.json", status=128 + number)
    summary = json.loads((tmp_path / "out.json").read_text())
    assert summary["partial"]
    assert 0 < summary["images"] < 300


def test_an_interrupted_submission_does_not_look_whole(augtta_command, patchy, tmp_path):
    names = sorted(path.name for path in patchy.glob("*/*"))
    (tmp_path / "sample.csv").write_text("id,label\n" + "".join(f"{name},0\n" for name in names))
    files = ["--like", tmp_path / "sample.csv", "--out", tmp_path / "out.csv"]
    augtta_command("predict", patchy, *INTERRUPTED, *files, status=130)
    assert not (tmp_path / "out.csv").exists()
    done = rows(tmp_path / "out.partial.csv")
    assert 0 < len(done) < 300
    assert {row["partial"] for row in done} == {"true"}


def test_an_output_that_is_not_finite(augtta_command, folder, tmp_path):
    command = ["eval", folder, "--model", "tests.cli.models:BlindToGreen", *INPUT, "--json", tmp_path / "out.json"]
    assert "is not finite" in augtta_command(*command, status=1)
    assert not (tmp_path / "out.json").exists()
    assert json.loads((tmp_path / "out.partial.json").read_text())["images"] == 7
    assert "Skipped 3" in augtta_command(*command, "--skip-bad")
    summary = json.loads((tmp_path / "out.json").read_text())
    assert sorted(own["path"] for own in summary["skipped"]) == sorted(map(str, (folder / "dog [b]").iterdir()))
    assert summary["results"][0]["top1"] == pytest.approx(100 * 6 / 7)


def test_a_file_that_does_not_fit_costs_no_other(augtta_command, folder, tmp_path, monkeypatch):
    def full(self, path):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Report, "write_predictions", full)
    files = ["--json", tmp_path / "out.json", "--predictions", tmp_path / "big.csv", "--probs", tmp_path / "probs.csv"]
    assert "big.csv: No space" in augtta_command("eval", folder, *OWN, *files, status=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.json", "probs.csv", "val"]


@posix
def test_a_closed_pipe_costs_no_file(augtta_command, folder, tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        augtta_command("eval", folder, *OWN, "--json", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["images"] == 10


@posix
def test_names_that_are_not_utf8(augtta_command, folder, tmp_path):
    odd = (folder / "emu").rename(folder / os.fsdecode(b"\xe9mu"))
    write_image(odd / os.fsdecode(b"caf\xe9.jpg"), channel=2)
    files = [part for name in ("json", "predictions", "probs", "report") for part in (f"--{name}", tmp_path / name)]
    augtta_command("eval", folder, *OWN, *files)
    assert len(rows(tmp_path / "predictions")) == len(rows(tmp_path / "probs")) == 2 * 11
    assert r"caf\udce9.jpg" in augtta_command("predict", odd, *OWN)
