import pytest
import torch
from torch import nn

from augtta import TTA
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
        ({"window": 16}, "per-pixel"),
        ({"task": "segmentation"}, "not both"),
        ({"task": "detection", "merge": "probs"}, "wbf or nms"),
        ({"noise_samples": 0}, "noise_samples must be"),
        ({"precision": "half"}, "precision must be"),
        ({"adaptive": -1}, "threshold must be"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(ValueError, match=message):
        TTA(Calling(brightest), **PLAIN | options)(smooth(1, 40, 40))
