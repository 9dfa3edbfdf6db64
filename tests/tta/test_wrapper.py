import collections
import copy
import types

import pytest
import timm
import torch
from torch import nn
from torchvision.transforms.functional import to_pil_image

from augtta import TTA
from augtta.tta.views import VIEW_SETS
from tests.tta.models import PLAIN, Calling, noise, small_net
from tests.tta.oracle import plain_views


@pytest.mark.parametrize("size", [(45, 61), (70, 33), (32, 32)])
@pytest.mark.parametrize("views", [name for name in VIEW_SETS if name != "dense"])
def test_views_are_torchvisions(views, size):
    image, model = to_pil_image(noise(3, *size)), Calling()
    TTA(model, views, **PLAIN)(image)
    seen, want = torch.cat(model.seen), plain_views(image, views, 28, 32)
    distances = torch.cdist(seen.flatten(1), want.flatten(1), p=torch.inf) * 255
    assert distances.amin(0).max() <= 1.5
    assert distances.amin(1).max() <= 1.5
    assert len(seen) == len(torch.unique(want, dim=0))


@pytest.mark.parametrize("merge", ["probs", "logits"])
def test_coinciding_views_keep_their_weight(merge, backend, device):
    images, model = [noise(3, 28, 28), noise(3, 40, 56)], small_net().eval()
    logits = torch.stack([model(plain_views(to_pil_image(image), "multiscale", 28, 32)) for image in images]).detach()
    result = TTA(model.to(device), "multiscale", merge=merge, backend=backend, **PLAIN).predict(images)
    want = logits.softmax(2).mean(1) if merge == "probs" else logits.mean(1).softmax(1)
    torch.testing.assert_close(result.probs.cpu(), want, atol=3e-4, rtol=0)
    assert result.views_used.tolist() == [42, 46]
    entropy = torch.distributions.Categorical(logits.softmax(2).mean(1)).entropy()
    torch.testing.assert_close(result.entropy.cpu(), entropy, atol=1e-3, rtol=0)
    information = entropy - torch.distributions.Categorical(logits=logits).entropy().mean(1)
    torch.testing.assert_close(result.mutual_information.cpu(), information, atol=1e-3, rtol=0)


def test_batches_are_bounded_and_mates_do_not_matter():
    images, net = [noise(3, 40, 50 + index) for index in range(5)], small_net().eval()
    model = Calling(net)
    together = TTA(model, "10crop", batch_size=7, **PLAIN)(images)
    assert [len(batch) for batch in model.seen] == [7] * 7 + [1]
    assert not together.requires_grad
    torch.testing.assert_close(together, torch.stack([TTA(net, "10crop", **PLAIN)(image) for image in images]))


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(fails):
    model = small_net().train()
    model[2].eval()
    before, modes = copy.deepcopy(model.state_dict()), [module.training for module in model.modules()]
    tta, images = TTA(model, "hflip", **PLAIN | {"size": 21 if fails else 28}), noise(2, 3, 40, 40)
    if fails:
        with pytest.raises(RuntimeError):
            tta(images)
    else:
        torch.testing.assert_close(tta(images), TTA(copy.deepcopy(model).eval(), "hflip", **PLAIN)(images))
    assert [module.training for module in model.modules()] == modes
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())


@pytest.mark.parametrize("merge", ["probs", "logits"])
@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.LogSoftmax(1)])
def test_probabilities_get_no_second_softmax(merge, ending):
    net, images = small_net(), noise(3, 3, 40, 40)
    torch.testing.assert_close(
        TTA(nn.Sequential(net, ending), merge=merge, **PLAIN)(images), TTA(net, merge=merge, **PLAIN)(images)
    )


@pytest.mark.parametrize("merge", ["probs", "logits"])
def test_negative_and_half_precision_logits(merge):
    model = Calling(lambda x: torch.tensor([-20.0, 1.0]).half().expand(len(x), 2))
    probs = TTA(model, merge=merge, **PLAIN)(noise(3, 40, 40))
    torch.testing.assert_close(probs, torch.tensor([-20.0, 1.0]).softmax(0), rtol=1e-4, atol=0)


def test_structured_outputs():
    images, pair = noise(2, 3, 40, 40), collections.namedtuple("pair", "scores extra")

    def run(shape):
        return TTA(Calling(lambda x: shape(x.mean((2, 3)), x.new_full((len(x), 4), 7))), **PLAIN)(images)

    want, sevens = run(lambda a, b: a), torch.full((2, 4), 7.0)
    torch.testing.assert_close(run(lambda a, b: types.SimpleNamespace(logits=a)), want)
    torch.testing.assert_close(run(lambda a, b: (a, b, None))[:2], (want, sevens))
    torch.testing.assert_close(run(pair).extra, sevens)
    torch.testing.assert_close(run(lambda a, b: {"features": b, "logits": a}), {"features": sevens, "logits": want})


@pytest.mark.parametrize("overrides", [{}, {"crop_mode": "squash"}, {"input_size": (3, 96, 128)}])
def test_center_is_timms_own_transform(overrides):
    card = timm.get_pretrained_cfg("test_resnet.r160_in1k").to_dict() | overrides
    model, image = (
        Calling(),
        to_pil_image(torch.nn.functional.interpolate(noise(1, 3, 20, 20), (233, 301), mode="bilinear")[0]),
    )
    model.pretrained_cfg = card
    TTA(model, "center")(image)
    want = timm.data.create_transform(**timm.data.resolve_data_config(card))(image)
    assert (model.seen[0][0] - want).abs().max() * min(card["std"]) * 255 <= 1.5


def test_normalised_images_need_no_size_for_flips():
    model, images = Calling(), torch.randn(2, 3, 9, 14)
    TTA(model, "d4", normalized=True)(images)
    assert sorted(tuple(batch.shape) for batch in model.seen) == [(8, 3, 9, 14), (8, 3, 14, 9)]
    assert torch.equal(model.seen[0][0], images[0])


def test_the_models_dtype_and_layout_are_followed():
    model = Calling(small_net().bfloat16().to(memory_format=torch.channels_last))
    assert TTA(model, **PLAIN)(noise(2, 3, 40, 40)).dtype == torch.float32
    assert model.seen[0].dtype == torch.bfloat16
    assert model.seen[0].is_contiguous(memory_format=torch.channels_last)


def test_only_some_classes():
    net, images = small_net(), noise(2, 3, 40, 40)
    full = TTA(net, "center", **PLAIN)(images) * torch.tensor([0, 1, 0, 1, 0])
    torch.testing.assert_close(TTA(net, "center", classes=[1, 3], **PLAIN)(images), full / full.sum(1, keepdim=True))


@pytest.mark.parametrize(
    ("model", "options", "images", "message"),
    [
        (Calling(), {"size": None, "mean": None, "std": None}, None, "Pass size=, mean=, std="),
        (Calling(), {"views": "center", "resize": None}, noise(1, 3, 40, 40), "Pass resize="),
        (Calling(), {"views": "tencrop"}, None, "10crop"),
        (Calling(), {"resize": 20}, None, "smaller than the crop"),
        (Calling(), {"activation": "none"}, noise(1, 3, 40, 40), "sum to 1"),
        (Calling(), {"merge": "max"}, None, "merge must be"),
        (Calling(), {}, torch.randn(1, 3, 40, 40), "normalized=True"),
        (Calling(), {"normalized": True}, noise(1, 3, 40, 40), "needs floats"),
        (Calling(lambda x: x.mean((1, 2, 3))[:, None]), {}, noise(1, 3, 40, 40), "softmax over one class"),
        (Calling(lambda x: x), {}, noise(1, 3, 40, 40), r"\(B,K\) class scores"),
    ],
)
def test_what_cannot_be_known_is_asked_for(model, options, images, message):
    with pytest.raises(ValueError, match=message):
        TTA(model, **PLAIN | options)(images)


def test_crops_follow_an_exact_resize():
    model, image = Calling(), to_pil_image(noise(3, 50, 90))
    TTA(model, "5crop", **PLAIN | {"resize": (40, 40)})(image)
    want = plain_views(image.resize((40, 40), 2), "5crop", 28, 40)
    assert torch.cdist(model.seen[0].flatten(1), want.flatten(1), p=torch.inf).amin(0).max() * 255 <= 1.5


def test_a_normalised_image_of_the_models_size_is_not_cropped_again():
    model, images = Calling(), torch.randn(1, 3, 28, 28)
    TTA(model, "hflip", normalized=True, **PLAIN)(images)
    assert torch.equal(model.seen[0], torch.cat([images, images.flip(3)]))


def test_timms_overrides_are_followed():
    assert TTA(timm.create_model("test_vit", img_size=64)).preprocessing.size == (64, 64)
    with pytest.raises(ValueError, match="Pass mean=, std="):
        TTA(timm.create_model("test_resnet", in_chans=1))
