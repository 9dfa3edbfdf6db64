import copy
import itertools

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional as F

import augtta
from augtta import TTA
from tests.tta.models import Calling


def sampled(model, samples, **options):
    return TTA(model, "center", task="regression", normalized=True, noise_samples=samples, **options)


class Attending(nn.Module):
    """Hands attention a rate of 0 in eval() mode."""

    def forward(self, x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.3 if self.training else 0)


class Tokens(nn.Module):
    def __init__(self, layer, batch_first=True):
        super().__init__()
        self.layer, self.axes = layer, (0, 0) if batch_first else (0, 1)

    def forward(self, x):
        out = self.layer(x.flatten(1, 2).transpose(*self.axes))
        return (out[0] if isinstance(out, tuple) else out).transpose(*self.axes)


@augtta.register_noise
class Jitter(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x) if self.training else x


UNBIASED = {
    "dropout": nn.Dropout,
    "in place": lambda: nn.Dropout(inplace=True),
    "channels": nn.Dropout2d,
    "functional": lambda: Calling(lambda x: F.dropout(x, 0.3, training=False)),
    "operator": lambda: Calling(lambda x: torch.dropout(x, 0.3, False)),
    "fused": lambda: Calling(lambda x: torch.native_dropout(x, 0.3, True)[0]),
    "attention": Attending,
    "torchvision's depth": lambda: torchvision.ops.StochasticDepth(0.3, "batch"),
    "timm's depth": lambda: timm.layers.DropPath(0.3),
    "dropconnect": lambda: augtta.DropConnect(nn.Linear(6, 4)),
    "gaussian": lambda: augtta.DropConnect(nn.Linear(6, 4), sampling="gaussian"),
    "convolution": lambda: augtta.DropConnect(nn.Conv2d(3, 2, 3, padding=1, padding_mode="reflect")),
    "rrelu": nn.RReLU,
    "registered": Jitter,
}
OTHERS = {
    "alpha": nn.AlphaDropout,
    "block": lambda: timm.layers.DropBlock2d(0.3, 3),
    "torchvision's block": lambda: torchvision.ops.DropBlock2d(0.3, 3),
    "fractional": lambda: nn.FractionalMaxPool2d(2, output_size=(3, 4)),
    "encoder": lambda: Tokens(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)),
    "sequence first": lambda: Tokens(nn.TransformerEncoderLayer(6, 2, 8), batch_first=False),
    "lstm": lambda: Tokens(nn.LSTM(6, 4, 2, dropout=0.5, batch_first=True)),
}


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("kind", UNBIASED | OTHERS)
def test_samples_differ_repeat_and_ignore_the_batch(kind, inference):
    model, images = (UNBIASED | OTHERS)[kind](), torch.randn(3, 3, 7, 6)
    state = torch.get_rng_state()
    with torch.inference_mode(inference):
        result = sampled(model, 8).predict(images)
        alone = torch.stack([sampled(model, 8, batch_size=5)(image) for image in images])
    assert result.std.flatten(1).amax(1).min() > 0.01
    if "block" not in kind:  # DropBlock rescales by what it kept of the whole batch
        torch.testing.assert_close(alone, result.mean)
    assert not torch.equal(sampled(model, 8, seed=1)(images), result.mean)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("kind", ["dropout", "attention", "encoder", "dropconnect", "fractional"])
def test_on_cuda_too(kind, cuda):
    model, images = (UNBIASED | OTHERS)[kind]().to(cuda), torch.randn(3, 3, 7, 6, device=cuda)
    state, result = torch.cuda.get_rng_state(), sampled(model, 8).predict(images)
    assert result.std.max() > 0.01
    torch.testing.assert_close(sampled(model, 8, batch_size=5)(images), result.mean)
    assert torch.equal(torch.cuda.get_rng_state(), state)


@pytest.mark.parametrize("kind", [kind for kind in UNBIASED if kind != "fused"])
def test_the_samples_mean_is_the_one_pass(kind):
    model, image = UNBIASED[kind](), torch.randn(3, 7, 6)
    result = sampled(model, 1000).predict(image)
    assert ((result.mean - sampled(model, None)(image)).abs() <= 4.5 * result.std / 1000**0.5 + 1e-5).all()


def test_the_mean_over_all_masks_is_weight_scaling():
    layer, x, p = nn.Linear(6, 3).requires_grad_(False), torch.randn(1, 2, 3), 0.3
    masks = torch.tensor(list(itertools.product((0.0, 1.0), repeat=6)))
    chances = (masks * (1 - p) + (1 - masks) * p).prod(1)
    want = chances @ layer(masks * x.flatten() / (1 - p))
    model = nn.Sequential(nn.Flatten(), nn.Dropout(p), recorder := Calling(layer))
    torch.testing.assert_close(sampled(model, None)(x), want)
    recorder.seen.clear()
    sampled(model, 20_000)(x)
    numbers = ((torch.cat(recorder.seen) != 0) * 2 ** torch.arange(5, -1, -1)).sum(1)
    torch.testing.assert_close(numbers.bincount() / len(numbers), chances, atol=0.007, rtol=0)


@pytest.mark.parametrize("kind", ["dropout", "mask", "gaussian"])
def test_sampling_converges_as_one_over_root_n(kind):
    layer, x, p = nn.Linear(40, 50).requires_grad_(False), torch.randn(1, 5, 8), 0.4
    noisy = nn.Sequential(nn.Dropout(p), layer) if kind == "dropout" else augtta.DropConnect(layer, p, sampling=kind)
    model, variance = nn.Sequential(nn.Flatten(), noisy), layer.weight.square() @ x.flatten().square() * p / (1 - p)
    for samples in (4, 32, 256):
        errors = torch.stack([sampled(model, samples, seed=seed)(x) - layer(x.flatten()) for seed in range(20)])
        assert (errors.square().mean() / variance.mean()).sqrt() == pytest.approx(samples**-0.5, rel=0.15)


def test_each_view_gets_draws_of_its_own():
    model = Calling(lambda x: x.flatten(1))
    result = TTA(nn.Sequential(nn.Dropout(), model), "hflip", normalized=True, noise_samples=5).predict(
        torch.ones(1, 8, 8)
    )
    assert result.views_used == len(model.seen[-1].unique(dim=0)) == 10
    assert 0 < result.mutual_information < result.entropy


def test_attention_dropout_is_found_in_timm_and_transformers():
    transformers = pytest.importorskip("transformers")
    vit = timm.create_model("test_vit", img_size=32, depth=2, attn_drop_rate=0.2)
    assert augtta.noise_sources(vit, torch.randn(2, 3, 32, 32)) == {f"blocks.{n}.attn": "Attention" for n in range(2)}
    sizes = {
        "hidden_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 8,
        "image_size": 32,
    }
    for kind in ("sdpa", "eager"):
        config = transformers.ViTConfig(attention_probs_dropout_prob=0.2, attn_implementation=kind, **sizes)
        tta = sampled(transformers.ViTForImageClassification(config), 4)
        assert tta.predict(torch.randn(3, 32, 32)).std.min() > 0
        assert ["Attention" in name for name in tta.noise_sources.values()] == [True]


def test_a_model_with_auxiliary_outputs_keeps_its_output():
    model = torchvision.models.googlenet(num_classes=4, init_weights=False)
    tta = TTA(model, "center", size=64, mean=0, std=1, noise_samples=3)
    assert tta(torch.rand(2, 3, 64, 64)).shape == (2, 4)
    assert tta.noise_sources == {"dropout": "Dropout"}


def test_a_model_without_noise_says_so():
    with pytest.raises(ValueError, match="drew no random number"):
        sampled(nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(0)), 4)(torch.randn(3, 4, 4))


def test_fractional_pooling_is_seeded_without_sampling():
    model, images, state = OTHERS["fractional"](), torch.randn(2, 3, 17, 16), torch.get_rng_state()
    torch.testing.assert_close(sampled(model, None)(images)[1], sampled(model, None)(images[1]))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"noise_samples": 3},
        {"noise_samples": 3, "adaptive": True},
        {"views": "random:3"},
        {"precision": "bfloat16"},
    ],
)
def test_a_model_is_bit_for_bit_unchanged(options, fails):
    def state(model):
        attributes = [{k: copy.copy(v) for k, v in vars(own).items() if k != "seen"} for own in model.modules()]
        return repr(attributes), [value.numpy().tobytes() for value in model.state_dict().values()]

    def end(x):
        if fails and len(x) > 2:
            raise KeyError
        return x.flatten(1)

    layers = [augtta.DropConnect(nn.Conv2d(3, 2, 1)), nn.BatchNorm2d(2), Attending(), nn.Dropout().eval()]
    inner = nn.Sequential(*layers, torchvision.ops.StochasticDepth(0.2, "batch"), Calling(end))
    model = augtta.SampledBatchNorm(inner, [torch.randn(2, 3, 4, 4)] * 2)
    before, tta = state(model), TTA(model, **{"views": "hflip", "size": 4, "mean": 0, "std": 1} | options)
    if fails:
        with pytest.raises(KeyError):
            tta(torch.rand(3, 3, 4, 4))
    else:
        tta(torch.rand(3, 3, 4, 4))
    assert state(model) == before


def test_set_dropout():
    model, x = (
        timm.create_model("test_vit", img_size=32, depth=2, attn_drop_rate=0.2, drop_rate=0.1),
        torch.randn(2, 3, 32, 32),
    )
    earlier = augtta.set_dropout(model, 0)
    assert torch.equal(model.train()(x), model(x))
    augtta.set_dropout(model, {"head*": 0.5})
    assert list(augtta.noise_sources(model, x)) == ["head_drop"]
    augtta.set_dropout(model, earlier)
    assert (model.head_drop.p, model.blocks[0].attn.attn_drop.p, model.pos_drop.p) == (0.1, 0.2, 0)
    with pytest.raises(ValueError, match="Did you mean head_drop"):
        augtta.set_dropout(model, {"head_dorp": 0.1})
    functional = timm.create_model("test_resnet", drop_rate=0.5)
    augtta.set_dropout(functional, 0)
    assert augtta.noise_sources(functional, x) == {}


@pytest.mark.parametrize(
    ("make", "blocks"),
    [
        (lambda: timm.create_model("test_vit", img_size=32, depth=4), 4),
        (lambda: timm.create_model("test_vit", img_size=32, depth=4, drop_path_rate=0.1), 4),
        (lambda: timm.create_model("resnet10t"), 4),
        (torchvision.models.efficientnet_b0, 9),
    ],
)
def test_the_linear_survival_schedule(make, blocks):
    model = make()
    survival = augtta.set_stochastic_depth(model, 0.5)
    assert survival == pytest.approx([1 - 0.5 * n / blocks for n in range(1, blocks + 1)])
    layers = map(model.get_submodule, augtta.noise_sources(model, torch.randn(2, 3, 32, 32)))
    layers = [own for own in layers if not isinstance(own, nn.Dropout)]
    rates = [getattr(own, "p", None) or own.drop_prob for own in layers]
    assert list(dict.fromkeys(rates)) == pytest.approx([1 - own for own in survival])


def test_dropconnect_trains_with_several_masks_a_batch():
    for masks, distinct in [(1, 1), (4, 4), (None, 8)]:
        layer = augtta.DropConnect(nn.Linear(30, 2), masks=masks)
        out = layer(torch.ones(8, 30))
        assert len(out.detach().round(decimals=5).unique(dim=0)) == distinct
    layer(torch.ones(30)).sum().backward()
    assert layer.weight.grad.unique().tolist() == [0, 2]


@pytest.mark.parametrize(
    "model",
    [
        Tokens(nn.TransformerEncoderLayer(6, 2, 8), batch_first=False),
        Tokens(augtta.DropConnect(nn.Linear(6, 4)), batch_first=False),
        Calling(lambda x: {"out": x @ F.dropout(torch.ones(6, 6))}),
    ],
)
def test_the_batchs_axis_is_not_guessed_from_sizes(model):
    images = torch.randn(3, 1, 6, 6)  # as many tokens and weights as a pass has pictures
    want = sampled(model, 6, batch_size=1).predict(images).mean
    for size in (4, 6, 18):
        torch.testing.assert_close(sampled(model, 6, batch_size=size).predict(images).mean, want)


def test_noise_is_looked_for_again_when_rates_change():
    model, image = timm.create_model("test_vit", img_size=32, depth=1), torch.randn(3, 32, 32)
    tta = sampled(model, 3)
    for _ in range(2):
        with pytest.raises(ValueError, match="drew no random number"):
            tta(image)
        augtta.set_dropout(model, {"*attn_drop": 0.5})
        assert tta.predict(image).std.max() > 0
        augtta.set_dropout(model, 0)


def test_dropconnect_takes_a_layers_place():
    model = nn.Sequential(nn.Conv2d(1, 2, 1, bias=False), nn.Flatten(), nn.Linear(8, 2))
    other, x = copy.deepcopy(model), torch.randn(3, 1, 2, 2, dtype=torch.float64)
    other[0], other[2] = augtta.DropConnect(nn.Conv2d(1, 2, 1, bias=False)), augtta.DropConnect(nn.Linear(8, 2))
    other.load_state_dict(model.state_dict(), assign=True)
    torch.testing.assert_close(copy.deepcopy(other).double().eval()(x), model.double()(x))
    assert other[2].in_features == 8


def test_recurrent_layers_are_sampled_without_cudnn(monkeypatch):
    class Watching(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            enabled.extend([torch.backends.cudnn.enabled] * (func is torch.lstm))
            return func(*args, **kwargs or {})

    monkeypatch.setattr(torch.backends.cudnn, "enabled", True)
    lstm, enabled = nn.LSTM(6, 4, 2, dropout=0.5, batch_first=True), []
    model = Calling(lambda x: lstm(x[:, 0])[0][:, -1])
    model.lstm = lstm
    with Watching():
        assert sampled(model, 4).predict(torch.randn(3, 7, 6)).std.max() > 0
    assert (set(enabled), torch.backends.cudnn.enabled) == ({False}, True)


def test_dropconnect_refuses_a_layer_that_is_never_called():
    with pytest.raises(TypeError, match="never calls it"):
        augtta.DropConnect(nn.MultiheadAttention(4, 2).out_proj)
