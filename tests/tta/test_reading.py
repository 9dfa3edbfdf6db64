"""Outputs are read by what the model is, or refused."""

import collections
import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.nn import functional

from augtta import TTA, Ensemble
from tests.tta.models import PLAIN, RAW, Calling, noise, small_net

PIXEL = {"views": "center", "normalized": True}


def as_images(rows):
    return torch.tensor(rows).view(len(rows), -1, 1, 1)


@pytest.mark.parametrize("mates", [[], [[3.0, -1.0]], [[0.3, 0.7]]])
def test_logits_that_sum_to_one_get_their_softmax_whatever_their_mates(mates):
    images, want = as_images([[0.9, 0.1], *mates]), torch.tensor([0.9, 0.1]).softmax(0)
    torch.testing.assert_close(TTA(nn.Flatten(), **PIXEL)(images)[0], want)
    torch.testing.assert_close(Ensemble([nn.Flatten()])(images)[0], want)
    maps = TTA(nn.Identity(), task="segmentation", activation="softmax", **PIXEL)(images)
    torch.testing.assert_close(maps[0].flatten(), want)


def test_a_model_that_gives_probabilities_only_at_times_is_refused():
    model = Calling(lambda x: torch.where(x.flatten(1)[:, :1] > 5, x.flatten(1), x.flatten(1).softmax(1)))
    tta = TTA(model, **PIXEL)
    torch.testing.assert_close(tta(as_images([[2.0, 0.0]]))[0], torch.tensor([2.0, 0.0]).softmax(0))
    with pytest.raises(ValueError, match="for some images and not for others"):
        tta(as_images([[9.0, 0.0]]))


def test_a_softmax_that_is_added_or_taken_away_later_is_noticed():
    net, images = small_net(), noise(3, 3, 40, 40)
    tta = TTA(net, **PLAIN)
    want = tta(images)
    net.append(nn.Softmax(1))
    torch.testing.assert_close(tta(images), want)
    del net[-1]
    torch.testing.assert_close(tta(images), want)


class WithFeatures(nn.Module):
    def __init__(self, shape, features, classes):
        super().__init__()
        self.shape, self.body, self.head = shape, nn.Linear(3, features), nn.Linear(features, classes)

    def forward(self, x):
        features = self.body(x.mean((2, 3)))
        return self.shape(features, self.head(features))


@pytest.mark.parametrize("task", ["classification", "multilabel"])
@pytest.mark.parametrize(("features", "classes"), [(16, 3), (3, 16)])
@pytest.mark.parametrize(
    ("shape", "output"),
    [
        (lambda *both: both, 1),
        (lambda *both: both, -1),
        (collections.namedtuple("Pair", "features scores"), "scores"),
        (lambda features, scores: {"features": features, "scores": scores}, "scores"),
    ],
)
def test_features_before_logits(shape, output, features, classes, task):
    model, images = WithFeatures(shape, features, classes), noise(2, 3, 40, 40)
    with pytest.raises(ValueError, match="output="):
        TTA(model, task=task, **PLAIN)(images)
    got = TTA(model, task=task, output=output, **PLAIN).predict(images).probs
    for other in (lambda features, scores: scores, lambda features, scores: (scores, features)):
        model.shape = other
        torch.testing.assert_close(TTA(model, task=task, **PLAIN).predict(images).probs, got)


def test_an_output_that_is_not_there():
    with pytest.raises(ValueError, match="output=2 is not among"):
        TTA(WithFeatures(lambda *both: both, 4, 2), output=2, **PLAIN)(noise(1, 3, 40, 40))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.zeros(len(x), 100, 19), "like a table"),
        (lambda x: functional.interpolate(x, size=(64, 64)), "whole factor"),
    ],
)
def test_maps_that_would_be_misread(function, message):
    with pytest.raises(ValueError, match=message):
        TTA(Calling(function), task="segmentation", **RAW)(noise(1, 3, 32, 48))


def test_a_model_may_enlarge_a_shrunk_view_to_the_image():
    model = Calling(lambda x: functional.interpolate(x, scale_factor=2))
    assert TTA(model, task="segmentation", resize=16, **RAW)(noise(1, 3, 32, 48)).shape == (1, 3, 32, 48)


@pytest.mark.filterwarnings("ignore")
def test_tracing_is_refused():
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit.trace(TTA(small_net(), **PLAIN), noise(1, 3, 40, 40))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "observer",
    [quantization.FakeQuantize, quantization.FusedMovingAvgObsFakeQuantize, quantization.HistogramObserver],
)
def test_quantisation_observers_learn_nothing(observer):
    net = nn.Sequential(observer(), small_net()).eval()
    net(torch.rand(2, 3, 28, 28) / 4)
    before = copy.deepcopy(net.state_dict())
    TTA(net, **PLAIN)(noise(2, 3, 40, 40))
    torch.testing.assert_close(net.state_dict(), before, atol=0, rtol=0)
    net(torch.rand(2, 3, 28, 28))  # and they go on observing for their owner
    assert any(not torch.equal(value, before[key]) for key, value in net.state_dict().items())


def test_a_stream_copies_the_arrays_and_lists_that_come_with_its_images():
    image, label, names = np.zeros((1, 4, 4, 3), np.float32), np.zeros(1, int), [""]

    def batches():
        for value in range(4):
            image[:], label[:], names[:] = value, value, [str(value)]
            yield image, label, {"names": names}

    results = TTA(Calling(), "hflip", task="regression", normalized=True).stream(batches())
    got = [(mean[0, 0].item(), own.item(), more["names"]) for mean, own, more in results]
    assert got == [(value, value, [str(value)]) for value in range(4)]


def test_a_stream_reads_few_large_frames_ahead():
    frame, read = torch.zeros(1, 3, 2160, 3840, dtype=torch.uint8), []
    frames = (read.append(number) or frame for number in range(100))
    next(TTA(Calling(), "center", **PLAIN).stream(frames))
    assert len(read) * frame.nbytes < 200e6


def test_a_binary_model_has_one_output():
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2))
    with pytest.raises(ValueError, match="one output, but this one has 2"):
        TTA(model, "center", task="binary", size=4, mean=0, std=1)(torch.rand(1, 3, 4, 4))
