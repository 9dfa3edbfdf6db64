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


@pytest.mark.parametrize("edit", list(Edit)[: Edit.INVERT], ids=lambda edit: edit.name)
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


FLAGS = torch.tensor([1, 0, 0, 1, 1, 0])


@pytest.mark.parametrize("kind", [augtta.MixUp, augtta.CutMix])
@pytest.mark.parametrize(
    ("labels", "settings", "unmixed"),
    [
        (FLAGS.float(), {}, FLAGS),
        (FLAGS.bool(), {}, FLAGS),
        (FLAGS, {"label_type": "binary"}, FLAGS),
        (FLAGS[:, None], {"label_type": "binary", "label_smoothing": 0.2}, FLAGS[:, None] * 0.8 + 0.1),
        (torch.eye(6)[:, :4].bool(), {"label_smoothing": 0.2}, torch.eye(6)[:, :4] * 0.8 + 0.1),
        (torch.ones(6, 4).tril(), {"label_type": "multilabel", "label_smoothing": 1.0}, torch.full((6, 4), 0.5)),
        (torch.arange(6) * -7.5, {}, torch.arange(6) * -7.5),
        (torch.arange(60).view(6, 2, 5), {"label_type": "regression"}, torch.arange(60).view(6, 2, 5)),
        (torch.arange(6), {"num_classes": 6, "label_smoothing": 0.3}, torch.eye(6) * 0.7 + 0.05),
        (torch.eye(6), {"label_type": "classes", "label_smoothing": 0.3}, torch.eye(6) * 0.7 + 0.05),
    ],
)
def test_each_type_of_label_mixes_as_the_pixels_do(kind, labels, settings, unmixed, tmp_path):
    Pipeline(kind(p=0.6, **settings)).save(tmp_path / "saved.yaml")
    images = torch.eye(6)[..., None, None].expand(-1, -1, 20, 24)  # a channel for each sample
    out = Pipeline.load(tmp_path / "saved.yaml", seed=1)({"image": images, "label": labels})
    shares = out["image"].mean((2, 3))
    assert 0 < (shares.diagonal() == 1).sum() < 6
    torch.testing.assert_close(out["label"], torch.tensordot(shares, unmixed.float(), 1))


def test_smoothed_labels_give_pytorchs_smoothed_loss():
    either = augtta.OneOf(augtta.MixUp(1.0, 8, label_smoothing=0.1), augtta.CutMix(label_smoothing=0.1), p=0)
    logits = torch.randn(8, 8)
    loss = torch.nn.functional.cross_entropy
    soft = Pipeline(either)(flat_images(8))["label"]
    torch.testing.assert_close(loss(logits, soft), loss(logits, torch.arange(8), label_smoothing=0.1))


def test_a_missing_measurement_stays_with_its_sample_unless_that_is_mixed_in():
    labels = torch.tensor([1.0, torch.nan, 3.0])
    out = Pipeline(augtta.MixUp(p=0))({"image": torch.zeros(3, 1, 2, 2), "label": labels})
    torch.testing.assert_close(out["label"], labels, equal_nan=True)


@pytest.mark.parametrize(
    ("make", "labels", "message"),
    [
        (lambda: augtta.MixUp(label_smoothing=0.1), torch.eye(6), "Pass label_type="),
        (lambda: augtta.MixUp(num_classes=2), FLAGS.float(), "must be .B,. class indices"),
        (lambda: augtta.MixUp(), FLAGS, 'pass label_type="binary" or "regression"'),
        (lambda: augtta.MixUp(label_type="binary"), FLAGS - 1, "binary labels lie in"),
        (lambda: augtta.MixUp(label_type="soft"), FLAGS, "label_type must be one of"),
        (lambda: augtta.MixUp(label_type="regression", label_smoothing=0.1), FLAGS, "must be 0 in regression"),
        (lambda: augtta.OneOf(augtta.MixUp(1.0, 2), augtta.CutMix(1.0, 3)), FLAGS, "must agree on num_classes"),
    ],
)
def test_labels_of_uncertain_meaning_are_refused(make, labels, message):
    with pytest.raises(ValueError, match=message):
        Pipeline(make())({"image": torch.zeros(6, 1, 2, 2), "label": labels})


def test_lighting_has_the_papers_covariance():
    op = augtta.PCALighting(0.1)
    shifts = (Pipeline(op, seed=0)(torch.full((20000, 3, 1, 1), 0.5)) - 0.5).flatten(1)
    assert torch.linalg.eigvalsh(shifts.double().T.cov()).sqrt().tolist() == pytest.approx(
        [0.00045, 0.00188, 0.02175], rel=0.03
    )
