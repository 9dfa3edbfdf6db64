import types

import pytest
import timm
import torch
from torch import nn

from augtta import TTA, Ensemble
from tests.tta.models import PLAIN, Calling, brightest, noise, smooth

SQUARE = {"size": 8, "mean": 0, "std": 1}


@pytest.fixture
def case():
    """Images, a linear model, and its (8,B,5) outputs for the flips and turns."""
    images, net = torch.rand(6, 3, 8, 8), nn.Sequential(nn.Flatten(), nn.Linear(192, 5)).requires_grad_(False)
    net[1].weight *= 10
    views = [own.rot90(turns, (2, 3)) for own in (images, images.flip(3)) for turns in range(4)]
    return images, net, torch.stack([net(view) for view in views])


def test_geometric_mean_and_vote(case):
    images, net, logits = case
    product = logits.double().softmax(2).prod(0) ** (1 / 8)
    got = TTA(net, "d4", merge="geometric", **SQUARE)(images)
    torch.testing.assert_close(got, (product / product.sum(1, keepdim=True)).float())
    votes = nn.functional.one_hot(logits.argmax(2), 5).float().mean(0)
    got = TTA(net, "d4", merge="vote", **SQUARE)(images)
    torch.testing.assert_close(got, votes, atol=1e-4, rtol=0)
    tied = votes == votes.amax(1, keepdim=True)
    assert torch.equal(got.argmax(1), (logits.softmax(2).mean(0) * tied).argmax(1))


def test_the_geometric_mean_of_negative_logits_keeps_the_class():
    model = Calling(lambda x: torch.tensor([-2.0, 1.0]).half().expand(len(x), 2))
    got = TTA(model, merge="geometric", **PLAIN)(noise(3, 40, 40))
    torch.testing.assert_close(got, torch.tensor([-2.0, 1.0]).softmax(0))


def test_multilabel(case):
    images, net, logits = case
    want = {
        "probs": logits.sigmoid().mean(0),
        "logits": logits.mean(0).sigmoid(),
        "geometric": logits.sigmoid().prod(0) ** (1 / 8),
    }
    ending = nn.Sequential(net, nn.Sigmoid())
    for merge, probs in want.items():
        torch.testing.assert_close(TTA(net, "d4", task="multilabel", merge=merge, **SQUARE)(images), probs)
        got = TTA(ending, "d4", task="multilabel", merge=merge, activation="none", **SQUARE)(images)
        torch.testing.assert_close(got, probs, atol=1e-4, rtol=0)
    result = TTA(net, "d4", task="multilabel", **SQUARE).predict(images)
    torch.testing.assert_close(result.entropy, torch.distributions.Bernoulli(want["probs"]).entropy())
    with pytest.raises(ValueError, match="if they are probabilities"):
        TTA(ending, "d4", task="multilabel", **SQUARE)(images)


def test_regression_and_embeddings(case):
    images, net, values = case
    shifted = Calling(lambda x: net(x)[:, 0] + 1000)
    result = TTA(shifted, "d4", task="regression", **SQUARE).predict(images)
    torch.testing.assert_close(result.mean, values[..., 0].mean(0) + 1000)
    torch.testing.assert_close(result.std, values[..., 0].std(0, correction=0), atol=1e-3, rtol=0)
    unit = nn.functional.normalize(nn.functional.normalize(values, dim=2).mean(0))
    torch.testing.assert_close(TTA(net, "d4", task="embedding", **SQUARE)(images), unit)
    torch.testing.assert_close(TTA(net, "d4", task="embedding", activation="none", **SQUARE)(images), values.mean(0))


@pytest.mark.parametrize("merge", ["learned", "probs"])
def test_learned_weights_find_the_view_and_temperature_that_made_the_labels(merge):
    images, net = torch.rand(3000, 3, 8, 8) - 0.5, nn.Sequential(nn.Flatten(), nn.Linear(192, 5, bias=False))
    net[1].weight.data *= 30
    labels = torch.distributions.Categorical(logits=net(images.flip(3)) / 2).sample()
    tta = TTA(net, "hflip", merge=merge, normalized=True)
    if merge == "learned":
        with pytest.raises(ValueError, match="no weights yet"):
            tta(images)
    policy = tta.fit(images, labels).policy
    assert policy.weights[1] > 0.95
    assert policy.temperature == pytest.approx(2, rel=0.1)
    assert net[1].weight.grad is None
    with torch.inference_mode():
        batches = zip(images.split(700), labels.split(700), strict=True)
        assert tta.fit(batches).policy.weights == pytest.approx(policy.weights, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "segment"}, "task must be one of"),
        ({"task": "regression", "merge": "vote"}, "merged by their mean"),
        ({"task": "multilabel", "adaptive": True}, "Early exit is for classification"),
        ({"activation": "sigmoid"}, "activation must be"),
        ({"window": 16}, "maps and boxes"),
        ({"task": "segmentation"}, "not both"),
        ({"task": "detection", "merge": "probs"}, "wbf or nms"),
        ({"noise_samples": 0}, "noise_samples must be"),
        ({"precision": "half"}, "precision must be"),
        ({"batch_size": 2.5}, "whole number"),
        ({"classes": torch.tensor([False, True, True])}, "indices"),
        ({"adaptive": -1}, "threshold must be"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        TTA(Calling(brightest), **PLAIN | options)(smooth(1, 40, 40))


def test_the_main_entry_depends_on_the_task():
    model, images = Calling(lambda x: {"scores": x.mean((2, 3)), "pooler_output": x[:, 0, 0]}), torch.rand(2, 3, 8, 8)
    assert TTA(model, "center", **SQUARE).predict(images).probs.shape == (2, 3)
    assert TTA(model, "center", task="embedding", **SQUARE).predict(images).mean.shape == (2, 8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_probabilities_are_known_beside_a_nan_and_after_rounding(dtype):
    probs = (5 * torch.randn(40, 7)).softmax(1).to(dtype).float()
    probs[0] = torch.nan
    got = TTA(Calling(lambda x: probs), "center", **SQUARE)(torch.rand(40, 3, 8, 8))
    torch.testing.assert_close(got[1:], probs[1:] / probs[1:].sum(1, keepdim=True))


def test_each_member_must_show_that_it_returns_logits(case):
    images, net, _ = case
    with pytest.raises(ValueError, match="if they are probabilities"):
        TTA(Ensemble([net, nn.Sequential(net, nn.Sigmoid())]), "d4", task="multilabel", **SQUARE)(images)


def test_a_model_that_says_it_is_no_classifier():
    with pytest.raises(ValueError, match='task="embedding"'):
        TTA(timm.create_model("test_resnet", num_classes=0))
    model = Calling()
    model.config = types.SimpleNamespace(problem_type="multi_label_classification")
    with pytest.raises(ValueError, match='task="multilabel"'):
        TTA(model, **PLAIN)


def test_what_fit_takes(case):
    images, net, _ = case
    labels, tta = torch.arange(6) % 3, TTA(net, "hflip", classes=[0, 1, 2], **SQUARE)
    want = tta.fit(images, labels).policy
    for given in [(images, labels), (list(images), labels), [(images, labels)], [{"image": images, "label": labels}]]:
        assert tta.fit(given).policy == want
    for given, message in [
        (([(images, labels)], labels), "or else a loader"),
        (([], []), "or else a loader"),
        ((images, labels + 0.7), "integer label"),
        ((images, labels + 1), "not among classes"),
    ]:
        with pytest.raises(ValueError, match=message):
            tta.fit(*given)
    assert TTA(net, "hflip", adaptive=0, **SQUARE).policy.threshold is None
