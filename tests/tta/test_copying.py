import pytest
import torch
from torchvision.transforms.v2 import functional

from augtta import TTA, Views
from augtta.tta import cutting
from tests.tta.models import Calling, noise


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: noise(3, 3, 11, 14),
        lambda: noise(3, 11, 14, 3).permute(0, 3, 1, 2),
        lambda: torch.rand(4, 3, 25, 15)[1:, :, 1:23:2, 1:],
        lambda: torch.rand(3, 1, 14, 11).mT,
        lambda: torch.rand(3, 5, 11, 14),
    ],
)
def test_whole_pixel_views_are_torchvisions(make, channels_last, monkeypatch):
    monkeypatch.setattr(cutting, "execute", None)  # no executor may run
    images, model = make(), Calling()
    if channels_last:
        model.register_buffer("weight", torch.zeros(2, 2, 2, 2).contiguous(memory_format=torch.channels_last))
    mean = [0.1 * channel for channel in range(max(images.shape[1], 3))]
    views = Views(crops="five", flips=("none", "horizontal"), turns=range(4))
    TTA(model, views, size=(7, 10), resize=(11, 14), mean=mean, std=0.5, task="regression", batch_size=13)(images)
    unit = functional.to_dtype(images, scale=True).expand(-1, len(mean), -1, -1)
    crops = functional.five_crop(functional.normalize(unit, mean, [0.5]), (7, 10))
    for shape, turns in (((7, 10), (0, 2)), ((10, 7), (1, 3))):
        wanted = torch.cat(
            [own.rot90(turn, (2, 3)) for crop in crops for own in (crop, crop.flip(3)) for turn in turns]
        )
        seen = torch.cat([batch for batch in model.seen if batch.shape[2:] == shape])
        distances = (seen[:, None] - wanted).abs().flatten(2).amax(2)
        assert len(seen) == len(wanted)
        assert distances.amin(0).max() < 1e-6
    assert model.seen[0].is_contiguous() != channels_last
