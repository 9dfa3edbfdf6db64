"""Clips, lone samples, ops that work in place, tracers and huge arguments: the right result or a refusal."""

import random

import albumentations as A
import kornia.augmentation as K
import numpy as np
import pytest
import timm
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torchvision import tv_tensors
from torchvision.transforms import v2

import augtta
from augtta import Pipeline
from tests.pipeline.cases import COLOUR, GEOMETRY, POLICIES, name

FRAME = torch.randint(0, 256, (3, 23, 29), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
UNFUSED = [
    K.RandomMotionBlur(5, 90.0, 1.0),
    K.RandomThinPlateSpline(p=1),
    K.auto.TrivialAugment(),
    *Pipeline.convert(A.ElasticTransform(60, 5, p=1)).ops,
]


@pytest.mark.parametrize("op", list({name(op): op for op in GEOMETRY + COLOUR + POLICIES + UNFUSED}.values()), ids=name)
def test_a_clips_frames_share_one_draw(op):
    pipeline = Pipeline(op, seed=0)
    for _ in range(3):
        out = pipeline(tv_tensors.Video(FRAME.expand(5, -1, -1, -1)))
        assert isinstance(out, tv_tensors.Video)
        torch.testing.assert_close(out, out[:1].expand_as(out), atol=1e-6, rtol=0)


def test_clips_differ_and_their_masks_follow():
    clip = tv_tensors.Video(torch.randint(0, 256, (4, 1, 20, 20), dtype=torch.uint8))
    pipeline = Pipeline(K.RandomCrop((8, 8)), seed=0)
    windows = clip.unfold(2, 8, 1).unfold(3, 8, 1).permute(2, 3, 0, 1, 4, 5).flatten(0, 1)
    places = set()
    for out in augtta.wrap([{"image": clip, "mask": clip[:, 0]}] * 6, pipeline, "cpu"):
        assert torch.equal(out["image"][:, 0], out["mask"] / 255)
        places.add((windows / 255 == out["image"]).flatten(1).all(1).nonzero().item())
    assert len(places) > 3


@pytest.mark.parametrize("image", [FRAME, tv_tensors.Video(FRAME.expand(2, -1, -1, -1))], ids=["image", "clip"])
@pytest.mark.parametrize(
    "op", [augtta.MixUp(num_classes=3), augtta.OneOf(augtta.CutMix(num_classes=3), p=0.1), K.RandomMixUpV2()], ids=name
)
def test_one_sample_cannot_be_mixed(op, image):
    with pytest.raises(ValueError, match="mixes the samples of a batch, but got one"):
        Pipeline(op)({"image": image, "label": 1})


def test_a_last_batch_of_one_keeps_its_label_and_each_image_needs_one():
    pipeline = Pipeline(augtta.MixUp(num_classes=3))
    assert pipeline({"image": FRAME[None], "label": torch.tensor([1])})["label"].tolist() == [[0, 1, 0]]
    with pytest.raises(ValueError, match="a label for each of the 2 images"):
        pipeline({"image": [FRAME, FRAME], "label": torch.tensor([1])})


class Halve(K.IntensityAugmentationBase2D):
    def apply_transform(self, input, params, flags, transform=None):
        return input.mul_(0.5)


@pytest.mark.parametrize("before", [[], [K.RandomHorizontalFlip(p=0.0)], [augtta.MixUp(num_classes=2, p=0.0)]])
@pytest.mark.parametrize("op", [nn.Hardtanh(0, 0.5, inplace=True), Halve(p=1)], ids=name)
def test_the_callers_floats_are_never_written_to(op, before):
    images = torch.rand(2, 3, 8, 8)
    kept = images.clone()
    out, plan = Pipeline(*before, op)({"image": images, "label": torch.arange(2)}, return_plan=True)
    assert torch.equal(out["image"], op(kept.clone()))
    assert torch.equal(plan(images), out["image"])
    assert torch.equal(images, kept)


class Roll(nn.Module):
    def __init__(self, draw):
        super().__init__()
        self.draw = draw

    def forward(self, images):
        return images.roll(int(self.draw() * 20), 3)


@pytest.mark.parametrize("op", [Roll(random.random), Roll(np.random.rand), nn.Dropout()], ids=name)
def test_a_draw_that_cannot_be_repeated_is_not_made_twice(op):
    pipeline = Pipeline(op)
    _, plan = pipeline(FRAME, return_plan=True)
    for again in (
        lambda: plan(FRAME),
        lambda: pipeline({"image": FRAME, "right": FRAME}, {"right": "image"}),
        lambda: pipeline(tv_tensors.Video(FRAME.expand(2, -1, -1, -1))),
    ):
        with pytest.raises(ValueError, match=f"^{name(op)}: it draws from a global generator"):
            again()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "record",
    [
        torch.jit.trace,
        lambda module, inputs: torch.export.export(module, inputs, strict=True),
        lambda module, inputs: make_fx(module)(*inputs),
    ],
    ids=["trace", "strict export", "make_fx"],
)
def test_a_pipeline_refuses_to_be_recorded(record):
    model = nn.Sequential(Pipeline.load("standard", size=16).for_testing(), nn.Conv2d(3, 1, 1))
    with pytest.raises(Exception, match="cannot be traced or exported strictly"):
        record(model, (torch.rand(2, 3, 20, 20),))


def test_explain_names_the_library_whose_code_runs():
    source = timm.data.create_transform(32, is_training=True, interpolation="lanczos")
    source.transforms += [v2.Lambda(torch.tanh), v2.LinearTransformation(torch.eye(3), torch.zeros(3))]
    rows = [line.split() for line in Pipeline.convert(source).explain().splitlines() if "image by image" in line]
    assert {row[0]: row[5].strip(";") for row in rows} == {
        "RandomResizedCropAndInterpolation": "timm",
        "Lambda": "torch",
        "LinearTransformation": "torchvision",
    }


@pytest.mark.parametrize(
    "entry",
    [
        "RandomGaussianBlur: {kernel_size: 2000000001, sigma: [1, 2]}",
        "RandomElasticTransform: {kernel_size: [3, 2000000001]}",
        "RandomBoxBlur: {kernel_size: [99999, 99999]}",
        "RandomMedianBlur: {kernel_size: [999, 999]}",
        "RandomMotionBlur: {kernel_size: [3, 99999], angle: 9, direction: 0}",
        "RandomClahe: {grid_size: [99999, 99999]}",
        "RandomGridDistortion: {num_steps: 2000000000}",
        "RandomJigsaw: {grid: [99999, 99999]}",
        "RandomMosaic: {mosaic_grid: [9999, 9999]}",
        "RandomMosaic: {output_size: [60000, 60000]}",
        "RandomCutMixV2: {num_mix: 2000000000}",
        "RandomRain: {number_of_drops: [1, 2000000000]}",
        "RandomCrop: {size: 8, padding: 2000000000}",
        "Resize: {size: 9000000000000000000}",
        "Pad: {multiple: 9000000000000000000}",
        "ScaleJitterCrop: {size: 8, short_side: [8, 9000000000000000000]}",
        "RandomResize: {scale: 1.0e+30}",
    ],
)
def test_a_huge_argument_in_a_config_is_refused(entry, tmp_path):
    (tmp_path / "huge.yaml").write_text(f"version: 1\nops:\n  - {entry}\n")
    with pytest.raises(ValueError, match=f"{entry.partition(':')[0]} .* the limit is"):
        Pipeline.load(tmp_path / "huge.yaml")(FRAME)


def test_huge_arguments_and_nestings_in_code_are_refused():
    with pytest.raises(ValueError, match=r"RandomGaussianBlur has kernel_size=.* the limit is 4,095"):
        Pipeline(augtta.OneOf(K.RandomGaussianBlur(2**31 + 1, (1, 2))))
    nested = K.RandomInvert()
    for _ in range(20):
        nested = augtta.SomeOf(nested, K.RandomInvert(), n=2, shuffle=True)
    with pytest.raises(ValueError, match="Nest fewer shuffled choices"):
        Pipeline(nested)
