import pytest
import torch

import augtta
from augtta import TTA
from augtta.tta import stopping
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


@pytest.mark.parametrize("merge", ["probs", "logits", "vote"])
def test_an_images_stopping_point_does_not_depend_on_its_mates(merge, backend, device):
    images = smooth(12, 40, 50).to(device)
    tta = TTA(Calling(brightest), "10crop", adaptive=True, merge=merge, batch_size=5, backend=backend, **PLAIN)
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
    assert (make(adaptive=True)(unseen).argmax(1) != full).float().mean() > 0.02  # this model is too sure of itself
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
    thresholds = torch.tensor([stopping.safe_threshold(torch.rand(count), share, 0.95) for _ in range(1000)])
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
