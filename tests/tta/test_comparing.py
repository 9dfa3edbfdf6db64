"""Several policies in one run, and the logits of all views."""

import dataclasses

import pytest
import torch
from torch import nn

from augtta import TTA, Ensemble, Policy, Views
from tests.tta.models import PLAIN, RAW, Calling, brightest, noise, small_net, smooth


def test_policies_share_their_views():
    images, model = smooth(6, 40, 50), Calling(brightest)
    policies = ["center", "hflip", Policy(("flips",), merge="logits"), Policy(("flips",), threshold=0.5)]
    batches = list(TTA(model, **PLAIN).compare(zip(images.split(4), "ab", strict=True), policies))
    assert [(comparison.cost, name) for comparison, name in batches] == [(16, "a"), (8, "b")]
    assert sum(map(len, model.seen)) == 24
    for number, policy in enumerate(policies):
        got = torch.cat([comparison.results[number] for comparison, _ in batches])
        torch.testing.assert_close(got, TTA(model, policy, **PLAIN)(images))


@pytest.mark.parametrize("predict", [False, True])
def test_policies_in_a_spatial_task(predict):
    net, images, policies = nn.Conv2d(3, 2, 3, padding=1), [noise(3, 9, 12), noise(3, 7, 5)], ["center", "d4"]
    (comparison,) = TTA(net, task="segmentation", **RAW).compare([images], policies, predict)
    assert comparison.cost == 2 * 8
    for got, policy in zip(comparison.results, policies, strict=True):
        want = TTA(net, policy, task="segmentation", **RAW)(images)
        torch.testing.assert_close(got.mean if predict else got, want)


@pytest.mark.parametrize("policies", ["hflip", []])
def test_policies_come_in_a_list(policies):
    with pytest.raises(ValueError, match="policies must be a list"):
        next(TTA(Calling(), **PLAIN).compare([noise(1, 3, 40, 40)], policies))


def test_the_logits_of_each_view_and_member():
    images, nets = torch.rand(5, 3, 28, 28), [small_net().eval(), small_net().eval()]
    tta = TTA(Ensemble(nets, [3, 1]), "center", adaptive=True, normalized=True)
    found = tta.view_logits([(images[:3], "a"), (images[3:], "b")], "flips")
    flipped = [images, images.flip(3), images.flip(2), images.flip(2, 3)]
    want = torch.stack([torch.stack([net(flipped[view]) for net in nets], 1) for view in found.views], 1)
    torch.testing.assert_close(found.logits, want)
    assert not found.logits.requires_grad
    assert (found.costs.unique().tolist(), found.shares.tolist(), found.extras) == ([2], [0.75, 0.25], ["a", "b"])


def test_a_policy_is_fitted_and_costed_without_the_model():
    images, labels = smooth(60, 40, 50), torch.arange(60) % 3
    views = [Views(crops=crop) for crop in ("center", "top_left", "bottom_right", "top_right")]
    chosen = TTA(Calling(brightest), views, **PLAIN).view_logits(images).select([3, 0, 1])
    tta = TTA(Calling(brightest), [views[3], views[0], views[1]], merge="logits", **PLAIN)
    assert chosen.fit(tta.policy, labels).weights == pytest.approx(tta.fit(images, labels).policy.weights, abs=1e-3)
    assert chosen.mean_cost(tta.policy) == 3
    tta.policy = dataclasses.replace(tta.policy, threshold=0.5)
    assert 1 < chosen.mean_cost(tta.policy) == pytest.approx(float(tta.predict(images).cost.mean()))
