import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torchvision.transforms.v2 import functional as F

import augtta
from augtta import TTA, Policy, Views
from tests.tta.models import PLAIN, Calling, noise, smooth


def resized(image, side):
    return F.resize(image, [side], antialias=True)


def same_pictures(seen, want):
    want = list(want)
    seen = [picture for batch in seen for picture in batch]
    matches = [[a.shape == b.shape and (a - b).abs().max() < 1e-4 for a in seen] for b in want]
    return len(seen) == len(want) and all(map(any, matches))


def test_a_product_of_factors():
    image, model = torch.rand(3, 45, 61), Calling()
    TTA(model, Views(scales=(1, 1.5), crops="five", flips=("none", "vertical"), turns=(0, 1)), **PLAIN)(image)
    crops = [crop for side in (32, 48) for crop in F.five_crop(resized(image, side), [28])]
    assert same_pictures(model.seen, (own.rot90(n, (1, 2)) for c in crops for own in (c, c.flip(1)) for n in (0, 1)))


def test_dense_is_the_whole_image_at_five_scales():
    image, model = torch.rand(3, 45, 61), Calling()
    result = TTA(model, "dense", **PLAIN).predict(image)
    want = [own for side in (28, 32, 48, 60, 80) for own in (resized(image, side), resized(image, side).flip(2))]
    assert same_pictures(model.seen, want)
    assert result.cost == pytest.approx(sum(own[0].numel() for own in want) / 28**2)


def test_one_larger_view():
    image, model = torch.rand(3, 45, 61), Calling()
    TTA(model, "center@42", **PLAIN)(image)
    assert same_pictures(model.seen, [F.center_crop(resized(image, 48), [42])])


@pytest.mark.parametrize("views", ["dense", "center@288", Views(crops="whole")])
def test_a_model_of_one_input_size_is_refused(views):
    with pytest.raises(ValueError, match="takes one input size"):
        TTA(timm.create_model("vit_tiny_patch16_224", depth=1), views)
    with pytest.raises(ValueError, match="takes one input size"):
        TTA(nn.Sequential(nn.Flatten(), nn.Linear(3 * 28 * 28, 2)), views, **PLAIN)(noise(3, 40, 50))


def test_a_vit_that_interpolates_its_positions_is_not():
    assert TTA(timm.create_model("test_vit", dynamic_img_size=True), "center@192")(noise(3, 40, 50)).shape == (1000,)


def test_random_views_follow_the_seed_and_not_the_batch():
    images, model = [noise(3, 40, 50 + index) for index in range(3)], Calling()
    together = TTA(model, "random:20", batch_size=7, **PLAIN)(images)
    assert len(torch.cat(model.seen).unique(dim=0)) > 50
    torch.testing.assert_close(together, torch.stack([TTA(model, "random:20", **PLAIN)(own) for own in images]))
    assert not torch.equal(together, TTA(model, "random:20", seed=1, **PLAIN)(images))


@pytest.mark.parametrize("normalises", [False, True])
def test_random_views_of_ones_own_pipeline_are_normalised_once(normalises):
    import kornia.augmentation as K

    pipeline = augtta.Pipeline(K.RandomHorizontalFlip(), *[K.Normalize(0.5, 0.25)] * normalises)
    image, model = torch.rand(3, 28, 28), Calling()
    TTA(model, "random:16", pipeline=pipeline, size=28, mean=0.5, std=0.25)(image)
    want = (image - 0.5) / 0.25
    assert same_pictures([model.seen[0].unique(dim=0)], [want, want.flip(2)])
    assert pipeline.position == (0, 0)


def test_a_policy_file_gives_the_same_as_python(tmp_path):
    (tmp_path / "views.yaml").write_text(
        "version: 1\nviews:\n  - Center @ 42\n  - {scales: [1, 1.25], flips: Horizontal}\n"
        "weights: [2, 1, 1]\nmerge: logits\ntemperature: '0.5'\nthreshold: 9\n"
    )
    policy = Policy(("center@42", Views(scales=(1, 1.25), flips="horizontal")), (2, 1, 1), "logits", 0.5, 9)
    assert Policy.load(tmp_path / "views.yaml") == policy
    policy.save(tmp_path / "again.yaml", "two\nlines\x85views: d4")
    images = smooth(2, 40, 50)
    got = TTA(Calling(), str(tmp_path / "again.yaml"), **PLAIN)(images)
    crops = [F.center_crop(resized(images, side), [size]) for side, size in ((48, 42), (32, 28), (40, 28))]
    want = sum(weight * crop.mean((2, 3)) for weight, crop in zip((0.5, 0.25, 0.25), crops, strict=True)) / 0.5
    torch.testing.assert_close(got, want.softmax(1))


def test_weights_follow_the_order_in_which_a_set_lists_its_views():
    image = torch.rand(3, 32, 32)
    top_left, top_right, bottom_left, bottom_right, centre = F.five_crop(image, [28])
    for place, crop in enumerate([centre, top_left, bottom_right, top_right, bottom_left]):
        weights = [1e9 if index == place else 1 for index in range(10)]
        got = TTA(Calling(), Policy(("10crop",), weights), **PLAIN)(image)
        torch.testing.assert_close(got, crop.mean((1, 2)).softmax(0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 2\nviews: center", "1:10: version must be 1 .*needs a newer augtta"),
        ("version: 1", "needs `views:`"),
        ("views: []", "one view at least"),
        ("views: [10corp]", "1:9: .*Did you mean 10crop"),
        ("views: {scale: 2}", "Did you mean scales"),
        ("views: {scales: [1, 256]}", "1:17: scales must be factors"),
        ("views: {turns: [0, 90]}", "quarter turns"),
        ("views: {flips: true}", "flips must be among"),
        ("views: {crops: [[center]]}", "crops must be among"),
        ("views: {scales: 0.5}", "smaller than the crop"),
        ("views: hflip\nweights: [1, 2, 3]", "3 weights for 2 views"),
        ("views: hflip\nweights: [1, -2]", "2:10: weights must be"),
        ("views: hflip\ntemperature: .nan", "temperature must be"),
        ("views: hflip\nthreshold: yes", "threshold must be"),
        ("views: hflip\nmerge: mean", "merge must be"),
        ("views: !!python/name:os.system", "expected a number, a word"),
        ("views: [random:1024, center]", "limit of 1024"),
        ("version: 1\nops: [RandomHorizontalFlip]", "a pipeline's config"),
    ],
)
def test_a_bad_policy_names_its_fault(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        TTA(Calling(), tmp_path / "bad.yaml", **PLAIN)


def test_a_view_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="above the limit"):
        TTA(Calling(), "dense", size=224, mean=0, std=1)(noise(3, 2, 9000))


@pytest.mark.parametrize("shape", [(45, 90), (91, 40), (50, 50), (10, 17), (61, 64)])
@pytest.mark.parametrize("share", [1.0, 0.875])
def test_borders_are_timms(shape, share):
    card = {"input_size": (3, 28, 28), "crop_pct": share, "crop_mode": "border", "interpolation": "bilinear"}
    card |= {"mean": (0.2, 0.5, 0.7), "std": (0.5, 0.5, 0.5)}
    model = Calling()
    model.pretrained_cfg = card
    image = noise(3, *shape)
    TTA(model, "center")(image)
    want = timm.data.create_transform(**card)(Image.fromarray(image.permute(1, 2, 0).numpy()))
    torch.testing.assert_close(model.seen[0][0], want, atol=2 / 255, rtol=0)  # Pillow rounds to whole levels


def test_views_with_and_without_borders_in_one_pass():
    model = Calling()
    model.pretrained_cfg = {"input_size": (3, 28, 28), "crop_mode": "border", "mean": (0.2,) * 3, "std": (1.0,) * 3}
    image = torch.rand(3, 45, 61)
    TTA(model, ["center", "5crop"])(image)
    want = [*F.five_crop(resized(image, 32) - 0.2, [28]), F.center_crop(resized(image, 24) - 0.2, [28])]
    assert same_pictures(model.seen, want)


def test_ten_crops_are_torchvisions_where_the_margin_is_odd():
    image, model = torch.rand(3, 32, 45), Calling()
    TTA(model, "10crop", **PLAIN)(image)
    assert same_pictures(model.seen, F.ten_crop(image, [28]))


@pytest.mark.parametrize("mode", ["center", "border"])
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
def test_views_that_share_a_resize_are_those_that_are_cut_one_by_one(interpolation, mode):
    images, seen = [noise(3, 70, 93), noise(3, 101, 64)], []
    for batch_size in (1, 64):
        model = Calling()
        model.pretrained_cfg = {"input_size": (3, 28, 28), "crop_mode": mode, "mean": (0.2,) * 3, "std": (0.5,) * 3}
        TTA(model, ["d4", "10crop"], interpolation=interpolation, batch_size=batch_size)(images)
        seen.append(torch.cat(model.seen))
    torch.testing.assert_close(*seen, atol=1e-4, rtol=0)


def test_what_is_kept_for_some_sizes_serves_no_others():
    tta = TTA(Calling(), "5crop", task="regression", **PLAIN)
    for size in [(40, 50), (50, 40), (40, 50), (80, 100)]:
        image = torch.rand(3, *size)
        torch.testing.assert_close(tta(image), torch.stack(F.five_crop(resized(image, 32), [28])).mean((0, 2, 3)))
