"""The operators that an export records, run eagerly on many sizes and held to the executors."""

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from torch import nn
from torchvision.transforms import v2

import augtta
from augtta import TTA, Ensemble, Pipeline, Policy, Views, set_preprocessing
from augtta.graphs.sizes import Sizes
from augtta.models.preprocessing import Preprocessing
from augtta.pipeline import exporting as pipeline_exporting
from augtta.plan.recording import Recording
from augtta.plan.symbolic import unknown_sizes
from augtta.tta import exporting as tta_exporting
from tests.tta.models import PLAIN, RAW, Calling, noise, small_net

SIZES = [(37, 55), (64, 32), (45, 45), (9, 130), (101, 74)]
MIRRORED = ("none", "horizontal")


class UnknownSizes(Sizes):
    """As for dynamic shapes: nothing is worked out beforehand."""

    def __init__(self, images):
        super().__init__(images)
        self.of_images = unknown_sizes(Recording())


@pytest.fixture(autouse=True)
def _dynamic(monkeypatch):
    for module in (pipeline_exporting, tta_exporting):
        monkeypatch.setattr(module, "Sizes", UnknownSizes)


def recorded(tta, images):
    with torch.no_grad():
        return tta_exporting.in_graph(images, tta._schedule, tta._task, tta._runner)


def conv(channels=4, stride=2):
    return nn.Conv2d(3, channels, 3, stride, 1)


def pooling():
    return nn.Sequential(conv(), nn.Tanh(), nn.AdaptiveAvgPool2d(2), nn.Flatten())


def carrying(**values):
    net = small_net()
    net.preprocessing = Preprocessing(mean=(0.2, 0.4, 0.6), std=(0.5,), **values)
    return net


def limited(net):
    net.preprocessing = Preprocessing(resize=(40, 40), mean=(0.5,), std=(0.5,), longest=64, multiple=8)
    return net


def with_more(net):
    return Calling(lambda x: {"out": net(x), "aux": net(x)[:, :1] * 2, "flat": net(x)[:, 0], "mean": x.mean((2, 3))})


def segmenter(net, views="hflip", **options):
    return TTA(net, views, task="segmentation", **RAW, **options)


TTAS = {
    "10crop": lambda: TTA(small_net(), "10crop", **PLAIN),
    "multiscale": lambda: TTA(small_net(), "multiscale", interpolation="bicubic", merge="geometric", **PLAIN),
    "d4": lambda: TTA(small_net(), "d4", interpolation="nearest", classes=[1, 3], **PLAIN),
    "dense": lambda: TTA(pooling(), ["dense", "center@36"], merge="logits", **PLAIN),
    "squash": lambda: TTA(small_net(), "5crop", **PLAIN | {"resize": (40, 33)}),
    "border": lambda: TTA(carrying(size=(28, 28), resize=(30, 30), border=True), "flips"),
    "oblong": lambda: TTA(carrying(size=(28, 30), resize=(32, 35)), "hflip"),
    "probabilities": lambda: TTA(nn.Sequential(small_net(), nn.Softmax(1)), "hflip", merge="vote", **PLAIN),
    "tuned": lambda: TTA(small_net(), Policy(("center", "flips"), (5, 1, 2, 3, 4), "learned", 1.7), **PLAIN),
    "ensemble": lambda: TTA(
        Ensemble(
            [
                set_preprocessing(small_net(), **PLAIN),
                set_preprocessing(nn.Sequential(pooling(), nn.Linear(16, 5)), size=16, resize=20, mean=0.5, std=0.2),
            ],
            [3, 1],
        )
    ),
    "multilabel": lambda: TTA(small_net(), "hflip", task="multilabel", activation="sigmoid", **PLAIN),
    "embedding": lambda: TTA(small_net(), "hflip", task="embedding", **PLAIN),
    "tuple": lambda: TTA(Calling(lambda x: (x.mean(3), x.amax(2))), "5crop", task="regression", **PLAIN),
    "maps": lambda: segmenter(with_more(conv()), "d4", activation="softmax"),
    "scaled maps": lambda: segmenter(conv(), Views(scales=(1, 1.1, 0.5), flips=MIRRORED, turns=(0, 1)), pad_to=16),
    "resized maps": lambda: segmenter(conv(), "multiscale", resize=24),
    "limited maps": lambda: TTA(limited(conv()), "multiscale", task="segmentation"),
    "a policy's windows": lambda: segmenter(conv(), Policy(("hflip",), window=(32, 32))),
    "cropped maps": lambda: segmenter(conv(), "10crop", size=24),
    "shares of maps": lambda: segmenter(conv(), ["5crop", "hflip"], pad_to=8),
    "windows": lambda: segmenter(with_more(conv()), Views(flips=MIRRORED, turns=(0, 1)), window=(24, 40), overlap=0.5),
    "enlarged": lambda: segmenter(nn.Sequential(conv(8, 1), nn.PixelShuffle(2)), "d4", window=32),
    "heatmaps": lambda: TTA(conv(), "hflip", task="heatmaps", flip_pairs=[(0, 2)], **RAW),
}


@pytest.mark.parametrize("name", TTAS)
def test_tta(name):
    tta = TTAS[name]()
    for count, size in zip([1, 2, 3, 1, 2], SIZES, strict=True):
        images = noise(count, 3, *size)
        torch.testing.assert_close(recorded(tta, images), tta(images), atol=2e-5, rtol=0)


def test_grey_normalised_and_deep_images():
    rgb = TTA(small_net(), size=28, resize=32, mean=(0.1, 0.2, 0.3), std=0.5)
    normalised = TTA(small_net(), "hflip", size=28, resize=32, normalized=True)
    deep = torch.randint(0, 2**16, (2, 3, 40, 50)).to(torch.uint16)
    cases = [(rgb, noise(2, 1, 40, 50)), (rgb, deep), *((normalised, torch.randn(2, 3, 28, w)) for w in (28, 29))]
    for tta, images in cases:
        torch.testing.assert_close(recorded(tta, images), tta(images), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TTA(small_net(), adaptive=True, **PLAIN), "adaptive=False"),
        (lambda: TTA(small_net(), noise_samples=2, **PLAIN), "Noise"),
        (lambda: TTA(small_net(), "random:2", **PLAIN), "random views"),
        (lambda: TTA(small_net(), merge="learned", **PLAIN), "no weights yet"),
        (lambda: TTA(small_net(), "center", size=28, **RAW), "Pass resize="),
        (lambda: TTA(conv(), task="detection", **RAW), "Boxes"),
        (lambda: TTA(conv(), task="heatmaps", **RAW), "flip_pairs"),
        (lambda: segmenter(conv(), Views(crops="top_left")), "unseen"),
        (lambda: segmenter(pooling()), r"\(B,K,h,w\)"),
        (lambda: segmenter(nn.Upsample(scale_factor=1.5)), "whole factor"),
        (lambda: segmenter(nn.Upsample(scale_factor=2), resize=16), "without size="),
    ],
)
def test_tta_refuses(make, message):
    with pytest.raises(ValueError, match=message):
        recorded(make(), noise(2, 3, 40, 50))


def converted(*ops):
    return Pipeline.convert(v2.Compose([*ops, v2.ToDtype(torch.float32, scale=True)])).for_testing()


PIPELINES = {
    **{name: lambda name=name: Pipeline.load(name, size=24).for_testing() for name in augtta.presets()},
    "two resizes": lambda: converted(v2.Resize(50), v2.RandomResizedCrop(24, interpolation=3)),
    "capped": lambda: converted(v2.Resize(40, max_size=60)),
    "crop, resize": lambda: converted(v2.CenterCrop(40), v2.Resize((17, 23))),
    "pad, resize": lambda: converted(v2.Pad(5, fill=100), v2.Resize(20)),
    "resize, pad, resize": lambda: converted(v2.Resize(30), v2.Pad(4, padding_mode="reflect"), v2.Resize((50, 20))),
    "nearest": lambda: converted(v2.Resize(21, interpolation=v2.InterpolationMode.NEAREST_EXACT)),
    "multiple": lambda: Pipeline(augtta.RandomResize(30, max_size=50), augtta.Pad(multiple=16, fill=(0.1, 0.5, 0.9))),
    "sharp": lambda: Pipeline(augtta.Pad(3, fill=0.5), K.Resize((30, 20), resample="bicubic"), antialias=False),
    "corners": lambda: Pipeline(K.Resize((30, 20), align_corners=True), antialias=False),
    "colours": lambda: Pipeline(K.RandomInvert(p=1.0), K.RandomGrayscale(p=1.0), K.RandomAutoContrast(p=1.0)),
    "a module": lambda: Pipeline(K.Resize(20), nn.AvgPool2d(2), K.CenterCrop(8), K.Normalize(0.5, 0.25)),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(name):
    pipeline = PIPELINES[name]()
    for size in SIZES:
        images = noise(2, 1 if name == "mnist" else 3, *size)
        torch.testing.assert_close(pipeline._exported(images), pipeline(images), atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Pipeline.load("standard"), "for_testing"),
        (lambda: Pipeline(K.RandomHorizontalFlip(p=0.005, same_on_batch=True)), "for_testing"),
        (lambda: Pipeline(K.RandomGaussianNoise(p=1.0)), "for_testing"),
        (lambda: Pipeline(K.RandomRotation((30.0, 30.0), p=1.0)), "only resizes"),
        (lambda: Pipeline.convert(v2.Compose([v2.Lambda(torch.clone)])), "own library"),
    ],
)
def test_a_pipeline_refuses(make, message):
    with pytest.raises(ValueError, match=message):
        make()._exported(noise(2, 3, 40, 50))


def test_lengths_are_those_of_numpy():
    def lengths(sizes):
        rounded = np.rint(sizes * 3 / 2), np.trunc((sizes - 20) / 3), np.floor((sizes - 20) / 3), np.ceil(sizes / 8)
        return np.concatenate([*rounded, np.where(sizes <= 17, sizes, 5), np.where(sizes == 9, 1, sizes)], 1)[0]

    for height in range(1, 40):
        sizes = UnknownSizes(torch.empty(1, 1, height, 41 - height))
        wanted = lengths(np.array([[height, 41 - height]])).tolist()
        assert [sizes.whole(length) for length in lengths(sizes.of_images)] == wanted
