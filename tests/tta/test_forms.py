import copy
import functools
import pickle

import pytest
import timm
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter
from torchvision.ops import FrozenBatchNorm2d

from augtta import TTA, Ensemble
from augtta.tta import forms, members
from augtta.tta.choosing import PLAIN as AS_IT_IS
from augtta.tta.choosing import Chooser, difference
from augtta.tta.forms import Form
from tests.tta.models import PLAIN, noise, small_net

FORMS = {form.name: form for form in forms.FORMS}


def trained(model):
    for module in model.modules():
        if hasattr(module, "running_var"):
            for values in (module.running_mean, module.running_var, module.weight, module.bias):
                values.data.uniform_(0.5, 1.5)
    return model.eval()


def norms_in(model):
    return sum(hasattr(module, "running_var") for module in model.modules())


class Tangled(nn.Module):
    """Only the last of its BatchNorm layers can be folded."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(3))
        self.norms = nn.ModuleList([nn.BatchNorm2d(3), nn.BatchNorm2d(3), FrozenBatchNorm2d(3)])

    def forward(self, x):
        x = self.norms[0](self.convs[0](x).relu_())
        x = self.norms[1](self.convs[1](x)) + self.convs[1](x)
        return {"maps": self.norms[2](self.convs[2](x)), "nothing": None, "more": (x.mean((1, 2, 3)),)}


@pytest.mark.parametrize(
    ("make", "left"),
    [(Tangled, 2), (lambda: timm.create_model("test_efficientnet"), 0), (lambda: timm.create_model("test_resnet"), 0)],
)
@torch.no_grad()
def test_folding(make, left):
    model, x = trained(make()), torch.randn(2, 3, 32, 32)
    before = copy.deepcopy(model.state_dict())
    folded = forms.folded_copy(model, x)
    assert norms_in(folded) == left
    torch.testing.assert_close(folded(x), model(x), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@torch.no_grad()
def test_onnx_runtime_takes_any_number_of_pictures():
    model, x = trained(Tangled()), torch.randn(9, 3, 8, 8).contiguous(memory_format=torch.channels_last)
    forward = FORMS["ONNX Runtime"].make(model, x[:4])
    for count in (1, 4, 9):
        torch.testing.assert_close(forward(x[:count]), model(x[:count]))


@torch.no_grad()
def test_the_compiled_form_has_one_graph(monkeypatch):
    counter, real = CompileCounter(), torch.compile
    monkeypatch.setattr(torch, "compile", lambda model: real(model, backend=counter))
    model, x = trained(small_net()), torch.randn(5, 3, 28, 28)
    forward = FORMS["compiled"].make(model, x)
    for count in (5, 1, 3):
        torch.testing.assert_close(forward(x[:count].clone()), model(x[:count]))
    assert counter.frame_count == 1


class Bench:
    """A clock that only passes move: the model takes 10 ms a picture, and each form what it is given."""

    def __init__(self, monkeypatch):
        self.now, self.made, self.passes, self.forms = 0.0, [], [], []
        monkeypatch.setattr(members, "Chooser", functools.partial(Chooser, self.forms, lambda: self.now))
        self.net = small_net().eval()
        self.net.register_forward_pre_hook(lambda net, x: self.spend("plain", 0.01, x[0]) if net is self.net else None)

    def spend(self, name, seconds, pictures):
        self.now += seconds * len(pictures)
        self.passes.append(name)

    def offer(self, name, seconds=0.005, setup=2, spoil=lambda y: y, any_size=False):
        def make(model, pictures):
            self.made.append(name)
            own = copy.deepcopy(model)
            return lambda x: (self.spend(name, seconds, x), spoil(own(x)))[1]

        self.forms.append(Form(name, make, lambda *_: True, 0.5, setup, 0, any_size))

    def run(self, expected, **options):
        tta, images = TTA(self.net, optimize=True, batch_size=10, **PLAIN | options), noise(8, 3, 40, 50)
        tta.expect(expected)
        result = tta(images)
        passes = list(self.passes)
        torch.testing.assert_close(result, TTA(self.net, **PLAIN | options)(images))
        self.passes[:] = passes
        return tta


@pytest.fixture
def bench(monkeypatch):
    return Bench(monkeypatch)


@pytest.mark.parametrize(
    ("expected", "adaptive", "made"), [(30, None, []), (60, None, ["quick"]), (60, True, []), (200, True, ["quick"])]
)
def test_a_form_is_made_only_where_the_run_repays_it(bench, expected, adaptive, made):
    bench.offer("quick")  # it saves 50 ms an image, and takes 2 s
    (line,) = bench.run(expected, adaptive=adaptive).forms
    assert bench.made == made
    assert bench.passes[-1] == (made or ["plain"])[0]
    assert line.startswith("quick at 28×28, 2.0× as fast" if made else f"{AS_IT_IS} (no other form would repay")


def test_without_an_end_it_waits_until_as_much_has_been_spent(bench):
    bench.offer("quick")
    tta = TTA(bench.net, optimize=True, **PLAIN)
    while not bench.made:
        spent = bench.now
        tta(noise(1, 3, 40, 50))
    assert spent == pytest.approx(4.4, abs=0.11)


@pytest.mark.parametrize(
    ("flaw", "reason"),
    [
        ({"spoil": lambda y: y * 1.001}, "its outputs differ by 1e-03"),
        ({"spoil": lambda y: y * torch.nan}, "its outputs differ by inf"),
        ({"spoil": lambda y: (y,)}, "its outputs differ by inf"),
        ({"spoil": lambda y: 1 / 0}, "ZeroDivisionError: division by zero"),
        ({"seconds": 0.0099}, "no faster"),
    ],
)
def test_a_form_that_is_wrong_or_no_faster_gives_way(bench, flaw, reason):
    bench.offer("flawed", **flaw)
    bench.offer("sound", seconds=0.008, any_size=True)
    (line,) = bench.run(1000).forms
    assert bench.made == ["flawed", "sound"]
    assert bench.passes[-1] == "sound"
    assert line.startswith("sound, 1.")
    assert line.endswith(f"(flawed: {reason})")


def test_a_form_must_beat_the_best_so_far(bench):
    bench.offer("general", seconds=0.002, any_size=True)
    bench.offer("special", seconds=0.004)
    assert bench.run(10_000).forms[0].endswith("(special: no faster)")
    assert bench.passes[-1] == "general"


@pytest.mark.parametrize(("seconds", "winner"), [(0.002, "general"), (0.006, "special")])
def test_the_fastest_form_runs_whichever_came_first(bench, seconds, winner):
    bench.offer("special", seconds=0.004)
    bench.offer("general", seconds=seconds, any_size=True)
    assert bench.run(10_000).forms[0].startswith(winner)
    assert bench.made == ["special", "general"]
    assert bench.passes[-1] == winner


def test_new_weights_are_the_ones_that_run(bench):
    bench.offer("quick")
    tta, images = bench.run(1000), noise(1, 3, 40, 50)
    bench.net.load_state_dict(small_net().state_dict())
    torch.testing.assert_close(tta(images), TTA(bench.net, **PLAIN)(images))
    assert tta.forms[0].startswith(AS_IT_IS)


def test_another_precision_is_not_served_by_the_form(bench):
    bench.offer("quick")
    tta = bench.run(1000)
    with torch.autocast("cpu"):
        tta(noise(1, 3, 40, 50))
    assert bench.passes[-1] == "plain"


def test_noise_and_hooks_keep_the_model(bench):
    bench.offer("quick")
    assert bench.run(1000, noise_samples=2).forms == [AS_IT_IS]
    bench.net[0].register_forward_hook(lambda *_: None)
    assert "the model has hooks" in bench.run(1000).forms[0]
    assert not bench.made


def test_each_member_is_folded_and_left_alone(monkeypatch):
    readings = iter(2.0 ** (-step / 8) for step in range(10**4))  # each timing is shorter than the one before
    monkeypatch.setattr(members, "Chooser", lambda: Chooser([FORMS["BatchNorm folded"]], lambda: -next(readings)))
    nets = [trained(small_net()).train() for _ in range(2)]
    before = copy.deepcopy([net.state_dict() for net in nets])
    tta, images = TTA(Ensemble(nets), optimize=True, batch_size=10, **PLAIN), noise(5, 3, 40, 50)
    tta.expect(10**9)
    torch.testing.assert_close(tta(images), TTA(Ensemble(nets), **PLAIN)(images))
    assert [line.partition(",")[0] for line in tta.forms] == ["BatchNorm folded"] * 2
    torch.testing.assert_close([net.state_dict() for net in nets], before, atol=0, rtol=0)
    assert all(module.training for net in nets for module in net.modules())
    torch.testing.assert_close(pickle.loads(pickle.dumps(tta))(images), tta(images))


def test_a_difference_is_a_share_of_each_entrys_largest_value():
    wanted = {"a": torch.tensor([100.0, torch.inf]), "b": torch.tensor([0.0, -2])}
    assert difference({"a": torch.tensor([101.0, torch.inf]), "b": torch.tensor([0.5, -2])}, wanted) == 0.25


def test_on_a_gpu_the_model_is_compiled(cuda):
    net, images = trained(small_net()).to(cuda), noise(8, 3, 40, 50).to(cuda)
    tta = TTA(net, optimize=True, batch_size=10, precision="float32", **PLAIN)
    tta.expect(10**12)
    torch.testing.assert_close(tta(images), TTA(net, precision="float32", **PLAIN)(images))
    assert "compiled: " not in tta.forms[0].replace("compiled: no faster", "")
    assert tta._runner.members[0].chooser._tried >= {("compiled", (28, 28))}
