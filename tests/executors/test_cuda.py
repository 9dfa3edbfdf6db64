"""What is particular to the CUDA executor. test_agreement checks its results."""

import contextlib
import json
import os
import subprocess
import sys

import kornia.augmentation as K
import pytest
import torch
from torch import nn

import augtta


@pytest.mark.parametrize("architecture", [80, 90, "gfx942"])
def test_kernels_compile_and_new_sizes_add_no_launch_or_compilation(architecture):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.executors.compile_ahead", str(architecture)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    report = json.loads(done.stdout)
    assert report["counts"] == [[2, 2]] * 4
    assert {name for name, size in report["binaries"] if size} == {
        "resample",
        "resume",
        "measure",
        "find_moments",
        "equalize_tiles",
        "compress",
    }
    assert report["later_variants"] == 0
    # ROCm cuts the offset of such a load to 32 bits, which cannot reach from one image's allocation to another's.
    assert "pixels" not in report["narrow_loads"]


@pytest.mark.parametrize("preset", ["resnet", "heavy", "randaugment", "simclr", "cifar"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_steady_loop_never_waits_for_the_gpu(cuda, preset, dtype):
    images, pipeline = torch.ones(32, 3, 64, 64, dtype=dtype, device=cuda), augtta.Pipeline.load(preset).to(cuda)
    pipeline(images)
    with never_waiting():
        out = [pipeline(images) for _ in range(3)]
    assert all(batch.is_cuda for batch in out)


def test_a_mask_does_not_move_the_output_to_the_cpu(cuda):
    batch = {"image": torch.ones(2, 3, 64, 64, device=cuda), "mask": torch.ones(2, 64, 64, dtype=torch.int64)}
    assert all(value.is_cuda for value in augtta.Pipeline.load("standard")(batch).values())


@contextlib.contextmanager
def never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("without", [{"instance_masks"}, {"boxes", "box_labels"}], ids=["boxes", "instance masks"])
def test_nor_does_it_with_targets(cuda, backend, count, without):
    """With both, the masks are read so that the boxes fit them."""
    batch = {
        "image": torch.ones(count, 3, 300, 300, dtype=torch.uint8, device=cuda),
        "mask": torch.ones(count, 300, 300, dtype=torch.uint8),
        "boxes": [torch.tensor([[10.0, 10, 290, 290], [0, 0, 1, 1]])] * count,
        "box_labels": [torch.tensor([1, 2], device=cuda)] * count,
        "instance_masks": [torch.ones(2, 300, 300, dtype=torch.uint8, device=cuda)] * count,
        "keypoints": [torch.full((2, 2, 2), 150.0)] * count,
    }
    batch = {key: value for key, value in batch.items() if key not in without}
    ops = K.RandomResizedCrop((16, 16)), K.RandomElasticTransform((5, 5), p=1), K.RandomHorizontalFlip()
    colours = K.ColorJitter(0.4, 0.4, 0.4, 0.1), K.RandomGaussianBlur(3, (0.1, 2.0)), K.RandomEqualize()
    pipeline = augtta.Pipeline(*ops, *colours, flip_pairs=[(0, 1)], backend=backend, seed=0)
    pipeline(batch)
    with never_waiting():
        out = [pipeline(batch) for _ in range(3)]
    assert all(own["mask"].is_cuda for own in out)


def pooled(*layers):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), *layers)


CLASSIFYING = {"size": 12, "resize": 16}


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (pooled, CLASSIFYING | {"classes": [0, 2]}),
        (lambda: pooled(nn.Softmax(1)), CLASSIFYING | {"activation": "none"}),
        (lambda: pooled(nn.Softmax(1)), CLASSIFYING | {"views": "random:3"}),
        (lambda: pooled(nn.Sigmoid()), CLASSIFYING | {"task": "multilabel", "activation": "none"}),
        (lambda: pooled(augtta.DropConnect(nn.Linear(4, 4))), CLASSIFYING | {"noise_samples": 2, "views": "hflip"}),
        (lambda: augtta.Ensemble([pooled(), pooled()]), CLASSIFYING | {"merge": "vote"}),
        (lambda: nn.Conv2d(3, 4, 1), {"task": "segmentation", "activation": "softmax", "window": 16}),
        (lambda: nn.Conv2d(3, 4, 1), {"task": "keypoints", "flip_pairs": [(0, 1)]}),
        (
            lambda: pooled(nn.Unflatten(1, (2, 2))),
            {"task": "keypoints", "flip_pairs": [(0, 1)], "coordinates": "relative"},
        ),
    ],
)
def test_nor_does_tta(cuda, make, options):
    tta, images = augtta.TTA(make().to(cuda), mean=0, std=1, **options), torch.ones(2, 3, 20, 24, dtype=torch.uint8)
    want = tta(images)
    with never_waiting():
        got = tta(images)
    torch.testing.assert_close(got, want)


def test_a_pinned_buffer_may_be_refilled_at_once(cuda):
    frame, label = torch.empty(1, 3, 8, 8, pin_memory=True), torch.empty(1, pin_memory=True)
    tta = augtta.TTA(nn.Conv2d(3, 1, 8).to(cuda), "center", task="regression", normalized=True)
    got = [tta(frame.fill_(value)) for value in (0, 0.5, 1)]
    torch.testing.assert_close(got, [tta(torch.full_like(frame, value, device=cuda)) for value in (0, 0.5, 1)])
    batches = ((frame.fill_(value), label.fill_(value)) for value in (0, 0.5, 1))
    out = list(augtta.wrap(batches, augtta.Pipeline(K.RandomHorizontalFlip()), cuda))
    assert [(x.mean().item(), y.item()) for x, y in out] == [(0, 0), (0.5, 0.5), (1, 1)]


def test_a_mask_on_the_gpu_beside_images_on_the_host(cuda):
    mask = torch.arange(32).view(2, 4, 4)
    out = augtta.Pipeline(K.RandomHorizontalFlip(p=1))({"image": torch.rand(2, 3, 4, 4), "mask": mask.to(cuda)})
    assert torch.equal(out["mask"].cpu(), mask.flip(2))


def test_a_graph_cannot_capture_one_draw(cuda, monkeypatch):
    pipeline, images = augtta.Pipeline.load("standard", size=8), torch.ones(2, 3, 9, 9, device=cuda)
    pipeline(images)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="CUDA graph"):
        pipeline(images)
