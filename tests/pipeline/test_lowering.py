"""Fused ops against Kornia itself: pixel by pixel under the same parameters, and in distribution."""

import copy

import cv2
import kornia.augmentation as K
import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import v2

import augtta
from augtta.ops.crops import ResizeRule
from augtta.ops.draw import Draw
from augtta.ops.timm import ResizeKeepRatio, TimmMixup
from augtta.ops.torchvision import ZoomOut
from augtta.pipeline.lowering import lower
from augtta.pipeline.lowering.registry import SPECS
from augtta.plan import stages
from tests.pipeline.cases import COLOUR, GEOMETRY, OWN, POLICIES, name

CASES = GEOMETRY + COLOUR + POLICIES


def against_kornia(op, images, backend):
    got = augtta.Pipeline(op, seed=3, antialias=False, backend=backend)(images)
    want = augtta.Pipeline(op, seed=3, backend="kornia")(images)
    assert got.shape == want.shape
    return (got - want).abs() * 255


@pytest.mark.parametrize("op", CASES, ids=name)
def test_equals_kornia(op, backend, device):
    assert "Kornia" not in augtta.Pipeline(op, antialias=False).explain()
    count = 40 if op in POLICIES and backend != "triton" else 6
    images = torch.randint(10, 240, (count, 3, 23, 29), dtype=torch.uint8, device=device)
    error = against_kornia(op, images, backend)
    if "NEAREST" in str(op.flags.get("resample")):
        assert (error > 0.1).float().mean() < 0.002  # ties
    else:
        assert error.max() <= 0.1


@pytest.mark.parametrize("op", OWN, ids=name)
@pytest.mark.parametrize("backend", ["numba", "triton"])
def test_own_effects_on_each_executor(op, backend, device):
    images = torch.randint(10, 240, (4, 3, 23, 29), dtype=torch.uint8, device=device)
    got, want = (augtta.Pipeline(op, seed=3, backend=own)(images) for own in (backend, "torch"))
    assert want.shape != images.shape or not torch.equal(want, images / 255)
    share = 0.1 if isinstance(op, augtta.JPEG | augtta.CLAHE) else 0  # these round, and ties may go either way
    assert ((got - want).abs() * 255 > 0.1).float().mean() <= share


def test_the_kornia_backend_runs_kornia(monkeypatch):
    monkeypatch.setattr(K.RandomRotation, "apply_transform", lambda self, input, *args, **kwargs: input * 0 + 0.25)
    assert (augtta.Pipeline(K.RandomRotation(9.0, p=1), backend="kornia")(torch.rand(2, 3, 8, 8)) == 0.25).all()


def test_the_table_has_every_lowering():
    ours = {kind for kind, spec in SPECS.items() if spec.lower and spec.lower.__module__.startswith("augtta.")}
    mixing = {augtta.MixUp, augtta.CutMix, TimmMixup, augtta.Mosaic, augtta.CopyPaste}
    looking = {augtta.BoxSafeCrop, augtta.CropAtBox, augtta.CropAtMask, augtta.IoUCrop}
    assert ours - {type(op) for op in CASES + OWN} == {ResizeRule} | mixing | looking  # which need targets


@pytest.mark.parametrize("channels", [1, 5])
@pytest.mark.parametrize(
    "op",
    [
        K.RandomRotation(30.0),
        K.ColorJitter(0.4, 0.4),
        K.RandomGrayscale(p=0.5),
        K.RandomGamma((0.5, 2.0)),
        K.RandomChannelShuffle(),
        K.RandomGaussianNoise(),
        K.RandomGaussianBlur(5, (0.5, 2.0)),
        K.RandomEqualize(),
        K.RandomErasing(),
    ],
    ids=name,
)
def test_other_channel_counts(op, channels):
    assert against_kornia(op, torch.randint(0, 256, (6, channels, 23, 29), dtype=torch.uint8), "auto").max() <= 0.1


def test_quarter_turns(backend, device):
    images = torch.rand(12, 3, 9, 9, device=device)
    assert against_kornia(K.RandomRotation90((-3, 3), p=1), images, backend).max() <= 0.1
    tall = augtta.Pipeline(K.RandomRotation90((1, 1), p=1), backend=backend)(images[..., :5])
    assert torch.equal(tall, images[..., :5].rot90(1, (2, 3)))


def draw_for(count, height, width):
    return Draw(np.random.default_rng(0), np.full((count, 2), (height, width)), 3, np.ones(count, bool))


def same_distribution(ours, theirs):
    ours, theirs = (np.asarray(values, np.float32).reshape(len(values), -1) for values in (ours, theirs))
    return all(stats.ks_2samp(a.round(5), b.round(5)).pvalue > 1e-4 for a, b in zip(ours.T, theirs.T, strict=True))


def drawn_by_kornia(params):
    """The names of the parameters that differ between samples, other than who gets the op."""
    tensors = {key: value for key, value in params.items() if isinstance(value, torch.Tensor) and value.ndim}
    return {key for key, value in tensors.items() if len(value) > 4 and (value != value[0]).any()} - {
        "batch_prob",
        "batch_idx",
    }


KORNIAS = list(
    {name(op): op for op in reversed(GEOMETRY + COLOUR) if type(op).__module__.startswith("kornia")}.values()
)


@pytest.mark.parametrize(
    "op",
    [
        *KORNIAS,
        K.RandomRotation90((0, 3)),
        K.RandomCrop((30, 21), padding=(1, 2), pad_if_needed=True),
        K.RandomResizedCrop((17, 19), scale=(0.95, 1.0), ratio=(0.3, 0.4)),
        K.RandomPerspective(0.3, sampling_method="area_preserving"),
        K.RandomPosterize((1.5, 6.2)),
        K.RandomErasing(ratio=(1.5, 3.0)),
    ],
    ids=name,
)
def test_draws_follow_kornias_distribution(op):
    lowered, theirs = lower(op, draw_for(3000, 23, 29)), op.forward_parameters((3000, 3, 23, 29))
    assert lowered.effects
    assert set(lowered.params) >= drawn_by_kornia(theirs)  # what has none is held to its p below
    for key, value in lowered.params.items():
        ours = value(torch.device("cpu")) if callable(value) else value
        if isinstance(ours, augtta.ImageBatch):
            assert same_distribution(ours.tensor()[:8].flatten(), theirs[key][:8].flatten())
        elif key != "order":
            assert same_distribution(ours, theirs[key]), key


@pytest.mark.parametrize("op", list({name(op): op for op in GEOMETRY + COLOUR + POLICIES}.values()), ids=name)
def test_each_sample_gets_an_op_with_its_probability(op):
    op = copy.deepcopy(op)
    image = torch.randint(10, 240, (3, 23, 29), dtype=torch.uint8)
    pad = K.PadTo((50, 50), pad_value=0.9)  # so that the sizes may differ
    unchanged = augtta.Pipeline(pad)(image)
    shares = []
    for chance in (0.0, 0.3, 1.0):
        op.p, op.p_batch, op.same_on_batch = chance, 1.0, False
        out = augtta.Pipeline(op, pad, seed=0)(image.expand(400, -1, -1, -1))
        shares.append(((out - unchanged).abs().amax((1, 2, 3)) > 1e-4).float().mean().item())
    assert shares[0] == 0
    assert shares[2] > 0.3  # some draws change nothing
    assert stats.binomtest(round(shares[1] * 400), 400, 0.3 * shares[2]).pvalue > 1e-4


@pytest.mark.parametrize("size", [(375, 500), (500, 333)])
def test_resized_crop_draws_torchvisions_boxes(size):
    corners = lower(K.RandomResizedCrop((224, 224)), draw_for(4000, *size)).params["src"]
    ours = np.hstack([corners[:, 0, ::-1], (corners[:, 2] - corners[:, 0] + 1)[:, ::-1]])
    blank = torch.empty(1, *size)
    assert same_distribution(
        ours, [v2.RandomResizedCrop.get_params(blank, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(4000)]
    )


def test_colour_jitter_draws_an_order_for_each_sample():
    orders, counts = np.unique(
        lower(K.ColorJitter(0.4, 0.4, 0.4, 0.1), draw_for(4800, 8, 8)).params["order"], axis=0, return_counts=True
    )
    assert len(orders) == 24
    assert stats.chisquare(counts).pvalue > 1e-3


def test_scale_jitter_covers_its_range_uniformly():
    stage = augtta.ScaleJitterCrop(224).sample(draw_for(20000, 375, 500))["stage"]
    sides, counts = np.unique((375 / stage[:, stages.TERMS + 4]).round(), return_counts=True)
    assert sides.tolist() == list(range(256, 481))
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("coefficients", [(0.4, 0, 0, 0, 0), (-0.3, 0.1, 0, 0, 0.05), (0, 0, 0.05, -0.04, 0)])
def test_lens_equals_opencv(coefficients, backend, device):
    image = cv2.GaussianBlur(np.random.default_rng(0).random((41, 56, 3), np.float32), (0, 0), 2)
    camera = np.array([[56, 0, 27.5], [0, 56, 20], [0, 0, 1]])
    maps = cv2.initUndistortRectifyMap(camera, np.array(coefficients, float), None, camera, (56, 41), cv2.CV_32FC1)
    want = cv2.remap(image, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    op = augtta.LensDistortion(*((c, c) for c in coefficients), padding_mode="replicate", p=1)
    got = augtta.Pipeline(op, backend=backend)(torch.from_numpy(image).permute(2, 0, 1).to(device))
    assert np.abs(got.cpu().permute(1, 2, 0).numpy() - want).max() * 255 < 0.25  # OpenCV may round to 1/32 pixel


@pytest.mark.parametrize("op", [op for op in CASES + OWN if type(op).__module__.startswith("augtta")], ids=name)
def test_own_ops_work_in_a_stock_container(op):
    images, op = torch.rand(4, 3, 24, 30), copy.deepcopy(op)
    op.p = 1.0
    stock = K.AugmentationSequential(op)
    out = stock(images)
    axes = 2 if isinstance(op, augtta.RandomResize | ResizeKeepRatio | ZoomOut) else 4  # they draw sizes
    assert out.shape[:axes] == augtta.Pipeline(op)(images).shape[:axes]
    assert out.shape != images.shape or not torch.equal(out, images)
    assert torch.equal(stock(images, params=stock._params), out)


def test_a_lens_with_a_focal_length_for_each_axis_equals_opencv():
    image = cv2.GaussianBlur(np.random.default_rng(0).random((40, 60, 3), np.float32), (0, 0), 2)
    camera = np.array([[0.5 * 60, 0, 29.5], [0, 1.5 * 40, 19.5], [0, 0, 1]])
    maps = cv2.initUndistortRectifyMap(camera, np.array([-0.2, 0, 0, 0]), None, camera, (60, 40), cv2.CV_32FC1)
    got = augtta.Pipeline(augtta.LensDistortion((-0.2, -0.2), focal=(1.5, 0.5), p=1))(image)
    assert np.abs(got.permute(1, 2, 0).numpy() - cv2.remap(image, *maps, cv2.INTER_LINEAR)).max() * 255 < 0.25


def test_a_centre_crop_pads_a_smaller_image_as_torchvision_does():
    image = torch.rand(3, 4, 6)
    assert torch.equal(augtta.Pipeline(K.CenterCrop(9))(image), v2.CenterCrop(9)(image))
