"""All frames of a clip get the same view."""

import pytest
import torch
from torch import nn

from augtta import TTA
from tests.tta.models import PLAIN, RAW, Calling, noise

STATISTICS = PLAIN | {"mean": (0.1, 0.2, 0.3), "std": (0.5, 0.6, 0.7)}


@pytest.mark.parametrize("views", ["10crop", "d4", "random:3"])
def test_each_frame_gets_the_pictures_that_it_would_as_an_image(views):
    clips = [noise(4, 3, 40, 50), noise(4, 3, 45, 36)]
    options = {"task": "regression", **STATISTICS}
    want = [TTA(Calling(lambda x: x), views, **options)(clip) for clip in clips]
    got = TTA(Calling(lambda x: x), views, clips="TCHW", batch_size=3, **options)(clips)
    torch.testing.assert_close(got, torch.stack(want))


def test_a_video_classifier_with_its_channels_first():
    net = nn.Sequential(nn.Conv3d(3, 5, (4, 28, 28)), nn.Flatten()).requires_grad_(False)
    clips = noise(2, 4, 3, 28, 28)
    x = clips.transpose(1, 2) / 255
    want = (net(x).softmax(1) + net(x.flip(4)).softmax(1)) / 2
    tta = TTA(net, "hflip", clips="CTHW", **PLAIN | {"resize": 28})
    for given in (clips, list(clips), clips.permute(0, 1, 3, 4, 2).numpy()):
        torch.testing.assert_close(tta(given), want)
    (first, label), (second, _) = tta.stream(iter([(list(clips), "a"), (clips[:1], "b")]))
    torch.testing.assert_close((first, second), (want, want[:1]))
    assert label == "a"
    torch.testing.assert_close(list(tta.stream([list(clips)])), [want])
    assert tta.view_logits(list(clips)).logits.shape == (2, 2, 1, 5)


def test_a_map_for_each_frame_is_put_back():
    clips = torch.rand(2, 4, 3, 9, 14)
    got = TTA(nn.Identity(), "d4", task="segmentation", clips="CTHW", window=8, **RAW)(clips)
    torch.testing.assert_close(got, clips.transpose(1, 2))


@pytest.mark.parametrize(
    ("given", "clips", "message"),
    [
        (noise(2, 8, 3, 40, 40), None, "clips="),
        (noise(8, 3, 40, 40), "CTHW", r"\(B,T,C,H,W\)"),
        (noise(2, 3, 8, 40, 40), "CTHW", "looks like"),
        ([noise(8, 3, 40, 40), noise(4, 3, 40, 40)], "TCHW", "same frames"),
    ],
)
def test_what_may_be_no_clips_is_refused(given, clips, message):
    with pytest.raises(ValueError, match=message):
        TTA(Calling(), clips=clips, **PLAIN)(given)
