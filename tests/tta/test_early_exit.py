import itertools

import numpy as np
import pytest
import torch

import augtta
from augtta import TTA
from augtta.tta import early_exit
from augtta.tta.merging import Merge
from tests.tta.models import PLAIN, Calling, brightest, smooth


@pytest.mark.parametrize("views", ["10crop", "multiscale"])
def test_early_exit_saves_passes_and_keeps_the_class(views):
    images, model = (smooth(600, 40, 50) + torch.rand(600, 3, 1, 1)) / 2, Calling(lambda x: brightest(x) / 2)
    full = TTA(model, views, **PLAIN).predict(images)
    model.seen.clear()
    early = TTA(model, views, adaptive=True, **PLAIN).predict(images)
    assert (early.probs.argmax(1) == full.probs.argmax(1)).float().mean() >= 0.995
    assert sum(map(len, model.seen)) == early.views_used.sum() < 0.6 * full.views_used.sum()
    undecided = early.views_used == full.views_used
    torch.testing.assert_close(early.probs[undecided], full.probs[undecided])


def test_the_first_view_is_the_centre():
    images = smooth(4, 40, 50)
    for views in ("10crop", "multiscale", "d4"):
        first = TTA(Calling(brightest), views, adaptive=0.0, **PLAIN)(images)
        torch.testing.assert_close(first, TTA(Calling(brightest), "center", **PLAIN)(images))


@pytest.mark.parametrize("adaptive", [True, 0.8])
@pytest.mark.parametrize("merge", ["probs", "logits", "vote"])
def test_an_images_stopping_point_does_not_depend_on_its_mates(merge, adaptive):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images = ((smooth(12, 40, 50) + torch.rand(12, 3, 1, 1)) / 2).to(device)
    tta = TTA(Calling(brightest), "10crop", adaptive=adaptive, merge=merge, batch_size=5, **PLAIN)
    tta(smooth(32, 12, 14).to(device))  # measures the spread
    together, alone = tta.predict(images), [tta.predict(image) for image in images[:4]]
    assert together.views_used[:4].tolist() == [int(own.views_used) for own in alone]
    assert len(together.views_used.unique()) > 2
    torch.testing.assert_close(together.probs[:4], torch.stack([own.probs for own in alone]))


def test_a_stream_keeps_the_models_batches_full():
    images, model = smooth(400, 40, 50), Calling(brightest)
    tta = TTA(model, "10crop", adaptive=True, batch_size=16, **PLAIN)
    results = list(tta.stream(zip(images.split(8), range(50), strict=True)))
    assert [len(batch) for batch in model.seen[:-10]] == [16] * (len(model.seen) - 10)
    assert [tag for _, tag in results] == list(range(50))
    torch.testing.assert_close(torch.cat([probs for probs, _ in results]), tta(images))


@pytest.mark.parametrize("merge", ["probs", "vote"])
def test_the_guarantee_holds_on_images_that_did_not_set_the_threshold(merge):
    def make(**options):
        return TTA(
            Calling(lambda x: 5 * brightest(x)), "10crop", merge=merge, size=7, resize=10, mean=0, std=1, **options
        )

    unseen = smooth(4000, 12, 14)
    full = make()(unseen).argmax(1)
    assert (make(adaptive=0.8)(unseen).argmax(1) != full).float().mean() > 0.02  # too sure of itself for this k
    rates = []
    for _ in range(10):
        tta = make()
        tta.calibrate(smooth(400, 12, 14).split(150), disagreement=0.02, confidence=0.9)
        result = tta.predict(unseen)
        rates.append(float((result.probs.argmax(1) != full).float().mean()))
        assert result.views_used.float().mean() < 6
    assert sum(rate > 0.02 for rate in rates) <= 2
    assert sum(rates) / len(rates) > 0.005  # and it is not merely cautious


@pytest.mark.parametrize(("count", "share"), [(598, 0.005), (2000, 0.005), (300, 0.05)])
def test_the_bound_fails_as_rarely_as_it_says(count, share):
    thresholds = torch.tensor([early_exit.safe_threshold(torch.rand(count), share, 0.95) for _ in range(1000)])
    assert 0.01 < (1 - thresholds > share).float().mean() < 0.065  # two standard errors above 0.05


def test_too_few_images_give_no_guarantee():
    tta = TTA(Calling(brightest), **PLAIN)
    with pytest.raises(ValueError, match="at least 598 images, got 20"):
        tta.calibrate(smooth(20, 40, 50))
    assert tta.policy.threshold is None


def test_the_guarantee_on_imagenet(data):
    model = augtta.load_model("resnet18.tv_in1k").to(memory_format=torch.channels_last)
    images = [augtta.read_image(path) for path in sorted(data.glob("imagenet-val/*/*"))]
    early, full = (TTA(model, "10crop", size=96) for _ in range(2))
    early.calibrate(images[0::6], disagreement=0.05)
    result = early.predict(images[3::6])
    assert (result.probs.argmax(1) != full(images[3::6]).argmax(1)).float().mean() <= 0.05
    assert result.views_used.float().mean() < 7


def tinted(count, strength=1.0):
    return (smooth(count, 12, 14) + strength * torch.rand(count, 3, 1, 1)) / (1 + strength)


TINY = {"size": 7, "resize": 10, "mean": 0, "std": 1}


class Linear(torch.nn.Module):
    """Classes by mean colour, with logits times ``scale``."""

    def __init__(self, classes, scale=1.0):
        super().__init__()
        self.head = torch.nn.Linear(3, classes, bias=False).requires_grad_(False)
        self.head.weight.copy_(20 * scale * torch.nn.functional.normalize(torch.randn(classes, 3)))

    def forward(self, x):
        return self.head(x.mean((2, 3)) - 0.5)


@pytest.mark.parametrize("merge", ["probs", "vote"])
@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_the_class_is_kept_however_sure_the_model_is(classes, merge):
    images, used = tinted(2000, 4), []
    for scale in (0.5, 5):
        torch.manual_seed(1)
        model = Linear(classes, scale)
        early = TTA(model, "10crop", merge=merge, adaptive=True, **TINY).predict(images)
        full = TTA(model, "10crop", merge=merge, **TINY)(images)
        assert (early.probs.argmax(1) == full.argmax(1)).float().mean() >= 0.995
        used.append(float(early.views_used.float().mean()))
    assert used[0] == pytest.approx(used[1], abs=0.05)
    assert used[0] < 4 or classes == 1000  # in three dimensions, a thousand classes lie too close to stop early


def test_an_image_stops_at_three_standard_errors():
    images, model = tinted(200), Linear(2)
    tta = TTA(model, "10crop", adaptive=True, **TINY)
    logits = tta.view_logits(images).logits[:, :, 0]
    leads, seen = logits[..., 0] - logits[..., 1], torch.arange(1, 11)
    spread = leads[:32].var(1, correction=0).mean().sqrt()
    enough = (leads.cumsum(1) / seen).abs() > 3 * spread / seen.sqrt()
    want = torch.where(enough.any(1), enough.byte().argmax(1) + 1, 10)
    want[:32] = 10
    assert tta.predict(images).views_used.tolist() == want.tolist()


def test_members_that_disagree_and_views_that_weigh_most_are_waited_for():
    images, bold = tinted(1000), Linear(2, 20)
    for model, views in [
        (augtta.Ensemble([bold, Linear(2, 2)]), "10crop"),
        (bold, augtta.Policy(("10crop",), weights=(1,) * 9 + (1000,), merge="logits")),
    ]:
        early, full = (TTA(model, views, adaptive=on, **TINY)(images).argmax(1) for on in (True, False))
        assert (early == full).float().mean() >= 0.995


@pytest.mark.parametrize("change", [lambda weight: weight.mul_(20), lambda weight: weight.data.mul_(20)])
def test_the_spread_is_measured_anew_when_the_model_changes(change):
    images, model = tinted(100), Linear(3)
    tta = TTA(model, "10crop", adaptive=True, **TINY)
    first = tta.predict(images).views_used
    assert tta.predict(images[:32]).stopped.any()
    change(model.head.weight)
    assert (tta.predict(images).views_used - first).abs().sum() <= 2


def test_blank_images_do_not_count_as_measured():
    images, tta = tinted(100), TTA(Linear(3), "10crop", adaptive=True, **TINY)
    blank = torch.rand(40, 3, 1, 1).expand(-1, -1, 12, 14)
    after_blanks = next(tta.stream([torch.cat([blank, images])], predict=True)).views_used[40:]
    assert torch.equal(after_blanks, next(tta.stream([images], predict=True)).views_used)


@pytest.mark.parametrize("adaptive", [True, 0.8])
def test_a_stopped_image_has_no_uncertainty(adaptive):
    images, model = tinted(100), Linear(3)
    early, full = (TTA(model, "10crop", adaptive=own, **TINY).predict(images) for own in (adaptive, False))
    assert torch.equal(early.stopped, early.views_used < 10)
    assert early.stopped.any()
    for name in ("entropy", "mutual_information"):
        want = getattr(full, name).masked_fill(early.stopped, torch.nan)
        torch.testing.assert_close(getattr(early, name), want, equal_nan=True)


def test_a_policy_keeps_its_rule(tmp_path):
    for adaptive, threshold in [(True, "auto"), (0.8, 0.8)]:
        TTA(Linear(3), adaptive=adaptive, **TINY).policy.save(tmp_path / "policy.yaml")
        assert TTA(Linear(3), tmp_path / "policy.yaml", adaptive=True, **TINY).policy.threshold == threshold


def test_any_confidence_on_imagenet(data):
    """ResNet-18 at half its size is often wrong. Its logits are computed once, and scaled or pooled."""
    model = augtta.load_model("resnet18.tv_in1k").to(memory_format=torch.channels_last)
    tta = TTA(model, "10crop", size=112)
    images = [augtta.read_image(path) for path in sorted(data.glob("imagenet-val/*/*"))[::3]]
    logits = tta.view_logits(images).logits
    for classes, scale in itertools.product((1000, 10, 2), (0.5, 5)):
        own = scale * (logits if classes == 1000 else logits.unflatten(3, (classes, -1)).logsumexp(4))
        steps = early_exit.rounds_taken(own, np.full((10, 1), 0.1), Merge("softmax"), "auto")
        running = own[:, :, 0].softmax(2).cumsum(1).argmax(2)
        assert (running.gather(1, steps[:, None] - 1) == running[:, -1:]).float().mean() >= 0.995
        assert steps.float().mean() < 7
