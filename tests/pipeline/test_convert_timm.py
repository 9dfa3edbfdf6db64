"""Converted timm transforms against timm itself: pixel by pixel where they draw nothing, and else in distribution."""

import collections
import copy
import math
import random

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy import stats
from timm.data import auto_augment, create_transform, transforms
from timm.data.mixup import FastCollateMixup, Mixup
from timm.data.random_erasing import RandomErasing
from torch.nn.functional import adaptive_avg_pool2d, interpolate
from torchvision import transforms as v1
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from augtta import Pipeline
from augtta.ops.policies import WARPS, Edit
from augtta.ops.timm import EDITS
from augtta.pipeline.convert.timm import CONVERTERS
from tests.pipeline.test_lowering import draw_for, same_distribution

BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def skip_before_timm_1_1(differs, how):
    if differs and timm.__version__.startswith("1.0."):
        pytest.skip(f"timm 1.0 {how}")


def picture(height, width, grain=50):
    generator = torch.Generator().manual_seed(0)
    smooth = interpolate(torch.rand(1, 3, 4, 5, generator=generator), (height, width), mode="bicubic")[0].clamp(0, 1)
    return to_pil_image((20 + 165 * smooth + grain * torch.rand(height, width, generator=generator)).byte())


PICTURE = picture(48, 60)


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def fused(source, **options):
    pipeline = Pipeline.convert(source, seed=0, **options)
    rows = [line for line in pipeline.explain().splitlines() if not line.startswith("Note")]
    assert all("fused" in row or "chosen" in row for row in rows), rows
    return pipeline


def test_every_op_of_timms_policies_has_an_edit():
    assert EDITS.keys() == auto_augment.NAME_TO_OP.keys()


@pytest.mark.parametrize("name", sorted(EDITS.keys() - {"GaussianBlurRand"}))
def test_an_edit_gives_timms_pixels(name):
    skip_before_timm_1_1(name in ("Posterize", "PosterizeIncreasing"), "fails to posterize to 0 bits")
    for magnitude in (1, 4.3, 9, 14):
        hparams = {"img_mean": (124, 116, 104), "translate_const": 21, "interpolation": BILINEAR, "magnitude_max": 15}
        op = auto_augment.AugmentOp(name, 1, magnitude, hparams)
        theirs = torch.stack([pil_to_tensor(op(PICTURE)) for _ in range(12)]).unique(dim=0)
        ours = (Pipeline.convert(op, seed=0, antialias=False)([PICTURE] * 12) * 255).unique(dim=0)
        errors = (ours[:, None] - theirs).abs().flatten(2)
        # Pillow cuts off fractions of a level, and its warps have a hard edge, which is a tenth of so small an image.
        errors = errors.quantile(0.88 if EDITS[name][0] in WARPS else 1, dim=2)
        blends_with_a_rounded_image = name.startswith(("Color", "Contrast", "Sharpness"))
        limit = 3.5 if name == "GaussianBlur" else 2 if blends_with_a_rounded_image else 1.01
        assert errors.amin(0).max() < limit, magnitude
        assert errors.amin(1).max() < limit, magnitude


def test_a_bicubic_warp_is_near_pillows():
    op = auto_augment.AugmentOp("Rotate", 1, 5, {"interpolation": BICUBIC})
    theirs = torch.stack([pil_to_tensor(op(PICTURE)) for _ in range(12)]).unique(dim=0)
    errors = (fused(op)(PICTURE) * 255 - theirs)[..., 10:-10, 10:-10].abs().mean((1, 2, 3))
    assert errors.min() < 2  # on grain of 50 levels


def parts_of(policy):
    return policy.ops if hasattr(policy, "ops") else [op for sub_policy in policy.policy for op in sub_policy]


def amount_of(op, value, size):
    """The argument of one of timm's functions, as an edit's amount."""
    edit = EDITS[op.name][0]
    if op.name == "GaussianBlurRand":
        return random.uniform(0.1, 2 * value)
    if op.name == "Desaturate":
        return -value
    if op.name.endswith("Rel"):
        return value * size[op.name == "TranslateXRel"]
    if edit in (Edit.SOLARIZE, Edit.SOLARIZE_ADD):
        return (value - 0.5 * (edit == Edit.SOLARIZE)) / 255
    if edit == Edit.POSTERIZE:
        return min(max(value, 0), 8)
    return value - 1 if Edit.BRIGHTNESS <= edit <= Edit.SHARPNESS else value


def recorded(policy, count, size):
    """For each call of a timm policy, the (edit, amount, bicubic) that it would apply."""
    calls = []
    policy = copy.deepcopy(policy)
    for op in parts_of(policy):

        def record(image, value=0, *, resample, fillcolor, op=op):
            bicubic = (random.choice(resample) if isinstance(resample, tuple) else resample) == BICUBIC
            calls[-1].append((EDITS[op.name][0], amount_of(op, value, size), bicubic))
            return image

        op.aug_fn = record
    dot = Image.new("RGB", (1, 1))
    for _ in range(count):
        calls.append([])
        policy(dot)
    return calls


def same_counts(ours, theirs):
    """Whether two lists of outcomes come from one distribution. Rare outcomes count as one."""
    both = collections.Counter([*ours, *theirs])
    counts = [collections.Counter(one if both[one] >= 12 else None for one in side) for side in (ours, theirs)]
    table = [[side[outcome] for outcome in counts[0] | counts[1]] for side in counts]
    return stats.chi2_contingency(table).pvalue > 1e-4


def hparams():
    return {"translate_const": 90, "img_mean": (124, 116, 104)}


POLICIES = {
    config: lambda config=config: create_transform(64, True, auto_augment=config, interpolation="random").transforms[2]
    for config in [
        "rand",
        "rand-m9-mstd0.5-inc1",
        "rand-m12-n3-p0.8-mstd4-mmax20-inc1",
        "rand-m7-mstd101-n1",
        "rand-m6-tweights-n3-p0.9",
        "rand-m8-t3aw-mstd1",
        "rand-m5-t3a",
        *["original", "originalr-mstd0.5", "v0", "v0r", "3a"],
        "augmix-m5-w2",
        "augmix-m4-d2-w1-mstd1-b1",
    ]
} | {
    "a list": lambda: auto_augment.rand_augment_transform("rand-m7", hparams(), ["TranslateX", "TranslateY", "Color"]),
    "own rows": lambda: auto_augment.RandAugment(
        [auto_augment.AugmentOp(*row, hparams()) for row in [("Rotate", 0.2, 3), ("Solarize", 0.9, 8)]], 2
    ),
    "uneven": lambda: auto_augment.AutoAugment(
        [[auto_augment.AugmentOp("ShearX", 0.7, 3)] * 3, [], [auto_augment.AugmentOp("Invert")]]
    ),
}


@pytest.mark.parametrize("config", POLICIES)
def test_a_policy_draws_as_timm_does(config):
    source = POLICIES[config]()
    theirs = recorded(source, 2500, (200, 300))
    drawn = fused(source).ops[0].sample(draw_for(2500, 200, 300))
    rows = np.stack([drawn[name].reshape(2500, -1) for name in ("edits", "amounts", "bicubic")], 2).tolist()
    ours = [[row for row in sample if row[0]] for sample in rows]

    def summaries(calls):
        firsts = [tuple(int(row[0]) for row in call[:2]) for call in calls]
        repeats = [(len(call), len({row[0] for row in call})) for call in calls]
        return firsts, repeats, [(int(row[0]), bool(row[2])) for call in calls for row in call]

    assert all(map(same_counts, summaries(ours), summaries(theirs)))
    for edit in {row[0] for call in theirs for row in call}:
        amounts = ([row[1] for call in calls for row in call if row[0] == edit] for calls in (ours, theirs))
        assert same_distribution(*amounts), edit.name


def features(images):
    """For each image, a coarse copy, each channel's spread, and how much neighbours differ, in levels."""
    levels = (images * torch.tensor(STD)[:, None, None] + torch.tensor(MEAN)[:, None, None]) * 255
    grain = [levels.diff(dim=axis).abs().mean((1, 2, 3))[:, None] for axis in (2, 3)]
    return torch.cat([adaptive_avg_pool2d(levels, 2).flatten(1), levels.std((2, 3)), *grain], 1)


def alike(our_images, their_images):
    """Whether each feature has the same mean and spread, within four standard errors and Pillow's lost level."""
    ours, theirs = features(our_images), features(their_images)
    for a, b in [(ours, theirs), ((ours - ours.mean(0)).abs(), (theirs - theirs.mean(0)).abs())]:
        error = ((a.var(0) + b.var(0)) / len(a)).sqrt()
        if ((a.mean(0) - b.mean(0)).abs() > 4 * error + 1).any():
            return False
    return True


RECIPES = {
    "plain": {},
    "usual": {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel", "interpolation": "random"},
    "weighted": {"auto_augment": "rand-m6-t3aw-p1", "interpolation": "bicubic", "re_prob": 1, "re_count": 3},
    "auto": {"auto_augment": "v0", "re_prob": 0.5, "re_mode": "rand", "vflip": 0.5},
    "3a": {"auto_augment": "3a", "color_jitter": 0.3, "color_jitter_prob": 0.7, "grayscale_prob": 0.2},
    "augmix": {"auto_augment": "augmix-m8-w2-a0.3"},
    "rkrc": {"train_crop_mode": "rkrc", "interpolation": "random", "gaussian_blur_prob": 0.3},
    "rkrr": {"train_crop_mode": "rkrr", "scale": (0.5, 2), "color_jitter": None},
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_training_transform_gives_timms_distribution_of_images(recipe):
    skip_before_timm_1_1(recipe == "auto", "fails to posterize to 0 bits")
    source = create_transform(32, is_training=True, **RECIPES[recipe])
    assert alike(fused(source)([PICTURE] * 400), torch.stack([source(PICTURE) for _ in range(400)]))


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_training_transform_is_saved_and_has_a_test_transform(recipe, tmp_path):
    settings = RECIPES[recipe]
    pipeline = fused([create_transform(32, is_training=True, **settings), Mixup(0.8, 1.0, num_classes=4)])
    pipeline.save(tmp_path / "saved.yaml")
    batch = {"image": [PICTURE] * 16, "label": torch.arange(16) % 4}
    torch.testing.assert_close(Pipeline.load(tmp_path / "saved.yaml", seed=0)(batch), pipeline(batch), atol=0, rtol=0)

    interpolation = settings.get("interpolation", "bilinear").replace("random", "bilinear")
    evaluation = create_transform(32, interpolation=interpolation, crop_pct=1 if "rk" in recipe else None)
    tested = pipeline.for_testing()(batch)
    assert tested["label"] is batch["label"]
    assert (tested["image"] - evaluation(PICTURE)).abs().max() * 255 * min(STD) < 1.3


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"input_size": (3, 24, 40), "crop_pct": 0.9},
        {"crop_mode": "squash", "crop_pct": 0.95},
        {"crop_mode": "border", "crop_pct": 1.0},
        {"crop_mode": "border", "input_size": (30, 20), "crop_border_pixels": 3},
        {"is_training": True, "no_aug": True},
    ],
    ids=str,
)
def test_an_evaluation_transform_gives_timms_pixels(settings, interpolation, tmp_path):
    source = create_transform(**{"input_size": 32, "interpolation": interpolation} | settings)
    images = [picture(*size) for size in [(47, 61), (83, 41), (25, 27)]]
    want = torch.stack([source(image) for image in images])
    pipeline = fused(source)
    errors = (pipeline(images) - want).abs() * 255 * min(STD)
    assert (errors > 1.3).float().mean() <= (0.05 if interpolation == "nearest" else 0)  # ties
    assert torch.equal(pipeline.for_testing()(images), pipeline(images))
    pipeline.save(tmp_path / "saved.yaml")
    assert torch.equal(Pipeline.load(tmp_path / "saved.yaml")(images), pipeline(images))


def test_an_evaluation_transform_takes_float_tensors_as_timm_does():
    source = create_transform(32)
    image = pil_to_tensor(PICTURE) / 255
    torch.testing.assert_close(fused(source)(image), source(image), atol=1e-4, rtol=0)


def test_transforms_that_leave_8_bit_pixels_give_floats():
    want = create_transform(32, use_prefetcher=True)(PICTURE) / 255
    head = create_transform(32).transforms[:2]
    for last in (transforms.MaybePILToTensor(), transforms.ToNumpy(), transforms.ToTensor(torch.uint8)):
        assert (fused([*head, last])(PICTURE) - want).abs().max() < 1.1 / 255


def test_separate_transforms_are_the_whole_one():
    whole, parts = (create_transform(32, True, separate=separate, **RECIPES["usual"]) for separate in (False, True))
    assert torch.equal(fused(parts)([PICTURE] * 8), fused(whole)([PICTURE] * 8))


@pytest.mark.parametrize("by_area", [False, True])
def test_a_resize_that_keeps_the_ratio_draws_timms_sizes(by_area):
    arguments = (0.3, 0.6, (0.5, 1.4), by_area, 0.4, (0.6, 1.2))
    source = transforms.ResizeKeepRatio((70, 50), arguments[0], "bilinear", *arguments[1:])
    theirs = [source.get_params(PICTURE, source.size, *arguments) for _ in range(3000)]
    assert same_distribution(fused(source).ops[0].sample(draw_for(3000, 48, 60))["size"], theirs)


@pytest.mark.parametrize(
    "source",
    [
        *(
            kind(size, (9, 99, 199), mode)
            for kind in (transforms.CenterCropOrPad, transforms.RandomCropOrPad)
            for size, mode in [
                ((45, 63), "constant"),
                ((51, 59), "reflect"),
                ((50, 61), "edge"),
                ((51, 60), "symmetric"),
            ]
        ),
        transforms.RandomPad((50, 61), 77),
        transforms.TrimBorder(5),
    ],
    ids=lambda source: type(source).__name__,
)
def test_a_crop_or_a_pad_gives_timms_set_of_images(source):
    theirs = torch.stack([pil_to_tensor(source(PICTURE)) for _ in range(150)])
    ours = (fused(source)([PICTURE] * 150) * 255).round().byte()
    assert {image.numpy().tobytes() for image in ours} == {image.numpy().tobytes() for image in theirs}


@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
def test_erasing_draws_timms_boxes_and_colours(mode):
    source = RandomErasing(0.8, 0.05, 0.6, 0.5, 4, mode, 1, 3, device="cpu")
    images = torch.full((1500, 3, 20, 26), -1.75)  # it is made for normalised images

    def summary(out):
        erased = out[:, 0] != -1.75
        extents = [erased.flatten(1).sum(1), erased.any(1).sum(1), erased.any(2).sum(1)]
        return torch.stack([*extents, *out.mean((2, 3)).T, out[:, 1].std((1, 2)), out[:, 2, 10, 13]], 1)

    assert same_distribution(summary(fused(source)(images)), summary(source(images.clone())))


MIXUPS = [
    {"mode": "elem"},
    {"mode": "pair", "mixup_alpha": 0.3, "cutmix_alpha": 2.0, "switch_prob": 0.7, "prob": 0.8},
    {"mode": "batch", "mixup_alpha": 0.8, "cutmix_alpha": 1.0, "prob": 0.6},
    {"mode": "elem", "mixup_alpha": 0.0, "cutmix_alpha": 0.5, "label_smoothing": 0.0},
    {"mode": "elem", "mixup_alpha": 0.0, "cutmix_alpha": 1.0, "correct_lam": False},
    {"mode": "elem", "cutmix_minmax": (0.2, 0.8), "label_smoothing": 0.3},
]


@pytest.mark.parametrize("settings", MIXUPS, ids=str)
def test_mixup_has_timms_distribution(settings):
    skip_before_timm_1_1("cutmix_alpha" in settings, "rounds the sides of a box down to even numbers")
    source = Mixup(num_classes=3, **settings)
    pipeline = fused(source)
    count, calls = (4, 400) if settings["mode"] == "batch" else (3000, 1)
    labels = (torch.arange(count) >= count // 2).long()  # so each sample's partner is of the other class
    images = labels.float().view(-1, 1, 1, 1).repeat(1, 1, 7, 9)

    def summary(mixed, soft):
        shares = (mixed - images)[:, 0].abs()
        rows = [shares.mean((1, 2)), shares[:, 0, 0], shares[:, 3, 4], (shares > 0).any(1).sum(1), *soft.T]
        rows = torch.stack(rows, 1)
        assert torch.allclose(rows[:, 0], rows[:, 0].flip(0), atol=1e-6) == (settings["mode"] != "elem")
        return rows[: 1 if calls > 1 else count // 2]

    ours = torch.cat([summary(*pipeline({"image": images, "label": labels}).values()) for _ in range(calls)])
    theirs = torch.cat([summary(*source(images.clone(), labels)) for _ in range(calls)])
    assert same_distribution(ours.double().round(decimals=4), theirs.double().round(decimals=4))


@pytest.mark.parametrize("kind", [Mixup, FastCollateMixup])
def test_mixup_pairs_and_smooths_as_timm_does(kind):
    batch = {"image": torch.rand(6, 3, 8, 8), "label": torch.arange(6)}
    mixed = fused(kind(num_classes=6, label_smoothing=0.2))(batch)
    share = (mixed["label"][0, 0] - 0.2 / 6) / 0.8
    timms = Mixup(num_classes=6, label_smoothing=0.2)
    timms._params_per_batch = lambda: (share.item(), False)
    torch.testing.assert_close(tuple(mixed.values()), timms(batch["image"].clone(), batch["label"]))

    source = kind(num_classes=6, label_smoothing=0.2)
    source.mixup_enabled = False
    timms._params_per_batch = lambda: (1.0, False)
    torch.testing.assert_close(tuple(fused(source)(batch).values()), timms(batch["image"].clone(), batch["label"]))


@pytest.mark.skipif(not hasattr(Mixup(), "multi_label"), reason="this timm has no multi-label Mixup")
def test_mixup_smooths_multiple_labels_as_timm_does():
    source = Mixup(prob=0, num_classes=4, multi_label=True)
    images, labels = torch.rand(6, 3, 8, 8), torch.rand(6, 4).round().long()
    torch.testing.assert_close(fused(source)({"image": images, "label": labels})["label"], source(images, labels)[1])


def test_the_middle_of_an_odd_batch_stays_unmixed():
    batch = {"image": torch.rand(5, 3, 8, 8), "label": torch.arange(5)}
    mixed = fused(Mixup(0.8, 1.0, mode="pair", num_classes=5, label_smoothing=0))(batch)
    assert torch.equal(mixed["image"][2], batch["image"][2])
    assert mixed["label"][2].tolist() == [0, 0, 1, 0, 0]


def test_mixing_can_be_turned_off():
    pipeline = fused(Mixup(num_classes=4))
    batch = {"image": torch.rand(4, 3, 8, 8), "label": torch.arange(4)}
    assert not torch.equal(pipeline(batch)["image"], batch["image"])
    pipeline.ops[-1].p = 0
    assert torch.equal(pipeline(batch)["image"], batch["image"])


def test_mixup_follows_an_albumentations_pipeline():
    import albumentations as A

    source = [A.Compose([A.Resize(8, 8), A.Normalize(MEAN, STD)]), Mixup(num_classes=2)]
    mixed = fused(source)({"image": torch.zeros(2, 3, 9, 9, dtype=torch.uint8), "label": torch.arange(2)})
    torch.testing.assert_close(mixed["image"][0, :, 7, 7], -torch.tensor(MEAN) / torch.tensor(STD))
    assert mixed["label"].shape == (2, 2)
    with pytest.raises(ValueError, match="must come first"):
        Pipeline.convert(source[::-1])


def edited(change):
    policy = auto_augment.rand_augment_transform("rand-m9-p1-n1", hparams(), ["Invert", "Invert"])
    for op in policy.ops[: 1 if "hparams" in change else 2]:
        vars(op).update(change)
    return policy


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (edited({"aug_fn": lambda image, **_: image.rotate(180)}), "ops that are not timm's own"),
        (edited({"hparams": {"translate_const": 3}}), "ops with different hparams"),
        (transforms.ResizeKeepRatio(20, interpolation="lanczos"), "interpolation"),
    ],
)
def test_what_cannot_be_fused_runs_in_timm(source, reason):
    pipeline = Pipeline.convert([source, v1.ToTensor()])
    assert f"not fused because of {reason}" in pipeline.explain()
    torch.testing.assert_close(pipeline(PICTURE), v1.ToTensor()(source(PICTURE)))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (create_transform(32, patchify=True), "Patchify makes or takes sequences of patches"),
        (create_transform(32, is_training=True, naflex=True, patchify=True), "with patchify=False"),
        (FastCollateMixup(mode="half"), "drops half of each batch"),
        (transforms.ToTensor(), "gives floats up to 255"),
        ([create_transform(32), None], "Item 1 of the list is None"),
    ],
)
def test_refusals_give_the_reason(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Pipeline.convert(source)


def test_every_class_of_timms_transforms_has_a_converter():
    classes = {
        name for name, kind in vars(transforms).items() if getattr(kind, "__module__", "") == transforms.__name__
    }
    assert {name for name in classes if name[0].isupper()} <= CONVERTERS.keys()


def test_the_preset_is_timms_usual_recipe():
    source = create_transform(224, True, **RECIPES["usual"] | {"interpolation": "bicubic"})
    (_, _, ours, _, our_erasing), (_, _, theirs, _, their_erasing) = Pipeline.load("timm").ops, fused(source).ops
    assert sorted(ours.edits) == sorted(theirs.edits)
    ours.edits = theirs.edits
    for mine, other in [(ours, theirs), (our_erasing, their_erasing)]:
        assert mine.p == other.p
        drawn = other.sample(draw_for(200, 224, 224))
        for name, values in mine.sample(draw_for(200, 224, 224)).items():
            assert np.allclose(values, drawn[name], atol=1 if name == "boxes" else 0), name
    assert our_erasing.fill == their_erasing.fill
    assert math.dist(ours.flags["fill"], theirs.flags["fill"]) < 1 / 255


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("edits: [Rotat]", "An edit must be one of AutoContrast"),
        ("edits: Rotate", "edits must be a list"),
        ("edits: [Rotate], chance: [0.5, 0.5]", "one for each of the 1 edits"),
        ("edits: [Rotate], chance: 50", "The chance of Rotate must be from 0 to 1"),
        ("edits: [Rotate, Color], weights: [1, 0]", "above 0 for at least num_ops=2"),
        ("edits: [Rotate], magnitude_std: even", "magnitude_std must be"),
    ],
)
def test_a_policys_bad_arguments_are_named(arguments, message, tmp_path):
    (tmp_path / "bad.yaml").write_text(f"version: 1\nops:\n  - TimmRandAugment: {{{arguments}}}\n")
    with pytest.raises(ValueError, match=message):
        Pipeline.load(tmp_path / "bad.yaml")
