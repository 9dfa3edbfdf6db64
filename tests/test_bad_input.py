"""Each interface on input that is odd or wrong gives the right result or a clear error."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import augtta
from tests.tta.models import PLAIN, RAW, Calling

GREY = torch.full((2, 3, 40, 50), 0.5)


def pipeline():
    return augtta.Pipeline.load("heavy", size=16, seed=0)


def classify(**options):
    return augtta.TTA(Calling(), **PLAIN | options)


INTERFACES = {
    "Pipeline": lambda x: pipeline()(x),
    "wrap": lambda x: next(iter(augtta.wrap([{"image": x}], pipeline(), "cpu")))["image"],
    "ImageLoader": lambda x: next(iter(augtta.ImageLoader(x, pipeline(), device="cpu"))),
    "TTA": lambda x: classify(adaptive=True)(x),
    "random views": lambda x: classify(views="random:2")(x),
    "stream": lambda x: next(classify().stream(iter([x]))),
    "fit": lambda x: classify().fit(x, [0] * len(x))(x),
    "windows": lambda x: augtta.TTA(nn.Identity(), "multiscale", task="segmentation", window=16, **RAW)(x),
}
BAD = {
    "no images": (GREY[:0], "empty"),
    "no pixels": (GREY[..., :0], "no pixels"),
    "HWC": (GREY.permute(0, 2, 3, 1), r"looks like \(H,W,C\)"),
    "to 255": (GREY * 255, "divide by 255"),
    "normalised": (GREY - torch.arange(50), "normalized=True"),
    "NaN": (GREY.index_fill(3, torch.tensor(7), torch.nan), "NaN"),
    "infinite": (GREY.index_fill(3, torch.tensor(7), -torch.inf), r"\[0, 1\]"),
    "int64": (GREY.long(), "uint8, uint16 or floats"),
    "oversized": (torch.zeros((), dtype=torch.uint8).expand(1, 3, 2, 2**20 + 1), "above the limit"),
}


@pytest.mark.parametrize("case", BAD)
@pytest.mark.parametrize("interface", INTERFACES)
def test_a_clear_error(interface, case):
    with pytest.raises((ValueError, TypeError), match=BAD[case][1]):
        INTERFACES[interface](BAD[case][0])


@pytest.mark.parametrize("size", [(1, 1), (1, 70), (9, 1)])
@pytest.mark.parametrize("interface", INTERFACES)
def test_images_of_one_pixel_or_one_line(interface, size):
    got, want = (INTERFACES[interface](torch.full((2, 3, *own), 0.5)) for own in (size, (40, 50)))
    if interface == "windows":
        want = torch.full((2, 3, *size), 0.5)
    elif interface in ("Pipeline", "wrap", "ImageLoader"):  # the draws depend on the size; the middle does not show it
        got, want = got[..., 8, 8], want[..., 8, 8]
    torch.testing.assert_close(got, want, atol=1e-3, rtol=0)


@pytest.mark.parametrize("preset", augtta.presets())
def test_each_preset_reads_nothing_around_a_tiny_image(preset):
    results = []
    for around in (0, 255):
        canvas = torch.full((2, 1 if preset == "mnist" else 3, 9, 9), around, dtype=torch.uint8)
        canvas[..., 4, 4] = 90
        results.append(augtta.Pipeline.load(preset, size=8, seed=0)(canvas[..., 4:5, 4:5].expand(-1, -1, 8, 8)))
    assert torch.equal(*results)
    assert results[0].isfinite().all()


@pytest.mark.parametrize("preset", augtta.presets())
def test_each_preset_survives_copies_and_threads(preset):
    images = torch.rand(3, 1 if preset == "mnist" else 3, 40, 50)
    aug = augtta.Pipeline.load(preset, size=16, seed=0)
    aug(images)
    twins = pickle.loads(pickle.dumps(aug)), copy.deepcopy(aug)
    want = sorted(aug(images).numpy().tobytes() for _ in range(6))
    for twin in twins:
        with ThreadPoolExecutor(3) as pool:
            assert sorted(own.numpy().tobytes() for own in pool.map(twin, [images] * 6)) == want
