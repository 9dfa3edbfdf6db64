import copy

import pytest
import timm
import torch
from torch import nn

import augtta


def test_recalibration_weighs_batches_and_leaves_dropout_off():
    model, batches = (
        nn.Sequential(nn.Dropout(), nn.BatchNorm2d(3)).train(),
        [torch.randn(n, 3, 9, 9) * 2 + n for n in (8, 2)],
    )
    model[1].running_mean.fill_(99)
    augtta.recalibrate_batchnorm(model, [(x, None) for x in batches])
    torch.testing.assert_close(model[1].running_mean, torch.cat(batches).mean((0, 2, 3)))
    torch.testing.assert_close(model[1].running_var, 0.8 * batches[0].var((0, 2, 3)) + 0.2 * batches[1].var((0, 2, 3)))
    assert (model.training, model[1].momentum) == (True, 0.1)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (None, "no batch"),
        (torch.zeros(2, 3, 4, 4, dtype=torch.uint8), "normalised"),
        (torch.full((2, 3, 4, 4), torch.nan), "finite"),
    ],
)
def test_a_failed_recalibration_changes_nothing(last, message):
    model = nn.BatchNorm2d(3)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match=message):
        augtta.recalibrate_batchnorm(model, [] if last is None else [torch.randn(2, 3, 4, 4), last])
    torch.testing.assert_close(model.state_dict(), before)


def test_each_sample_uses_one_training_batchs_statistics():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 1), timm.layers.BatchNormAct2d(4), nn.Flatten(), nn.BatchNorm1d(16, affine=False)
    )
    batches, image, want = [torch.randn(9, 3, 2, 2) + n for n in range(3)], torch.randn(3, 2, 2), []
    for batch in batches:
        twin = copy.deepcopy(model)
        torch.optim.swa_utils.update_bn([batch], twin)
        want.append(twin.eval()(image[None])[0].detach())
    wrapped, options = augtta.SampledBatchNorm(model, batches), {"task": "regression", "normalized": True}
    got = torch.stack([augtta.TTA(wrapped, "center", noise_samples=1, seed=n, **options)(image) for n in range(20)])
    distances = (got[:, None] - torch.stack(want)).abs().amax(2)
    assert distances.amin(1).max() < 1e-3
    assert distances.argmin(1).unique().tolist() == [0, 1, 2]
    torch.testing.assert_close(augtta.TTA(wrapped, "center", **options)(image), model.eval()(image[None])[0])


@pytest.mark.parametrize("measure", [augtta.recalibrate_batchnorm, augtta.SampledBatchNorm])
def test_batches_sorted_by_class_are_refused(measure):
    labels = torch.arange(40) // 20
    data = torch.utils.data.TensorDataset(torch.randn(40, 3) + 10 * labels[:, None], labels)
    with pytest.raises(ValueError, match="shuffle=True"):
        measure(nn.BatchNorm1d(3), torch.utils.data.DataLoader(data, 10))
    measure(nn.BatchNorm1d(3), torch.utils.data.DataLoader(data, 10, shuffle=True))
