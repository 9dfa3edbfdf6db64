"""What is particular to the CUDA executor. test_agreement checks its results."""

import json
import os
import subprocess
import sys

import pytest
import torch

import augtta


@pytest.mark.parametrize("architecture", [80, 90])
def test_kernels_compile_and_new_sizes_add_no_launch_or_compilation(architecture):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.executors.compile_ahead", str(architecture)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    report = json.loads(done.stdout)
    assert report["counts"] == [[2, 2]] * 4
    assert {name for name, size in report["binaries"] if size} == {"resample", "resume", "measure"}


@pytest.mark.parametrize("preset", ["resnet", "heavy", "randaugment", "simclr", "cifar"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_steady_loop_never_waits_for_the_gpu(cuda, preset, dtype):
    images, pipeline = torch.ones(32, 3, 64, 64, dtype=dtype, device=cuda), augtta.Pipeline.load(preset).to(cuda)
    pipeline(images)
    torch.cuda.set_sync_debug_mode("error")
    try:
        out = [pipeline(images) for _ in range(3)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(batch.is_cuda for batch in out)


def test_a_mask_does_not_move_the_output_to_the_cpu(cuda):
    batch = {"image": torch.ones(2, 3, 64, 64, device=cuda), "mask": torch.ones(2, 64, 64, dtype=torch.int64)}
    assert all(value.is_cuda for value in augtta.Pipeline.load("standard")(batch).values())
