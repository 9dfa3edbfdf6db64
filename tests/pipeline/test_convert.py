"""Converted pipelines against their source libraries."""

import random

import albumentations as A
import cv2
import kornia.augmentation as K
import numpy as np
import pytest
import timm
import torch
from albumentations.pytorch import ToTensorV2
from scipy import stats
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from augtta import Pipeline, wrap
from tests.pipeline.cases import name

pytestmark = pytest.mark.filterwarnings("ignore:ShiftScaleRotate", "ignore:The transform `ToTensor")
LINEAR = v2.InterpolationMode.BILINEAR
COARSE = torch.rand(1, 3, 5, 6, generator=torch.Generator().manual_seed(0))
IMAGE = (torch.nn.functional.interpolate(COARSE, (45, 54), mode="bicubic")[0].clamp(0.1, 0.9) * 255).byte()
ARRAY = IMAGE.permute(1, 2, 0).contiguous().numpy()


def fused(source, **options):
    pipeline = Pipeline.convert(source, seed=0, **options)
    assert "image by image" not in pipeline.explain()
    assert "runs in Kornia" not in pipeline.explain()
    return pipeline


def fixed_torchvision(t):
    return [
        t.Resize(30),
        t.Resize(30, max_size=33),
        t.Resize((20, 70), t.InterpolationMode.BICUBIC),
        t.CenterCrop((20, 31)),
        t.CenterCrop(60),
        t.Pad((1, 2, 3, 4), 128),
        *(t.Pad((3, 5), padding_mode=mode) for mode in ("edge", "reflect", "symmetric")),
        t.RandomCrop((51, 58), (1, 2, 3, 4), fill=64),
        t.RandomHorizontalFlip(1),
        t.RandomVerticalFlip(1),
        t.RandomRotation((20, 20), LINEAR, fill=100),
        t.RandomAffine((20, 20), None, (0.9, 0.9), (10, 10, -5, -5), LINEAR),
        t.ColorJitter(brightness=(1.3, 1.3)),
        t.ColorJitter(contrast=(0.6, 0.6)),
        t.ColorJitter(saturation=(1.5, 1.5)),
        t.ColorJitter(hue=(0.2, 0.2)),
        t.Grayscale(3),
        t.RandomInvert(1),
        t.RandomPosterize(3, 1),
        t.RandomSolarize(128, 1),
        t.RandomAdjustSharpness(2, 1),
        t.RandomAutocontrast(1),
        t.RandomEqualize(1),
        t.GaussianBlur((3, 9), 2.0),
    ]


@pytest.mark.parametrize("op", fixed_torchvision(v1) + fixed_torchvision(v2), ids=name)
def test_torchvision_pixels(op):
    want, got = op(IMAGE), fused(v2.Compose([op]), antialias="Affine" not in name(op))(IMAGE) * 255
    assert got.shape == want.shape
    error = (got - want).abs()
    assert error.median() <= 1  # the source rounds to uint8
    assert error.quantile(0.9 if "Rotation" in name(op) or "Affine" in name(op) else 1) <= 1.5  # it blends fill twice


@pytest.mark.parametrize(
    "op",
    [
        A.Resize(30, 70),
        A.Resize(60, 70, cv2.INTER_CUBIC),
        A.LongestMaxSize(36),
        A.SmallestMaxSize(30),
        A.CenterCrop(20, 31),
        A.CenterCrop(50, 31, pad_if_needed=True, fill=50),
        *(A.PadIfNeeded(60, 61, border_mode=mode, fill=(10, 20, 30)) for mode in (0, 1, 2, 4)),
        A.PadIfNeeded(None, None, 32, 16, "top_left"),
        A.HorizontalFlip(p=1),
        A.VerticalFlip(p=1),
        A.Transpose(p=1),
        *(A.Rotate((25, 25), border_mode=mode, fill=90, p=1) for mode in (0, 1, 2, 4)),
        A.Affine(
            {"x": (0.8, 0.8), "y": (1.2, 1.2)},
            None,
            {"x": (3, 3), "y": (-4, -4)},
            (20, 20),
            {"x": (10, 10), "y": (-5, -5)},
            p=1,
        ),
        A.RandomBrightnessContrast((-0.3, -0.3), (0.6, 0.6), p=1),
        A.RandomGamma((150, 150), p=1),
        A.RGBShift((20, 20), (-30, -30), (5, 5), p=1),
        A.ColorJitter((1, 1), (0.7, 0.7), (1, 1), (0, 0), p=1),
        A.ToGray(p=1),
        A.InvertImg(p=1),
        A.Solarize((0.4, 0.4), p=1),
        A.Posterize(3, p=1),
        A.GaussianBlur((7, 7), (1.5, 1.5), p=1),
        A.GaussianBlur(0, (1.5, 1.5), p=1),
    ],
    ids=name,
)
def test_albumentations_pixels(op):
    if isinstance(op, A.Rotate | A.Affine) and cv2.__version__.startswith("4."):
        pytest.skip("OpenCV 4 rounds a warp's coordinates to 1/32 pixel")
    want, got = op(image=ARRAY)["image"], fused(A.Compose([op]), antialias=False)(ARRAY).permute(1, 2, 0).numpy() * 255
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= 1.5


def test_albumentations_hsv():
    op = A.HueSaturationValue((20, 20), (-40, -40), (15, 15), p=1)
    error = np.abs(fused(op)(ARRAY).permute(1, 2, 0).numpy() * 255 - op(image=ARRAY)["image"])
    assert error.mean() < 1  # OpenCV's 8-bit hue has steps of two degrees


def assert_same_distribution(ours, theirs):
    """Compare the mean, and two places, of many results."""
    for feature in (lambda x: x.mean((1, 2, 3)), lambda x: x[:, 0, 3, 4], lambda x: x[:, 2, 12, 11]):
        a, b = feature(ours * 255).numpy(), feature(theirs.float()).numpy()
        # One-sided tests with a level of slack, since the source rounds to uint8.
        assert stats.ks_2samp(a + 1.5, b, alternative="greater").pvalue > 1e-4
        assert stats.ks_2samp(a - 1.5, b, alternative="less").pvalue > 1e-4


@pytest.mark.parametrize(
    "op",
    [
        v2.RandomResizedCrop(20, (0.2, 0.9)),
        v2.RandomCrop(50, 2, pad_if_needed=True),
        v2.Compose([v2.RandomResize(20, 70), v2.CenterCrop(20)]),
        v2.Compose([v2.RandomShortestSize([20, 40, 90], 80), v2.CenterCrop(20)]),
        v2.Compose([v2.ScaleJitter((40, 70), (0.7, 2)), v2.CenterCrop(20)]),
        v2.RandomHorizontalFlip(0.2),
        v2.RandomRotation((0, 40), LINEAR),
        v2.RandomAffine(10, (0.3, 0.1), (0.7, 1.1), 20, LINEAR),
        v2.RandomPerspective(0.4, 0.7),
        v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
        v2.RandomGrayscale(0.3),
        v2.RandomErasing(0.8, value=200),
        v2.RandomChannelPermutation(),
        v2.GaussianNoise(0.1, 0.2),
        v2.RandomApply([v2.RandomInvert(0.5), v2.RandomVerticalFlip(1)], 0.6),
        v2.RandomChoice([v2.RandomInvert(1), v2.Identity()], [3, 1]),
        v2.RandomOrder([v2.RandomInvert(1), v2.ColorJitter((0.5, 0.5))]),
        v2.RandAugment(),
        v2.TrivialAugmentWide(fill=128),
        v2.AugMix(),
    ],
    ids=name,
)
def test_torchvision_distributions(op):
    assert_same_distribution(fused(op)(IMAGE.expand(1000, -1, -1, -1)), torch.stack([op(IMAGE) for _ in range(600)]))


@pytest.mark.parametrize(
    "op",
    [
        A.RandomResizedCrop((20, 20), (0.2, 0.9)),
        A.RandomCrop(20, 20),
        A.Sequential([A.RandomScale((-0.4, 0.9)), A.CenterCrop(20, 20)], p=1),
        A.Sequential([A.CenterCrop(30, 30), A.RandomRotate90(p=0.7)], p=1),
        A.Sequential([A.CenterCrop(30, 30), A.D4()], p=1),
        A.ShiftScaleRotate(0.2, 0.3, 20, border_mode=cv2.BORDER_REFLECT_101),
        A.RandomBrightnessContrast(0.3, 0.5),
        A.HueSaturationValue(p=0.8),
        A.ColorJitter(0.4, 0.4, 0.4, 0.1),
        A.GaussNoise((0.05, 0.2), p=0.9),
        A.GaussianBlur((3, 9), (1, 4)),
        A.CoarseDropout((1, 6), (5, 20), (5, 20), 255, p=0.9),
        A.ChannelShuffle(),
        A.OneOf([A.InvertImg(p=0.3), A.VerticalFlip(p=0.1)], p=0.8),
        A.SomeOf([A.InvertImg(p=0.5), A.VerticalFlip(p=1), A.ToGray(p=1)], 2, p=0.9),
    ],
    ids=name,
)
def test_albumentations_distributions(op):
    compose = A.Compose([op, ToTensorV2()], seed=0)
    theirs = torch.stack([compose(image=ARRAY)["image"] for _ in range(1000)])
    assert_same_distribution(fused(compose, antialias=False)(IMAGE.expand(1000, -1, -1, -1)), theirs)


STATISTICS = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)


@pytest.mark.parametrize(
    "compose",
    [
        v1.Compose([v1.PILToTensor(), v1.Lambda(lambda x: x.float()), v1.Lambda(lambda x: x / 127.5 - 1)]),
        v1.Compose([v1.Resize(32), v1.functional.to_tensor, v1.Normalize(*STATISTICS)]),
        v1.Compose([v1.Resize(32), v1.CenterCrop(28), v1.ToTensor(), v1.Normalize(*STATISTICS)]),
        v2.Compose(
            [
                v2.ToImage(),
                v2.Pad(2, 51),
                v2.ToDtype(torch.float32, scale=True),
                v2.Pad(2, 0.8),
                v2.Normalize(*STATISTICS),
            ]
        ),
        v1.Compose(
            [v1.Lambda(lambda image: image.rotate(180)), v1.ToTensor(), v1.Normalize(*STATISTICS), lambda x: x * 2]
        ),
    ],
)
def test_whole_torchvision_pipelines(compose):
    image = v2.functional.to_pil_image(IMAGE)
    torch.testing.assert_close(
        Pipeline.convert(compose)(image), compose(image).as_subclass(torch.Tensor), atol=1.5 / 255 / 0.2, rtol=0
    )


@pytest.mark.parametrize("kind", ["json", "yaml"])
def test_a_saved_albumentations_file(tmp_path, kind):
    compose = A.Compose([A.CenterCrop(30, 30), A.Equalize(p=1), A.Normalize(*STATISTICS), ToTensorV2()])
    A.save(compose, tmp_path / f"saved.{kind}", kind)
    pipeline = Pipeline.convert(tmp_path / f"saved.{kind}")
    assert "Equalize    image by image in albumentations" in pipeline.explain()
    torch.testing.assert_close(pipeline(ARRAY), compose(image=ARRAY)["image"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "source", [A.Compose([A.GlassBlur(p=0.5)]), v2.Compose([v2.RandomApply([v2.RandomAffine(40, center=[25, 20])])])]
)
def test_a_foreign_op_keeps_its_chance_and_follows_the_seed(source):
    images, state = IMAGE.expand(60, -1, -1, -1), torch.get_rng_state()
    pipeline = Pipeline.convert(source, seed=0)
    assert "image by image" in pipeline.explain()
    out = pipeline({"image": images, "mask": images[:, 0]})["image"]
    assert 15 < (out != images / 255).flatten(1).any(1).sum() < 45
    assert len(torch.unique(out, dim=0)) > 10
    assert torch.equal(out, Pipeline.convert(source, seed=0)(images))
    assert torch.equal(state, torch.get_rng_state())


class ShiftRight(A.DualTransform):
    def apply(self, image, **_):
        shifted = np.zeros_like(image)
        shifted[:, 7:] = image[:, :-7]
        return shifted


@pytest.mark.parametrize("op", [A.RandomGridShuffle(p=0.8), ShiftRight(p=1)], ids=name)
def test_a_foreign_op_that_moves_pixels_carries_masks_only(op):
    masks = torch.randint(1, 4, (4, 4, 4)).repeat_interleave(12, 1).repeat_interleave(12, 2)
    images = torch.nn.functional.one_hot(masks, 4)[..., 1:].permute(0, 3, 1, 2).float()
    pipeline = Pipeline(*Pipeline.convert(op).ops, K.CenterCrop(48), seed=0)
    out = pipeline({"image": images, "mask": masks})
    certainty, winner = out["image"].max(1)
    assert not torch.equal(out["mask"], masks)
    assert torch.equal(winner[certainty > 0.99] + 1, out["mask"][certainty > 0.99])
    assert not out["mask"][certainty == 0].any()
    with pytest.raises(ValueError, match=f"^{name(op)}: it can carry masks"):
        pipeline({"image": IMAGE, "boxes": [[1, 1, 5, 5]]})


def test_timms_training_transform():
    pipeline = Pipeline.convert(timm.data.create_transform(32, is_training=True, auto_augment="rand-m9", re_prob=1))
    out = pipeline([v2.functional.to_pil_image(IMAGE)] * 8)
    assert out.shape == (8, 3, 32, 32)
    assert out.min() < -1


@pytest.mark.parametrize(
    ("op", "images", "message"),
    [
        (v1.RandomRotation(10, expand=True), torch.randn(3, 40, 40), "far outside"),
        (v1.FiveCrop(8), IMAGE, "must return one image"),
    ],
)
def test_a_foreign_op_that_cannot_run_is_named(op, images, message):
    with pytest.raises(ValueError, match=f"^{name(op)}: .*{message}"):
        Pipeline.convert(op, source_dtype=torch.uint8)(images)


def test_eight_bit_statistics_and_an_untouched_source():
    normalize = A.Normalize((123.0, 116.0, 103.0), (58.0, 57.0, 57.0), max_pixel_value=1.0)
    assert np.allclose(fused(normalize)(ARRAY).permute(1, 2, 0), normalize(image=ARRAY)["image"], atol=1e-5)
    own = K.RandomInvert(p=1)
    assert (Pipeline.convert(v1.RandomApply([own], 0.5)).ops[0].p, own.p) == (0.5, 1)


def test_target_settings_carry_over():
    batch = {"image": IMAGE, "mask": IMAGE[0] * 0}
    for source in (
        A.Compose([A.PadIfNeeded(60, 60, fill_mask=255)]),
        v2.Pad(3, {tv_tensors.Mask: 255, "others": 0}),
        v2.Pad(3, 255),
    ):
        assert Pipeline.convert(source)(batch)["mask"][0, 0] == 255
    with pytest.raises(ValueError, match="scale=True"):
        Pipeline.convert(v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32)]))


def test_differences_are_noted():
    assert "Note: RandomAffine shifts by fractions" in Pipeline.convert(v2.RandomAffine(0, (0.1, 0.1))).explain()
    assert "Rotate is not fused because of crop_border" in Pipeline.convert(A.Rotate(crop_border=True)).explain()


def test_kornia_containers():
    inner = K.ImageSequential(K.RandomInvert(p=1), K.RandomVerticalFlip(p=1), random_apply=1)
    out = fused(K.AugmentationSequential(K.CenterCrop(20), inner))(IMAGE.expand(40, -1, -1, -1))
    crop = IMAGE[:, 12:32, 17:37] / 255
    assert {(torch.equal(image, 1 - crop), torch.equal(image, crop.flip(1))) for image in out} == {
        (True, False),
        (False, True),
    }


def test_additional_targets_keep_their_roles(tmp_path):
    compose = A.Compose(
        [A.RandomResizedCrop((8, 8)), A.Normalize()], additional_targets={"image2": "image", "edge": "mask"}
    )
    aug, x = Pipeline.convert(compose), torch.randint(0, 256, (2, 3, 12, 12), dtype=torch.uint8)
    items = {"image": x, "image2": x, "mask": x[:, 0], "edge": x[:, 0]}
    out, plan = aug(**items, return_plan=True)
    aug.save(tmp_path / "saved.yaml")
    loaded = Pipeline.load(tmp_path / "saved.yaml")
    for own in (out, loaded(items), plan(items), aug.for_testing()(items), next(iter(wrap([items], aug, "cpu")))):
        assert torch.equal(own["image"], own["image2"])
        assert torch.equal(own["mask"], own["edge"])


def test_a_container_that_falls_back_keeps_all_its_chances():
    source = A.SomeOf([A.InvertImg(p=0.5), A.ToGray(p=0.5)], 2, replace=True, p=0.7)
    source.set_random_state(np.random.default_rng(0), random.Random(0))
    theirs = torch.stack([torch.from_numpy(source(image=ARRAY)["image"]).permute(2, 0, 1) for _ in range(1000)])
    ours = Pipeline.convert(source, seed=0)(IMAGE.expand(1000, -1, -1, -1))
    counts = [torch.unique((x[:, :, 0, 0].float()).round(), dim=0, return_counts=True)[1] for x in (ours * 255, theirs)]
    assert stats.chi2_contingency(torch.stack(counts)).pvalue > 1e-4
