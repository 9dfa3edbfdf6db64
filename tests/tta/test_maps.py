import types

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from augtta import TTA, Ensemble, Views
from tests.tta.models import RAW, Calling, noise

SIZES = [(37, 53), (64, 21), (5, 9), (1, 1)]
ALL_TURNS = {"flips": ("none", "horizontal"), "turns": range(4)}


def segment(model, views=None, **options):
    return TTA(model, views, task="segmentation", **RAW | options)


def ramps(height, width):
    y, x = torch.meshgrid(*((torch.arange(side) + 0.5) / side for side in (height, width)), indexing="ij")
    return torch.stack([y, x, (x + 1 - y) / 2])


@pytest.mark.parametrize(
    "options", [{}, {"pad_to": 32}, {"window": 16}, {"window": (12, 40), "overlap": 0.5, "pad_to": 8}]
)
@pytest.mark.parametrize("views", ["center", "hflip", "vflip", "flips", "d4", "5crop", "10crop"])
def test_a_model_that_returns_its_input_gives_it_back(views, options):
    images = [torch.rand(3, *size) for size in SIZES + SIZES[-1:]]
    torch.testing.assert_close(segment(nn.Identity(), views, batch_size=5, **options)(images), images)


def test_so_it_does_on_each_backend(backend, device):
    images = noise(2, 3, 13, 21).to(device)
    got = segment(nn.Identity(), "d4", window=(8, 32), backend=backend)(images)
    torch.testing.assert_close(got, images / 255)


@pytest.mark.parametrize("stride", [1, 2, 4])
@pytest.mark.parametrize("options", [{}, {"window": 48}, {"pad_to": 16}, {"size": 96}, {"resize": 80}])
@pytest.mark.parametrize("views", ["multiscale", Views(scales=(0.63, 1.37), crops="five", **ALL_TURNS)])
def test_scales_and_strides_put_each_pixel_back_in_its_place(views, options, stride):
    """Filters keep a ramp as it is, away from the edges; half a pixel's shift would show as 0.004."""
    image = ramps(97, 131)
    model = Calling(lambda x: F.interpolate(x, [-(-side // stride) for side in x.shape[2:]], mode="bilinear"))
    error = (segment(model, views, **options)(image) - image)[:, 12:-12, 12:-12].abs()
    assert error.mean() < 1e-3
    assert error.max() < (3e-3 if stride == 1 or views == "multiscale" else 2e-2)  # a crop's edge is an edge too


def test_d4_equals_ttachs():
    ttach = pytest.importorskip("ttach")
    net, images = (
        nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, 2, 5, padding=2)),
        torch.randn(3, 3, 27, 41),
    )
    want = ttach.SegmentationTTAWrapper(net, ttach.aliases.d4_transform())(images)
    torch.testing.assert_close(TTA(net, "d4", task="segmentation", normalized=True)(images), want)


def test_padding_stays_at_the_bottom_and_right():
    model = Calling(lambda x: x)
    segment(model, "hflip", pad_to=16)(image := torch.rand(3, 10, 10))
    assert torch.equal(model.seen[0], F.pad(torch.stack([image, image.flip(2)]), (0, 6, 0, 6), "replicate"))


def test_windows_have_the_models_size_and_blend_without_seams():
    model = Calling(lambda x: x.mean((2, 3), keepdim=True).expand_as(x))
    got = segment(model, "center", window=(32, 48), overlap=0.5)(ramps(128, 200))
    assert {batch.shape[2:] for batch in model.seen} == {(32, 48)}
    assert got[1].diff(dim=1).abs().max() < 0.02  # neighbouring windows differ by 0.11


def test_outputs_keep_their_form():
    images = torch.rand(2, 3, 9, 14)
    means = images.mean((2, 3))

    def run(function):
        return segment(Calling(function), "d4")(images)

    torch.testing.assert_close(run(lambda x: {"aux": x[:, :1], "out": x}), {"aux": images[:, :1], "out": images})
    torch.testing.assert_close(run(lambda x: (x, x.mean((2, 3)))), (images, means))
    torch.testing.assert_close(run(lambda x: types.SimpleNamespace(logits=x)), images)
    torch.testing.assert_close(run(lambda x: (x[:, 0], x[:, 1])), (images[:, 0], images[:, 1]))


def test_probabilities_and_their_uncertainty():
    net, images = nn.Conv2d(3, 4, 3, padding=1).requires_grad_(False), torch.rand(2, 3, 9, 14)
    probs = torch.stack([net(images), net(images.flip(3)).flip(3)]).softmax(2)
    result = segment(net, activation="softmax").predict(images)
    torch.testing.assert_close(result.probs, probs.mean(0))
    entropy = torch.special.entr(probs.mean(0)).sum(1)
    torch.testing.assert_close(result.mutual_information, entropy - torch.special.entr(probs).sum(2).mean(0))


def test_an_ensemble_of_different_strides():
    images, coarse = torch.rand(2, 3, 12, 16), nn.AvgPool2d(2)
    want = (3 * images + F.interpolate(coarse(images), (12, 16), mode="bilinear")) / 4
    torch.testing.assert_close(segment(Ensemble([nn.Identity(), coarse], [3, 1]))(images), want)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Identity(), {"views": Views(crops="top_left")}, "unseen"),
        (nn.Identity(), {"views": Views(crops="center"), "window": 8}, "unseen"),
        (Calling(lambda x: x.argmax(1)), {}, "Return the logits"),
        (nn.Conv2d(3, 1, 9), {}, "lose a margin"),
    ],
)
def test_what_cannot_be_put_back_is_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        segment(model, **options)(noise(3, 40, 40))


def test_a_net_that_needs_even_sides_gets_a_hint():
    net = Calling(lambda x: x + F.interpolate(x[..., ::2, ::2], scale_factor=2))
    with pytest.raises(RuntimeError, match="pad_to="):
        segment(net)(noise(3, 9, 9))
    assert segment(net, pad_to=2)(noise(3, 9, 9)).shape == (3, 9, 9)


def test_a_peak_is_found_between_a_coarse_maps_pixels():
    y, x, _ = ramps(64, 64) * 64
    image = (-((x - 20.3) ** 2 + (y - 31.6) ** 2) / 128).exp()[None]
    got = TTA(nn.AvgPool2d(4), "center", task="keypoints", **RAW)(image)
    torch.testing.assert_close(
        got[0, :2], torch.tensor([20.3, 31.6]), atol=1, rtol=0
    )  # the cells' centres are 1.6 away


def sided(x):
    """Heat maps of the leftmost and the rightmost of two dots, which are red and green, and of a blue one."""
    columns = x[:, :2].amax(2).argmax(2)
    swap = (columns[:, 0] > columns[:, 1])[:, None, None, None]
    return torch.where(swap, x[:, [1, 0, 2]], x)


def centres(maps):
    places = ramps(*maps.shape[2:])[[1, 0]]
    return (maps[:, :, None] * places).sum((3, 4)) / maps.sum((2, 3))[..., None]


@pytest.fixture
def dots():
    image, points = torch.zeros(3, 41, 25), torch.tensor([[3.5, 7.5], [20.5, 30.5], [12.5, 15.5]])
    image[torch.arange(3), points[:, 1].long(), points[:, 0].long()] = 1
    return image, points


def test_heat_maps_swap_left_and_right(dots):
    image, points = dots
    torch.testing.assert_close(TTA(Calling(sided), task="heatmaps", flip_pairs=[(0, 1)], **RAW)(image), image)
    got = TTA(Calling(sided), "hflip", task="keypoints", flip_pairs=[(0, 1)], **RAW)(image)
    torch.testing.assert_close(got, F.pad(points, (0, 1), value=1))
    with pytest.raises(ValueError, match="Pass flip_pairs"):
        TTA(Calling(sided), task="heatmaps", **RAW)(image)


def test_coordinates_are_mapped_back(dots):
    image, points = dots
    relative = Calling(lambda x: centres(sided(x)))
    got = TTA(relative, "hflip", task="keypoints", flip_pairs=[(0, 1)], coordinates="relative", pad_to=16, **RAW)(image)
    torch.testing.assert_close(got, points)
    pixels = Calling(lambda x: centres(x) * torch.tensor([x.shape[3], x.shape[2]]))
    views = Views(scales=(1, 2), **ALL_TURNS)
    got = TTA(pixels, views, task="keypoints", flip_pairs=(), coordinates="pixels", **RAW)([image, image[:, :35]])
    torch.testing.assert_close(got, points.expand(2, 3, 2))
    with pytest.raises(ValueError, match="coordinates="):
        TTA(relative, "center", task="keypoints", **RAW)(image)


@pytest.mark.parametrize("window", [None, (190, 150)])
def test_large_half_precision_maps_are_summed_in_float32(window):
    images = torch.rand(2, 3, 301, 203).bfloat16().float()
    torch.testing.assert_close(segment(Calling(lambda x: x.bfloat16()), "d4", window=window)(images), images)


@pytest.mark.parametrize("options", [{}, {"pad_to": 8}, {"window": (12, 16)}])
@pytest.mark.parametrize("views", ["d4", "10crop"])
def test_an_output_may_be_larger_than_its_input(views, options):
    images = [torch.rand(3, 19, 27), torch.rand(3, 8, 5)]
    want = [image.repeat_interleave(3, 1).repeat_interleave(3, 2) for image in images]
    torch.testing.assert_close(segment(nn.Upsample(scale_factor=3), views, **options)(images), want)


@pytest.mark.parametrize(("views", "options", "factor"), [("multiscale", {}, 4), ("hflip", {"resize": 20}, 2)])
def test_an_enlarged_result_is_a_multiple_of_the_image(views, options, factor):
    got = segment(nn.Upsample(scale_factor=4, mode="bilinear"), views, **options)(ramps(40, 54))
    assert (got - ramps(40 * factor, 54 * factor))[:, 12:-12, 12:-12].abs().max() < 2e-3


def test_masks_are_the_winners_of_the_merged_maps():
    net, images = nn.Conv2d(3, 20, 3, 2, 1), [4 * torch.randn(3, 9, 14), 4 * torch.randn(3, 7, 5)]
    for options in ({}, {"activation": "softmax", "merge": "geometric"}):
        want = [maps.argmax(0) for maps in TTA(net, "dense", task="segmentation", normalized=True, **options)(images)]
        torch.testing.assert_close(TTA(net, "dense", task="masks", normalized=True, **options)(images), want)
    broken = TTA(Calling(lambda x: x / (x.shape[2] != 9) * 0), task="masks", normalized=True).predict(images)
    assert (broken.finite.tolist(), broken.value[0].unique().tolist()) == ([False, True], [-1])


def test_one_channel_is_cut_where_its_activation_says():
    image = torch.rand(3, 9, 14)
    for function, activation in [
        (lambda x: x[:, 0] - 0.5, "auto"),
        (lambda x: x[:, :1] - 0.5, "sigmoid"),
        (lambda x: x[:, :1], "none"),
    ]:
        got = TTA(Calling(function), task="masks", activation=activation, **RAW)(image)
        assert torch.equal(got, (image[0] > 0.5).long())
    with pytest.raises(ValueError, match="activation="):
        TTA(Calling(lambda x: x[:, :1]), task="masks", **RAW)(image)


def test_windows_that_a_resize_makes_useless_are_pointed_out():
    with pytest.warns(UserWarning, match="larger resize="):
        segment(nn.Identity(), resize=(16, 16), window=16)(noise(3, 40, 40))


@pytest.mark.parametrize("keys", [("class_queries_logits", "masks_queries_logits"), ("logits", "pred_masks")])
def test_a_mask_for_each_query_becomes_a_map_for_each_class(keys):
    images = torch.rand(2, 3, 9, 14) * 0.9 + 0.05
    classes = torch.tensor([[0.6, 0.1, 0.3], [0.2, 0.2, 0.6], [0.1, 0.8, 0.1]])  # the last is no object
    model = Calling(lambda x: dict(zip(keys, (classes.log().expand(len(x), 3, 3), x.logit()), strict=True)))
    red, green, blue = images.unbind(1)
    want = torch.stack([0.6 * red + 0.2 * green + 0.1 * blue, 0.1 * red + 0.2 * green + 0.8 * blue], 1)
    torch.testing.assert_close(segment(model, "d4", batch_size=3)(images), want)
