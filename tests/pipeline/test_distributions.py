"""augtta's own ops against their stated distributions, measured on what they return."""

import colorsys

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import v2

import augtta
from augtta import Pipeline
from augtta.ops.policies import Edit
from tests.pipeline.cases import name
from tests.pipeline.test_lowering import draw_for

COUNT = 3000


def uniform(values, low, high):
    return stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 1e-4


def uniform_whole(values, low, high):
    """Whether each is a whole number from its ``low`` to its ``high``, all equally often, and both ends occur."""
    steps = np.asarray(values - low, float)
    if not (np.allclose(steps, steps.round(), atol=1e-2) and steps.round().min() == 0):
        return False
    spread = (steps.round() + np.random.default_rng(0).random(len(steps))) / (high - low + 1)
    return (values - high).round().max() == 0 and uniform(spread, 0, 1)


def independent(*columns):
    return np.abs(np.corrcoef(columns) - np.eye(len(columns))).max() < 0.08


def moved(op, height, width, points):
    """(COUNT,K,2): where (K,2) points go."""
    batch = {"image": torch.zeros(1, 1, 1, 1, dtype=torch.uint8).expand(COUNT, 1, height, width)}
    batch["keypoints"] = torch.tensor(points, dtype=torch.float64).expand(COUNT, -1, -1)
    return torch.stack(Pipeline(op, augtta.Pad(size=64, position="top_left"), seed=0)(batch)["keypoints"]).numpy()


@pytest.mark.parametrize("short_side", [(20, 40), (6, 30)], ids=["crops", "pads too"])
def test_scale_jitter_has_uniform_scales_and_places(short_side):
    corners = moved(augtta.ScaleJitterCrop((16, 18), short_side), 50, 100, [[0, 0], [100, 50]])
    widths, heights = (corners[:, 1] - corners[:, 0]).round().T
    assert uniform_whole(heights, *short_side)
    assert np.array_equal(widths, 2 * heights)
    lefts, tops = -corners[:, 0].T
    for starts, spare in ((lefts, widths - 18), (tops, heights - 16)):
        assert uniform_whole(starts, np.minimum(spare, 0), np.maximum(spare, 0))
    room = (widths > 20) & (heights > 18)
    assert independent(lefts[room] / (widths[room] - 18), tops[room] / (heights[room] - 16), heights[room])


def test_scale_jitters_pixels_come_from_all_over_the_image():
    ramp = torch.arange(100.0).expand(COUNT, 1, 50, 100)
    lefts = Pipeline(augtta.ScaleJitterCrop(16, (50, 50)), seed=0)(ramp)[:, 0, 0, 0]
    assert uniform_whole(lefts.numpy(), 0, 84)


def test_scale_jitters_default_range_is_in_proportion():
    assert augtta.ScaleJitterCrop(112).short_side == (128, 240)


def test_random_resize():
    assert uniform_whole(moved(augtta.RandomResize((10, 30)), 20, 40, [[40, 20]])[:, 0, 1], 10, 30)
    fitted = moved(augtta.RandomResize(fit=(40, 40), scale=(0.5, 1.5)), 10, 40, [[40, 10]])[:, 0, 0]
    assert uniform_whole(fitted, 20, 59)


def test_pad_at_a_random_place():
    x, y = moved(augtta.Pad((2, 1), (20, 30), position="random"), 10, 10, [[0, 0]])[:, 0].T
    assert uniform_whole(x, 2, 18)
    assert uniform_whole(y, 1, 9)
    assert independent(x, y)


def test_affine():
    op = augtta.Affine((-10, 50), (0.5, 1.5), (0.8, 0.9), translate_x=(-0.1, 0.3), translate_y=(0, 0.2), p=1)
    centre, right, below = moved(op, 20, 40, [[20, 10], [21, 10], [20, 11]]).transpose(1, 2, 0)
    degrees = -np.degrees(np.arctan2(*(right - centre)[::-1]))  # y points down
    wide, tall = (np.hypot(*(point - centre)) for point in (right, below))
    assert uniform(degrees, -10, 50)
    assert uniform(wide, 0.5, 1.5)
    assert uniform(tall, 0.8, 0.9)
    assert uniform(centre[0], 16, 32)
    assert uniform(centre[1], 10, 14)
    assert independent(degrees, wide, tall, *centre)


def test_affines_shears():
    op = augtta.Affine(shear_x=(0, 30), shear_y=(-20, -5), p=1)
    centre, right, below = moved(op, 20, 40, [[20, 10], [21, 10], [20, 11]]).transpose(1, 2, 0)
    assert uniform(-np.degrees(np.arctan((below - centre)[0])), 0, 30)
    assert uniform(-np.degrees(np.arctan((right - centre)[1])), -20, -5)


@pytest.mark.parametrize(
    ("coefficient", "shift"),
    [("k1", 0.3**3), ("k2", 0.3**5), ("k3", 0.3**7), ("p2", 3 * 0.3**2)],
    ids=lambda value: str(value)[:2],
)
def test_lens(coefficient, shift):
    """At 0.3 focal lengths right of the centre, Brown's model moves x by ``shift`` times the coefficient."""
    ramp = torch.arange(21.0).expand(COUNT, 1, 1, 21)
    op = augtta.LensDistortion(**{"k1": 0, coefficient: (-0.1, 0.4)}, focal=20 / 21, p=1)
    read = Pipeline(op, seed=0, antialias=False)(ramp)[:, 0, 0, 16].double()
    assert uniform((read - 16) / 20 / shift, -0.1, 0.4)


def test_hsv_shift():
    colour = torch.tensor(colorsys.hsv_to_rgb(0.5, 0.5, 0.5)).view(1, 3, 1, 1).expand(COUNT, -1, -1, -1)
    out = Pipeline(augtta.HSVShift((-0.1, 0.3), 0.2, (0, 0.4), p=1), seed=0)(colour).flatten(1)
    hue, saturation, value = np.transpose([colorsys.rgb_to_hsv(*pixel) for pixel in out.tolist()])
    assert uniform(hue, 0.4, 0.8)
    assert uniform(saturation, 0.3, 0.7)
    assert uniform(value, 0.5, 0.9)
    assert independent(hue, saturation, value)


def test_gaussian_noise():
    op = augtta.GaussianNoise((0.01, 0.08), (-0.1, 0.15), p=1)
    noise = Pipeline(op, seed=0)(torch.full((500, 1, 60, 60), 0.5)).flatten(1) - 0.5
    assert uniform(noise.std(1), 0.01, 0.08)
    assert uniform(noise.mean(1), -0.1, 0.15)
    assert stats.normaltest(noise[0]).pvalue > 1e-4


def holes(images):
    """The (B,) lefts, tops, widths and heights of the zeros in (B,H,W)."""
    columns, rows = (images == 0).any(1).numpy(), (images == 0).any(2).numpy()
    return columns.argmax(1), rows.argmax(1), columns.sum(1), rows.sum(1)


def test_erasing_has_torchvisions_boxes():
    white = torch.ones(1, 20, 30)
    ours = Pipeline(augtta.Erasing((0.05, 0.6), (0.2, 1.5), p=1), seed=0)(white.expand(COUNT, -1, -1, -1))
    source = v2.RandomErasing(1, (0.05, 0.6), (0.2, 1.5))
    theirs = torch.stack([source(white) for _ in range(COUNT)])
    for a, b in zip(holes(ours[:, 0]), holes(theirs[:, 0]), strict=True):
        assert stats.ks_2samp(a, b).pvalue > 1e-4


def test_cutouts_holes():
    out = Pipeline(augtta.Cutout(1, (2, 9), (0.1, 0.5), p=1), seed=0)(torch.ones(COUNT, 1, 20, 30))
    lefts, tops, widths, heights = holes(out[:, 0])
    assert uniform_whole(heights, 2, 9)
    assert uniform_whole(widths, 3, 14)
    assert uniform_whole(lefts, 0, 30 - widths)
    assert uniform_whole(tops, 0, 20 - heights)
    dots = Pipeline(augtta.Cutout((1, 4), 1, 1, p=1), seed=0)(torch.ones(500, 1, 60, 60))
    assert uniform_whole((dots == 0).sum((1, 2, 3)).numpy(), 1, 4)


def test_cutmix_has_torchvisions_boxes():
    labels = torch.arange(2 * COUNT) % 2
    images = labels.float().view(-1, 1, 1, 1).expand(-1, 1, 20, 30)
    ours = Pipeline(augtta.CutMix(0.7, 2), seed=0)({"image": images, "label": labels})["image"][1::2, 0]
    source = v2.CutMix(alpha=0.7, num_classes=2)
    theirs = torch.stack([source(images[:2], labels[:2])[0][1, 0] for _ in range(COUNT // 2)])
    for a, b in zip(holes(ours), holes(theirs), strict=True):
        assert stats.ks_2samp(a, b).pvalue > 1e-4


def test_augmixs_weights_and_depths():
    drawn = augtta.AugMix(width=3, alpha=0.5).sample(draw_for(COUNT, 9, 9))
    own, first = drawn["weights"].T[:2]
    assert np.allclose(drawn["weights"].sum(1), 1)
    assert stats.kstest(own, stats.beta(0.5, 0.5).cdf).pvalue > 1e-4
    assert stats.kstest(first / (1 - own), stats.beta(0.5, 1).cdf).pvalue > 1e-4  # a Dirichlet's marginal
    assert uniform_whole((drawn["edits"][:, 0] > 0).sum(1), 1, 3)


@pytest.mark.parametrize("op", [augtta.RandAugment(), augtta.TrivialAugment(), augtta.AugMix()], ids=name)
def test_a_policys_edits_go_both_ways_equally_often(op):
    drawn = op.sample(draw_for(20000, 90, 90))
    signed = np.isin(drawn["edits"], [Edit.SHEAR_X, Edit.TRANSLATE_Y, Edit.ROTATE, Edit.CONTRAST])
    amounts = drawn["amounts"][signed & (drawn["amounts"] != 0)]
    assert stats.binomtest(int((amounts > 0).sum()), len(amounts)).pvalue > 1e-4


def test_lighting_mostly_changes_the_brightness():
    """The first principal component of natural colours is grey."""
    shifts = Pipeline(augtta.PCALighting(), seed=0)(torch.full((COUNT, 3, 1, 1), 0.5)).flatten(1)
    assert shifts.T.corrcoef().min() > 0.95
