"""Choices, policies, MixUp and CutMix."""

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import InterpolationMode, v2

import augtta
from augtta import Pipeline
from augtta.ops.policies import Edit
from tests.pipeline.test_lowering import draw_for

NAMES = {edit: edit.name.title().replace("_", "").replace("Autoc", "AutoC") for edit in Edit}


def adding(amount):
    return K.RandomBrightness((1 + amount, 1 + amount))


def outcomes(op):
    values = Pipeline(op, seed=0)(torch.zeros(4000, 1, 1, 1)).flatten().mul(10).round().long()
    return (torch.bincount(values, minlength=8) / 4000).tolist()


def test_choices_are_made_for_each_sample():
    ops = adding(0.1), adding(0.2), adding(0.4)
    assert outcomes(augtta.OneOf(*ops, weights=(2, 1, 1), p=0.8)) == pytest.approx(
        [0.2, 0.4, 0.2, 0, 0.2, 0, 0, 0], abs=0.025
    )
    assert outcomes(augtta.SomeOf(*ops, n=(2, 3))) == pytest.approx([0, 0, 0, 1 / 6, 0, 1 / 6, 1 / 6, 0.5], abs=0.025)
    assert outcomes(augtta.Chain(*ops, p=0.3)) == pytest.approx([0.7, 0, 0, 0, 0, 0, 0, 0.3], abs=0.025)
    either_order = augtta.SomeOf(adding(0.2), K.RandomContrast((2.0, 2.0)), n=2, shuffle=True)
    assert outcomes(either_order) == pytest.approx([0, 0, 0.5, 0, 0.5, 0, 0, 0], abs=0.025)


@pytest.mark.parametrize(
    ("ours", "theirs", "bins", "levels"),
    [
        (augtta.RandAugment(), v2.RandAugment, 31, [9]),
        (augtta.TrivialAugment(), v2.TrivialAugmentWide, 31, range(31)),
        (augtta.AugMix(severity=4), v2.AugMix, 10, range(4)),
    ],
    ids=["RandAugment", "TrivialAugment", "AugMix"],
)
def test_policies_have_the_published_magnitudes(ours, theirs, bins, levels):
    drawn = ours.sample(draw_for(20000, 200, 331))
    used = [edit for edit in Edit if NAMES[edit] in theirs._AUGMENTATION_SPACE]
    assert stats.chisquare([(drawn["edits"] == edit).sum() for edit in used]).pvalue > 1e-3
    for edit in used:
        table, signed = theirs._AUGMENTATION_SPACE[NAMES[edit]]
        if (magnitudes := table(bins, 200, 331)) is not None:
            want = magnitudes[list(levels)].double().numpy()
            want = np.trunc(want + 1e-4) if "TRANSLATE" in edit.name else want
            want = np.unique(np.concatenate([want, -want]) if signed else want)
            assert np.unique(drawn["amounts"][drawn["edits"] == edit]) == pytest.approx(want, abs=1e-5), edit


@pytest.mark.parametrize("edit", Edit, ids=lambda edit: edit.name)
def test_each_edit_is_torchvisions(edit, monkeypatch):
    amount = {Edit.POSTERIZE: 3, Edit.ROTATE: -25, Edit.TRANSLATE_X: 5, Edit.TRANSLATE_Y: -4}.get(edit, 0.3)
    monkeypatch.setattr(
        augtta.RandAugment, "sample", lambda *_: {"edits": np.array([[edit]]), "amounts": np.array([[float(amount)]])}
    )
    image = torch.randint(30, 200, (3, 40, 50), dtype=torch.uint8)
    image[0] = 77
    want = v2.RandAugment()._apply_image_or_video_transform(
        image, NAMES[edit], amount, InterpolationMode.BILINEAR, {"others": None}
    )
    assert (Pipeline(augtta.RandAugment(), antialias=False)(image) * 255 - want).abs().max() < 1.5  # it rounds to uint8


def flat_images(count):
    """Image i is all i / count, so a mix's mean says how much of each it holds."""
    labels = torch.arange(count)
    return {"image": (labels / count).view(-1, 1, 1, 1).expand(-1, 3, 20, 24), "label": labels}


@pytest.mark.parametrize("backend", ["auto", "kornia"])
@pytest.mark.parametrize(
    "op",
    [
        augtta.MixUp(0.4, 64),
        augtta.CutMix(1.0, 64),
        augtta.CutMix(1.0, 64, p=0.0),
        augtta.OneOf(augtta.MixUp(0.4, 64), augtta.CutMix(1.0, 64), p=0.8),
    ],
)
def test_labels_mix_as_the_pixels_do(op, backend):
    out = Pipeline(op, seed=0, backend=backend)(flat_images(64))
    torch.testing.assert_close(out["label"].sum(1), torch.ones(64))
    torch.testing.assert_close(out["label"] @ (torch.arange(64) / 64), out["image"].mean((1, 2, 3)))
    assert (out["label"] > 0).sum(1).max() == (2 if op.p else 1)
    assert torch.nn.functional.cross_entropy(torch.zeros(64, 64), out["label"]) == pytest.approx(np.log(64))


def test_mixups_weight_is_beta_distributed():
    labels = Pipeline(augtta.MixUp(0.4, 2), seed=0)(
        {"image": torch.zeros(3000, 1, 1, 1), "label": torch.arange(3000) % 2}
    )["label"]
    assert stats.kstest(labels[::2, 0], stats.beta(0.4, 0.4).cdf).pvalue > 1e-3


def test_mixing_without_a_pipeline():
    batch = flat_images(8)
    images, labels = augtta.CutMix(num_classes=8)(*batch.values(), data_keys=["input", "class"])
    torch.testing.assert_close(labels @ (torch.arange(8) / 8), images.mean((1, 2, 3)))


@pytest.mark.parametrize(
    ("op", "keys", "message"),
    [
        (augtta.MixUp(), None, "needs num_classes"),
        (augtta.MixUp(num_classes=3), None, "num_classes is 3"),
        (augtta.MixUp(num_classes=8), {"label": "other"}, "mixes labels too"),
        (K.RandomMixUpV2(), None, "use augtta.MixUp"),
    ],
)
def test_labels_are_never_left_unmixed(op, keys, message):
    with pytest.raises(ValueError, match=message):
        Pipeline(op)(flat_images(8), keys)


def test_lighting_has_the_papers_covariance():
    op = augtta.PCALighting(0.1)
    shifts = (Pipeline(op, seed=0)(torch.full((20000, 3, 1, 1), 0.5)) - 0.5).flatten(1)
    assert torch.linalg.eigvalsh(shifts.double().T.cov()).sqrt().tolist() == pytest.approx(
        [0.00045, 0.00188, 0.02175], rel=0.03
    )
