"""Intervals, paired tests and mAP against independent computations."""

import numpy as np
import pytest
import torch
from scipy import stats

from augtta.data.samples import read_sample
from augtta.data.sources import read_source
from augtta.evaluation import coco, jackknife


def figure(function, *columns):
    parts = [function(*(own[rows] for own in columns)) for rows in jackknife.samples(len(columns[0]))]
    return jackknife.Figure(function(*columns), np.array(parts))


def auc(scores, truth):
    return 100 * np.mean(scores[truth][:, None] > scores[~truth])


def test_a_means_interval_and_test_are_students():
    before, after = np.random.default_rng(0).normal(50, 2, (2, 30)) + np.array([[0], [0.5]])
    old, new = figure(np.mean, before), figure(np.mean, after)
    assert new.interval((0, 100)) == pytest.approx(stats.ttest_1samp(after, 0).confidence_interval(), abs=0.01)
    assert new.chance(old) == pytest.approx(stats.ttest_rel(after, before).pvalue, abs=0.02)
    assert new.chance(old, 1) == pytest.approx(stats.ttest_rel(after, before, alternative="greater").pvalue, abs=0.01)


def test_a_few_images_that_moved_prove_no_more_than_as_many_coins():
    before = np.full(40, 50.0)
    assert figure(np.mean, before + (np.arange(40) < 4)).chance(figure(np.mean, before)) == pytest.approx(
        1 / 8, abs=0.01
    )
    assert figure(np.mean, before).interval((0, 100)) is None


def test_intervals_cover_the_true_auc_and_equal_models_seldom_differ(monkeypatch):
    monkeypatch.setattr(jackknife, "_SIGN_DRAWS", 500)
    rng, truth = np.random.default_rng(0), np.arange(100) % 2 == 0
    covered = differing = 0
    for _ in range(200):
        common = 2 * truth + 0.8 * rng.normal(size=100)
        first, second = (figure(auc, common + 0.6 * rng.normal(size=100), truth) for _ in range(2))
        low, high = first.interval((0, 100))
        covered += low < 100 * stats.norm.cdf(2**0.5) < high
        differing += first.chance(second) < 0.05
    assert 182 <= covered <= 198
    assert 2 <= differing <= 18


def test_map_is_torchmetrics_on_cocos_boxes(data):
    from torchmetrics.detection import MeanAveragePrecision

    source, rng = read_source(data / "coco" / "images", boxes=data / "coco" / "boxes"), np.random.default_rng(0)
    truths, founds = [], []
    for index in range(len(source)):
        sample = read_sample(source, index)
        boxes, labels = sample["boxes"].numpy(), sample["box_labels"].numpy()
        crowds = 1 * (rng.random(len(boxes)) < 0.05)
        truths.append({"boxes": boxes, "labels": labels, "iscrowd": crowds, "area": sample["area"].numpy()})
        rows = rng.integers(max(len(boxes), 1), size=len(boxes) * (20 if index == 0 else 2))
        moved = boxes[rows] + rng.normal(0, 0.08, (len(rows), 4)) * np.tile(boxes[rows, 2:] - boxes[rows, :2], 2)
        guesses = np.where(rng.random(len(rows)) < 0.3, 0, labels[rows])
        founds.append(
            {"boxes": np.float32(moved), "labels": guesses, "scores": np.float32(rng.random(len(rows)).round(2))}
        )
    metric = MeanAveragePrecision()
    metric.warn_on_many_detections = False
    metric.update(
        *([{key: torch.tensor(value) for key, value in own.items()} for own in side] for side in (founds, truths))
    )
    want = metric.compute()
    table = np.stack(list(coco.average_precisions(coco.pooled(list(map(coco.match, founds, truths)))).values()))
    got = [*np.nanmean(table.mean(2), 0), np.nanmean(table[:, 0, 0])]
    assert got == pytest.approx([100 * float(want[key]) for key in (*coco.SIZES, "map_50")], rel=1e-3)
