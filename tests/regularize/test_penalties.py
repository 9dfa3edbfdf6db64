import functools

import pytest
import torch
from torch import nn, optim

import augtta


def test_the_penalty_spares_biases_and_norm_layers():
    model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.LayerNorm((2, 2)), nn.Linear(2, 2), nn.Linear(2, 2))
    model[4].weight = model[3].weight
    augtta.penalty(model, l1=0.1, l2=0.5).backward()
    assert [name for name, own in model.named_parameters() if own.grad is not None] == ["0.weight", "3.weight"]
    torch.testing.assert_close(model[3].weight.grad, 0.1 * model[3].weight.sign() + 0.5 * model[3].weight)
    assert augtta.penalty([model[1].weight], l1=1) == 2
    assert augtta.penalty([torch.full((300, 300), 100.0).half()], l2=2) == pytest.approx(9e8, rel=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        functools.partial(optim.SGD, lr=0.1),
        functools.partial(optim.SGD, lr=0.02, momentum=0.9),
        functools.partial(optim.SGD, lr=0.04, momentum=0.9, dampening=0.5),
        functools.partial(optim.Adam, lr=0.02),
        functools.partial(optim.AdamW, lr=0.02, weight_decay=0, amsgrad=True),
        functools.partial(optim.NAdam, lr=0.02),
        functools.partial(optim.Adamax, lr=0.05),
        functools.partial(optim.RMSprop, lr=0.005, momentum=0.5),
        functools.partial(optim.Adagrad, lr=0.5),
    ],
)
def test_the_proximal_step_reaches_the_lassos_solution_with_exact_zeros(make):
    layer, target = nn.Linear(4, 1), torch.tensor([[2.0, -1, 0.3, -0.1]])
    optimiser = make(layer.parameters())
    augtta.proximal_l1(optimiser, layer, 0.5)
    for _ in range(800):
        optimiser.zero_grad()
        ((layer.weight - target).square().sum() / 2 + layer.bias.sum() * 0).backward()
        optimiser.step()
    torch.testing.assert_close(layer.weight.detach(), torch.tensor([[1.5, -0.5, 0, 0]]), atol=1e-3, rtol=0)
    assert layer.weight[0, 2:].tolist() == [0, 0]
    assert layer.bias != 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW])
def test_the_norm_limit_holds_after_every_step(kind, dtype):
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ConvTranspose2d(4, 6, 2, groups=2), nn.Flatten(), nn.Linear(24, 3))
    model.to(dtype, memory_format=torch.channels_last)
    optimiser = kind(model.parameters(), 0.5)
    handle = augtta.max_norm(optimiser, model, 0.4)

    def step():
        optimiser.zero_grad()
        (model(torch.randn(8, 2, 3, 3, dtype=dtype)) - 50).square().mean().backward()
        optimiser.step()
        upward = [model[1].weight[2 * (unit // 3) :][:2, unit % 3] for unit in range(6)]
        return torch.stack([unit.double().norm() for unit in [*model[0].weight, *upward, *model[3].weight]])

    for _ in range(20):
        norms = step()
        assert 0.39 < norms.max() <= 0.4 + 1e-7
    assert model[3].bias.norm() > 1
    handle.remove()
    model[3].weight.data *= 10
    assert step().max() > 1


def test_units_within_the_limit_are_left_alone():
    layer = nn.Linear(2, 2)
    layer.weight.data = torch.tensor([[3.0, 4], [0.3, 0.4]])
    augtta.max_norm(optim.SGD(layer.parameters()), layer, 1)
    torch.testing.assert_close(layer.weight.detach(), torch.tensor([[0.6, 0.8], [0.3, 0.4]]))
    with pytest.raises(ValueError, match="none of these weights"):
        augtta.max_norm(optim.SGD(layer.parameters()), nn.Linear(2, 2), 1)


def test_an_optimiser_of_unknown_step_size_is_refused():
    layer = nn.Linear(2, 2)
    with pytest.raises(ValueError, match=r"not Adadelta.*penalty"):
        augtta.proximal_l1(optim.Adadelta(layer.parameters()), layer, 0.1)


@pytest.mark.parametrize("kind", [optim.Adam, optim.SGD])
def test_a_step_that_overflows_shrinks_nothing(kind):
    layer = nn.Linear(4, 1)
    before = layer.weight.detach().clone()
    optimiser = kind(layer.parameters(), fused=True)
    augtta.proximal_l1(optimiser, layer, 0.1)
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(layer(torch.full((1, 4), 1e38)).sum()).backward()
    scaler.step(optimiser)
    assert torch.equal(layer.weight, before)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)), "parametrisation"),
        (lambda: nn.ParameterDict({"kernel": torch.ones(2, 2)}), "Pass the parameters"),
    ],
)
def test_a_norm_limit_that_would_not_hold_is_refused(make, message):
    model = make()
    with pytest.raises(ValueError, match=message):
        augtta.max_norm(optim.SGD(model.parameters()), model, 1)


def test_the_shrinkage_is_the_optimisers_own_step_for_a_gradient_of_the_strength():
    plain, shrunk = weights = [nn.Parameter(torch.tensor([10.0])) for _ in range(2)]
    optimiser = optim.RMSprop(weights, lr=0.1, alpha=0.5, centered=True)
    augtta.proximal_l1(optimiser, [shrunk], 3)
    (3 * plain + 3 * shrunk).sum().backward()
    optimiser.step()
    assert 10 - shrunk.item() == pytest.approx(2 * (10 - plain.item()), rel=1e-4)
